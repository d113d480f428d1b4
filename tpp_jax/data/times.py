"""Reading a log's time column, which is the text column `time` of the table `rows`."""

from dataclasses import dataclass, field
from typing import Any

from tpp_jax.data.clock import MICROSECONDS, Clock
from tpp_jax.data.config import DataConfig
from tpp_jax.data.sources import RowNames
from tpp_jax.errors import InputError

_DATES = (
    *(
        mark.join((*order, year))
        for year in ("%Y", "%y")
        for mark in "/.-"
        for order in (("%d", "%m"), ("%m", "%d"))
    ),
    *(
        pattern.replace("%b", month)
        for month in ("%b", "%B")
        for pattern in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%b %d, %Y", "%b %d %Y", "%d/%b/%Y")
    ),
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%y-%m-%d", "%Y年%m月%d日", "%d%b%Y"),
    *("%a, %d %b %Y", "%A, %B %d, %Y", "%A, %d %B %Y", "%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y"),
    *("%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%dT%H%M%S%z"),
)
_TIMES_OF_DAY = (
    "",
    *(
        joint + time + zone
        for joint in (" ", ", ", "T", ":", " at ")
        for time in ("%H:%M:%S", "%H:%M", "%H:%M:%S.%n", "%H:%M:%S,%n", "%I:%M:%S %p", "%I:%M %p", "%I:%M%p")
        for zone in ("", "Z", "%z", " %z", " UTC", " GMT")
    ),
)
_DIGIT_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_OFFSET = r":\d\d([.,]\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$"
# Microseconds since 1970 of the years 1000 and 3000.
_EARLIEST, _LATEST = -30_610_224e9, 32_503_680e9


@dataclass(frozen=True)
class Reading:
    """One way to read the column. Its SQL gives microseconds or plain numbers, and NULL where it fails."""

    name: str
    sql: str
    clock: Clock
    pattern: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)


def read_times(connection: Any, config: DataConfig, row_name: RowNames) -> tuple[Reading, list[str]]:
    """Make the table `times`, row for row, by the one reading that fits every row. Also gives notes."""
    import duckdb

    query = "SELECT time FROM rows WHERE time IS NOT NULL LIMIT 200"
    sample = [text for (text,) in connection.execute(query).fetchall()]
    try:
        tiers = _readings(connection, config, sample)
    except duckdb.Error:
        raise InputError(
            f"data.time_format is {config.time_format!r}: write a strptime pattern such as '%d/%m/%Y %H:%M'."
        ) from None
    failures = []
    for tier in tiers:
        fitting: Reading | None = None
        for reading in (reading for reading in tier if _parse(connection, reading, sample[:1]) != [None]):
            table = "rival" if fitting else "times"
            query = f"CREATE OR REPLACE TABLE {table} AS SELECT {reading.sql} AS stamp FROM rows"
            connection.execute(query, reading.parameters)
            unread = f"SELECT min(rows.rowid) FROM rows POSITIONAL JOIN {table} WHERE stamp IS NULL AND time IS NOT NULL"
            (row,) = connection.execute(unread).fetchone()
            if row is not None:
                failures.append((row, reading))
            elif fitting:
                _require_agreement(connection, fitting, reading, row_name)
            else:
                fitting = reading
        if fitting:
            return fitting, _notes(connection, fitting)
    raise _unreadable(
        connection, config, max(failures, key=lambda failure: failure[0], default=None), row_name
    )


