"""The rows that states with a `lateness` hold, so that they can take late rows and recognise repeated ones.

They are rows as the file wrote them, and not events. A late line may join a basket, and a late final mark
may undo the events after it, so the recent events are built anew from all the recent rows at each update.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError, warn
from tpp_jax.events.clock import DAY, Clock
from tpp_jax.events.config import AmountOf
from tpp_jax.events.details import USER_FEATURE, codes_among, rows_of
from tpp_jax.events.labels import in_label_order
from tpp_jax.events.log import EventLog
from tpp_jax.events.rows import Rows
from tpp_jax.events.silences import UsersAndStamps

LONGEST_LATENESS = 36_500  # days
EVENT_ID = "event id"
_OWN_COLUMNS = ("user", "stamp", "mark", EVENT_ID)  # A table of rows has these, and then the details.


@dataclass(frozen=True, eq=False)
class RecentRows:
    """Every row from `since` until the states' `now`. No state has read any of them."""

    lateness: float
    since: float
    table: pa.Table | None = None  # None until a file with rows has been read
    # The settings with which they were read. The next file keeps them, even if it is too small to show them.
    event_id: str | None = None
    amount_of: AmountOf | None = None

    @property
    def settings(self) -> dict[str, str]:
        settings = {"event_id": self.event_id, "amount_of": self.amount_of}
        return {key: value for key, value in settings.items() if value is not None}

    def merged_with(self, rows: Rows) -> tuple["RecentRows", UsersAndStamps]:
        """Add a file's rows. Also returns those among them that were not held already.

        Of the rows with one id, the first counts. Rows without an id are the same if they agree in user,
        time, mark, features and amount. But a user may truly have two such rows, as with two coffees on one
        date, so a row counts as often as in the file that has it most often.
        """
        new = _table_of(rows)
        merged = replace(self, table=new, event_id=rows.config.event_id, amount_of=rows.config.amount_of)
        if self.table is None or not len(self.table):
            return merged, UsersAndStamps(rows.user, stamps_of(rows))
        if (self.event_id is None) != (rows.config.event_id is None):
            raise InputError(
                "data.event_id cannot be set or unset while the states hold recent rows: leave it out, or "
                "track the log again."
            )
        held = self.table
        # A user's features may come from the users' table, so they do not tell one row from another.
        key = [name for name in new.column_names if not name.startswith(USER_FEATURE)]
        is_repeat = repeats(new.select(key), held.select(key))
        is_repeated = repeats(held.select(key), new.select(key))
        is_changed = ~is_repeat & _has_id_of(new, held)
        if is_changed.any():
            _warn_of_changed_rows(new.filter(is_changed), rows)
        is_fresh = ~is_repeat & ~is_changed
        if self.event_id is None:
            _warn_of_doubtful_repeats(held.select(key), new.select(key), is_repeated, rows)
        rows.report.drop("rows that the states already held", np.count_nonzero(~is_fresh))

        # The order of a user's rows at one time can matter. A file that repeats them all knows that order.
        held_moment, new_moment = _kinds(held.select(["user", "stamp"]), new.select(["user", "stamp"]))
        not_all_repeated = held_moment[~is_repeated]
        from_held = held.filter(np.isin(held_moment, not_all_repeated))
        from_new = new.filter(is_fresh | (is_repeat & ~np.isin(new_moment, not_all_repeated)))
        fresh = UsersAndStamps(rows.user[is_fresh], stamps_of(rows)[is_fresh])
        return replace(merged, table=pa.concat_tables([from_held, from_new])), fresh

    def as_rows(self, like: Rows) -> Rows:
        """The rows in the form that a reader gives, with the settings and the report of another file's."""
        table = self.table
        assert table is not None
        user_ids, labels = _names_in(table["user"], like.user_ids), _names_in(table["mark"], like.labels)
        user, mark = codes_among(table["user"], user_ids), codes_among(table["mark"], labels)
        stamp = table["stamp"].to_numpy()
        by_mark = [mark] if like.config.ties == "spread" else []
        order = np.lexsort([*by_mark, stamp, user])
        details = None if like.details is None else table.select(like.details.column_names)
        return replace(
            like,
            user=user[order],
            file=np.zeros(len(order), np.int8),
            stamp=np.rint(stamp[order] * DAY) if like.clock.dated else stamp[order],
            mark=mark[order],
            user_ids=user_ids,
            labels=labels,
            details=rows_of(details, order),
            event_id=None,
        )

    def at_end_of(self, log: EventLog) -> "RecentRows":
        """Only the rows that a late one may still precede at the log's `now`. `since` never goes back."""
        now = log.now
        # Local days have an hour more when the clocks have gone back.
        since = min(now - self.lateness, log.clock.later(now, self.lateness, -1))
        # Rounding must not leave out a row that is exactly as late as it may be.
        since = log.start_of_tick(since) - 2 * np.spacing(abs(now))
        recent = replace(self, since=float(max(since, self.since)))
        if self.table is None:
            return recent
        stamp = self.table["stamp"].to_numpy()
        return replace(recent, table=self.table.filter((recent.since <= stamp) & (stamp < now)))

    def of_users(self, user_ids: tuple[str, ...]) -> "RecentRows":
        if self.table is None:
            return self
        return replace(self, table=self.table.filter(codes_among(self.table["user"], user_ids) >= 0))


