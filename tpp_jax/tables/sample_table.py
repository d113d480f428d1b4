"""The `sample` table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tpp_jax.inference.trained import Trained
from tpp_jax.runs.futures import Simulation
from tpp_jax.runs.snapshots import Users
from tpp_jax.runs.states import snapshot_at
from tpp_jax.tables.definition import Duration, LogOrStates, Rows, Time, table, text_column


@table
def sample(
    run: Trained,
    data: LogOrStates,
    horizon: Duration = None,
    now: Time = None,
    *,
    samples: int = 10,
    seed: int = 0,
    **reading: Any,
) -> Rows:
    """Simulate each user's future.

    Args:
        run: From `fit` or `load`.
        data: A path, a frame, the result of `load_events`, or states from `run.track`.
        horizon: How far to look ahead, as a duration such as `"7d"`. By default one window.
        now: Events from this time on are ignored. By default the end of the log.
        samples: Simulated futures for each user.
        seed: Seeds the random draws.
        **reading: Settings such as `separator=";"`, where the file differs from the training one.

    Returns:
        DataFrame: A row for each simulated event.

    Examples:
        >>> tables.sample(run, states, horizon="3d", samples=100).columns.tolist()
        ['user', 'sample', 'time', 'mark']
    """
    snapshot = snapshot_at(run, data, now, reading)
    simulation = Simulation(snapshot, horizon, samples, seed)

    def parts_of(users: Users) -> Iterator[pa.Table]:
        for block, events, *_ in simulation.futures(users):
            user, number = np.divmod(events.path, samples)
            columns = {
                "user": text_column(snapshot.user_ids, block.users[user]),
                "sample": number,
                "time": snapshot.time_column(block.now[user] + events.wait, horizon),
                "mark": text_column(run.vocabulary.labels, events.mark),
            }
            if events.amount is not None:
                columns["amount"] = events.amount
            yield pa.table(columns)

    return Rows.of_open_users(snapshot, parts_of)
