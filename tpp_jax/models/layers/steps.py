"""A time law that has a level between each pair of knots, and starts from a user's closed-form rate."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.decoders.base import Blueprint
from tpp_jax.models.rate_prior import RatePrior
from tpp_jax.process.base import Scalar

LOG_RATE_LIMIT = 30.0
COARSE_SHAPES = 8
RETURNING = 0.02  # of their rate is left to a user who has gone, since real users come back
FEW_LEAVE = (0.1, 10.0)  # a and b, for a model that has seen no data
TAIL = 2.0 ** np.arange(1, 9)  # further knots, as multiples of the longest training gap
LONG = 0.25  # a piece that ends past this share of the longest gap helps to set the tail


def tents(knots: int) -> Float[np.ndarray, "shapes knots"]:
    """Broad shapes learn quickly from little data; single knots add detail as the data allow."""
    place = np.linspace(0, COARSE_SHAPES - 1, knots)
    return np.maximum(1 - np.abs(place - np.arange(COARSE_SHAPES)[:, None]), 0)


class Steps(nnx.Module):
    """log h(s) = w log(the rate of the `RatePrior`) + baseline(s) + network(s).

    Past the training gaps only the first term changes, so a silence longer than any seen still counts
    against a user, though at half its length: the prior alone writes off more users than really leave. The
    other terms keep their mean over the long pieces. The very last is seen only in the log's final days, and
    would carry their season into every forecast.
    """

    def __init__(self, blueprint: Blueprint, size: int, rngs: nnx.Rngs) -> None:
        self.scales = scales = blueprint.scales
        knots = scales.knots_or_even(blueprint.config.knots)
        self.edges = (*knots, *(knots[-1] * TAIL).tolist())
        pieces = len(knots) - 1
        self.baseline = nnx.Param(jnp.log(jnp.array(scales.step_factors or [1.0] * pieces)))
        self.prior_weight = nnx.Param(jnp.ones(COARSE_SHAPES))
        self.prior = nnx.Param(jnp.zeros(4))
        self.shape = nnx.Linear(size, COARSE_SHAPES + pieces, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def pace(self, repeats: Scalar, age: Scalar, wait: Float[np.ndarray, " edges"]) -> Float[Array, " edges"]:
        """The log of the user's rate under the prior, relative to everyone's."""
        scales = self.scales
        start = scales.gamma_shape, *(scales.leaving or (scales.mean, *FEW_LEAVE))
        prior = RatePrior(*(np.array(start) * jnp.exp(self.prior[...])))
        there = jax.nn.sigmoid(-prior.log_odds_of_having_left(repeats, age, wait, jnp))
        log_there = jnp.log(RETURNING + (1 - RETURNING) * there)
        return prior.log_rate_if_there(repeats, age, wait, jnp) + log_there + np.log(scales.mean)

    def __call__(self, hidden: Float[Array, " size"], repeats: Scalar, age: Scalar) -> Float[Array, " edges"]:
        """The level that begins at each edge."""
        pieces, edges = len(self.baseline[...]), np.array(self.edges)
        long = edges[1 : pieces + 1] > LONG * edges[pieces]

        def with_tail(values: Float[Array, "*batch pieces"]) -> Float[Array, "*batch edges"]:
            tail = values @ np.repeat(long[:, None] / long.sum(), len(edges) - pieces, 1)
            return jnp.concatenate([values, tail], -1)

        def shaped(outputs: Float[Array, "*batch _"]) -> Float[Array, "*batch pieces"]:
            return outputs[..., :COARSE_SHAPES] @ tents(pieces) + 0.5 * outputs[..., COARSE_SHAPES:]

        # Both are linear, so they are applied to the weights, once for a batch of states. Without the spare
        # column XLA would write the levels over this product, which its older emitters do not vectorise.
        learned = (hidden @ jnp.pad(with_tail(shaped(self.shape.kernel[...])), [(0, 0), (0, 1)]))[:-1]
        learned += with_tail(self.baseline[...] + shaped(self.shape.bias[...]))  # type: ignore[index]
        weight = with_tail(self.prior_weight[...] @ tents(pieces))
        middles = (edges + np.append(edges[1:], edges[-1])) / 2
        middles[pieces:] = np.maximum(middles[pieces:] / 2, edges[pieces])
        log_levels = learned + weight * self.pace(repeats, age, middles)
        return jnp.exp(jnp.clip(log_levels, -LOG_RATE_LIMIT, LOG_RATE_LIMIT)) / self.scales.mean
