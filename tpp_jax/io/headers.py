"""The header of a second export in the middle of a log, as `cat` leaves it."""

from tpp_jax.errors import InputError
from tpp_jax.events.labels import folded
from tpp_jax.events.report import Report
from tpp_jax.io.staging import Staging


def drop_repeated_headers(staging: Staging, names: dict[str, str], report: Report) -> list[int]:
    """Leave out each row that repeats the header, and return their `rowid`s.

    `names` gives the text that the header has in each staged column.
    """
    known = {*names.values(), *(column for source in staging.sources for column in source.columns)}
    # Nearly every time begins with a digit, which is quick to see.
    bare = r"""lower(regexp_replace(time, '[\s_"\x{feff}]', '', 'g'))"""
    is_header = f"CASE WHEN time < '0' OR time >= ':' THEN list_contains($names, {bare}) END"
    query = f"SELECT rowid, {', '.join(names)} FROM rows WHERE {is_header} ORDER BY rowid"
    headers = staging.execute(query, {"names": [folded(name) for name in known]}).fetchall()
    for row, *cells in headers:
        for name, cell in zip(names.values(), cells, strict=True):
            if folded(cell or "").replace('"', "") != folded(name):
                raise InputError(
                    f"{staging.locate(row)} is a second header, with {cell!r} where the first has {name!r}. "
                    "Keep the exports as separate files, and name them with a glob such as 'orders-*.csv'."
                )
    rows = [row for row, *_ in headers]
    if rows:
        report.drop("repeated headers", staging.leave_out("rowid IN (SELECT unnest($rows))", {"rows": rows}))
    return rows
