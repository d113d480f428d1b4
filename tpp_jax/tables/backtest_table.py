"""The `backtest` table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tpp_jax.errors import InputError
from tpp_jax.inference.trained import Trained
from tpp_jax.runs.snapshots import read_snapshot
from tpp_jax.runs.states import is_states
from tpp_jax.tables.definition import Duration, Log, Rows, Times, interval_quantiles, table


@dataclass(frozen=True)
class BacktestRows(Rows):
    results: list[Any]  # a `Backtest` for each cutoff, with the curves that the command can plot


@table
def backtest(
    run: Trained,
    data: Log,
    horizon: Duration = None,
    cutoffs: Times = None,
    *,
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
        interval: The chance that each user's interval should cover.
        samples: Simulated futures for each user. By default from 100 for a large log to 1,000 for a small
            one.
        seed: Seeds the random draws.
        **reading: Settings such as `separator=";"`, where the file differs from the training one.

    Returns:
        DataFrame: A row for each cutoff and method, with its `bias`, `mae`, `rmse` and `coverage`.

    Examples:
        >>> tables.backtest(run, log, "3d", cutoffs=["2024-02-19"], samples=100)["method"].tolist()
        ['model', 'last_period', 'gamma_poisson', 'bg_nbd']
    """
    from tpp_jax.runs.backtesting import backtests  # It imports SciPy's statistics, which is slow.

    if is_states(data):
        raise InputError("States do not hold what came after each cutoff: give the log.")
    snapshot = read_snapshot(run, data, None, reading)
    results = backtests(snapshot, cutoffs, horizon, interval_quantiles(interval), samples, seed)

    parts = []
    for result in results:
        part = pa.Table.from_pylist([{"method": name, **found} for name, found in result.figures.items()])
        part = part.add_column(0, "cutoff", snapshot.clock.column(np.full(len(part), result.cutoff)))
        parts.append(part.append_column("in_sample", pa.array([result.in_sample] * len(part), pa.bool_())))
    return BacktestRows(snapshot, parts, results)
