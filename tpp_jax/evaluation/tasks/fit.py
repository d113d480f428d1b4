"""Goodness of fit: time rescaling, the calibration of marks and of intervals, and the hours of the week."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import stats

from tpp_jax.evaluation.estimates import means
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.tasks.predictions import Trial, trials
from tpp_jax.evaluation.tasks.week import by_hour
from tpp_jax.process.gap_scores import GapScores

LEVELS = np.r_[0.001, 0.005, np.arange(1, 100, 2) / 100, 0.995, 0.999]
COVERAGES = (10, 30, 50, 70, 80, 90, 95)
CONFIDENCE_BINS = 10


def measure(held_out: HeldOut) -> dict[str, Any]:
    trial = held_out.once(trials)["after_every"]
    size = {"predictions": len(trial.wait), "available": trial.available}

    def beside_baselines(figures: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
        return figures("model") | {"baselines": {name: figures(name) for name in held_out.baselines}}

    return {
        "rescaling": {"levels": LEVELS} | beside_baselines(lambda name: _rescaling(held_out.terms(name))),
        "marks": size | beside_baselines(lambda name: mark_calibration(trial, name)),
        "intervals": size | beside_baselines(lambda name: _coverage(trial, name)),
    } | ({"week": week} if (week := by_hour(held_out)) else {})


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


def mark_calibration(trial: Trial, source: str) -> dict[str, Any]:
    """How often the likeliest mark came, against the chance that it was given, in bins of that chance."""
    predicted = trial.predicted[source]
    confidence, hit = np.asarray(predicted.confidence, np.float64), predicted.in_top(1)
    _, group = np.unique(
        np.minimum(confidence * CONFIDENCE_BINS // 1, CONFIDENCE_BINS - 1), return_inverse=True
    )
    counts, excess = np.bincount(group), np.bincount(group, confidence - hit)
    return {
        **means(trial.units, calibration_error=np.sign(excess)[group] * (confidence - hit)),
        "counts": counts,
        "confidence": np.bincount(group, confidence) / counts,
        "accuracy": np.bincount(group, hit) / counts,
    }


def _coverage(trial: Trial, source: str) -> dict[str, Any]:
    from_median = np.abs(trial.predicted[source].level - 0.5)
    return means(trial.units, **{f"coverage_{share}": from_median <= share / 200 for share in COVERAGES})
