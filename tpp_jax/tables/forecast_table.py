"""The `forecast` table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.log import ROUNDING
from tpp_jax.inference.sampling import Events
from tpp_jax.inference.trained import Trained
from tpp_jax.runs.futures import Edges, Quantiles, Simulation, Summary, Sums, period_of
from tpp_jax.runs.snapshots import Snapshot, Users
from tpp_jax.runs.states import snapshot_at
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
    samples: int = 100,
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
        total: Sum over the users, with an interval that allows for what they share.
        by_mark: Give each mark its own rows.
        interval: The chance that `count_low` to `count_high` should cover.
        samples: Simulated futures for each user.
        seed: Seeds the random draws.
        **reading: Settings such as `separator=";"`, where the file differs from the training one.

    Returns:
        DataFrame: A row for each user, with `expected_count`, its interval, and the chance of at least
        one event.

    Examples:
        >>> len(tables.forecast(run, states, horizon="3d", every="1d", total=True))
        3
    """
    snapshot = snapshot_at(run, data, now, reading)
    edges = _period_edges(snapshot, horizon, every)
    simulation = Simulation(snapshot, horizon, samples, seed)
    forecaster = _Forecaster(simulation, edges, interval_quantiles(interval), by_mark)
    if total:
        return Rows(snapshot, [forecaster.totals()])
    return Rows.of_open_users(snapshot, forecaster.of_users)


def _period_edges(snapshot: Snapshot, horizon: Any, every: Any) -> Edges:
    """From now to the end of the horizon. The last period may be short."""
    length = snapshot.duration(horizon)
    step = length if every is None else snapshot.duration(every, "`every`")
    if length > MAX_PERIODS * step:
        raise InputError(f"`every` is {every}, which makes over {MAX_PERIODS:,} periods: give a longer one.")
    return np.append(np.arange(0, length * (1 - ROUNDING), step), length)


class _Forecaster:
    """Puts each simulated event into the row of its user, period and mark, and summarises the rows."""

    def __init__(self, simulation: Simulation, edges: Edges, quantiles: Quantiles, by_mark: bool) -> None:
        self.simulation = simulation
        self.snapshot = simulation.snapshot
        self.edges = edges
        self.quantiles = quantiles
        self.by_mark = by_mark
        model = self.snapshot.run.model
        self.periods = len(edges) - 1
        self.marks = model.num_marks if by_mark else 1
        # A basket's amount is not split among its marks.
        self.has_amounts = model.has_amounts and not (by_mark and model.has_baskets)

    def of_users(self, users: Users) -> Iterator[pa.Table]:
        samples = self.simulation.samples
        for block, events in self.simulation.futures(users, rows_per_user=self.periods):
            events = self._counted(events)
            user, sample = np.divmod(events.path, samples)
            shape = len(block.users), self.periods, self.marks
            cell = np.ravel_multi_index((user, period_of(events.wait, self.edges), events.mark), shape)
            # Every user and period has a row, but a mark has one only if it was sampled.
            cells = np.unique(cell) if self.by_mark else np.arange(np.prod(shape))
            row = np.searchsorted(cells, cell)
            summaries = [
                Sums(len(cells), samples).add(row, sample, values).summary(self.quantiles)
                for values in ([None, events.amount] if self.has_amounts else [None])
            ]
            user, period, mark = np.unravel_index(cells, shape)
            columns = self._columns(block.now[user], period, mark, *summaries)
            yield pa.table({"user": text_column(self.snapshot.user_ids, block.users[user])} | columns)

    def totals(self) -> pa.Table:
        """The sums over all users."""
        now = self.snapshot.log.now
        samples = self.simulation.samples
        shape = self.periods, self.marks
        counts = Sums(self.periods * self.marks, samples)
        amounts = Sums(self.periods * self.marks, samples)
        for _, events in self.simulation.futures(self.snapshot.open_users):
            events = self._counted(events)
            cell = np.ravel_multi_index((period_of(events.wait, self.edges), events.mark), shape)
            counts.add(cell, events.path % samples)
            if self.has_amounts:
                amounts.add(cell, events.path % samples, events.amount)

        cells = np.flatnonzero(counts.means()) if self.by_mark else np.arange(self.periods)
        period, mark = np.unravel_index(cells, shape)
        factors = self.simulation.common_factors(self.edges)
        summaries = [
            sums.summary_of_totals(cells, period, factors, self.quantiles)
            for sums in ([counts, amounts] if self.has_amounts else [counts])
        ]
        return pa.table(self._columns(now, period, mark, *summaries))

    def _counted(self, events: Events) -> Events:
        """One entry for each thing that is counted. Without `by_mark`, a basket counts once, as mark 0."""
        if self.by_mark:
            return events
        baskets = events.one_for_each_basket()
        return baskets._replace(mark=np.zeros_like(baskets.mark))

    def _columns(
        self,
        now: Float[np.ndarray, " rows"] | float,
        period: Int[np.ndarray, " rows"],
        mark: Int[np.ndarray, " rows"],
        counts: Summary,
        amounts: Summary | None = None,
    ) -> dict[str, Any]:
        snapshot = self.snapshot
        columns = {"mark": text_column(snapshot.run.vocabulary.labels, mark)} if self.by_mark else {}
        columns |= {
            "start": snapshot.clock.column(now + self.edges[period]),
            "end": snapshot.clock.column(now + self.edges[period + 1]),
            "expected_count": counts.mean,
            "count_low": np.rint(counts.low).astype(np.int64),
            "count_high": np.rint(counts.high).astype(np.int64),
            "event_prob": counts.nonzero_share,
        }
        if amounts is not None:
            columns |= {
                "expected_amount": amounts.mean,
                "amount_low": amounts.low,
                "amount_high": amounts.high,
            }
        return columns