def _readings(connection: Any, config: DataConfig, sample: list[str]) -> list[list[Reading]]:
    """Readings in tiers. The first tier with one that fits every row decides."""
    dates = Clock("epoch", config.epoch_unit) if config.epoch_unit else Clock("dates")
    text = (
        "time"
        if config.decimal == "."
        else "CASE WHEN NOT contains(time, '.') THEN replace(time, ',', '.') END"
    )
    number = f"try_cast({text} AS DOUBLE)"
    if config.epoch_unit:
        sql = _within(f"round({number} * {MICROSECONDS[config.epoch_unit]})", _EARLIEST, _LATEST)
        numbers = Reading(f"Unix time in {config.epoch_unit}", sql, dates)
    else:
        numbers = Reading("plain numbers", _within(number, -1e300, 1e300), Clock("numbers"), "number")
    # DuckDB's cast reads 01/02/03 as a day in the year 1, and takes the words epoch and infinity.
    cast = "epoch_us(try_cast(CASE WHEN time[5] IN ('-', '/') THEN time END AS TIMESTAMPTZ))"
    iso = Reading("ISO 8601", _within(cast, _EARLIEST, _LATEST), dates)

    def by_pattern(pattern: str, earliest: float = _EARLIEST, latest: float = _LATEST) -> Reading:
        whole = any(hour in pattern for hour in ("%H", "%I", "%-H", "%-I", "%X", "%c", "%T"))
        formats = [pattern] if whole else [pattern + time for time in _TIMES_OF_DAY]
        sql = _within("epoch_us(try_strptime(replace(time, '\u202f', ' '), $formats))", earliest, latest)
        return Reading(pattern, sql, dates, pattern, {"formats": formats})

    if config.time_format == "number":
        return [[numbers], [iso]]
    if config.time_format:
        given = by_pattern(config.time_format)
        _parse(connection, given, sample[:1])
        # Frames and Parquet files hold real timestamps, which arrive here in ISO 8601.
        return [[given], [iso]]
    digits = _DIGIT_DATES.get(len(sample[0])) if sample[0].isdigit() and not config.epoch_unit else None
    # Numbers that all spell days from 1950 to 2100, such as 20240131, are dates.
    as_digits = [by_pattern(digits, -631_152e9, 4_102_444.8e9)] if digits else []
    return [as_digits, [numbers], [iso], [by_pattern(pattern) for pattern in _DATES]]


def _within(sql: str, low: float, high: float) -> str:
    return f"(SELECT CASE WHEN parsed BETWEEN {low!r} AND {high!r} THEN parsed END FROM (SELECT ({sql})::DOUBLE AS parsed))"


def _parse(connection: Any, reading: Reading, texts: list[str]) -> list[float | None]:
    query = f"SELECT {reading.sql} FROM (SELECT unnest($texts) AS time)"
    return [stamp for (stamp,) in connection.execute(query, reading.parameters | {"texts": texts}).fetchall()]


def _require_agreement(connection: Any, first: Reading, second: Reading, row_name: RowNames) -> None:
    differing = connection.execute("""
        SELECT rows.rowid, time FROM rows POSITIONAL JOIN times POSITIONAL JOIN rival
        WHERE times.stamp <> rival.stamp LIMIT 1""").fetchone()
    if differing:
        raise InputError(
            f"{row_name(differing[0])}: the date {differing[1]!r} is ambiguous, as day and month fit in either "
            f"order. Set data.time_format to '{first.pattern}' or '{second.pattern}'."
        )


def _unreadable(
    connection: Any, config: DataConfig, failure: tuple[int, Reading] | None, row_name: RowNames
) -> InputError:
    query = "SELECT rowid, time FROM rows WHERE rowid >= ? AND time IS NOT NULL LIMIT 1"
    row, text = connection.execute(query, [failure[0] if failure else 0]).fetchone()
    numeric = text.lstrip("-+").replace(",", "").replace(".", "").isdigit() and text.count(".") < 2
    if numeric and "," in text and config.decimal == ".":
        remedy = "if that is a decimal comma, set data.decimal to ','; remove thousands separators"
    elif numeric and "." in text and config.decimal == ",":
        remedy = "data.decimal is ',', so change it to '.' or remove the thousands separators"
    elif numeric and config.epoch_unit:
        remedy = f"as Unix time in {config.epoch_unit} it lies outside the years 1000 to 3000, so check data.epoch_unit"
    elif failure:
        remedy = f"the rows above it are {failure[1].name}, so correct it or set data.time_format"
    else:
        remedy = "correct it, or set data.time_format to its strptime pattern, such as '%d/%m/%Y %H:%M'"
    return InputError(f"{row_name(row)}: cannot read the time {text[:60]!r}: {remedy}.")


def _notes(connection: Any, reading: Reading) -> list[str]:
    if reading.clock.form == "dates":
        query = "SELECT count(*) FILTER (regexp_matches(time, $offset)), count(time) FROM rows"
        zoned, total = connection.execute(query, {"offset": _OFFSET}).fetchone()
        if 0 < zoned < total:
            return [f"{zoned:,} times have a UTC offset. The other {total - zoned:,} are read as UTC."]
        return []
    first, last = connection.execute("SELECT min(stamp), max(stamp) FROM times").fetchone()
    if reading.clock.form == "epoch":
        early = 0 < first <= last < 40 * MICROSECONDS["d"]
        return ["All times fall in the first weeks of 1970: check data.epoch_unit."] if early else []
    for unit in ("s", "ms", "us", "ns"):
        if 5e14 < first * MICROSECONDS[unit] <= last * MICROSECONDS[unit] < 4e15:
            return [
                f"The times are read as plain numbers. If they are Unix time, set data.epoch_unit to {unit}."
            ]
    return []
