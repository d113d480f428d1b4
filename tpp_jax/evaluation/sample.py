"""A seeded sample of a split's sequences, and what the model and the baselines know at any moment of them.

A moment is a member of the sample and a position: the number of its slots that have passed.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.baselines.past import Tally
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.events.batching.pieces import flat_slots, sum_before
from tpp_jax.events.slots import Slots
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.encoding import Draws
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.tracking import track_moments
from tpp_jax.process.base import HasIntegral
from tpp_jax.process.integrators import ClosedForm, GaussLegendre
from tpp_jax.process.likelihood import Likelihood

Moments = Int[np.ndarray, " moments"]

MOST_EVENTS = 200_000  # in the sample, at an effort of 1
POINTS = 8  # of the quadrature in each gap, for the likelihoods that weight draws of z or identify users


class _Marks(NamedTuple):
    """Every mark of some events. The marks of a basket share a weight of 1."""

    slot: Int[np.ndarray, " marks"]
    mark: Int[np.ndarray, " marks"]
    weight: Float[np.ndarray, " marks"]


class SequenceSample:
    """Sequences that have an event to score, in a random order, so that any first few are a sample too."""

    def __init__(self, held_out: HeldOut) -> None:
        sequences, index = held_out.data.sequences, held_out.index
        self.held_out = held_out
        self.eligible = index[sequences.lengths(index) > sequences.given[index]]
        shuffled = held_out.rng("panel").permutation(self.eligible)[: held_out.cap(4000, 2**21)]
        events_before = np.cumsum(sequences.lengths(shuffled)) - sequences.lengths(shuffled)
        self.index = shuffled[events_before < MOST_EVENTS * held_out.effort]

        self.lengths = sequences.lengths(self.index)
        self.given = sequences.given[self.index]
        self.units = held_out.units[self.index]
        self.histories = Histories.in_data(held_out.data, self.index)
        self.references = self.histories.references
        self.draws = Draws(held_out.config.draws, held_out.config.seed)

        self.slots = flat_slots(sequences, held_out.columns, self.index)
        self.first = np.flatnonzero(self.slots.first)  # each member's first slot
        self.opens = sum_before(self.slots.gap, self.slots.first)  # the time at which each gap opens
        self.ends = (self.opens + self.slots.gap)[self.first + self.lengths]  # the time at which each ends

    def __len__(self) -> int:
        return len(self.index)

    def now(self, member: Moments, position: Moments) -> Float[np.ndarray, " moments"]:
        """The time of each moment: that of the last event, or the later one at which scoring starts."""
        slot = self.first[member] + position
        return self.opens[slot] + self.slots.skip[slot]

    def beliefs(
        self, member: Moments, position: Moments, past_of: Moments | None = None
    ) -> Iterator[tuple[Moments, Belief]]:
        """The model's belief at each moment, as `track_moments` gives it.

        With `past_of`, each sequence follows that member's past, and the weights are always log-likelihoods.
        """
        run, measure = self.held_out.run, None
        if past_of is not None or self.draws.per_history(run.model) > 1:
            is_closed = isinstance(run.model.decoder, HasIntegral)
            measure = Likelihood(ClosedForm() if is_closed else GaussLegendre(POINTS))
        return track_moments(
            run, self.histories, member, position, self.draws, measure=measure, past_of=past_of
        )

    def tally(self, member: Moments, position: Moments) -> Tally:
        """What a baseline knows at each moment: the tally of the references and of the sequence so far."""
        keys, weight_before = self._marks_by_key
        every_mark = np.arange(self.held_out.run.model.num_marks)
        start = every_mark * len(self.slots.gap) + self.first[member, None]
        stop = start + position[:, None]
        own_counts = weight_before[np.searchsorted(keys, stop)] - weight_before[np.searchsorted(keys, start)]
        own_previous = self.slots.mark[self.first[member] + position - 1]
        counts, time, previous = self.reference_tally
        return Tally(
            counts[member] + own_counts,
            time[member] + self.now(member, position),
            np.where(position > 0, own_previous, previous[member]),
        )

    @functools.cached_property
    def reference_tally(self) -> Tally:
        """The tally of each member's references."""
        counts = np.zeros((len(self), self.held_out.run.model.num_marks))
        time = np.zeros(len(self))
        previous = np.full(len(self), -1)
        for reference in self.references.T:  # from the oldest to the newest
            members = np.flatnonzero(reference >= 0)
            if not len(members):
                continue
            slots = flat_slots(self.held_out.data.sequences, self.held_out.columns, reference[members])
            owner = members[slots.sequence]
            marks = self._marks_in(reference[members], slots)
            np.add.at(counts, (owner[marks.slot], marks.mark), marks.weight)
            np.add.at(time, owner, slots.gap)
            # A reference may be a later sequence, whose last mark is not the previous one.
            is_previous = slots.event & ~np.roll(slots.event, -1) & (reference < self.index)[owner]
            previous[owner[is_previous]] = slots.mark[is_previous]
        return Tally(counts, time, previous)

    @functools.cached_property
    def _marks_by_key(self) -> tuple[Int[np.ndarray, " marks"], Float[np.ndarray, " marks+1"]]:
        """The sample's marks as keys that sort by mark and then by slot, and the total weight before each."""
        marks = self._marks_in(self.index, self.slots)
        keys = marks.mark.astype(int) * len(self.slots.gap) + marks.slot
        order = np.argsort(keys)
        return keys[order], np.append(0, np.cumsum(marks.weight[order]))

    def _marks_in(self, index: Int[np.ndarray, " chosen"], slots: Slots) -> _Marks:
        sequences = self.held_out.data.sequences
        event, label = sequences.items(sequences.event_index(index))
        weight = 1 / np.bincount(event)[event]
        return _Marks(np.flatnonzero(slots.event)[event], self.held_out.columns[label], weight)
