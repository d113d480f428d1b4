"""The `score` table."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int, UInt64

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events import hashing
from tpp_jax.events.batching.pieces import in_chunks, sum_before
from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import AMOUNT, BASKET, Table, has, rows_of
from tpp_jax.events.log import ROUNDING, EventLog
from tpp_jax.events.segments import rank_in_run, run_starts
from tpp_jax.inference.p_values import evidence, p_values
from tpp_jax.inference.progress import progress
from tpp_jax.inference.scoring import gap_scores
from tpp_jax.inference.trained import FORMAT, Trained
from tpp_jax.process.gap_scores import GapScores
from tpp_jax.runs.recent_rows import repeats
from tpp_jax.runs.snapshots import Snapshot, Windows
from tpp_jax.runs.states import snapshot_with_events
from tpp_jax.tables.definition import EarlierStates, Log, Rows, Time, table, text_column

BASKET_SEPARATOR = " | "  # between the marks of one basket

Index = Int[np.ndarray, " chosen"]  # sorted positions of windows
PerWindow = Float[np.ndarray, " windows"]
PerEvent = Float[np.ndarray, " events"]
PerGap = Float[np.ndarray, " gaps"]
Keys = tuple[UInt64[np.ndarray, " gaps"], ...]  # what identifies the window of each gap in a random draw


class EventScores(NamedTuple):
    """They are NaN for an event that is not scored."""

    time_surprise: PerEvent
    mark_surprise: PerEvent
    wait_quantile: PerEvent
    time_p_value: PerEvent
    mark_p_value: PerEvent
    amount_surprise: PerEvent


class Scores:
    """The model scores windows in no set order, so all the numbers are gathered before any row is written.

    Only the events from `since` on are new. The others were scored by an earlier call, and get no rows.
    """

    def __init__(self, windows: Windows, since: float = -np.inf) -> None:
        self.windows = windows
        self.is_new = windows.data.stamps >= since
        self.log_likelihood, self.integral, self.p_value, self.evidence = np.zeros((4, len(windows.number)))
        self.events = EventScores(*np.full((len(EventScores._fields), len(self.is_new)), np.nan))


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
        DataFrame: A row for each window, with its `log_likelihood`, `p_value` and `evidence`; or for each
        event, with its `surprise`.

    Examples:
        >>> len(tables.score(run, log, by="event"))
        600
    """
    require_whole("seed", seed, 0)
    if by not in ("window", "event"):
        raise InputError(f"`by` is {by!r}: choose window or event.")
    snapshot, since, held = snapshot_with_events(run, data, states, now, reading)
    run = snapshot.run
    windows = snapshot.windows()
    scores = Scores(windows, since)
    has_row = ~windows.after_final_mark

    if states is not None:
        # Format 1 draws z anew in each call, and then the parts of one window would not add up.
        run = replace(run, first_format=FORMAT)
        if by == "window":
            is_known = snapshot.log.first_stamp < since
            has_row &= ~is_known[windows.data.user] | (windows.end > since + ROUNDING * windows.data.window)
            _subtract_earlier_parts(scores, run, snapshot.before(since), is_known, seed)
        else:
            user_of_event = np.repeat(windows.data.user, np.diff(windows.data.sequences.offsets))
            if held is not None:
                scores.is_new |= _is_late(windows.data, user_of_event, held)
            has_row &= np.isin(windows.data.user, user_of_event[scores.is_new])

    index = np.flatnonzero(has_row)
    _add_scores(scores, run, index, seed)
    rows_of_chunk = _window_rows if by == "window" else _event_rows
    chunks = in_chunks(windows.data.sequences, index)
    return Rows(snapshot, (rows_of_chunk(scores, chunk) for chunk in chunks))


