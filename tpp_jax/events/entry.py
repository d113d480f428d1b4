"""The rule of entry, `data.entry`: from when each user of a flat log is observed.

A log lists only users who have an event, so the window of a user's first event is known to hold one.
Scoring that window from its start, as the rule `window` does, leaks the future. The rule `first_event`
conditions on the first event instead, and `start` observes every user from the start of the log.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.config import DataConfig, Entry
from tpp_jax.events.dataset import EventData
from tpp_jax.events.segments import ranges, run_starts
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.splits import SPLITS


def with_entry_rule(data: EventData, entry: Entry) -> EventData:
    """Apply a rule of entry to data as it was loaded. Ready-made sequences keep their own beginnings."""
    if data.config.entry != entry:
        data = replace(data, config=replace(data.config, entry=entry))
    if data.kind != "log" or entry == "window":
        return data
    is_first = run_starts(data.user, data.file)  # of a user's windows in a file
    first = np.flatnonzero(is_first)
    opens = data.origin[first]
    if entry == "first_event":
        parts = [from_first_event(data, is_first)]
    else:
        file_starts = np.array([_start_of_file(data, file) for file in range(len(SPLITS))])
        missing = np.rint((opens - file_starts[data.file[first]]) / data.window).astype(np.int64)
        require_within_limit(len(data.user) + int(missing.sum()), data.config)
        origin = np.repeat(opens, missing) + ranges(-missing, missing) * data.window
        lengths = np.full(len(origin), data.window)
        parts = [_quiet_windows(data, np.repeat(first, missing), origin, lengths, scored=True), data]
        opens = opens - missing * data.window

    # A user's stream may run on into a later file. The user is in that file only because they have an event
    # there, so the silence between the two files is not scored.
    runs_on = ~data.stream_starts[first]
    previous = first[runs_on] - 1
    left_off = data.origin[previous] + data.sequences.durations(previous)
    silence = (opens[runs_on] - left_off).clip(min=0)
    silences = _quiet_windows(data, first[runs_on], left_off, silence, scored=False)
    return EventData.merged([silences, *parts])


def from_first_event(data: EventData, chosen: Bool[np.ndarray, " sequences"]) -> EventData:
    """Condition on the first event of each chosen window. One that begins a stream then opens at it."""
    sequences = data.sequences
    beginnings = np.flatnonzero(chosen & data.stream_starts)
    sequences = sequences.opened_earlier(beginnings, -sequences.gaps[sequences.offsets[beginnings]])
    return replace(data, sequences=replace(sequences, given=np.maximum(sequences.given, chosen)))


def require_within_limit(windows: int, config: DataConfig) -> None:
    if windows > limits.MAX_SEQUENCES:
        raise InputError(
            f"Watching these users makes {windows:,} windows of {config.window}, above the limit of "
            f"{limits.MAX_SEQUENCES:,}: use a longer data.window, or a shorter span of time."
        )


def _start_of_file(data: EventData, file: int) -> float:
    """Where the log's grid opens, or where the file's own does if it follows another file in time."""
    own_start = float(data.origin.min(where=data.file == file, initial=np.inf))
    follows = any(data.origin[data.file == other].max() < own_start for other in np.unique(data.file))
    return own_start if follows or data.report.start is None else data.report.start


def _quiet_windows(
    data: EventData,
    like: Int[np.ndarray, " new"],
    origin: Float[np.ndarray, " new"],
    lengths: Float[np.ndarray, " new"],
    scored: bool,
) -> EventData:
    """New windows without events, with the users and files of the windows at `like`."""
    sequences = Sequences.quiet(lengths, data.sequences.labels)
    sequences = replace(sequences, origin=origin, wait=sequences.wait if scored else lengths)
    user = data.user[like]
    return replace(
        data, sequences=sequences, user=user, file=data.file[like], origin=origin, stamps=np.zeros(0)
    )
