"""Windows and their references, packed into batches of at most three shapes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from tpp_jax.events.batching import packing
from tpp_jax.events.batching.groups import Groups, Members
from tpp_jax.events.batching.pieces import Columns, Index, gather, write_slots
from tpp_jax.events.dataset import EventData
from tpp_jax.events.segments import ranges
from tpp_jax.events.slots import Batch, map_slots

UNCUT = 2**40  # a length that no sequence reaches
SHORT_ROW = 128  # for scoring, one shape serves all sequences if none has more slots than this
WRITTEN_AT_ONCE = 2**15  # slots
WANTED_FILL = 0.9  # the share of a training step's slots that should not be padding
# The layouts that training tries in turn: factors on the length of a row, and on the slots of a step.
TRIALS = [(1, 1), (1.1, 1), (0.7, 1), (1.5, 1), (2, 1), (4, 1), (2, 0.9), (2, 0.7), (8, 1)]


class Step(NamedTuple):
    """The plan of one step. Its slots are written only when they are asked for."""

    members: Members
    shape: packing.Shape
    packs: list[packing.Pack]


class Trial(NamedTuple):
    """How well some shapes did in packing a sample of the groups."""

    shapes: list[packing.Shape]
    fill: float  # the share of the slots that are not padding
    steps: int  # that a whole pass would take


class Batcher:
    """Packs the sequences at `index`.

    Args:
        personalised: Whether sequences bring their references.
        batch_size: Sequences in a training step, on average. Without it, the steps suit scoring.
        max_length: Longer sequences are cut into pieces.
        shards: Packs in a step.
        pack: For scoring, half the slots that a pack should hold.
    """

    carried_rows = 0  # every window lies within one step, so no state is carried to the next

    def __init__(
        self,
        data: EventData,
        index: Index,
        *,
        personalised: bool,
        batch_size: int | None = None,
        max_length: int = UNCUT,
        shards: int = 1,
        pack: int = 512,
    ) -> None:
        self.data = data
        self.shards = shards
        self.groups = Groups(
            data,
            index,
            personalised=personalised,
            max_length=max_length,
            most_targets=max(16, (batch_size or 256) // shards),
            # An encoder reads each reference's last slot, and scoring gives a term for every slot.
            empty_tails=personalised or batch_size is None,
        )
        self.width = self.groups.width
        sizes = self.groups.sizes()
        total = sizes.total.sum()
        sample = self.groups.members(self.groups.in_parts(np.random.default_rng(0))[0])
        if batch_size:
            chosen = self._for_training(sizes, sample, batch_size * total / len(self.groups.targets))
        else:
            length = sizes.longest.max() if sizes.longest.max() <= SHORT_ROW else _usual_length(sizes)
            chosen = self._try(sizes, sample, min(2 * pack * shards, 1.3 * total), int(length), most_shapes=2)
        self.shapes = chosen.shapes
        self.steps = chosen.steps
        self.slots_per_step = total / chosen.steps

    def _try(
        self, sizes: packing.Sizes, sample: Members, slots: float, length: int, most_shapes: int = 3
    ) -> Trial:
        """Pack the sample into steps of about `slots` slots, in rows of `length`."""
        shapes = packing.shapes_for(sizes, slots / self.shards, length, most_shapes)
        steps = self._pack(sample, shapes)
        used = sample.pieces.slots.sum()
        computed = self.shards * sum(step.shape.slots for step in steps)
        return Trial(shapes, used / computed, round(len(steps) * sizes.total.sum() / used))

    def _for_training(self, sizes: packing.Sizes, sample: Members, wanted_slots: float) -> Trial:
        """The first trial whose steps are well filled and of about the wanted size, or else the nearest."""
        total = sizes.total.sum()

        def shortfall(trial: Trial) -> float:
            size_error = abs(np.log(total / trial.steps / min(wanted_slots, total)))
            return max(WANTED_FILL - trial.fill, 0) + max(size_error - 0.1, 0) / 10

        trials = []
        for length_factor, slots_factor in TRIALS:
            slots = min(wanted_slots, 1.05 * total) * slots_factor
            length = int(_usual_length(sizes) * length_factor)
            trial = self._try(sizes, sample, slots, length)
            # Steps of the larger shapes raise the mean size of a step, so the smallest shape must hold less.
            excess = total / trial.steps / wanted_slots
            if excess > 1.1:
                trial = self._try(sizes, sample, slots / excess, length)
            if shortfall(trial) == 0:
                return trial
            trials.append(trial)
        return min(trials, key=shortfall)

    def _pack(self, members: Members, shapes: list[packing.Shape]) -> list[Step]:
        steps = packing.pack(members.pieces.slots, members.bounds, shapes, self.shards)
        return [Step(members, shape, packs) for shape, packs in steps]

    def plan(self, rng: np.random.Generator | None = None) -> Iterator[Step]:
        """The steps of one pass, shuffled if `rng` is given."""
        for groups in self.groups.in_parts(rng):
            steps = self._pack(self.groups.members(groups), self.shapes)
            yield from steps if rng is None else (steps[n] for n in rng.permutation(len(steps)))

    def batches(
        self,
        columns: Columns,
        share: slice = slice(None),
        rng: np.random.Generator | None = None,
        start: int = 0,
    ) -> Iterator[Batch]:
        """This host's `share` of the packs of each step of one pass, from step `start` on."""
        steps = (step._replace(packs=step.packs[share]) for step in islice(self.plan(rng), start, None))
        # Writing a small step is mostly NumPy's overhead, so the next steps of each shape are written as one.
        while coming := list(islice(steps, max(1, int(WRITTEN_AT_ONCE / self.slots_per_step)))):
            by_kind = defaultdict(list)
            for step in coming:
                by_kind[id(step.members), step.shape].append(step)
            written = {kind: self._write_together(alike, columns) for kind, alike in by_kind.items()}
            yield from (next(written[id(step.members), step.shape]) for step in coming)

    def _write_together(self, steps: list[Step], columns: Columns) -> Iterator[Batch]:
        packs = [pack for step in steps for pack in step.packs]
        batch, _ = self.write(steps[0]._replace(packs=packs), columns)
        packs_per_step = len(steps[0].packs)
        for first in range(0, len(packs), packs_per_step):
            of_step = itemgetter(slice(first, first + packs_per_step))
            yield Batch(map_slots(of_step, batch.slots), of_step(batch.references))

    def write(self, step: Step, columns: Columns) -> tuple[Batch, Int[np.ndarray, "packs sequences"]]:
        """A step's packs, and for each place in a pack the sequence that it scores, or -1."""
        members, shape, packs = step
        groups = np.array([group for pack in packs for group in pack.groups], int)
        group_sizes = members.bounds[groups + 1] - members.bounds[groups]
        chosen = ranges(members.bounds[groups], group_sizes)
        pack_sizes = np.array([len(pack.starts) for pack in packs])
        pack = np.repeat(np.arange(len(packs)), pack_sizes)
        place = ranges(np.zeros_like(pack_sizes), pack_sizes)

        pieces = members.pieces.take(chosen)
        flat = write_slots(self.data.sequences, columns, pieces)
        flat = flat._replace(sequence=place[flat.sequence].astype(np.int32))
        slots = gather(flat, packing.slot_sources(shape, packs, np.flatnonzero(flat.first), pieces.slots))

        group_place = place - ranges(np.zeros_like(group_sizes), group_sizes)
        within_group = members.references[chosen]
        references = np.full((len(packs), shape.sequences, self.width), -1, np.int32)
        references[pack, place] = np.where(within_group >= 0, group_place[:, None] + within_group, -1)
        scored = np.full((len(packs), shape.sequences), -1)
        scored[pack, place] = np.where(members.is_target[chosen], members.sequence[chosen], -1)
        return Batch(slots, references), scored


def _usual_length(sizes: packing.Sizes) -> int:
    """The shortest row that suits the groups that hold four fifths of the slots."""
    by_length = np.argsort(sizes.longest)
    slots_so_far = np.cumsum(sizes.total[by_length])
    return sizes.longest[by_length[np.searchsorted(slots_so_far, 0.8 * slots_so_far[-1])]]
