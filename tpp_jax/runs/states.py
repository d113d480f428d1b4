"""The public `States`, and the ways from what a user passes as data to a snapshot."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tpp_jax.errors import InputError
from tpp_jax.inference.trained import Trained
from tpp_jax.io.files import local_path
from tpp_jax.runs import states_file
from tpp_jax.runs.side_tables import require_run, with_calendar
from tpp_jax.runs.snapshots import Snapshot, read_snapshot, snapshot_of


class States:
    """Every user's state at one instant. `run.track` makes it, the tables take it, and no method changes it.

    A stream's state is the decoder's own. That of a windowed model is the user's latest windows, since each
    new window reads them again.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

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
        return States(self._snapshot.followed_by(new_events, now, reading).compacted())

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
        return States(self._snapshot.select(np.flatnonzero([user in wanted for user in known])))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `run.load_states`.

        Args:
            path: A file that is already there changes only if all goes well.

        Examples:
            >>> states.save("users.states")
        """
        self._snapshot.save(local_path(path))


def track_log(run: Trained, source: Any, now: Any, reading: dict[str, Any]) -> States:
    """Read a log into every user's state."""
    return States(read_snapshot(run, source, now, reading).compacted())


def load_states(run: Trained, path: str | os.PathLike[str]) -> States:
    """Open a file that `States.save` wrote with this run."""
    return States(snapshot_of(run, *states_file.read(Path(path), run)))


def is_states(source: Any) -> bool:
    """Whether the source is states, or a file of them."""
    if isinstance(source, str | os.PathLike):
        return states_file.is_states_file(Path(source))
    return isinstance(source, States)


def snapshot_at(run: Trained, source: Any, now: Any, reading: dict[str, Any]) -> Snapshot:
    """The compacted snapshot of a log at `now`, or that of states after a silence until then."""
    if not is_states(source):
        return read_snapshot(run, source, now, reading).compacted()
    if unusable := reading.keys() - {"calendar_path"}:
        raise InputError(f"States are already read, so {min(unusable)!r} cannot apply: leave it out.")
    snapshot = _snapshot_in(run, source)
    snapshot = replace(snapshot, run=with_calendar(snapshot.run, None, reading))
    return snapshot if now is None else snapshot.followed_by(None, now, {}).compacted()


def snapshot_with_events(
    run: Trained, source: Any, states: Any, now: Any, reading: dict[str, Any]
) -> tuple[Snapshot, Snapshot | None]:
    """A snapshot that still holds the events of `source`, and that of the `states` before them, if any."""
    if is_states(source):
        raise InputError(
            "States were given in place of events: give new events, and these as `states` or --states."
        )
    if states is None:
        return read_snapshot(run, source, now, reading), None
    earlier = _snapshot_in(run, states)
    snapshot = earlier.followed_by(source, now, reading)
    return snapshot, replace(earlier, run=snapshot.run)  # Both use the latest calendar table.


def _snapshot_in(run: Trained, states: Any) -> Snapshot:
    """The snapshot inside states, or inside their file. They must be this run's."""
    require_run(run)
    if isinstance(states, str | os.PathLike):
        return load_states(run, states)._snapshot
    if not isinstance(states, States):
        raise InputError(f"`states` is a {type(states).__name__}: give the result of run.track, or its file.")
    if states._snapshot.run.digest != run.digest:
        raise InputError(
            "These states are from another run: use that run, or track the log again with this one."
        )
    return states._snapshot
