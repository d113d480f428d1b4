"""The numbers behind `score`: each window's likelihood and p-value, and each event's surprise."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from tpp_jax.events import hashing
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.ties import rank_in_run, run_starts
from tpp_jax.inference.p_values import p_values
from tpp_jax.inference.progress import progress
from tpp_jax.inference.scoring import gap_scores
from tpp_jax.inference.trained import Trained
from tpp_jax.process.gap_scores import GapScores
from tpp_jax.runs.snapshots import Windows

Index = Int[np.ndarray, " chosen"]  # sorted positions of windows
PerWindow = Float[np.ndarray, " windows"]
PerEvent = Float[np.ndarray, " events"]
PerGap = Float[np.ndarray, " gaps"]
Keys = tuple[UInt64[np.ndarray, " gaps"], ...]  # what identifies the window of each gap in a random draw


class WindowSums(NamedTuple):
    log_likelihood: PerWindow
    integral: PerWindow  # of the intensity, which is the expected number of events

    @classmethod
    def zeros(cls, windows: Windows) -> "WindowSums":
        return cls(*np.zeros((2, len(windows.number))))

    def add(self, gaps: GapScores) -> None:
        np.add.at(self.log_likelihood, gaps.sequence, gaps.log_likelihood)
        np.add.at(self.integral, gaps.sequence, gaps.integral)


class EventScores(NamedTuple):
    """They are NaN for an event that is not scored."""

    time_surprise: PerEvent
    mark_surprise: PerEvent
    wait_quantile: PerEvent
    time_p_value: PerEvent
    mark_p_value: PerEvent
    amount_surprise: PerEvent


class Scores(NamedTuple):
    """The model scores windows in no set order, so all of these are gathered before any row is written."""

    sums: WindowSums
    p_value: PerWindow
    events: EventScores


def window_sums(run: Trained, windows: Windows, index: Index, seed: int) -> WindowSums:
    """The sums alone, which are all that is needed of the windows that an earlier call has scored."""
    sums = WindowSums.zeros(windows)
    for gaps in _scored_gaps(run, windows, index, seed):
        sums.add(gaps)
    return sums


def score_windows(
    run: Trained,
    windows: Windows,
    index: Index,
    seed: int,
    is_new: Bool[np.ndarray, " events"],
    already: WindowSums,
) -> Scores:
    """Score the windows at `index`, and their events.

    Args:
        is_new: The events that no earlier call has scored. A window's p-value covers only these.
        already: The part of each window that an earlier call has scored, which is left out.
    """
    data = windows.data
    sums = WindowSums(-already.log_likelihood, -already.integral)
    p_value = np.zeros(len(data.user))
    events = EventScores(*np.full((len(EventScores._fields), len(data.stamps)), np.nan))
    stream = _streams(run, windows)
    # Random draws depend on the user, the window and the time, so the rest of the file does not change them.
    user_keys = hashing.hash_texts(data.user_ids, seed, "p-values")

    for gaps in _scored_gaps(run, windows, index, seed):
        sums.add(gaps)
        keys = user_keys[data.user[gaps.sequence]], windows.number[gaps.sequence].astype(np.uint64)
        event = (data.sequences.offsets[gaps.sequence] + rank_in_run(gaps.first))[gaps.scored]
        mark_p_value = _mark_p_values(gaps, keys, data.stamps[event])
        found = _event_scores(gaps, run_starts(stream[gaps.sequence]), mark_p_value)
        for column, values in zip(events, found, strict=True):
            column[event] = values[gaps.scored]

        ends_in_new_event = gaps.scored.copy()
        ends_in_new_event[gaps.scored] = is_new[event]
        p_value[gaps.sequence[gaps.first]] = _window_p_values(
            gaps, keys, mark_p_value, ends_in_new_event, already.integral
        )
    return Scores(sums, p_value, events)


def _streams(run: Trained, windows: Windows) -> Int[np.ndarray, " windows"]:
    """A number for each window, which is the same for all windows through which the state runs unbroken."""
    return np.arange(len(windows.number)) if run.model.windowed else windows.data.user


def _scored_gaps(run: Trained, windows: Windows, index: Index, seed: int) -> Iterator[GapScores]:
    if not len(index):
        return
    # The wait for an event may have begun in an earlier window, so whole streams are scored.
    stream = _streams(run, windows)
    index = np.flatnonzero(np.isin(stream, stream[index]))
    config = replace(run.config.eval, seed=seed)
    with progress(len(index), "window") as bar:
        for gaps in gap_scores(run, windows.data, index, config, ranks=True, carried=windows.carried):
            yield gaps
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


def _window_p_values(
    gaps: GapScores,
    keys: Keys,
    mark_p_value: PerGap,
    ends_in_new_event: Bool[np.ndarray, " gaps"],
    scored_integral: PerWindow,
) -> Float[np.ndarray, " these_windows"]:
    """Turn each window into steps that are Exp(1) under the model, and test those.

    The steps are the wait and the mark of each new event, and then the wait that is open at the window's end.
    """
    is_last = np.roll(gaps.first, -1)
    chosen = np.flatnonzero(ends_in_new_event | is_last)
    is_first = run_starts(gaps.sequence[chosen])
    is_open = is_last[chosen]

    integral_so_far = sum_before(gaps.integral, gaps.first) + gaps.integral
    new_integral = (integral_so_far - scored_integral[gaps.sequence])[chosen].clip(min=0)
    waits = np.where(is_first, new_integral, np.diff(new_integral, prepend=0)).clip(min=0)
    # An exponential wait has no memory, so a fresh Exp(1) draw completes the one that is still open.
    window_keys = [key[is_last] for key in keys]
    waits[is_open] -= np.log(hashing.uniform(*window_keys))

    # Interleave the waits and the marks. An open wait has no mark.
    values = np.column_stack([waits, -np.log(mark_p_value[chosen])])
    is_step = np.column_stack([np.ones(len(chosen), bool), ~is_open])
    owner, column = np.nonzero(is_step)
    is_mark = column == 1
    draws = hashing.uniform(*window_keys, *window_keys)  # Repeating the keys gives another, independent draw.
    return p_values(values[is_step], is_mark, is_first[owner] & ~is_mark, draws)
