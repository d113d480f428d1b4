"""The `forecast` table."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from tpp_jax.errors import InputError, warn
from tpp_jax.events.log import ROUNDING
from tpp_jax.inference.trained import Trained
from tpp_jax.models.closed_days import closures_ahead_note
from tpp_jax.runs.business import Business
from tpp_jax.runs.forecasting import Cells, Edges, Forecast, Quantiles
from tpp_jax.runs.futures import Simulation, default_samples
from tpp_jax.runs.outlook import outlook, round_period
from tpp_jax.runs.snapshots import Snapshot, Users
from tpp_jax.runs.states import is_states, whole_snapshot_at
from tpp_jax.tables.definition import (
    Duration,
    LogOrStates,
    Rows,
    Time,
    interval_quantiles,
    table,
    text_column,
)

MAX_PERIODS = 10_000  # in one horizon


@dataclass(frozen=True)
class ForecastRows(Rows):
    chart: Callable[[], dict[str, Any]]  # makes the figures that the command can plot


@table
def forecast(
    run: Trained,
    data: LogOrStates,
    horizon: Duration = None,
    now: Time = None,
    *,
    every: Duration = None,
    total: bool = False,
    by_mark: bool = False,
    interval: float = 0.9,
    samples: int | None = None,
    seed: int = 0,
    **reading: Any,
) -> Rows:
    """How many events each user will have, from simulated futures.

    Args:
        run: From `fit` or `load`.
        data: A path, a frame, the result of `load_events`, or states from `run.track`.
        horizon: How far to look ahead, as a duration such as `"7d"`. By default one window.
        now: Events from this time on are ignored. By default the end of the log.
        every: A duration. Each such period of the horizon then has its own rows.
        total: Sum over the users, with an interval that allows for what they share. The overall columns add
            those who have yet to arrive.
        by_mark: Give each mark its own rows.
        interval: The chance that `count_low` to `count_high` should cover.
        samples: Simulated futures for each user. By default from 56 for a short horizon to 224 for a long
            one.
        seed: Seeds the random draws.
        **reading: Settings such as `separator=";"`, where the file differs from the training one.

    Returns:
        DataFrame: A row for each user, with `expected_count`, its standard error and its interval, and
        the chance of at least one event.

    Examples:
        >>> len(tables.forecast(run, states, horizon="3d", every="1d", total=True))
        3
    """
    whole = whole_snapshot_at(run, data, now, reading)
    snapshot = whole.compacted()
    edges = _period_edges(snapshot, horizon, every)
    if snapshot.now is not None:
        start = snapshot.log.now
        if note := closures_ahead_note(snapshot.run.model.calendar, start, start + edges[-1]):
            warn(note)
    samples = default_samples(snapshot, horizon) if samples is None else samples
    simulation = Simulation(snapshot, horizon, samples, seed)
    quantiles = interval_quantiles(interval)
    business = Business.simulated(simulation, edges, by_mark) if total else None

    def chart() -> dict[str, Any]:
        """It shows totals by period. If the table does not, they are simulated just for the chart."""
        log = None if is_states(data) else whole.log
        period = round_period(snapshot, edges[-1]) if every is None else snapshot.stated_duration(every)
        if business and every is not None and not by_mark:
            return outlook(snapshot, log, business, edges, period, quantiles)
        own_edges = _period_edges(snapshot, horizon, snapshot.clock.spell_duration(period))
        own_business = Business.simulated(simulation, own_edges)
        if own_business.why_no_newcomers:
            warn(f"The chart shows no new users. {own_business.why_no_newcomers}")
        return outlook(snapshot, log, own_business, own_edges, period, quantiles)

    if business:
        return ForecastRows(snapshot, [_totals(snapshot, business, edges, quantiles)], chart)

    def parts_of(users: Users) -> Iterator[pa.Table]:
        for futures in simulation.futures_for_means(users, rows_per_user=len(edges) - 1):
            block, cells = futures.block, Cells(simulation, futures, edges, by_mark)
            columns = _columns(snapshot, block.now[cells.user], edges, cells.forecast(quantiles))
            yield pa.table({"user": text_column(snapshot.user_ids, block.users[cells.user])} | columns)

    return ForecastRows(snapshot, Rows.of_open_users(snapshot, parts_of).parts, chart)


def _period_edges(snapshot: Snapshot, horizon: Any, every: Any) -> Edges:
    """From now to the end of the horizon. The last period may be short."""
    length = snapshot.duration(horizon)
    if every is None:
        return np.array([0, length])
    step = snapshot.stated_duration(every, "`every`")
    if length > MAX_PERIODS * step:
        raise InputError(f"`every` is {every}, which makes over {MAX_PERIODS:,} periods: give a longer one.")
    # A step of whole days may be an hour short, so one more is tried than seem to fit.
    starts = snapshot.waits(step, np.arange(math.ceil(length / step) + 1))
    return np.union1d(starts[starts < length * (1 - ROUNDING)], length)


def _totals(snapshot: Snapshot, business: Business, edges: Edges, quantiles: Quantiles) -> pa.Table:
    known, overall = business.forecasts(quantiles)
    columns = _columns(snapshot, snapshot.log.now, edges, known)
    if business.why_no_newcomers:
        warn(f"`new_users` and the overall columns are empty. {business.why_no_newcomers}")
    empty = np.full(len(known.period), np.nan)
    columns["new_users"] = empty if business.new_users is None else business.new_users[known.period]
    for quantity in known.summaries:
        mean, _, low, high = overall[quantity] if overall else [empty] * 4
        if quantity == "count":
            low, high = (pa.array(np.rint(end), pa.int64(), from_pandas=True) for end in (low, high))
        name = f"overall_{quantity}"
        columns |= {name: mean, f"{name}_low": low, f"{name}_high": high}
    return pa.table(columns)


def _columns(
    snapshot: Snapshot, now: Float[np.ndarray, " rows"] | float, edges: Edges, found: Forecast
) -> dict[str, Any]:
    columns = {} if found.mark is None else {"mark": text_column(snapshot.run.vocabulary.labels, found.mark)}
    count, amount = found.summaries["count"], found.summaries.get("amount")
    columns |= {
        "start": snapshot.clock.column(now + edges[found.period]),
        "end": snapshot.clock.column(now + edges[found.period + 1]),
        "expected_count": count.mean,
        "count_standard_error": count.standard_error,
        "count_low": np.rint(count.low).astype(np.int64),
        "count_high": np.rint(count.high).astype(np.int64),
        "event_prob": found.event_prob,
    }
    if amount is not None:
        columns |= {
            "expected_amount": amount.mean,
            "amount_standard_error": amount.standard_error,
            "amount_low": amount.low,
            "amount_high": amount.high,
        }
    return columns
