"""What a table, `track` and `update` do about an implausible silence of all users: refuse it, or note it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tpp_jax.errors import InputError, warn
from tpp_jax.events.log import EventLog
from tpp_jax.events.silences import WEEK, Silence, Visits, implausible_silences
from tpp_jax.events.zones import MINUTES_A_DAY, local_minutes
from tpp_jax.inference.trained import Trained

LONG_WEEKEND = 3  # days that may be silent beside those which the calendar table closes

_IF_CLOSED = "If it was a real closure, give `allow_silence` (--allow_silence)."


@dataclass(frozen=True)
class SilenceCheck:
    """The silences of a log that has just been read, or that has just been added to states."""

    run: Trained
    log: EventLog
    visits: Visits  # with those of the events that the log has forgotten
    locate: Callable[[float], str]  # names the row that has a stamp
    since: float | None = None  # with earlier states: where the part that they accepted ends

    def for_table(self, now_is_given: bool) -> None:
        """A table changes nothing, so it takes any `now` that the user gives."""
        for silence in self._silences():
            if now_is_given or silence.has_precedent:
                self._note(silence)
            else:
                raise InputError(
                    f"{self._finding(silence)} Correct its time or add the missing events; or give `now`, "
                    "which may leave it out or in."
                )

    def for_states(self, has_new_events: bool) -> bool:
        """States cannot go back, so they take only a `now` that lies a little after some new events.

        Returns:
            Whether they end in a silence of which the user was told.
        """
        grace = max(self.log.window, WEEK if self.log.clock.dated else 0) if has_new_events else 0
        silences = self._silences()
        for silence in silences:
            is_open = not silence.visits_after
            if silence.has_precedent or (is_open and silence.end - silence.start <= grace):
                self._note(silence)
            elif is_open:
                raise InputError(f"{self._finding(silence)} Check the export and `now`. {_IF_CLOSED}")
            else:
                raise InputError(
                    f"{self._finding(silence)} If its time is wrong, correct it or give an earlier `now`. If "
                    f"nights are missing, apply them first. {_IF_CLOSED}"
                )
        return any(not silence.visits_after for silence in silences)

    def _silences(self) -> list[Silence]:
        if self.since is not None:
            found = implausible_silences(self.visits, self.log, self.since)
        else:  # A closure in the midst of a whole log is history, and does not move `now`.
            found = implausible_silences(self.visits, self.log)
            found = [silence for silence in found if silence.ends_in_strays or not silence.visits_after]
        return [silence for silence in found if not self._is_in_calendar(silence)]

    def _is_in_calendar(self, silence: Silence) -> bool:
        """Whether the calendar table gives its days a value, such as `holiday`, that has meant closed."""
        calendar = self.run.model.calendar
        if calendar is None or calendar.dates is None:
            return False
        visited = local_minutes(self.visits.times, calendar.timezone) // MINUTES_A_DAY
        last_before, first_after = (
            local_minutes(np.array([silence.start, silence.end]), calendar.timezone) // MINUTES_A_DAY
        )
        earlier_days = np.arange(visited[0], last_before + 1)
        silent_days = np.arange(last_before + 1, first_after)
        is_closed = np.zeros(len(silent_days), bool)
        for earlier, silent in zip(*map(calendar.dates.on, (earlier_days, silent_days)), strict=True):
            is_closed |= np.isin(silent, earlier) & ~np.isin(silent, earlier[np.isin(earlier_days, visited)])
        return bool(is_closed.any() and np.count_nonzero(~is_closed) <= LONG_WEEKEND)

    def _note(self, silence: Silence) -> None:
        precedent = " The log has had such closures before." if silence.has_precedent else ""
        warn(f"{self._span(silence)}{precedent} It counts as every user's silence, which lowers forecasts.")

    def _finding(self, silence: Silence) -> str:
        if not silence.visits_after:
            return self._span(silence)
        event = self._event_after(silence)
        user = self.log.user_ids[self.log.user[event]]
        row = self.locate(float(self.log.stamp[event]))
        return f"{self._span(silence)} The next event is in {row}, of user {user[:40]!r}."

    def _span(self, silence: Silence) -> str:
        log = self.log
        start = log.stamp.max(initial=silence.start, where=log.stamp < (silence.start + silence.end) / 2)
        end = log.stamp[self._event_after(silence)] if silence.visits_after else log.now
        spell = log.clock.spell_instant
        return (
            f"Nobody has an event between {spell(start)} and {spell(end)}, a silence in which "
            f"{silence.expected:,} or more were expected."
        )

    def _event_after(self, silence: Silence) -> int:
        stamp = self.log.stamp
        return int(np.where(stamp > (silence.start + silence.end) / 2, stamp, np.inf).argmin())
