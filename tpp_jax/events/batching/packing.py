"""Bin packing: groups of sequences go whole into packs of rows, which come in at most three shapes."""

from bisect import bisect_left, insort
from collections import deque
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

Column = Int[np.ndarray, " groups"]

PATIENCE = 6  # groups that may fail to fit before a pack gives up on a queue


class Shape(NamedTuple):
    rows: int
    length: int
    sequences: int


class Sizes(NamedTuple):
    """Of each group: its slots, those of its longest sequence, and its sequences."""

    total: Column
    longest: Column
    members: Column

    def take(self, index: np.ndarray) -> "Sizes":
        return Sizes(*(column[index] for column in self))

    def rows_needed(self, length: int) -> Column:
        """Enough for longest-first packing, which opens a row only when the others are nearly full."""
        least_used = np.maximum(length - self.longest + 1, (length + 1) // 2)
        return np.where(self.total <= length, 1, np.minimum(self.members, 1 + (self.total - 1) // least_used))

    def fit(self, shape: Shape) -> Bool[np.ndarray, " groups"]:
        """Whether each is sure to fit. Others may, too."""
        roomy = (self.longest <= shape.length) & (self.members <= shape.sequences)
        return roomy & (self.rows_needed(shape.length) <= shape.rows)


def shapes_for(sizes: Sizes, slots: float, length: int, most: int) -> list[Shape]:
    """A shape of about `slots` slots in rows of `length`, then larger ones for the groups that need them."""
    density = sizes.members.sum() / sizes.total.sum()

    def shape(length: int, slots: float, groups: Sizes | None = None) -> Shape:
        rows, members = max(1, round(slots / length)), 0
        if groups is not None:
            rows, members = max(rows, groups.rows_needed(length).max()), groups.members.max()
        places = np.ceil(min(rows * length, 2 * slots) * min(1, 2 * density))
        return Shape(int(rows), int(length), int(max(members, places)))

    base = shape(length, slots)
    left = sizes.take(~sizes.fit(base))
    if not len(left.total):
        return [base]
    top = shape(max(length, left.longest.max()), slots, left)
    growth = top.rows * top.length / (base.rows * base.length)
    if len(left.total) == len(sizes.total):
        return [top]
    if most < 3 or growth < 4:
        return [base, top]
    middle_length = int(np.sqrt(base.length * top.length))
    return [base, shape(middle_length, base.rows * base.length * np.sqrt(growth)), top]


class Pack(NamedTuple):
    groups: list[int]
    starts: list[int]  # of each member, in slots from the start of the first row


def pack(
    lengths: list[list[int]], sizes: Sizes, shapes: list[Shape], together: int
) -> list[tuple[Shape, list[Pack]]]:
    """Steps of `together` packs that hold every group once. Groups that fit a smaller shape fill the holes.

    Args:
        lengths: The slots of each group's members, longest first.
    """
    levels = np.full(len(lengths), len(shapes) - 1)
    for level, shape in reversed(list(enumerate(shapes[:-1]))):
        fits = sizes.fit(shape)
        may_fit = (sizes.longest <= shape.length) & (sizes.total <= shape.rows * shape.length)
        for group in np.flatnonzero(may_fit & ~fits).tolist():
            fits[group] = bool(_fill(shape, [deque([group])], lengths).groups)
        levels[fits] = level
    queues = [deque(np.flatnonzero(levels == level).tolist()) for level in range(len(shapes))]
    steps = []
    for level in reversed(range(len(shapes))):
        while queues[level]:
            steps.append(
                (shapes[level], [_fill(shapes[level], queues[level::-1], lengths) for _ in range(together)])
            )
    return steps


def _fill(shape: Shape, queues: list[deque[int]], lengths: list[list[int]]) -> Pack:
    rows, length, places = shape
    free = [length * rows + row for row in range(rows)]  # sorted, and each is room × rows + row
    filled = Pack([], [])
    for queue in queues:
        passed: list[int] = []
        while queue and len(passed) < PATIENCE:
            group = queue.popleft()
            trial = free.copy()
            starts: list[int] = []
            for size in lengths[group]:
                tightest = bisect_left(trial, size * rows)
                if tightest == rows or len(starts) == places:
                    passed.append(group)
                    break
                room, row = divmod(trial.pop(tightest), rows)
                insort(trial, (room - size) * rows + row)
                starts.append((row + 1) * length - room)
            else:
                free, places = trial, places - len(starts)
                filled.groups.append(group)
                filled.starts.extend(starts)
        queue.extendleft(reversed(passed))
    return filled
