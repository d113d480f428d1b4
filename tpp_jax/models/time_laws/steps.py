"""A rate that has a level between each pair of knots, and starts from a user's closed-form rate."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.rate_prior import RatePrior
from tpp_jax.models.summary import Summary
from tpp_jax.models.time_laws.base import LOG_RATE_LIMIT, TimeLaw
from tpp_jax.models.time_laws.knots import (
    BROAD_SHAPES,
    at_knots,
    broad_shapes,
    knots_of,
    step_edges,
    with_tail,
)
from tpp_jax.process.base import exact_dot
from tpp_jax.process.linear_rate import LinearRate

RETURNING = 0.02  # a user who has left keeps this share of their rate, since real users come back
FEW_LEAVE = (0.1, 10.0)  # the prior's a and b, where they have not been fitted


class Steps(TimeLaw):
    """log h(s) = w(s) · log(the rate under the `RatePrior`) + baseline(s) + network(s).

    The tail is the time past the longest training gap. There, w, the baseline and the network keep their
    means over the long pieces. The very last piece alone would not do: it is seen only in the log's final
    days, and would carry their season into every forecast. The prior goes on falling in the tail, but as if
    the silence were half as long, because the prior alone writes off more users than really leave.
    """

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.edges = step_edges(blueprint)
        self.pieces = len(knots_of(blueprint)) - 1  # before the tail
        self.baseline = nnx.Param(jnp.log(jnp.array(self.scales.step_factors or [1.0] * self.pieces)))
        self.prior_weight = nnx.Param(jnp.ones(BROAD_SHAPES))
        self.prior = nnx.Param(jnp.zeros(4))  # the logs of factors on the fitted prior's four parameters
        outputs = BROAD_SHAPES + self.pieces
        self.shape = nnx.Linear(
            blueprint.config.hidden_size, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def rate(self, summary: Summary) -> LinearRate:
        # Only a calendar needs steps, for its closed form. Without one, the rate passes through the geometric
        # mean of the two levels at each edge.
        edges = np.array(self.edges)
        roots = jnp.sqrt(self.levels(summary, edges))
        return LinearRate(edges, roots * jnp.append(roots[0], roots[:-1]))

    def levels(self, summary: Summary, edges: Float[np.ndarray, " edges"]) -> Float[Array, " edges"]:
        # `at_knots` and `with_tail` are linear. Applied to the weights, they run once for a whole batch.
        kernel = with_tail(at_knots(self.shape.kernel[...]), self.edges)
        bias = with_tail(self.baseline[...] + at_knots(self.shape.bias[...]), self.edges)  # type: ignore[index]
        prior_weight = with_tail(exact_dot(self.prior_weight[...], broad_shapes(self.pieces)), self.edges)

        waits = (edges + np.append(edges[1:], edges[-1])) / 2
        waits[self.pieces :] = np.maximum(waits[self.pieces :] / 2, edges[self.pieces])
        log_levels = summary.hidden @ kernel + bias + prior_weight * self._log_prior_rate(summary, waits)
        return jnp.exp(jnp.clip(log_levels, -LOG_RATE_LIMIT, LOG_RATE_LIMIT)) / self.scales.mean

    def _log_prior_rate(self, summary: Summary, waits: Float[np.ndarray, " edges"]) -> Float[Array, " edges"]:
        """The log of the user's rate under the prior after each wait, relative to everyone's rate."""
        scales = self.scales
        fitted = (scales.gamma_shape, *(scales.leaving or (scales.mean, *FEW_LEAVE)))
        prior = RatePrior(*(np.array(fitted) * jnp.exp(self.prior[...])))
        still_there = jax.nn.sigmoid(-prior.log_odds_of_having_left(summary.events, summary.age, waits, jnp))
        log_share = jnp.log(RETURNING + (1 - RETURNING) * still_there)
        return (
            prior.log_rate_if_there(summary.events, summary.age, waits, jnp) + log_share + np.log(scales.mean)
        )
