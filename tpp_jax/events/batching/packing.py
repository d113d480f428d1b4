"""Bin packing. A group of sequences goes whole into one pack, and each of its sequences into one row."""

from bisect import bisect_left, insort
from collections import deque
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from tpp_jax.events.segments import ranges

MOST_MISFITS = 6  # a pack stops taking from a queue once this many groups have failed to fit
MIDDLE_SHAPE_GROWTH = 4  # a third shape is worth compiling if the largest is this many times the smallest


class Shape(NamedTuple):
    """The shape of a pack. Each one is compiled separately."""

    rows: int
    length: int  # slots in a row
    sequences: int  # the most that it may hold

    @property
    def slots(self) -> int:
        return self.rows * self.length


class Sizes(NamedTuple):
    """The size of each group."""

    total: Int[np.ndarray, " groups"]  # slots
    longest: Int[np.ndarray, " groups"]  # slots of its longest sequence
    members: Int[np.ndarray, " groups"]  # sequences

    @classmethod
    def of(cls, lengths: Int[np.ndarray, " members"], bounds: Int[np.ndarray, " groups+1"]) -> "Sizes":
        """From the slots of each member, where members are sorted by group and then longest first."""
        return cls(np.add.reduceat(lengths, bounds[:-1]), lengths[bounds[:-1]], np.diff(bounds))

    def rows_needed(self, length: int) -> Int[np.ndarray, " groups"]:
        """An upper bound. Longest-first packing opens a row only when the others are nearly full."""
        least_used = np.maximum(length - self.longest + 1, (length + 1) // 2)
        rows = np.minimum(self.members, 1 + (self.total - 1) // least_used)
        return np.where(self.total <= length, 1, rows)

    def surely_fit(self, shape: Shape) -> Bool[np.ndarray, " groups"]:
        has_room = (self.longest <= shape.length) & (self.members <= shape.sequences)
        return has_room & (self.rows_needed(shape.length) <= shape.rows)


class Pack(NamedTuple):
    groups: list[int]
    starts: list[int]  # of each of their members, in slots from the start of the first row


def shapes_for(sizes: Sizes, slots: float, length: int, most: int) -> list[Shape]:
    """A shape of about `slots` slots in rows of `length`, then larger ones for the groups that need them."""
    sequences_per_slot = sizes.members.sum() / sizes.total.sum()

    def shape_of(length: int, slots: float, fewest_rows: int = 1, fewest_sequences: int = 0) -> Shape:
        rows = max(fewest_rows, round(slots / length))
        # There is room for twice as many sequences as usual, and never for more than one a slot.
        sequences = np.ceil(min(rows * length, 2 * slots) * min(1, 2 * sequences_per_slot))
        return Shape(int(rows), int(length), int(max(fewest_sequences, sequences)))

    smallest = shape_of(length, slots)
    fits = sizes.surely_fit(smallest)
    if fits.all():
        return [smallest]
    rest = Sizes(*(column[~fits] for column in sizes))
    longest = max(length, rest.longest.max())
    largest = shape_of(longest, slots, rest.rows_needed(longest).max(), rest.members.max())
    if not fits.any():
        return [largest]
    growth = largest.slots / smallest.slots
    if most < 3 or growth < MIDDLE_SHAPE_GROWTH:
        return [smallest, largest]
    middle = shape_of(int(np.sqrt(smallest.length * largest.length)), smallest.slots * np.sqrt(growth))
    return [smallest, middle, largest]


def pack(
    lengths: Int[np.ndarray, " members"],
    bounds: Int[np.ndarray, " groups+1"],
    shapes: list[Shape],
    packs_per_step: int,
) -> list[tuple[Shape, list[Pack]]]:
    """Steps that hold every group once. The packs of a step have one shape.

    The members' `lengths` are sorted as for `Sizes.of`, and the `shapes` by size. Each group waits in the
    queue of the smallest shape that it fits. Large shapes are packed first, and small groups fill the holes.
    """
    sizes = Sizes.of(lengths, bounds)
    members = [group.tolist() for group in np.split(lengths, bounds[1:-1])]
    level_of = np.full(len(members), len(shapes) - 1)
    for level, shape in reversed(list(enumerate(shapes[:-1]))):
        fits = sizes.surely_fit(shape)
        may_fit = (sizes.longest <= shape.length) & (sizes.total <= shape.slots)
        for group in np.flatnonzero(may_fit & ~fits).tolist():
            fits[group] = bool(_fill(shape, [deque([group])], members).groups)
        level_of[fits] = level

    queues = [deque(np.flatnonzero(level_of == level).tolist()) for level in range(len(shapes))]
    steps = []
    for level, shape in reversed(list(enumerate(shapes))):
        while queues[level]:
            steps.append((shape, [_fill(shape, queues[level::-1], members) for _ in range(packs_per_step)]))
    return steps


def _fill(shape: Shape, queues: list[deque[int]], members: list[list[int]]) -> Pack:
    """Fill one pack from the queues. Each member goes into the row with the least room that can take it."""
    free = [(shape.length, row) for row in range(shape.rows)]  # the room in each row, sorted
    filled = Pack([], [])
    for queue in queues:
        misfits: list[int] = []
        while queue and len(misfits) < MOST_MISFITS:
            group = queue.popleft()
            free_after = free.copy()
            starts: list[int] = []
            for size in members[group]:
                tightest = bisect_left(free_after, (size, 0))
                if tightest == shape.rows or len(filled.starts) + len(starts) == shape.sequences:
                    misfits.append(group)
                    break
                room, row = free_after.pop(tightest)
                insort(free_after, (room - size, row))
                starts.append((row + 1) * shape.length - room)
            else:
                free = free_after
                filled.groups.append(group)
                filled.starts.extend(starts)
        queue.extendleft(reversed(misfits))
    return filled


def slot_sources(
    shape: Shape, packs: list[Pack], begins: Int[np.ndarray, " members"], lengths: Int[np.ndarray, " members"]
) -> Int[np.ndarray, "packs length rows"]:
    """For each slot of the packs, the position of the flat slot that it holds, or -1 for padding.

    `begins` and `lengths` locate the packs' members, in their order, among the flat slots.
    """
    starts = [number * shape.slots + start for number, pack in enumerate(packs) for start in pack.starts]
    source = np.full((len(packs), shape.rows, shape.length), -1)
    source.flat[ranges(np.array(starts, int), lengths)] = ranges(begins, lengths)
    return source.swapaxes(1, 2)
