"""Users' whole streams as batches of one shape.

For training, streams lie end to end in rows, and a step takes the next stretch of every row. The model
carries its state from step to step, so nothing is padded but the end of the last row.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.batching import packing
from tpp_jax.events.batching.pieces import flat_slots, gather
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.dataset import EventData
from tpp_jax.events.features import UNKNOWN
from tpp_jax.events.sequences import ranges
from tpp_jax.events.slots import Batch, Instant, Slots, map_slots
from tpp_jax.events.ties import rank_in_run, run_starts

Index = Int[np.ndarray, " n"]
Columns = Int[np.ndarray, " labels"]

STRETCH = 32  # slots of a row in one step, and so how far back a gradient reaches
SLOTS_A_SEQUENCE = 16  # what one of `train.batch_size` stands for
FEWEST_STEPS = 24  # in a pass; a small log gets smaller steps
SHORTEST_ROW = 256  # of whole streams
LAID_AT_ONCE = 2**18  # slots; this bounds the memory of a pass
RESTARTED, WITHOUT_CLOCK = 0.1, 0.05  # shares of the streams in training
WITHOUT_DETAILS, SIMULATED, LATEST_SIMULATED = 0.05, 0.3, 64


def without_quiet_slots(slots: Slots) -> Slots:
    """Join each quiet slot to the next of its stream, where `first` marks the streams. Nothing is lost."""
    kept = np.flatnonzero(slots.event | np.append(slots.first[1:], True))
    opens = np.append(0, kept[:-1] + 1)
    gap, skip = (np.add.reduceat(field, opens) for field in (slots.gap, slots.skip))
    joined = map_slots(lambda field: field[kept], slots)
    # Counting back from the event keeps its time right even where windows were dropped before it.
    clock = joined.clock and Instant.of(joined.clock.days - (gap - joined.gap))
    return joined._replace(gap=gap, skip=skip, first=slots.first[opens], clock=clock)


class Streams:
    """The users of the sequences at `index`, each from their entry. Earlier sequences are given."""

    def __init__(self, data: EventData, index: Index) -> None:
        self.data = data
        heads = np.flatnonzero(run_starts(data.earliest(index)))
        self.earliest, self.scored_from = data.earliest(index[heads]), index[heads]
        self.stop = index[np.append(heads[1:], len(index)) - 1] + 1
        self.sizes = data.sequences.offsets[self.stop] - data.sequences.offsets[self.earliest] + 1

    def in_parts(self, rng: np.random.Generator | None = None) -> list[Index]:
        """Every stream once, in parts that need little memory."""
        order = np.arange(len(self.sizes)) if rng is None else rng.permutation(len(self.sizes))
        with_quiet = (self.sizes + self.stop - self.earliest)[order]
        parts = np.cumsum(with_quiet) * -(-with_quiet.sum() // LAID_AT_ONCE) // (with_quiet.sum() + 1)
        return np.split(order, np.flatnonzero(np.diff(parts)) + 1)

    def slots(self, columns: Columns, chosen: Index, timed: bool, codebook: Codebook | None = None) -> Slots:
        """Some streams end to end, in float64. Owners are positions in `chosen`."""
        counts = (self.stop - self.earliest)[chosen]
        members, stream = ranges(self.earliest[chosen], counts), np.repeat(np.arange(len(chosen)), counts)
        slots = flat_slots(self.data.sequences, columns, members, timed, codebook)
        given, owner = (members < self.scored_from[chosen][stream])[slots.sequence], stream[slots.sequence]
        return without_quiet_slots(
            slots._replace(
                skip=np.where(given, slots.gap, slots.skip),
                scored=slots.scored & ~given,
                first=run_starts(owner),
                sequence=owner.astype(np.int32),
            )
        )


class StreamBatcher:
    """Batches the streams of the sequences at `index`.

    Args:
        timed: Whether slots have clocks.
        codebook: Gives them details.
        batch_size: Sets the size of a training step. Without it, every stream lies whole in one row.
        shards: Packs in a step.
        pack: Without a `batch_size`, the slots in a pack, unless one stream is longer.
    """

    def __init__(
        self,
        data: EventData,
        index: Index,
        *,
        timed: bool,
        codebook: Codebook | None = None,
        batch_size: int | None = None,
        shards: int = 1,
        pack: int = 512,
    ) -> None:
        self.streams, self.timed, self.shards = Streams(data, index), timed, shards
        self.codebook = codebook
        total = int(self.streams.sizes.sum())
        if batch_size is None:
            self.length = max(int(self.streams.sizes.max()), min(SHORTEST_ROW, total))
            self.rows = max(1, min(pack, total) // self.length)
        else:
            in_a_pack = -(-slots_a_step(total, batch_size) // shards)
            self.length = min(STRETCH, in_a_pack)
            self.rows = round(in_a_pack / self.length)
        self.slots_a_step = shards * self.rows * self.length
        self.steps = -(-total // self.slots_a_step)
        # Only under this rule does no stream show what a user of whom nothing is known will do.
        self.restarts = data.kind == "log" and data.config.entry == "first_event"
        self.span = (data.end or 0.0) - float(data.origin.min())

    def batches(
        self,
        columns: Columns,
        share: slice = slice(None),
        rng: np.random.Generator | None = None,
        start: int = 0,
    ) -> Iterator[Batch]:
        """A share of the packs of each step of one pass, from step `start` on."""
        for slots, source in islice(self._plan(columns, rng), start, None):
            packs = gather(slots, source[share].swapaxes(1, 2))
            packs = packs._replace(sequence=np.minimum(packs.sequence, 0))  # all begin from one state
            yield Batch(packs, np.full((len(packs.gap), 1, 1), -1, np.int32))

    def _plan(
        self, columns: Columns, rng: np.random.Generator | None
    ) -> Iterator[tuple[Slots, Int[np.ndarray, "packs rows length"]]]:
        """For each step, some flat slots and the positions among them that it takes."""
        for chosen in self.streams.in_parts(rng):
            slots = self.streams.slots(columns, chosen, self.timed, self.codebook)
            if rng is None:
                sources: Iterable[np.ndarray] = self._whole(self.streams.sizes[chosen])
            else:
                slots, sources = self._end_to_end(
                    _restarted(slots, self.span, rng) if self.restarts else slots
                )
                slots = _some_without_details(_some_without_clock(slots, rng), rng)
            yield from ((slots, source.reshape(self.shards, self.rows, self.length)) for source in sources)

    def _end_to_end(self, slots: Slots) -> tuple[Slots, Int[np.ndarray, "steps rows length"]]:
        size = len(slots.gap)
        steps = -(-size // self.slots_a_step)
        source = np.arange(steps * self.slots_a_step).reshape(-1, steps, self.length).swapaxes(0, 1)
        # Where a row opens within a stream, the user enters anew at that event.
        cuts = source[0, source[0, :, 0] < size, 0]
        cuts = cuts[~slots.first[cuts]]
        if slots.clock is not None:
            slots.clock.minute[cuts], slots.clock.fraction[cuts] = Instant.of(
                slots.clock.days[cuts] + slots.gap[cuts]
            )
        slots.first[cuts], slots.scored[cuts], slots.gap[cuts], slots.skip[cuts] = True, False, 0, 0
        return slots, np.where(source < size, source, -1)

    def _whole(self, sizes: Index) -> Iterator[Int[np.ndarray, "packs slots"]]:
        room, begins = self.rows * self.length, np.cumsum(sizes) - sizes
        shape, lengths = packing.Shape(self.rows, self.length, room), sizes[:, None].tolist()
        for _, packs in packing.pack(
            lengths, packing.Sizes(sizes, sizes, 0 * sizes + 1), [shape], self.shards
        ):
            source = np.full((self.shards, room), -1)
            for places, (streams, starts) in zip(source, packs, strict=True):
                places[ranges(np.array(starts, int), sizes[streams])] = ranges(
                    begins[streams], sizes[streams]
                )
            yield source


def slots_a_step(total: int, batch_size: int) -> int:
    """For training on streams of `total` slots."""
    return min(SLOTS_A_SEQUENCE * batch_size, max(total // FEWEST_STEPS, 2 * STRETCH))


def _restarted(slots: Slots, span: float, rng: np.random.Generator) -> Slots:
    """Forget some users at a time that does not depend on their events, so that the initial state learns."""
    closes, heads = np.cumsum(slots.gap), np.flatnonzero(slots.first)
    ends = closes[np.append(heads[1:], len(closes)) - 1]
    moments: Float[np.ndarray, " streams"] = ends - span * rng.random(len(heads))
    moments = moments[(rng.random(len(heads)) < RESTARTED) & (moments > closes[heads])]
    cut = np.searchsorted(closes, moments)
    left = np.minimum(closes[cut] - moments, slots.gap[cut])
    source = np.insert(np.arange(len(closes)), cut, cut)
    slots = map_slots(lambda field: field[source], slots)
    before = cut + np.arange(len(cut))
    slots.event[before] = slots.scored[before] = False
    slots.gap[before] -= left
    slots.gap[before + 1], slots.first[before + 1] = left, True
    if slots.clock is not None:
        moved = Instant.of(slots.clock.days[before] + slots.gap[before])
        slots.clock.minute[before + 1], slots.clock.fraction[before + 1] = moved
    return slots


def _some_without_clock(slots: Slots, rng: np.random.Generator) -> Slots:
    """So that the model can also read sequences that come without an origin."""
    if slots.clock is not None:
        slots.clock.fraction[(rng.random(slots.first.sum()) < WITHOUT_CLOCK)[np.cumsum(slots.first) - 1]] = -1
    return slots


def _some_without_details(slots: Slots, rng: np.random.Generator) -> Slots:
    """A simulation does not know the features of its events, so in some streams they stop at a random event.

    The model then learns what follows on average. A few streams have no features or amounts at all, like
    the sequences that a user builds by hand.
    """
    if slots.details is None:
        return slots
    stream = np.cumsum(slots.first) - 1
    draw, stop = rng.random((2, stream[-1] + 1))[:, stream]
    bare = draw < WITHOUT_DETAILS
    simulated = (draw > 1 - SIMULATED) & (rank_in_run(slots.first) >= np.floor(LATEST_SIMULATED**stop))
    features, user_features, amount, _ = slots.details
    for values, hidden, unknown in (
        (features, bare | simulated, UNKNOWN),
        (user_features, bare, UNKNOWN),
        (amount, bare, np.nan),
    ):
        if values is not None:
            values[hidden] = unknown
    return slots
