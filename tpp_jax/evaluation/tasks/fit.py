"""Goodness of fit: time rescaling, the calibration of marks and of intervals, and the hours of the week."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy import stats

from tpp_jax.evaluation.estimates import means
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.tasks.predictions import Comparison, comparisons
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.slots import Slots
from tpp_jax.events.zones import local_minutes, minute_of_week
from tpp_jax.inference.encoding import Draws
from tpp_jax.inference.scoring import measure_gaps
from tpp_jax.process.base import PointProcess, State, take
from tpp_jax.process.blocks import map_in_blocks
from tpp_jax.process.gap_scores import GapScores
from tpp_jax.process.integrators import Gaps, Stratified

LEVELS = np.r_[0.001, 0.005, np.arange(1, 100, 2) / 100, 0.995, 0.999]  # of the quantile plot
COVERAGES = (10, 30, 50, 70, 80, 90, 95)  # of the intervals, in percent
CONFIDENCE_BINS = 10
HOURS = 7 * 24
POINTS = 64  # random times in each gap


def measure(held_out: HeldOut) -> dict[str, Any]:
    events = held_out.once(comparisons)["after_every"]
    size = {"predictions": len(events.wait), "available": events.available}

    def with_baselines(figures: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
        return figures("model") | {"baselines": {name: figures(name) for name in held_out.baselines}}

    figures = {
        "rescaling": {"levels": LEVELS} | with_baselines(lambda name: _rescaling(held_out.terms(name))),
        "marks": size | with_baselines(lambda name: mark_calibration(events, name)),
        "intervals": size | with_baselines(lambda name: _coverage(events, name)),
    }
    if week := by_hour(held_out):
        figures["week"] = week
    return figures


def rescaled_gaps(parts: Iterable[GapScores]) -> Float[np.ndarray, " events"]:
    """The integrated intensity between events, with the windows end to end. A true model makes it Exp(1).

    A window's open last gap runs on into the next window, since leaving it out would favour short gaps.
    """
    columns = zip(*((terms.sequence, terms.integral, terms.scored) for terms in parts), strict=True)
    sequence, integral, scored = map(np.concatenate, columns)
    # Packing orders windows by their number of events, which must not decide what follows an open gap.
    order = np.argsort(sequence, kind="stable")
    return np.diff(np.cumsum(integral[order])[scored[order]], prepend=0)


def _rescaling(parts: Iterable[GapScores]) -> dict[str, Any]:
    gaps = rescaled_gaps(parts)
    test = stats.kstest(gaps, "expon")
    return {
        "gaps": len(gaps),
        "ks": test.statistic,
        "ks_critical": stats.kstwo.isf(0.05, len(gaps)),
        "p_value": test.pvalue,
        "quantiles": np.quantile(gaps, LEVELS),
    }


def mark_calibration(events: Comparison, source: str) -> dict[str, Any]:
    """How often the likeliest mark came, against the chance that it was given, in bins of that chance."""
    predicted = events.predicted[source]
    confidence = np.asarray(predicted.confidence, np.float64)
    hit = predicted.in_top(1)
    bins = np.minimum(np.floor(confidence * CONFIDENCE_BINS), CONFIDENCE_BINS - 1)
    _, group, counts = np.unique(bins, return_inverse=True, return_counts=True)
    # With the sign of its bin's error, each event's error has the expected calibration error as its mean.
    sign = np.sign(np.bincount(group, confidence - hit))
    return {
        **means(events.units, calibration_error=sign[group] * (confidence - hit)),
        "counts": counts,
        "confidence": np.bincount(group, confidence) / counts,
        "accuracy": np.bincount(group, hit) / counts,
    }


def _coverage(events: Comparison, source: str) -> dict[str, Any]:
    """How often the true wait fell inside each central interval."""
    from_median = np.abs(events.predicted[source].level - 0.5)
    return means(events.units, **{f"coverage_{share}": from_median <= share / 200 for share in COVERAGES})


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
