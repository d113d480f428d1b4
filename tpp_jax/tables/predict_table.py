"""The `predict` table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int

from tpp_jax.errors import require_whole
from tpp_jax.inference.prediction import FirstOfMarks, PredictionOverSegments
from tpp_jax.inference.trained import Trained
from tpp_jax.runs.futures import Simulation, next_events
from tpp_jax.runs.snapshots import Block, Users
from tpp_jax.runs.states import snapshot_at
from tpp_jax.tables.definition import (
    Duration,
    LogOrStates,
    Marks,
    Rows,
    Time,
    interval_quantiles,
    marks_named,
    table,
    text_column,
)

Predictions = Iterator[tuple[Block, FirstOfMarks | PredictionOverSegments]]


@table
def predict(
    run: Trained,
    data: LogOrStates,
    horizon: Duration = None,
    now: Time = None,
    *,
    interval: float = 0.9,
    top: int = 3,
    until: Marks = None,
    samples: int = 500,
    seed: int = 0,
    **reading: Any,
) -> Rows:
    """Each user's next event: whether it comes, when, and its likeliest marks.

    The chance of an event is `1 − exp(−∫ Σₖ λₖ(t) dt)`, over the horizon.

    Args:
        run: From `fit` or `load`.
        data: A path, a frame, the result of `load_events`, or states from `run.track`.
        horizon: How far to look ahead, as a duration such as `"7d"`. By default one window.
        now: Events from this time on are ignored. By default the end of the log.
        interval: The chance that `time_low` to `time_high` should cover.
        top: How many marks to give.
        until: A list of marks. The event is then the first that has one of them.
        samples: With `until`, the simulated futures in which to look for that event.
        seed: Seeds the random draws.
        **reading: Settings such as `separator=";"`, where the file differs from the training one.

    Returns:
        DataFrame: A row for each user. All but `event_prob` assumes an event within the horizon.

    Examples:
        >>> tables.predict(run, states, horizon="3d").loc[0, "mark_1"]
        'tea'
    """
    require_whole("top", top, 0)
    require_whole("seed", seed, 0)
    low, high = interval_quantiles(interval)
    snapshot = snapshot_at(run, data, now, reading)
    vocabulary = run.vocabulary
    marks = np.array(range(vocabulary.reserved) if until is None else marks_named(vocabulary, until, "until"))

    def parts_of(users: Users) -> Iterator[pa.Table]:
        predictions: Predictions
        if until is None:
            predictions = next_events(snapshot, users, horizon, seed)
        else:
            predictions = _first_with_marks(Simulation(snapshot, horizon, samples, seed), users, marks)
        for block, event in predictions:
            columns = {
                "user": text_column(snapshot.user_ids, block.users),
                "start": snapshot.clock.column(block.now),
                "end": snapshot.clock.column(block.now + snapshot.duration(horizon)),
                "event_prob": event.event_prob,
            }
            waits = [event.mean_wait, *event.quantiles(np.array([0.5, low, high])).T]
            for name, wait in zip(("mean_time", "median_time", "time_low", "time_high"), waits, strict=True):
                columns[name] = snapshot.time_column(block.now + wait, horizon)
            probs = event.mark_probs[:, : len(marks)]
            for rank, best in enumerate(_likeliest(probs, top), 1):
                columns[f"mark_{rank}"] = text_column(vocabulary.labels, marks[best])
                columns[f"mark_{rank}_prob"] = probs[np.arange(len(best)), best]
            if event.mean_amount is not None:
                columns["expected_amount"] = event.mean_amount.astype(np.float64)
            yield pa.table(columns)

    return Rows.of_open_users(snapshot, parts_of)


def _first_with_marks(simulation: Simulation, users: Users, marks: Int[np.ndarray, " marks"]) -> Predictions:
    """The first event with one of the marks, from simulated futures that end at it."""
    for block, events, samples, *_ in simulation.futures(users, until=tuple(marks.tolist())):
        yield block, FirstOfMarks(events, marks, len(block.users), samples)


def _likeliest(probs: Float[np.ndarray, "users marks"], top: int) -> Iterator[Int[np.ndarray, " users"]]:
    """Each user's likeliest mark, then their second, and so on. Sorting all the marks would be slower."""
    remaining = np.array(probs)
    for _ in range(min(top, remaining.shape[1])):
        best = remaining.argmax(1)
        remaining[np.arange(len(best)), best] = -1
        yield best
