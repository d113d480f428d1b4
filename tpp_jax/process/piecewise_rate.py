"""A rate that is constant between edges."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tpp_jax.process.base import Scalar, running_sums
from tpp_jax.process.rates import Rate


@dataclass(frozen=True)
class PiecewiseRate(Rate):
    """Piece j runs from `edges[j]` to the next edge, or for ever. The first edge is 0."""

    edges: Float[np.ndarray, " pieces"]
    levels: Float[Array, " pieces"]

    def at(self, time: Scalar) -> Scalar:
        return self.levels[(time >= self.edges[1:]).sum()]

    def _by_piece(self, lower: Scalar, upper: Scalar) -> Float[Array, " pieces"]:
        """The part of the integral that lies in each piece."""
        return self.levels * jnp.diff(jnp.append(jnp.clip(self.edges, lower, upper), upper))

    def integral(self, lower: Scalar, upper: Scalar) -> Scalar:
        return self._by_piece(lower, upper).sum()

    def invert(self, lower: Scalar, integral: Scalar) -> Scalar:
        starts = jnp.maximum(self.edges, lower)
        reached = running_sums(self.levels[:-1] * jnp.diff(starts))
        piece = (reached <= integral).sum()
        remaining = integral - jnp.append(0, reached)[piece]
        return (starts[piece] - lower) + remaining / self.levels[piece]

    def bound(self, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        ends = np.append(self.edges[1:], np.inf)
        touched = (edges[:-1, None] < ends) & (self.edges <= edges[1:, None])
        return jnp.where(touched, self.levels, 0).max(1)

    def breakpoints(self) -> Float[Array, " breakpoints"]:
        return jnp.asarray(self.edges[1:])
