"""What a log's users really did between two times, against which forecasts are set."""

import numpy as np
from jaxtyping import Float

from tpp_jax.events.details import AMOUNT
from tpp_jax.events.log import EventLog

SLACK = 1e-6  # Times that differ by less than this share of a window are equal.

PerUser = Float[np.ndarray, " users"]
PerEvent = Float[np.ndarray, " events"]


def sums_between(log: EventLog, start: float, end: float, values: PerEvent | None = None) -> PerUser:
    slack = SLACK * min(log.tick, log.window)
    inside = (start - slack <= log.stamp) & (log.stamp < end - slack)
    weights = None if values is None else values[inside]
    return np.bincount(log.user[inside], weights, len(log.user_ids)).astype(np.float64)


def amounts_with_estimates(log: EventLog, cutoff: float) -> PerEvent:
    """Each event's amount, or if that is unknown its user's usual one. No later amount informs the past."""
    assert log.details is not None
    paid = log.details[AMOUNT].to_numpy()
    in_past, in_whole_log = (usual_amounts(log, end)[log.user] for end in (cutoff, np.inf))
    return np.where(np.isnan(paid), np.where(log.stamp < cutoff, in_past, in_whole_log), paid)


def usual_amounts(log: EventLog, end: float) -> PerUser:
    """Each user's mean known amount before `end`, as if they had one more event with everyone's mean."""
    assert log.details is not None
    paid = log.details[AMOUNT].to_numpy()
    is_known = ~np.isnan(paid)
    events = sums_between(log, -np.inf, end, is_known.astype(float))
    totals = sums_between(log, -np.inf, end, np.where(is_known, paid, 0))
    everyone = totals.sum() / events.sum() if events.any() else np.nan
    return (totals + everyone) / (events + 1)
