"""Flat arrays that are divided into segments of consecutive entries, such as one for each user."""

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped


def run_starts(*columns: Shaped[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """A mask of the rows that differ from the row before in any column, and so begin a run of equal rows."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def rank_in_run(starts: Bool[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Each row's position within its run, counted from 0."""
    positions = np.arange(len(starts))
    return positions - np.maximum.accumulate(np.where(starts, positions, 0))


def order_within_runs(
    values: Float[np.ndarray, " n"], starts: Bool[np.ndarray, " n"]
) -> Int[np.ndarray, " n"]:
    """The stable order that sorts each run by `values`. Runs that are already in order cost no sorting."""
    run = np.cumsum(starts)
    descends = (values[1:] < values[:-1]) & ~starts[1:]
    moved = np.flatnonzero(np.isin(run, run[1:][descends]))
    order = np.arange(len(values))
    order[moved] = moved[np.lexsort((values[moved], run[moved]))]
    return order


def ranges(starts: Int[np.ndarray, " n"], lengths: Int[np.ndarray, " n"]) -> Int[np.ndarray, " total"]:
    """`arange(start, start + length)` for each pair, concatenated."""
    offsets = np.cumsum(lengths) - lengths
    return np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())
