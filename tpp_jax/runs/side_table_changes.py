"""Keeping states in agreement with the whole log when a side table changes.

Events that no state has read yet simply take the new values. What a state has read cannot be changed, so a
table that now says something else about it is refused.
"""

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from tpp_jax.errors import InputError
from tpp_jax.events.details import USER_FEATURE
from tpp_jax.events.zones import MINUTES_A_DAY, local_minutes
from tpp_jax.models.calendar import Dates
from tpp_jax.runs.snapshots import Snapshot, StreamSnapshot

SAME_PLACE = 1e-3  # Places on a feature's scale that are closer than this differ only by rounding.

UserValues = dict[str, pa.ChunkedArray]  # by the name of the detail: a value for each user


def require_same_users(snapshot: Snapshot, values: UserValues, name: str) -> None:
    """Refuse a users' table, called `name`, that differs from what the states have read."""
    codebook = snapshot.run.model.codebook
    assert isinstance(snapshot, StreamSnapshot) and codebook is not None
    has_read = snapshot.stored.event_counts() > 0
    places_read = snapshot.stored.user_features(codebook)
    for feature, then in zip(codebook.user_features, places_read.T, strict=True):
        if (column := values.get(USER_FEATURE + feature.name)) is None:
            continue  # It comes from the log.
        differs = np.abs(feature.places(column, codebook.decimal) - then) > SAME_PLACE
        if len(changed := np.flatnonzero(has_read & differs)):
            raise InputError(
                f"{name} gives {len(changed):,} user(s) another {feature.name!r} than the states have read, "
                f"such as {snapshot.user_ids[changed[0]][:40]!r}. Track the log again, or give as "
                "data.users_path a table in which their rows are as they were."
            )


def with_user_values(table: pa.Table, values: UserValues, user: Int[np.ndarray, " rows"]) -> pa.Table:
    """A table of events or rows, each of the given user, with the features of the users' table renewed."""
    for name, column in values.items():
        table = table.set_column(table.column_names.index(name), name, column.take(user))
    return table


def calendar_change(snapshot: Snapshot, then: Dates | None) -> str | None:
    """A sentence on how the snapshot's calendar table differs from `then`, on days that a state has read."""
    calendar = snapshot.run.model.calendar
    if then is None or calendar is None or calendar.dates is None:
        return None
    assert isinstance(snapshot, StreamSnapshot)
    span = np.array([snapshot.log.start, np.fmax.reduce(snapshot.stored.made, initial=snapshot.log.start)])
    first, last = local_minutes(span, calendar.timezone) // MINUTES_A_DAY
    days = np.arange(first, min(last + 1, calendar.dates.end))
    differs = np.abs(calendar.dates.on(days) - then.on(days)) > SAME_PLACE
    if not differs.any():
        return None
    day, feature = np.argwhere(differs.T)[0]
    return (
        f"The calendar differs on {differs.any(0).sum():,} past day(s) from the one that the states have "
        f"read, first in column {then.features[feature].name!r} on {np.datetime64(int(days[day]), 'D')}."
    )
