"""The figures of a chart of the business: its totals in past periods, and their forecast."""

from typing import Any

import numpy as np
from jaxtyping import Float

from tpp_jax.events.clock import DAY, MONTH, Clock
from tpp_jax.events.log import EventLog
from tpp_jax.events.zones import local_minutes
from tpp_jax.models.closed_days import closures_ahead_note
from tpp_jax.runs.business import Business
from tpp_jax.runs.forecasting import Edges, Quantiles, Total
from tpp_jax.runs.observed import amounts_with_estimates
from tpp_jax.runs.snapshots import Snapshot

PAST_HORIZONS = 5  # the chart goes back at most so many times as far as it looks ahead
FEWEST_PERIODS = 6  # in a horizon whose periods the user has left open
ROUND_PERIODS = (364.0, 91.0, 28.0, 7.0, 1.0, 1 / 24)  # in days
PERIOD_NAMES = {1 / 24: "hour", 1.0: "day", 7.0: "week", MONTH / DAY: "month"}


def round_period(snapshot: Snapshot, horizon: float) -> float:
    """A period into which to cut a horizon. It is a whole number of ticks, so that each holds as many."""
    tick = snapshot.log.tick
    longest = horizon / FEWEST_PERIODS
    if snapshot.clock.dated:
        if horizon <= 2 * 364 and longest >= 7:
            longest = 7
        longest = next((period for period in ROUND_PERIODS if period <= longest), longest)
    return max(round(longest / tick), 1) * tick if tick > longest / 100 else longest


def outlook(
    snapshot: Snapshot,
    log: EventLog | None,
    business: Business,
    edges: Edges,
    period: float,
    quantiles: Quantiles,
) -> dict[str, Any]:
    """Plain values, which JSON can hold. The past comes from the `log`, which states do not have."""
    now, clock = snapshot.log.now, snapshot.clock
    past_edges = now + snapshot.waits(period, np.arange(-PAST_HORIZONS * (len(edges) - 1), 1))
    past_edges = past_edges[past_edges >= snapshot.log.first_stamp.min() - period / 2]
    # The last period may be short. It is drawn at the rate of a whole one, or it would look like a fall.
    whole_periods = snapshot.waits(period, np.arange(len(edges)))
    to_whole = np.diff(whole_periods) / np.diff(edges)

    def series(total: Total) -> dict[str, Any]:
        draws = total.draws(np.arange(len(total.mean)), business.factors)
        low, high = np.quantile(draws, quantiles, 1) * to_whole
        whole_low, whole_high = np.quantile(draws.sum(0), quantiles)
        by_period = {"mean": total.mean * to_whole, "low": low, "high": high}
        return by_period | {"total": total.mean.sum(), "total_low": whole_low, "total_high": whole_high}

    quantities = {
        quantity: {
            "past": None if log is None else _sums_by_period(log, past_edges, quantity),
            "known": series(total),
            "overall": business.overall and series(business.overall[quantity]),
        }
        for quantity, total in business.known.sums.items()
    }
    return {
        "period": PERIOD_NAMES.get(period)
        if clock.dated and period in PERIOD_NAMES
        else _spelled(period, clock),
        "horizon": _spelled(float(edges[-1]), clock),
        "interval": quantiles[1] - quantiles[0],
        "event": "order" if snapshot.run.model.has_baskets else "event",
        "past_edges": _local_times(past_edges, clock),
        "edges": _local_times(now + edges, clock),
        "quantities": quantities,
        "new_users": None if business.new_users is None else business.new_users.sum(),
        "why_no_newcomers": business.why_no_newcomers,
        "closures_ahead": closures_ahead_note(snapshot.run.model.calendar, now, now + edges[-1]),
    }


def _sums_by_period(log: EventLog, edges: Edges, quantity: str) -> Float[np.ndarray, " periods"]:
    weights = amounts_with_estimates(log, log.now) if quantity == "amount" else None
    # A stamp stands for its whole tick. Months vary in length, so only its middle is sure of its period.
    middles = np.minimum(log.stamp + log.tick / 2, (log.stamp + log.now) / 2)
    period = np.searchsorted(edges, middles, "right")
    return np.bincount(period, weights, len(edges) + 1)[1:-1].astype(float)


def _spelled(duration: float, clock: Clock) -> str:
    """For a reader. A change of clocks may have added an hour to whole days, which is left out."""
    if not clock.dated:
        return f"{duration:,.4g} {clock.unit}"
    count, unit = (round(duration, 1) if duration < 7 else round(duration), "day")
    if duration < 1:
        count, unit = 24 * duration, "hour"
    elif count % 7 == 0:
        count, unit = count // 7, "week"
    return f"{count:,.4g} {unit}{'s' * (count != 1)}"


def _local_times(times: Edges, clock: Clock) -> list[Any]:
    """As the user's clocks show them, in ISO 8601; or plain numbers."""
    if not clock.dated:
        return times.tolist()
    return local_minutes(times, clock.timezone).astype("datetime64[m]").astype(str).tolist()
