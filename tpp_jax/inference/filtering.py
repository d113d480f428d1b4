"""The host's driver of the filter: it advances many states along stretches of slots of any length.

A row is one user's state, with an axis over the draws of z, and a stretch of the slots. The device needs
fixed shapes, so the rows advance in rounds. In each round, every unfinished row reads one chunk of its slots.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.events.batching.pieces import flat_slots, gather
from tpp_jax.events.segments import rank_in_run, run_starts
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.slots import Slots
from tpp_jax.hardware.sizes import sizes
from tpp_jax.inference.batching import (
    SMALL_JOB,
    concatenate,
    map_rows,
    put,
    row_key,
    rows_for,
    rows_that_fit,
    states_held,
)
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import State, take
from tpp_jax.process.filtering import filter_slots
from tpp_jax.process.likelihood import Likelihood, Measure, Scores

Rows = Int[np.ndarray, " rows"]
Stops = Int[np.ndarray, " stops"]

# The lengths of a chunk, in slots. There are few of them, because each is compiled separately.
SHORT_CHUNK = 4
USUAL_CHUNK = 16
LONG_CHUNK = 512
ROUND_SLOTS = 2**16  # the most slots in a round, which bounds the memory of its padded chunks


class ChunkShape(NamedTuple):
    """The most rows in one call, and the length of their chunks."""

    rows: int
    length: int

    @classmethod
    def for_job(cls, rows: int, stretches: Int[np.ndarray, " stretches"]) -> "ChunkShape":
        """For some rows, given the lengths of all the stretches that they will read.

        A small job never gets short chunks, since compiling another shape costs more than the padding.
        """
        shortest = SHORT_CHUNK if len(stretches) > SMALL_JOB else USUAL_CHUNK
        return cls(rows_for(rows), shortest).grown_for(stretches)

    def grown_for(self, stretches: Int[np.ndarray, " stretches"]) -> "ChunkShape":
        """With the longest chunk that the average stretch fills, so that padding at most doubles the work."""
        filled = [length for length in (USUAL_CHUNK, LONG_CHUNK) if length <= stretches.mean()]
        return self._replace(length=max([self.length, *filled]))

    def rows_per_call(self, marks: int, state_size: int) -> int:
        """Longer chunks get fewer rows, so that a call holds the same number of slots."""
        rows = min(max(1, sizes().rows * SHORT_CHUNK // self.length), self.rows)
        return min(rows_that_fit(rows, self.length, marks), rows_that_fit(rows, 1, state_size))


def filter(
    run: Trained,
    states: State,
    slots: Slots,
    begin: Rows,
    end: Rows,
    measure: Measure | None = None,
    *,
    seed: int = 0,
    shape: ChunkShape | None = None,
) -> tuple[State, Any]:
    """Advance each row's state through the slots from `begin` up to `end`, and measure them on the way.

    Args:
        states: With leading axes over the rows and the draws of z.
        slots: Sequences end to end. A row that passes from one sequence into the next keeps its state.
        measure: What to compute for each slot, such as a `Likelihood`.
        seed: Seeds a measure that is random.
        shape: The shape to start with. The parts of one job pass the same one, to share a compilation.

    Returns:
        The states after the last slots, and the measure's outputs or `None`. The outputs have an axis over
        the slots, row after row, and one over the draws.
    """
    lengths = end - begin
    shape = shape or ChunkShape.for_job(len(begin), lengths)
    ranks_marks = isinstance(measure, Likelihood) and measure.ranks
    marks = run.model.num_marks if ranks_marks else run.model.mark_width
    state_size = run.model.state_size * jax.tree.leaves(states)[0].shape[1]  # with all the draws of z
    rng = np.random.default_rng(seed)

    states = jax.tree.map(np.array, states)  # a copy, which is updated in place
    position = np.array(begin)
    outputs = None
    output_offset = np.cumsum(lengths) - end  # from a slot to its place among the outputs
    while len(unfinished := np.flatnonzero(position < end)):
        shape = shape.grown_for((end - position)[unfinished])
        rows = unfinished[: ROUND_SLOTS // shape.length]
        start = position[rows, None]
        position[rows] = np.minimum(position[rows] + shape.length, end[rows])

        # A chunk is padded in front, so that its last slot gives the row's new state. Its first real slot is
        # marked as the start of a sequence, which discards what the padding did to the state.
        source = position[rows, None] + np.arange(-shape.length, 0)
        real = source >= start
        chunks = gather(slots, np.where(real, source, -1))
        chunks = chunks._replace(first=source <= start, sequence=np.minimum(chunks.sequence, 0))
        columns = take(states, rows), chunks, rng.integers(2**31), rows
        advanced, measured = map_rows(
            run, _filter_chunk, *columns, rows=shape.rows_per_call(marks, state_size), measure=measure
        )

        put(states, rows, advanced)
        if outputs is None:
            outputs = jax.tree.map(lambda leaf: np.empty((lengths.sum(), *leaf.shape[2:])), measured)
        put(outputs, (source + output_offset[rows, None])[real], take(measured, real))
    return states, outputs


def _filter_chunk(
    model: Model,
    params: Params,
    states: State,
    chunk: Slots,
    seed: Int[Array, ""],
    row: Int[Array, ""],
    *,
    measure: Measure | None,
) -> tuple[State, Any]:
    """One row's state after a chunk, by draw of z, and the measure, by slot and then by draw."""
    decoder = model.bind(params).decoder
    one_row = take(model.rescale(chunk), np.s_[:, None])

    def one_draw(state_and_key: tuple[State, PRNGKeyArray]) -> tuple[State, Any]:
        state, key = state_and_key
        last, measured = filter_slots(decoder, take(state, None), one_row, key, measure)
        return take(last, 0), take(measured, np.s_[:, 0])

    keys = jax.random.split(row_key(seed, row), len(jax.tree.leaves(states)[0]))
    last, measured = jax.lax.map(one_draw, (states, keys))
    return last, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), measured)


