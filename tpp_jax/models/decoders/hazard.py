"""A total intensity that is linear between knots placed by the training gaps."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.decoders.base import Blueprint
from tpp_jax.models.decoders.factored import FactoredDecoder, FactoredState
from tpp_jax.models.layers.steps import COARSE_SHAPES, LOG_RATE_LIMIT, tents
from tpp_jax.process.base import Scalar
from tpp_jax.process.linear_rate import LinearRate


class Hazard(FactoredDecoder):
    """The network sets the rate at each knot. Past the last knot the rate stays constant."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        scales, config = blueprint.scales, blueprint.config
        self.knots = scales.knots_or_even(config.knots)
        self.baseline = nnx.Param(
            jnp.log(jnp.array(scales.knot_rates or [1 / scales.mean] * len(self.knots)))
        )
        self.pace_weight = nnx.Param(jnp.full(COARSE_SHAPES, 0.7))
        outputs = COARSE_SHAPES + len(self.knots)
        self.shape = nnx.Linear(config.hidden_size, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def _rate(self, state: FactoredState) -> LinearRate:
        coarse, fine = jnp.split(self.shape(self.summary(state)), [COARSE_SHAPES])
        coarse += self.pace_weight[...] * self.pace(state)
        log_rates = self.baseline[...] + coarse @ tents(len(self.knots)) + 0.5 * fine
        return LinearRate(np.array(self.knots), jnp.exp(jnp.clip(log_rates, -LOG_RATE_LIMIT, LOG_RATE_LIMIT)))

    def total_intensity(self, state: FactoredState, elapsed: Scalar) -> Scalar:
        return self._rate(state).at(elapsed)

    def log_rate(self, state: FactoredState, elapsed: Scalar) -> Scalar:
        return jnp.log(self.total_intensity(state, elapsed))

    def integral(self, state: FactoredState, lower: Scalar, upper: Scalar) -> Scalar:
        return self._rate(state).by_piece(lower, upper).sum()

    def bound(self, state: FactoredState, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        return self._rate(state).bound(edges)

    def breakpoints(self, state: FactoredState) -> Float[Array, " breakpoints"]:
        return jnp.array(self.knots[1:])
