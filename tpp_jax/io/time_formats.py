"""The ways in which a column of times may be written, each as SQL that parses the text column `time`.

DuckDB only parses. A local time becomes an instant through the function `to_utc` of `zone_sql`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tpp_jax.events.clock import DAY, MICROSECONDS, Clock
from tpp_jax.events.config import DataConfig

SPREADSHEET = "spreadsheet"  # The `data.time_format` of serial numbers, which are days since 1899-12-30
RECENT_YEARS = (1950, 2100)  # Bare digits are taken for dates only within these years.
_ALL_YEARS = (1000, 3000)  # A time outside these years has been misread.

# fmt: off
_DATES = [
    "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y",
    "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%m.%d.%y", "%d-%m-%y", "%m-%d-%y",
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%y-%m-%d", "%Y年%m月%d日",
    "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%d",
    # With the name of the month
    "%d %b %Y", "%d %b %y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y",
    "%d/%b/%y", "%d%b%y", "%d.%b.%Y", "%d %b, %Y", "%b/%d/%Y", "%b-%d-%Y", "%Y-%b-%d", "%Y/%b/%d",
    "%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%B %d, %Y", "%B %d %Y",
    # With the day of the week too
    "%a, %d %b %Y", "%A, %B %d, %Y", "%A, %d %B %Y",
    "%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y %z", "%a %b %d %H:%M:%S.%f %Y",
    "%a %b %d %I:%M:%S %p %z %Y", "%a %b %d %Y", "%a %d %b %Y", "%A, %d-%b-%y", "%a, %d-%b-%Y",
]
# fmt: on
_MONTHS = ["%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%YM%m", "%b %Y", "%B %Y", "%b-%Y", "%Y-%b", "%Y年%m月"]
_DATES_BY_DIGITS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_TIMES_OF_DAY = [  # What may follow a date
    "",
    *(
        joint + time + zone
        for joint in (" ", ", ", "T", ":", " at ")
        for zone in ("", " %z", "%z", "Z", " UTC", " GMT")
        for time in ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%I:%M%p", "%H:%M:%S,%f")
    ),
    " %I:%M:%S%p",
    " %I:%M:%S.%f %p",
    " %H.%M.%S",
    " %I.%M.%S.%f %p",
    " %I.%M.%S.%n %p",
]
_SERIAL_OF_1970 = 25_569  # The serial number of 1970-01-01
_SERIALS = (61, 400_000)  # From 1900-03-01, after Excel's false leap day, to the year 2995


@dataclass(frozen=True)
class TimeFormat:
    """One way to read the column of times."""

    name: str  # For messages and `tpp-jax inspect`
    sql: str  # Gives microseconds since 1970, or plain numbers, and NULL where the text does not fit
    clock: Clock
    setting: str | None = None  # The `data.time_format` that asks for it
    parameters: dict[str, Any] = field(default_factory=dict)  # Those that `sql` uses


class Spelling(NamedTuple):
    """What is known of a column of times before its format is chosen."""

    example: str  # The first time
    text: str = "time"  # SQL for a time without the name of its zone
    zone: str = "''"  # SQL for that name, which is empty for `data.timezone`
    clock_digits: str | None = None  # The pattern of a time of day in bare digits, such as %H%M%S

    def is_in_utc(self, clock: Clock) -> bool:
        """Whether the times without an offset need no conversion."""
        return clock.timezone == "UTC" and self.zone == "''"

    def to_utc(self, local_microseconds: str) -> str:
        """SQL for the instant of a time that has no offset."""
        return f"to_utc({local_microseconds}, {self.zone})"


def candidate_formats(config: DataConfig, spelling: Spelling) -> Iterator[list[TimeFormat]]:
    """The formats to try on a column, in tiers of falling preference."""
    form: Any = "epoch" if config.epoch_unit else "dates"
    clock = Clock(form, config.epoch_unit, config.timezone, config.aware_times, config.tick_zone)
    example = spelling.example
    # ISO 8601 stays possible beside a given format, since the timestamps of frames and Parquet arrive so.
    iso = _iso_8601(spelling, clock)
    if config.time_format == "number":
        yield [_numbers(config, clock)]
    elif config.time_format == SPREADSHEET:
        yield [_serial_numbers(config, spelling, clock)]
        yield [iso]
    elif config.time_format:
        yield [_strptime(config.time_format, spelling, clock)]
        yield [iso]
    else:
        # Numbers that all spell recent dates, such as 20240131, are dates.
        if example.isdigit() and len(example) in _DATES_BY_DIGITS and not config.epoch_unit:
            yield [_strptime(_DATES_BY_DIGITS[len(example)], spelling, clock, RECENT_YEARS)]
        yield [_numbers(config, clock)]
        yield [iso]
        for patterns in (_DATES, _MONTHS):
            yield [_strptime(pattern, spelling, clock) for pattern in patterns if _may_fit(pattern, example)]


def _may_fit(pattern: str, example: str) -> bool:
    """A quick test, since each pattern that is tried costs a query."""
    if pattern.startswith("%Y%m") and not example[:8].isdigit():
        return False  # strptime would take 240314 for 4 January 2403.
    if re.search("%[abAB]", pattern) and not re.search("[A-Za-z]{3}", example):
        return False
    return set(re.sub("%.| ", "", pattern)) <= set(example)


def _numbers(config: DataConfig, clock: Clock) -> TimeFormat:
    number = number_sql("time", config.decimal)
    if config.epoch_unit is None:
        return TimeFormat("plain numbers", _between(number, -1e300, 1e300), Clock("numbers"), "number")
    microseconds = f"round({number} * {MICROSECONDS[config.epoch_unit]})"
    return TimeFormat(f"Unix time in {config.epoch_unit}", _within_years(microseconds), clock)


def _serial_numbers(config: DataConfig, spelling: Spelling, clock: Clock) -> TimeFormat:
    """Rounded to the millisecond, which is all that a spreadsheet keeps."""
    serial = _between(number_sql("time", config.decimal), *_SERIALS)
    local_time = f"1000 * round(({serial} - {_SERIAL_OF_1970}) * {DAY // 1000})::BIGINT"
    sql = f"({spelling.to_utc(local_time)})::DOUBLE"
    return TimeFormat("a spreadsheet's serial numbers", sql, clock, SPREADSHEET)


def _iso_8601(spelling: Spelling, clock: Clock) -> TimeFormat:
    # Only text that begins with a whole year is cast, since the cast reads 01/02/03 as a day in the year 1.
    year_first = f"CASE WHEN time[5] IN ('-', '/') THEN {spelling.text} END"
    sql = f"epoch_us(try_cast({year_first} AS TIMESTAMPTZ))"
    if not spelling.is_in_utc(clock):
        local = spelling.to_utc(f"epoch_us(try_cast({year_first} AS TIMESTAMP))")
        # Whatever else the cast accepts after the date and the time of day is an offset.
        has_no_offset = rf"regexp_full_match({spelling.text}, '\d+[-/]\d+[-/]\d+[\sT\d:.]*')"
        sql = f"CASE WHEN {has_no_offset} THEN {local} ELSE {sql} END"
    return TimeFormat("ISO 8601", _within_years(sql), clock)


def _strptime(
    pattern: str, spelling: Spelling, clock: Clock, years: tuple[int, int] = _ALL_YEARS
) -> TimeFormat:
    """Dates in a strptime pattern. One without hours may be followed by any usual time of day."""
    has_hours = re.search("%(-?[HI]|[XcT])", pattern)
    patterns = [pattern] if has_hours else [pattern + time for time in _TIMES_OF_DAY]
    if spelling.clock_digits and not has_hours:
        # The run keeps the whole pattern, since a small file may not show what its digits mean.
        pattern = f"{pattern} {spelling.clock_digits}"
        patterns = [pattern]
    # By now the name of a zone has become an offset, or is read apart from the pattern.
    patterns = [other.replace("%Z", "%z") for other in patterns]
    # Each row tries the patterns in turn, so those that look like the example come first.
    colons = spelling.example.count(":")
    twelve_hours = spelling.example.upper().endswith(("AM", "PM"))
    patterns.sort(key=lambda other: (other.count(":") != colons, ("%p" in other) != twelve_hours))
    with_offset = [other for other in patterns if "%z" in other]
    without_offset = list(dict.fromkeys(re.sub(" ?%z", "", other) for other in patterns))

    # Two formats may meet in one query, so each has parameters of its own.
    key = f"patterns_{pattern.encode().hex()}"
    parameters = {key: without_offset}
    # No-break spaces count as spaces.
    text = f"replace(replace({spelling.text}, '\u202f', ' '), '\u00a0', ' ')"
    sql = f"epoch_us(try_strptime({text}, ${key}))"
    if not spelling.is_in_utc(clock):
        local = spelling.to_utc(sql)
        # A time is local unless it ends in Z, UTC or GMT, which the patterns match as mere letters.
        sql = f"CASE WHEN regexp_matches(time, '[^A-Za-z](Z|UTC|GMT)$') THEN {sql} ELSE {local} END"
    if with_offset:
        # With %z, strptime rolls 30 February over into March, so the date is first checked without it.
        stripped = rf"regexp_replace({text}, ' ?[-+]\d\d(:?\d\d)?( \d{{4}})?$', '\2')"
        is_valid = f"try_strptime({stripped}, ${key}) IS NOT NULL"
        sql = f"coalesce({sql}, CASE WHEN {is_valid} THEN epoch_us(try_strptime({text}, ${key}_offset)) END)"
        parameters[f"{key}_offset"] = with_offset
    return TimeFormat(pattern, _within_years(sql, years), clock, pattern, parameters)


def _within_years(microseconds: str, years: tuple[int, int] = _ALL_YEARS) -> str:
    low, high = ((year - 1970) * 365.2425 * DAY for year in years)
    return _between(microseconds, low, high)


def _between(number: str, low: float, high: float) -> str:
    """The number if it lies in a range. The list and the lambda make DuckDB compute it only once."""
    return f"list_filter([({number})::DOUBLE], lambda parsed: parsed BETWEEN {low!r} AND {high!r})[1]"


def number_sql(text: str, decimal: str | None) -> str:
    """SQL that reads a number with the mark `decimal` and no thousands separators, or else gives NULL."""
    if decimal == ",":
        text = f"CASE WHEN NOT contains({text}, '.') THEN replace({text}, ',', '.') END"
    return f"try_cast({text} AS DOUBLE)"
