"""The events of a flat log that are still needed, from which its latest windows are cut."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.clock import DAY, Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import Table, renumbered, rows_of, stacked
from tpp_jax.events.endings import AFTER_THE_END
from tpp_jax.events.entry import from_first_event, require_room, with_quiet_windows
from tpp_jax.events.grid import Grid, Steps, boundary_before
from tpp_jax.events.labels import in_label_order
from tpp_jax.events.report import Report
from tpp_jax.events.rows import Rows
from tpp_jax.events.sequences import ranges
from tpp_jax.events.ticks import anchor_among, point_before, tick_lengths
from tpp_jax.events.ties import run_starts
from tpp_jax.events.windows import cut_on_grid

ROUNDING = 1e-9  # a share of a window or of a tick that is no time at all

Users = Int[np.ndarray, " users"]


@dataclass(frozen=True, eq=False, repr=False)
class EventLog:
    """Events as the file wrote them, by user and then time, on a grid of windows that opens at `start`.

    They are spread over their ticks and cut anew whenever `now` moves, so a log gives the same windows
    whether it came whole or in pieces. Times are on the log's clock.
    """

    user_ids: tuple[str, ...]
    labels: tuple[str, ...]
    user: Int[np.ndarray, " events"]
    stamp: Float[np.ndarray, " events"]
    mark: Int[np.ndarray, " events"]
    first_stamp: Float[np.ndarray, " users"]  # of each user's first event ever
    oldest: Users  # the number on the grid of each user's first window that has not been forgotten
    start: float
    now: float
    window: float
    tick: float
    clock: Clock
    config: DataConfig  # the run's
    report: Report  # of the file that was read last
    details: Table | None
    last_stamp: Float[np.ndarray, " users"]  # of each user's final mark, or infinite while they have none
    anchor: float | None = None  # a point of the lattice that the stamps lie on, by default `start`

    @cached_property
    def _steps(self) -> Steps:
        return Steps.of(
            np.append(self.first_stamp, self.stamp) if self.user_ids else np.array([self.now]), self.clock
        )

    def _in_steps(self, stamps: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        return np.rint(stamps * DAY) if self.clock.dated else np.array(self._steps.of_stamps(stamps))

    @cached_property
    def _grid(self) -> Grid:
        steps = self._steps
        start, end = (np.full(3, steps(time)) for time in (self.start, self.now))
        grid = Grid(steps.scale, steps(self.tick), steps(self.window), start, end, self.clock)
        if grid.windows[0] > limits.MAX_WINDOWS:
            raise InputError(
                f"From {self.clock.spell_instant(self.start)} to {self.clock.spell_instant(self.now)} are "
                f"over {limits.MAX_WINDOWS:,} of the run's windows: check `now` and the file's first time."
            )
        return grid

    @property
    def current_window(self) -> int:
        """The number of the window that holds now, or that ends there."""
        return int(self._grid.windows[0]) - 1

    @property
    def time_left_in_window(self) -> float:
        """The time until the current window ends."""
        grid = self._grid
        left = float(grid.start[0] + grid.windows[0] * grid.window - grid.end[0]) / grid.scale
        return left if left > ROUNDING * self.window else 0.0

    @property
    def lead(self) -> float:
        """How long before its window an event's stamp may be."""
        return self._grid.lead / self._grid.scale

    def with_anchor(self) -> "EventLog":
        """With the lattice that these stamps show, which stays when they are forgotten."""
        stamps = self._in_steps(np.append(self.stamp, self.first_stamp))
        anchor = anchor_among(stamps, self._steps(self.tick), self.clock, 0.5)
        return replace(self, anchor=self.start if anchor is None else anchor / self._steps.scale)

    def rounded_to_ticks(self, times: Float[np.ndarray, " n"], end: float) -> Float[np.ndarray, " n"]:
        """The stamps that the log would give to events at these spread times, between now and `end`.

        An event in the tick that holds now takes the next point, since the last is past. If no point lies
        before `end`, the times stay as they are.
        """
        steps, clock = self._steps, self.clock
        tick, anchor = steps(self.tick), steps(self.start if self.anchor is None else self.anchor)
        if not tick:
            return times
        first = point_before(np.array([steps(self.now)]), anchor, tick, clock)
        if first[0] < steps(self.now) - ROUNDING * tick:
            first = point_before(first + 1.5 * tick, anchor, tick, clock)
        if first[0] >= steps(end):
            return times
        # A time that rounding has put at the very end belongs to the tick before it.
        inside = np.minimum(np.nan_to_num(times, nan=self.now) * steps.scale, steps(end) - 1e-6 * tick)
        points = np.maximum(point_before(inside, anchor, tick, clock), first) / steps.scale
        return np.where(np.isnan(times), np.nan, np.maximum(points, self.now))

    def _window_of(self, stamps: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return self._grid.locate(self._in_steps(stamps), np.zeros(len(stamps), int))[0]

    @cached_property
    def entry_window(self) -> Users:
        """The number of each user's very first window."""
        return self._window_of(self.first_stamp).clip(min=0) * (self.config.entry != "start")

    @cached_property
    def opens_at_first_event(self) -> Bool[np.ndarray, " users"]:
        """Who is watched from a first event that is still among these."""
        found = np.zeros(len(self.user_ids), bool)
        found[self.user[self.stamp == self.first_stamp[self.user]]] = self.config.entry == "first_event"
        return found

    @cached_property
    def window_counts(self) -> Users:
        """How many windows each user has."""
        return self.current_window + 1 - np.maximum(self.entry_window, self.oldest)

    def windows(self) -> EventData:
        """Every user's windows up to now, under the rule of entry."""
        grid, files = self._grid, np.zeros(len(self.user), np.int8)
        config, report = replace(self.config, min_events=0), replace(self.report, dropped={}, ties=0)
        events = self.user, files, self._in_steps(self.stamp), self.mark.copy()
        log = Rows(*events, self.user_ids, self.labels, self.clock, config, report, self.details)
        data = cut_on_grid(log, grid, self._in_steps(self.first_stamp))
        require_room(int(self.window_counts.sum()), data)
        missing = self.window_counts - np.bincount(data.user, minlength=len(self.user_ids))
        number, user = (
            ranges(self.current_window + 1 - self.window_counts, missing),
            np.repeat(np.arange(len(missing)), missing),
        )
        origin, length = (
            (grid.start[0] + number * grid.window) / grid.scale,
            grid.length(number, 0 * user) / grid.scale,
        )
        data = with_quiet_windows(data, user, 0 * user, origin, length)
        return from_first_event(data, run_starts(data.user) & self.opens_at_first_event[data.user])

    def before(self, now: float) -> "EventLog":
        """What was known at an earlier instant, of a log of which nothing has been forgotten."""
        early, report = self.stamp < now, replace(self.report, dropped=dict(self.report.dropped))
        kept = self._keeping(early).select(np.flatnonzero(self.first_stamp < now))
        report.drop("events at or after data.end", (~early).sum())
        report.drop("users left with no sequence", len(self.user_ids) - len(kept.user_ids))
        return replace(
            kept, now=now, report=report, last_stamp=np.where(kept.last_stamp < now, kept.last_stamp, np.inf)
        )

    def with_windows_ending_now(self, count: int) -> "EventLog":
        """The last `count` windows of another grid, whose last whole window ends now."""
        # A little past the end, so that rounding cannot leave a sliver of one more window.
        opened = self.start if self.config.entry == "start" else float(self.first_stamp.min())
        start = boundary_before(opened, self.now + 1e-6 * self.window, self.window, self.clock)
        return replace(self, start=start, oldest=0 * self.oldest).last_windows(count)

    def last_windows(self, count: int) -> "EventLog":
        """Forget all that came before the last `count` windows."""
        oldest = np.maximum(self.oldest, self.current_window + 1 - count)
        return replace(self._keeping(self._window_of(self.stamp) >= oldest[self.user]), oldest=oldest)

    def pending(self) -> "EventLog":
        """Forget all but the events whose spread time or order may change when `now` moves on.

        Those are in the current window: the events whose tick is not over, and any whose ticks overlap them.
        """
        last = np.append(run_starts(self.user)[1:], True)[: len(self.user)]
        grid, stamp = self._grid, self._in_steps(self.stamp)
        room = np.where(last, grid.end[0], np.roll(stamp, -1)) - stamp
        over = room >= tick_lengths(stamp, grid.tick, self.clock) * (1 - ROUNDING)
        closes = over | (self._window_of(self.stamp) < self.current_window)
        latest = np.full(len(self.user_ids), -1)
        np.maximum.at(latest, self.user[closes], np.flatnonzero(closes))
        return self._keeping(np.arange(len(self.user)) > latest[self.user]).last_windows(1)

    def select(self, users: Users) -> "EventLog":
        """Only the users with these sorted numbers."""
        kept, names = self._keeping(np.isin(self.user, users)), tuple(self.user_ids[user] for user in users)
        user = np.searchsorted(users, kept.user).astype(np.int32)
        of_users = {name: getattr(self, name)[users] for name in ("first_stamp", "last_stamp", "oldest")}
        return replace(kept, user_ids=names, user=user, **of_users)

    def followed_by(self, new: "EventLog") -> tuple["EventLog", Users]:
        """These events and later ones, up to the later `now`; and the new numbers of these users."""
        user_ids, (known, coming) = _united(self.user_ids, new.user_ids)
        last_stamp = np.full(len(user_ids), np.inf)
        last_stamp[known] = self.last_stamp
        if (too_late := np.isfinite(last_stamp[coming[new.user]])).any():
            new.report.drop(AFTER_THE_END, too_late.sum())
            new = new._keeping(~too_late)
        last_stamp[coming] = np.minimum(last_stamp[coming], new.last_stamp)
        labels, (old_marks, new_marks) = _united(self.labels, new.labels)
        first_stamp, oldest = np.empty(len(user_ids)), np.zeros(len(user_ids), int)
        first_stamp[coming] = new.first_stamp
        first_stamp[known], oldest[known] = self.first_stamp, self.oldest
        user = np.append(known[self.user], coming[new.user])
        order = np.argsort(user, kind="stable")
        stamp, mark = np.append(self.stamp, new.stamp), np.append(old_marks[self.mark], new_marks[new.mark])
        joined = replace(
            self, user_ids=user_ids, first_stamp=first_stamp, oldest=oldest, now=new.now, report=new.report
        )
        joined = replace(
            joined, last_stamp=last_stamp, details=rows_of(stacked(self.details, new.details), order)
        )
        return replace(joined, labels=labels, user=user[order], stamp=stamp[order], mark=mark[order]), known

    def _keeping(self, kept: Bool[np.ndarray, " events"]) -> "EventLog":
        details = rows_of(self.details, kept)
        mark, labels = renumbered(self.mark[kept], self.labels, details)
        return replace(
            self, labels=labels, user=self.user[kept], stamp=self.stamp[kept], mark=mark, details=details
        )

    # The former names, until the tables use the new ones.
    current = property(lambda self: self.current_window)
    left = property(lambda self: self.time_left_in_window)
    anchored = property(lambda self: self.with_anchor)
    on_lattice = property(lambda self: self.rounded_to_ticks)
    entered = property(lambda self: self.entry_window)
    entering = property(lambda self: self.opens_at_first_event)
    counts = property(lambda self: self.window_counts)
    ending_now = property(lambda self: self.with_windows_ending_now)
    unsettled = property(lambda self: self.pending)


def _united(*names: tuple[str, ...]) -> tuple[tuple[str, ...], list[Int[np.ndarray, " names"]]]:
    """All the names in the order of one file that held them, and the new number of each."""
    everyone = set().union(*names)
    united = next((given for given in names if len(given) == len(everyone)), None)
    united = in_label_order(everyone) if united is None else united
    number = {name: position for position, name in enumerate(united)}
    return united, [np.array([number[name] for name in given], np.int32) for given in names]
