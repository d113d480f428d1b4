import functools
from dataclasses import replace

import jax
import numpy as np
import pytest
from zoo import SIZES, TRAINING, as_data, histories, log_likelihoods

import tpp_jax
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.features import Feature

RATES, EVENTS = np.array([0.25, 1.0, 4.0]), 2


@functools.cache
def users_with_different_rates():
    rng = np.random.default_rng(0)

    def path(rate):
        return np.cumsum(rng.exponential(1 / rate, EVENTS)), np.zeros(EVENTS, int)

    return as_data([[path(RATES[user % 3]) for _ in range(6)] for user in range(240)])


@pytest.mark.parametrize(("decoder", "encoder"), [("hazard", "pooled"), ("rmtpp", "mixture")])
@pytest.mark.slow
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


def test_features_leave_the_start_of_a_stream_s_other_parameters_as_it_was():
    """So a useless column costs next to nothing."""
    plain = tpp_jax.Model(tpp_jax.ModelConfig(decoder="stream", **SIZES), num_marks=4)
    fed = replace(plain, codebook=Codebook(features=(Feature("size", knots=(0.0, 1.0)),)))
    without, given = (model.init(jax.random.key(0)) for model in (plain, fed))
    assert given["decoder.time_hidden.kernel"].size > without["decoder.time_hidden.kernel"].size
    for name, values in without.items():
        assert np.isin(values, given[name]).all(), name
