"""The distribution of the next event under a weekly rate, which has too many steps for quadrature.

The horizon is cut into cells in which the rate is constant, so each cell's chance is exact. Marks cost far
more than the rate, so cells are pooled into nodes, and the marks are computed once for each node: for each
bin of the first day, more finely just after the last event, and then for each bin of the week.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tpp_jax.process.base import Scalar
from tpp_jax.process.next_event import NextEvent, Survival, of_one_state
from tpp_jax.process.step_rate import WEEK, StepRate

# Each bin of the calendar is a cell of its own, up to these two limits. A later cell shares its chance among
# the bins of the week in proportion to the calendar's factor.
MOST_BIN_CELLS = 4032
MOST_WEEKS = 6
WARPED_CELLS = 128  # further edges, which crowd just after the last event
FAR_CELLS = 256  # further edges, which grow geometrically after the last bin that has its own cell
WARPED_NODES = 32
FEWEST_OWN_BINS = 64  # that have a node of their own, before the weeks are folded onto one

Nodes = Float[Array, " nodes"]
# Σ chance · p(mark | wait, minute), from the chances, the waits and the minutes since the Monday began.
MixMarks = Callable[[Nodes, Nodes, Int[Array, " nodes"]], Float[Array, " marks"]]


class MarkClock(NamedTuple):
    """What the chances of the marks see of the calendar."""

    minutes: int  # in each bin of the week
    sees_dates: bool


class Cells(NamedTuple):
    edges: Float[Array, " edges"]
    piece: Int[Array, " cells"]  # of the rate
    bins_passed: Int[Array, " cells"]  # before each cell, up to `_bin_cells`


def weekly_next_event(
    rate: StepRate, mix_marks: MixMarks, clock: MarkClock, horizon: Scalar, time_scale: Scalar
) -> NextEvent:
    """The first event within `horizon` of time 0."""
    scale = jax.lax.stop_gradient(jnp.minimum(time_scale, 0.5 / (rate.at(jnp.zeros_like(horizon)) + 1e-30)))
    cells = _cut_into_cells(rate, clock.minutes, horizon, scale)
    starts, ends = cells.edges[:-1], cells.edges[1:]
    integrals = rate.within_pieces(cells.piece, starts, ends)
    before = jnp.append(0, jnp.cumsum(integrals[:-1]))
    chances = jnp.exp(-before) * -jnp.expm1(-integrals)
    chances /= jnp.maximum(chances.sum(), 1e-37)
    waits = starts + _mean_position(integrals) * (ends - starts)
    mark_probs = mix_marks(*_pool_into_nodes(rate, cells, chances, waits, clock, horizon, scale))

    # The integral is linear in time within a cell, and so slightly curved in warped time.
    warped_edges = jnp.log1p(cells.edges / scale)
    curve = integrals * jnp.diff(warped_edges) / 8
    powers = jnp.stack([before + integrals / 2 - curve, integrals / 2, curve], 1)
    return of_one_state(chances @ waits, mark_probs, integrals.sum(), Survival(scale, warped_edges, powers))


def _bin_cells(mark_minutes: int) -> int:
    return min(MOST_BIN_CELLS, MOST_WEEKS * WEEK // mark_minutes)


def _cut_into_cells(rate: StepRate, mark_minutes: int, horizon: Scalar, scale: Scalar) -> Cells:
    minute, fraction = rate.weekly.minute_at(0, jnp.zeros_like(horizon))
    bin_ends = mark_minutes * jnp.arange(1, _bin_cells(mark_minutes) + 1) - minute % mark_minutes - fraction
    bin_ends /= rate.weekly.phase.pace
    warped = scale * jnp.expm1(jnp.log1p(horizon / scale) * jnp.arange(1, WARPED_CELLS) / WARPED_CELLS)
    far = bin_ends[-1] * (horizon / bin_ends[-1]) ** (jnp.arange(1, FAR_CELLS) / FAR_CELLS)
    others = jnp.sort(jnp.concatenate([rate.edges, warped, far]))

    # Merging the two sorted arrays takes a tenth of the time of sorting them together.
    position = jnp.arange(len(others) + len(bin_ends))
    places = jnp.arange(len(others)) + jnp.searchsorted(bin_ends, others)
    is_other = jnp.zeros_like(position).at[places].set(1, indices_are_sorted=True, unique_indices=True)
    last_other = jnp.cumsum(is_other) - 1
    bins_passed = position - last_other
    starts = jnp.where(is_other, others[last_other], bin_ends[bins_passed - 1])
    piece = rate.piece_at(jnp.minimum(others, horizon))[last_other]
    return Cells(jnp.append(jnp.minimum(starts, horizon), horizon), piece, bins_passed)


def _mean_position(integrals: Float[Array, " cells"]) -> Float[Array, " cells"]:
    """Where in a cell of constant rate its first event falls on average, from 0 to 1."""
    exact = 1 / jnp.maximum(integrals, 0.1) - 1 / jnp.expm1(jnp.clip(integrals, 0.1, 80))
    return jnp.where(integrals < 0.1, 0.5 - integrals / 12, exact)  # near zero the exact form cancels


def _pool_into_nodes(
    rate: StepRate,
    cells: Cells,
    chances: Array,
    waits: Array,
    clock: MarkClock,
    horizon: Scalar,
    scale: Scalar,
) -> tuple[Nodes, Nodes, Int[Array, " nodes"]]:
    """Each node's chance, typical wait and minute. The near nodes come first, then the bins of the week."""
    mark_minutes = clock.minutes
    weekly, bins, bin_cells = rate.weekly, WEEK // mark_minutes, _bin_cells(mark_minutes)
    # Where dates matter, one week cannot stand for another, so every bin keeps its own node.
    own_bins = bin_cells if clock.sees_dates else min(max(bins // 7, FEWEST_OWN_BINS), bin_cells)
    near = own_bins + WARPED_NODES

    warped_waits = jnp.log1p(waits / scale)
    warped_node = (
        (WARPED_NODES * warped_waits / jnp.log1p(horizon / scale)).astype(int).clip(max=WARPED_NODES)
    )
    bin_of_week = weekly.minute_at(cells.piece, waits)[0] % WEEK // mark_minutes
    node = jnp.where(cells.bins_passed < own_bins, cells.bins_passed + warped_node, near + bin_of_week)
    node = jnp.where(cells.bins_passed < bin_cells, node, near + bins)  # one more collects the far cells
    sums = jax.ops.segment_sum(jnp.stack([chances, chances * warped_waits], 1), node, near + bins + 1)

    finer = bins // len(weekly.values)
    shares = jnp.repeat(weekly.values / weekly.total, finer) / finer
    node_chances, weighted_waits = (sums[:-1] + jnp.pad(shares, (near, 0))[:, None] * sums[-1]).T
    typical = jax.lax.stop_gradient(scale * jnp.expm1(weighted_waits / jnp.maximum(node_chances, 1e-30)))

    near_minutes, _ = weekly.minute_at(rate.piece_at(typical[:near]), typical[:near])
    mondays = weekly.minute_at(0, typical[near:])[0] // WEEK * WEEK
    return node_chances, typical, jnp.append(near_minutes, mondays + mark_minutes * jnp.arange(bins))
