"""The `predict` table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events.config import names_in
from tpp_jax.events.vocabulary import Vocabulary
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
    exclude: Marks = None,
    unseen: bool = False,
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
        exclude: A list of marks that are never given, such as postage.
        unseen: Give only marks that the user has not had.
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
    is_excluded = excluded(vocabulary, exclude, marks)
    if unseen and np.isnan(snapshot.tallies.events).any():
        raise InputError(
            "These states are of format 1, which did not keep the marks that each user has had. For "
            "`unseen`, give the log, or track it again."
        )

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
            is_barred = np.broadcast_to(is_excluded, probs.shape)
            if unseen:
                is_barred = is_barred | snapshot.tallies.has_had(block.users)[:, marks]
            ranks = min(top, int((~is_excluded).sum()))
            for rank, best in enumerate(likeliest(np.where(is_barred, -1, probs), ranks), 1):
                row = np.arange(len(best))
                has_none_left = rank > (~is_barred).sum(1)
                labels = text_column(vocabulary.labels, marks[best])
                columns[f"mark_{rank}"] = labels.take(pa.array(row, mask=has_none_left))
                columns[f"mark_{rank}_prob"] = np.where(has_none_left, np.nan, probs[row, best])
            if event.mean_amount is not None:
                columns["expected_amount"] = event.mean_amount.astype(np.float64)
            yield pa.table(columns)

    return Rows.of_open_users(snapshot, parts_of)


def excluded(
    vocabulary: Vocabulary, given: Any, marks: Int[np.ndarray, " marks"]
) -> Bool[np.ndarray, " marks"]:
    """Which of the marks the argument `exclude` names."""
    is_excluded = np.isin(marks, marks_named(vocabulary, given, "exclude") if names_in(given) else ())
    if is_excluded.all():
        raise InputError("`exclude` names every mark that could be given: leave some out of it.")
    return is_excluded


def _first_with_marks(simulation: Simulation, users: Users, marks: Int[np.ndarray, " marks"]) -> Predictions:
    """The first event with one of the marks, from simulated futures that end at it."""
    for block, events, samples, *_ in simulation.futures(users, until=tuple(marks.tolist())):
        yield block, FirstOfMarks(events, marks, len(block.users), samples)


def likeliest(probs: Float[np.ndarray, "users marks"], top: int) -> Iterator[Int[np.ndarray, " users"]]:
    """Each user's likeliest mark, then their second, and so on. Sorting all the marks would be slower."""
    remaining = np.array(probs)
    for _ in range(min(top, remaining.shape[1])):
        best = remaining.argmax(1)
        remaining[np.arange(len(best)), best] = -1
        yield best
