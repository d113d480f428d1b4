"""What is known of every user at one instant, which is what the tables answer from.

There are three kinds of snapshot, and `snapshot_of` chooses among them:

| Input | Model | Snapshot | What it keeps |
|---|---|---|---|
| A flat log | A stream | `StreamSnapshot` | The decoder's states, and the events that they have not read |
| A flat log | Windowed | `WindowSnapshot` | The events of the latest windows |
| Ready-made sequences | Either | `ReadyMadeSnapshot` | The sequences |
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.clock import Clock
from tpp_jax.events.dataset import EventData
from tpp_jax.events.log import ROUNDING, EventLog
from tpp_jax.events.segments import ranges, rank_in_run, run_starts
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.silences import UsersAndStamps, Visits
from tpp_jax.events.views import sequences_of, windows_of
from tpp_jax.inference.histories import Carried, Histories
from tpp_jax.inference.progress import progress
from tpp_jax.inference.trained import Trained
from tpp_jax.io.local_output import to_frame
from tpp_jax.runs.horizons import require_within_reach
from tpp_jax.runs.reading import locate, read
from tpp_jax.runs.side_tables import with_calendar
from tpp_jax.runs.silence_check import SilenceCheck
from tpp_jax.runs.stored_states import StoredStates
from tpp_jax.runs.tallies import Tallies

MAX_SEGMENTS = 100_000  # Windows are simulated in turn, so a horizon that spans more would take hours.

Users = Int[np.ndarray, " chosen"]  # sorted positions in `user_ids`


class Block(NamedTuple):
    """Some users who are processed together."""

    users: Users
    histories: Histories
    now: Float[np.ndarray, " chosen"]  # where each history ends


class Activity(NamedTuple):
    """How busy each user has been, as far as a snapshot still knows."""

    events: Float[np.ndarray, " users"]
    age: Float[np.ndarray, " users"]  # the time in which those events came


class Windows(NamedTuple):
    """A snapshot's events cut into windows, for `score`."""

    data: EventData
    number: Int[np.ndarray, " windows"]  # among all the windows that its user has ever had
    start: Float[np.ndarray, " windows"]
    end: Float[np.ndarray, " windows"]
    after_final_mark: Bool[np.ndarray, " windows"]
    carried: Carried | None = None  # the states in which the users' first windows open


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(ABC):
    """Every user's past at one instant. Methods return new snapshots, and never change this one."""

    run: Trained
    events: EventLog | EventData
    forgotten: Tallies | None = field(default=None, kw_only=True)  # of the events that it no longer holds

    @property
    def user_ids(self) -> tuple[str, ...]:
        return self.events.user_ids

    @property
    def clock(self) -> Clock:
        return self.events.clock

    @property
    @abstractmethod
    def log(self) -> EventLog:
        """The events, for the tasks that need all users to share one clock."""

    @property
    @abstractmethod
    def now(self) -> Any:
        """The instant, as a table would give it."""

    @property
    @abstractmethod
    def open_users(self) -> Users:
        """The users who have not had a final mark, and so have a future."""

    @abstractmethod
    def select(self, users: Users) -> "Snapshot":
        """The snapshot of these users alone."""

    @abstractmethod
    def compacted(self) -> "Snapshot":
        """A snapshot that gives the same futures, and keeps only what it needs for them."""

    @abstractmethod
    def block(self, users: Users) -> Block:
        """These users' histories, as the model reads them."""

    @abstractmethod
    def windows(self) -> Windows:
        """All the events that the snapshot holds, in windows."""

    @abstractmethod
    def activity(self) -> Activity:
        """Each user's number of events, and the time in which they came."""

    @cached_property
    def tallies(self) -> Tallies:
        """Of all the events that each user has ever had."""
        held = Tallies.of(self.log, self.run.vocabulary)
        return held if self.forgotten is None else self.forgotten + held

    def blocks(self, users: Users, shares: Float[np.ndarray, " chosen"] | float) -> Iterator[Block]:
        """The users a block at a time, which bounds the memory. Each fills the given share of a block."""
        if not len(users):
            return
        shares = np.broadcast_to(shares, len(users))
        block_number = (np.cumsum(shares) - shares).astype(np.int64)
        with progress(len(users), "user") as bar:
            for chosen in np.split(users, np.flatnonzero(np.diff(block_number)) + 1):
                yield self.block(chosen)
                bar.update(len(chosen))

    def followed_by(self, new: EventLog) -> "Snapshot":
        """The snapshot at the end of a later log, whose events it holds."""
        log, old_users = self.log.followed_by(new)
        forgotten = self.forgotten and self.forgotten.placed(old_users, len(log.user_ids))
        return replace(self._with_room(old_users, len(log.user_ids)), events=log, forgotten=forgotten)

    def before(self, time: float) -> "Snapshot":
        """The snapshot at an earlier instant. It must still hold every event from then on."""
        known = self.select(np.flatnonzero(self.log.first_stamp < time))
        return replace(known, events=known.log.before(time))

    def known_events(self) -> UsersAndStamps:
        """The events whose times the snapshot still knows."""
        return UsersAndStamps(self.log.user, self.log.stamp)

    def _with_room(self, positions: Users, count: int) -> "Snapshot":
        """Prepare to hold `count` users, among whom the present ones have the given positions."""
        return self

    def for_embedding(self) -> "Snapshot":
        """The snapshot from which to compute the users' vectors."""
        return self

    def stated_duration(self, given: Any, name: str = "The horizon") -> float:
        """A duration in the model's unit. A bare number is in the file's unit, and `None` is one window."""
        if given is None:
            return self.run.model.window
        length = self._parse_duration(given, name)
        require_within_reach(length, self.run, given, name)
        return length

    def _parse_duration(self, given: Any, name: str) -> float:
        return self.run.clock.duration(given, name)

    def waits(self, step: float, counts: Int[np.ndarray, " waits"]) -> Float[np.ndarray, " waits"]:
        """The time from now until some numbers of steps later."""
        return step * counts

    def duration(self, horizon: Any) -> float:
        """The time from now until a horizon ends."""
        return float(self.waits(self.stated_duration(horizon), np.array([1]))[0])

    def segments(self, horizon: Any) -> Float[np.ndarray, " segments"]:
        """The lengths of the parts of a horizon. The model's state is reset between one part and the next."""
        return np.array([self.duration(horizon)])

    def time_per_path(self, horizon: Any) -> float:
        """The span of time whose events one simulated path holds in memory."""
        return self.duration(horizon)

    def time_column(self, times: Float[np.ndarray, " rows"], horizon: Any) -> pa.Array:
        """A table's column for times that the model gave within the horizon."""
        return self.clock.column(times)


