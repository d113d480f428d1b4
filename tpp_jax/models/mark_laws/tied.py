"""Marks from a large catalogue, as a recommender predicts them. Every mark has a vector of its own.

A user's past acts on a mark in two ways. The softmax adds a learned term to the score of every mark that the
user has had, which can lower it: nobody rates a film twice. And the mixture of `counts` copies from the past.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.events.slots import Event, Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.layers.tied_softmax import TiedSoftmax
from tpp_jax.models.mark_laws.base import MarkInputs, MarkLaw
from tpp_jax.models.mark_laws.counts import CountMixture, OwnCounts
from tpp_jax.models.mark_laws.shared_counts import CountColumns, SharedCounts
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Mark, Scalar, select


class SlotCounts(NamedTuple):
    """All that the likelihood of one slot needs of the state."""

    own: OwnCounts
    has_had: Bool[Array, "... candidates"]


class Tied(MarkLaw):
    SORTS_MARKS = True
    TIES_EMBEDDING = True

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        config = blueprint.config
        self.columns = CountColumns(blueprint.num_marks, config.common_marks, blueprint.fades)
        self.softmax = TiedSoftmax(blueprint, rngs)
        self.repeat_score = nnx.Linear(config.hidden_size, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.mixture = CountMixture(blueprint, blueprint.fades, rngs)

    def tie(self, embedding: nnx.Embed) -> None:
        self.softmax.tie(embedding)

    def marks_a_pass(self) -> int:
        return len(self.softmax.candidates.marks)

    def init(self) -> SharedCounts:
        return self.columns.init()

    def update(self, state: SharedCounts, event: Event) -> SharedCounts:
        return self.columns.update(state, event)

    def _has_had(self, state: SharedCounts, marks: Int[Array, " n"]) -> Bool[Array, "... n"]:
        """A rare mark is forgotten once another has taken its column."""
        column, number = self.columns.locate(marks)
        return (state.counts[..., 0, column] > 0) & (state.owners[..., column] == number)

    def scan(
        self, carry: SharedCounts, initial: SharedCounts, slots: Slots
    ) -> tuple[SharedCounts, SlotCounts]:
        last, own = self.columns.scan(carry, initial, slots)
        candidates = self.softmax.candidates.marks
        candidate_column, _ = self.columns.locate(candidates)
        at_start = self._has_had(initial, candidates)

        def step(has_had: Array, slot: Slots) -> tuple[Array, Array]:
            before = select(slot.first, at_start[slot.sequence], has_had)
            column, _ = self.columns.locate(slot.mark)
            is_taken = slot.event[:, None] & (candidate_column == column[:, None])
            return jnp.where(is_taken, candidates == slot.mark[:, None], before), before

        _, has_had = jax.lax.scan(step, self._has_had(carry, candidates), slots)
        return last, SlotCounts(own, has_had)

    def _own_counts(self, state: SharedCounts | SlotCounts, mark: Mark) -> Float[Array, " fades"]:
        return self.columns.counts_of(state.own if isinstance(state, SlotCounts) else state, mark)

    def inputs(self, state: SharedCounts | SlotCounts, event: Event, embedding: nnx.Embed) -> MarkInputs:
        own_counts = self.mixture.shown_to_history(self._own_counts(state, event.mark))
        return MarkInputs(self.softmax.input_vector(event.mark[None], jnp.ones(1)), own_counts)

    def _scores(self, summary: Summary, state: SharedCounts) -> Float[Array, "*times marks"]:
        every_mark = self.softmax.every_mark
        for_repeats = self.repeat_score(summary.hidden) * self._has_had(state, every_mark.marks)
        return every_mark.scores(self.softmax.query(summary)) + for_repeats

    def log_prob(self, summary: Summary, state: SharedCounts | SlotCounts, mark: Mark) -> Scalar:
        softmax, candidates = self.softmax, self.softmax.candidates
        has_had = state.has_had if isinstance(state, SlotCounts) else self._has_had(state, candidates.marks)
        own_counts = self._own_counts(state, mark)
        query, repeat_score, marks = softmax.query(summary), self.repeat_score(summary.hidden), mark[None]

        score = softmax.scores_of(query, marks) + repeat_score * (own_counts[0] > 0)
        of_candidates = candidates.scores(query) + repeat_score * has_had
        log_softmax = score[0] - softmax.log_normaliser(of_candidates, marks, score)
        return self.mixture.log_probs(summary, log_softmax, own_counts)

    def log_probs(self, summary: Summary, state: SharedCounts) -> Float[Array, " marks"]:
        return jnp.log(self.probs(summary, state) + 1e-37)

    def probs(self, summary: Summary, state: SharedCounts) -> Float[Array, " marks"]:
        return self.mean_probs(summary, state, jnp.ones(()))

    def mean_probs(
        self, summary: Summary, state: SharedCounts, weights: Float[Array, "*times"]
    ) -> Float[Array, " marks"]:
        scores = self._scores(summary, state)
        from_softmax, copied = self.mixture.mean_probs(summary, scores, state.counts, weights)
        return from_softmax.at[self.columns.owning_marks(state)].add(copied)
