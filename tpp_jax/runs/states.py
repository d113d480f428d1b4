"""The public `States`, and the ways from what a user passes as data to a snapshot."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tpp_jax.errors import InputError
from tpp_jax.events.config import SIDE_TABLES
from tpp_jax.events.log import EventLog
from tpp_jax.inference.trained import Trained
from tpp_jax.io.files import local_path, with_home
from tpp_jax.runs import states_file
from tpp_jax.runs.parts import PartOf
from tpp_jax.runs.side_tables import require_run
from tpp_jax.runs.snapshots import Snapshot, read_snapshot
from tpp_jax.runs.tracked import Tracked


class States:
    """Every user's state at one instant. `run.track` makes it, the tables take it, and no method changes it.

    A stream's state is the decoder's own. That of a windowed model is the user's latest windows, since each
    new window reads them again.
    """

    def __init__(self, tracked: Tracked) -> None:
        self._tracked = tracked
        self._snapshot = tracked.snapshot

    @property
    def users(self) -> list[str]:
        """The ids, in the order of a table's rows."""
        return list(self._snapshot.user_ids)

    @property
    def now(self) -> Any:
        """The instant, as a table would give it. Ready-made sequences have none."""
        return self._snapshot.now

    def __len__(self) -> int:
        return len(self._snapshot.user_ids)

    def __repr__(self) -> str:
        return f"States({len(self):,} users, now={self.now})"

    def update(
        self,
        new_events: Any,
        now: Any = None,
        *,
        lateness: Any = None,
        allow_silence: bool = False,
        **reading: Any,
    ) -> "States":
        """Read more events, of known users or new ones.

        Args:
            new_events: A file, a frame or loaded events, none of them older than `self.now` less the states'
                lateness. With `None`, or a table without rows, only time passes.
            now: By default one tick after the last of them. Events from then on are ignored.
            lateness: How late the rows of later updates may be. By default it stays as it was.
            allow_silence: Accept a span in which nobody has an event, although many were expected.
            **reading: Settings such as `separator=";"`, where the file differs from the training one.

        Returns:
            New states. These are unchanged.

        Examples:
            >>> today = pd.DataFrame({"user": [99], "time": ["2024-02-26 09:00"], "mark": ["tea"]})
            >>> states.update(today, now="2024-02-27")
            States(21 users, now=2024-02-27 00:00:00)
        """
        return States(self._tracked.updated(new_events, now, reading, lateness, allow_silence))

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
        known = self._snapshot.user_ids
        wanted = {str(users)} if np.isscalar(users) else {str(user) for user in users}
        if unknown := sorted(wanted.difference(known)):
            raise InputError(
                f"These states have no user {unknown[0]!r} ({len(unknown):,} unknown): see `states.users`."
            )
        if not wanted:
            raise InputError("`users` is empty: name at least one.")
        return States(self._tracked.select(np.flatnonzero([user in wanted for user in known])))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a file for `run.load_states`.

        Args:
            path: A file that is already there changes only if all goes well, and only if these states came
                from the ones in it by `update`.
            overwrite: Replace the file whatever it holds.

        Examples:
            >>> states.save("users.states")
        """
        states_file.write(local_path(path), self._tracked, overwrite)


class NewEvents(NamedTuple):
    """A snapshot that holds some events, and what was known before they came."""

    snapshot: Snapshot
    since: float = -np.inf  # the `now` of the earlier states
    held: EventLog | None = None  # the events that those states held, if late ones may lie among them


def load_states(run: Trained, path: str | os.PathLike[str]) -> States:
    """Open a file that `States.save` wrote with this run."""
    return States(states_file.read(with_home(path), run))


def is_states(source: Any) -> bool:
    """Whether the source is states, or a file of them."""
    if isinstance(source, str | os.PathLike):
        return states_file.is_states_file(Path(source))
    return isinstance(source, States)


def snapshot_at(run: Trained, source: Any, now: Any, reading: dict[str, Any]) -> Snapshot:
    """The compacted snapshot of a log at `now`, or that of states after a silence until then."""
    return whole_snapshot_at(run, source, now, reading).compacted()


def whole_snapshot_at(run: Trained, source: Any, now: Any, reading: dict[str, Any]) -> Snapshot:
    """The same before it is compacted, when it still holds all the events of a log."""
    if isinstance(source, PartOf):
        return source.part.of(whole_snapshot_at(run, source.source, now, reading))
    if not is_states(source):
        return read_snapshot(run, source, now, reading)
    if unusable := reading.keys() - set(SIDE_TABLES):
        raise InputError(f"States are already read, so {min(unusable)!r} cannot apply: leave it out.")
    return tracked_in(run, source).for_table(None, now, reading)


def snapshot_with_events(
    run: Trained, source: Any, states: Any, now: Any, reading: dict[str, Any]
) -> NewEvents:
    """A snapshot that still holds the events of `source`, which follow the `states`, if any."""
    if isinstance(source, PartOf):
        everyone = snapshot_with_events(run, source.source, states, now, reading)
        return everyone._replace(snapshot=source.part.of(everyone.snapshot))
    require_events(source)
    if states is None:
        return NewEvents(read_snapshot(run, source, now, reading))
    tracked = tracked_in(run, states)
    old = tracked.snapshot.log
    held = None if tracked.recent is None else old
    return NewEvents(tracked.for_table(source, now, reading), old.now, held)


def require_events(source: Any) -> None:
    if is_states(source):
        raise InputError(
            "States were given in place of events: give new events, and these as `states` or --states."
        )


def tracked_in(run: Trained, states: Any) -> Tracked:
    """The content of states, or of their file. They must be this run's."""
    require_run(run)
    if isinstance(states, str | os.PathLike):
        return load_states(run, states)._tracked
    if not isinstance(states, States):
        raise InputError(f"`states` is a {type(states).__name__}: give the result of run.track, or its file.")
    if states._snapshot.run.digest != run.digest:
        raise InputError(
            "These states are from another run: use that run, or track the log again with this one."
        )
    return states._tracked
