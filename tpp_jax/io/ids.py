"""Ids as exports mangle them: written as floats, rounded, missing under some name, or shared by guests."""

import re
from typing import Any

import numpy as np
from jaxtyping import Int

from tpp_jax.errors import InputError
from tpp_jax.events.report import Report
from tpp_jax.io.formats.base import EXACT_IN_FLOAT64
from tpp_jax.io.staging import Staging

# How databases, data frames and analytics tools write a missing value. The letter case counts, since Nan and
# Null are also people's names.
_MISSING = (
    *("NULL", "null", "(null)", "\\N", "None", "nan", "NaN", "<NA>", "N/A", "n/a", "#N/A", "undefined"),
    *("{}", "[]", "(not set)", "(none)", "(blank)", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!"),
)
# Ids that often stand for nobody, but that may be real
_PLACEHOLDER = r"-1|[-0]+|\?|na|null|none|[\[(<]?(guest|anonymous|unknown|deleted|walk.?in)[\])>]?"

# Whole numbers as floats. Three zeros are left alone, since 1.000 may be a thousand.
_WITH_ZEROS = r"(-?(?:0|[1-9]\d*))[.,](?:00?|0{4,})"
# R writes 100000 as 1e+05, and Java writes 12345678 as 1.2345678E7. Neither rounds.
_WITH_EXACT_EXPONENT = r"\d(\.\d\d?)?e\+0\d|\d\.\d+E\d\d?"
_WITH_EXPONENT = r"-?\d([.,]\d+)?[eE]\+\d+|-?\d\.\d+[eE]\d+"
_OBJECT = r"""(?s)\{\s*(["'][^:]*:|\w+=).*\}"""
_LIST = r"""(?s)\[(\s*["'{].*|[^\]]*,[^\]]*)\]"""
_SPREADSHEET_DIGITS = 15  # A spreadsheet turns any further digits of a number into zeros.


def clean_ids(staging: Staging, column: str, name: str) -> None:
    """Rewrite 101.0 as 101 in a staged column, and refuse ids that no longer tell things apart.

    `name` is the file's name for the column.
    """
    may_be_odd = rf"regexp_matches({column}, '^(-?\d+[.,eE]|\d{{{_SPREADSHEET_DIGITS}}}\d|[{{\[])')"
    if not staging.first(may_be_odd, column):  # Most files need only this one pass.
        return
    is_float = f"regexp_full_match({column}, '{_WITH_ZEROS}|{_WITH_EXPONENT}')"
    staging.execute(f"UPDATE rows SET {column} = {_whole_sql(column)} WHERE {is_float}")
    if found := _first_match(staging, column, f"{_OBJECT}|{_LIST}"):
        row, text = found
        raise _not_one_value(staging, row, text, name)
    rounded = _first_match(staging, column, f"{_WITH_ZEROS}|{_WITH_EXPONENT}")
    if found := rounded or _cut_by_spreadsheet(staging, column):
        row, text = found
        raise InputError(
            f"{staging.locate(row)}: the id {text[:40]!r} in column {name!r} was rounded, by a spreadsheet "
            "or as a float, so different ids may have become one. Export or read the column again, as text."
        )


def _whole_sql(text: str) -> str:
    """An id without the spelling of a float, if a float holds it exactly."""
    number = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
    digits = rf"len(regexp_replace({text}, '[eE].*|\D', '', 'g'))"
    has_all_digits = f"regexp_full_match({text}, '{_WITH_EXPONENT}') AND abs({number}) < 10 ** {digits}"
    is_float = f"(regexp_full_match({text}, '{_WITH_ZEROS}|{_WITH_EXACT_EXPONENT}') OR {has_all_digits})"
    is_exact = f"abs({number}) < {EXACT_IN_FLOAT64} AND {number} = floor({number})"
    return f"CASE WHEN {is_float} AND {is_exact} THEN {number}::BIGINT::VARCHAR ELSE {text} END"


def _first_match(staging: Staging, column: str, pattern: str) -> Any:
    return staging.first(f"regexp_full_match({column}, $pattern)", column, {"pattern": pattern})


def _cut_by_spreadsheet(staging: Staging, column: str) -> Any:
    """The first long number, if all of them end in zeros and chance can hardly explain that."""
    query = rf"""
        WITH long_ids AS (
            SELECT min(rowid) AS row, {column} AS id, {column}[{_SPREADSHEET_DIGITS + 1}:] AS ending
            FROM rows WHERE regexp_full_match({column}, '[1-9]\d{{{_SPREADSHEET_DIGITS},}}')
            GROUP BY {column})
        SELECT min(row), arg_min(id, row) FROM long_ids
        HAVING bool_and(rtrim(ending, '0') = '') AND sum(len(ending)) >= 6 AND count(*) > 1
            AND bool_or(id[{_SPREADSHEET_DIGITS - 2}:{_SPREADSHEET_DIGITS}] <> '000')"""
    return staging.execute(query).fetchone()


def _not_one_value(staging: Staging, row: int, text: str, name: str) -> InputError:
    place = f"{staging.locate(row)}: column {name!r} holds"
    if text.startswith("["):
        return InputError(f"{place} a list, {text[:60]!r}. Name a column with one value in each row.")
    first_key = re.search(r"[\w$]+", text)
    example = f"{name}.{first_key[0] if first_key else 'id'}"
    return InputError(f"{place} an object, {text[:60]!r}. Name one of its fields, such as {example!r}.")


def missing_sql(staging: Staging, column: str) -> str:
    """SQL that is true where a staged id is empty, or is a word for a missing value."""
    words = list(_MISSING)
    # R writes NA for a missing id, but among names or country codes it may be a real one.
    listed = ", ".join(f"'{word}'" for word in [*words, "NA"])
    is_name = rf"time IS NOT NULL AND {column} NOT IN ({listed}) AND NOT regexp_matches({column}, '\d')"
    if staging.first(f"{column} = 'NA'") and not staging.first(is_name):
        words.append("NA")
    listed = ", ".join(f"'{word}'" for word in words)
    return f"({column} IS NULL OR {column} IN ({listed}))"


def drop_ignored_users(staging: Staging, ignored: tuple[str, ...], report: Report) -> None:
    """Leave out the rows of `data.ignore_users`. An id matches whether or not it is written as a float."""
    ids = f"SELECT {_whole_sql('id')} FROM (SELECT unnest($ids) AS id)"
    count = staging.leave_out(f"NOT blank AND user_id IN ({ids})", {"ids": list(ignored)})
    report.drop("rows of data.ignore_users", count)


def check_users(user_ids: tuple[str, ...], user: Int[np.ndarray, " events"], report: Report) -> None:
    """Note ids that may be one user, and an id that may be many."""
    if pair := _lookalikes(user_ids):
        report.notes.append(
            f"Users such as {pair[0]!r} and {pair[1]!r} look alike, but count as different users."
        )
    if len(user_ids) < 2:
        return
    counts = np.bincount(user)
    busiest = int(counts.argmax())
    runner_up = np.delete(counts, busiest).max()
    finding = (
        f"The user {user_ids[busiest]!r} has {counts[busiest]:,} of {len(user):,} rows, and the next has "
        f"{runner_up:,}. If that id stands for nobody, as a guest's does, put it in data.ignore_users."
    )
    is_placeholder = re.fullmatch(_PLACEHOLDER, user_ids[busiest], re.IGNORECASE)
    # Where ids count up from 0, some user is 0, and may be the busiest by chance.
    is_numbered = user_ids[busiest] == "0" and "1" in user_ids
    margin = 3 if is_numbered else 1
    if is_placeholder and counts[busiest] > margin * runner_up:
        report.doubts.append(finding)
    elif len(user_ids) >= 10 and counts[busiest] >= 10 * runner_up:
        report.notes.append(finding)


def _lookalikes(user_ids: tuple[str, ...]) -> tuple[str, str] | None:
    """Two ids that differ only in letter case, spaces, leading zeros or how their characters are encoded."""
    import pyarrow as pa
    import pyarrow.compute as pc

    keys = pc.utf8_lower(pc.utf8_normalize(pa.array(user_ids, pa.string()), "NFKD"))
    keys = pc.utf8_ltrim(pc.replace_substring_regex(keys, r"[\s\p{Z}\p{C}]", ""), "0")
    first_alike = pc.index_in(keys, keys).to_numpy()
    later = np.flatnonzero(first_alike != np.arange(len(keys)))
    return (user_ids[first_alike[later[0]]], user_ids[later[0]]) if len(later) else None


def check_marks(staging: Staging, labels: tuple[str, ...], name: str, report: Report) -> None:
    """Product codes are mangled as ids are."""
    if text := next(filter(re.compile(_OBJECT).fullmatch, labels), None):
        row, _ = staging.first("mark = $text", "mark", {"text": text})
        raise _not_one_value(staging, row, text, name)
    if text := next(filter(re.compile(r"\d([.,]\d+)?[eE]\+[1-9]\d").fullmatch, labels), None):
        report.doubts.append(
            f"Marks such as {text!r} look rounded, by a spreadsheet or as floats, so different marks may "
            "have become one. If so, export or read the column again, as text."
        )