def filter_to_stops(
    run: Trained,
    states: State,
    slots: Slots,
    begin: Rows,
    row: Stops,
    stop: Stops,
    measure: Likelihood | None = None,
) -> Iterator[tuple[Stops, State, Float[np.ndarray, "stops draws"]]]:
    """Filter each row from one of its stops to the next, so that no slot is read twice.

    Stop n is the moment at which `row[n]` reaches the slot `stop[n]`.

    Yields:
        For a block of stops at a time: their numbers, the states there, and the log-likelihood since `begin`,
        which is zero without a `measure`.
    """
    order = np.lexsort((stop, row))
    row, stop = row[order], stop[order]
    is_first = run_starts(row)
    previous = np.where(is_first, begin[row], np.roll(stop, 1))
    shape = ChunkShape.for_job(len(begin), stop - previous)

    states = jax.tree.map(np.array, states)
    draws = jax.tree.leaves(states)[0].shape[1]
    so_far = np.zeros((len(begin), draws))
    block_size = states_held(run.model, 4 * draws)  # smaller than usual, since the rows' states are held too
    block, held = [], 0

    # Every row goes to its first stop, then every row to its second, and so on.
    rank = rank_in_run(is_first)
    for stops in np.split(np.argsort(rank, kind="stable"), np.cumsum(np.bincount(rank))[:-1]):
        rows, start, end = row[stops], previous[stops], stop[stops]
        reached, scores = filter(run, take(states, rows), slots, start, end, measure, shape=shape)
        put(states, rows, reached)
        so_far[rows] += summed_log_likelihoods(scores, end - start, draws)
        block.append((order[stops], reached, so_far[rows]))
        held += len(stops)
        if held >= block_size:
            yield concatenate(block)
            block, held = [], 0
    if block:
        yield concatenate(block)


def summed_log_likelihoods(
    scores: Scores | None, lengths: Rows, draws: int
) -> Float[np.ndarray, "rows draws"]:
    """Each row's total, from the outputs of `filter`. It is zero if nothing was measured."""
    sums = np.zeros((len(lengths), draws))
    if scores is not None:
        starts = np.cumsum(lengths) - lengths
        sums[lengths > 0] = np.add.reduceat(scores.log_likelihood, starts[lengths > 0])
    return sums


def slots_of(run: Trained, sequences: Sequences, index: Rows) -> tuple[Slots, Rows]:
    """Some sequences end to end, as the run's model reads them, and the first slot of each."""
    columns = run.vocabulary.columns(sequences.labels)
    slots = flat_slots(sequences, columns, index, run.model.timed, run.model.codebook)
    return slots, np.flatnonzero(slots.first)