def lateness_of(given: Any, clock: Clock) -> float:
    """A user's `lateness` in the model's unit."""
    lateness = clock.duration(given, "`lateness`")
    if clock.dated and lateness > LONGEST_LATENESS:
        raise InputError(f"`lateness` is {given!r}: give a duration of at most {LONGEST_LATENESS:,} days.")
    return lateness


def stamps_of(rows: Rows) -> Float[np.ndarray, " rows"]:
    """A reader's stamps in the model's unit."""
    return rows.stamp / DAY if rows.clock.dated else rows.stamp


def repeats(new: pa.Table, old: pa.Table) -> Bool[np.ndarray, " new"]:
    """Which new rows repeat an old one. If the old table has a row twice, the first two like it do."""
    import pandas as pd

    new_kind, old_kind = _kinds(new, old)
    occurrence = pd.Series(new_kind).groupby(new_kind).cumcount().to_numpy()
    return occurrence < np.bincount(old_kind, minlength=len(new) + len(old))[new_kind]


def _kinds(first: pa.Table, second: pa.Table) -> tuple[Int[np.ndarray, " first"], Int[np.ndarray, " second"]]:
    """A number for each row of two tables, which equal rows share. Missing values equal each other."""
    both = pa.concat_tables([first, second]).to_pandas()
    kind = both.groupby(list(both), dropna=False, sort=False).ngroup().to_numpy()
    return kind[: len(first)], kind[len(first) :]


def _names_in(column: pa.ChunkedArray, in_order: tuple[str, ...]) -> tuple[str, ...]:
    """The distinct texts in the order of labels. Nothing needs sorting if `in_order` has them all."""
    names = set(pc.unique(column).to_pylist())
    return tuple(filter(names.__contains__, in_order)) if names.issubset(in_order) else in_label_order(names)


def _table_of(rows: Rows) -> pa.Table:
    ids = pa.nulls(len(rows.user), pa.string()) if rows.event_id is None else rows.event_id.cast(pa.string())
    user = pa.array(rows.user_ids, pa.string()).take(rows.user)
    mark = pa.array(rows.labels, pa.string()).take(rows.mark)
    columns = dict(zip(_OWN_COLUMNS, (user, stamps_of(rows), mark, ids), strict=True))
    if rows.details is not None:
        columns |= {name: rows.details[name] for name in rows.details.column_names}
    return pa.table(columns)


def _has_id_of(new: pa.Table, held: pa.Table) -> Bool[np.ndarray, " new"]:
    return pc.is_in(new[EVENT_ID], held[EVENT_ID].drop_null().combine_chunks()).to_numpy()


def _warn_of_changed_rows(changed: pa.Table, rows: Rows) -> None:
    warn(
        f"{len(changed):,} row(s) of {rows.report.files[0]} were left out that have the id of a row in the "
        f"states, but differ from it; one is {changed[EVENT_ID][0].as_py()[:40]!r}. To apply such "
        "corrections, track the log again."
    )


def _warn_of_doubtful_repeats(
    held: pa.Table, new: pa.Table, is_repeated: Bool[np.ndarray, " held"], rows: Rows
) -> None:
    """A file that repeats only some of the rows of a time may have new rows that look like old ones."""
    stamp = held["stamp"].to_numpy()
    doubtful = np.count_nonzero(np.isin(stamp[is_repeated], stamp[~is_repeated]))
    if doubtful and any(len(np.unique(kind)) < len(kind) for kind in _kinds(held, new)):
        warn(
            f"{doubtful:,} row(s) of {rows.report.files[0]} equal rows that the states hold, and count once. "
            "They may be new, since this log has equal rows that are separate events. Set data.event_id, or "
            "export all the rows of each time."
        )
