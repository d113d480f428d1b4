"""Users' whole streams as batches of one shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from jaxtyping import Int

from tpp_jax.events.batching import masking, packing
from tpp_jax.events.batching.pieces import Columns, Index, flat_slots, gather
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.dataset import EventData
from tpp_jax.events.segments import ranges, run_starts
from tpp_jax.events.slots import Batch, Instant, Slots, map_slots

Sources = Int[np.ndarray, "packs length rows"]  # positions among flat slots, or -1 for padding

STEP_LENGTH = 32  # slots of a row in one training step, and so how far back a gradient reaches
SLOTS_PER_SEQUENCE = 16  # `train.batch_size` counts sequences, and for streams each stands for so many slots
FEWEST_STEPS = 24  # in an epoch; a small log gets smaller steps
SHORTEST_ROW = 256  # slots in a row of whole streams
LAID_AT_ONCE = 2**18  # slots; this bounds the memory of a pass


class Streams:
    """The streams that hold the sequences at `index`. Their earlier sequences are read but not scored."""

    def __init__(self, data: EventData, index: Index) -> None:
        self.data = data
        firsts = np.flatnonzero(run_starts(data.earliest(index)))
        lasts = np.append(firsts[1:], len(index)) - 1
        # These three are positions among the data's sequences.
        self.earliest = data.earliest(index[firsts])
        self.scored_from = index[firsts]
        self.stop = index[lasts] + 1
        # A stream has a slot for each event, and one for the time after the last.
        self.sizes = data.sequences.offsets[self.stop] - data.sequences.offsets[self.earliest] + 1

    def in_parts(self, rng: np.random.Generator | None = None) -> list[Index]:
        """Every stream once, in parts that need little memory, and shuffled if `rng` is given."""
        order = np.arange(len(self.sizes)) if rng is None else rng.permutation(len(self.sizes))
        slots = (self.sizes + self.stop - self.earliest)[order]  # with the tail of every sequence
        part_count = -(-slots.sum() // LAID_AT_ONCE)
        part = np.cumsum(slots) * part_count // (slots.sum() + 1)
        return np.split(order, np.flatnonzero(np.diff(part)) + 1)

    def slots(self, columns: Columns, chosen: Index, timed: bool, codebook: Codebook | None = None) -> Slots:
        """The chosen streams end to end, in float64. Each slot's `sequence` is a position in `chosen`."""
        counts = (self.stop - self.earliest)[chosen]
        sequences = ranges(self.earliest[chosen], counts)
        slots = flat_slots(self.data.sequences, columns, sequences, timed, codebook)
        stream = np.repeat(np.arange(len(chosen), dtype=np.int32), counts)[slots.sequence]
        given = sequences[slots.sequence] < self.scored_from[chosen][stream]
        slots = slots._replace(
            skip=np.where(given, slots.gap, slots.skip),
            scored=slots.scored & ~given,
            first=run_starts(stream),
            sequence=stream,
        )
        return _without_quiet_slots(slots)


def _without_quiet_slots(slots: Slots) -> Slots:
    """Add the time of each slot that has no event to the next slot of its stream, if there is one."""
    ends_stream = np.append(slots.first[1:], True)
    kept = np.flatnonzero(slots.event | ends_stream)
    merged_from = np.append(0, kept[:-1] + 1)
    gap = np.add.reduceat(slots.gap, merged_from)
    skip = np.add.reduceat(slots.skip, merged_from)
    merged = map_slots(lambda field: field[kept], slots)
    if merged.clock is not None:
        # Counting back from the event keeps its time right even where windows were dropped before it.
        merged = merged._replace(clock=Instant.of(merged.clock.days - (gap - merged.gap)))
    return merged._replace(gap=gap, skip=skip, first=slots.first[merged_from])


