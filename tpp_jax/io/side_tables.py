"""The tables beside a log: one with a row for each user, and one with a row for each day.

In what is read from them, the first column is the key and the others are text.
"""

import re
from typing import Any

import numpy as np

from tpp_jax.errors import InputError
from tpp_jax.events.clock import DAY
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import Table
from tpp_jax.io.sources import RowNames, Source, as_arrow, database, open_sources
from tpp_jax.io.times import OFFSET, choose_reading


def read_users(given: Any, config: DataConfig) -> Table:
    with database() as connection:
        sources = _open(connection, given, "The users' frame", config, config.user or "user")
        key = sources[0].find(config.user or "user") or sources[0].find("user")
        key = key or sources[0].require(config.user or "user", "name its column of ids as the log does")
        table, row_name = _read(connection, sources, key)
        _refuse_repeats(connection, table, row_name, "user")
        return table


def read_calendar(given: Any, config: DataConfig) -> Table:
    """In order of date."""
    with database() as connection:
        sources = _open(connection, given, "The calendar's frame", config, "date")
        key = sources[0].require("date", "give the calendar a column of that name")
        table, row_name = _read(connection, sources, key)
        try:
            reading = choose_reading(connection, DataConfig(timezone=config.timezone), row_name)
        except InputError as error:  # its remedy is a setting that only the log has
            cause = re.split(r"(?<='):|\. Set ", str(error))[0]
            raise InputError(f"{cause}: write the calendar's dates as in 2024-01-31.") from None
        if not reading.clock.dated:
            raise InputError(f"{sources[0].name}: 'date' holds plain numbers. Write dates, as in 2024-01-31.")
        stamp = f"({reading.sql})::BIGINT"
        # A frame's dates may be midnights in UTC, in the log's zone, or in one near it.
        day = f"""CASE WHEN NOT regexp_matches(time, '{OFFSET}') THEN make_timestamptz({stamp})::DATE
            WHEN {stamp} % {DAY} = 0 THEN make_timestamp({stamp})::DATE
            ELSE (make_timestamptz({stamp}) + INTERVAL 12 HOUR)::DATE END"""
        query = f"SELECT {day} AS day FROM rows WHERE time IS NOT NULL ORDER BY rowid"
        days = as_arrow(connection, query, reading.parameters)["day"]
        table = table.set_column(0, key, days)
        _refuse_repeats(connection, table, row_name, "date")
        return _with_decimal_points(table.sort_by(key)) if config.decimal == "," else table.sort_by(key)


def _with_decimal_points(calendar: Table) -> Table:
    import pyarrow.compute as pc

    for position, name in enumerate(calendar.column_names[1:], 1):
        column = pc.replace_substring_regex(calendar[position], r"^([-+]?\d*),(\d+)$", r"\1.\2")
        calendar = calendar.set_column(position, name, column)
    return calendar


def _open(connection: Any, given: Any, name: str, config: DataConfig, key: str) -> list[Source]:
    spelling = DataConfig(user=key, time=key, mark=key, encoding=config.encoding)
    sources = open_sources(connection, given, 0, spelling)
    if not isinstance(given, str):
        sources[0].name = name
    return sources


def _read(connection: Any, sources: list[Source], key: str) -> tuple[Table, RowNames]:
    """The key stands in the column `time` of `rows`, where the readers of text and of dates look for it."""
    own = sources[0].columns[: len(sources[0].columns) - sources[0].of_folders] + sources[0].unreadable
    names = [key, *(column for column in own if column and column != key)]
    if len(names) == 1:
        raise InputError(
            f"{sources[0].name} has only the column {key!r}: add columns that describe each row."
        )
    others = [f"x{n}" for n in range(1, len(names))]
    connection.execute(f"CREATE TABLE rows (blank BOOL, time TEXT, {', '.join(f'{x} TEXT' for x in others)})")

    def append(source: Source) -> int:
        columns = [source.require(name, "give every file the same columns") for name in names]
        select = ", ".join([source.blank(), *(f"nfc_normalize({source.text(name)})" for name in columns)])
        return source.append_to_rows(select, dict.fromkeys(columns, "VARCHAR"))

    row_name = RowNames(sources, list(map(append, sources)), "row")
    (row,) = connection.execute("SELECT min(rowid) FROM rows WHERE time IS NULL AND NOT blank").fetchone()
    if row is not None:
        raise InputError(f"{row_name(row)}: {key!r} is missing. Fill it in, or remove the row.")
    query = "SELECT * EXCLUDE (blank) FROM rows WHERE time IS NOT NULL ORDER BY rowid"
    table = as_arrow(connection, query)
    if not len(table):
        raise InputError(f"{sources[0].name} has no rows: fill it, or leave it out.")
    return table.rename_columns(names), row_name


def _refuse_repeats(connection: Any, table: Table, row_name: RowNames, noun: str) -> None:
    codes = table[0].combine_chunks().dictionary_encode().indices.to_numpy()
    # Codes are given in order of appearance, so until the first repeat each row has its own number.
    if len(repeats := np.flatnonzero(codes != np.arange(len(codes)))):
        rows = connection.execute("SELECT rowid FROM rows WHERE time IS NOT NULL ORDER BY rowid").fetchall()
        (later,), (earlier,) = rows[repeats[0]], rows[codes[repeats[0]]]
        raise InputError(
            f"{row_name(later)} repeats the {noun} {str(table[0][int(repeats[0])])!r} of row {earlier + 1}: "
            f"keep one row for each {noun}."
        )
