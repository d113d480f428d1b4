"""Reading a flat log, with one event a row, into sorted arrays."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tpp_jax.errors import InputError
from tpp_jax.events.clock import DAY
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import Table
from tpp_jax.events.report import Report
from tpp_jax.events.rows import Rows
from tpp_jax.io import ids, repeats
from tpp_jax.io.currencies import currency_columns, require_one_currency
from tpp_jax.io.detail_columns import DetailColumns
from tpp_jax.io.formats.base import Source
from tpp_jax.io.headers import drop_repeated_headers
from tpp_jax.io.lifecycles import lifecycle_column, notes_on_lifecycle
from tpp_jax.io.staging import Staging
from tpp_jax.io.strays import find_strays
from tpp_jax.io.time_formats import TimeFormat
from tpp_jax.io.times import HAS_OFFSET, choose_time_format, doubts_about_unit, require_dates

ONLY_USER = "all"  # The user of every event, in a log without a column of users
ONLY_MARK = "event"  # The mark of every event, in a log without a column of marks


class NoEvents(InputError):
    """A file has the right columns but no events. A caller that adds to an earlier log may allow that."""


class _Hints(NamedTuple):
    """Columns that no setting names, but that can show a log to be misread. They are known by their names."""

    currency: list[str]  # The first of these with a value counts.
    lifecycle: str | None
    ids: list[str]  # Those that may identify a row


def read_log(sources: list[Source], config: DataConfig, users: Table | None, report: Report) -> Rows:
    """Read the sources as one log. The result's config has the columns and time format that were found."""
    config = _find_columns(sources[0], config, report)
    detail_columns = DetailColumns(config, users)
    hints = _find_hints(sources[0], config)
    staging = _stage(sources, config, detail_columns, hints)
    export_starts = staging.first_rows + _drop_headers(staging, config, report)
    _drop_rows_that_are_no_events(staging, config, report)
    _check_hints(staging, hints, config, report)
    details, decimal = detail_columns.read(staging)
    time_format = choose_time_format(staging, config)
    _report_times(staging, time_format, report)
    # Later files are read with the decimal mark of these amounts, unless the times have another.
    if decimal != "," or not staging.first(r"regexp_full_match(time, '-?\d*\.\d+')"):
        config = replace(config, decimal=decimal)

    user_ids = staging.number_labels("users", "SELECT user_id FROM rows WHERE time IS NOT NULL")
    labels = staging.number_labels("marks", "SELECT mark FROM rows WHERE time IS NOT NULL")
    ids.check_marks(staging, labels, config.mark or "mark", report)
    event_ids = staging.arrow("SELECT event_id FROM rows ORDER BY rowid")[0] if config.event_id else None
    _number_events(staging, time_format, config, hints)
    if config.event_id is None:
        repeats.drop_overlaps(staging, export_starts, hints.ids, config, report)
    events = _sorted_events(staging, config, with_rows=details is not None or event_ids is not None)
    ids.check_users(user_ids, events["user"], report)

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
        details=None if details is None else details.take(events["row"]),
        event_id=None if event_ids is None else event_ids.take(events["row"]),
    )
    rows.check_amounts()
    return replace(rows, details=detail_columns.join_users(rows))


def locate_stamp(sources: list[Source], config: DataConfig, users: Table | None, stamp: float) -> str:
    """Where the first row with a stamp is, which is in the model's unit. Only the times are converted."""
    report = Report([])
    config = _find_columns(sources[0], config, report)
    staging = _stage(sources, config, DetailColumns(config, users), _find_hints(sources[0], config))
    _drop_headers(staging, config, report)
    _drop_rows_that_are_no_events(staging, config, report)
    time_format = choose_time_format(staging, config)
    wanted = stamp * DAY if time_format.clock.dated else stamp
    nearest = (
        f"SELECT rowid FROM rows WHERE time IS NOT NULL ORDER BY abs({time_format.sql} - $wanted), rowid"
    )
    (row,) = staging.execute(
        f"{nearest} LIMIT 1", (time_format.parameters or {}) | {"wanted": wanted}
    ).fetchone()
    return staging.locate(row)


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
    if config.event_id is not None:
        columns["event_id"] = source.require(
            config.event_id, "set data.event_id to the column of the rows' ids"
        )
    if config.ignore_users and user is None:
        require("user", None)
    report.columns = columns

    used = (*columns.values(), *config.features, *config.user_features, config.amount)
    unused = ", ".join(repr(column) for column in source.columns if column and column not in used)
    for role in ("user", "mark"):
        if columns[role] is None and unused:
            report.notes.append(
                f"All events have one {role}. If one of {unused} is the {role}, set data.{role}."
            )
    return replace(config, **columns)