class ReadyMadeSnapshot(Snapshot):
    """Sequences that each have their own clock. A user's future starts where their last sequence ends."""

    events: EventData

    @property
    def log(self) -> EventLog:
        raise InputError(
            "Ready-made sequences share no clock, so they have no total and no cutoffs, and their states can "
            "be neither updated nor saved: give a flat log."
        )

    @property
    def now(self) -> None:
        return None

    @property
    def open_users(self) -> Users:
        return np.arange(len(self.user_ids))

    def select(self, users: Users) -> Snapshot:
        kept = self.events.take(np.flatnonzero(np.isin(self.events.user, users)))
        user_ids = tuple(self.user_ids[user] for user in users)
        return replace(self, events=replace(kept, user=np.searchsorted(users, kept.user), user_ids=user_ids))

    def compacted(self) -> Snapshot:
        return self

    @cached_property
    def tallies(self) -> Tallies:
        return Tallies.of_sequences(self.events, self.run.vocabulary)

    def block(self, users: Users) -> Block:
        last = np.searchsorted(self.events.user, users, side="right") - 1
        return Block(users, Histories.in_data(self.events, last), self.events.sequences.durations(last))

    def windows(self) -> Windows:
        data = self.events
        start = np.array(data.origin)
        end = start + data.sequences.durations(np.arange(len(start)))
        return Windows(data, rank_in_run(run_starts(data.user)), start, end, np.zeros(len(start), bool))

    def activity(self) -> Activity:
        user, sequences = self.events.user, self.events.sequences
        every = np.arange(len(user))
        return Activity(
            np.bincount(user, sequences.lengths(every)), np.bincount(user, sequences.durations(every))
        )


