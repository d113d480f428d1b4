"""The multivariate Hawkes process with exponential kernels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.errors import InputError
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.layers.embeddings import FromLatent
from tpp_jax.process.base import Mark, Scalar

MAX_MARKS = 5000


class HawkesState(NamedTuple):
    background: Float[Array, "... marks"]
    excitation: Float[Array, "... marks"]


class Hawkes(Decoder):
    """λₖ(t) = μₖ(z) + Σᵢ α[kᵢ, k] βₖ exp(−βₖ (t − tᵢ)), where α[j, k] is the mean number of offspring."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        if self.num_marks > MAX_MARKS:
            raise InputError(
                f"The hawkes decoder has a parameter for each pair of marks and takes {MAX_MARKS} marks, "
                f"not {self.num_marks}: set data.max_marks, or choose another decoder."
            )
        self.log_background = nnx.Param(jnp.log(0.6 * blueprint.mark_rates))
        self.personal = FromLatent(blueprint, self.num_marks, rngs)
        self.log_offspring = nnx.Param(jnp.log(0.2 * (blueprint.mark_shares + jnp.eye(self.num_marks))))
        self.log_decay = nnx.Param(jnp.zeros(self.num_marks))

    def _decay(self) -> Float[Array, " marks"]:
        return jnp.exp(self.log_decay[...])

    def _excitation(self, state: HawkesState, elapsed: Scalar) -> Float[Array, " marks"]:
        return state.excitation * jnp.exp(-self._decay() * elapsed)

    def initial_state(self, z: Float[Array, " latent"]) -> HawkesState:
        return HawkesState(jnp.exp(self.log_background[...] + self.personal(z)), jnp.zeros(self.num_marks))

    def update(self, state: HawkesState, gap: Scalar, mark: Mark) -> HawkesState:
        jump = jnp.exp(self.log_offspring[mark]) * self._decay()
        return state._replace(excitation=self._excitation(state, gap) + jump)

    def log_intensities(self, state: HawkesState, elapsed: Scalar) -> Float[Array, " marks"]:
        return jnp.log(state.background + self._excitation(state, elapsed))

    def total_intensity(self, state: HawkesState, elapsed: Scalar) -> Scalar:
        return (state.background + self._excitation(state, elapsed)).sum()

    def time_scale(self, state: HawkesState) -> Scalar:
        return 1 / self._decay().max()

    def integral(self, state: HawkesState, lower: Scalar, upper: Scalar) -> Scalar:
        faded = -jnp.expm1(-self._decay() * (upper - lower)) / self._decay()
        return (state.background * (upper - lower) + self._excitation(state, lower) * faded).sum()

    def bound(self, state: HawkesState, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        return jax.vmap(self.total_intensity, (None, 0))(state, edges[:-1])