def _find_hints(source: Source, config: DataConfig) -> _Hints:
    used = {config.user, config.time, config.mark, config.amount and source.find(config.amount)}
    return _Hints(
        currency=currency_columns(source, config.amount),
        lifecycle=lifecycle_column(source, config.mark),
        ids=[] if config.event_id else repeats.id_columns(source, used),
    )


def _stage(sources: list[Source], config: DataConfig, details: DetailColumns, hints: _Hints) -> Staging:
    """Append the wanted columns of every source, as text, to one table."""
    types = {"file": "TINYINT", "blank": "BOOL", "content": "UBIGINT"}
    types |= {f"id{n}": "UBIGINT" for n in range(len(hints.ids))}
    staging = None
    for source in sources:
        columns = _required_columns(source, config) | details.require(source)
        select = _select_required(source, columns) | _select_hints(source, hints)
        if config.event_id is None:
            select["content"] = source.content_sql()
        staging = staging or Staging(sources, [f"{name} {types.get(name, 'TEXT')}" for name in select])
        staging.append(source, list(select.values()), dict.fromkeys(columns.values(), "VARCHAR"))
        _require_fields(staging, source, columns)
    assert staging is not None
    return staging


def _required_columns(source: Source, config: DataConfig) -> dict[str, str]:
    """The source's column for each staged column that a setting names, other than the details."""
    columns = {}
    for role in ("user", "time", "mark", "time_of_day", "event_id"):
        if (name := getattr(config, role)) is not None:
            columns["user_id" if role == "user" else role] = source.require(name)
        elif role in ("user", "mark") and source.find(role):
            raise InputError(
                f"{source.name} has a {role} column and the first file has none: give them the same columns."
            )
    return columns


def _select_required(source: Source, columns: dict[str, str]) -> dict[str, str]:
    readers = {"user_id": source.id_sql, "event_id": source.id_sql, "amount": source.amount_sql}
    select = {"file": str(source.file.split), "user_id": f"'{ONLY_USER}'", "mark": f"'{ONLY_MARK}'"}
    select |= {staged: readers.get(staged, source.text_sql)(column) for staged, column in columns.items()}
    if "time_of_day" in select:
        select["time"] = _date_with_time(select["time"], select.pop("time_of_day"))
    select["blank"] = f"CASE WHEN {select['time']} IS NULL THEN {source.blank_sql()} ELSE false END"
    return select


def _select_hints(source: Source, hints: _Hints) -> dict[str, str]:
    """A later file may lack these columns."""

    def text(column: str) -> str:
        return source.text_sql(column) if column in source.columns or source.holder_of(column) else "NULL"

    select = {f"id{n}": f"hash({text(column)})" for n, column in enumerate(hints.ids)}
    if hints.currency:
        select["currency"] = f"coalesce({', '.join(map(text, hints.currency))})"
    if hints.lifecycle:
        select["lifecycle"] = text(hints.lifecycle)
    return select


def _require_fields(staging: Staging, source: Source, columns: dict[str, str]) -> None:
    """Whether the objects in a column have a field is known only once they have been read."""
    in_source = f"rowid >= {staging.first_rows[-1]} AND NOT blank"
    for staged, name in columns.items():
        if staged == "time_of_day" or not (found := source.holder_of(name)):
            continue
        if staging.first(in_source) and not staging.first(f"{in_source} AND {staged} IS NOT NULL"):
            holder, field = found
            raise InputError(
                f"{source.name} has no column {name!r}, and no object in column {holder!r} has the field "
                f"{field!r}: check the name, with its letter case."
            )


def _date_with_time(date: str, time_of_day: str) -> str:
    """SQL that joins the two. Frames and spreadsheets add midnight to a date, and a dummy date to a time."""
    date = rf"regexp_replace({date}, '[ T]0?0:00(:00(\.0+)?)?(Z|\+00)?$', '')"
    time_of_day = f"regexp_replace({time_of_day}, '^(1899-12-3[01]|1900-01-01|1970-01-01)[ T]', '')"
    return f"({date} || ' ' || {time_of_day})"