class LogSnapshot(Snapshot):
    """What the two snapshots of a flat log have in common: one clock for all users."""

    events: EventLog

    @property
    def log(self) -> EventLog:
        return self.events

    @property
    def now(self) -> Any:
        table = pa.table({"now": self.clock.column(np.array([self.log.now]))})
        return to_frame(table)["now"].tolist()[0]

    @property
    def open_users(self) -> Users:
        return np.flatnonzero(np.isinf(self.log.last_stamp))

    def select(self, users: Users) -> Self:
        return replace(
            self, events=self.log.select(users), forgotten=self.forgotten and self.forgotten.take(users)
        )

    def _holding_only(self, kept: EventLog) -> Self:
        """Forget the other events, but for their tallies."""
        return replace(self, events=kept, forgotten=self.tallies - Tallies.of(kept, self.run.vocabulary))

    def windows(self) -> Windows:
        log = self.log
        self.run.model.require_calendar_until(log.now)
        data = windows_of(log)
        is_first = run_starts(data.user)
        forgotten = (log.oldest - log.entry_window).clip(min=0)
        number = forgotten[data.user] + rank_in_run(is_first)

        # Each end is copied from the next start, so that the two agree to the last digit.
        start = np.array(data.origin)
        end = np.where(np.roll(is_first, -1), log.now, np.roll(start, -1))
        entering = log.opens_at_first_event
        start[np.flatnonzero(is_first)[entering]] = log.first_stamp[entering]
        final_stamp = log.last_stamp[data.user]
        end = np.minimum(end, final_stamp + log.tick)
        return Windows(data, number, start, end, start > final_stamp + log.lead + ROUNDING * log.window)

    def _parse_duration(self, given: Any, name: str) -> float:
        return self.clock.duration(given, name)

    def waits(self, step: float, counts: Int[np.ndarray, " waits"]) -> Float[np.ndarray, " waits"]:
        return self.clock.waits(self.log.now, step, counts)

    def segments(self, horizon: Any) -> Float[np.ndarray, " segments"]:
        self.run.model.require_calendar_until(self.log.now + self.duration(horizon))
        return super().segments(horizon)

    def time_column(self, times: Float[np.ndarray, " rows"], horizon: Any) -> pa.Array:
        return self.clock.column(self.log.rounded_to_ticks(times, self.log.now + self.duration(horizon)))


class WindowSnapshot(LogSnapshot):
    """A windowed model starts afresh in each window from the earlier ones, so it keeps their events."""

    def compacted(self) -> Snapshot:
        references = self.run.config.data.max_references if self.run.model.personalised else 0
        return self._holding_only(self.log.last_windows(references + 1))

    @cached_property
    def _data(self) -> EventData:
        """The windows, in the run's own marks, so that simulated windows can be appended to them."""
        data = windows_of(self.log)
        vocabulary = self.run.vocabulary
        marks = vocabulary.columns(data.sequences.labels)[data.sequences.marks]
        return replace(data, sequences=replace(data.sequences, marks=marks, labels=vocabulary.labels))

    def block(self, users: Users) -> Block:
        counts = self.log.window_counts[users]
        theirs = self._data.take(ranges(np.searchsorted(self._data.user, users), counts))
        current = np.cumsum(counts) - 1
        return Block(users, Histories.in_data(theirs, current), np.full(len(users), self.log.now))

    def activity(self) -> Activity:
        log = self.log
        held = log.window_counts * log.window - log.time_left_in_window
        return Activity(_event_counts(log).astype(float), np.minimum(log.now - log.first_stamp, held))

    def for_embedding(self) -> Snapshot:
        """The encoder reads whole windows, so move the grid to make the current one end now."""
        return replace(self, events=self.log.with_windows_ending_now(self.run.config.data.max_references))

    def segments(self, horizon: Any) -> Float[np.ndarray, " segments"]:
        """The horizon is cut where windows end. If one ends now, the first segment is empty."""
        [length] = super().segments(horizon)
        window = self.run.model.window
        if length > MAX_SEGMENTS * window:
            raise InputError(
                f"The horizon {horizon} spans over {MAX_SEGMENTS:,} of the run's windows: give a shorter "
                "one, or train with a longer data.window or the stream decoder."
            )
        boundaries = np.arange(self.log.time_left_in_window, length * (1 - ROUNDING), window)
        return np.diff([0.0, *boundaries, length])

    def time_per_path(self, horizon: Any) -> float:
        """Each path also completes its own copy of the current window."""
        return self.duration(horizon) + self.run.model.window


