"""Spreading events within their clock tick, since ties make a likelihood unbounded."""

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.clock import DAY


def run_starts(*columns: np.ndarray) -> Bool[np.ndarray, " n"]:
    """Where a run of equal rows begins."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def rank_in_run(starts: Bool[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    positions = np.arange(len(starts))
    return positions - np.maximum.accumulate(positions * starts)


def decimal_scale(stamps: Float[np.ndarray, " events"]) -> float | None:
    """The smallest power of ten that makes every stamp a whole number, so that subtraction is exact."""
    largest = np.abs(stamps).max()
    for scale in 10.0 ** np.arange(16):
        if scale > 1 and largest * scale >= 2**51:
            break
        if all((np.rint(part * scale) / scale == part).all() for part in (stamps[:1000], stamps)):
            return float(scale)
    return None


def resolution(stamps: Float[np.ndarray, " events"], whole: bool, dated: bool) -> float:
    """The step of the stamps' lattice. Without one, their smallest difference, or 0 if none are equal."""
    first, last = stamps.min(), stamps.max()
    if whole and last - first < 2**62:
        step = np.gcd.reduce((stamps - first).astype(np.int64))
        return float(np.gcd(step or int(first), DAY) if dated else step or 1)
    steps = np.diff(np.sort(stamps))
    # Smaller differences are rounding errors.
    distinct = steps[steps > 4 * np.spacing(max(abs(first), abs(last)))]
    if not distinct.size:
        return 1.0
    multiples = distinct / distinct.min()
    on_lattice = len(distinct) > 1 and np.abs(multiples - np.rint(multiples)).max() < 1e-3
    return float(distinct.min()) if on_lattice or len(distinct) < len(steps) else 0.0


def order_after_spreading(
    times: Float[np.ndarray, " events"], starts: Bool[np.ndarray, " events"]
) -> Int[np.ndarray, " events"]:
    """The order that sorts each run by time. Only the runs that are out of order are sorted."""
    order, run = np.arange(len(times)), np.cumsum(starts)
    unsorted = np.zeros(run[-1] + 1, bool)
    unsorted[run[1:][(times[1:] < times[:-1]) & ~starts[1:]]] = True
    moved = np.flatnonzero(unsorted[run])
    order[moved] = moved[np.lexsort((times[moved], run[moved]))]
    return order
