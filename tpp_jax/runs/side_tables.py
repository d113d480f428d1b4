"""The users' table and the calendar table of a run, which may have changed since it was trained."""

import os
from dataclasses import replace
from glob import glob
from typing import Any, TypeVar

from tpp_jax.errors import InputError
from tpp_jax.events.dataset import EventData
from tpp_jax.events.labels import folded
from tpp_jax.inference.trained import Trained
from tpp_jax.io.side_tables import read_calendar

AnyRun = TypeVar("AnyRun", bound=Trained)


def require_run(run: Any) -> None:
    if not isinstance(run, Trained):
        raise InputError("The first argument must be a run: pass the result of tpp_jax.fit or tpp_jax.load.")


def latest_side_table(run: Trained, key: str) -> Any:
    """The path that the setting `key` names. If it was a frame, or the file is gone, the run's own copy."""
    path = getattr(run.config.data, key)
    return path if path and (os.path.exists(path) or glob(path, recursive=True)) else run.side_tables.get(key)


def with_calendar(run: AnyRun, source: Any, settings: dict[str, Any]) -> AnyRun:
    """The run with the latest calendar table: that of the settings, else of loaded data, else its own."""
    require_run(run)
    calendar = run.model.calendar
    given = settings.get("calendar_path")
    if calendar is None or calendar.dates is None:
        if given is not None:
            raise InputError("The run was trained without a calendar table: leave out data.calendar_path.")
        return run
    if given is None and isinstance(source, EventData) and "calendar_path" in source.side_tables:
        path = source.config.calendar_path and os.path.abspath(source.config.calendar_path)
        table = source.side_tables["calendar_path"]
    else:
        given = latest_side_table(run, "calendar_path") if given is None else given
        path = os.path.expanduser(given) if isinstance(given, str | os.PathLike) else None
        table = read_calendar(given if path is None else path, run.config.data)
    trained_names = {folded(feature.name): feature.name for feature in calendar.dates.features}
    table = table.rename_columns([trained_names.get(folded(name), name) for name in table.column_names])
    return replace(
        run,
        model=replace(run.model, calendar=replace(calendar, dates=calendar.dates.filled_from(table))),
        config=replace(run.config, data=replace(run.config.data, calendar_path=path)),
        side_tables=run.side_tables | {"calendar_path": table},
    )