def _is_late(
    data: EventData, user: Int[np.ndarray, " events"], held: EventLog
) -> Bool[np.ndarray, " events"]:
    """The events that the earlier states did not hold. A basket that a late line has changed is one."""

    def described(user: pa.Array, stamp: PerEvent, mark: pa.Array, details: Table | None) -> pa.Table:
        columns = {"user": user, "stamp": stamp, "mark": mark}
        if has(details, BASKET):
            columns["mark"] = pc.binary_join(details[BASKET], BASKET_SEPARATOR)
        if has(details, AMOUNT):
            columns["amount"] = details[AMOUNT]
        return pa.table(columns)

    sequences = data.sequences
    marks = text_column(sequences.labels, sequences.marks)
    events = described(text_column(data.user_ids, user), data.stamps, marks, sequences.details)
    held_marks = text_column(held.labels, held.mark)
    return ~repeats(
        events, described(text_column(held.user_ids, held.user), held.stamp, held_marks, held.details)
    )


def _subtract_earlier_parts(
    scores: Scores, run: Trained, earlier: Snapshot, is_known: Bool[np.ndarray, " users"], seed: int
) -> None:
    """A window that was open in the earlier snapshot gets a row only for its remainder."""
    counts = earlier.log.window_counts
    open_then = np.cumsum(counts) - 1
    then = Scores(earlier.windows())
    _add_scores(then, run, open_then, seed)
    same_now = np.flatnonzero(run_starts(scores.windows.data.user))[is_known] + counts - 1
    scores.log_likelihood[same_now] -= then.log_likelihood[open_then]
    scores.integral[same_now] -= then.integral[open_then]
    scores.windows.start[same_now] = earlier.log.now


def _add_scores(scores: Scores, run: Trained, index: Index, seed: int) -> None:
    """Run the model over the windows at `index`, and add what it finds to `scores`."""
    if not len(index):
        return
    windows = scores.windows
    data = windows.data
    # A stream's wait for an event may have begun in an earlier window, so whole streams are scored.
    stream = np.arange(len(data.user)) if run.model.windowed else data.user
    index = np.flatnonzero(np.isin(stream, stream[index]))
    subtracted = -scores.integral
    # Random draws depend on the user, the window and the time, so the rest of the file does not change them.
    user_keys = hashing.hash_texts(data.user_ids, seed, "p-values")
    config = replace(run.config.eval, seed=seed)

    with progress(len(index), "window") as bar:
        for gaps in gap_scores(run, data, index, config, ranks=True, carried=windows.carried):
            np.add.at(scores.log_likelihood, gaps.sequence, gaps.log_likelihood)
            np.add.at(scores.integral, gaps.sequence, gaps.integral)
            keys = user_keys[data.user[gaps.sequence]], windows.number[gaps.sequence].astype(np.uint64)
            event = (data.sequences.offsets[gaps.sequence] + rank_in_run(gaps.first))[gaps.scored]
            mark_p_value = _mark_p_values(gaps, keys, data.stamps[event])
            found = _event_scores(gaps, run_starts(stream[gaps.sequence]), mark_p_value)
            for column, values in zip(scores.events, found, strict=True):
                column[event] = values[gaps.scored]

            ends_in_new_event = gaps.scored.copy()
            ends_in_new_event[gaps.scored] = scores.is_new[event]
            window = gaps.sequence[gaps.first]
            scores.p_value[window], scores.evidence[window] = _test_windows(
                gaps, keys, mark_p_value, ends_in_new_event, subtracted
            )
            bar.update(int(gaps.first.sum()))


def _event_scores(
    gaps: GapScores, opens_stream: Bool[np.ndarray, " gaps"], mark_p_value: PerGap
) -> EventScores:
    """The scores of the event that ends each gap."""
    # The first gap of a window continues the wait that the previous window of its stream left open.
    wait = np.cumsum(opens_stream | ~gaps.first) - 1
    integral = np.bincount(wait, gaps.integral)[wait]
    shorter_prob = -np.expm1(-integral)
    return EventScores(
        time_surprise=integral - gaps.log_rate,
        mark_surprise=-gaps.log_mark,
        wait_quantile=shorter_prob,
        time_p_value=2 * np.minimum(shorter_prob, np.exp(-integral)),
        mark_p_value=mark_p_value,
        amount_surprise=np.full(len(wait), np.nan) if gaps.log_amount is None else -gaps.log_amount,
    )


