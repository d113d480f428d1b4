import functools

import numpy as np
import pytest
from zoo import SIZES, TRAINING, as_data, histories, log_likelihoods

import tpp_jax

RATES, EVENTS = np.array([0.25, 1.0, 4.0]), 2


@functools.cache
def users_with_different_rates():
    rng = np.random.default_rng(0)

    def path(rate):
        return np.cumsum(rng.exponential(1 / rate, EVENTS)), np.zeros(EVENTS, int)

    return as_data([[path(RATES[user % 3]) for _ in range(6)] for user in range(240)])


@pytest.mark.parametrize(("decoder", "encoder"), [("hazard", "pooled"), ("rmtpp", "mixture")])
def test_references_beat_the_best_possible_plain_model(decoder, encoder):
    data = users_with_different_rates()
    run = tpp_jax.fit(data, model=SIZES | {"decoder": decoder, "encoder": encoder}, train=TRAINING)
    index = data.indices("test")
    sequences, references = histories(data, index[index % 6 >= 3])
    # Without references nothing beats the true mixture over the users' rates.
    plain = np.mean([np.log(np.mean(RATES**EVENTS * np.exp(-RATES * seq.end))) for seq in sequences])
    assert log_likelihoods(run, sequences, references).mean() > plain + 0.15
    strangers = references[3:] + references[:3]
    assert log_likelihoods(run, sequences, strangers).mean() < plain
