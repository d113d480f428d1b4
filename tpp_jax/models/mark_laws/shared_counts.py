"""Counts of a user's past marks in a fixed number of columns, which the marks of a large catalogue share."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tpp_jax.events.slots import Event, Slots
from tpp_jax.models.fades import Fades
from tpp_jax.models.mark_laws.counts import OwnCounts, add_event, scan_counts
from tpp_jax.models.mark_laws.sorting import sort_by_mark
from tpp_jax.process.base import Mark

Marks = Int[Array, "*shape"]

COLUMNS = 4096  # of counts in a state, unless more marks than this are common


def column_count(num_marks: int, common: int) -> int:
    """The last column is the reserved mark's."""
    return min(num_marks - 1, max(common, COLUMNS)) + 1


class SharedCounts(NamedTuple):
    """A column that several marks share counts for its owner: the last of them to have come."""

    counts: Float[Array, "... fades columns"]
    owners: Int[Array, "... columns"]  # each as its number among the marks that share the column


@dataclass(frozen=True)
class CountColumns:
    """Which column each mark has, and how the counts follow a user's events."""

    num_marks: int
    common: int  # marks that do not share a column with each other
    fades: Fades

    def __len__(self) -> int:
        return column_count(self.num_marks, self.common)

    def locate(self, mark: Marks) -> tuple[Marks, Marks]:
        """Its column, and its number among the marks that share that column."""
        number, column = jnp.divmod(mark, len(self) - 1)
        reserved = mark == self.num_marks - 1
        return jnp.where(reserved, len(self) - 1, column), jnp.where(reserved, 0, number)

    def owning_marks(self, state: SharedCounts) -> Int[Array, " columns"]:
        shared = len(self) - 1
        return jnp.append(state.owners[:-1] * shared + jnp.arange(shared), self.num_marks - 1)

    def init(self) -> SharedCounts:
        return SharedCounts(jnp.zeros((len(self.fades), len(self))), jnp.zeros(len(self), jnp.int32))

    def update(self, state: SharedCounts, event: Event) -> SharedCounts:
        column, number = self.locate(event.mark)
        held = jnp.arange(len(self)) == column
        counts = add_event(state.counts, held, self.fades.decay(event.gap))
        return SharedCounts(counts, jnp.where(held, number, state.owners))

    def scan(
        self, carry: SharedCounts, initial: SharedCounts, slots: Slots
    ) -> tuple[SharedCounts, OwnCounts]:
        column, number = self.locate(slots.mark)
        last_counts, in_column = scan_counts(
            carry.counts, initial.counts, slots, column, self.fades.decay(slots.gap)
        )
        last_owners, owner = _scan_owners(carry.owners, initial.owners, slots, column, number)
        return SharedCounts(last_counts, last_owners), OwnCounts(in_column * (owner == number)[..., None])

    def counts_of(self, state: SharedCounts | OwnCounts, mark: Mark) -> Float[Array, " fades"]:
        if isinstance(state, OwnCounts):
            return state.counts
        column, number = self.locate(mark)
        return state.counts[:, column] * (state.owners[column] == number)


def _scan_owners(
    carry: Int[Array, "rows columns"],
    initial: Int[Array, "sequences columns"],
    slots: Slots,
    column: Int[Array, "length rows"],
    number: Int[Array, "length rows"],
) -> tuple[Int[Array, "rows columns"], Int[Array, "length rows"]]:
    """The owner of every column after the last slot, and the owner of each slot's own column before it."""
    row, no_column = jnp.arange(column.shape[1]), carry.shape[1]
    taken = jnp.where(slots.event, column, no_column)
    by_column = sort_by_mark(taken, slots.first)
    began, takers = by_column.began, by_column.sort(number)

    at_start = jnp.where(began < 0, carry[row, column], initial[slots.sequence, column])
    before = by_column.unsort(jnp.where(by_column.follows, jnp.roll(takers, 1, 0), by_column.sort(at_start)))

    last = jnp.where((began[-1] < 0)[:, None], carry, initial[slots.sequence[-1]])
    is_last_taker = ~jnp.roll(by_column.follows, -1, 0) & (by_column.sort(began) == began[-1])
    return last.at[row, jnp.where(is_last_taker, by_column.sort(taken), no_column)].set(
        takers, mode="drop"
    ), before
