"""Copying for very many marks: a softmax in two levels, and columns of counts that rare marks share.

`MarkGroups` says which group each mark has. The softmax's chance of a rare mark is

    p(its group | the history and the time) · p(its place in the group | the group and the history).
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Event, Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.mark_laws.base import MarkInputs
from tpp_jax.models.mark_laws.counts import CountMixture, OwnCounts
from tpp_jax.models.mark_laws.shared_counts import CountColumns, SharedCounts
from tpp_jax.models.mark_laws.softmax import Softmax, log_softmax_at
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Mark, Scalar, draw_index


class Grouped(Softmax):
    SORTS_MARKS = True
    GROUPS_MARKS = True

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        assert blueprint.groups is not None
        self.groups = blueprint.groups
        self.columns = CountColumns(self.num_marks, self.groups.common, blueprint.fades)
        size, count = blueprint.config.hidden_size, self.groups.count
        # The largest group has as many places as there are groups. One layer serves every group.
        self.place_vectors = nnx.Param(
            0.5 * jax.random.normal(rngs.params(), (count, blueprint.config.mark_size))
        )
        self.group_vectors = nnx.Param(jax.random.normal(rngs.params(), (count, size)))
        self.places = nnx.Linear(size, count, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.mixture = CountMixture(blueprint, blueprint.fades, rngs)

    def init(self) -> SharedCounts:
        return self.columns.init()

    def update(self, state: SharedCounts, event: Event) -> SharedCounts:
        return self.columns.update(state, event)

    def scan(
        self, carry: SharedCounts, initial: SharedCounts, slots: Slots
    ) -> tuple[SharedCounts, OwnCounts]:
        return self.columns.scan(carry, initial, slots)

    def inputs(self, state: SharedCounts | OwnCounts, event: Event, embedding: nnx.Embed) -> MarkInputs:
        _, place = self.groups.locate(event.mark)
        vector = embedding(self.groups.entry(event.mark)) + self.place_vectors[place] * self.groups.is_rare(
            event.mark
        )
        return MarkInputs(vector, self.mixture.shown_to_history(self.columns.counts_of(state, event.mark)))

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
        return self.mixture.log_probs(summary, log_entry + log_place, self.columns.counts_of(state, mark))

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
            .at[self.columns.owning_marks(state)]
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
            default=self.columns.owning_marks(state)[drawn - groups.entries],
        ).astype(drawn.dtype)
