"""How the past reaches a sequence: the state is carried into it, or is reset from an encoder's reading.

The decoder decides which policy applies, and `policy_of` is the only place in inference that asks.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jaxtyping import Array, Int

from tpp_jax.events.batching.examples import stream_examples, window_examples
from tpp_jax.events.sequences import ranges
from tpp_jax.events.slots import Example
from tpp_jax.events.ties import run_starts
from tpp_jax.inference import filtering
from tpp_jax.inference.batching import map_rows, put, states_held
from tpp_jax.inference.encoding import MEAN, Draws, encode
from tpp_jax.inference.filtering import ChunkShape, filter_to_stops, slots_of
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.measures import Measured, MeasureJob
from tpp_jax.inference.packs import measure_in_packs
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import State, take

Index = Int[np.ndarray, " chosen"]

MEASURED_SLOTS = 2**16  # about this many slots of streams are measured at once

_FRESH_STATE: WeakKeyDictionary[Trained, State] = WeakKeyDictionary()


@dataclass(frozen=True)
class Policy(ABC):
    run: Trained
    examples: ClassVar[Callable[..., Iterator[Example]]]  # lays out a split for the pure functions

    @abstractmethod
    def opening_states(self, histories: Histories, chosen: Index, draws: Draws) -> State:
        """The states at time 0 of the chosen histories' sequences, by history and draw of z."""

    @abstractmethod
    def measure(self, job: MeasureJob) -> Iterator[Measured]:
        """Measure the job's sequences, some at a time."""


def policy_of(run: Trained) -> Policy:
    return ResetAtWindows(run) if run.model.windowed else CarryState(run)


class ResetAtWindows(Policy):
    """Each sequence opens in a new state. An encoder, if there is one, makes it from the references."""

    examples = staticmethod(window_examples)

    def opening_states(self, histories: Histories, chosen: Index, draws: Draws) -> State:
        if not self.run.model.personalised:
            return take(fresh_states(self.run, len(chosen)), np.s_[:, None])
        encoded = encode(self.run, histories.sequences, histories.references[chosen], chosen, draws)
        return take(encoded.states, np.s_[:, 0])

    def measure(self, job: MeasureJob) -> Iterator[Measured]:
        return measure_in_packs(self.run, job)


class CarryState(Policy):
    """A user's sequences form one stream, so each opens in the state in which the one before it ended."""

    examples = staticmethod(stream_examples)

    def opening_states(self, histories: Histories, chosen: Index, draws: Draws) -> State:
        # Histories of one user share a stream, which is read only once.
        earliest, stream = np.unique(histories.earliest[chosen], return_inverse=True)
        initial = histories.carried(earliest) if histories.carried else fresh_states(self.run, len(earliest))
        initial = take(initial, np.s_[:, None])
        opening = take(initial, stream)
        sequences_before = histories.index[chosen] - earliest[stream]
        if not sequences_before.any():
            return opening

        to_read = np.zeros(len(earliest), int)
        np.maximum.at(to_read, stream, sequences_before)
        slots, first_slot = slots_of(self.run, histories.sequences, ranges(earliest, to_read))
        first_slot = np.append(first_slot, len(slots.gap))
        first_sequence = np.cumsum(to_read) - to_read
        begin = first_slot[first_sequence]
        stop = first_slot[first_sequence[stream] + sequences_before]
        for reached, states, _ in filter_to_stops(self.run, initial, slots, begin, stream, stop):
            put(opening, reached, states)
        return opening

    def measure(self, job: MeasureJob) -> Iterator[Measured]:
        # Each run of consecutive sequences of one stream is a row of the filter.
        data, index = job.data, job.index
        heads = np.flatnonzero(run_starts(data.earliest(index), index - np.arange(len(index))))
        sampled = job.sample(len(heads))
        first = index[heads][sampled]
        counts = np.diff(heads, append=len(index))[sampled]
        sizes = data.sequences.offsets[first + counts] - data.sequences.offsets[first] + counts

        no_references = np.zeros((len(first), 0), int)
        histories = Histories(data.sequences, first, no_references, data.earliest(first), job.carried)
        shape = ChunkShape.for_job(len(first), sizes)
        rows = np.arange(len(first))
        starts_part = run_starts(np.cumsum(sizes) // MEASURED_SLOTS, rows // states_held(self.run.model))
        for part in np.split(rows, np.flatnonzero(starts_part)[1:]):
            members = ranges(first[part], counts[part])
            slots, _ = slots_of(self.run, data.sequences, members)
            end = np.cumsum(sizes[part])
            states = self.opening_states(histories, part, MEAN)
            seed = job.draws.seed + int(part[0])
            _, values = filtering.filter(
                self.run, states, slots, end - sizes[part], end, job.measure, seed=seed, shape=shape
            )
            yield Measured(members[slots.sequence], slots, values)


def fresh_states(run: Trained, count: int) -> State:
    """The state of a user of whom nothing has been seen, repeated `count` times as a read-only view."""
    if run not in _FRESH_STATE:
        _FRESH_STATE[run] = map_rows(run, _fresh_state, np.zeros(1), rows=1)
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape[1:])), _FRESH_STATE[run])


def _fresh_state(model: Model, params: Params, _: Array) -> State:
    return model.bind(params).fresh_state()
