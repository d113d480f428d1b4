"""Stretches of sequences, and how they are written into slots."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.codebook import Codebook
from tpp_jax.events.sequences import Sequences, ranges
from tpp_jax.events.slots import Instant, Slots, map_slots
from tpp_jax.events.vocabulary import among

Column = Int[np.ndarray, " pieces"]


class Pieces(NamedTuple):
    """Each piece is `events` events from position `begin`, then `tail`."""

    begin: Column
    events: Column
    given: Column  # leading slots that are not scored
    wait: Float[np.ndarray, " pieces"]  # unscored time in the slot after those
    tail: Float[np.ndarray, " pieces"]
    slots: Column  # one for each event, and as a rule one for the tail

    @classmethod
    def whole(cls, sequences: Sequences, index: Column) -> "Pieces":
        unscored = sequences.given[index], sequences.wait[index]
        events = sequences.lengths(index)
        return cls(sequences.offsets[index], events, *unscored, sequences.tail[index], events + 1)

    @classmethod
    def cut(cls, sequences: Sequences, index: Column, part: Column, length: int) -> "Pieces":
        """Part `part` of each sequence, in parts that score `length` events after a short run-up."""
        whole = cls.whole(sequences, index)
        run_up = np.where(part > 0, length // 16, 0)
        start, stop = part * length - run_up, np.minimum((part + 1) * length, whole.events)
        given = np.maximum(whole.given - start, run_up)
        wait = np.where(given == whole.given - start, whole.wait, 0)
        tail = np.where(stop == whole.events, whole.tail, 0)
        return cls(whole.begin + start, stop - start, given, wait, tail, stop - start + 1)

    def without_empty_tails(self) -> "Pieces":
        """Such a slot adds nothing to a likelihood, and every sequence in EasyTPP's format has one."""
        return self._replace(slots=np.maximum(self.events + (self.tail > 0), 1))

    def take(self, index: np.ndarray | slice) -> "Pieces":
        return Pieces(*(column[index] for column in self))


def write_slots(
    sequences: Sequences,
    columns: Int[np.ndarray, " labels"],
    pieces: Pieces,
    owners: Column,
    starts: Column,
    size: int,
    dtype: type = np.float32,
) -> Slots:
    """A flat run of `size` slots with each piece at its start. `columns` maps labels to a model's marks."""
    lengths = pieces.slots
    position = ranges(np.zeros_like(lengths), lengths)
    piece = np.repeat(np.arange(len(lengths)), lengths)
    event, given = position < pieces.events[piece], pieces.given[piece]
    source = (pieces.begin[piece] + position)[event]
    gap, mark = pieces.tail[piece].astype(np.float64), np.zeros(len(piece), np.int32)
    gap[event], mark[event] = sequences.gaps[source], columns[sequences.marks[source]]
    skip = np.where(position < given, gap, np.minimum(pieces.wait[piece], gap) * (position == given))
    if sequences.final_marks:
        is_final = np.zeros(len(piece), bool)
        is_final[event] = among(sequences.labels, sequences.final_marks)[sequences.marks[source]]
        skip = np.where(np.roll(is_final, 1) & ~event, gap, skip)
    where = starts[piece] + position

    def spread(values: np.ndarray, dtype: type, padding: int = 0) -> np.ndarray:
        slots: np.ndarray = np.full(size, padding, dtype)
        slots[where] = values
        return slots

    return Slots(
        gap=spread(gap, dtype),
        skip=spread(skip, dtype),
        mark=spread(mark, np.int32),
        event=spread(event, bool),
        scored=spread(event & (position >= given), bool),
        first=spread(position == 0, bool, 1),
        sequence=spread(owners[piece], np.int32, -1),
    )


def flat_slots(
    sequences: Sequences,
    columns: Int[np.ndarray, " labels"],
    index: Column,
    timed: bool = False,
    codebook: Codebook | None = None,
) -> Slots:
    """Whole sequences end to end in float64, for work on the host. Owners are positions in `index`.

    With `timed`, each slot has a clock, which is unknown where its sequence has no origin. With a `codebook`,
    each has its event's details.
    """
    pieces = Pieces.whole(sequences, index)
    ends = np.cumsum(pieces.slots)
    starts, size = ends - pieces.slots, int(ends.max(initial=0))
    slots = write_slots(sequences, columns, pieces, np.arange(len(index)), starts, size, np.float64)
    if codebook is not None:
        slots = slots._replace(
            details=codebook.encode(sequences, columns, sequences.event_index(index), slots.event)
        )
    if not timed:
        return slots
    origin = np.nan if sequences.origin is None else sequences.origin[index][slots.sequence]
    return slots._replace(clock=Instant.of(origin + sum_before(slots.gap, slots.first)))


def gather(slots: Slots, source: Int[np.ndarray, "*shape"]) -> Slots:
    """The flat slots at the given positions, as a device takes them, with padding where a position is -1."""
    real = source >= 0

    def picked(field: Any) -> np.ndarray:
        values = np.zeros((*source.shape, *field.shape[1:]), field.dtype)
        rows = field[source[real]]
        values[real] = rows if isinstance(rows, np.ndarray) else rows.toarray()
        return values.astype(np.float32 if field.dtype == float else field.dtype)

    found = map_slots(picked, slots)
    return found._replace(first=found.first | ~real, sequence=np.where(real, found.sequence, np.int32(-1)))


def in_chunks(sequences: Sequences, index: Column, slots: int = 2**17) -> list[Column]:
    """`index` in consecutive parts of about `slots` slots, so that a pass over them needs little memory."""
    return np.split(index, np.flatnonzero(np.diff(np.cumsum(sequences.lengths(index) + 1) // slots)) + 1)


def sum_before(
    values: Float[np.ndarray, "*lead slots"], first: np.ndarray
) -> Float[np.ndarray, "*lead slots"]:
    """For sequences laid end to end, the sum of the values in each slot's earlier slots."""
    running = np.cumsum(values, -1, dtype=np.float64) - values
    return running - running[..., np.maximum.accumulate(np.where(first, np.arange(len(first)), 0))]
