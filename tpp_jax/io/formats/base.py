"""The contract of a file format: a function that takes an `InputFile` and returns a `Source`.

Most formats read the file into an Arrow table and return `table_source(file, table)`. A format that DuckDB
can read by itself gives the SQL that does so. Paths and column names reach SQL only as parameters.
"""

import glob
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import numpy as np

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import Table
from tpp_jax.events.labels import folded

Connection = Any  # A DuckDB connection. DuckDB is imported on first use.

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}  # Arrow's codec for each suffix
EXACT_IN_FLOAT64 = 2**53  # From here on, a float cannot hold every whole number.
_EXACT_IN_FLOAT32 = 2**24
_IF_DAMAGED = "Check that it is whole, and of the format that its name says"
_PADDING = " \t\u00a0"  # The characters that are trimmed from around a value


@dataclass(frozen=True)
class InputFile:
    """A file that is to be read. It exists, and is not empty."""

    path: str  # For a data frame, what messages call it
    split: int  # 0 training, 1 validation, 2 test
    config: DataConfig
    connection: Connection

    @property
    def duckdb_path(self) -> str:
        """The path for DuckDB, which would otherwise take any brackets in it for a glob."""
        return glob.escape(os.path.abspath(self.path))

    def open(self) -> Any:
        """The file as a binary stream, decompressed if its name ends in .gz, .zst or .bz2."""
        import pyarrow

        suffix = os.path.splitext(self.path)[1].lower()
        return pyarrow.input_stream(self.path, COMPRESSIONS.get(suffix))


