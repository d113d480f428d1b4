"""Copying for very many marks: a softmax in two levels, and columns of counts that rare marks share.

`MarkGroups` says which group and which column each mark has. The softmax's chance of a rare mark is

    p(its group | the history and the time) · p(its place in the group | the group and the history).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Event, Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.mark_laws.base import MarkInputs
from tpp_jax.models.mark_laws.counts import CountMixture, OwnCounts, add_event, scan_counts
from tpp_jax.models.mark_laws.softmax import Softmax, log_softmax_at
from tpp_jax.models.mark_laws.sorting import sort_by_mark
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Mark, Scalar, draw_index


class SharedCounts(NamedTuple):
    """A column that several marks share counts for its owner: the last of them to have come."""

    counts: Float[Array, "... fades columns"]
    owners: Int[Array, "... columns"]  # each as its number among the marks that share the column


class Grouped(Softmax):
    GROUPS_MARKS = True

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        assert blueprint.groups is not None
        self.groups, self.fades = blueprint.groups, blueprint.fades
        size, count = blueprint.config.hidden_size, self.groups.count
        # The largest group has as many places as there are groups. One layer serves every group.
        self.place_vectors = nnx.Param(
            0.5 * jax.random.normal(rngs.params(), (count, blueprint.config.mark_size))
        )
        self.group_vectors = nnx.Param(jax.random.normal(rngs.params(), (count, size)))
        self.places = nnx.Linear(size, count, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.mixture = CountMixture(blueprint, self.fades, rngs)

    def init(self) -> SharedCounts:
        columns = self.groups.columns
        return SharedCounts(jnp.zeros((len(self.fades), columns)), jnp.zeros(columns, jnp.int32))

    def update(self, state: SharedCounts, event: Event) -> SharedCounts:
        column, number = self.groups.column(event.mark)
        held = jnp.arange(self.groups.columns) == column
        counts = add_event(state.counts, held, self.fades.decay(event.gap))
        return SharedCounts(counts, jnp.where(held, number, state.owners))

    def scan(
        self, carry: SharedCounts, initial: SharedCounts, slots: Slots
    ) -> tuple[SharedCounts, OwnCounts]:
        column, number = self.groups.column(slots.mark)
        last_counts, in_column = scan_counts(
            carry.counts, initial.counts, slots, column, self.fades.decay(slots.gap)
        )
        last_owners, owner = _scan_owners(carry.owners, initial.owners, slots, column, number)
        return SharedCounts(last_counts, last_owners), OwnCounts(in_column * (owner == number)[..., None])

    def _own_counts(self, state: SharedCounts | OwnCounts, mark: Mark) -> Float[Array, " fades"]:
        if isinstance(state, OwnCounts):
            return state.counts
        column, number = self.groups.column(mark)
        return state.counts[:, column] * (state.owners[column] == number)

    def inputs(self, state: SharedCounts | OwnCounts, event: Event, embedding: nnx.Embed) -> MarkInputs:
        _, place = self.groups.locate(event.mark)
        vector = embedding(self.groups.entry(event.mark)) + self.place_vectors[place] * self.groups.is_rare(
            event.mark
        )
        return MarkInputs(vector, self.mixture.shown_to_history(self._own_counts(state, event.mark)))

    def _place_logits(self, summary: Summary, group: Int[Array, ""]) -> Float[Array, " places"]:
        logits = self.places(self.damping * jax.nn.gelu(summary.projection + self.group_vectors[group]))
        place = jnp.arange(self.groups.count)
        exists = (place <= group) & self.groups.is_rare(self.groups.first_of(group) + place)
        return jnp.where(exists, logits, -1e30)

    def log_prob(self, summary: Summary, state: SharedCounts | OwnCounts, mark: Mark) -> Scalar:
        group, place = self.groups.locate(mark)
        log_entry = log_softmax_at(self.softmax_logits(summary), self.groups.entry(mark))
        log_place = jnp.where(
            self.groups.is_rare(mark), log_softmax_at(self._place_logits(summary, group), place), 0
        )
        return self.mixture.log_probs(summary, log_entry + log_place, self._own_counts(state, mark))

    def log_probs(self, summary: Summary, state: SharedCounts) -> Float[Array, " marks"]:
        return jnp.log(self.probs(summary, state) + 1e-37)

    def probs(self, summary: Summary, state: SharedCounts) -> Float[Array, " marks"]:
        return self.mean_probs(summary, state, jnp.ones(()))

    def mean_probs(
        self, summary: Summary, state: SharedCounts, weights: Float[Array, "*times"]
    ) -> Float[Array, " marks"]:
        groups = self.groups
        of_entries, of_columns = self.mixture.mean_probs(
            summary, self.softmax_logits(summary), state.counts, weights
        )
        of_common, of_groups, of_reserved = jnp.split(of_entries, [groups.common, groups.entries - 1])
        of_places = jax.nn.softmax(jax.vmap(self._place_logits, (None, 0))(summary, jnp.arange(groups.count)))
        group, place = groups.locate(groups.common + jnp.arange(groups.rare))
        of_rare = (of_groups[:, None] * of_places)[group, place]
        return (
            jnp.concatenate([of_common, of_rare, of_reserved])
            .at[groups.owning_marks(state.owners)]
            .add(of_columns)
        )

    def sample(self, summary: Summary, state: SharedCounts, key: PRNGKeyArray) -> Mark:
        """Draw an entry or a column, and then a place, without computing the chance of every mark."""
        groups = self.groups
        first_key, place_key = jax.random.split(key)
        of_entries, of_columns = self.mixture.mean_probs(
            summary, self.softmax_logits(summary), state.counts, jnp.ones(())
        )
        drawn = draw_index(jnp.append(of_entries, of_columns), first_key)
        group = jnp.clip(drawn - groups.common, 0, groups.count - 1)
        place = draw_index(jax.nn.softmax(self._place_logits(summary, group)), place_key)
        is_common, is_group, is_reserved = (
            drawn < groups.common,
            drawn < groups.entries - 1,
            drawn < groups.entries,
        )
        return jnp.select(
            [is_common, is_group, is_reserved],
            [drawn, groups.first_of(group) + place, groups.num_marks - 1],
            default=groups.owning_marks(state.owners)[drawn - groups.entries],
        ).astype(drawn.dtype)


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
