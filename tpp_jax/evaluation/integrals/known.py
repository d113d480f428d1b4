"""Processes with known integrals, on which to compare integrators without training a model."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tpp_jax.process.base import Mark, PointProcess, Scalar


@dataclass(frozen=True)
class BurstyHawkes(PointProcess):
    """λ(t) = μ + Σᵢ Σⱼ αⱼ βⱼ exp(−βⱼ (t − tᵢ)), with rates βⱼ that span four orders of magnitude.

    The state is each kernel's contribution to λ just after the last event.
    """

    params: dict[str, Array]
    num_marks = 1

    def _decay(self) -> Float[Array, " kernels"]:
        return jnp.exp(self.params["log_decay"])

    def update(self, state: Array, gap: Scalar, mark: Mark) -> Array:
        return state * jnp.exp(-self._decay() * gap) + jnp.exp(self.params["log_offspring"]) * self._decay()

    def log_intensities(self, state: Array, elapsed: Scalar) -> Float[Array, " marks"]:
        excitation = (state * jnp.exp(-self._decay() * elapsed)).sum()
        return jnp.log(jnp.exp(self.params["log_background"]) + excitation)[None]

    def time_scale(self, state: Array) -> Scalar:
        return 1 / self._decay().max()

    def integral(self, state: Array, lower: Scalar, upper: Scalar) -> Scalar:
        decay = self._decay()
        length = upper - lower
        excitation = -(state * jnp.exp(-decay * lower) * jnp.expm1(-decay * length) / decay).sum()
        return jnp.exp(self.params["log_background"]) * length + excitation

    def bound(self, state: Array, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        return jax.vmap(self.total_intensity, (None, 0))(state, edges[:-1])


@dataclass(frozen=True)
class SelfCorrecting(PointProcess):
    """λ(t) = exp(μt − αN(t)), which rises between events. The state is log λ."""

    params: dict[str, Array]
    num_marks = 1

    def update(self, state: Array, gap: Scalar, mark: Mark) -> Array:
        return self.log_intensities(state, gap) - self.params["drop"]

    def log_intensities(self, state: Array, elapsed: Scalar) -> Float[Array, " marks"]:
        return state + self.params["rise"] * elapsed

    def time_scale(self, state: Array) -> Scalar:
        return 1 / self.params["rise"]

    def integral(self, state: Array, lower: Scalar, upper: Scalar) -> Scalar:
        rise = self.params["rise"]
        return self.total_intensity(state, lower) * jnp.expm1(rise * (upper - lower)) / rise

    def bound(self, state: Array, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        return jax.vmap(self.total_intensity, (None, 0))(state, edges[1:])


WINDOW = 12.0  # the length of a simulated sequence
# Each process's class, parameters and initial state. Both have about one event per unit of time.
KNOWN: dict[str, tuple[type, dict[str, object], list[float]]] = {
    "hawkes": (
        BurstyHawkes,
        {"log_background": -0.9, "log_offspring": [-1.6] * 3, "log_decay": [0.0, 4.6, 9.2]},
        [0.0] * 3,
    ),
    "self_correcting": (SelfCorrecting, {"rise": 2.0, "drop": 2.0}, [0.0]),
}
