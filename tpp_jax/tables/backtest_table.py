"""The `backtest` table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tpp_jax.errors import InputError
from tpp_jax.inference.trained import Trained
from tpp_jax.runs.snapshots import read_snapshot
from tpp_jax.runs.states import is_states
from tpp_jax.tables.definition import Duration, Log, Rows, Times, interval_quantiles, table, text_column


@dataclass(frozen=True)
class BacktestRows(Rows):
    by_method: pa.Table  # which the command prints
    results: list[Any]  # a `Backtest` for each cutoff, with the curves that the command can plot


@table
def backtest(
    run: Trained,
    data: Log,
    horizon: Duration = None,
    cutoffs: Times = None,
    *,
    by: str = "method",
    interval: float = 0.9,
    samples: int | None = None,
    seed: int = 0,
    **reading: Any,
) -> Rows:
    """Forecasts from earlier cutoffs, by the model and three classical methods, against what then came.

    Args:
        run: From `fit` or `load`.
        data: A path, a frame or the result of `load_events`.
        horizon: How far to look ahead, as a duration such as `"7d"`. By default one window.
        cutoffs: Times from which to forecast. By default the starts of the log's last three horizons.
        by: `method` for each method's errors, or `user` for the forecasts behind them.
        interval: The chance that each user's interval should cover.
        samples: Simulated futures for each user. By default from 100 for a large log to 1,000 for a small
            one.
        seed: Seeds the random draws.
        **reading: Settings such as `separator=";"`, where the file differs from the training one.

    Returns:
        DataFrame: A row for each cutoff and method, with its errors and how well it ranked the users; or a
        row for each cutoff, method and user.

    Examples:
        >>> tables.backtest(run, log, "3d", cutoffs=["2024-02-19"], samples=100)["method"].tolist()
        ['model', 'last_period', 'gamma_poisson', 'bg_nbd']
    """
    from tpp_jax.runs.backtesting import backtests  # It imports SciPy's statistics, which is slow.

    if by not in ("method", "user"):
        raise InputError(f"`by` is {by!r}: give method or user.")
    if is_states(data):
        raise InputError("States do not hold what came after each cutoff: give the log.")
    snapshot = read_snapshot(run, data, None, reading)
    results = backtests(snapshot, cutoffs, horizon, interval_quantiles(interval), samples, seed)

    def labelled(part: pa.Table, result: Any, method: str) -> pa.Table:
        part = part.add_column(0, "method", pa.repeat(method, len(part)))
        part = part.add_column(0, "cutoff", snapshot.clock.column(np.full(len(part), result.cutoff)))
        return part.append_column("in_sample", pa.repeat(pa.scalar(result.in_sample, pa.bool_()), len(part)))

    by_method, by_user = [], []
    for result in results:
        for method, outcome in result.outcomes.items():
            by_method.append(labelled(pa.Table.from_pylist([outcome.figures()]), result, method))
            if by == "user":
                columns = {"user": text_column(snapshot.user_ids, result.users)} | outcome.by_user()
                by_user.append(labelled(pa.table(columns), result, method))
    return BacktestRows(snapshot, by_user or by_method, pa.concat_tables(by_method), results)
