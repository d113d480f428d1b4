"""Choosing the one format that fits a log's times, which are the text column `time` of the staging table."""

import re

import numpy as np
from jaxtyping import Float

from tpp_jax.errors import InputError
from tpp_jax.events.clock import DAY, MICROSECONDS, Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.io.clock_digits import read_clock_digits
from tpp_jax.io.epoch_units import refuse_mixed_units
from tpp_jax.io.staging import Staging
from tpp_jax.io.time_formats import RECENT_YEARS, SPREADSHEET, TimeFormat, candidate_formats
from tpp_jax.io.zone_names import read_zone_names
from tpp_jax.io.zone_sql import define_zone_functions

# SQL that is true of a time that ends in its offset from UTC
HAS_OFFSET = r"regexp_matches(time, ':\d\d([.,]\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$')"

# Patterns of digits that are too doubtful to be chosen unasked, each with its number of digits
_DOUBTFUL_PATTERNS = {"%y%m%d": 6, "%d%m%y": 6, "%m%d%y": 6, "%d%m%Y": 8, "%m%d%Y": 8}
_NUMBER = r"\d+([.,]\d*)?([eE]\+?\d+)?"
_IF_NO_DATE = "name the column of dates as data.time, and that of times of day as data.time_of_day"


class UnreadableTime(InputError):
    """No single format fits the times.

    Its `args` are the cause and the remedy, so that the reader of a calendar can give another remedy.
    """

    def __str__(self) -> str:
        return f"{': '.join(self.args)}."


def choose_time_format(staging: Staging, config: DataConfig) -> TimeFormat:
    """The most preferred format that fits every row. Two that fit and disagree are an error."""
    define_zone_functions(staging.connection, config.timezone)
    clock_digits = read_clock_digits(staging, config)
    spelling = read_zone_names(staging, config)._replace(clock_digits=clock_digits)
    first_row, example = staging.first("time IS NOT NULL")
    if config.epoch_unit or (config.time_format is None and re.fullmatch(_NUMBER, example)):
        refuse_mixed_units(staging, config)
    # Where formats that fit the example fail: the row, its text, and the name of the format
    failures: list[tuple[int, str, str]] = []
    for tier in candidate_formats(config, spelling):
        fitting = []
        for candidate in tier:
            if not _fits_example(staging, candidate, example, config):
                continue
            unread = f"time IS NOT NULL AND {candidate.sql} IS NULL"
            if failure := staging.first(unread, "time", candidate.parameters):
                row, text = failure
                failures.append((row, text, candidate.name))
            else:
                fitting.append(candidate)
        if fitting:
            chosen, *rivals = fitting
            for rival in rivals:
                _require_agreement(staging, chosen, rival)
            _require_year(staging, chosen, first_row, example)
            if not chosen.clock.dated and not config.time_format and example.isdigit():
                _refuse_doubtful_digits(staging, first_row, example)
            return chosen
    # The format that got furthest is most likely the one that was meant.
    row, text, format_above = max(failures, default=(first_row, example, None))
    cause = f"{staging.locate(row)}: cannot read the time {text[:60]!r}"
    raise UnreadableTime(cause, _remedy(text, format_above, config))


def _fits_example(staging: Staging, candidate: TimeFormat, example: str, config: DataConfig) -> bool:
    import duckdb

    query = f"SELECT {candidate.sql} IS NOT NULL FROM (SELECT $example AS time)"
    try:
        return staging.execute(query, candidate.parameters | {"example": example}).fetchone()[0]
    except duckdb.InvalidInputException:
        raise InputError(
            f"data.time_format is {config.time_format!r}: write a strptime pattern, such as '%d/%m/%Y %H:%M'."
        ) from None


def _require_agreement(staging: Staging, chosen: TimeFormat, rival: TimeFormat) -> None:
    differs = f"time IS NOT NULL AND {chosen.sql} <> {rival.sql}"
    if found := staging.first(differs, "time", chosen.parameters | rival.parameters):
        row, text = found
        raise UnreadableTime(
            f"{staging.locate(row)}: the date {text!r} is ambiguous, as day and month fit in more than "
            "one order",
            f"set data.time_format to '{chosen.setting}' or '{rival.setting}'",
        )