@dataclass
class Source:
    """An opened file or data frame: the names of its columns, and SQL that gives its rows."""

    file: InputFile
    columns: list[str]  # In SQL they are called c0, c1, ...
    scan: str  # A table expression that gives the rows
    parameters: dict[str, Any]  # The values of the $parameters in `scan`
    notes: list[str] = field(default_factory=list)  # What `tpp-jax inspect` says about how it was read
    aliases: dict[str, str] = field(default_factory=dict)  # The format's own names for user, time and mark
    first_row: int = 1  # The number that messages give the first row
    untyped: bool = False  # Whether every cell is text, and the header is just one of the rows
    types: dict[int, str] = field(default_factory=dict)  # The SQL type of each position, where it has one
    folder_columns: list[str] = field(default_factory=list)  # Those that come from the names of folders
    unreadable_columns: list[str] = field(default_factory=list)  # Left out, since DuckDB lacks their type
    computed: dict[str, str] = field(default_factory=dict)  # SQL by name, which may use the earlier names

    @property
    def name(self) -> str:
        return self.file.path

    def find(self, name: str) -> str | None:
        """The column that `name` stands for, whatever its letter case and spaces.

        A name such as `customer.id` may also stand for a field of the objects in a column.
        """
        return self._find_column(name) or (name if self.holder_of(name) else None)

    def holder_of(self, name: str) -> tuple[str, str] | None:
        """For the name of a field, the column that would hold it and the rest of the name."""
        if name in self.columns:
            return None
        for dot in reversed(list(re.finditer(r"\.(?=.)", name))):
            if column := self._find_column(name[: dot.start()]):
                return column, name[dot.end() :]
        return None

    def _find_column(self, name: str) -> str | None:
        name = self.aliases.get(name, name)
        exact = [column for column in self.columns if column == name]
        matches = exact or [column for column in self.columns if folded(column) == folded(name)]
        if len(matches) > 1:
            raise InputError(f"{self.name} has {len(matches)} columns called {name!r}: rename all but one.")
        return matches[0] if matches else None

    def require(self, name: str, remedy: str = "give every file the same columns") -> str:
        """Like `find`, but a missing column is an error."""
        if (column := self.find(name)) is not None:
            return column
        if folded(name) in map(folded, self.unreadable_columns):
            raise InputError(f"{self.name}: the type of column {name!r} cannot be read. Cast it to text.")
        shown = ", ".join(repr(column[:40]) for column in self.columns[:20])
        more = ", ..." if len(self.columns) > 20 else ""
        raise InputError(f"{self.name} has no column {name!r}, only {shown}{more}: {remedy}.")

    def value_sql(self, column: str) -> str:
        """SQL for a column as it is stored, or for a field as text."""
        if as_json := self._json_sql(column):
            return self._computed(f"text_{column.encode().hex()}", f"{as_json} ->> '$'")
        return f"c{self.columns.index(column)}"

    def _json_sql(self, column: str) -> str | None:
        """SQL for a value that is read as JSON. Every field is, whether of a struct or of JSON text."""
        if not (found := self.holder_of(column)):
            return None
        holder, path = found
        # A dot leads into an object, or else is part of a key. JSON Pointer escapes ~ and / in keys.
        pointer = "/" + path.replace("~", "~0").replace("/", "~1")
        key = f"field_{column.encode().hex()}"
        self.parameters |= {f"{key}_nested": pointer.replace(".", "/"), f"{key}_dotted": pointer}
        cell = f"c{self.columns.index(holder)}"
        options = [f"json_extract(try_cast({cell} AS JSON), ${key}_{form})" for form in ("nested", "dotted")]
        if self.untyped:  # The reader of text adds a last row of control characters, and looks for it later.
            options.append(f"CASE WHEN {cell} < ' ' THEN to_json({cell}) END")
        return self._computed(key, f"coalesce({', '.join(options)})")

    def _computed(self, name: str, expression: str) -> str:
        """Name an expression, so that JSON is parsed once for each row however often the value is used."""
        self.computed[name] = expression
        return name

    def _type_of(self, column: str) -> str:
        return self.types.get(self.columns.index(column), "VARCHAR") if column in self.columns else "VARCHAR"

    def text_sql(self, column: str) -> str:
        """SQL for a column as trimmed text, which is NULL where the cell is blank."""
        text = f"{self.value_sql(column)}::VARCHAR"
        if self._type_of(column) in ("FLOAT", "DOUBLE"):
            # pandas turns a column of whole numbers into floats, so the id 17850.0 is read as 17850.
            return rf"nullif(regexp_replace({text}, '\.0$', ''), 'nan')"
        # Trimming is slow and seldom needed, so only padded values are trimmed.
        padded = " OR ".join(f"prefix({text}, '{space}') OR suffix({text}, '{space}')" for space in _PADDING)
        return f"nullif(CASE WHEN {padded} THEN trim({text}, '{_PADDING}') ELSE {text} END, '')"

    def id_sql(self, column: str) -> str:
        """Like `text_sql`, but a float too large to be exact gets an exponent, which shows it was rounded."""
        text, sql_type = self.text_sql(column), self._type_of(column)
        if sql_type.startswith("DECIMAL"):
            return rf"regexp_replace({text}, '\.0+$', '')"
        if limit := {"FLOAT": _EXACT_IN_FLOAT32, "DOUBLE": EXACT_IN_FLOAT64}.get(sql_type):
            value = self.value_sql(column)
            is_rounded = f"abs({value}) >= {limit} AND isfinite({value})"
            return f"CASE WHEN {is_rounded} THEN printf('%.3e', {value}) ELSE {text} END"
        return text

    def amount_sql(self, column: str) -> str:
        """Like `text_sql`, but a stored number has an exponent, so that 1.125 cannot be taken for 1,125."""
        as_json = self._json_sql(column)
        if not as_json and not self._type_of(column).startswith(("FLOAT", "DOUBLE", "DECIMAL")):
            return self.text_sql(column)
        stored = f"{as_json or self.value_sql(column)}::VARCHAR"
        # Only a finite number ends in a digit, since JSON puts text in quotes.
        return f"""CASE WHEN right({stored}, 1) NOT BETWEEN '0' AND '9' THEN {self.text_sql(column)}
            WHEN contains({stored}, 'e') THEN {stored} ELSE {stored} || 'e0' END"""

    def content_sql(self) -> str:
        """SQL for a hash of a whole row. Neither the order of the columns nor an unnamed one counts."""
        named = {folded(name): n for n, name in enumerate(self.columns) if name and name != "Unnamed: 0"}
        return f"hash({', '.join(f'c{named[name]}' for name in sorted(named)) or 'NULL'})"

    def blank_sql(self) -> str:
        """SQL that is true of a row with nothing in it."""
        cells = ", ".join(f"{column}::VARCHAR" for column in sql_names(len(self.columns)))
        return f"trim(concat({cells}), ' \t') = ''"

    def locate(self, noun: str, row: int) -> str:
        """Where a row is, as in "log.parquet, row 3". `row` counts from 0."""
        return f"{self.name}, {noun} {row + self.first_row}"

    def stage(self, select: list[str], types: dict[str, str]) -> int:
        """Append the expressions `select` of every row to the staging table, and count the rows.

        `types` has the SQL type of each column that `select` uses, for formats that store no types.
        """
        with duckdb_errors(self.name):
            return self._insert(select, sql_names(len(self.columns)), self.parameters)

    def _insert(self, select: list[str], names: list[str], parameters: dict[str, Any]) -> int:
        scan = f"{self.scan} AS source({', '.join(names)})"
        for name, expression in self.computed.items():
            scan = f"(SELECT *, {expression} AS {name} FROM {scan})"
        query = f"INSERT INTO rows SELECT {', '.join(select)} FROM {scan}"
        return self.file.connection.execute(query, parameters).fetchone()[0]


