"""A rate that is linear between knots, and constant after the last."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tpp_jax.process.base import Scalar, running_sums


class LinearRate(NamedTuple):
    """The first knot is at 0. Time 0 of every method lies `offset` after it."""

    knots: Float[np.ndarray, " knots"]
    rates: Float[Array, " knots"]
    offset: Scalar | float = 0.0

    def at(self, time: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        knots, time = jnp.asarray(self.knots), time + self.offset
        left = (time[..., None] >= knots[1:-1]).sum(-1)
        share = jnp.minimum((time - knots[left]) / (knots[left + 1] - knots[left]), 1)
        return (1 - share) * self.rates[left] + share * self.rates[left + 1]

    def by_piece(self, lower: Scalar, upper: Scalar) -> Float[Array, " knots"]:
        """The part of the integral from `lower` to `upper` that follows each knot."""
        knots, rates, lower, upper = self.knots, self.rates, lower + self.offset, upper + self.offset
        low, high = jnp.clip(lower, knots[:-1], knots[1:]), jnp.clip(upper, knots[:-1], knots[1:])
        share = ((low + high) / 2 - knots[:-1]) / np.diff(knots)
        beyond = jnp.maximum(upper, knots[-1]) - jnp.maximum(lower, knots[-1])
        return jnp.append((high - low) * ((1 - share) * rates[:-1] + share * rates[1:]), beyond * rates[-1])

    def invert(self, integral: Scalar) -> Scalar:
        """The time at which the integral from 0 reaches this value."""
        reached = running_sums(self.by_piece(jnp.zeros(()), jnp.asarray(self.knots[-1]))[:-1])
        piece = (reached <= integral).sum()
        start = jnp.maximum(jnp.asarray(self.knots)[piece] - self.offset, 0)
        rate, slope = self.at(start), jnp.append(jnp.diff(self.rates) / np.diff(self.knots), 0)[piece]
        if_flat = (integral - jnp.append(0, reached)[piece]) / rate
        # The root of a quadratic, in the form that does not cancel.
        return start + 2 * if_flat / (1 + jnp.sqrt(jnp.maximum(1 + 2 * slope / rate * if_flat, 0)))

    def bound(self, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        """An upper bound between each pair of neighbouring edges."""
        at_edges, edges = self.at(edges), edges + self.offset
        inside = jnp.where(
            (edges[:-1, None] < self.knots) & (self.knots < edges[1:, None]), self.rates, 0
        ).max(1)
        return jnp.maximum(jnp.maximum(at_edges[:-1], at_edges[1:]), inside)