def _require_year(staging: Staging, chosen: TimeFormat, row: int, example: str) -> None:
    if chosen.setting not in (None, "number", SPREADSHEET) and not re.search("%-?[YyGcx]", chosen.name):
        raise InputError(
            f"{staging.locate(row)}: data.time_format is {chosen.setting!r}, which has no year, so "
            f"{example!r} has no whole date. Add the year to the file, or {_IF_NO_DATE}."
        )


def _refuse_doubtful_digits(staging: Staging, row: int, example: str) -> None:
    """Refuse plain numbers that all spell dates, such as 240131, if there are too many for a coincidence."""
    first_year, last_year = RECENT_YEARS
    for pattern, width in _DOUBTFUL_PATTERNS.items():
        # A spreadsheet drops the zero before a day or a month, so one digit may be missing.
        date = f"try_strptime(lpad(time, {width}, '0'), '{pattern}')"
        fits = f"len(time) IN ({width - 1}, {width}) AND year({date}) BETWEEN {first_year} AND {last_year}"
        if staging.first(f"time IS NOT NULL AND NOT coalesce({fits}, false)"):
            continue
        query = f"SELECT count(DISTINCT time), count(DISTINCT month({date})) FROM rows"
        num_dates, num_months = staging.execute(query).fetchone()
        if num_dates >= 5 and num_months > 1:
            raise UnreadableTime(
                f"{staging.locate(row)}: times such as {example} could be dates or plain numbers",
                f"set data.time_format to their pattern, such as '{pattern}', or to 'number'",
            )


def _remedy(text: str, format_above: str | None, config: DataConfig) -> str:
    """What to do about a time that cannot be read. `format_above` names the format of the rows above it."""
    numeric = text.lstrip("-+").replace(",", "").replace(".", "").isdigit() and text.count(".") < 2
    if numeric and "," in text and config.decimal != ",":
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
        return f"it has no date, so {_IF_NO_DATE}"
    if format_above:
        return f"the rows above it are {format_above}, so correct it or set data.time_format"
    if config.time_format:
        return f"correct it, or change data.time_format, which is '{config.time_format}'"
    return "correct it, or set data.time_format to its strptime pattern, such as '%d/%m/%Y %H:%M'"


def require_dates(stamps: Float[np.ndarray, " events"], clock: Clock, name: str) -> None:
    """Refuse times of day without dates, which pandas and spreadsheets put on a day close to 1900-01-01."""
    earliest = -25_570 * DAY  # 1899-12-29
    if clock.form == "dates" and earliest <= stamps.min() <= stamps.max() < earliest + 5 * DAY:
        raise InputError(f"{name}: the times all fall at the start of 1900, so have no date: {_IF_NO_DATE}.")


def doubts_about_unit(stamps: Float[np.ndarray, " events"], clock: Clock) -> list[str]:
    """A note if the size of the times suggests that they were read in the wrong unit."""
    first, last = stamps.min(), stamps.max()
    if clock.form == "epoch" and 0 < first <= last < 40 * DAY:
        return ["All times fall in the first weeks of 1970: check data.epoch_unit."]
    if clock.dated:
        return []
    if 32_874 <= first <= last < 51_136:  # As serial numbers, these are the years 1990 to 2039.
        return [
            "The times are read as plain numbers. If they are a spreadsheet's serial numbers of dates, "
            f"set data.time_format to {SPREADSHEET}."
        ]
    for unit in ("s", "ms", "us", "ns"):
        if 5e14 < first * MICROSECONDS[unit] <= last * MICROSECONDS[unit] < 4e15:  # From 1985 to 2096
            return [
                f"The times are read as plain numbers. If they are Unix time, set data.epoch_unit to {unit}."
            ]
    return []
