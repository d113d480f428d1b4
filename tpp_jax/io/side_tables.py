"""The tables beside a log: one with a row for each user, and a calendar with a row for each day.

In the Arrow table that is read, the first column is the key and the others are text. In the staging table the
key is called `time`, whatever it holds, because the readers of text files and of dates look for it there.
"""

from typing import Any

from tpp_jax.errors import InputError
from tpp_jax.events.clock import DAY
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import Table
from tpp_jax.io.formats.base import Source
from tpp_jax.io.ids import clean_ids
from tpp_jax.io.sources import database, open_sources
from tpp_jax.io.staging import Staging
from tpp_jax.io.times import HAS_OFFSET, UnreadableTime, choose_time_format


def read_users(given: Any, config: DataConfig) -> Table:
    """Read the users' table from a path, a glob or a frame."""
    name = config.user or "user"
    with database() as connection:
        sources = open_sources(connection, given, _layout(name, config), "The users' frame")
        columns = (sources[0].find(name), sources[0].find("user"))
        key = next((column for column in columns if column in sources[0].columns), None)
        key = key or sources[0].require(name, "name its column of ids as the log does")
        staging, names = _stage(sources, key)
        clean_ids(staging, "time", key)
        _refuse_repeats(staging, "user")
        query = "SELECT * EXCLUDE (blank) FROM rows WHERE time IS NOT NULL ORDER BY rowid"
        return staging.arrow(query).rename_columns(names)


def read_calendar(given: Any, config: DataConfig) -> Table:
    """Read the calendar from a path, a glob or a frame. It comes back in order of date."""
    with database() as connection:
        sources = open_sources(connection, given, _layout("date", config), "The calendar's frame")
        key = sources[0].require("date", "give the calendar a column of that name")
        staging, names = _stage(sources, key)
        _convert_to_local_days(staging, config.timezone)
        _refuse_repeats(staging, "date")
        values = "* EXCLUDE (blank, time)"
        if config.decimal == ",":
            values = rf"regexp_replace(COLUMNS({values}), '^([-+]?\d*),(\d+)$', '\1.\2')"
        query = f"SELECT time::DATE, {values} FROM rows WHERE time IS NOT NULL ORDER BY 1"
        return staging.arrow(query).rename_columns(names)


def _layout(key: str, config: DataConfig) -> DataConfig:
    """Of the log's settings only the encoding applies. The header is the line that names the key."""
    return DataConfig(user=key, time=key, mark=key, encoding=config.encoding)


def _stage(sources: list[Source], key: str) -> tuple[Staging, list[str]]:
    """Stage every column as text. Returns the table and the names of its columns, with the key first."""
    first = sources[0]
    skipped = ("", key, *first.folder_columns)
    others = [column for column in first.columns + first.unreadable_columns if column not in skipped]
    if not others:
        raise InputError(f"{first.name} has only the column {key!r}: add columns that describe each row.")
    names = [key, *others]
    staging = Staging(sources, ["blank BOOL", "time TEXT", *(f"value{n} TEXT" for n in range(len(others)))])
    for source in sources:
        columns = [source.require(name) for name in names]
        texts = [f"nfc_normalize({source.text_sql(column)})" for column in columns]
        staging.append(source, [source.blank_sql(), *texts], dict.fromkeys(columns, "VARCHAR"))
    if found := staging.first("time IS NULL AND NOT blank"):
        row, _ = found
        raise InputError(f"{staging.locate(row)}: {key!r} is missing. Fill it in, or remove the row.")
    if not staging.count("time IS NOT NULL"):
        raise InputError(f"{first.name} has no rows: fill it, or leave it out.")
    return staging, names


def _convert_to_local_days(staging: Staging, timezone: str) -> None:
    """Rewrite each staged date as 2024-01-31."""
    try:
        time_format = choose_time_format(staging, DataConfig(timezone=timezone))
    except UnreadableTime as error:  # Its remedy is a setting that only the log has.
        cause, _ = error.args
        raise UnreadableTime(cause, "write the calendar's dates as in 2024-01-31") from None
    if not time_format.clock.dated:
        name = staging.sources[0].name
        raise InputError(f"{name}: 'date' holds plain numbers. Write dates, as in 2024-01-31.")
    stamp = f"({time_format.sql})::BIGINT"
    # A date with an offset is a midnight: in UTC, or else in the log's zone or one near it.
    local = f"make_timestamp(to_local({stamp}, ''))"
    day = f"""CASE WHEN NOT {HAS_OFFSET} THEN {local}::DATE
        WHEN {stamp} % {DAY} = 0 THEN make_timestamp({stamp})::DATE
        ELSE ({local} + INTERVAL 12 HOUR)::DATE END"""
    staging.execute(f"UPDATE rows SET time = {day} WHERE time IS NOT NULL", time_format.parameters)


def _refuse_repeats(staging: Staging, noun: str) -> None:
    query = """
        SELECT rowid, time, min(rowid) OVER (PARTITION BY time) AS first_row
        FROM rows WHERE time IS NOT NULL QUALIFY rowid > first_row ORDER BY rowid LIMIT 1"""
    if found := staging.execute(query).fetchone():
        row, key, first_row = found
        raise InputError(
            f"{staging.locate(row)} repeats the {noun} {key!r} of row {first_row + 1}: "
            f"keep one row for each {noun}."
        )
