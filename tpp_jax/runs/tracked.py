"""A snapshot with all that is needed to keep it up to date, night after night."""

import os
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tpp_jax.errors import InputError, warn
from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import codes_among
from tpp_jax.events.log import EventLog
from tpp_jax.events.silences import UsersAndStamps, Visits
from tpp_jax.inference.trained import Trained
from tpp_jax.io.detail_columns import DetailColumns
from tpp_jax.io.side_tables import read_users
from tpp_jax.models.calendar import Dates
from tpp_jax.runs import reading
from tpp_jax.runs.parts import EVERYONE, Part
from tpp_jax.runs.recent_rows import RecentRows, lateness_of
from tpp_jax.runs.side_table_changes import calendar_change, require_same_users, with_user_values
from tpp_jax.runs.side_tables import (
    absolute_path,
    is_present,
    latest_side_table,
    require_present,
    with_calendar,
)
from tpp_jax.runs.silence_check import SilenceCheck
from tpp_jax.runs.snapshots import Snapshot, Users, snapshot_of

ID_BYTES = 8  # of each entry in a lineage

Settings = dict[str, Any]


def new_id() -> bytes:
    return os.urandom(ID_BYTES)


class _Extended(NamedTuple):
    """States that hold a file's events, but have not yet been checked for silences, nor read the events."""

    tracked: "Tracked"
    check: SilenceCheck
    has_new_events: bool


