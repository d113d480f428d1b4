"""Randomness that a part uses in training, and at no other time."""

from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray


@runtime_checkable
class HasTrainingNoise(Protocol):
    """A part that trains on a random version of itself, such as one with dropout or a sampled softmax."""

    def draw_noise(self, key: PRNGKeyArray) -> None:
        """Keep the draws of one training step. Validation and predictions never call this."""


def draw_training_noise(network: nnx.Module, key: PRNGKeyArray) -> None:
    """Prepare a newly bound network for one step of training."""
    noisy = [part for _, part in nnx.iter_modules(network) if isinstance(part, HasTrainingNoise)]
    for number, part in enumerate(noisy):
        part.draw_noise(jax.random.fold_in(key, number))


class Dropout(nnx.Module):
    """`nnx.Dropout` keeps its generator among the parameters. This one is given a key for each step."""

    key: PRNGKeyArray | None = None

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def draw_noise(self, key: PRNGKeyArray) -> None:
        self.key = nnx.data(key)

    def __call__(self, values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if self.key is None or not self.rate:
            return values
        # One random byte for each value is a quarter of the work of `jax.random.bernoulli`.
        dropped = round(256 * self.rate)
        kept = jax.random.bits(self.key, values.shape, jnp.uint8) >= dropped
        return jnp.where(kept, values * (256 / (256 - dropped)), 0)
