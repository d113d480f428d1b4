"""How likely each window is, and how surprising each event."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events import hashing
from tpp_jax.events.batching.pieces import in_chunks, sum_before
from tpp_jax.events.details import AMOUNT, BASKET, has, rows_of
from tpp_jax.events.log import ROUNDING, EventLog
from tpp_jax.events.ties import rank_in_run, run_starts
from tpp_jax.inference.p_values import p_values
from tpp_jax.inference.progress import progress
from tpp_jax.inference.scoring import gap_scores
from tpp_jax.inference.trained import FORMAT
from tpp_jax.process.gap_scores import GapScores
from tpp_jax.runs.states import States
from tpp_jax.tables.columns import text

Index = Int[np.ndarray, " windows"]

BETWEEN_MARKS = " | "  # of a basket


class Scores(NamedTuple):
    """Terms arrive in no set order, so these few numbers are gathered before any row is written."""

    of_windows: Float[np.ndarray, "3 sequences"]  # the log-likelihood, the integral and the p-value
    # The surprises of the time and of the mark, the wait's quantile, the p-values of the two, and the
    # surprise of the amount.
    of_events: Float[np.ndarray, "6 events"]


class _Unseen(NamedTuple):
    """What a window's p-value is of: its new events, and its integral but for the first so much."""

    events: Bool[np.ndarray, " events"]
    after: Float[np.ndarray, " sequences"]


def scores(states: States, old: States | None, by: str, seed: int) -> Iterator[pa.Table]:
    """Score the events that `states` have yet to read. Those that `old` had seen get no row."""
    require_whole("seed", seed, 0)
    if by not in ("window", "event"):
        raise InputError(f"`by` is {by!r}: choose window or event.")
    data, since = states.windows, -np.inf if old is None else old.log.now
    starts, ends = _spans(states)
    index, new = np.flatnonzero(_lived(states, starts)), data.stamps >= since
    if old is not None:
        names = set(old.log.user_ids)
        known = np.array([name in names for name in data.user_ids])
        index = index[(~known[data.user] | (ends > since + ROUNDING * data.window))[index]]
        if by == "event":
            index = index[np.isin(data.user[index], states.log.user[states.log.stamp >= since])]
    already = np.zeros((2, len(data.user)))
    if old is not None and by == "window":
        # What was already scored of each user's open window is taken off.
        earlier = np.cumsum(old.log.counts) - 1
        open_windows = np.flatnonzero(run_starts(data.user))[known] + old.log.counts - 1
        already[:, open_windows] = _gather(old, earlier, seed, True).of_windows[:2, earlier]
        starts[open_windows] = since
    found = _gather(states, index, seed, old is not None, _Unseen(new, already[1]))
    found.of_windows[:2] -= already
    for part in in_chunks(data.sequences, index):
        yield (
            _windows(states, found, part, new, starts, ends)
            if by == "window"
            else _events(states, found, part, new)
        )


def _gather(
    states: States, index: Index, seed: int, in_pieces: bool, unseen: _Unseen | None = None
) -> Scores:
    run, data = states.run, states.windows
    found = Scores(np.zeros((3, len(data.user))), np.full((6, len(data.stamps)), np.nan))
    if not len(index):
        return found
    if in_pieces:
        run = replace(run, format=FORMAT)  # pieces add up only if a window keeps its draws of z
    # A stream's wait runs on through windows, so its earlier ones are needed too.
    index = index if run.model.windowed else np.flatnonzero(np.isin(data.user, data.user[index]))
    config, carried = replace(run.config.eval, seed=seed), states.carried(data.user)
    users = hashing.hash_texts(data.user_ids, seed, "p-values")
    with progress(len(index), "window") as bar:
        for gaps in gap_scores(run, data, index, config, ranks=True, carried=carried):
            np.add.at(
                found.of_windows[:2].T, gaps.sequence, np.column_stack([gaps.log_likelihood, gaps.integral])
            )
            opens = gaps.first if run.model.windowed else run_starts(data.user[gaps.sequence])
            closed = np.append(False, (gaps.sequence[1:] == gaps.sequence[:-1]))
            wait = np.cumsum(opens | closed) - 1
            waited = np.bincount(wait, gaps.integral)[wait]
            event = data.sequences.offsets[gaps.sequence] + rank_in_run(gaps.first)
            # Random draws go by the user and the time, so that the rest of the file does not change them.
            window = users[data.user[gaps.sequence]], _numbers(states, gaps.sequence).astype(np.uint64)
            stamp = np.append(data.stamps, 0.0)[event] * gaps.scored + 0.0
            draws = hashing.uniform(
                *window, stamp.view(np.uint64), rank_in_run(gaps.first | run_starts(stamp)).view(np.uint64)
            )
            assert gaps.mark_rank is not None
            of_mark = np.clip(gaps.mark_rank[:, 0] + draws * np.diff(gaps.mark_rank)[:, 0], 1e-300, 1)
            shorter, amount = -np.expm1(-waited), 0 * waited if gaps.log_amount is None else gaps.log_amount
            of_time = 2 * np.minimum(shorter, np.exp(-waited))
            values = np.stack([waited - gaps.log_rate, -gaps.log_mark, shorter, of_time, of_mark, -amount])
            if unseen is not None:
                fresh = gaps.scored & np.append(unseen.events, False)[event]
                found.of_windows[2, gaps.sequence[gaps.first]] = _p_values(
                    gaps, of_mark, fresh, unseen.after, window
                )
            found.of_events[:, event[gaps.scored]] = values[:, gaps.scored]
            bar.update(int(gaps.first.sum()))
    return found


