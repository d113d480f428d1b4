"""A flat log: each user's events, uncut, and the span over which they were observed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.clock import Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import Table, renumbered, rows_of, stacked
from tpp_jax.events.grid import ExactTimes, FixedPoint, Grid, boundary_before
from tpp_jax.events.labels import in_label_order
from tpp_jax.events.report import EVENTS_AFTER_END, EVENTS_AFTER_FINAL_MARK, USERS_AFTER_END, Report
from tpp_jax.events.segments import run_starts
from tpp_jax.events.ticks import find_anchor, point_before, tick_lengths

ROUNDING = 1e-9  # a share of a window or of a tick that is only a rounding error

PerUser = Int[np.ndarray, " users"]


@dataclass(frozen=True, eq=False, repr=False)
class EventLog:
    """The events from `start` until `now`, with their times as the file wrote them, which are called stamps.

    Events are sorted by user, stamp and mark. With `config.ties` set to `file_order`, those with one stamp
    keep the file's order instead. Times are in the model's unit, which is days since 1970 for dates.

    A model reads the log through `views`, which spread the events over their ticks anew each time. So a log
    gives the same sequences whether it came whole or in pieces. A log that is kept up to date may forget the
    events that a model has read for good, and `first_stamp`, `last_stamp` and `oldest` outlive them.
    """

    user_ids: tuple[str, ...]
    labels: tuple[str, ...]

    user: Int[np.ndarray, " events"]  # positions in `user_ids`
    stamp: Float[np.ndarray, " events"]
    mark: Int[np.ndarray, " events"]  # positions in `labels`
    details: Table | None  # a row for each event

    first_stamp: Float[np.ndarray, " users"]  # of each user's first event ever
    last_stamp: Float[np.ndarray, " users"]  # of each user's final mark, or infinite while they have none
    oldest: PerUser  # each user's windows with a lower number are forgotten

    start: float  # where window 0 opens
    now: float
    window: float  # the length of a window
    tick: float  # the resolution of the stamps; see `ticks`
    clock: Clock
    config: DataConfig
    report: Report  # of the file that was read last
    anchor: float | None = None  # a point of the lattice that the stamps lie on; by default `start`

    # The grid of windows.

    @cached_property
    def fixed_point(self) -> FixedPoint:
        """The scaling that makes the stamps whole numbers."""
        stamps = np.append(self.first_stamp, self.stamp) if self.user_ids else np.array([self.now])
        return FixedPoint.fitting(stamps, self.clock)

    @cached_property
    def _grid(self) -> Grid:
        fixed = self.fixed_point
        tick, window, start, end = map(fixed.of, (self.tick, self.window, self.start, self.now))
        grid = Grid(fixed.scale, tick, window, start, end, self.clock)
        if grid.num_windows > limits.MAX_WINDOWS:
            raise InputError(
                f"From {self.clock.spell_instant(self.start)} to {self.clock.spell_instant(self.now)} are "
                f"over {limits.MAX_WINDOWS:,} of the run's windows: check `now` and the file's first time."
            )
        return grid

    def exact_times(self) -> ExactTimes:
        """The grid and the stamps in fixed point, in which no rounding moves an event to another window."""
        fixed = self.fixed_point
        return ExactTimes(self._grid, fixed.of_stamps(self.stamp), fixed.of_stamps(self.first_stamp))

    def _window_of(self, stamps: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return self._grid.window_of(self.fixed_point.of_stamps(stamps))

    @property
    def current_window(self) -> int:
        """The number of the window that holds `now`, or that ends there."""
        return self._grid.num_windows - 1

    @property
    def time_left_in_window(self) -> float:
        """The time from `now` until the current window ends."""
        grid = self._grid
        left = (grid.start + grid.num_windows * grid.window - grid.end) / grid.scale
        return left if left > ROUNDING * self.window else 0.0

    @property
    def lead(self) -> float:
        """How long before its window a stamp may lie. It is 0 unless the tick is in months."""
        return self._grid.lead / self._grid.scale

    @cached_property
    def entry_window(self) -> PerUser:
        """The number of the window in which each user's observation began."""
        if self.config.entry == "start":
            return np.zeros(len(self.user_ids), np.int64)
        return self._window_of(self.first_stamp)

    @cached_property
    def first_window(self) -> PerUser:
        """The number of each user's first window that is not forgotten."""
        return np.maximum(self.entry_window, self.oldest)

    @cached_property
    def window_counts(self) -> PerUser:
        """How many windows each user has, up to and with the current one."""
        return self.current_window + 1 - self.first_window

    @cached_property
    def opens_at_first_event(self) -> Bool[np.ndarray, " users"]:
        """The users who are observed from their first event, where the log has not forgotten that event."""
        opens = np.zeros(len(self.user_ids), bool)
        if self.config.entry == "first_event":
            opens[self.user[self.stamp == self.first_stamp[self.user]]] = True
        return opens

    def with_windows_ending_now(self, count: int) -> "EventLog":
        """The last `count` windows of a shifted grid, whose last window is whole and ends at `now`."""
        earliest = self.start if self.config.entry == "start" else float(self.first_stamp.min())
        # A boundary just after `now`, so that rounding cannot leave a sliver of one more window.
        boundary = self.now + 1e-6 * self.window
        start = boundary_before(earliest, boundary, self.window, self.clock)
        return replace(self, start=start, oldest=np.zeros_like(self.oldest)).last_windows(count)

    # The lattice of the stamps.

    def with_anchor(self) -> "EventLog":
        """Record the lattice that most stamps lie on, so that it is still known when they are forgotten."""
        fixed = self.fixed_point
        stamps = fixed.of_stamps(np.append(self.stamp, self.first_stamp))
        anchor = find_anchor(stamps, fixed.of(self.tick), self.clock, share=0.5)
        return replace(self, anchor=self.start if anchor is None else anchor / fixed.scale)

    def start_of_tick(self, time: float) -> float:
        """The last point of the lattice at or before a time, whose stamp stands for that time too."""
        fixed = self.fixed_point
        if not self.tick:
            return time
        anchor = fixed.of(self.start if self.anchor is None else self.anchor)
        [point] = point_before(np.array([fixed.of(time)]), anchor, fixed.of(self.tick), self.clock)
        return float(point / fixed.scale)

    def rounded_to_ticks(self, times: Float[np.ndarray, " n"], end: float) -> Float[np.ndarray, " n"]:
        """The stamps that the log would give to future events at these times, which lie before `end`.

        A time is rounded down to the lattice, but never to before `now`: one in the tick that holds `now`
        takes the next point. If no point lies between `now` and `end`, the times stay as they are.
        """
        fixed = self.fixed_point
        tick = fixed.of(self.tick)
        if not tick:
            return times
        anchor = fixed.of(self.start if self.anchor is None else self.anchor)
        now = fixed.of(self.now)
        first_point = point_before(np.array([now]), anchor, tick, self.clock)
        if first_point[0] < now - ROUNDING * tick:
            # Ticks vary in length, but one and a half of them always end within the next.
            first_point = point_before(first_point + 1.5 * tick, anchor, tick, self.clock)
        if first_point[0] >= fixed.of(end):
            return times
        # A time that rounding has put at the very end belongs to the tick before it.
        inside = np.minimum(np.nan_to_num(times, nan=self.now) * fixed.scale, fixed.of(end) - 1e-6 * tick)
        points = np.maximum(point_before(inside, anchor, tick, self.clock), first_point) / fixed.scale
        return np.where(np.isnan(times), np.nan, np.maximum(points, self.now))

    # Parts of a log, and logs joined.

    def select(self, users: Int[np.ndarray, " chosen"]) -> "EventLog":
        """Only the users at these sorted positions."""
        kept = self._keeping(np.isin(self.user, users))
        return replace(
            kept,
            user_ids=tuple(self.user_ids[user] for user in users),
            user=np.searchsorted(users, kept.user).astype(np.int32),
            first_stamp=self.first_stamp[users],
            last_stamp=self.last_stamp[users],
            oldest=self.oldest[users],
        )

    def before(self, now: float) -> "EventLog":
        """The log as it was known at another `now`. It must not have forgotten any events from then on."""
        is_known = self.stamp < now
        known = self._keeping(is_known).select(np.flatnonzero(self.first_stamp < now))
        report = replace(self.report, dropped=dict(self.report.dropped))
        report.drop(EVENTS_AFTER_END, (~is_known).sum())
        report.drop(USERS_AFTER_END, len(self.user_ids) - len(known.user_ids))
        last_stamp = np.where(known.last_stamp < now, known.last_stamp, np.inf)
        return replace(known, now=now, last_stamp=last_stamp, report=report)

    def since(self, time: float) -> "EventLog":
        """Only the events from this time on, which are those that `before` leaves out. All users stay."""
        return self._keeping(self.stamp >= time)

    def last_windows(self, count: int) -> "EventLog":
        """Forget all that came before the last `count` windows."""
        oldest = np.maximum(self.oldest, self.current_window + 1 - count)
        return replace(self._keeping(self._window_of(self.stamp) >= oldest[self.user]), oldest=oldest)

    def pending(self) -> "EventLog":
        """Forget all events but those whose spread time or order may still change when `now` moves on.

        An event is settled if its window is over, or if its tick ends before the user's next stamp and
        before `now`. So are all the user's earlier events, and the rest are pending.
        """
        grid, stamp, _ = self.exact_times()
        is_users_last = np.roll(run_starts(self.user), -1)
        time_to_next = np.where(is_users_last, grid.end, np.roll(stamp, -1)) - stamp
        tick_is_over = time_to_next >= tick_lengths(stamp, grid.tick, self.clock) * (1 - ROUNDING)
        settled = np.flatnonzero(tick_is_over | (grid.window_of(stamp) < self.current_window))
        last_settled = np.full(len(self.user_ids), -1)
        np.maximum.at(last_settled, self.user[settled], settled)
        return self._keeping(np.arange(len(stamp)) > last_settled[self.user]).last_windows(1)

    def followed_by(self, new: "EventLog") -> tuple["EventLog", PerUser]:
        """Join a later log to this one. Its events of users who have had a final mark are dropped.

        Returns:
            The joined log, which ends at `new.now`, and the positions in it of this log's users.
        """
        user_ids, old_users, new_users = _united(self.user_ids, new.user_ids)
        first_stamp = np.empty(len(user_ids))
        first_stamp[new_users] = new.first_stamp
        first_stamp[old_users] = self.first_stamp
        oldest = np.zeros(len(user_ids), int)
        oldest[old_users] = self.oldest
        last_stamp = np.full(len(user_ids), np.inf)
        last_stamp[old_users] = self.last_stamp

        after_final_mark = np.isfinite(last_stamp[new_users[new.user]])
        if after_final_mark.any():
            new.report.drop(EVENTS_AFTER_FINAL_MARK, after_final_mark.sum())
            new = new._keeping(~after_final_mark)
        last_stamp[new_users] = np.minimum(last_stamp[new_users], new.last_stamp)

        labels, old_marks, new_marks = _united(self.labels, new.labels)
        user = np.append(old_users[self.user], new_users[new.user])
        order = np.argsort(user, kind="stable")
        # Rows that come late may precede the first window, but only while this log has no events.
        start = self.start
        if not self.user_ids and len(new.stamp) and new.stamp.min() < start:
            start = boundary_before(float(new.stamp.min()), start, self.window, self.clock)
        joined = replace(
            self,
            start=start,
            user_ids=user_ids,
            labels=labels,
            user=user[order],
            stamp=np.append(self.stamp, new.stamp)[order],
            mark=np.append(old_marks[self.mark], new_marks[new.mark])[order],
            details=rows_of(stacked(self.details, new.details), order),
            first_stamp=first_stamp,
            last_stamp=last_stamp,
            oldest=oldest,
            now=new.now,
            report=new.report,
        )
        return joined, old_users

    def _keeping(self, kept: Bool[np.ndarray, " events"]) -> "EventLog":
        """Only some events, and only the labels that they use. All users stay."""
        details = rows_of(self.details, kept)
        mark, labels = renumbered(self.mark[kept], self.labels, details)
        return replace(
            self, labels=labels, user=self.user[kept], stamp=self.stamp[kept], mark=mark, details=details
        )


def _united(
    old: tuple[str, ...], new: tuple[str, ...]
) -> tuple[tuple[str, ...], Int[np.ndarray, " old"], Int[np.ndarray, " new"]]:
    """All names, in the order that one file with them all would give, and where the old and the new are."""
    names = {*old, *new}
    longer = max(old, new, key=len)
    # In most updates one of the two has all the names already, and then nothing needs sorting.
    united = longer if len(longer) == len(names) else in_label_order(names)
    position = {name: index for index, name in enumerate(united)}
    old_positions = np.array([position[name] for name in old], np.int32)
    new_positions = np.array([position[name] for name in new], np.int32)
    return united, old_positions, new_positions
