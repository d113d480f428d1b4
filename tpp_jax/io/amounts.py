"""Reading the staged text column `amount` as numbers, with one decimal mark and one currency for all rows.

DuckDB reads plain numbers. The others, such as `$1,250.00` or `(12,50)`, are read once for each spelling.
"""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig, DecimalMark
from tpp_jax.events.details import NO_NUMBER
from tpp_jax.io.currencies import is_currency
from tpp_jax.io.staging import Staging

_LARGEST = 1e30  # The model works in float32.
_MISSING = (*NO_NUMBER, "\\n", "(not set)", "(null)", "<na>")  # In lower case
_OTHER_MARK: dict[DecimalMark, DecimalMark] = {".": ",", ",": "."}

# Conditions on a row, in SQL
_IS_GIVEN = f"time IS NOT NULL AND lower(amount) NOT IN ({', '.join(f'$${text}$$' for text in _MISSING)})"
_PLAIN = "coalesce(try_cast(amount AS DOUBLE), try_cast(replace(amount, ',', '.') AS DOUBLE))"
# A number with an exponent has no thousands separators. Numbers that a file stores as such are staged so.
_HAS_EXPONENT = "(contains(amount, 'e') OR contains(amount, 'E'))"
_FITS_BOTH_MARKS = r"regexp_full_match(amount, '[-+]?[1-9]\d{0,2}[.,]\d{3}')"

_PARTS = re.compile(r"(?P<before>\D*?)(?P<digits>(?:(?<![^\W\d])[.,])?\d(?:[\d., ]*\d)?)(?P<after>\D*)")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}


def _number_pattern(decimal: DecimalMark) -> re.Pattern[str]:
    """Digits in groups of three, or in India of two and then three, and perhaps a fraction."""
    thousands = rf"[1-9]\d{{0,2}}(?:(?: \d{{3}})+|(?:[{_OTHER_MARK[decimal]}]\d{{3}})+)"
    lakhs = r"[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else thousands
    return re.compile(rf"(?:\d*|{thousands}|{lakhs})(?:[{decimal}]\d+)?")


_NUMBERS = {decimal: _number_pattern(decimal) for decimal in _OTHER_MARK}


class Amounts(NamedTuple):
    values: Float[np.ndarray, " rows"]  # Of every staged row. A missing amount is NaN.
    decimal: DecimalMark | None  # The mark that was given or that the amounts show, if any


class Written(NamedTuple):
    """An amount as people write it, taken apart."""

    sign: int
    digits: str  # With the decimal mark and the thousands separators
    currency: str  # Empty if it names none
    decimals: tuple[DecimalMark, ...]  # The decimal marks with which the digits are a number


def read_amounts(staging: Staging, config: DataConfig) -> Amounts:
    written = {text: _take_apart(text) for text in _texts(staging, f"{_PLAIN} IS NULL")}
    if unreadable := [text for text, parts in written.items() if parts is None]:
        place, text = _first_among(staging, unreadable, config)
        raise InputError(f"{place} is not a number. Correct it, or leave it empty if it is unknown.")
    amounts = {text: parts for text, parts in written.items() if parts is not None}
    _require_one_currency(staging, amounts, config)
    decimal = _decimal_mark(staging, amounts, config)

    # With the decimal mark known, the other one in a plain number, as in 25,000, separates thousands.
    is_grouped = f"contains(amount, '{_OTHER_MARK[decimal or '.']}') AND NOT {_HAS_EXPONENT}"
    for text in _texts(staging, f"CASE WHEN {is_grouped} THEN {_PLAIN} IS NOT NULL END"):
        amounts[text] = Written(-1 if text[0] == "-" else 1, text.lstrip("+-"), "", ())
    return Amounts(_values(staging, amounts, decimal or ".", config), decimal)


def _texts(staging: Staging, condition: str) -> list[str]:
    query = f"SELECT DISTINCT amount FROM rows WHERE CASE WHEN {condition} THEN {_IS_GIVEN} END"
    return staging.arrow(query)[0].to_pylist()


def _first_among(staging: Staging, texts: list[str], config: DataConfig) -> tuple[str, str]:
    """The opening of a message on the first row with one of these amounts, and that amount."""
    condition = "time IS NOT NULL AND amount IN (SELECT unnest($texts))"
    query = f"SELECT rowid, amount FROM rows WHERE {condition} ORDER BY rowid LIMIT 1"
    row, text = staging.execute(query, {"texts": texts}).fetchone()
    return _opening(staging, row, text, config), text


def _opening(staging: Staging, row: int, text: str, config: DataConfig) -> str:
    return f"{staging.locate(row)}: the amount {text[:40]!r} in column {config.amount!r}"