@dataclass(frozen=True, eq=False, repr=False)
class StreamSnapshot(LogSnapshot):
    """A stream carries one state through each user's life. The log holds the events that follow it."""

    stored: StoredStates

    def select(self, users: Users) -> Self:
        return replace(super().select(users), stored=self.stored.take(users))

    def _with_room(self, positions: Users, count: int) -> Snapshot:
        if count == len(positions):
            return self
        return replace(self, stored=StoredStates.fresh(self.run, count).replaced(positions, [self.stored]))

    def known_events(self) -> UsersAndStamps:
        """Those that it holds, and the last that each state has read."""
        has_read = np.flatnonzero(self.stored.event_counts() > 0)
        return UsersAndStamps(
            np.append(has_read, self.log.user), np.append(self.stored.made[has_read], self.log.stamp)
        )

    @cached_property
    def _sequences(self) -> Sequences:
        """One sequence for each user, from the instant of their stored state until now."""
        self.run.model.require_calendar_until(self.log.now)
        return sequences_of(self.log, since=self.stored.made)

    def compacted(self) -> Snapshot:
        """Read the events into the states, except those of the current tick.

        Events that share a tick are spread evenly within it, so one more in that tick would change their
        times.
        """
        pending = self.log.pending()
        counts = _event_counts(self.log) - _event_counts(pending)
        stored = self.stored.advanced(self.run, self._sequences, counts, self.log.now)
        return replace(self._holding_only(pending), stored=stored)

    def block(self, users: Users) -> Block:
        histories = self.stored.histories(self.run, self._sequences, users)
        return Block(users, histories, np.full(len(users), self.log.now))

    def activity(self) -> Activity:
        log = self.log
        return Activity(self.stored.event_counts() + _event_counts(log), log.now - log.first_stamp)

    def windows(self) -> Windows:
        """Each user's first window is stretched back to the instant of their stored state."""
        windows = super().windows()
        data = windows.data
        resumed = ~np.isnan(self.stored.made) & ~self.log.opens_at_first_event
        first = np.flatnonzero(run_starts(data.user))[resumed]
        sequences = data.sequences.opened_earlier(first, data.origin[first] - self.stored.made[resumed])
        return windows._replace(
            data=replace(data, sequences=sequences),
            carried=lambda index: self.stored.states(self.run, data.user[index]),
        )


def snapshot_of(run: Trained, events: EventLog | EventData, stored: StoredStates | None = None) -> Snapshot:
    """The kind of snapshot that suits the events and the model. By default a stream's states are fresh."""
    if isinstance(events, EventData):
        return ReadyMadeSnapshot(run, events)
    if run.model.windowed:
        return WindowSnapshot(run, events)
    return StreamSnapshot(run, events, stored or StoredStates.fresh(run, len(events.user_ids)))


def read_snapshot(run: Trained, source: Any, now: Any, reading: dict[str, Any]) -> Snapshot:
    """The users of a file or a frame at `now`. The snapshot holds all their events until it is compacted."""
    run = with_calendar(run, source, reading)
    events = read(run, source, reading, now)
    if isinstance(events, EventLog):
        check = SilenceCheck(run, events, Visits.of(events), partial(locate, run, source, reading))
        check.for_table(now_is_given=now is not None or events.config.end is not None)
    return snapshot_of(run, events)


def _event_counts(log: EventLog) -> Int[np.ndarray, " users"]:
    return np.bincount(log.user, minlength=len(log.user_ids))
