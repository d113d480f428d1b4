"""Reading a log's times, which are the text column `time` of the table `rows`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from tpp_jax.errors import InputError
from tpp_jax.events.clock import DAY, MICROSECONDS, Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.io.sources import RowNames
from tpp_jax.io.zone_names import zones_as_offsets

_NUMERIC_DATES = [
    joint.join((*order, year))
    for year in ("%Y", "%y")
    for joint in "/.-"
    for order in (("%d", "%m"), ("%m", "%d"))
] + [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%y-%m-%d",
    "%Y年%m月%d日",
    "%Y%m%dT%H%M%S",
    "%Y%m%dT%H%M%SZ",
    "%Y%m%d",
]
_NAMED_DATES = [
    *("%d %b %Y", "%d %b %y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y"),
    *("%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y", "%A, %d %B %Y"),
    *(
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %H:%M:%S %z %Y",
        "%a %b %d %H:%M:%S %Y %z",
        "%a %b %d %H:%M:%S.%f %Y",
    ),
    *("%a %b %d %I:%M:%S %p %z %Y", "%a %b %d %Y", "%a %d %b %Y", "%A, %d-%b-%y", "%a, %d-%b-%Y"),
]
_MONTHS = ["%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%YM%m", "%b %Y", "%B %Y", "%b-%Y", "%Y-%b", "%Y年%m月"]
_TIMES_OF_DAY = (
    [""]
    + [
        joint + time + zone
        for joint in (" ", ", ", "T", ":", " at ")
        for zone in ("", " %z", "%z", "Z", " UTC", " GMT")
        for time in ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%I:%M%p", "%H:%M:%S,%f")
    ]
    + [" %I:%M:%S%p", " %I:%M:%S.%f %p", " %H.%M.%S"]
)
_DIGIT_DATES = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DOUBTFUL_DIGITS = {"%y%m%d": 6, "%d%m%y": 6, "%m%d%y": 6, "%d%m%Y": 8, "%m%d%Y": 8}
SERIAL = "spreadsheet"  # days since 1899-12-30
_NO_DATE = "name the column of dates as data.time, and that of times of day as data.time_of_day"
OFFSET = r":\d\d([.,]\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$"


@dataclass(frozen=True)
class Reading:
    """One way to read the column. Its SQL gives microseconds or plain numbers, and NULL where it fails."""

    name: str
    sql: str
    clock: Clock
    setting: str | None = None  # the `time_format` that asks for it
    parameters: dict[str, Any] = field(default_factory=dict)


def choose_reading(connection: Any, config: DataConfig, row_name: RowNames) -> Reading:
    """The reading that fits every row. Two that fit and disagree are an error."""
    import duckdb

    # Only now, so that the timestamps of frames have become text in UTC.
    connection.execute("SET TimeZone = ?", [config.timezone])
    zones_as_offsets(connection, config, row_name)
    first_row, first = _first_row(connection, "true", {})
    failures: list[Any] = []
    for tier in _readings(config, first):
        fitting = []
        for reading in tier:
            try:
                query = f"SELECT {reading.sql} FROM (SELECT $first AS time)"
                if connection.execute(query, reading.parameters | {"first": first}).fetchone() == (None,):
                    continue
            except duckdb.InvalidInputException:
                raise InputError(
                    f"data.time_format is {config.time_format!r}: write a strptime pattern, "
                    "such as '%d/%m/%Y %H:%M'."
                ) from None
            if unread := _first_row(connection, f"{reading.sql} IS NULL", reading.parameters):
                failures.append((*unread, reading.name))
            else:
                fitting.append(reading)
        for rival in fitting[1:]:
            _require_agreement(connection, fitting[0], rival, row_name)
        if fitting:
            _require_no_doubt(connection, fitting[0], config, first, row_name(first_row))
            return fitting[0]
    # The reading that got furthest is most likely the one that was meant.
    row, text, above = max(failures or [(first_row, first, None)])
    raise InputError(f"{row_name(row)}: cannot read the time {text[:60]!r}: {_remedy(text, above, config)}.")


def _require_no_doubt(connection: Any, reading: Reading, config: DataConfig, first: str, place: str) -> None:
    if reading.clock.dated and reading.setting and not re.search(f"%-?[YyGcx]|^{SERIAL}$", reading.setting):
        raise InputError(
            f"{place}: data.time_format is {reading.setting!r}, which has no year, so {first!r} has no whole "
            f"date. Add the year to the file, or {_NO_DATE}."
        )
    if reading.clock.dated or config.time_format or not first.isdigit():
        return
    for pattern, width in _DOUBTFUL_DIGITS.items():
        # A spreadsheet drops the zero before a day or a month.
        date = f"try_strptime(lpad(time, {width}, '0'), '{pattern}')"
        fits = f"len(time) IN ({width - 1}, {width}) AND year({date}) BETWEEN 1950 AND 2100"
        if not _first_row(connection, f"NOT coalesce({fits}, false)", {}):
            query = f"SELECT count(DISTINCT time) >= 5 AND count(DISTINCT month({date})) > 1 FROM rows"
            if connection.execute(query).fetchone()[0]:
                raise InputError(
                    f"{place}: times such as {first} could be dates or plain numbers. Set data.time_format "
                    f"to their pattern, such as '{pattern}', or to 'number'."
                )


def require_dates(stamps: Float[np.ndarray, " events"], clock: Clock, name: str) -> None:
    """pandas and spreadsheets put a time of day that has no date on a day of their own."""
    if clock.form == "dates" and -25_570 * DAY <= stamps.min() <= stamps.max() < -25_565 * DAY:
        raise InputError(f"{name}: the times all fall at the start of 1900, so have no date: {_NO_DATE}.")


def _first_row(connection: Any, condition: str, parameters: dict[str, Any]) -> Any:
    query = f"SELECT rowid, time FROM rows WHERE time IS NOT NULL AND {condition} LIMIT 1"
    return connection.execute(query, parameters).fetchone()


def clock_of_dates(config: DataConfig) -> Clock:
    form: Any = "epoch" if config.epoch_unit else "dates"
    return Clock(form, config.epoch_unit, config.timezone, config.aware_times, config.tick_zone)


def name_of_numbers(config: DataConfig) -> str:
    return f"Unix time in {config.epoch_unit}" if config.epoch_unit else "plain numbers"


def _readings(config: DataConfig, first: str) -> list[Iterable[Reading]]:
    """Readings in tiers. The first tier with one that fits every row decides."""
    dates = clock_of_dates(config)
    with_comma = "CASE WHEN NOT contains(time, '.') THEN replace(time, ',', '.') END"
    number = f"try_cast({'time' if config.decimal == '.' else with_comma} AS DOUBLE)"
    if config.epoch_unit:
        sql = _in_years(f"round({number} * {MICROSECONDS[config.epoch_unit]})")
        numbers = Reading(name_of_numbers(config), sql, dates)
    else:
        numbers = Reading(
            name_of_numbers(config), _between(number, -1e300, 1e300), Clock("numbers"), "number"
        )
    # Left to itself, the cast reads 01/02/03 as a day in the year 1.
    year_first = "CASE WHEN time[5] IN ('-', '/') THEN time END"
    iso = Reading("ISO 8601", _in_years(f"epoch_us(try_cast({year_first} AS TIMESTAMPTZ))"), dates)

    if config.time_format == "number":
        return [[numbers]]
    if config.time_format == SERIAL:
        # To the millisecond, which is all that a spreadsheet keeps.
        local = f"epoch_ms(round(({_between(number, 61, 400_000)} - 25569) * {DAY // 1000})::BIGINT)"
        return [
            [
                Reading(
                    "a spreadsheet's serial numbers", f"epoch_us({local}::TIMESTAMPTZ)::DOUBLE", dates, SERIAL
                )
            ],
            [iso],
        ]
    if config.time_format:
        # ISO 8601 stays possible, since that is how the timestamps of frames and Parquet files arrive.
        patterns = dict.fromkeys([config.time_format.replace("%Z", "%z"), config.time_format])
        return [*([_by_pattern(pattern, first, dates)] for pattern in patterns), [iso]]
    # Numbers that all spell recent days, such as 20240131, are dates.
    digits = _DIGIT_DATES.get(len(first)) if first.isdigit() and not config.epoch_unit else None
    as_digits = [_by_pattern(digits, first, dates, 1950, 2100)] if digits else []
    return [
        as_digits,
        [numbers],
        [iso],
        (_by_pattern(date, first, dates) for date in _NUMERIC_DATES + _NAMED_DATES),
        (_by_pattern(month, first, dates) for month in _MONTHS),
    ]


def _by_pattern(pattern: str, example: str, clock: Clock, *years: int) -> Reading:
    """A pattern without hours may be followed by any usual time of day."""
    whole = any(hour in pattern for hour in ("%H", "%I", "%-H", "%-I", "%X", "%c", "%T"))
    formats = [pattern] if whole else [pattern + time for time in _TIMES_OF_DAY]
    # Each row tries the formats in turn, so those that look like the example come first.
    colons, twelve_hours = example.count(":"), example.upper().endswith(("AM", "PM"))
    formats.sort(key=lambda format: (format.count(":") != colons, ("%p" in format) != twelve_hours))
    name, text = f"formats_{pattern.encode().hex()}", "replace(replace(time, '\u202f', ' '), '\u00a0', ' ')"
    parameters = {name: list(dict.fromkeys(re.sub(" ?%z", "", format) for format in formats))}
    sql = f"epoch_us(try_strptime({text}, ${name}))"
    if clock.timezone != "UTC":
        # These patterns match a final Z, UTC or GMT as mere letters.
        in_zone = f"epoch_us(try_strptime({text}, ${name})::TIMESTAMPTZ)"
        sql = f"CASE WHEN regexp_matches(time, '[^A-Za-z](Z|UTC|GMT)$') THEN {sql} ELSE {in_zone} END"
    if zoned := [format for format in formats if "%z" in format]:
        # With %z, strptime rolls 30 February over into March, so the date is first checked without it.
        local = rf"regexp_replace({text}, ' ?[-+]\d\d(:?\d\d)?( \d{{4}})?$', '\2')"
        valid = f"try_strptime({local}, ${name}) IS NOT NULL"
        sql = f"coalesce({sql}, CASE WHEN {valid} THEN epoch_us(try_strptime({text}, ${name}_zoned)) END)"
        parameters[f"{name}_zoned"] = zoned
    return Reading(pattern, _in_years(sql, *years), clock, pattern, parameters)


def _between(sql: str, low: float, high: float) -> str:
    """A lambda, so that `sql` is computed once."""
    return f"list_filter([({sql})::DOUBLE], lambda parsed: parsed BETWEEN {low!r} AND {high!r})[1]"


def _in_years(microseconds: str, first: int = 1000, last: int = 3000) -> str:
    return _between(microseconds, (first - 1970) * 365.2425 * DAY, (last - 1970) * 365.2425 * DAY)


def _require_agreement(connection: Any, first: Reading, second: Reading, row_name: RowNames) -> None:
    if found := _first_row(connection, f"{first.sql} <> {second.sql}", first.parameters | second.parameters):
        raise InputError(
            f"{row_name(found[0])}: the date {found[1]!r} is ambiguous, as day and month fit in more than "
            f"one order. Set data.time_format to '{first.setting}' or '{second.setting}'."
        )


def _remedy(text: str, above: str | None, config: DataConfig) -> str:
    numeric = text.lstrip("-+").replace(",", "").replace(".", "").isdigit() and text.count(".") < 2
    if numeric and "," in text and config.decimal == ".":
        return (
            "if that is a decimal comma, set data.decimal to ','; otherwise remove the thousands separators"
        )
    if numeric and "." in text and config.decimal == ",":
        return "data.decimal is ',', so change it to '.' or remove the thousands separators"
    if numeric and config.epoch_unit:
        return (
            f"as Unix time in {config.epoch_unit} it is not in the years 1000 to 3000. Check data.epoch_unit"
        )
    if re.fullmatch(r"\d\d?:\d\d[\d:.]* ?([AP]M)?", text.upper()):
        return f"it has no date, so {_NO_DATE}"
    if above:
        return f"the rows above it are {above}, so correct it or set data.time_format"
    if config.time_format:
        return f"correct it, or change data.time_format, which is '{config.time_format}'"
    return "correct it, or set data.time_format to its strptime pattern, such as '%d/%m/%Y %H:%M'"


def count_local_times(connection: Any, clock: Clock) -> tuple[int, list[str]]:
    """How many dates have no zone, and a note if others have one."""
    if clock.form != "dates":
        return 0, []
    query = "SELECT count(*) FILTER (regexp_matches(time, ?)), count(time) FROM rows"
    zoned, total = connection.execute(query, [OFFSET]).fetchone()
    note = f"{zoned:,} times have a UTC offset. The other {total - zoned:,} are read as {clock.timezone}."
    return total - zoned, [note] if 0 < zoned < total else []


def doubts_about_unit(stamps: Float[np.ndarray, " events"], clock: Clock) -> list[str]:
    first, last = stamps.min(), stamps.max()
    if clock.form == "epoch" and 0 < first <= last < 40 * DAY:
        return ["All times fall in the first weeks of 1970: check data.epoch_unit."]
    if clock.form == "numbers" and 32_874 <= first <= last < 51_136:  # from 1990 to 2040
        return [
            "The times are read as plain numbers. If they are a spreadsheet's serial numbers of dates, "
            f"set data.time_format to {SERIAL}."
        ]
    return [
        f"The times are read as plain numbers. If they are Unix time, set data.epoch_unit to {unit}."
        for unit in ("s", "ms", "us", "ns")
        if clock.form == "numbers" and 5e14 < first * MICROSECONDS[unit] <= last * MICROSECONDS[unit] < 4e15
    ]