@dataclass(frozen=True, eq=False)
class Tracked:
    """What the public `States` wraps, and what a states file holds."""

    snapshot: Snapshot  # With `recent`, it holds every event since `recent.since`.
    recent: RecentRows | None = None  # None without a lateness
    visits: Visits | None = None  # None for a selection, ready-made sequences, and files of format 1
    checked_until: float | None = None  # silences before this were accepted; by default `now`
    calendar: Dates | None = None  # the calendar table that the states have read, if that is known
    lineage: bytes = field(default_factory=new_id)  # the ids of all the states that led here, and its own
    # The users whom the snapshot holds. `recent` and `visits` are still of everyone, for the checks.
    part: Part = EVERYONE

    @classmethod
    def of(
        cls,
        run: Trained,
        source: Any,
        now: Any,
        settings: Settings,
        lateness: Any,
        allow_silence: bool,
        part: Part = EVERYONE,
    ) -> "Tracked":
        """Read a whole log."""
        run = with_calendar(run, source, settings)
        if lateness is None:
            events, recent = reading.read(run, source, settings, now), None
        else:
            events, recent = reading.read_keeping_rows(run, source, settings, now, lateness)
        if isinstance(events, EventData):
            return cls(snapshot_of(run, events))
        config = replace(events.config, users_path=absolute_path(events.config.users_path))
        log, visits = replace(events, config=config), Visits.of(events)
        check = SilenceCheck(run, log, visits, partial(reading.locate, run, source, settings))
        tracked = cls(part.of(snapshot_of(run, log)), recent, visits, part=part)
        return tracked._checked(check, True, allow_silence)._settled()

    def updated(
        self, source: Any, now: Any, settings: Settings, lateness: Any, allow_silence: bool
    ) -> "Tracked":
        """Read more events. Without a source, the user says that time has passed in silence."""
        tracked = self._with_side_tables(source, settings)
        if change := calendar_change(tracked.snapshot, self.calendar):
            raise _changed_calendar(change)
        if lateness is not None:
            log = self.snapshot.log
            length = lateness_of(lateness, log.clock)
            recent = replace(tracked.recent or RecentRows(length, log.now), lateness=length)
            tracked = replace(tracked, recent=recent)
        tracked, check, has_new_events = tracked._extended(source, now, settings)
        tracked = tracked._checked(check, has_new_events, allow_silence or source is None)
        return replace(tracked._settled(), lineage=self.lineage + new_id())

    def for_table(self, source: Any, now: Any, settings: Settings) -> Snapshot:
        """The snapshot at `now`. It still holds the events of `source`, if there is one."""
        tracked = self._with_side_tables(source, settings)
        if change := calendar_change(tracked.snapshot, self.calendar):
            if settings.get("calendar_path") is None:
                raise _changed_calendar(change)
            # To ask what another plan would bring is no mistake.
            warn(f"{change} The states keep what they read, so the whole log would give other answers.")
        if source is None and now is None:
            return tracked.snapshot
        tracked, check, _ = tracked._extended(source, now, settings)
        check.for_table(now_is_given=now is not None or settings.get("end") is not None)
        return tracked.snapshot

    def select(self, users: Users) -> "Tracked":
        """A selection starts a lineage of its own, so that it cannot replace the states of everyone."""
        snapshot = self.snapshot.select(users)
        return Tracked(
            snapshot, self.recent and self.recent.of_users(snapshot.user_ids), calendar=self.calendar
        )

    def for_part(self, part: Part) -> "Tracked":
        """States of everyone, or already of this part, from which updates keep only this part's users."""
        if part in (self.part, EVERYONE):
            return self
        if self.part != EVERYONE:
            raise InputError("These states are one part of a folder: give the whole folder.")
        return replace(self, part=part)

    def descends_from(self, lineage: bytes) -> bool:
        """Whether these states are those with that lineage, or came from them by updates."""
        return self.lineage.startswith(lineage)

    def _extended(self, source: Any, now: Any, settings: Settings) -> _Extended:
        run, old = self.snapshot.run, self.snapshot.log
        settings = reading.settings_after(run, old, source, settings)
        if self.recent is None or source is None:
            new = reading.read_after(run, old, source, settings, now)
            recent, fresh = self.recent, UsersAndStamps(new.user, new.stamp)
            snapshot = self.snapshot.followed_by(new)
        else:
            new, recent, fresh = reading.read_late(run, old, self.recent, source, settings, now)
            snapshot = self.snapshot.before(self.recent.since).followed_by(new)

        # Without a record, each user's last event still shows how many were active of late.
        visits = self.visits or Visits.none(old).adding(self.snapshot.known_events())
        visits = visits.adding(fresh)
        since = old.now if self.checked_until is None else self.checked_until
        check = SilenceCheck(run, snapshot.log, visits, partial(reading.locate, run, source, settings), since)
        tracked = replace(self, snapshot=self.part.of(snapshot), recent=recent, visits=visits)
        return _Extended(tracked, check, has_new_events=len(fresh.stamp) > 0)

    def _checked(self, check: SilenceCheck, has_new_events: bool, allow_silence: bool) -> "Tracked":
        """Refuse an implausible silence, and record where the next night's check starts."""
        log = check.log
        # A silence that late rows may yet fill is judged again, even if it was noted.
        is_accepted = allow_silence or (check.for_states(has_new_events) and self.recent is None)
        until = (
            log.now
            if is_accepted
            else float(log.stamp.max(initial=-np.inf if check.since is None else check.since))
        )
        return replace(self, checked_until=until)

    def _settled(self) -> "Tracked":
        """Read into the states all the events that no late row can precede."""
        snapshot, log = self.snapshot, self.snapshot.log
        if self.recent is None or not self.recent.lateness:
            snapshot, recent = snapshot.compacted(), None
        else:
            snapshot.run.model.require_calendar_until(log.now)
            recent = self.recent.at_end_of(log)
            snapshot = snapshot.before(recent.since).compacted().followed_by(log.since(recent.since))
        calendar = snapshot.run.model.calendar
        return replace(
            self,
            snapshot=snapshot,
            recent=recent,
            visits=self.visits and self.visits.latest(),
            calendar=None if calendar is None else calendar.dates,
        )

    def _with_side_tables(self, source: Any, settings: Settings) -> "Tracked":
        """With the latest calendar table, and the latest users' table for the events that are still held."""
        snapshot = replace(self.snapshot, run=with_calendar(self.snapshot.run, source, settings))
        if isinstance(snapshot.events, EventData):
            return replace(self, snapshot=snapshot)
        log, recent = snapshot.log, self.recent
        if (given := _users_table(snapshot.run, log, source, settings)) is None:
            return replace(self, snapshot=snapshot)

        path = absolute_path(given)
        own = snapshot.run.config.data
        values = DetailColumns(own, read_users(path or given, own)).of_users(log.user_ids)
        if values:
            require_same_users(snapshot, values, path or "The users' table")
            log = replace(log, details=with_user_values(log.details, values, log.user))
        if recent is not None and recent.table is not None:
            user = codes_among(recent.table["user"], log.user_ids)
            # The recent rows of other parts' users are read only by the checks, so any values will do.
            recent = replace(recent, table=with_user_values(recent.table, values, user.clip(min=0)))
        if isinstance(source, EventData):
            path = absolute_path(source.config.users_path)
        log = replace(log, config=replace(log.config, users_path=path))
        return replace(self, snapshot=replace(snapshot, events=log), recent=recent)


def _users_table(run: Trained, log: EventLog, source: Any, settings: Settings) -> Any:
    """The path or frame of the users' table that applies, or None if there is none to compare with."""
    if not run.config.data.user_features:
        return None
    if isinstance(source, EventData):
        return source.side_tables.get("users_path")
    if "users_path" in settings:
        return settings["users_path"]
    path = log.config.users_path
    if source is None:  # No events are read, so the states serve on a machine that lacks the table.
        return path if path and is_present(path) else None
    return latest_side_table(run, "users_path") if path is None else require_present(path, "users_path")


def _changed_calendar(change: str) -> InputError:
    return InputError(f"{change} Track the log again, or give the earlier table as data.calendar_path.")
