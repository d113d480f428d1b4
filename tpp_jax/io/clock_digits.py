"""Times of day that are written as bare digits, as SAP writes 090507 for 09:05:07.

A spreadsheet or a column of integers drops their first zeros. They must be put back before the digits are
parsed, or 10507 would be read as 10:50:07.
"""

import re

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.io.staging import Staging

_DIGITS = r" (\d{1,6})(?:\.0)?$"  # After the date
_WIDTHS = {"%H%M%S": 6, "%H%M": 4, "%H": 2}
# So many distinct times of day, none with over four digits, are not all in the hour after midnight.
_BEYOND_CHANCE = 10


def read_clock_digits(staging: Staging, config: DataConfig) -> str | None:
    """The pattern of the digits that follow each date, if any do. Their first zeros are put back."""
    row, example = staging.first("time IS NOT NULL")
    if not re.search(_DIGITS if config.time_of_day else r"^\d{8} \d{6}$", example):
        return None
    _, _, pattern = (config.time_format or "").rpartition(" ")
    if pattern not in _WIDTHS:
        pattern = _pattern_of_digits(staging, row, example)
    padded = f"' ' || lpad(regexp_extract(time, '{_DIGITS}', 1), {_WIDTHS[pattern]}, '0')"
    has_few_digits = f"len(regexp_extract(time, '{_DIGITS}', 1)) BETWEEN 1 AND {_WIDTHS[pattern]}"
    staging.execute(
        f"UPDATE rows SET time = regexp_replace(time, '{_DIGITS}', '') || {padded} WHERE {has_few_digits}"
    )
    return pattern


def _pattern_of_digits(staging: Staging, row: int, example: str) -> str:
    query = f"SELECT DISTINCT regexp_extract(time, '{_DIGITS}', 1) FROM rows WHERE time IS NOT NULL"
    clocks = [digits for (digits,) in staging.execute(query).fetchall()]
    width = max(map(len, clocks))
    if width > 4:
        return "%H%M%S"
    keeps_zeros = any(re.fullmatch(r"0\d{3}", digits) for digits in clocks)
    if keeps_zeros or (width > 2 and len(clocks) >= _BEYOND_CHANCE):
        return "%H%M"
    raise InputError(
        f"{staging.locate(row)}: the time of day in {example!r} could be hours and minutes, or have lost its "
        "first zeros. Set data.time_format to the pattern of both columns, such as '%Y%m%d %H%M' or "
        "'%Y%m%d %H%M%S'."
    )
