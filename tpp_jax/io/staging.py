"""The staging table, in which the rows of all sources are checked and converted with SQL."""

from itertools import accumulate
from typing import Any

from tpp_jax.events.details import Table
from tpp_jax.events.labels import LABEL_ORDER
from tpp_jax.io.formats.base import Source

_MANY_COLUMNS = 50


class Staging:
    """The DuckDB table `rows`, to which each source is appended in turn.

    No row is ever deleted, so a row's `rowid` tells from which source and which of its rows it came.
    `columns` gives the columns and their types in SQL, and `noun` is what messages call a row.
    """

    def __init__(self, sources: list[Source], columns: list[str], noun: str = "row") -> None:
        self.sources = sources
        self.connection = sources[0].file.connection
        self.execute = self.connection.execute
        self.execute(f"CREATE TABLE rows ({', '.join(columns)})")
        if len(columns) > _MANY_COLUMNS:  # This optimiser's time grows with the square of their number.
            self.execute("SET disabled_optimizers = 'common_subexpressions'")
        self._noun = noun
        self._counts: list[int] = []  # The number of rows of each source

    def append(self, source: Source, select: list[str], types: dict[str, str]) -> int:
        """Append every row of the next source, and count them. `Source.stage` describes the arguments."""
        self._counts.append(source.stage(select, types))
        return self._counts[-1]

    @property
    def first_rows(self) -> list[int]:
        """The `rowid` at which each source begins."""
        return [0, *accumulate(self._counts[:-1])]

    def leave_out(self, condition: str, parameters: dict[str, Any] | None = None) -> int:
        """Hide the rows of a flat log that meet a condition from all later steps, and count them."""
        query = f"UPDATE rows SET time = NULL, blank = NULL WHERE {condition}"
        return self.execute(query, parameters).fetchone()[0]

    def locate(self, rowid: int) -> str:
        """Where a row came from, as in "orders.csv, row 6 (line 7)". This may read the file again."""
        source, row = self._origin(rowid)
        return source.locate(self._noun, row)

    def name_row(self, rowid: int) -> str:
        """Like `locate`, but without the line. It is quick, so it suits notes on files that are accepted."""
        source, row = self._origin(rowid)
        return Source.locate(source, self._noun, row)

    def _origin(self, rowid: int) -> tuple[Source, int]:
        for source, count in zip(self.sources, self._counts, strict=True):
            if rowid < count:
                return source, rowid
            rowid -= count
        raise IndexError(rowid)

    def first(self, condition: str, select: str = "time", parameters: dict[str, Any] | None = None) -> Any:
        """The `rowid` and `select` of the first row that meets a condition, or None."""
        query = f"SELECT rowid, {select} FROM rows WHERE {condition} LIMIT 1"
        return self.execute(query, parameters).fetchone()

    def count(self, condition: str) -> int:
        return self.execute(f"SELECT count(*) FROM rows WHERE {condition}").fetchone()[0]

    def arrow(self, query: str) -> Table:
        self.connection.complete()  # An earlier result that was not fetched to its end would block this one.
        return self.connection.sql(query).to_arrow_table()

    def number_labels(self, table: str, query: str) -> tuple[str, ...]:
        """Create `table(label, code)` of the distinct texts that `query` gives, and return them in order."""
        self.execute(f"""
            CREATE TABLE {table} AS
            SELECT label, (row_number() OVER (ORDER BY {LABEL_ORDER}) - 1)::INTEGER AS code
            FROM (SELECT DISTINCT label FROM ({query}) AS texts(label))""")
        return tuple(self.execute(f"SELECT label FROM {table} ORDER BY code").fetchnumpy()["label"])