def _mark_p_values(gaps: GapScores, keys: Keys, stamps: Float[np.ndarray, " scored"]) -> PerGap:
    """The chance of a mark as unlikely as the true one. Ties are broken at random, so that it is uniform."""
    stamp = np.zeros(len(gaps.scored))
    stamp[gaps.scored] += stamps  # Adding turns -0.0 into 0.0, whose bits differ.
    rank_at_stamp = rank_in_run(gaps.first | run_starts(stamp))
    draws = hashing.uniform(*keys, stamp.view(np.uint64), rank_at_stamp.view(np.uint64))
    assert gaps.mark_rank is not None
    without_ties, with_ties = gaps.mark_rank.T
    return np.clip(without_ties + draws * (with_ties - without_ties), 1e-300, 1)


def _test_windows(
    gaps: GapScores,
    keys: Keys,
    mark_p_value: PerGap,
    ends_in_new_event: Bool[np.ndarray, " gaps"],
    scored_integral: PerWindow,
) -> tuple[Float[np.ndarray, " these_windows"], Float[np.ndarray, " these_windows"]]:
    """Turn each window into steps that are Exp(1) under the model, and give their p-value and evidence.

    The steps are the wait and the mark of each new event, and then the wait that is open at the window's end.
    They start after `scored_integral`, the part of each window's integral that an earlier call has scored.
    """
    is_last = np.roll(gaps.first, -1)
    chosen = np.flatnonzero(ends_in_new_event | is_last)
    is_first = run_starts(gaps.sequence[chosen])
    is_open = is_last[chosen]

    integral_so_far = sum_before(gaps.integral, gaps.first) + gaps.integral
    new_integral = (integral_so_far - scored_integral[gaps.sequence])[chosen].clip(min=0)
    waits = np.where(is_first, new_integral, np.diff(new_integral, prepend=0)).clip(min=0)

    # Interleave the waits and the marks. An open wait has no mark.
    is_step = np.column_stack([np.ones(len(chosen), bool), ~is_open])
    owner, column = np.nonzero(is_step)
    is_mark = column == 1
    first = is_first[owner] & ~is_mark

    def steps(waits: PerGap, mark_p_value: PerGap) -> Float[np.ndarray, " steps"]:
        return np.column_stack([waits, -np.log(mark_p_value[chosen])])[is_step]

    # The evidence takes no random draws, so a mark counts as the least unusual of those that tie with it.
    assert gaps.mark_rank is not None
    with_all_ties = gaps.mark_rank[:, 1].astype(float).clip(1e-300, 1)
    found = evidence(steps(waits, with_all_ties), is_mark, first)

    # An exponential wait has no memory, so a fresh Exp(1) draw completes the one that is still open.
    window_keys = [key[is_last] for key in keys]
    waits[is_open] -= np.log(hashing.uniform(*window_keys))
    draws = hashing.uniform(*window_keys, *window_keys)  # Repeating the keys gives another, independent draw.
    return p_values(steps(waits, mark_p_value), is_mark, first, draws), found


def _window_rows(scores: Scores, index: Index) -> pa.Table:
    windows = scores.windows
    data = windows.data
    sequences = data.sequences
    events = sequences.event_index(index)
    row = np.repeat(np.arange(len(index)), sequences.lengths(index))
    first_scored = sequences.offsets[index] + sequences.given[index]
    counted = scores.is_new[events] & (events >= first_scored[row])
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
            "expected_events": scores.integral[index],
            "log_likelihood": scores.log_likelihood[index],
            "max_surprise": _nan_as_null(max_surprise),
            "p_value": scores.p_value[index],
            "evidence": scores.evidence[index],
        }
    )


def _event_rows(scores: Scores, index: Index) -> pa.Table:
    windows = scores.windows
    data = windows.data
    sequences = data.sequences
    events = sequences.event_index(index)
    window = np.repeat(index, sequences.lengths(index))[scores.is_new[events]]
    events = events[scores.is_new[events]]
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
