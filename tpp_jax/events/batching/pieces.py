"""Writing sequences, or pieces of them, into slots on the host."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.codebook import Codebook
from tpp_jax.events.item_lists import ItemLists
from tpp_jax.events.segments import ranges
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.slots import Instant, Slots, map_slots
from tpp_jax.events.vocabulary import among

Index = Int[np.ndarray, " chosen"]
Columns = Int[np.ndarray, " labels"]  # the model's mark for each of the data's labels

CONTEXT_DIVISOR = 16  # a piece that continues a sequence first rereads this fraction of a piece, unscored


class Pieces(NamedTuple):
    """Runs of consecutive events, each followed by a quiet tail."""

    begin: Int[np.ndarray, " pieces"]  # the position of the first event
    events: Int[np.ndarray, " pieces"]
    given: Int[np.ndarray, " pieces"]  # leading slots that are not scored
    wait: Float[np.ndarray, " pieces"]  # unscored time in the slot after those
    tail: Float[np.ndarray, " pieces"]
    slots: Int[np.ndarray, " pieces"]  # one for each event, and usually one for the tail

    @classmethod
    def whole(cls, sequences: Sequences, index: Index) -> "Pieces":
        events = sequences.lengths(index)
        given, wait, tail = sequences.given[index], sequences.wait[index], sequences.tail[index]
        return cls(sequences.offsets[index], events, given, wait, tail, slots=events + 1)

    @classmethod
    def cut(cls, sequences: Sequences, index: Index, part: Index, length: int) -> "Pieces":
        """Piece number `part` of each sequence, when it is cut into pieces that score `length` events."""
        whole = cls.whole(sequences, index)
        context = np.where(part > 0, length // CONTEXT_DIVISOR, 0)
        start = part * length - context
        stop = np.minimum((part + 1) * length, whole.events)
        given = np.maximum(whole.given - start, context)
        return cls(
            begin=whole.begin + start,
            events=stop - start,
            given=given,
            wait=np.where(given == whole.given - start, whole.wait, 0),
            tail=np.where(stop == whole.events, whole.tail, 0),
            slots=stop - start + 1,
        )

    def without_empty_tails(self) -> "Pieces":
        """Drop the slot of a tail of no length, as in EasyTPP's format. It adds nothing to the likelihood."""
        slots = np.where(self.tail > 0, self.events + 1, self.events)
        return self._replace(slots=np.maximum(slots, 1))

    def take(self, index: np.ndarray) -> "Pieces":
        return Pieces(*(column[index] for column in self))


def write_slots(sequences: Sequences, columns: Columns, pieces: Pieces) -> Slots:
    """The pieces end to end, in float64. Each slot's `sequence` is the position of its piece."""
    piece = np.repeat(np.arange(len(pieces.slots), dtype=np.int32), pieces.slots)
    position = ranges(np.zeros_like(pieces.slots), pieces.slots)
    is_event = position < pieces.events[piece]
    events = (pieces.begin[piece] + position)[is_event]

    gap = pieces.tail[piece].astype(np.float64)
    gap[is_event] = sequences.gaps[events]
    mark = np.zeros(len(piece), np.int32)
    mark[is_event] = columns[sequences.marks[events]]

    given = pieces.given[piece]
    wait = np.where(position == given, np.minimum(pieces.wait[piece], gap), 0)
    skip = np.where(position < given, gap, wait)
    if sequences.final_marks:
        # Nothing can happen after a final mark, so the tail that follows one is not scored.
        is_final = np.zeros(len(piece), bool)
        is_final[is_event] = among(sequences.labels, sequences.final_marks)[sequences.marks[events]]
        skip = np.where(np.roll(is_final, 1) & ~is_event, gap, skip)
    scored = is_event & (position >= given)
    return Slots(gap, skip, mark, event=is_event, scored=scored, first=position == 0, sequence=piece)


def flat_slots(
    sequences: Sequences,
    columns: Columns,
    index: Index,
    timed: bool = False,
    codebook: Codebook | None = None,
) -> Slots:
    """Whole sequences end to end, in float64. Each slot's `sequence` is a position in `index`.

    With `timed`, each slot has a clock, which is unknown where its sequence has no origin. With a `codebook`,
    each has its event's details.
    """
    slots = write_slots(sequences, columns, Pieces.whole(sequences, index))
    if codebook is not None:
        details = codebook.encode(sequences, columns, sequences.event_index(index), slots.event)
        slots = slots._replace(details=details)
    if timed:
        origin = np.nan if sequences.origin is None else sequences.origin[index][slots.sequence]
        slots = slots._replace(clock=Instant.of(origin + sum_before(slots.gap, slots.first)))
    return slots


def gather(slots: Slots, source: Int[np.ndarray, "*shape"]) -> Slots:
    """The flat slots at the given positions, in float32 for a device. A position of -1 gives padding."""
    real = source >= 0
    positions = source[real]

    def gather_field(field: Any) -> np.ndarray:
        rows = field[positions].padded() if isinstance(field, ItemLists) else field[positions]
        dtype = np.float32 if rows.dtype == np.float64 else rows.dtype
        values = np.zeros((*source.shape, *rows.shape[1:]), dtype)
        values[real] = rows
        return values

    found = map_slots(gather_field, slots)
    return found._replace(first=found.first | ~real, sequence=np.where(real, found.sequence, np.int32(-1)))


def in_chunks(sequences: Sequences, index: Index, slots: int = 2**17) -> list[Index]:
    """`index` in consecutive parts of about `slots` slots, so that a pass over them needs little memory."""
    chunk = np.cumsum(sequences.lengths(index) + 1) // slots
    return np.split(index, np.flatnonzero(np.diff(chunk)) + 1)


def sum_before(
    values: Float[np.ndarray, "*lead slots"], first: Bool[np.ndarray, " slots"]
) -> Float[np.ndarray, "*lead slots"]:
    """For sequences laid end to end, the sum of the values in the earlier slots of each slot's sequence."""
    running = np.cumsum(values, -1, dtype=np.float64) - values
    sequence_start = np.maximum.accumulate(np.where(first, np.arange(len(first)), 0))
    return running - running[..., sequence_start]
