"""JSON Lines, or one JSON array of objects."""

from tpp_jax.errors import InputError
from tpp_jax.io.formats.base import InputFile, Source, duckdb_errors

_MAX_OBJECT_BYTES = 1 << 28
_RECORDS_SEARCHED = 1000  # The keys of the first so many records are the file's columns.
_ARGUMENTS = f"$path, format = 'auto', hive_partitioning = false, maximum_object_size = {_MAX_OBJECT_BYTES}"
_REMEDY = "It must be UTF-8 JSON, with one object a line or one array of objects"


def open_json(file: InputFile) -> Source:
    parameters = {"path": file.duckdb_path}
    query = f"SELECT json_keys(json) FROM read_json_objects({_ARGUMENTS}) LIMIT {_RECORDS_SEARCHED}"
    with duckdb_errors(file.path, _REMEDY):
        records = file.connection.execute(query, parameters).fetchall()
    columns = list(dict.fromkeys(key for (keys,) in records for key in keys or ()))
    if not columns:
        raise InputError(
            f"{file.path} is empty, or holds no records: give one JSON object a line, or an array of objects."
        )
    scan = f"read_json({_ARGUMENTS}, records = true, columns = $columns)"
    return JsonSource(file, columns, scan, parameters)


class JsonSource(Source):
    """Reads only the keys that are asked for, with the types that are asked for.

    DuckDB is not left to guess the types, because it would take 01/02/2024 for a date, day first.
    """

    def blank_sql(self) -> str:
        """A record is never skipped as blank, since the keys that are not read may hold something."""
        return "false"

    def _json_sql(self, column: str) -> str | None:
        """Amounts are read as JSON, which tells the number 1.125 from the text "1.125"."""
        return f"c{self.columns.index(column)}" if self._holds_amounts(column) else super()._json_sql(column)

    def _holds_amounts(self, column: str) -> bool:
        amount = self.file.config.amount
        return amount is not None and column in self.columns and column == self.find(amount)

    def content_sql(self) -> str:
        return f"hash({', '.join(f'c{self.columns.index(key)}' for key in sorted(self._keys({})))})"

    def _keys(self, types: dict[str, str]) -> dict[str, str]:
        """The keys that a query may use, with their types."""
        wanted = {(self.holder_of(name) or (name,))[0]: sql_type for name, sql_type in types.items()}
        keys = {key: "VARCHAR" for key in self.columns if key} | wanted
        return {key: "JSON" if self._holds_amounts(key) else sql_type for key, sql_type in keys.items()}

    def stage(self, select: list[str], types: dict[str, str]) -> int:
        keys = self._keys(types)
        names = [f"c{self.columns.index(key)}" for key in keys]
        with duckdb_errors(self.name, _REMEDY):
            return self._insert(select, names, self.parameters | {"columns": keys})
