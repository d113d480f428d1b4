"""Reading a flat log, one event a row, into sorted arrays."""

from dataclasses import replace
from typing import Any

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import Table
from tpp_jax.events.report import Report
from tpp_jax.events.rows import Rows
from tpp_jax.io.detail_columns import DetailColumns, detail_columns, read_details, with_users
from tpp_jax.io.sources import RowNames, Source, number_labels, report_on
from tpp_jax.io.strays import find_strays
from tpp_jax.io.times import choose_reading, count_local_times, doubts_about_unit, require_dates

ONLY_USER, ONLY_MARK = "all", "event"


class NoEvents(InputError):
    """A file has the right columns and no rows, which is an error unless the day was simply quiet."""


def read_log(connection: Any, sources: list[Source], config: DataConfig, users: Table | None = None) -> Rows:
    report = report_on(sources)
    config = _name_columns(sources[0], config, report)
    wanted = detail_columns(config, users)
    others = "".join(f", x{n} TEXT" for n in range(len(wanted.of_log)))
    connection.execute(f"CREATE TABLE rows (file TINYINT, blank BOOL, id TEXT, time TEXT, mark TEXT{others})")
    row_name = RowNames(sources, [_append(source, config, wanted) for source in sources], "row")
    _check_rows(connection, config, row_name, report)
    details = read_details(connection, wanted, config, row_name, report)
    reading = choose_reading(connection, config, row_name)
    report.time_format = reading.name
    report.local_times, notes = count_local_times(connection, reading.clock)
    report.notes += notes
    user_ids = number_labels(connection, "users", "SELECT id FROM rows WHERE time IS NOT NULL")
    labels = number_labels(connection, "marks", "SELECT mark FROM rows WHERE time IS NOT NULL")
    # The texts are freed before sorting, which halves the peak memory.
    numbered = f"""
        CREATE TABLE events AS
        SELECT users.code AS user, file, {reading.sql} AS stamp, marks.code AS mark, rows.rowid AS row
        FROM rows JOIN users ON rows.id = users.label JOIN marks ON rows.mark = marks.label
        WHERE time IS NOT NULL"""
    connection.execute(numbered, reading.parameters)
    connection.execute("DROP TABLE rows")
    order = '"user", file, stamp, ' + ("row" if config.ties == "file_order" else "mark")
    query = f"SELECT * EXCLUDE (row) FROM events ORDER BY {order}"
    arrays = connection.execute(
        query if details is None else f"FROM events ORDER BY {order}, row"
    ).fetchnumpy()
    require_dates(arrays["stamp"], reading.clock, report.files[0])
    report.strays = find_strays(connection, arrays["stamp"], reading.clock, config, row_name)
    details = None if details is None else details.take(arrays.pop("row"))
    arrays["details"] = with_users(details, wanted, users, arrays["user"], user_ids, report)
    config = replace(config, user_features=wanted.user_features)
    report.notes += doubts_about_unit(arrays["stamp"], reading.clock)
    config = replace(config, time_format=config.time_format or reading.setting)
    return Rows(**arrays, user_ids=user_ids, labels=labels, clock=reading.clock, config=config, report=report)


def _name_columns(source: Source, config: DataConfig, report: Report) -> DataConfig:
    columns: dict[str, Any] = {}
    for role in ("time", "user", "mark"):
        name = getattr(config, role)
        if name is None and role != "time":
            columns[role] = source.find(role)
            continue
        remedy = f"set data.{role} to the column of {role}s"
        if source.untyped and any(column[:1].isdigit() for column in source.columns):
            remedy += ", and data.header to false if there is no header"
        columns[role] = source.require(name or role, remedy)
    report.columns = {role: columns[role] for role in ("user", "time", "mark")}
    if config.time_of_day is not None:
        column = source.require(config.time_of_day, "set data.time_of_day to the column of times of day")
        columns["time_of_day"] = report.columns["time_of_day"] = column
    taken = (*columns.values(), *config.features, *config.user_features, config.amount)
    unused = ", ".join(repr(column) for column in source.columns if column and column not in taken)
    for role in ("user", "mark"):
        if columns[role] is None and unused:
            report.notes.append(
                f"All events have one {role}. If one of {unused} is the {role}, set data.{role}."
            )
    return replace(config, **columns)


def _append(source: Source, config: DataConfig, wanted: DetailColumns) -> int:
    texts, types = {"user": f"'{ONLY_USER}'", "mark": f"'{ONLY_MARK}'"}, {}
    for role in ("user", "time", "mark"):
        if (name := getattr(config, role)) is not None:
            column = source.require(name, "give every file the same columns")
            texts[role], types[column] = source.text(column), "VARCHAR"
        elif source.find(role):
            raise InputError(
                f"{source.name} has a {role} column and the first file has none: give them the same columns."
            )
    if config.time_of_day is not None:
        column = source.require(config.time_of_day, "give every file the same columns")
        # Frames and spreadsheets give a date its midnight, and may give a time of day some first day.
        date = rf"regexp_replace({texts['time']}, '[ T]0?0:00(:00(\.0+)?)?(Z|\+00)?$', '')"
        clock = rf"regexp_replace({source.text(column)}, '^(1899-12-3[01]|1900-01-01|1970-01-01)[ T]', '')"
        texts["time"], types[column] = f"({date} || ' ' || {clock})", "VARCHAR"
    blank = f"CASE WHEN {texts['time']} IS NULL THEN {source.blank()} ELSE false END"
    others = [wanted.require(source, name) for name in wanted.of_log]
    select = [
        str(source.split),
        blank,
        texts["user"],
        texts["time"],
        texts["mark"],
        *map(source.text, others),
    ]
    return source.append_to_rows(", ".join(select), types | dict.fromkeys(others, "VARCHAR"))


def _check_rows(connection: Any, config: DataConfig, row_name: RowNames, report: Report) -> None:
    """Count or refuse the rows that are not events. Afterwards they are the rows whose time is NULL."""
    (blank,) = connection.execute("SELECT count(*) FROM rows WHERE blank").fetchone()
    report.drop("empty rows", blank)
    for role, column in (("time", "time"), ("user", "id"), ("mark", "mark")):
        lacking = f"{column} IS NULL AND " + ("NOT blank" if role == "time" else "time IS NOT NULL")
        count, row = connection.execute(f"SELECT count(*), min(rowid) FROM rows WHERE {lacking}").fetchone()
        if count and config.incomplete_rows == "error":
            names = filter(None, [getattr(config, role), config.time_of_day if role == "time" else None])
            raise InputError(
                f"{row_name(row)}: the {role} in column {' or '.join(map(repr, names))} is missing "
                f"({count:,} such row(s)). Fill it in, or set data.incomplete_rows to drop."
            )
        if count:
            connection.execute(f"UPDATE rows SET time = NULL WHERE {lacking}")
            report.drop(f"rows without a {role}", count)
    filled = connection.execute("SELECT DISTINCT file FROM rows WHERE time IS NOT NULL").fetchall()
    for source in row_name.sources:
        if (source.split,) not in filled:
            raise NoEvents(f"{source.name} is empty of events: give a file with at least one complete row.")
