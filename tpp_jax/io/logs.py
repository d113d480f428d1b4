"""Reading a flat log, with one event a row, into sorted arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import Table
from tpp_jax.events.report import Report
from tpp_jax.events.rows import Rows
from tpp_jax.io.detail_columns import DetailColumns
from tpp_jax.io.formats.base import Source
from tpp_jax.io.staging import Staging
from tpp_jax.io.strays import find_strays
from tpp_jax.io.time_formats import TimeFormat
from tpp_jax.io.times import HAS_OFFSET, choose_time_format, doubts_about_unit, require_dates

ONLY_USER = "all"  # The user of every event, in a log without a column of users
ONLY_MARK = "event"  # The mark of every event, in a log without a column of marks


class NoEvents(InputError):
    """A file has the right columns but no events. A caller that adds to an earlier log may allow that."""


def read_log(sources: list[Source], config: DataConfig, users: Table | None, report: Report) -> Rows:
    """Read the sources as one log. The result's config has the columns and time format that were found."""
    config = _find_columns(sources[0], config, report)
    detail_columns = DetailColumns(config, users)
    staging = _stage(sources, config, detail_columns)
    _drop_incomplete_rows(staging, config, report)
    details = detail_columns.read(staging, report)
    time_format = choose_time_format(staging, config)
    _report_times(staging, time_format, report)

    user_ids = staging.number_labels("users", "SELECT user_id FROM rows WHERE time IS NOT NULL")
    labels = staging.number_labels("marks", "SELECT mark FROM rows WHERE time IS NOT NULL")
    events = _sorted_events(staging, time_format, config, with_rows=details is not None)
    if details is not None:
        details = details.take(events["row"])

    require_dates(events["stamp"], time_format.clock, sources[0].name)
    report.strays = find_strays(staging, events["stamp"], time_format.clock, config)
    report.notes += doubts_about_unit(events["stamp"], time_format.clock)
    config = replace(config, user_features=detail_columns.user_features)
    rows = Rows(
        user=events["user"],
        file=events["file"],
        stamp=events["stamp"],
        mark=events["mark"],
        user_ids=user_ids,
        labels=labels,
        clock=time_format.clock,
        config=replace(config, time_format=config.time_format or time_format.setting),
        report=report,
        details=details,
    )
    return replace(rows, details=detail_columns.join_users(rows))


def _find_columns(source: Source, config: DataConfig, report: Report) -> DataConfig:
    """The config with the source's own names for the columns of times, users and marks."""

    def require(role: str, name: str | None) -> str:
        remedy = f"set data.{role} to the column of {role}s"
        if source.untyped and any(column[:1].isdigit() for column in source.columns):
            remedy += ", and data.header to false if there is no header"
        return source.require(name or role, remedy)

    time = require("time", config.time)
    user = source.find("user") if config.user is None else require("user", config.user)
    mark = source.find("mark") if config.mark is None else require("mark", config.mark)
    columns: dict[str, Any] = {"user": user, "time": time, "mark": mark}
    if config.time_of_day is not None:
        remedy = "set data.time_of_day to the column of times of day"
        columns["time_of_day"] = source.require(config.time_of_day, remedy)
    report.columns = columns

    used = (*columns.values(), *config.features, *config.user_features, config.amount)
    unused = ", ".join(repr(column) for column in source.columns if column and column not in used)
    for role in ("user", "mark"):
        if columns[role] is None and unused:
            report.notes.append(
                f"All events have one {role}. If one of {unused} is the {role}, set data.{role}."
            )
    return replace(config, **columns)


