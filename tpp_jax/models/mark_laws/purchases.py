"""The products that one user has bought, each with its own history, in a list of fixed length."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.models.scales import Scales
from tpp_jax.process.base import Scalar

COUNT_FACTORS = np.array([1.0, 0.85, 0.5])  # what each later basket multiplies a count by
FACTS = 11  # see `Purchases.facts`


class Purchases(NamedTuple):
    """A list of products with the latest first. When it is full, those bought longest ago are forgotten.

    An unused place holds zeros, so that stored states are sparse.
    """

    marks: Int[Array, "... capacity"]
    counts: Float[Array, "... factors capacity"]  # the first is the plain count
    shares: Float[Array, "... capacity"]  # the sum of one over the size of each basket that held it
    baskets_since: Float[Array, "... capacity"]  # since it was last bought
    time_since: Float[Array, "... capacity"]  # from then until the user's last basket
    span: Float[Array, "... capacity"]  # from its first purchase to its last

    @classmethod
    def none(cls, capacity: int) -> "Purchases":
        zeros = jnp.zeros(capacity)
        return cls(
            zeros.astype(jnp.int32), jnp.zeros((len(COUNT_FACTORS), capacity)), zeros, zeros, zeros, zeros
        )

    def holds(self, marks: Int[Array, " items"]) -> Bool[Array, "items capacity"]:
        """Whether each place of the list holds each of these marks."""
        return marks[:, None] == jnp.where(self.counts[0] > 0, self.marks, -1)

    def after(self, items: Int[Array, " items"], num_marks: int, gap: Scalar) -> "Purchases":
        """The list after a basket, whose `items` are in rising order and padded with `num_marks`."""
        capacity = len(self.marks)
        size = (items < num_marks).sum()
        items = items[:capacity]

        # The basket's products come first, and the others follow in their old order.
        place_in_basket = jnp.searchsorted(items, self.marks, method="compare_all")
        is_used = self.counts[0] > 0
        is_bought = is_used & (items[jnp.minimum(place_in_basket, len(items) - 1)] == self.marks)
        place_behind = size + jnp.cumsum(~is_bought) - 1
        new_place = jnp.where(is_bought, place_in_basket, jnp.where(is_used, place_behind, capacity))
        old_place = jnp.full(capacity, capacity).at[new_place].set(jnp.arange(capacity), mode="drop")

        def moved(values: Array) -> Array:
            return jnp.take(values, old_place, -1, mode="fill", fill_value=0)

        in_basket = jnp.arange(capacity) < size
        time_since = moved(self.time_since + gap)
        return Purchases(
            marks=jnp.where(in_basket, jnp.pad(items, (0, capacity - len(items))), moved(self.marks)),
            counts=moved(self.counts * COUNT_FACTORS[:, None]) + in_basket,
            shares=moved(self.shares) + in_basket / jnp.maximum(size, 1),
            baskets_since=jnp.where(in_basket, 0, moved(self.baskets_since + 1)),
            time_since=jnp.where(in_basket, 0, time_since),
            span=moved(self.span) + jnp.where(in_basket, time_since, 0),
        )

    def facts(self, scales: Scales, wait: Scalar) -> list[Float[Array, " capacity"]]:
        """What a law reads of each product, for a basket that comes `wait` after the last."""
        count = jnp.maximum(self.counts[0], 1)
        is_repeated = count > 1.5
        log_since = jnp.log(scales.smallest + jnp.minimum(self.time_since + wait, 4 * scales.largest))
        log_interval = jnp.log(scales.smallest + self.span / jnp.maximum(count - 1, 1))
        # Above zero, the product is overdue by this user's own habit.
        lateness = jnp.where(is_repeated, log_since - log_interval, 0)
        return [
            jnp.log(count),
            is_repeated.astype(count.dtype),
            jnp.log(jnp.maximum(self.shares / count, 1e-3)) / 2 + 1,
            *(faded / count for faded in self.counts[1:]),
            jnp.log1p(self.baskets_since) - 1,
            jnp.minimum(log_since, 0),
            jnp.maximum(log_since, 0),
            jnp.clip(lateness, -2, 0),
            jnp.clip(lateness, 0, 2),
            is_repeated * jnp.maximum(1 - 4 * jnp.abs(lateness), 0),
        ]