def table_source(file: InputFile, table: Table, **fields: Any) -> Source:
    """The source of a file that has been read into an Arrow table. `fields`, such as `notes`, go to it."""
    # DuckDB would rename columns whose names are empty, or equal but for their letter case.
    numbered = table.rename_columns(sql_names(table.num_columns))
    with duckdb_errors(file.path):
        view = register_view(file.connection, numbered)
    return replace(scan_source(file, view), columns=table.column_names, **fields)


def scan_source(file: InputFile, scan: str, **parameters: Any) -> Source:
    """The source of a table expression whose columns and types DuckDB knows."""
    with duckdb_errors(file.path):
        schema = file.connection.execute(f"DESCRIBE SELECT * FROM {scan}", parameters).fetchall()
    columns = [column for column, *_ in schema]
    types = {n: sql_type for n, (_, sql_type, *_) in enumerate(schema)}
    return Source(file, columns, scan, parameters, types=types)


def register_view(connection: Connection, frame: Any) -> str:
    """Make a data frame visible to SQL, and return its name there."""
    view = f"frame_{uuid.uuid4().hex}"
    connection.register(view, frame)
    return view


def sql_names(count: int) -> list[str]:
    return [f"c{n}" for n in range(count)]


def cell_text(value: Any) -> str:
    """A Python value as the text that `Source.text_sql` would give for a column of its type."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, dict):  # As JSON, its fields can be named.
        with suppress(TypeError, ValueError):
            return json.dumps(value, default=cell_text, ensure_ascii=False)
    # A float that is too large to be exact keeps its ".0", which shows that an id was rounded.
    is_exact = isinstance(value, float | np.floating) and abs(float(value)) < EXACT_IN_FLOAT64
    return str(value).removesuffix(".0") if is_exact else str(value)


def column_texts(file: InputFile, column: Any, cells: Iterable[Any]) -> list[str]:
    """A column of Python values of any types as text. Amounts are as `Source.amount_sql` gives them."""
    if file.config.amount is None or folded(str(column)) != folded(file.config.amount):
        return list(map(cell_text, cells))
    return [f"{cell:.16e}" if isinstance(cell, float | Decimal) else cell_text(cell) for cell in cells]


@contextmanager
def duckdb_errors(name: str, remedy: str = _IF_DAMAGED) -> Iterator[None]:
    """Turn a failure of DuckDB to read a source into an `InputError`."""
    import duckdb

    try:
        yield
    except duckdb.Error as error:
        raise cannot_read(name, error, remedy) from None


def cannot_read(place: str, error: Exception, remedy: str) -> InputError:
    """Shorten DuckDB's report to its cause, and drop its advice on options that the user cannot set."""
    cause = re.sub(r'^[\w ]+ Error: | in file ".*?"|Try .*', "", str(error).splitlines()[0])
    return InputError(f"{place} cannot be read: {cause.rstrip('. ')[:200]}. {remedy}.")
