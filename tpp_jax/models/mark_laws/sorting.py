"""Sorting the slots of each row by mark, which brings each slot next to the last one with its mark."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


class SortedByMark(NamedTuple):
    order: Int[Array, "length rows"]
    began: Int[Array, "length rows"]  # where each slot's sequence began, or -1 if before the row; unsorted
    follows: Bool[
        Array, "length rows"
    ]  # whether a sorted slot has the mark and the sequence of the one before

    def sort(self, values: Array) -> Array:
        return jnp.asarray(values)[self.order, jnp.arange(self.order.shape[1])]

    def unsort(self, values: Array) -> Array:
        return jnp.zeros_like(values).at[self.order, jnp.arange(self.order.shape[1])].set(values)


def sort_by_mark(mark: Int[Array, "length rows"], first: Bool[Array, "length rows"]) -> SortedByMark:
    position = jnp.arange(len(mark))[:, None]
    began = jax.lax.cummax(jnp.where(first, position, -1))
    order = jnp.argsort(mark, 0)

    def same_as_before(values: Array) -> Bool[Array, "length rows"]:
        in_order = jnp.take_along_axis(values, order, 0)
        return in_order == jnp.roll(in_order, 1, 0)

    return SortedByMark(order, began, same_as_before(mark) & same_as_before(began) & (position > 0))