def _p_values(
    gaps: GapScores,
    of_mark: Float[np.ndarray, " slots"],
    fresh: Bool[np.ndarray, " slots"],
    after: Float[np.ndarray, " sequences"],
    keys: tuple[np.ndarray, ...],
) -> Float[np.ndarray, " windows"]:
    """Each window's steps are the wait and the mark of each `fresh` event, and then the open wait."""
    is_last = np.roll(gaps.first, -1)
    reached = (sum_before(gaps.integral, gaps.first) + gaps.integral - after[gaps.sequence]).clip(min=0)
    slot = np.flatnonzero(fresh | is_last)
    first = run_starts(gaps.sequence[slot])
    waits = np.where(first, reached[slot], np.diff(reached[slot], prepend=0)).clip(min=0)
    ends = tuple(key[is_last] for key in keys)
    # A wait has no memory, so a fresh Exp(1) completes the one that the window's end cut off.
    waits[is_last[slot]] -= np.log(hashing.uniform(*ends))
    kept = np.column_stack([slot >= 0, ~is_last[slot]])
    steps = (
        np.column_stack([waits, -np.log(of_mark[slot])]),
        kept * [False, True],
        np.outer(first, [True, False]),
    )
    return p_values(*(column[kept] for column in steps), hashing.uniform(*ends, *ends))  # type: ignore[call-arg]


def _lived(states: States, starts: Float[np.ndarray, " sequences"]) -> Bool[np.ndarray, " sequences"]:
    """The windows that do not follow a final mark."""
    if not isinstance(states.recent, EventLog):
        return np.ones(len(starts), bool)
    recent = states.recent
    return starts <= recent.last_stamp[states.windows.user] + recent.lead + ROUNDING * recent.window


def _spans(states: States) -> tuple[Float[np.ndarray, " sequences"], Float[np.ndarray, " sequences"]]:
    """When each window starts and ends. Each end is the next one's start, to the last digit."""
    data, starts = states.windows, np.array(states.windows.origin)
    if not isinstance(states.recent, EventLog):
        return starts, starts + data.sequences.durations(np.arange(len(starts)))
    heads, entering = run_starts(data.user), states.recent.entering
    ends = np.where(np.roll(heads, -1), states.recent.now, np.roll(starts, -1))
    starts[np.flatnonzero(heads)[entering]] = states.recent.first_stamp[entering]
    return starts, np.minimum(ends, states.recent.last_stamp[data.user] + states.recent.tick)


def _numbers(states: States, index: Index) -> Index:
    """Each window's number among its user's, forgotten ones included."""
    data, recent = states.windows, states.recent
    forgotten = (
        (recent.oldest - recent.entered).clip(min=0)[data.user[index]] if isinstance(recent, EventLog) else 0
    )
    return index - data.earliest(index) + forgotten


def _windows(
    states: States,
    found: Scores,
    index: Index,
    new: Bool[np.ndarray, " events"],
    starts: Float[np.ndarray, " sequences"],
    ends: Float[np.ndarray, " sequences"],
) -> pa.Table:
    data = states.windows
    events = data.sequences.event_index(index)
    owner = np.repeat(np.arange(len(index)), data.sequences.lengths(index))
    scored = new[events] & (
        events - data.sequences.offsets[index][owner] >= data.sequences.given[index][owner]
    )
    largest = np.full(len(index), np.nan)
    np.fmax.at(largest, owner[scored], found.of_events[:2, events[scored]].sum(0))
    return pa.table(
        {
            "user": text(data.user_ids, data.user[index]),
            "window": _numbers(states, index),
            "start": data.clock.column(starts[index]),
            "end": data.clock.column(ends[index]),
            "events": np.bincount(owner[scored], minlength=len(index)),
            "expected_events": found.of_windows[1, index],
            "log_likelihood": found.of_windows[0, index],
            "max_surprise": _blank_if_unscored(largest),
            "p_value": found.of_windows[2, index],
        }
    )


def _events(states: States, found: Scores, index: Index, new: Bool[np.ndarray, " events"]) -> pa.Table:
    data, sequences = states.windows, states.windows.sequences
    events, owner = sequences.event_index(index), np.repeat(index, sequences.lengths(index))
    events, owner = events[new[events]], owner[new[events]]
    of_time, of_mark, quantile, time_p_value, mark_p_value, of_amount = found.of_events[:, events]
    table = pa.table(
        {
            "user": text(data.user_ids, data.user[owner]),
            "window": _numbers(states, owner),
            "time": data.clock.column(data.stamps[events]),
            "mark": text(sequences.labels, sequences.marks[events]),
            "surprise": _blank_if_unscored(of_time + of_mark),
            "time_surprise": _blank_if_unscored(of_time),
            "mark_surprise": _blank_if_unscored(of_mark),
            "wait_quantile": _blank_if_unscored(quantile),
            "time_p_value": _blank_if_unscored(time_p_value),
            "mark_p_value": _blank_if_unscored(mark_p_value),
        }
    )
    details = rows_of(sequences.details, events)
    if details is not None and has(details, BASKET):
        table = table.set_column(
            table.column_names.index("mark"), "mark", pc.binary_join(details[BASKET], BETWEEN_MARKS)
        )
    if details is not None and has(details, AMOUNT):
        amount = details[AMOUNT].to_numpy()
        table = table.append_column("amount", _blank_if_unscored(amount))
        table = table.append_column("amount_surprise", _blank_if_unscored(of_amount + 0 * amount))
    return table


def _blank_if_unscored(values: Float[np.ndarray, " rows"]) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
