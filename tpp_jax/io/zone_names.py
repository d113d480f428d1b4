"""Zones written as words, as in `09:05 BST`, which become offsets before the times are read.

DuckDB would guess at an abbreviation, and takes BST for Bangladesh's.
"""

from collections import defaultdict
from datetime import timedelta
from typing import Any

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.zones import EPOCH, clock_changes, zone_named
from tpp_jax.io.sources import RowNames

_CLOCK = r"\d:\d\d(?:[.,]\d+)?(?:\p{Zs}?[AaPp][Mm])?"
_WORD = rf"({_CLOCK})(\p{{Zs}}?)([A-Z]{{2,5}}|[A-Za-z]{{3}})( \d{{4}})?$"
_OFFSET = r"[-+]\d\d:?\d\d"
# What servers, mail and programs put around a time, and the signs by which a pattern would read that itself.
_TRIMMINGS = (
    (r"^\[(.*)\]$", r"\1", "["),
    (rf"({_OFFSET}|GMT|UTC|Z) ?(\([^()]*\)|\[[^\[\]]*\])$", r"\1", "(["),
    (r" GMT([-+]\d{4})$", r" \1", "G"),
    (rf"(\d:\d\d[.\d]* ?{_OFFSET}) [A-Z]{{2,5}}$", r"\1", ""),
)


def zones_as_offsets(connection: Any, config: DataConfig, row_name: RowNames) -> None:
    pattern = config.time_format or ""
    worded = r"regexp_matches(time, '[\])]$|[A-Za-z]{2}([-+ ]\d{4})?$')"
    if not connection.execute(f"SELECT 1 FROM rows WHERE {worded} LIMIT 1").fetchone():
        return
    for found, kept, signs in _TRIMMINGS:
        if not any(sign in pattern for sign in signs):
            _replace(connection, found, kept)
    query = "SELECT regexp_extract(time, ?, 3) AS word, min(rowid) AS row FROM rows GROUP BY 1 ORDER BY row"
    for word, row in connection.execute(query, [_WORD]).fetchall():
        if not word or word.upper() in ("AM", "PM") or word in pattern:
            continue
        found = rf"({_CLOCK})(\p{{Zs}}?){word}( \d{{4}})?$"
        if word.upper() in ("UTC", "GMT", "UT"):
            # At the end of a time the patterns read UTC and GMT themselves.
            if word in ("UTC", "GMT") and "%z" not in pattern.lower():
                found = found.replace(")?$", ")$")
            _replace(connection, found, r"\1\2+0000\3")
        elif offsets := _offsets_by_name(config.timezone).get(word.upper()):
            # A name whose offset has changed, as MSK's has, says no more than that the time is local.
            _replace(connection, found, rf"\1\2{min(offsets)}\3" if len(offsets) == 1 else r"\1\3")
        else:
            remedy = (
                "Set data.timezone to the zone that it stands for, such as Europe/London"
                if config.timezone == "UTC"
                else f"{config.timezone} does not use it: correct data.timezone, or write offsets, as +01:00"
            )
            raise InputError(
                f"{row_name(row)}: the time ends in {word!r}, and a zone's abbreviation may have several "
                f"meanings. {remedy}."
            )


def _replace(connection: Any, found: str, kept: str) -> None:
    query = "UPDATE rows SET time = regexp_replace(time, $found, $kept) WHERE regexp_matches(time, $found)"
    connection.execute(query, {"found": found, "kept": kept})


def _offsets_by_name(timezone: str) -> dict[str, set[str]]:
    """The abbreviations that a zone has used since 1970."""
    zone, offsets = zone_named(timezone), defaultdict(set)
    for minute in [0, *clock_changes(timezone).minutes.clip(min=0).tolist()]:
        moment = (EPOCH + timedelta(minutes=minute)).astimezone(zone)
        offsets[f"{moment:%Z}".upper()].add(f"{moment:%z}")
    return offsets
