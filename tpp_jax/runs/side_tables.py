"""The users' table and the calendar table of a run, which may have changed since it was trained."""

import os
from dataclasses import replace
from glob import glob
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tpp_jax.errors import InputError, warn
from tpp_jax.events.dataset import EventData
from tpp_jax.events.features import UNKNOWN
from tpp_jax.events.labels import folded
from tpp_jax.inference.trained import Trained
from tpp_jax.io.side_tables import read_calendar
from tpp_jax.models.calendar import Dates

AnyRun = TypeVar("AnyRun", bound=Trained)


def require_run(run: Any) -> None:
    if not isinstance(run, Trained):
        raise InputError("The first argument must be a run: pass the result of tpp_jax.fit or tpp_jax.load.")


def is_present(path: str) -> bool:
    """Whether a path, or a glob, names any file."""
    return os.path.exists(path) or bool(glob(path, recursive=True))


def require_present(path: str, key: str) -> str:
    """The run's copy from training cannot stand in for a file, since it lacks every change since then."""
    if not is_present(path):
        raise InputError(f"{path}, which data.{key} named, is gone: give data.{key} with its new place.")
    return path


def latest_side_table(run: Trained, key: str) -> Any:
    """The path that the setting `key` names. If it was a frame, the run's own copy."""
    path = getattr(run.config.data, key)
    return run.side_tables.get(key) if path is None else require_present(path, key)


def with_calendar(run: AnyRun, source: Any, settings: dict[str, Any]) -> AnyRun:
    """The run with the latest calendar table: that of the settings, else of loaded data, else its own."""
    require_run(run)
    calendar = run.model.calendar
    given = settings.get("calendar_path")
    if calendar is None or calendar.dates is None:
        if given is not None:
            raise InputError(
                "The run was trained without a calendar table, so it does not know what its days mean: train "
                "again with data.calendar_path, or leave that out."
            )
        return run
    if given is None and isinstance(source, EventData) and "calendar_path" in source.side_tables:
        path = absolute_path(source.config.calendar_path)
        table = source.side_tables["calendar_path"]
    elif given is None and run.config.data.calendar_path is None:
        return run  # The table was a frame, which the model already holds.
    else:
        given = latest_side_table(run, "calendar_path") if given is None else given
        path = absolute_path(given)
        table = read_calendar(given if path is None else path, run.config.data)
    trained_names = {folded(feature.name): feature.name for feature in calendar.dates.features}
    table = table.rename_columns([trained_names.get(folded(name), name) for name in table.column_names])
    dates = calendar.dates.filled_from(table)
    _warn_of_unknown_values(dates, table)
    return replace(
        run,
        model=replace(run.model, calendar=replace(calendar, dates=dates)),
        config=replace(run.config, data=replace(run.config.data, calendar_path=path)),
        side_tables=run.side_tables | {"calendar_path": table},
    )


def absolute_path(given: Any) -> str | None:
    """None for a frame."""
    return os.path.abspath(os.path.expanduser(given)) if isinstance(given, str | os.PathLike) else None


def _warn_of_unknown_values(dates: Dates, table: pa.Table) -> None:
    """Training learns every text that it sees in a calendar, so another one is new or misspelt."""
    for feature in dates.features:
        if len(unknown := np.flatnonzero(feature.places(table[feature.name], ".") == UNKNOWN)):
            row = int(unknown[0])
            learned = ", ".join(map(repr, feature.values[:5])) or "none"
            warn(
                f"The calendar has {table[feature.name][row].as_py()[:40]!r} in column {feature.name!r} on "
                f"{table[0][row]}, but the run has learned no effect for that ({len(unknown):,} such "
                f"day(s)). It knows {learned}."
            )
