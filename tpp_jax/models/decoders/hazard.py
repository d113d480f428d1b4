"""A total intensity that is linear between knots placed by the training gaps."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.decoders.base import Blueprint
from tpp_jax.models.decoders.factored import FactoredDecoder, FactoredState
from tpp_jax.models.layers.steps import COARSE_SHAPES, LOG_RATE_LIMIT, tents
from tpp_jax.process.base import Scalar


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

    def _rates(self, state: FactoredState) -> Float[Array, " knots"]:
        # Broad shapes learn quickly from little data; single knots add detail as the data allow.
        coarse, fine = jnp.split(self.shape(self.summary(state)), [COARSE_SHAPES])
        coarse += self.pace_weight[...] * self.pace(state)
        log_rates = self.baseline[...] + coarse @ tents(len(self.knots)) + 0.5 * fine
        return jnp.exp(jnp.clip(log_rates, -LOG_RATE_LIMIT, LOG_RATE_LIMIT))

    def _interpolate(
        self, rates: Float[Array, " knots"], elapsed: Float[Array, "*batch"]
    ) -> Float[Array, "*batch"]:
        knots = jnp.array(self.knots)
        left = (elapsed[..., None] >= knots[1:-1]).sum(-1)
        share = jnp.minimum((elapsed - knots[left]) / (knots[left + 1] - knots[left]), 1)
        return (1 - share) * rates[left] + share * rates[left + 1]

    def total_intensity(self, state: FactoredState, elapsed: Scalar) -> Scalar:
        return self._interpolate(self._rates(state), elapsed)

    def log_rate(self, state: FactoredState, elapsed: Scalar) -> Scalar:
        return jnp.log(self.total_intensity(state, elapsed))

    def integral(self, state: FactoredState, lower: Scalar, upper: Scalar) -> Scalar:
        rates, knots = self._rates(state), np.array(self.knots)
        low, high = jnp.clip(lower, knots[:-1], knots[1:]), jnp.clip(upper, knots[:-1], knots[1:])
        share = ((low + high) / 2 - knots[:-1]) / np.diff(knots)
        beyond = jnp.maximum(upper, knots[-1]) - jnp.maximum(lower, knots[-1])
        return ((high - low) * ((1 - share) * rates[:-1] + share * rates[1:])).sum() + beyond * rates[-1]

    def bound(self, state: FactoredState, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        rates, knots = self._rates(state), np.array(self.knots)
        at_edges = self._interpolate(rates, edges)
        inside = jnp.where((edges[:-1, None] < knots) & (knots < edges[1:, None]), rates, 0).max(1)
        return jnp.maximum(jnp.maximum(at_edges[:-1], at_edges[1:]), inside)

    def breakpoints(self, state: FactoredState) -> Float[Array, " breakpoints"]:
        return jnp.array(self.knots[1:])
