"""Answers for every user of a file, as pandas frames in the file's own ids, labels and dates.

`data` is a path, a frame, the result of `load_events`, or states from `run.track`. A path or frame is read
as the training data was, but for any `reading` settings given, such as `separator=";"`. A `horizon` is a
duration, by default one window. `now` is by default the end of the log; events from then on are ignored.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tpp_jax.tables import forecasts, predictions, scores, vectors
from tpp_jax.tables.sources import states_at, with_events

if TYPE_CHECKING:
    from pandas import DataFrame

    from tpp_jax.inference.trained import Trained
else:
    DataFrame = Trained = Any

__all__ = ["embed", "forecast", "predict", "sample", "score"]


def score(
    run: Trained,
    data: Any,
    *,
    by: str = "window",
    states: Any = None,
    now: Any = None,
    seed: int = 0,
    **reading: Any,
) -> DataFrame:
    """The log-likelihood of each window, or with `by="event"` the surprise of each event.

    With `states`, the data holds only what came after them, and is scored given all before it.
    """
    return _frame(scores.scores(*with_events(run, data, states, reading, now), by, seed))


def predict(
    run: Trained,
    data: Any,
    horizon: Any = None,
    now: Any = None,
    *,
    interval: float = 0.9,
    top: int = 3,
    seed: int = 0,
    **reading: Any,
) -> DataFrame:
    """Each user's chance of an event within the horizon and, given one, its time and likeliest marks."""
    return _frame(predictions.next_events(states_at(run, data, reading, now), horizon, interval, top, seed))


def forecast(
    run: Trained,
    data: Any,
    horizon: Any = None,
    now: Any = None,
    *,
    by_mark: bool = False,
    interval: float = 0.9,
    samples: int = 100,
    seed: int = 0,
    **reading: Any,
) -> DataFrame:
    """Each user's expected count within the horizon, an interval, and the chance of at least one event."""
    return _frame(
        forecasts.counts(states_at(run, data, reading, now), horizon, by_mark, interval, samples, seed)
    )


def sample(
    run: Trained,
    data: Any,
    horizon: Any = None,
    now: Any = None,
    *,
    samples: int = 10,
    seed: int = 0,
    **reading: Any,
) -> DataFrame:
    """The events of `samples` simulated futures for each user."""
    return _frame(forecasts.sampled_events(states_at(run, data, reading, now), horizon, samples, seed))


def embed(run: Trained, data: Any, *, now: Any = None, **reading: Any) -> DataFrame:
    """A vector for each user: the summary of their state, or with an encoder the posterior mean of z."""
    return _frame(vectors.vectors(states_at(run, data, reading, now)))


def _frame(parts: Iterable[pa.Table]) -> DataFrame:
    return pa.concat_tables(parts).to_pandas()
