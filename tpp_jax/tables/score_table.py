"""The `score` table."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events.batching.pieces import in_chunks
from tpp_jax.events.details import AMOUNT, BASKET, has, rows_of
from tpp_jax.events.log import ROUNDING
from tpp_jax.events.ties import run_starts
from tpp_jax.inference.trained import FORMAT, Trained
from tpp_jax.runs.snapshots import Snapshot, Windows
from tpp_jax.runs.states import snapshot_with_events
from tpp_jax.runs.surprises import EventScores, Index, Scores, WindowSums, score_windows, window_sums
from tpp_jax.tables.columns import text_column
from tpp_jax.tables.definition import EarlierStates, Log, Rows, Time, table

BASKET_SEPARATOR = " | "  # between the marks of one basket

IsNew = Bool[np.ndarray, " events"]


@table
def score(
    run: Trained,
    data: Log,
    *,
    by: Literal["window", "event"] = "window",
    states: EarlierStates = None,
    now: Time = None,
    seed: int = 0,
    **reading: Any,
) -> Rows:
    """How likely each window is, or how surprising each event.

    An event's surprise is `∫ Σₖ λₖ(t) dt − log λ_kᵢ(tᵢ)`, with the integral over the wait for it.

    Args:
        run: From `fit` or `load`.
        data: A path, a frame or the result of `load_events`.
        by: What a row is: `window` or `event`.
        states: Saved states, which the data's events follow. Those are scored given all before them.
        now: Events from this time on are ignored. By default the end of the log.
        seed: Seeds the random draws.
        **reading: Settings such as `separator=";"`, where the file differs from the training one.

    Returns:
        DataFrame: A row for each window, with its `log_likelihood` and `p_value`; or for each event,
        with its `surprise`.

    Examples:
        >>> len(tables.score(run, log, by="event"))
        600
    """
    require_whole("seed", seed, 0)
    if by not in ("window", "event"):
        raise InputError(f"`by` is {by!r}: choose window or event.")
    snapshot, earlier = snapshot_with_events(run, data, states, now, reading)
    run = snapshot.run
    windows = snapshot.windows()
    has_row = ~windows.after_final_mark
    is_new = np.ones(len(windows.data.stamps), bool)
    already = WindowSums.zeros(windows)

    if earlier is not None:
        # Format 1 draws z anew in each call, and then the parts of one window would not add up.
        run = replace(run, format=FORMAT)
        since = earlier.log.now
        is_new = windows.data.stamps >= since
        known_ids = set(earlier.user_ids)
        is_known = np.array([user in known_ids for user in snapshot.user_ids])
        has_row &= ~is_known[windows.data.user] | (windows.end > since + ROUNDING * windows.data.window)
        if by == "event":
            has_row &= np.isin(windows.data.user, snapshot.log.user[snapshot.log.stamp >= since])
        else:
            windows, already = _resumed(run, windows, earlier, is_known, seed)

    index = np.flatnonzero(has_row)
    scores = score_windows(run, windows, index, seed, is_new, already)
    rows_of_chunk = _window_rows if by == "window" else _event_rows
    chunks = in_chunks(windows.data.sequences, index)
    return Rows(snapshot, (rows_of_chunk(windows, chunk, scores, is_new) for chunk in chunks))


def _resumed(
    run: Trained, windows: Windows, earlier: Snapshot, is_known: Bool[np.ndarray, " users"], seed: int
) -> tuple[Windows, WindowSums]:
    """A window that was open in the earlier snapshot gets a row for its remainder.

    Returns the windows with those starts moved, and the sums over the parts that came before.
    """
    counts = earlier.log.window_counts
    open_then = np.cumsum(counts) - 1
    same_now = np.flatnonzero(run_starts(windows.data.user))[is_known] + counts - 1
    sums_then = window_sums(run, earlier.windows(), open_then, seed)
    already = WindowSums.zeros(windows)
    already.log_likelihood[same_now] = sums_then.log_likelihood[open_then]
    already.integral[same_now] = sums_then.integral[open_then]
    start = windows.start.copy()
    start[same_now] = earlier.log.now
    return windows._replace(start=start), already


def _window_rows(windows: Windows, index: Index, scores: Scores, is_new: IsNew) -> pa.Table:
    data = windows.data
    sequences = data.sequences
    events = sequences.event_index(index)
    row = np.repeat(np.arange(len(index)), sequences.lengths(index))
    first_scored = sequences.offsets[index] + sequences.given[index]
    counted = is_new[events] & (events >= first_scored[row])
    surprise = scores.events.time_surprise[events] + scores.events.mark_surprise[events]
    max_surprise = np.full(len(index), np.nan)
    np.fmax.at(max_surprise, row[counted], surprise[counted])
    return pa.table(
        {
            "user": text_column(data.user_ids, data.user[index]),
            "window": windows.number[index],
            "start": data.clock.column(windows.start[index]),
            "end": data.clock.column(windows.end[index]),
            "events": np.bincount(row[counted], minlength=len(index)),
            "expected_events": scores.sums.integral[index],
            "log_likelihood": scores.sums.log_likelihood[index],
            "max_surprise": _nan_as_null(max_surprise),
            "p_value": scores.p_value[index],
        }
    )


def _event_rows(windows: Windows, index: Index, scores: Scores, is_new: IsNew) -> pa.Table:
    data = windows.data
    sequences = data.sequences
    events = sequences.event_index(index)
    window = np.repeat(index, sequences.lengths(index))[is_new[events]]
    events = events[is_new[events]]
    found = EventScores(*(column[events] for column in scores.events))
    columns = {
        "user": text_column(data.user_ids, data.user[window]),
        "window": windows.number[window],
        "time": data.clock.column(data.stamps[events]),
        "mark": text_column(sequences.labels, sequences.marks[events]),
        "surprise": _nan_as_null(found.time_surprise + found.mark_surprise),
        "time_surprise": _nan_as_null(found.time_surprise),
        "mark_surprise": _nan_as_null(found.mark_surprise),
        "wait_quantile": _nan_as_null(found.wait_quantile),
        "time_p_value": _nan_as_null(found.time_p_value),
        "mark_p_value": _nan_as_null(found.mark_p_value),
    }
    details = rows_of(sequences.details, events)
    if details is not None and has(details, BASKET):
        columns["mark"] = pc.binary_join(details[BASKET], BASKET_SEPARATOR)
    if details is not None and has(details, AMOUNT):
        amount = details[AMOUNT].to_numpy()
        columns["amount"] = _nan_as_null(amount)
        columns["amount_surprise"] = _nan_as_null(np.where(np.isnan(amount), np.nan, found.amount_surprise))
    return pa.table(columns)


def _nan_as_null(values: Float[np.ndarray, " rows"]) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
