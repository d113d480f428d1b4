"""A seeded sample of a split's sequences, and what the model and the baselines know at any moment of them.

A moment is a member of the sample and a position: the number of its slots that have passed.
"""

import functools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.baselines.counting import Tally
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.events.batching.pieces import flat_slots, sum_before
from tpp_jax.events.slots import Slots
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.tracking import Draws, track_moments
from tpp_jax.process.base import HasIntegral
from tpp_jax.process.integrators import ClosedForm, GaussLegendre
from tpp_jax.process.likelihood import Likelihood

Moments = Int[np.ndarray, " moments"]

MOST_EVENTS = 200_000
POINTS = 8  # a gap, for the likelihoods that weigh draws of z and that identification compares


class SequenceSample:
    """Sequences that have an event to score, in a random order, so that any first few are a sample too."""

    def __init__(self, held_out: HeldOut) -> None:
        self.held_out, sequences, index = held_out, held_out.data.sequences, held_out.index
        self.eligible = index[sequences.lengths(index) > sequences.given[index]]
        order = held_out.rng("panel").permutation(self.eligible)[: held_out.cap(4000, 2**21)]
        lengths = sequences.lengths(order)
        self.index = order[np.cumsum(lengths) - lengths < MOST_EVENTS * held_out.effort]
        self.lengths, self.given = sequences.lengths(self.index), sequences.given[self.index]
        self.histories = Histories.in_data(held_out.data, self.index)
        self.units, self.references = held_out.units[self.index], self.histories.references
        self.slots = flat_slots(sequences, held_out.columns, self.index)
        self.first = np.flatnonzero(self.slots.first)  # each member's first slot
        self.opens = sum_before(self.slots.gap, self.slots.first)  # the time at which each gap opens
        self.ends = (self.opens + self.slots.gap)[self.first + self.lengths]
        self.draws = Draws(held_out.config.draws, held_out.config.seed)

    def __len__(self) -> int:
        return len(self.index)

    def now(self, member: Moments, position: Moments) -> Float[np.ndarray, " moments"]:
        """The time of each moment: that of the last event, or the later one at which scoring starts."""
        slot = self.first[member] + position
        return self.opens[slot] + self.slots.skip[slot]

    def _marks_in(
        self, index: Int[np.ndarray, " chosen"], slots: Slots
    ) -> tuple[Moments, Moments, Float[np.ndarray, " marks"]]:
        """The slot, the column and the weight of every mark of some sequences. A basket's share one event."""
        sequences = self.held_out.data.sequences
        event, label = sequences.items(sequences.event_index(index))
        return np.flatnonzero(slots.event)[event], self.held_out.columns[label], 1 / np.bincount(event)[event]

    @functools.cached_property
    def recalled(self) -> Tally:
        """What each member's references hold."""
        held_out = self.held_out
        counts, previous = np.zeros((len(self), held_out.run.model.num_marks)), np.full(len(self), -1)
        tally = Tally(counts, np.zeros(len(self)), previous)
        for column in self.references.T:
            if len(members := np.flatnonzero(column >= 0)):
                slots = flat_slots(held_out.data.sequences, held_out.columns, column[members])
                slot, mark, weight = self._marks_in(column[members], slots)
                np.add.at(counts, (members[slots.sequence[slot]], mark), weight)
                np.add.at(tally.time, members[slots.sequence], slots.gap)
                last = (
                    slots.event & ~np.roll(slots.event, -1) & (column < self.index)[members[slots.sequence]]
                )
                previous[members[slots.sequence[last]]] = slots.mark[last]
        return tally

    @functools.cached_property
    def _by_mark(self) -> tuple[Moments, Float[np.ndarray, " marks+1"]]:
        """The sample's marks as sorted keys of column and slot, and the sum of the weights before each."""
        slot, mark, weight = self._marks_in(self.index, self.slots)
        keys = mark.astype(int) * len(self.slots.gap) + slot
        return np.sort(keys), np.append(0, np.cumsum(weight[np.argsort(keys)]))

    def tally(self, member: Moments, position: Moments) -> Tally:
        """What the references and the sequence so far hold."""
        (keys, sums), (counts, time, previous) = self._by_mark, self.recalled
        first = np.arange(self.held_out.run.model.num_marks) * len(self.slots.gap) + self.first[member, None]
        own = sums[np.searchsorted(keys, first + position[:, None])] - sums[np.searchsorted(keys, first)]
        previous = np.where(
            position > 0, self.slots.mark[self.first[member] + position - 1], previous[member]
        )
        return Tally(counts[member] + own, time[member] + self.now(member, position), previous)

    def beliefs(
        self, member: Moments, position: Moments, lender: Moments | None = None
    ) -> Iterator[tuple[Moments, Belief]]:
        """The model at each moment, in blocks and in no set order. A `lender` lends its past."""
        run = self.held_out.run
        rule = ClosedForm() if isinstance(run.model.decoder, HasIntegral) else GaussLegendre(POINTS)
        measure = Likelihood(rule) if lender is not None or self.draws.of(run.model) > 1 else None
        return track_moments(
            run, self.histories, member, position, self.draws, measure=measure, lender=lender
        )
