"""Advancing many states along their slots, in calls of one shape."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from tpp_jax.events.batching.pieces import gather
from tpp_jax.events.slots import Slots
from tpp_jax.events.ties import rank_in_run, run_starts
from tpp_jax.inference.batching import FEW_ROWS, Batched, key_of, rows_for
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import State, take
from tpp_jax.process.likelihood import Likelihood, Measure, along

Lanes = Int[np.ndarray, " lanes"]

STRIDES = (1, 16, 64, 512)  # slots of a lane in one call
USUAL_STRIDE = 16
SMALL_JOB = 20_000  # below this many slots, another compilation would cost more than it saved
# What moving a state and making a call cost, in slots. A state costs one more for so many numbers.
SLOTS_FOR_A_LANE, SLOTS_FOR_A_ROUND, NUMBERS_FOR_A_SLOT = 2, 200, 1000
PIECES = 4 * FEW_ROWS  # of a long stretch, so that a few cores have work


class Walker:
    """Advances lanes, each of which is a state for every draw of z and a stretch of flat slots.

    Args:
        lanes: How many there will be at once.
        distances: The stretches to come, from which it chooses its shape.
        whole: Take each stretch in one stride if possible, for a rule that places points by sequence.
    """

    def __init__(
        self,
        run: Trained,
        lanes: int,
        distances: Int[np.ndarray, " stretches"],
        measure: Measure | None = None,
        *,
        seed: int = 0,
        whole: bool = False,
    ) -> None:
        ranks, self._scout = isinstance(measure, Likelihood) and measure.ranks, None
        if measure and not whole and _is_lopsided(distances):
            # A measure is the dear part, so states alone run ahead, and then the pieces go side by side.
            self._scout = Walker(run, 1, distances)
            lanes, distances = (
                max(lanes, PIECES),
                np.diff(_in_pieces(0 * distances, distances)[1:], axis=0)[0],
            )
        moving = SLOTS_FOR_A_LANE + run.model.state_size // NUMBERS_FOR_A_SLOT

        most = rows_for(lanes)
        # Fewer, larger calls spare the host, where there are lanes enough to fill them to the end.
        crowded = not measure and distances.sum() > max(SMALL_JOB, most * distances.max(initial=0))
        usual = max(most // 2 * crowded, min(most, FEW_ROWS))

        def rows(stride: int) -> int:
            return most if stride == 1 else 1 if stride == STRIDES[-1] else usual

        def cost(stride: int) -> int:
            rounds = -(-distances // stride)
            longest = max(rounds.max(initial=0), rounds.sum() // lanes)
            return max(rounds.sum(), longest * rows(stride)) * (stride + moving) + longest * SLOTS_FOR_A_ROUND

        if whole:
            self.stride = next(size for size in STRIDES[1:] if size >= min(distances.max(), STRIDES[-1]))
        elif cost(USUAL_STRIDE) < SMALL_JOB:
            self.stride = USUAL_STRIDE
        else:
            self.stride = min(STRIDES[:-1] if measure else STRIDES, key=cost)
        self._rng = np.random.default_rng(seed)
        self._advance = Batched(
            run, _advance, rows(self.stride), max(self.stride, 8), every_mark=ranks, measure=measure
        )

    def __call__(self, states: State, slots: Slots, begin: Lanes, end: Lanes) -> tuple[State, Any]:
        """The states after the slots from `begin` to `end`, and those slots' measure, lane by lane."""
        if self._scout is None or not _is_lopsided(end - begin):
            return self._side_by_side(states, slots, begin, end)
        lane, begin, end = _in_pieces(begin, end)
        states, rank = take(states, lane), rank_in_run(run_starts(lane))
        for number in range(rank.max()):
            before = np.flatnonzero(rank == number + 1) - 1
            put(states, before + 1, self._scout(take(states, before), slots, begin[before], end[before])[0])
        states, found = self._side_by_side(states, slots, begin, end)
        return take(states, np.roll(rank == 0, -1)), found

    def _side_by_side(self, states: State, slots: Slots, begin: Lanes, end: Lanes) -> tuple[State, Any]:
        distance, stride = end - begin, self.stride
        rounds, offsets = -(-distance // stride), np.cumsum(distance) - distance - begin
        states, found = jax.tree.map(np.array, states), None
        for number in range(rounds.max(initial=0)):
            lanes = np.flatnonzero(rounds > number)
            # A lane's first stride is the short one, so its padding comes before all of its slots.
            source = (end - (rounds - number) * stride)[lanes, None] + np.arange(stride)
            real = source >= begin[lanes, None]
            part = gather(slots, np.where(real, source, -1))
            part = part._replace(first=source <= begin[lanes, None], sequence=np.minimum(part.sequence, 0))
            after, values = self._advance(take(states, lanes), part, self._rng.integers(2**31), lanes)
            put(states, lanes, after)
            if found is None:
                found = jax.tree.map(lambda leaf: np.empty((distance.sum(), *leaf.shape[2:])), values)
            put(found, (source + offsets[lanes, None])[real], take(values, real))
        return states, found


def _is_lopsided(distances: Lanes) -> bool:
    """Whether one stretch would keep the others' lanes idle for long."""
    return distances.max(initial=0) > max(SMALL_JOB // FEW_ROWS, 2 * distances.sum() // PIECES)


def _in_pieces(begin: Lanes, end: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The stretch that each piece is of, and its two ends. A piece is whole strides of the longest kind."""
    size = STRIDES[-1] * max((end - begin).sum() // (PIECES * STRIDES[-1]), 1)
    lane = np.repeat(np.arange(len(begin)), np.maximum(-((begin - end) // size), 1))
    opens = begin[lane] + size * rank_in_run(run_starts(lane))
    return lane, opens, np.minimum(opens + size, end[lane])


def put(tree: Any, index: Any, values: Any) -> None:
    for leaf, value in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[index] = value


def _advance(
    model: Model,
    params: Params,
    states: State,
    slots: Slots,
    seed: Int[Array, ""],
    lane: Int[Array, ""],
    *,
    measure: Measure | None,
) -> tuple[State, Any]:
    """One lane's states after a stride, and the measure of each slot under each draw."""
    decoder, slots = model.bind(params).decoder, take(model.rescale(slots), (slice(None), None))
    draws = len(jax.tree.leaves(states)[0])

    def one_draw(given: tuple[State, Array]) -> tuple[State, Any]:
        last, found = along(decoder, take(given[0], None), slots, given[1], measure)
        return take(last, 0), take(found, (slice(None), 0))

    given = states, jax.random.split(key_of(seed, lane), draws)
    if draws == 1:
        last, found = take(one_draw(take(given, 0)), None)
    else:
        last, found = jax.vmap(one_draw)(given) if len(slots.gap) == 1 else jax.lax.map(one_draw, given)
    return last, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), found)