def _drop_headers(staging: Staging, config: DataConfig, report: Report) -> list[int]:
    if not config.header:
        return []
    time = " ".join(filter(None, (config.time, config.time_of_day)))
    names = {"user_id": config.user, "time": time, "mark": config.mark, "amount": config.amount}
    names |= {f"detail{n}": name for n, name in enumerate(config.features)} | {"event_id": config.event_id}
    # A field has no header of its own.
    holder_of = staging.sources[0].holder_of
    return drop_repeated_headers(
        staging, {staged: name for staged, name in names.items() if name and not holder_of(name)}, report
    )


def _drop_rows_that_are_no_events(staging: Staging, config: DataConfig, report: Report) -> None:
    """A dropped row is one whose `time` is NULL."""
    report.drop("empty rows", staging.count("blank"))
    if config.user is not None:
        ids.clean_ids(staging, "user_id", config.user)
    if config.ignore_users:
        ids.drop_ignored_users(staging, config.ignore_users, report)
    _drop_incomplete_rows(staging, config, report)
    if config.event_id is not None:
        compared = ["user_id", "time", "mark", *(["amount"] if config.amount else [])]
        repeats.drop_repeated_ids(staging, config.event_id, compared, report)
    query = "SELECT DISTINCT file FROM rows WHERE time IS NOT NULL"
    splits_with_events = {split for (split,) in staging.execute(query).fetchall()}
    for source in staging.sources:
        if source.file.split not in splits_with_events:
            raise NoEvents(f"{source.name} is empty, or has no complete row: give a file with events.")


def _drop_incomplete_rows(staging: Staging, config: DataConfig, report: Report) -> None:
    """Refuse, or count and drop, the rows that lack a time, a user or a mark."""
    incomplete = {
        "time": "time IS NULL AND NOT blank",
        "user": f"time IS NOT NULL AND {ids.missing_sql(staging, 'user_id')}",
        "mark": "time IS NOT NULL AND mark IS NULL",
    }
    for role, condition in incomplete.items():
        count = staging.count(condition)
        if not count:
            continue
        if config.incomplete_rows == "error":
            row, user = staging.first(condition, "user_id")
            column = repr(getattr(config, role))
            if role == "time" and config.time_of_day:
                column += f" or {config.time_of_day!r}"
            written = f", written as '{user}'" if role == "user" and user else ""
            raise InputError(
                f"{staging.locate(row)}: the {role} in column {column} is missing{written} ({count:,} such "
                "row(s)). Fill it in, or set data.incomplete_rows to drop."
            )
        report.drop(f"rows without a {role}", staging.leave_out(condition))


def _check_hints(staging: Staging, hints: _Hints, config: DataConfig, report: Report) -> None:
    if hints.currency and config.amount:
        require_one_currency(staging, config.amount)
    if hints.lifecycle:
        report.notes += notes_on_lifecycle(staging, hints.lifecycle)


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


def _number_events(staging: Staging, time_format: TimeFormat, config: DataConfig, hints: _Hints) -> None:
    """Replace the staged text by the table `events`, which holds only numbers."""
    hashes = [] if config.event_id else ["content", *(f"id{n}" for n in range(len(hints.ids)))]
    numbered = f"""
        CREATE TABLE events AS
        SELECT users.code AS user, file, {time_format.sql} AS stamp, marks.code AS mark,
            {", ".join(["rows.rowid AS row", *hashes])}
        FROM rows JOIN users ON rows.user_id = users.label JOIN marks ON rows.mark = marks.label
        WHERE time IS NOT NULL"""
    staging.execute(numbered, time_format.parameters)
    # Freeing the text before the sort halves the peak memory.
    staging.execute("DROP TABLE rows")


def _sorted_events(staging: Staging, config: DataConfig, *, with_rows: bool) -> dict[str, np.ndarray]:
    columns = '"user", file, stamp, mark'
    order = '"user", file, stamp, ' + ("row" if config.ties == "file_order" else "mark")
    if with_rows:  # The numbers of the rows take memory, so they are fetched only to order the details.
        return staging.execute(f"SELECT {columns}, row FROM events ORDER BY {order}, row").fetchnumpy()
    return staging.execute(f"SELECT {columns} FROM events ORDER BY {order}").fetchnumpy()
