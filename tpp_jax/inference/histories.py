"""What a question is asked of: some sequences, each with what came before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.batching.references import reference_table, references_of
from tpp_jax.events.clock import Clock
from tpp_jax.events.dataset import EventData
from tpp_jax.events.sequences import EventSequence, Sequences
from tpp_jax.process.base import State

# From the sequences at which some streams begin, to the states in which they begin.
Carried = Callable[[Int[np.ndarray, " streams"]], State]


@dataclass(frozen=True, eq=False)
class Histories:
    """The sequences at `index`.

    An encoder reads each one's row of `references`. A stream reads all the sequences from `earliest` on, and
    begins in the state that `carried` gives, or else in the initial one.
    """

    sequences: Sequences
    index: Int[np.ndarray, " histories"]
    references: Int[np.ndarray, "histories width"]  # newest last, padded in front with -1
    earliest: Int[np.ndarray, " histories"]
    carried: Carried | None = None

    def __len__(self) -> int:
        return len(self.index)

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
        """Origins are read by the `clock`, and are left out without one."""
        if isinstance(sequences, EventSequence):
            raise InputError("This call takes a list of sequences: write [sequence].")
        references = [()] * len(sequences) if references is None else references
        if len(references) != len(sequences) or any(isinstance(given, EventSequence) for given in references):
            raise InputError(f"`references` must hold one list for each of the {len(sequences)} sequences.")
        lives = [[*earlier, sequence] for earlier, sequence in zip(references, sequences, strict=True)]
        everything = [sequence for life in lives for sequence in life]
        if not all(isinstance(sequence, EventSequence) for sequence in everything):
            raise InputError("Sequences and references must each be a tpp_jax.EventSequence.")
        pool, counts = Sequences.from_list(everything, baskets), np.array([len(life) for life in lives], int)
        if clock is not None:
            pool = replace(
                pool, origin=np.concatenate([np.zeros(0), *(_origins(life, clock) for life in lives)])
            )
        index = np.cumsum(counts) - 1
        earliest = index + 1 - counts
        return cls(pool, index, reference_table(earliest, index, index, index), earliest)


def _origins(life: list[EventSequence], clock: Clock) -> Float[np.ndarray, " sequences"]:
    """Sequences lie end to end, so the latest origin that is given places those that have none."""
    given = np.array([np.nan if s.origin is None else clock.instant(s.origin, "`origin`") for s in life])
    ends = np.array([sequence.end for sequence in life])
    opens, known = np.cumsum(ends) - ends, np.flatnonzero(~np.isnan(given))
    return np.where(np.isnan(given), (given - opens)[known[-1]] + opens, given) if len(known) else given
