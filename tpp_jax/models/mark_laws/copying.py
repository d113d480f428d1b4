"""Marks from a mixture of a softmax and the user's own past marks. `counts` has the formula."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.events.slots import Event, Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.fades import REFERENCE_FACTORS, Fades
from tpp_jax.models.mark_laws.base import MarkInputs
from tpp_jax.models.mark_laws.counts import CountMixture, OwnCounts, add_event, scan_counts
from tpp_jax.models.mark_laws.softmax import Softmax
from tpp_jax.models.references import References, faded_marks
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Mark, Scalar, State


class Copying(Softmax):
    """The state is the counts: a row for each fade, and a column for each mark."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.fades = blueprint.fades
        self.mixture = CountMixture(blueprint, self._copied_fades(), rngs)

    def _copied_fades(self) -> Fades:
        return self.fades

    def _counts(self, state: State) -> Float[Array, "fades marks"]:
        return state

    def _own_counts(self, state: State, mark: Mark) -> Float[Array, " fades"]:
        return state.counts if isinstance(state, OwnCounts) else self._counts(state)[:, mark]

    def init(self) -> State:
        return jnp.zeros((len(self.fades), self.num_marks))

    def update(self, state: State, event: Event) -> State:
        return add_event(state, jnp.arange(self.num_marks) == event.mark, self.fades.decay(event.gap))

    def scan(self, carry: State, initial: State, slots: Slots) -> tuple[State, OwnCounts]:
        last, own = scan_counts(carry, initial, slots, slots.mark, self.fades.decay(slots.gap))
        return last, OwnCounts(own)

    def inputs(self, state: State, event: Event, embedding: nnx.Embed) -> MarkInputs:
        return MarkInputs(
            embedding(event.mark), self.mixture.shown_to_history(self._own_counts(state, event.mark))
        )

    def log_probs(self, summary: Summary, state: State) -> Float[Array, " marks"]:
        return self.mixture.log_probs(summary, super().log_probs(summary, state), self._counts(state))

    def log_prob(self, summary: Summary, state: State, mark: Mark) -> Scalar:
        return self.mixture.log_probs(
            summary, super().log_prob(summary, state, mark), self._own_counts(state, mark)
        )

    def probs(self, summary: Summary, state: State) -> Float[Array, " marks"]:
        return self.mean_probs(summary, state, jnp.ones(()))

    def mean_probs(
        self, summary: Summary, state: State, weights: Float[Array, "*times"]
    ) -> Float[Array, " marks"]:
        logits = self.softmax_logits(summary)
        from_softmax, copied = self.mixture.mean_probs(summary, logits, self._counts(state), weights)
        return from_softmax + copied


class WindowCounts(NamedTuple):
    seen: Float[Array, "... fades marks"]  # in this window
    recalled: Float[Array, "... reference_fades marks"]  # in the references


class WindowCopying(Copying):
    """`Copying` in a windowed model, which also copies from the references. Their counts stay fixed."""

    def _copied_fades(self) -> Fades:
        return Fades(self.fades.event_factors + REFERENCE_FACTORS)

    def _counts(self, state: WindowCounts) -> Float[Array, "fades marks"]:
        return jnp.concatenate([state.seen, state.recalled])

    def init(self) -> WindowCounts:
        return WindowCounts(super().init(), jnp.zeros((len(REFERENCE_FACTORS), self.num_marks)))

    def recall(self, states: WindowCounts, references: References) -> WindowCounts:
        return states._replace(recalled=faded_marks(references, self.num_marks))

    def update(self, state: WindowCounts, event: Event) -> WindowCounts:
        return state._replace(seen=super().update(state.seen, event))

    def scan(
        self, carry: WindowCounts, initial: WindowCounts, slots: Slots
    ) -> tuple[WindowCounts, OwnCounts]:
        last_seen, own_seen = super().scan(carry.seen, initial.seen, slots)
        own_recalled = initial.recalled[slots.sequence, :, slots.mark]
        last = WindowCounts(last_seen, initial.recalled[slots.sequence[-1]])
        return last, OwnCounts(jnp.concatenate([own_seen.counts, own_recalled], -1))
