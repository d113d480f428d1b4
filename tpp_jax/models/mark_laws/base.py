"""The contract of a mark law."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from tpp_jax.events.slots import Event, Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.references import References
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Mark, Scalar, State, draw_index, select, take
from tpp_jax.process.baskets import BasketDistribution


class MarkInputs(NamedTuple):
    """What the history is told of an event's mark."""

    vector: Float[Array, "... mark_size"]
    # The user's earlier counts of this mark, from which the history learns how much they repeat.
    own_counts: Float[Array, "... fades"] | None = None
    basket_size: Float[Array, "..."] | None = None


class MarkLaw(nnx.Module):
    """Gives p(k | s), the chance of each mark k for an event at the time s. `model.mark_law` names it.

    A subclass makes its parameters in `__init__`, and writes `log_probs`. To remember something of a user's
    marks, it also writes `init` and `update`. That state is saved and carried with the rest of the user's.
    The other methods have defaults, which it may replace with quicker ones.
    """

    SORTS_MARKS = False  # whether it expects the marks in order of frequency
    TIES_EMBEDDING = False  # whether it scores marks by their embeddings, which `tie` gives it
    GROUPS_MARKS = False  # whether it expects `blueprint.groups`

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        self.num_marks = blueprint.num_marks
        self.num_entries = len(blueprint.entry_shares)

    def tie(self, embedding: nnx.Embed) -> None:
        """Called once with the decoder's embedding of the marks. A law may keep it, to share it."""

    def marks_a_pass(self) -> int:
        """How many marks `log_prob` computes at once. It sizes the blocks."""
        return self.num_entries

    def init(self) -> State:
        """The law's own state before any event: a pytree of arrays, or None."""
        return None

    def update(self, state: State, event: Event) -> State:
        """The law's own state after an event, whose `gap` is the time since the event before it."""
        return state

    def log_probs(self, summary: Summary, state: State) -> Float[Array, " marks"]:
        """log p(k) for every mark. `summary.hidden` already depends on the time of the event."""
        raise NotImplementedError

    def log_prob(self, summary: Summary, state: State, mark: Mark) -> Scalar:
        """log p(k) for one mark. This is all that the likelihood calls."""
        return self.log_probs(summary, state)[mark]

    def probs(self, summary: Summary, state: State) -> Float[Array, " marks"]:
        """p(k) for every mark."""
        return jnp.exp(self.log_probs(summary, state))

    def mean_probs(
        self, summary: Summary, state: State, weights: Float[Array, " times"]
    ) -> Float[Array, " marks"]:
        """Σ weight · p(k) over several times, each of which has a row of `summary.hidden` and `wait`."""

        def at_one_time(hidden: Array, wait: Scalar | None) -> Float[Array, " marks"]:
            return self.probs(summary._replace(hidden=hidden, wait=wait), state)

        return weights @ jax.vmap(at_one_time)(summary.hidden, summary.wait)

    def sample(self, summary: Summary, state: State, key: PRNGKeyArray) -> Mark:
        """Draw a mark."""
        return draw_index(self.probs(summary, state), key)

    def basket(self, summary: Summary, state: State) -> BasketDistribution | None:
        """The distribution of an event's set of marks. None if events have one mark."""
        return None

    def log_basket(self, summary: Summary, state: State, event: Event) -> Scalar:
        """The log of the chance of an event's set of marks, where events are baskets."""
        distribution = self.basket(summary, state)
        assert distribution is not None
        return distribution.log_prob_of_event(event)

    def inputs(self, state: State, event: Event, embedding: nnx.Embed) -> MarkInputs:
        """What the history is told of an event, given the state before it."""
        return MarkInputs(embedding(event.mark))

    def recall(self, states: State, references: References) -> State:
        """Add to a batch of initial states what a windowed model's references show."""
        return states

    def scan(self, carry: State, initial: State, slots: Slots) -> tuple[State, State]:
        """The last state of each row, and the state before each slot. By default, `update` in a loop.

        The states of the slots reach only `log_prob` and `inputs`, with the slot's own mark, so they may be
        of a smaller type.
        """
        if carry is None:
            return None, None

        def step(states: State, slot: Slots) -> tuple[State, State]:
            before = select(slot.first, take(initial, slot.sequence), states)
            after = jax.vmap(self.update)(before, slot.events)
            return select(slot.event, after, before), before

        return jax.lax.scan(step, carry, slots)
