"""How likely each window is, and how surprising each event."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, Int

from tpp_jax.data.batching.pieces import in_chunks
from tpp_jax.data.recent import ROUNDING, RecentEvents
from tpp_jax.data.ties import rank_in_run, run_starts
from tpp_jax.errors import InputError, require_whole
from tpp_jax.inference.scoring import gap_scores
from tpp_jax.inference.trained import FORMAT
from tpp_jax.runs.states import States
from tpp_jax.tables.blocks import progress
from tpp_jax.tables.columns import text

Index = Int[np.ndarray, " windows"]


class Scores(NamedTuple):
    """Terms arrive in no set order, so these few numbers are gathered before any row is written."""

    of_windows: Float[np.ndarray, "2 sequences"]  # the log-likelihood and the integral
    of_events: Float[np.ndarray, "3 events"]  # surprise of the time and of the mark, and the wait's quantile


def scores(states: States, old: States | None, by: str, seed: int) -> Iterator[pa.Table]:
    """Score the events that `states` have yet to read. Those that `old` had seen get no row."""
    require_whole("seed", seed, 0)
    if by not in ("window", "event"):
        raise InputError(f"`by` is {by!r}: choose window or event.")
    data, since = states.windows, -np.inf if old is None else old.log.now
    starts, ends = _spans(states)
    index, new = np.arange(len(data.user)), data.stamps >= since
    if old is not None:
        names = set(old.log.user_ids)
        known = np.array([name in names for name in data.user_ids])
        index = np.flatnonzero(~known[data.user] | (ends > since + ROUNDING * data.window))
        if by == "event":
            index = index[np.isin(data.user[index], states.log.user[states.log.stamp >= since])]
    found = _gather(states, index, seed, old is not None)
    if old is not None and by == "window":
        # What was already scored of each user's open window is taken off.
        earlier = np.cumsum(old.log.counts) - 1
        open_windows = np.flatnonzero(run_starts(data.user))[known] + old.log.counts - 1
        found.of_windows[:, open_windows] -= _gather(old, earlier, seed, True).of_windows[:, earlier]
        starts[open_windows] = since
    for part in in_chunks(data.sequences, index):
        yield (
            _windows(states, found, part, new, starts, ends)
            if by == "window"
            else _events(states, found, part, new)
        )


def _gather(states: States, index: Index, seed: int, in_pieces: bool) -> Scores:
    run, data = states.run, states.windows
    found = Scores(np.zeros((2, len(data.user))), np.full((3, len(data.stamps)), np.nan))
    if not len(index):
        return found
    if in_pieces:
        run = replace(run, format=FORMAT)  # pieces add up only if a window keeps its draws of z
    # A stream's wait runs on through windows, so its earlier ones are needed too.
    index = index if run.model.windowed else np.flatnonzero(np.isin(data.user, data.user[index]))
    config, carried = replace(run.config.eval, seed=seed), states.carried(data.user)
    with progress(len(index), "window") as bar:
        for gaps in gap_scores(run, data, index, config, carried=carried):
            np.add.at(
                found.of_windows.T, gaps.sequence, np.column_stack([gaps.log_likelihood, gaps.integral])
            )
            opens = gaps.first if run.model.windowed else run_starts(data.user[gaps.sequence])
            closed = np.append(False, (gaps.sequence[1:] == gaps.sequence[:-1]))
            wait = np.cumsum(opens | closed) - 1
            waited = np.bincount(wait, gaps.integral)[wait]
            event = data.sequences.offsets[gaps.sequence] + rank_in_run(gaps.first)
            values = np.stack([waited - gaps.log_rate, -gaps.log_mark, -np.expm1(-waited)])
            found.of_events[:, event[gaps.scored]] = values[:, gaps.scored]
            bar.update(int(gaps.first.sum()))
    return found


def _spans(states: States) -> tuple[Float[np.ndarray, " sequences"], Float[np.ndarray, " sequences"]]:
    """When each window starts and ends. Each end is the next one's start, to the last digit."""
    data, starts = states.windows, np.array(states.windows.origin)
    if not isinstance(states.recent, RecentEvents):
        return starts, starts + data.sequences.durations(np.arange(len(starts)))
    heads, entering = run_starts(data.user), states.recent.entering
    ends = np.where(np.roll(heads, -1), states.recent.now, np.roll(starts, -1))
    starts[np.flatnonzero(heads)[entering]] = states.recent.first_stamp[entering]
    return starts, ends


def _numbers(states: States, index: Index) -> Index:
    """Each window's number among its user's, forgotten ones included."""
    data, recent = states.windows, states.recent
    forgotten = (
        (recent.oldest - recent.entered).clip(min=0)[data.user[index]]
        if isinstance(recent, RecentEvents)
        else 0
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
        }
    )


def _events(states: States, found: Scores, index: Index, new: Bool[np.ndarray, " events"]) -> pa.Table:
    data, sequences = states.windows, states.windows.sequences
    events, owner = sequences.event_index(index), np.repeat(index, sequences.lengths(index))
    events, owner = events[new[events]], owner[new[events]]
    of_time, of_mark, quantile = found.of_events[:, events]
    return pa.table(
        {
            "user": text(data.user_ids, data.user[owner]),
            "window": _numbers(states, owner),
            "time": data.clock.column(data.stamps[events]),
            "mark": text(sequences.labels, sequences.marks[events]),
            "surprise": _blank_if_unscored(of_time + of_mark),
            "time_surprise": _blank_if_unscored(of_time),
            "mark_surprise": _blank_if_unscored(of_mark),
            "wait_quantile": _blank_if_unscored(quantile),
        }
    )


def _blank_if_unscored(values: Float[np.ndarray, " rows"]) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
