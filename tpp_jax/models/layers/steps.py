"""A time law that has a level between each pair of knots, and starts from a user's Gamma-Poisson rate."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.decoders.base import Blueprint
from tpp_jax.process.base import Scalar

LOG_RATE_LIMIT = 30.0
COARSE_SHAPES = 8
TAIL = 2.0 ** np.arange(1, 9)  # further knots, as multiples of the longest training gap


def tents(knots: int) -> Float[np.ndarray, "shapes knots"]:
    """Broad shapes learn quickly from little data; single knots add detail as the data allow."""
    place = np.linspace(0, COARSE_SHAPES - 1, knots)
    return np.maximum(1 - np.abs(place - np.arange(COARSE_SHAPES)[:, None]), 0)


class Steps(nnx.Module):
    """log h(s) = w log[(α + n) / (α m + t + s)] + baseline(s) + network(s), after n events in time t.

    m is everyone's mean gap and α the shape of the Gamma prior. Past the training gaps only the first term
    changes, so a silence longer than any seen still counts against a user.
    """

    def __init__(self, blueprint: Blueprint, size: int, rngs: nnx.Rngs) -> None:
        self.scales = scales = blueprint.scales
        knots = scales.knots_or_even(blueprint.config.knots)
        self.edges = (*knots, *(knots[-1] * TAIL).tolist())
        pieces = len(knots) - 1
        self.baseline = nnx.Param(jnp.log(jnp.array(scales.step_factors or [1.0] * pieces)))
        self.prior_weight = nnx.Param(jnp.ones(COARSE_SHAPES))
        self.shape = nnx.Linear(size, COARSE_SHAPES + pieces, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def pace(self, repeats: Scalar, age: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """The log of the user's Gamma-Poisson rate, relative to everyone's."""
        shape = self.scales.gamma_shape
        return jnp.log1p(repeats / shape) - jnp.log1p(age / (shape * self.scales.mean))

    def __call__(self, hidden: Float[Array, " size"], repeats: Scalar, age: Scalar) -> Float[Array, " edges"]:
        """The level that begins at each edge."""
        pieces, edges = len(self.baseline[...]), np.array(self.edges)
        coarse, fine = jnp.split(self.shape(hidden), [COARSE_SHAPES])
        learned = self.baseline[...] + coarse @ tents(pieces) + 0.5 * fine
        learned, weight = (
            jnp.pad(values, (0, len(edges) - pieces), "edge")
            for values in (learned, self.prior_weight[...] @ tents(pieces))
        )
        middles = (edges + np.append(edges[1:], edges[-1])) / 2
        log_levels = learned + weight * self.pace(repeats, age + middles)
        return jnp.exp(jnp.clip(log_levels, -LOG_RATE_LIMIT, LOG_RATE_LIMIT)) / self.scales.mean
