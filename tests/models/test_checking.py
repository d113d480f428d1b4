"""A user's decoder or part is refused if its methods contradict each other, and otherwise passes."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import tpp_jax
from tpp_jax import InputError, ModelConfig, Run, extend, integrators


class Burst(extend.Decoder):
    """A background, and a small burst that is over within a typical gap."""

    def __init__(self, blueprint, rngs):
        super().__init__(blueprint, rngs)
        self.log_rates = nnx.Param(jnp.log(blueprint.mark_rates))

    def initial_state(self, z):
        return jnp.zeros(())

    def update(self, state, gap, mark):
        return jnp.full((), 0.5)

    def log_intensities(self, state, elapsed):
        return self.log_rates[...] + jnp.log1p(state * jnp.exp(-3 * elapsed))

    def integral(self, state, lower, upper):
        faded = (jnp.exp(-3 * lower) - jnp.exp(-3 * upper)) / 3
        return jnp.exp(self.log_rates[...]).sum() * (upper - lower + state * faded)


class TooSmall(Burst):
    def integral(self, state, lower, upper):
        return 0.8 * super().integral(state, lower, upper)


class WithoutTheBurst(Burst):
    def integral(self, state, lower, upper):
        return super().integral(0.0, lower, upper)


class FromZero(Burst):
    def integral(self, state, lower, upper):
        return super().integral(state, 0.0, upper)


class ByMark(Burst):
    def integral(self, state, lower, upper):
        return jnp.exp(self.log_rates[...]) * (upper - lower)


class WithoutTheReservedMark(Burst):
    def log_intensities(self, state, elapsed):
        return super().log_intensities(state, elapsed)[:-1]


class Unnormalised(extend.MarkLaw):
    def log_probs(self, summary, state):
        return jnp.zeros(self.num_marks)


@dataclass(frozen=True)
class Step(extend.Rate):
    def at(self, time):
        return jnp.where(time < 1, 0.01, 10.0)

    def integral(self, lower, upper):
        return 0.01 * (upper - lower) + 9.99 * (jnp.maximum(upper, 1) - jnp.maximum(lower, 1))


class Stepping(extend.TimeLaw):
    def rate(self, summary):
        return Step()


def settings_of(part, setting="decoder"):
    return {"decoder": "hazard", "encoder": "none", "hidden_size": 2} | {
        setting: f"{__name__}:{part.__name__}"
    }


def check(part, setting="decoder"):
    model = tpp_jax.Model(ModelConfig(**settings_of(part, setting)), num_marks=3)
    return extend.check(model, {name: np.zeros(shape, np.float32) for name, shape in model.shapes.items()})


@pytest.mark.parametrize(("part", "setting"), [(Burst, "decoder"), (Stepping, "time_law")])
def test_a_correct_part_passes_even_with_a_step_in_its_rate(part, setting):
    assert check(part, setting) is None


@pytest.mark.parametrize(
    ("part", "setting", "words"),
    [
        (TooSmall, "decoder", "In TooSmall, `integral` gives 0.8 times"),
        (WithoutTheBurst, "decoder", "`integral` gives 0.[67]"),
        (FromZero, "decoder", "from `lower` to `upper`"),
        (ByMark, "decoder", "sum it over the marks"),
        (WithoutTheReservedMark, "decoder", r"shape \(2,\).*here 3"),
        (Unnormalised, "mark_law", "add up to 3 times"),
    ],
)
def test_a_mistake_is_named(part, setting, words):
    with pytest.raises(InputError, match=words):
        check(part, setting)


def test_a_wrong_integral_is_neither_trained_nor_scored_nor_taken_for_the_truth():
    times = np.random.default_rng(0).uniform(0, 10, 200)
    data = tpp_jax.load_events(pd.DataFrame({"user": np.arange(200) % 20, "time": times}), window=5)
    run = Run.untrained(ModelConfig(**settings_of(TooSmall)), data=data)
    for call in (
        lambda: tpp_jax.fit(data, model=settings_of(TooSmall)),
        lambda: tpp_jax.evaluate(run, data),
        lambda: integrators.compare(run, data),
    ):
        with pytest.raises(InputError, match=r"0\.8 times"):
            call()
