"""What a run remembers of its users, which they can keep and bring up to date."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.batching.references import reference_table
from tpp_jax.events.dataset import EventData
from tpp_jax.events.log import ROUNDING, EventLog
from tpp_jax.events.sequences import ranges
from tpp_jax.events.ties import run_starts
from tpp_jax.inference.histories import Carried, Histories
from tpp_jax.inference.trained import Trained
from tpp_jax.io.files import local_path
from tpp_jax.runs import states_file
from tpp_jax.runs.reading import read, read_after, with_calendar
from tpp_jax.runs.stored_states import StoredStates

MAX_LEGS = 100_000  # windows are simulated in turn, so more would take hours

Users = Int[np.ndarray, " users"]


@dataclass(frozen=True, eq=False, repr=False)
class States:
    """Every user's state at one instant. `run.track` makes it, the tables take it, and no method changes it.

    A stream's state is the decoder's own. That of a windowed model is the user's latest windows, since each
    new window reads them again.
    """

    run: Trained
    recent: EventLog | EventData  # the events that `stored` has not read, or ready-made sequences
    stored: StoredStates | None = None

    @property
    def users(self) -> list[str]:
        """The ids, in the order of a table's rows."""
        return list(self.recent.user_ids)

    @property
    def now(self) -> Any:
        """The instant, as a table would give it. Ready-made sequences have none."""
        if not isinstance(self.recent, EventLog):
            return None
        return self.recent.clock.column(np.array([self.recent.now])).to_pandas().tolist()[0]

    def __len__(self) -> int:
        return len(self.recent.user_ids)

    def __repr__(self) -> str:
        return f"States({len(self):,} users, now={self.now})"

    def update(self, new_events: Any, now: Any = None, **reading: Any) -> "States":
        """Read more events, of known users or new ones.

        Args:
            new_events: A file, a frame or loaded events, none of them older than `self.now`. With `None`, or
                a table without rows, only time passes.
            now: By default one tick after the last of them. Events from then on are ignored.
            **reading: Settings such as `separator=";"`, where the file differs from the training one.

        Returns:
            New states. These are unchanged.

        Examples:
            >>> today = pd.DataFrame({"user": [99], "time": ["2024-03-01 09:00"], "mark": ["tea"]})
            >>> states.update(today, now="2024-03-02")
            States(21 users, now=2024-03-02 00:00:00)
        """
        return self.reading(new_events, reading, now).settled()

    def select(self, users: Iterable[Any]) -> "States":
        """Keep only some users.

        Args:
            users: Their ids, each of which these states must hold.

        Returns:
            The states of those users.

        Examples:
            >>> states.select([3, 7]).users
            ['3', '7']
        """
        wanted = {str(users)} if np.isscalar(users) else {str(user) for user in users}
        if unknown := sorted(wanted.difference(self.recent.user_ids)):
            raise InputError(
                f"These states have no user {unknown[0]!r} ({len(unknown):,} unknown): see `states.users`."
            )
        if not wanted:
            raise InputError("`users` is empty: name at least one.")
        return self.take(np.flatnonzero([user in wanted for user in self.recent.user_ids]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `run.load_states`.

        Args:
            path: A file that is already there changes only if all goes well.

        Examples:
            >>> states.save("users.states")
        """
        states_file.write(local_path(path), self.run, self.log, self.stored)

    # The rest serves the run and the tables.

    @classmethod
    def of(cls, run: Trained, events: EventLog | EventData) -> "States":
        """States that have yet to read their events."""
        streams = not run.model.windowed and isinstance(events, EventLog)
        return cls(run, events, StoredStates.fresh(run, len(events.user_ids)) if streams else None)

    @classmethod
    def unread(cls, run: Trained, source: Any, settings: dict[str, Any], now: Any) -> "States":
        """The states of a log's users before they have read it."""
        return cls.of(with_calendar(run, source, settings), read(run, source, settings, now))

    @classmethod
    def load(cls, run: Trained, path: str | os.PathLike[str]) -> "States":
        return cls(run, *states_file.read(Path(path), run))

    @property
    def log(self) -> EventLog:
        if not isinstance(self.recent, EventLog):
            raise InputError(
                "These states are of ready-made sequences, which share no clock, so they can be neither "
                "updated nor saved: track a flat log."
            )
        return self.recent

    def take(self, users: Users) -> "States":
        if isinstance(self.recent, EventLog):
            return States(self.run, self.recent.select(users), self.stored and self.stored.take(users))
        kept = self.recent.take(np.flatnonzero(np.isin(self.recent.user, users)))
        names = tuple(kept.user_ids[user] for user in users)
        return States(self.run, replace(kept, user=np.searchsorted(users, kept.user), user_ids=names))

    def reading(self, source: Any, settings: dict[str, Any], now: Any) -> "States":
        """With more events, which are yet to be read."""
        recent, known = self.log.followed_by(read_after(self.run, self.log, source, settings, now))
        run, stored = with_calendar(self.run, source, settings), self.stored
        if stored is not None and len(recent.user_ids) > len(self):
            stored = StoredStates.fresh(run, len(recent.user_ids)).replaced(known, [stored])
        return States(run, recent, stored)

    def settled(self) -> "States":
        """Read the events, and keep only those that will be needed again."""
        if not isinstance(self.recent, EventLog):
            return self
        if self.stored is None:
            references = self.run.config.data.max_references * self.run.model.personalised
            return States(self.run, self.recent.last_windows(references + 1))
        left = self.recent.unsettled()
        before, after = (np.bincount(events.user, minlength=len(self)) for events in (self.recent, left))
        return States(self.run, left, self.stored.advanced(self.run, self.windows, before - after))

    @property
    def open(self) -> Users:
        """The users whose lives no final mark has ended."""
        if not isinstance(self.recent, EventLog):
            return np.arange(len(self))
        return np.flatnonzero(np.isinf(self.recent.last_stamp))

    @cached_property
    def windows(self) -> EventData:
        """The recent events as sequences. A stream's first opens where its stored state was made."""
        if not isinstance(self.recent, EventLog):
            return self.recent
        self.run.model.require_calendar_until(self.recent.now)
        data = self.recent.windows()
        if self.stored is None:
            return data
        users = np.flatnonzero(~np.isnan(self.stored.made) & ~self.recent.entering)
        heads = np.flatnonzero(run_starts(data.user))[users]
        return replace(
            data, sequences=data.sequences.opened_earlier(heads, data.origin[heads] - self.stored.made[users])
        )

    def carried(self, owner: Int[np.ndarray, " sequences"]) -> Carried | None:
        """The stored states, by the sequences of some pool, of which these users are the owners."""
        stored = self.stored
        return None if stored is None else lambda sequences: stored.states(self.run, owner[sequences])

    def histories(self, users: Users) -> tuple[Histories, Float[np.ndarray, " users"]]:
        """Some users' latest sequences, and the time at which each ends."""
        data, run = self.windows, self.run
        start, stop = np.searchsorted(data.user, users), np.searchsorted(data.user, users, side="right")
        if run.model.windowed:
            start = np.maximum(start, stop - 1 - run.config.data.max_references)
        members, last = ranges(start, stop - start), np.cumsum(stop - start) - 1
        pool, first = data.sequences.take(members), last + 1 - (stop - start)
        if run.model.windowed:  # its sampled windows join these
            marks = run.vocabulary.columns(pool.labels)[pool.marks]
            pool = replace(pool, marks=marks, labels=run.vocabulary.labels)
        references = reference_table(first if run.model.windowed else last, last, last, last)
        ends = pool.durations(last) if data.end is None else np.full(len(users), self.log.now)
        return Histories(pool, last, references, first, self.carried(data.user[members])), ends

    def legs(self, horizon: Any) -> Float[np.ndarray, " legs"]:
        """A horizon, cut where a windowed model resets. On a boundary, the first leg is empty."""
        window, length = self.run.model.window, self.duration(horizon)
        if isinstance(self.recent, EventLog):
            self.run.model.require_calendar_until(self.recent.now + length)
        if not (self.run.model.windowed and isinstance(self.recent, EventLog)):
            return np.array([length])
        if length > MAX_LEGS * window:
            raise InputError(
                f"The horizon {horizon} spans over {MAX_LEGS:,} of the run's windows: give a shorter one, or "
                "train with a longer data.window or the stream decoder."
            )
        return np.diff([0.0, *np.arange(self.recent.left, length * (1 - ROUNDING), window), length])

    def stamps(self, times: Float[np.ndarray, " n"], horizon: Any) -> Any:
        """A table's column for the model's times within a horizon, on the log's lattice."""
        if isinstance(self.recent, EventLog):
            times = self.recent.on_lattice(times, self.recent.now + self.duration(horizon))
        return self.recent.clock.column(times)

    def duration(self, horizon: Any, name: str = "The horizon") -> float:
        """A horizon in the model's unit. A bare number is in the file's own."""
        if horizon is None:
            return self.run.model.window
        clock = self.recent.clock if isinstance(self.recent, EventLog) else self.run.clock
        if (length := clock.duration(horizon, name)) == 0:
            raise InputError(f"{name} is {horizon!r}: give a duration above 0.")
        return length

    time_column = stamps


def track_log(run: Trained, source: Any, now: Any, reading: dict[str, Any]) -> States:
    """Read a log into every user's state."""
    return States.unread(run, source, reading, now).settled()


def load_states(run: Trained, path: str | os.PathLike[str]) -> States:
    """Open a file that `States.save` wrote with this run."""
    return States.load(run, path)
