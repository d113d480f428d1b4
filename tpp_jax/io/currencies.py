"""Recognising currencies, beside an amount or in a column of their own."""

import functools
import re

from tpp_jax.errors import InputError
from tpp_jax.events.details import NO_NUMBER
from tpp_jax.events.labels import folded
from tpp_jax.io.formats.base import Source
from tpp_jax.io.staging import Staging

_COLUMN_NAMES = ("{amount}currency", "currency", "currencycode", "currencyisocode", "ordercurrency", "ccy")
_FIELD_NAMES = ("currency", "currency_code", "currencyCode")
# These abbreviate a currency somewhere, but after a number they nearly always mean something else.
_NOT_CURRENCIES = ("k", "m", "b", "mk", "km", "cr", "dr", "db")


@functools.lru_cache(maxsize=1024)
def is_currency(text: str) -> bool:
    """Whether the whole text is a currency's sign, code or abbreviation, such as `$`, `EUR` or `kr.`."""
    from price_parser.parser import extract_currency_symbol

    bare = text.removesuffix(".")
    if bare.lower() in _NOT_CURRENCIES:
        return False
    # A code may come with its sign, as in "$12.50 USD".
    spellings = (text, bare, bare.upper(), re.sub(r"^[$€£¥]\s*|\s*[$€£¥]$", "", bare))
    return bare == "R" or any(extract_currency_symbol(spelling, None) == spelling for spelling in spellings)


def currency_columns(source: Source, amount: str | None) -> list[str]:
    """Where each amount's currency may be: in a column, or in a field beside the amount's."""
    if amount is None:
        return []
    words = re.findall(r"[A-Z]{3,}|[A-Za-z][a-z]{2,}|[$€£¥]", amount)
    if any(map(is_currency, words)):  # A column such as `paid_usd` names its own.
        return []
    by_name = {folded(column): column for column in source.columns}
    names = [name.format(amount=folded(amount)) for name in _COLUMN_NAMES]
    columns = [by_name[name] for name in names if name in by_name][:1]
    if source.holder_of(amount):
        return [f"{amount.rpartition('.')[0]}.{field}" for field in _FIELD_NAMES] + columns
    return columns


def require_one_currency(staging: Staging, amount: str) -> None:
    """Refuse a staged column `currency` that has several values among the rows with an amount."""
    query = f"""
        SELECT min(rowid) AS row, upper(currency) FROM rows
        WHERE time IS NOT NULL AND amount IS NOT NULL AND lower(currency) NOT IN {NO_NUMBER}
        GROUP BY 2 ORDER BY row LIMIT 2"""
    found = staging.execute(query).fetchall()
    if len(found) > 1:
        (_, first), (row, second) = found
        raise InputError(
            f"{staging.locate(row)}: the currency is {second[:20]!r}, and above it "
            f"{first[:20]!r}. Amounts in different currencies cannot be added: convert them to one, and name "
            f"it in their column, as in {amount + '_usd'!r}."
        )