def slots_per_step(total: int, batch_size: int) -> int:
    """The size of a training step, for streams of `total` slots."""
    return min(SLOTS_PER_SEQUENCE * batch_size, max(total // FEWEST_STEPS, 2 * STEP_LENGTH))


@dataclass
class StreamBatcher:
    """Training steps. Streams lie end to end in rows, and a step takes the next slots of every row.

    The model carries each row's state from step to step, so nothing is padded but the end of the last row.
    """

    streams: Streams
    timed: bool  # whether slots have clocks
    codebook: Codebook | None  # gives them details
    batch_size: int
    shards: int  # packs in a step

    def __post_init__(self) -> None:
        total = int(self.streams.sizes.sum())
        slots_per_pack = -(-slots_per_step(total, self.batch_size) // self.shards)
        self.length = min(STEP_LENGTH, slots_per_pack)
        self.carried_rows = round(slots_per_pack / self.length)  # in each pack
        self.slots_per_step = self.shards * self.carried_rows * self.length
        self.steps = -(-total // self.slots_per_step)

    def batches(
        self, columns: Columns, share: slice, rng: np.random.Generator, start: int = 0
    ) -> Iterator[Batch]:
        """This host's `share` of the packs of each step of one epoch, from step `start` on."""
        for slots, sources in islice(self._plan(columns, rng), start, None):
            yield _batch(slots, sources[share])

    def _plan(self, columns: Columns, rng: np.random.Generator) -> Iterator[tuple[Slots, Sources]]:
        data = self.streams.data
        for chosen in self.streams.in_parts(rng):
            slots = self.streams.slots(columns, chosen, self.timed, self.codebook)
            if data.kind == "log" and data.config.entry == "first_event":
                # Every stream then begins with an event, so none shows how long an unknown user waits.
                span = (data.end or 0.0) - float(data.origin.min())
                slots = masking.restart_some(slots, span, rng)

            size = len(slots.gap)
            steps = -(-size // self.slots_per_step)
            _start_streams_at(slots, np.arange(0, size, steps * self.length))
            masking.hide_some_clocks(slots, rng)
            masking.hide_some_details(slots, rng)

            sources = np.arange(steps * self.slots_per_step).reshape(self.shards, -1, steps, self.length)
            sources[sources >= size] = -1
            for step in range(steps):
                yield slots, sources[:, :, step].swapaxes(1, 2)


def _start_streams_at(slots: Slots, row_starts: Index) -> None:
    """If a stream is split across two rows, its second part starts from a fresh state, at its first event."""
    split = row_starts[~slots.first[row_starts]]
    masking.set_clock_to_end_of_gap(slots, split, split)
    slots.first[split] = True
    slots.scored[split] = False
    slots.gap[split] = 0
    slots.skip[split] = 0


@dataclass
class WholeStreamBatcher:
    """Steps for scoring, in which every stream lies whole in one row, so that no step depends on another."""

    streams: Streams
    timed: bool
    codebook: Codebook | None
    shards: int
    pack: int  # the slots in a pack, unless one stream is longer

    def batches(self, columns: Columns, share: slice) -> Iterator[Batch]:
        """This host's `share` of the packs of each step."""
        total = int(self.streams.sizes.sum())
        length = max(int(self.streams.sizes.max()), min(SHORTEST_ROW, total))
        rows = max(1, min(self.pack, total) // length)
        shape = packing.Shape(rows, length, sequences=rows * length)
        for chosen in self.streams.in_parts():
            slots = self.streams.slots(columns, chosen, self.timed, self.codebook)
            sizes = self.streams.sizes[chosen]
            begins = np.flatnonzero(slots.first)
            for _, packs in packing.pack(sizes, np.arange(len(sizes) + 1), [shape], self.shards):
                held = np.array([stream for pack in packs[share] for stream in pack.groups], int)
                yield _batch(slots, packing.slot_sources(shape, packs[share], begins[held], sizes[held]))


def _batch(slots: Slots, sources: Sources) -> Batch:
    """All streams begin from the same initial state, so they count as one sequence, with no references."""
    packs = gather(slots, sources)
    no_references = np.full((len(sources), 1, 1), -1, np.int32)
    return Batch(packs._replace(sequence=np.minimum(packs.sequence, 0)), no_references)
