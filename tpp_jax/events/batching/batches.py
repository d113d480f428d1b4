"""From a split of the data to packed batches.

A user's consecutive sequences form a group and share a pack, so that each is encoded once for all that
refer to it. References from outside the group join it unscored.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from tpp_jax.events.batching import packing
from tpp_jax.events.batching.pieces import Pieces, write_slots
from tpp_jax.events.batching.references import reference_ranges, reference_table
from tpp_jax.events.dataset import EventData
from tpp_jax.events.sequences import ranges
from tpp_jax.events.slots import Batch, map_slots

Index = Int[np.ndarray, " n"]

PLANNED_AT_ONCE = 2**16  # pieces; this bounds the memory of planning
WRITTEN_AT_ONCE = 2**15  # slots
WANTED_FILL = 0.9


class Members(NamedTuple):
    """The pieces of some groups, by group and then longest first."""

    bounds: Int[np.ndarray, " groups+1"]
    pieces: Pieces
    sequence: Index
    is_target: Bool[np.ndarray, " n"]
    references: Int[np.ndarray, "n width"]  # as positions within the group

    def sizes(self) -> packing.Sizes:
        slots, starts = self.pieces.slots, self.bounds[:-1]
        return packing.Sizes(np.add.reduceat(slots, starts), slots[starts], np.diff(self.bounds))


class Step(NamedTuple):
    """The packs of one step, which are written only when asked for."""

    members: Members
    shape: packing.Shape
    packs: list[packing.Pack]


class Batcher:
    """Packs the sequences at `index`.

    Args:
        personalised: Whether sequences bring their references.
        batch_size: Sequences in a step, on average. By default, a size that suits scoring.
        max_length: Longer sequences are cut into pieces.
        shards: Packs in a step.
        pack: Without a `batch_size`, half the slots that a pack should hold.
    """

    def __init__(
        self,
        data: EventData,
        index: Index,
        *,
        personalised: bool,
        batch_size: int | None = None,
        max_length: int | None = None,
        shards: int = 1,
        pack: int = 512,
    ) -> None:
        # An encoder reads each reference's last slot, and scoring gives a term for it.
        self.pack, self.needs_tails = pack, personalised or batch_size is None
        self.data, self.personalised, self.shards = data, personalised, shards
        self.max_length = max_length or 2**40
        lengths = np.diff(data.sequences.offsets)
        parts = np.maximum(1, -(-lengths // self.max_length))
        self.first_piece = np.concatenate([[0], np.cumsum(parts)])
        self.targets = ranges(self.first_piece[index], parts[index])

        opens = np.ones(len(self.targets), bool)
        self.width = 1
        if personalised:
            user = np.repeat(data.user[index], parts[index])
            opens[1:] = (np.diff(user) != 0) | (np.diff(self.targets) != 1)
            rank = np.arange(len(user)) - np.searchsorted(user, user)
            opens |= rank % max(16, (batch_size or 256) // shards) == 0
            self.width = int(np.clip(np.bincount(data.user, parts).max() - 1, 1, data.config.max_references))
        self.group_bounds = np.append(np.flatnonzero(opens), len(opens))

        groups = np.arange(len(self.group_bounds) - 1)
        measured = [self._members(part).sizes() for part in self._in_parts(groups)]
        sizes = packing.Sizes(*(np.concatenate(column) for column in zip(*measured, strict=True)))
        self.shapes, self.fill, self.steps = self._choose_shapes(sizes, batch_size)
        self.slots_a_step = sizes.total.sum() / self.steps

    def _in_parts(self, groups: Index) -> list[Index]:
        return np.array_split(groups, min(len(groups), -(-len(self.targets) // PLANNED_AT_ONCE)))

    def _sequence_of(self, piece: Index) -> Index:
        return np.searchsorted(self.first_piece, piece, side="right") - 1

    def _references(self, piece: Index) -> Int[np.ndarray, "n width"]:
        if not self.personalised:
            return np.full((len(piece), 1), -1)
        sequence = self._sequence_of(piece)
        low, high = (self.first_piece[end] for end in reference_ranges(self.data, sequence))
        own_low, own_high = self.first_piece[sequence], self.first_piece[sequence + 1]
        low = np.maximum(low, own_low - self.width)
        return reference_table(
            low, own_low, own_high, np.minimum(high, own_high + self.width - (own_low - low))
        )

    def _members(self, groups: Index) -> Members:
        counts = self.group_bounds[groups + 1] - self.group_bounds[groups]
        targets = self.targets[ranges(self.group_bounds[groups], counts)]
        table = self._references(targets)
        # A key names a piece within a group, since a piece may be a reference in several.
        base = np.repeat(np.arange(len(groups)), counts) * self.first_piece[-1]
        referred = (base[:, None] + table)[table >= 0]
        keys = np.sort(np.concatenate([base + targets, referred]))
        keys = keys[np.append(True, np.diff(keys) > 0)]
        group, piece = np.divmod(keys, self.first_piece[-1])
        sequence = self._sequence_of(piece)
        pieces = Pieces.cut(
            self.data.sequences, sequence, piece - self.first_piece[sequence], self.max_length
        )
        pieces = pieces if self.needs_tails else pieces.without_empty_tails()

        bounds = np.searchsorted(group, np.arange(len(groups) + 1))
        order = np.lexsort((-pieces.slots, group))
        place = np.empty(len(keys), np.int32)
        place[order] = np.arange(len(keys)) - bounds[group]
        target_rows = np.searchsorted(keys, base + targets)
        is_target = np.zeros(len(keys), bool)
        is_target[target_rows] = True
        references = np.full((len(keys), self.width), -1, np.int32)
        row, column = np.nonzero(table >= 0)
        references[target_rows[row], column - table.shape[1]] = place[np.searchsorted(keys, referred)]
        pieces = pieces._replace(given=np.where(is_target, pieces.given, pieces.events + 1))
        return Members(bounds, pieces.take(order), sequence[order], is_target[order], references[order])

    def _plan(self, members: Members, shapes: list[packing.Shape]) -> list[Step]:
        sizes, slots, bounds = members.sizes(), members.pieces.slots.tolist(), members.bounds.tolist()
        lengths = [slots[start:stop] for start, stop in pairwise(bounds)]
        return [Step(members, *step) for step in packing.pack(lengths, sizes, shapes, self.shards)]

    def _choose_shapes(
        self, sizes: packing.Sizes, batch_size: int | None
    ) -> tuple[list[packing.Shape], float, int]:
        """The shortest rows that a trial packing fills well; that fill; and the steps in a pass."""
        total, by_length = sizes.total.sum(), np.argsort(sizes.longest)
        usual = sizes.longest[by_length[np.searchsorted(np.cumsum(sizes.total[by_length]), 0.8 * total)]]
        wanted = batch_size * total / len(self.targets) if batch_size else 2 * self.pack * self.shards
        sample = self._members(self._in_parts(np.random.default_rng(0).permutation(len(by_length)))[0])
        sampled = sample.sizes().total.sum()

        def trial(slots: float, length: int) -> tuple[list[packing.Shape], float, int]:
            shapes = packing.shapes_for(sizes, slots / self.shards, length, most=3 if batch_size else 2)
            steps = self._plan(sample, shapes)
            computed = sum(step.shape.rows * step.shape.length for step in steps) * self.shards
            return shapes, sampled / computed, round(len(steps) * total / sampled)

        if not batch_size:
            return trial(
                min(wanted, 1.3 * total), int(sizes.longest.max() if sizes.longest.max() <= 128 else usual)
            )

        def shortfall(result: tuple[list[packing.Shape], float, int]) -> float:
            missed_size = abs(np.log(total / result[2] / min(wanted, total)))
            return max(WANTED_FILL - result[1], 0) + max(missed_size - 0.1, 0) / 10

        tried = []
        for stretch, share in [
            (1, 1),
            (1.1, 1),
            (0.7, 1),
            (1.5, 1),
            (2, 1),
            (4, 1),
            (2, 0.9),
            (2, 0.7),
            (8, 1),
        ]:
            slots, length = min(wanted, 1.05 * total) * share, int(usual * stretch)
            tried.append(trial(slots, length))
            # The larger shapes hold more than their share, so the first must hold less.
            if (excess := total / tried[-1][2] / wanted) > 1.1:
                tried[-1] = trial(slots / excess, length)
            if not shortfall(tried[-1]):
                break
        return min(tried, key=shortfall)

    def plan(self, rng: np.random.Generator | None = None) -> Iterator[Step]:
        """The steps of one pass, shuffled if `rng` is given."""
        count = len(self.group_bounds) - 1
        for groups in self._in_parts(np.arange(count) if rng is None else rng.permutation(count)):
            steps = self._plan(self._members(groups), self.shapes)
            yield from steps if rng is None else (steps[n] for n in rng.permutation(len(steps)))

    def batches(
        self,
        columns: Int[np.ndarray, " labels"],
        share: slice = slice(None),
        rng: np.random.Generator | None = None,
        start: int = 0,
    ) -> Iterator[Batch]:
        """A share of the packs of each step of one pass, from step `start` on."""
        steps = islice(self.plan(rng), start, None)
        # Most of the cost of writing a small step is NumPy's overhead, so alike steps are written as one.
        while coming := list(islice(steps, max(1, int(WRITTEN_AT_ONCE / self.slots_a_step)))):
            alike = defaultdict(list)
            for step in coming:
                alike[id(step.members), step.shape].append(step)
            written = {kind: self._written(same, columns, share) for kind, same in alike.items()}
            yield from (next(written[id(step.members), step.shape]) for step in coming)

    def _written(
        self, steps: list[Step], columns: Int[np.ndarray, " labels"], share: slice
    ) -> Iterator[Batch]:
        packs = [pack for step in steps for pack in step.packs[share]]
        (slots, references), _ = self.write(steps[0]._replace(packs=packs), columns)
        size = len(packs) // len(steps)
        for first in range(0, len(packs), size):
            own = itemgetter(slice(first, first + size))
            yield Batch(map_slots(own, slots), own(references))

    def write(
        self, step: Step, columns: Int[np.ndarray, " labels"]
    ) -> tuple[Batch, Int[np.ndarray, "packs sequences"]]:
        """A step's packs, and the sequence that each owner scores (-1 for none)."""
        members, (rows, length, places), packs = step
        groups = np.array([group for pack in packs for group in pack.groups], int)
        counts = members.bounds[groups + 1] - members.bounds[groups]
        chosen = ranges(members.bounds[groups], counts)
        held = np.array([len(pack.starts) for pack in packs])
        pack, owner = np.repeat(np.arange(len(packs)), held), ranges(0 * held, held)
        starts = pack * rows * length + np.array([start for pack in packs for start in pack.starts], int)
        pieces, size = members.pieces.take(chosen), len(packs) * rows * length
        flat = write_slots(self.data.sequences, columns, pieces, owner, starts, size)
        slots = map_slots(
            lambda f: np.ascontiguousarray(f.reshape(-1, rows, length).transpose(0, 2, 1)), flat
        )

        within, group_start = members.references[chosen], owner - ranges(0 * counts, counts)
        references = np.full((len(packs), places, self.width), -1, np.int32)
        references[pack, owner] = np.where(within >= 0, within + group_start[:, None], -1)
        scored = np.full((len(packs), places), -1)
        scored[pack, owner] = np.where(members.is_target[chosen], members.sequence[chosen], -1)
        return Batch(slots, references), scored
