"""SQL that reads numbers from text. It gives NULL where the text is not such a number."""


def number_sql(text: str, decimal: str) -> str:
    """A number with the decimal mark `decimal`, and without thousands separators."""
    if decimal == ",":
        text = f"CASE WHEN NOT contains({text}, '.') THEN replace({text}, ',', '.') END"
    return f"try_cast({text} AS DOUBLE)"


def amount_sql(text: str, decimal: str) -> str:
    """A number as accounts write it: (12.50) and 12.50- are negative, and thousands may be separated.

    A thousands separator is accepted only before a decimal mark, since 1,200 alone could also be 1.2.
    """
    thousands = "," if decimal == "." else "."
    signed = rf"regexp_replace(replace({text}, '−', '-'), '^\(([\d.,]+)\)$|^([\d.,]+)-$', '-\1\2')"
    is_grouped = rf"regexp_full_match({signed}, '-?\d{{1,3}}([{thousands}]\d{{3}})+[{decimal}]\d+')"
    ungrouped = f"CASE WHEN {is_grouped} THEN replace({signed}, '{thousands}', '') ELSE {signed} END"
    return number_sql(ungrouped, decimal)


def between_sql(number: str, low: float, high: float) -> str:
    """The number if it lies in a range. The list and the lambda make DuckDB compute it only once."""
    return f"list_filter([({number})::DOUBLE], lambda parsed: parsed BETWEEN {low!r} AND {high!r})[1]"
