"""A rate that is linear between knots placed by the training gaps."""

import jax.numpy as jnp
import numpy as np
from flax import nnx

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.summary import Summary
from tpp_jax.models.time_laws.base import LOG_RATE_LIMIT, TimeLaw
from tpp_jax.models.time_laws.knots import BROAD_SHAPES, at_knots, broad_shapes, knots_of
from tpp_jax.process.base import exact_dot
from tpp_jax.process.linear_rate import LinearRate


class LinearHazard(TimeLaw):
    """At each knot, log λ = baseline + w · log(the user's rate over everyone's) + network.

    The baseline starts as the pooled hazard of the training gaps. Past the last knot the rate is constant.
    """

    SAMPLERS = ("bound", "direct", "checked")

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.knots = knots_of(blueprint)
        pooled_rates = self.scales.knot_rates or [1 / self.scales.mean] * len(self.knots)
        self.baseline = nnx.Param(jnp.log(jnp.array(pooled_rates)))
        self.pace_weight = nnx.Param(jnp.full(BROAD_SHAPES, 0.7))
        outputs = BROAD_SHAPES + len(self.knots)
        self.shape = nnx.Linear(
            blueprint.config.hidden_size, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def rate(self, summary: Summary) -> LinearRate:
        pace = self.scales.log_relative_rate(summary.events, summary.age)
        pace_weights = exact_dot(self.pace_weight[...], broad_shapes(len(self.knots)))
        log_rates = self.baseline[...] + pace_weights * pace + at_knots(self.shape(summary.hidden))
        return LinearRate(np.array(self.knots), jnp.exp(jnp.clip(log_rates, -LOG_RATE_LIMIT, LOG_RATE_LIMIT)))
