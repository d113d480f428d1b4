"""A rate that is linear between knots, and constant after the last."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tpp_jax.process.base import Scalar, running_sums
from tpp_jax.process.rates import Rate


@dataclass(frozen=True)
class LinearRate(Rate):
    """The rate that takes the given values at the knots. The first knot is at 0."""

    knots: Float[np.ndarray, " knots"]
    rates: Float[Array, " knots"]

    def at(self, time: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        knots = jnp.asarray(self.knots)
        left = (time[..., None] >= knots[1:-1]).sum(-1)
        share = jnp.minimum((time - knots[left]) / (knots[left + 1] - knots[left]), 1)
        return (1 - share) * self.rates[left] + share * self.rates[left + 1]

    def integral(self, lower: Scalar, upper: Scalar) -> Scalar:
        last_knot = self.knots[-1]
        time_beyond = jnp.maximum(upper, last_knot) - jnp.maximum(lower, last_knot)
        return self._by_piece(lower, upper).sum() + time_beyond * self.rates[-1]

    def _by_piece(self, lower: Scalar, upper: Scalar) -> Float[Array, " pieces"]:
        """The part of the integral that lies between each pair of neighbouring knots."""
        starts, ends = self.knots[:-1], self.knots[1:]
        low = jnp.clip(lower, starts, ends)
        high = jnp.clip(upper, starts, ends)
        share = ((low + high) / 2 - starts) / (ends - starts)
        rate_at_middle = (1 - share) * self.rates[:-1] + share * self.rates[1:]
        return (high - low) * rate_at_middle

    def invert(self, lower: Scalar, integral: Scalar) -> Scalar:
        reached = running_sums(self._by_piece(lower, jnp.asarray(self.knots[-1])))
        piece = (reached <= integral).sum()
        remaining = integral - jnp.append(0, reached)[piece]

        start = jnp.maximum(jnp.asarray(self.knots)[piece], lower)
        rate = self.at(start)
        slope = jnp.append(jnp.diff(self.rates) / np.diff(self.knots), 0)[piece]
        # The wait within the piece is the root of a quadratic, written in the form that does not cancel.
        wait_if_flat = remaining / rate
        discriminant = jnp.maximum(1 + 2 * slope / rate * wait_if_flat, 0)
        return (start - lower) + 2 * wait_if_flat / (1 + jnp.sqrt(discriminant))

    def bound(self, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        at_edges = self.at(edges)
        knot_inside = (edges[:-1, None] < self.knots) & (self.knots < edges[1:, None])
        at_knots = jnp.where(knot_inside, self.rates, 0).max(1)
        return jnp.maximum(jnp.maximum(at_edges[:-1], at_edges[1:]), at_knots)

    def breakpoints(self) -> Float[Array, " breakpoints"]:
        return jnp.asarray(self.knots[1:])
