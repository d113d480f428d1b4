"""Comparing and ordering the names of users, marks and columns."""

import re
import unicodedata
from collections.abc import Collection

LABEL_ORDER = "try_cast(label AS DOUBLE), label"


def folded(name: str) -> str:
    """A name without its letter case, spaces and Unicode form."""
    return re.sub(r"[\s_\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def in_label_order(labels: Collection[str]) -> tuple[str, ...]:
    """Sorted as `number_labels` sorts those of a file."""
    if len(labels) < 2:
        return tuple(labels)
    import duckdb
    import pyarrow

    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        connection.register("given", pyarrow.table({"label": pyarrow.array(list(labels), pyarrow.string())}))
        return tuple(connection.execute(f"FROM given ORDER BY {LABEL_ORDER}").fetchnumpy()["label"])
