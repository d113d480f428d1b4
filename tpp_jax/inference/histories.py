"""The input of inference: some sequences, each with what came before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int, UInt64

from tpp_jax.errors import InputError
from tpp_jax.events.batching.references import reference_table, references_of
from tpp_jax.events.clock import Clock
from tpp_jax.events.dataset import EventData
from tpp_jax.events.sequences import EventSequence, Sequences
from tpp_jax.process.base import State

# Given the first sequence of each of some streams, returns the states in which those streams begin.
Carried = Callable[[Int[np.ndarray, " streams"]], State]


@dataclass(frozen=True, eq=False)
class Histories:
    """The sequences at `index`, and their pasts.

    A model with an encoder reads each sequence's row of `references`. A stream reads all the sequences from
    `earliest` on. It begins in the state that `carried` gives, or else in that of a new user.

    A history's draws of z follow from its entry in `keys`, or without those from its position.
    """

    sequences: Sequences
    index: Int[np.ndarray, " histories"]
    references: Int[np.ndarray, "histories width"]  # newest last, padded in front with -1
    earliest: Int[np.ndarray, " histories"]
    carried: Carried | None = None
    keys: UInt64[np.ndarray, " histories"] | None = None

    def __len__(self) -> int:
        return len(self.index)

    @classmethod
    def of_streams(cls, sequences: Sequences, carried: Carried | None = None) -> "Histories":
        """Each sequence is all that there is to read of one user."""
        index = np.arange(len(sequences))
        return cls(sequences, index, np.zeros((len(index), 0), int), index, carried)

    @classmethod
    def in_data(
        cls, data: EventData, index: Int[np.ndarray, " histories"], carried: Carried | None = None
    ) -> "Histories":
        return cls(data.sequences, index, references_of(data, index), data.earliest(index), carried)

    @classmethod
    def of(
        cls,
        sequences: Sequence[EventSequence],
        references: Sequence[Sequence[EventSequence]] | None = None,
        clock: Clock | None = None,
        baskets: bool = False,
    ) -> "Histories":
        """From a user's own lists. Origins are read by the `clock`, and are ignored without one."""
        if isinstance(sequences, EventSequence):
            raise InputError("This call takes a list of sequences: write [sequence].")
        if isinstance(sequences, EventData):
            raise InputError(
                "This call takes a list of sequences, such as [data.sequences[0]]. "
                "To score loaded events, call tpp_jax.evaluate or tpp_jax.tables.score."
            )
        references = [()] * len(sequences) if references is None else references
        if len(references) != len(sequences) or any(isinstance(given, EventSequence) for given in references):
            raise InputError(f"`references` must hold one list for each of the {len(sequences)} sequences.")
        streams = [[*earlier, sequence] for earlier, sequence in zip(references, sequences, strict=True)]
        everything = [sequence for stream in streams for sequence in stream]
        if not all(isinstance(sequence, EventSequence) for sequence in everything):
            raise InputError("Sequences and references must each be a tpp_jax.EventSequence.")

        pool = Sequences.from_list(everything, baskets)
        if clock is not None and streams:
            pool = replace(pool, origin=np.concatenate([_origins(stream, clock) for stream in streams]))
        counts = np.array([len(stream) for stream in streams], int)
        index = np.cumsum(counts) - 1
        earliest = index + 1 - counts
        return cls(pool, index, reference_table(earliest, index, index, index), earliest)


def _origins(stream: list[EventSequence], clock: Clock) -> Float[np.ndarray, " sequences"]:
    """A user's sequences lie end to end, so a missing origin follows from the latest one that is given."""
    given = np.array(
        [np.nan if each.origin is None else clock.instant(each.origin, "`origin`") for each in stream]
    )
    known = np.flatnonzero(~np.isnan(given))
    if not len(known):
        return given
    durations = np.array([sequence.end for sequence in stream])
    since_start = np.cumsum(durations) - durations
    start = (given - since_start)[known[-1]]
    return np.where(np.isnan(given), start + since_start, given)