def _stage(sources: list[Source], config: DataConfig, details: DetailColumns) -> Staging:
    """Append the wanted columns of every source, as text, to one table."""
    schema = ["file TINYINT", "blank BOOL", "user_id TEXT", "time TEXT", "mark TEXT"]
    staging = Staging(sources, schema + [f"detail{n} TEXT" for n in range(len(details.in_log))])
    for source in sources:
        columns = {}
        for role in ("user", "time", "mark", "time_of_day"):
            if (name := getattr(config, role)) is not None:
                columns[role] = source.require(name)
            elif role in ("user", "mark") and source.find(role):
                raise InputError(
                    f"{source.name} has a {role} column and the first file has none: "
                    "give them the same columns."
                )
        texts = {role: source.text_sql(column) for role, column in columns.items()}
        user = texts.get("user", f"'{ONLY_USER}'")
        mark = texts.get("mark", f"'{ONLY_MARK}'")
        time = texts["time"]
        if "time_of_day" in texts:
            time = _date_with_time(time, texts["time_of_day"])
        blank = f"CASE WHEN {time} IS NULL THEN {source.blank_sql()} ELSE false END"
        others = details.require(source)
        select = [str(source.file.split), blank, user, time, mark, *map(source.text_sql, others)]
        staging.append(source, select, dict.fromkeys([*columns.values(), *others], "VARCHAR"))
    return staging


def _date_with_time(date: str, time_of_day: str) -> str:
    """SQL that joins the two. Frames and spreadsheets add midnight to a date, and a dummy date to a time."""
    date = rf"regexp_replace({date}, '[ T]0?0:00(:00(\.0+)?)?(Z|\+00)?$', '')"
    time_of_day = f"regexp_replace({time_of_day}, '^(1899-12-3[01]|1900-01-01|1970-01-01)[ T]', '')"
    return f"({date} || ' ' || {time_of_day})"


def _drop_incomplete_rows(staging: Staging, config: DataConfig, report: Report) -> None:
    """Refuse, or count and drop, the rows that are not events. A dropped row is one whose `time` is NULL."""
    report.drop("empty rows", staging.count("blank"))
    incomplete = {
        "time": "time IS NULL AND NOT blank",
        "user": "time IS NOT NULL AND user_id IS NULL",
        "mark": "time IS NOT NULL AND mark IS NULL",
    }
    for role, condition in incomplete.items():
        count = staging.count(condition)
        if not count:
            continue
        if config.incomplete_rows == "error":
            row, _ = staging.first(condition)
            column = repr(getattr(config, role))
            if role == "time" and config.time_of_day:
                column += f" or {config.time_of_day!r}"
            raise InputError(
                f"{staging.locate(row)}: the {role} in column {column} is missing ({count:,} such row(s)). "
                "Fill it in, or set data.incomplete_rows to drop."
            )
        staging.execute(f"UPDATE rows SET time = NULL WHERE {condition}")
        report.drop(f"rows without a {role}", count)
    query = "SELECT DISTINCT file FROM rows WHERE time IS NOT NULL"
    splits_with_events = {split for (split,) in staging.execute(query).fetchall()}
    for source in staging.sources:
        if source.file.split not in splits_with_events:
            raise NoEvents(f"{source.name} is empty of events: give a file with at least one complete row.")


def _report_times(staging: Staging, time_format: TimeFormat, report: Report) -> None:
    report.time_format = time_format.name
    if time_format.clock.form != "dates":
        return
    with_offset = staging.count(HAS_OFFSET)
    report.local_times = staging.count("time IS NOT NULL") - with_offset
    if with_offset and report.local_times:
        report.notes.append(
            f"{with_offset:,} times have a UTC offset. The other {report.local_times:,} are read as "
            f"{time_format.clock.timezone}."
        )


def _sorted_events(
    staging: Staging, time_format: TimeFormat, config: DataConfig, *, with_rows: bool
) -> dict[str, np.ndarray]:
    """Replace the staged text by the table `events`, which holds only numbers, and fetch it in order."""
    numbered = f"""
        CREATE TABLE events AS
        SELECT users.code AS user, file, {time_format.sql} AS stamp, marks.code AS mark, rows.rowid AS row
        FROM rows JOIN users ON rows.user_id = users.label JOIN marks ON rows.mark = marks.label
        WHERE time IS NOT NULL"""
    staging.execute(numbered, time_format.parameters)
    # Freeing the text before the sort halves the peak memory.
    staging.execute("DROP TABLE rows")
    order = '"user", file, stamp, ' + ("row" if config.ties == "file_order" else "mark")
    if with_rows:  # The numbers of the rows take memory, so they are fetched only to order the details.
        return staging.execute(f"SELECT * FROM events ORDER BY {order}, row").fetchnumpy()
    return staging.execute(f"SELECT * EXCLUDE (row) FROM events ORDER BY {order}").fetchnumpy()
