"""Zones written as words, as in `09:05 BST` or `09:05 Europe/London`, which DuckDB must not see.

It would guess at an abbreviation, and takes BST for Bangladesh's. For a full name it would use its own rules.
"""

import re
from collections import defaultdict
from datetime import timedelta

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.zones import EPOCH, clock_changes, zone_named, zone_names
from tpp_jax.io.staging import Staging
from tpp_jax.io.time_formats import Spelling

# The end of a time of day, and any space after it, as the groups 1 and 2 of a regular expression
_TIME_OF_DAY = r"(\d:\d\d(?:[.,]\d+)?(?:\p{Zs}?[AaPp][Mm])?)(\p{Zs}?)"
_YEAR = r"( \d{4})"  # The Unix `date` command writes the year after the zone.
_OFFSET = r"[-+]\d\d:?\d\d"
_LAST_WORD = r" ([A-Za-z][\w/+-]*)$"

# What servers, mail or programs put around a time: a regular expression, its replacement, and the characters
# by which `data.time_format` shows that it reads this decoration itself.
_DECORATIONS = (
    (r"^\[(.*)\]$", r"\1", "["),  # [31/Jan/2024:09:30:00 +0100]
    (rf"({_OFFSET}|GMT|UTC|Z) ?(\([^()]*\)|\[[^\[\]]*\])$", r"\1", "(["),  # 09:30 +0100 (CET)
    (r" GMT([-+]\d{4})$", r" \1", "G"),  # 09:30 GMT+0100
    (rf"(\d:\d\d[.\d]* ?{_OFFSET}) [A-Z]{{2,5}}$", r"\1", ""),  # 09:30 +0100 CET
)


def read_zone_names(staging: Staging, config: DataConfig) -> Spelling:
    """Rewrite the staged times with offsets for abbreviations, and say how to find any full names."""
    full_names = []
    # Most logs have no time that ends in a bracket or a word, and one quick pass shows that.
    if staging.first(r"regexp_matches(time, '[\])]$|[A-Za-z]{2}([-+ ]\d{4}|[-+]\d\d?)?$')"):
        _replace_abbreviations(staging, config)
        full_names = _full_names(staging)
    _, example = staging.first("time IS NOT NULL")
    if not full_names:
        return Spelling(example)
    # These are names from the database of zones, in some letter case, so they are safe in a query.
    ending = f" ({'|'.join(map(re.escape, full_names))})$"
    text = f"regexp_replace(time, '{ending}', '')"
    return Spelling(example, text, zone=f"regexp_extract(time, '{ending}', 1)")


def _full_names(staging: Staging) -> list[str]:
    """The IANA names in which some times end, as they are written. The patterns read UTC and GMT."""
    query = "SELECT DISTINCT regexp_extract(time, $regex, 1) FROM rows WHERE time IS NOT NULL"
    words = [word for (word,) in staging.execute(query, {"regex": _LAST_WORD}).fetchall()]
    return [word for word in words if word.lower() in zone_names() and word not in ("UTC", "GMT")]


def _replace_abbreviations(staging: Staging, config: DataConfig) -> None:
    """An abbreviation that `data.timezone` has never used is an error."""
    pattern = config.time_format or ""
    for regex, replacement, signs in _DECORATIONS:
        if not any(sign in pattern for sign in signs):
            _replace(staging, regex, replacement)
    any_name = rf"{_TIME_OF_DAY}([A-Z]{{2,5}}|[A-Za-z]{{3}}){_YEAR}?$"
    query = "SELECT regexp_extract(time, $regex, 3), min(rowid) AS row FROM rows GROUP BY 1 ORDER BY row"
    for name, row in staging.execute(query, {"regex": any_name}).fetchall():
        if not name or name.upper() in ("AM", "PM") or name in pattern:
            continue
        regex = f"{_TIME_OF_DAY}{name}{_YEAR}?$"
        if name in ("UTC", "GMT") and "%z" not in pattern.lower():
            # The patterns read these two at the very end of a time, so only one before a year is replaced.
            regex = f"{_TIME_OF_DAY}{name}{_YEAR}$"
        offsets = _offsets_by_name(config.timezone).get(name.upper())
        if name.upper() in ("UTC", "GMT", "UT"):
            _replace(staging, regex, r"\1\2+0000\3")
        elif offsets is None:
            remedy = f"{config.timezone} does not use it: correct data.timezone, or write offsets, as +01:00"
            if config.timezone == "UTC":
                remedy = "Set data.timezone to the zone that it stands for, such as Europe/London"
            raise InputError(
                f"{staging.locate(row)}: the time ends in {name!r}, and a zone's abbreviation may have "
                f"several meanings. {remedy}."
            )
        elif len(offsets) == 1:
            _replace(staging, regex, rf"\1\2{offsets.pop()}\3")
        else:  # A name whose offset has changed, as MSK's has, says only that the time is local.
            _replace(staging, regex, r"\1\3")


def _replace(staging: Staging, regex: str, replacement: str) -> None:
    query = "UPDATE rows SET time = regexp_replace(time, $regex, $new) WHERE regexp_matches(time, $regex)"
    staging.execute(query, {"regex": regex, "new": replacement})


def _offsets_by_name(timezone: str) -> dict[str, set[str]]:
    """The abbreviations that a zone has used since 1970, each with the offsets for which it stood."""
    zone = zone_named(timezone)
    offsets = defaultdict(set)
    for minute in [0, *clock_changes(timezone).minutes.clip(min=0).tolist()]:
        moment = (EPOCH + timedelta(minutes=minute)).astimezone(zone)
        offsets[f"{moment:%Z}".upper()].add(f"{moment:%z}")
    return offsets
