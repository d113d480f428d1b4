"""Observed and expected events in each hour of the local week."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.slots import Slots
from tpp_jax.events.zones import local_minutes, minute_of_week
from tpp_jax.inference.encoding import Draws
from tpp_jax.inference.scoring import measure_gaps
from tpp_jax.process.base import PointProcess, State, take
from tpp_jax.process.blocks import map_in_blocks
from tpp_jax.process.integrators import Gaps, Stratified

HOURS = 7 * 24
POINTS = 64  # random times in each gap


def by_hour(held_out: HeldOut) -> dict[str, Any] | None:
    """The events in each hour from Monday on, and the intensity's integral there. It needs a clock."""
    data, run = held_out.data, held_out.run
    if data.sequences.origin is None:
        return None

    def hours(days: Float[np.ndarray, "*shape"]) -> np.ndarray:
        return minute_of_week(local_minutes(days, run.clock.timezone)).ravel() // 60

    observed = np.zeros(HOURS, int)
    expected = np.zeros(HOURS)
    saving = max(run.model.num_marks // run.model.mark_width, 1)  # where rare marks are grouped
    most = held_out.cap(2**17, 2**26 * saving)
    draws = Draws(0, held_out.config.seed)
    for part in measure_gaps(run, data, held_out.index, _at_random_times, draws, most_slots=most):
        slots = part.slots
        opens = data.sequences.origin[part.sequence] + sum_before(slots.gap, slots.first)
        observed += np.bincount(hours((opens + slots.gap)[slots.scored]), minlength=HOURS)
        elapsed, integrals = take(part.values, np.s_[:, 0])
        times = opens[:, None] + run.model.scales.unit * elapsed
        expected += np.bincount(hours(times), integrals.ravel(), HOURS)
    return {"timezone": run.clock.timezone, "observed": observed, "expected": expected}


def _at_random_times(
    process: PointProcess, states: State, slots: Slots, key: PRNGKeyArray, num_sequences: int
) -> tuple[Float[Array, "slots points"], Float[Array, "slots points"]]:
    """Times in each gap, and each one's part of an unbiased estimate of the gap's integral."""
    scale = jnp.maximum(jax.vmap(process.time_scale)(states), 1e-4 * slots.gap)
    nodes = Stratified(POINTS).nodes(Gaps(slots.skip, slots.gap, scale, slots.sequence, num_sequences), key)
    at_times = jax.vmap(process.total_intensity, (None, 0))
    rates = map_in_blocks(at_times, states, nodes.times, width=POINTS * max(process.marks_a_pass(), 64))
    return nodes.times, nodes.weights * rates
