"""Recognising currencies, beside an amount or in a column of their own."""

import functools
import re

from tpp_jax.errors import InputError
from tpp_jax.events.details import NO_NUMBER
from tpp_jax.events.labels import folded
from tpp_jax.io.formats.base import Source
from tpp_jax.io.staging import Staging

_COLUMN_NAMES = ("{amount}currency", "currency", "currencycode", "currencyisocode", "ordercurrency", "ccy")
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


def currency_column(source: Source, amount: str | None) -> str | None:
    """The column that gives each amount's currency. A column such as `paid_usd` names its own."""
    if amount is None:
        return None
    by_name = {folded(column): column for column in source.columns}
    names = [name.format(amount=folded(amount)) for name in _COLUMN_NAMES]
    column = next((by_name[name] for name in names if name in by_name), None)
    words = re.findall(r"[A-Z]{3,}|[A-Za-z][a-z]{2,}|[$€£¥]", amount)
    return None if column is None or any(map(is_currency, words)) else column


def require_one_currency(staging: Staging, column: str, amount: str) -> None:
    """Refuse a staged column `currency` that has several values among the rows with an amount."""
    query = f"""
        SELECT min(rowid) AS row, upper(currency) FROM rows
        WHERE time IS NOT NULL AND amount IS NOT NULL AND lower(currency) NOT IN {NO_NUMBER}
        GROUP BY 2 ORDER BY row LIMIT 2"""
    found = staging.execute(query).fetchall()
    if len(found) > 1:
        (_, first), (row, second) = found
        raise InputError(
            f"{staging.locate(row)}: the currency in column {column!r} is {second[:20]!r}, and above it "
            f"{first[:20]!r}. Amounts in different currencies cannot be added: convert them to one, and name "
            f"it in their column, as in {amount + '_usd'!r}."
        )
