"""From when each user of a flat log is watched.

A log lists only users who have an event, so the window of a user's first event is known to hold one.
Scoring that window from its start would leak the future.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.config import Entry
from tpp_jax.events.dataset import EventData
from tpp_jax.events.sequences import Sequences, ranges
from tpp_jax.events.ties import run_starts


def watched(data: EventData, entry: Entry) -> EventData:
    """Data as it was loaded, under a rule of entry. Ready-made sequences have their own beginnings."""
    if data.config.entry != entry:
        data = replace(data, config=replace(data.config, entry=entry))
    if data.kind != "log" or entry == "window":
        return data
    opening = run_starts(data.user, data.file)
    heads = np.flatnonzero(opening)
    user, file, opens = data.user[heads], data.file[heads], data.origin[heads]
    goes_on = ~data.stream_starts[heads]
    left_off = data.origin[heads[goes_on] - 1] + data.sequences.durations(heads[goes_on] - 1)
    if entry == "first_event":
        data = from_first_event(data, opening)
    else:
        starts = np.array([_start_of(data, number) for number in range(3)])
        counts = np.rint((opens - starts[file]) / data.window).astype(np.int64)
        require_room(len(data.user) + int(counts.sum()), data)
        origin = np.repeat(opens, counts) + ranges(-counts, counts) * data.window
        owner, place = np.repeat(user, counts), np.repeat(file, counts)
        data = with_quiet_windows(data, owner, place, origin, np.full(len(origin), data.window))
        opens = opens - counts * data.window
    # A user who goes on in a later file is there only for having an event, so the silence is not scored.
    silence = (opens[goes_on] - left_off).clip(min=0)
    return with_quiet_windows(data, user[goes_on], file[goes_on], left_off, silence, scored=False)


def _start_of(data: EventData, file: int) -> float:
    """Where the log's grid opens; for a file that follows another in time, where its own does."""
    own = float(data.origin.min(where=data.file == file, initial=np.inf))
    follows = any(data.origin[data.file == other].max() < own for other in np.unique(data.file))
    return own if follows or data.report.start is None else data.report.start


def from_first_event(data: EventData, opening: Bool[np.ndarray, " sequences"]) -> EventData:
    """Condition on the first event of each `opening` window. A stream's first then starts at it."""
    old = data.sequences
    very_first = np.flatnonzero(opening & data.stream_starts)
    sequences = old.opened_earlier(very_first, -old.gaps[old.offsets[very_first]])
    return replace(data, sequences=replace(sequences, given=np.maximum(old.given, opening)))


def with_quiet_windows(
    data: EventData,
    user: Int[np.ndarray, " new"],
    file: Int[np.ndarray, " new"],
    origin: Float[np.ndarray, " new"],
    length: Float[np.ndarray, " new"],
    scored: bool = True,
) -> EventData:
    """Add windows without events, which come before the others of their user and file."""
    if not len(user):
        return data
    quiet = replace(Sequences.quiet(length, data.sequences.labels), origin=origin, wait=length * (not scored))
    user, file = np.append(user, data.user).astype(np.int32), np.append(file, data.file).astype(np.int8)
    both = replace(
        data,
        sequences=quiet.followed_by(data.sequences),
        user=user,
        file=file,
        origin=np.append(origin, data.origin),
    )
    return both.take(np.lexsort((file, user)))


def require_room(windows: int, data: EventData) -> None:
    if windows > limits.MAX_SEQUENCES:
        raise InputError(
            f"Watching these users makes {windows:,} windows of {data.config.window}, above the limit of "
            f"{limits.MAX_SEQUENCES:,}: use a longer data.window, or a shorter span of time."
        )