def _take_apart(text: str) -> Written | None:
    """None if the text is not an amount.

    price-parser alone would not do. Made for web pages, it drops signs and finds a price in `12 kg`.
    """
    text = unicodedata.normalize("NFKC", text)
    text = re.sub("[\u200e\u200f]", "", re.sub("[−–]", "-", text))  # The first two set the writing direction.
    text = re.sub(r"(?<=\d)['’](?=\d)", " ", text)  # Swiss thousands
    text = re.sub(r"(?<=\d)[.,]--?(?!\d)", "", text)  # A dash may stand for no cents, as in "12,- €".
    # A spreadsheet's accounting format writes zero as a dash beside the currency.
    if "-" in text and is_currency(bare := text.replace("-", "", 1).strip()):
        return Written(1, "0", bare, tuple(_NUMBERS))
    parts = _PARTS.fullmatch(text)
    if parts is None:
        return None
    around = f"{parts['before']} {parts['after']}"
    sign = _SIGNS.get(re.sub(r"[^-+()]", "", around))
    currency = re.sub(r"[-+()]", "", around).strip()
    decimals = tuple(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(parts["digits"]))
    if sign is None or not decimals or (currency and not is_currency(currency)):
        return None
    return Written(sign, parts["digits"], currency, decimals)


def _require_one_currency(staging: Staging, amounts: dict[str, Written], config: DataConfig) -> None:
    priced = {text: parts.currency.casefold() for text, parts in amounts.items() if parts.currency}
    if len(set(priced.values())) > 1:
        _, first = _first_among(staging, list(priced), config)
        others = [text for text, currency in priced.items() if currency != priced[first]]
        place, _ = _first_among(staging, others, config)
        raise InputError(
            f"{place} is in another currency than {first[:40]!r} above it. Amounts in different currencies "
            "cannot be added: convert them to one, and write it in one way."
        )


def _decimal_mark(staging: Staging, amounts: dict[str, Written], config: DataConfig) -> DecimalMark | None:
    """`data.decimal`, or else the mark that some amount shows to be the decimal one."""
    proofs: dict[DecimalMark, tuple[int, str]] = {}  # For each mark, a row that fits no other, and its text
    for mark in _NUMBERS:
        is_plain_proof = f"{_PLAIN} IS NOT NULL AND NOT {_FITS_BOTH_MARKS}"
        has_mark = f"time IS NOT NULL AND contains(amount, '{mark}') AND NOT {_HAS_EXPONENT}"
        found = staging.first(f"CASE WHEN {has_mark} THEN {is_plain_proof} END", "amount")
        text = min((text for text, parts in amounts.items() if parts.decimals == (mark,)), default=None)
        if not found and text:
            found = staging.first("time IS NOT NULL AND amount = $text", "amount", {"text": text})
        if found:
            proofs[mark] = found

    if len(proofs) > 1:
        (_, earlier), (row, later) = sorted(proofs.values())
        raise InputError(
            f"{_opening(staging, row, later, config)} has another decimal mark than {earlier[:40]!r} above "
            "it. Write all amounts in one way."
        )
    if proofs:
        ((mark, (row, text)),) = proofs.items()
        if config.decimal not in (None, mark):
            raise InputError(
                f"{_opening(staging, row, text, config)} is not a number with the decimal mark "
                f"{config.decimal!r}. Correct it, or set data.decimal to {mark!r}."
            )
        return mark
    if config.decimal is None:
        _refuse_ambiguous(staging, config)
    return config.decimal


def _refuse_ambiguous(staging: Staging, config: DataConfig) -> None:
    """Where no amount proves a decimal mark, any that has a mark between its digits fits both."""
    has_mark = r"regexp_matches(amount, '\d[.,]\d') AND NOT regexp_matches(amount, '\d[eE][-+]?\d')"
    if found := staging.first(f"time IS NOT NULL AND {has_mark}", "amount"):
        row, text = found
        whole, mark, rest = re.findall(r"(\d+)([.,])(\d+)", text)[0]
        raise InputError(
            f"{_opening(staging, row, text, config)} is ambiguous, and no other amount shows the decimal "
            f"mark. Set data.decimal to {_OTHER_MARK[mark]!r} if it is {whole}{rest}, or to {mark!r} if it "
            f"is {float(f'{whole}.{rest}'):g}."
        )


def _values(
    staging: Staging, amounts: dict[str, Written], decimal: DecimalMark, config: DataConfig
) -> Float[np.ndarray, " rows"]:
    import pyarrow as pa
    import pyarrow.compute as pc
    from price_parser.parser import parse_number

    query = f"SELECT coalesce({_PLAIN}, 'nan') AS plain FROM rows ORDER BY rowid"
    values = staging.execute(query).fetchnumpy()["plain"]
    if amounts:
        sizes = np.array([parse_number(parts.digits, decimal) for parts in amounts.values()], float)
        numbers = sizes * [parts.sign for parts in amounts.values()]
        texts = staging.arrow("SELECT amount FROM rows ORDER BY rowid")[0]
        position = pc.index_in(texts, pa.array(amounts, pa.string())).fill_null(-1).to_numpy()
        values = np.where(position < 0, values, numbers[position])
    if len(huge := np.flatnonzero(np.abs(values) >= _LARGEST)):
        among_huge = "time IS NOT NULL AND rowid IN (SELECT unnest($rows))"
        if found := staging.first(among_huge, "amount", {"rows": huge.tolist()}):
            row, text = found
            raise InputError(
                f"{_opening(staging, row, text, config)} is not a finite number. Correct or remove it."
            )
    return values
