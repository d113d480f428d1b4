"""Comparing and ordering the names of users, marks and columns."""

import re
import unicodedata
from collections.abc import Collection

# The SQL order of a column `label`: numbers by their value, and then all other text.
LABEL_ORDER = "try_cast(label AS DOUBLE), label"


def folded(name: str) -> str:
    """A name for comparing, without its letter case, spaces, underscores and Unicode form."""
    return re.sub(r"[\s_\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def in_label_order(labels: Collection[str]) -> tuple[str, ...]:
    """Sort labels as those of a file are sorted. DuckDB does it, so that both agree on what is a number."""
    import duckdb
    import pyarrow

    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        connection.register("given", pyarrow.table({"label": pyarrow.array(list(labels), pyarrow.string())}))
        return tuple(connection.execute(f"FROM given ORDER BY {LABEL_ORDER}").fetchnumpy()["label"])
