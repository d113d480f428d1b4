"""The recurrent marked temporal point process of Du et al. (2016), with a slope for each mark."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from tpp_jax.events.slots import Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.histories.base import build_history
from tpp_jax.models.layers.dense import Vector
from tpp_jax.models.layers.embeddings import FromLatent, mark_embedding, time_embedding
from tpp_jax.process.base import Mark, Scalar

CEILING = 20.0  # of the exponent: 5e8 events in a median gap


class RMTPPState(NamedTuple):
    memory: Float[Array, "... memory"]
    z: Float[Array, "... latent"]


class RMTPP(Decoder):
    """log λₖ(s) = min(wₖ·h + vₖ s + bₖ, CEILING)."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.embedding = mark_embedding(blueprint, rngs)
        self.time = time_embedding(blueprint, rngs, default="sinusoidal")
        self.cell = build_history(blueprint, self.time.size + blueprint.latent_size, rngs)
        size = self.cell.output_size
        self.start = FromLatent(blueprint, self.cell.memory_size, rngs)
        self.weight = nnx.Param(0.3 * jax.random.normal(rngs.params(), (self.num_marks, size)) * size**-0.5)
        self.bias = nnx.Param(jnp.log(blueprint.mark_rates))
        self.slope = nnx.Param(jnp.zeros(self.num_marks))

    def _inputs(self, gap: Float[Array, "*batch"], mark: Int[Array, "*batch"], z: Vector) -> Vector:
        return jnp.concatenate([self.time(gap, self.embedding(mark)), z], -1)

    def _slopes(self) -> Float[Array, " marks"]:
        # Steps of one size then suit the gentle slopes of steady data and the steep ones of bursts.
        return jnp.sinh(self.slope[...]) / self.scales.mean

    def _levels(self, state: RMTPPState) -> Float[Array, " marks"]:
        return self.cell.read(state.memory) @ self.weight[...].T + self.bias[...]

    def initial_state(self, z: Float[Array, " latent"]) -> RMTPPState:
        return RMTPPState(self.cell.init() + jnp.tanh(self.start(z)), z)

    def update(self, state: RMTPPState, gap: Scalar, mark: Mark) -> RMTPPState:
        return RMTPPState(self.cell.step(state.memory, self._inputs(gap, mark, state.z)), state.z)

    def scan(self, carry: RMTPPState, initial: RMTPPState, slots: Slots) -> tuple[RMTPPState, RMTPPState]:
        fresh, z = initial.memory[slots.sequence], initial.z[slots.sequence]
        last, memory = self.cell.scan(
            carry.memory, fresh, slots.first, self._inputs(slots.gap, slots.mark, z)
        )
        return RMTPPState(last, z[-1]), RMTPPState(memory, z)

    def log_intensities(self, state: RMTPPState, elapsed: Scalar) -> Float[Array, " marks"]:
        return jnp.minimum(self._levels(state) + self._slopes() * elapsed, CEILING)

    def log_intensity(self, state: RMTPPState, elapsed: Scalar, mark: Mark) -> Scalar:
        level = (self.cell.read(state.memory) * self.weight[mark]).sum() + self.bias[mark]
        return jnp.minimum(level + self._slopes()[mark] * elapsed, CEILING)

    def time_scale(self, state: RMTPPState) -> Scalar:
        return 1 / (jnp.abs(self._slopes()).max() + 1 / self.scales.largest)

    def integral(self, state: RMTPPState, lower: Scalar, upper: Scalar) -> Scalar:
        slopes, length = self._slopes(), upper - lower
        rising = slopes >= 0
        steepness = jnp.where(rising, slopes, -slopes)  # unlike abs, keeps the gradient at zero
        levels = self._levels(state)
        top = levels + slopes * jnp.where(rising, upper, lower)
        bottom = levels + slopes * jnp.where(rising, lower, upper)
        # The time spent below the ceiling, where the intensity is an exponential.
        crossing = jnp.clip((CEILING - bottom) / jnp.maximum(steepness, 1e-12), 0, length)
        below = jnp.where(top > CEILING, crossing, length)
        curved = jnp.exp(jnp.minimum(top, CEILING)) * below * _mean_decay(steepness * below)
        return (curved + jnp.where(top > CEILING, (length - below) * jnp.exp(CEILING), 0)).sum()

    def bound(self, state: RMTPPState, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        at_edges = jnp.exp(jax.vmap(self.log_intensities, (None, 0))(state, edges))
        return jnp.maximum(at_edges[1:], at_edges[:-1]).sum(-1)


def _mean_decay(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """(1 − exp(−x)) / x for x ≥ 0. Near zero, a series keeps the value and the gradient accurate."""
    small = x < 0.1
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    series = 1 - near / 2 * (1 - near / 3 * (1 - near / 4 * (1 - near / 5 * (1 - near / 6))))
    return jnp.where(small, series, -jnp.expm1(-far) / far)
