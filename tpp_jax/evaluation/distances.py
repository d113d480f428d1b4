"""How far a forecast of many events is from the events that happened."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import linear_sum_assignment


class Marked(NamedTuple):
    times: Float[np.ndarray, " events"]
    marks: Int[np.ndarray, " events"]


class Scored(NamedTuple):
    """Forecast events, each with a score for every mark."""

    times: Float[np.ndarray, " events"]
    scores: Float[np.ndarray, "events marks"]


def transport_distance(true: Marked, forecast: Marked, cost: float) -> float:
    """The optimal transport distance of Mei, Qin and Eisner (2019).

    It is the least cost of turning one sequence into the other. Moving an event costs the time that it
    moves, adding or removing one costs `cost`, and no event changes its mark.
    """
    # Start from removing every forecast event and adding every true one. Pairing two saves some of that.
    moves = np.abs(true.times[:, None] - forecast.times)
    savings = np.where(true.marks[:, None] == forecast.marks, np.maximum(2 * cost - moves, 0), 0)
    saved = savings[linear_sum_assignment(savings, maximize=True)].sum()
    return float(cost * (len(true.times) + len(forecast.times)) - saved)


def temporal_map(true: Sequence[Marked], forecasts: Sequence[Scored], tolerance: float) -> float:
    """The temporal mean average precision of Karpukhin, Shipilov and Savchenko (2024).

    For each mark, forecast events are paired with true ones within the `tolerance`, preferring high scores.
    The mark's average precision ranks all forecast events by their score for it, and counts a true event
    without a pair as never found. The mean is over the marks that occurred.
    """
    scores = np.concatenate([forecast.scores for forecast in forecasts])
    paired = np.concatenate([_paired(*pair, tolerance) for pair in zip(true, forecasts, strict=True)])
    counts = np.bincount(np.concatenate([events.marks for events in true]))
    precisions = [_summed_precision(scores[:, k], paired[:, k]) / counts[k] for k in np.flatnonzero(counts)]
    return float(np.mean(precisions)) if precisions else np.nan


def _paired(true: Marked, forecast: Scored, tolerance: float) -> Bool[np.ndarray, "events marks"]:
    """For each mark, which forecast events are paired with a true event of that mark."""
    paired = np.zeros(forecast.scores.shape, bool)
    for mark in np.unique(true.marks):
        near = np.abs(forecast.times[:, None] - true.times[true.marks == mark]) <= tolerance
        scores = forecast.scores[:, mark]
        rewards = 1 + scores - scores.min(initial=0)  # positive, so that any pair is better than none
        rows, columns = linear_sum_assignment(np.where(near, rewards[:, None], 0), maximize=True)
        paired[rows, mark] = near[rows, columns]
    return paired


def _summed_precision(scores: Float[np.ndarray, " events"], paired: Bool[np.ndarray, " events"]) -> float:
    """The sum of the precisions at the score of each paired event."""
    ranked = np.sort(-scores)
    hits = np.sort(-scores[paired])
    hits_as_high = np.searchsorted(hits, hits, "right")
    events_as_high = np.searchsorted(ranked, hits, "right")
    return float((hits_as_high / events_as_high).sum())
