"""Files and data frames as DuckDB tables. Paths and column names reach SQL only as parameters."""

import glob
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.labels import LABEL_ORDER, folded
from tpp_jax.events.report import Report
from tpp_jax.io.formats import spreadsheets, xes
from tpp_jax.io.formats.frames import plain_pandas
from tpp_jax.io.formats.pickles import read_pickle
from tpp_jax.io.formats.text_tables import END_OF_FILE, copy_rows, find_layout, line_of_row

FRAME_NAMES = ("The data frame", "The validation frame", "The test frame")
_NOT_READ = (".zip", ".xz", ".tar", ".7z")
# Types are never guessed: DuckDB would take 01/02/2024 for a date, day first.
_JSON_OPTIONS = f"$path, format = 'auto', hive_partitioning = false, maximum_object_size = {1 << 28}"
_TEXT_SCAN = """read_csv($path, columns = $columns, delim = $separator, quote = $quote, escape = $quote,
    skip = $skip, header = false, auto_detect = false, null_padding = true, parallel = false,
    hive_partitioning = false)"""
_UNCLOSED = "a quote is not closed. Close it, or set data.quote to '' if fields are never quoted."


@contextmanager
def database() -> Iterator[Any]:
    """A private DuckDB that downloads nothing, keeps time in UTC and spills to a temporary folder."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="tpp-jax-") as spill:
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": spill}
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
            connection.execute("SET enable_progress_bar = false")
            # A sample of a column of objects could miss the one value of another type.
            connection.execute(f"SET GLOBAL pandas_analyze_sample = {1 << 40}")
            yield connection


def find_files(pattern: str) -> list[str]:
    path = os.path.expanduser(pattern)
    if os.path.isdir(path):
        example = os.path.join(pattern, "*.csv")
        raise InputError(f"{pattern} is a folder: name a file in it, or a glob such as {example}.")
    matches = [path] if os.path.isfile(path) else sorted(glob.glob(path, recursive=True))
    files = list(filter(os.path.isfile, matches))
    if not files:
        raise InputError(f"{pattern}: no such file. Check the path.")
    return files


@dataclass
class Source:
    """A frame, or a file with typed columns. In SQL its columns are c0, c1, ..."""

    connection: Any
    name: str  # for messages
    split: int
    columns: list[str]
    scan: str  # SQL that gives the rows
    parameters: dict[str, Any]
    floats: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)  # the format's own names for user, time and mark
    of_folders: int = 0  # how many of the last columns come from the names of folders
    unreadable: list[str] = field(default_factory=list)  # a frame's columns that are left out

    untyped = False  # whether every cell is text, and the header just one of the rows
    remedy = "Check that it is whole, and of the format that its name says"

    def find(self, name: str) -> str | None:
        """The column that `name` stands for, whatever its letter case and spaces."""
        name = self.roles.get(name, name)
        matches = [column for column in self.columns if column == name]
        matches = matches or [column for column in self.columns if folded(column) == folded(name)]
        if len(matches) > 1:
            raise InputError(f"{self.name} has {len(matches)} columns called {name!r}: rename all but one.")
        return matches[0] if matches else None

    def require(self, name: str, remedy: str) -> str:
        column = self.find(name)
        if column is None and folded(name) in map(folded, self.unreadable):
            raise InputError(f"{self.name}: the type of column {name!r} cannot be read. Cast it to text.")
        if column is None:
            shown = ", ".join(repr(column[:40]) for column in self.columns[:20])
            more = ", ..." if len(self.columns) > 20 else ""
            raise InputError(f"{self.name} has no column {name!r}, only {shown}{more}: {remedy}.")
        return column

    def value(self, column: str) -> str:
        """SQL for a column as it is stored."""
        return f"c{self.columns.index(column)}"

    def text(self, column: str) -> str:
        """SQL for a column as text, which is NULL where the column is blank."""
        text = f"{self.value(column)}::VARCHAR"
        if column in self.floats:  # pandas turns whole numbers into floats
            return rf"nullif(regexp_replace({text}, '\.0$', ''), 'nan')"
        # Trimming is slow, and seldom needed.
        spaces = " \t\u00a0"
        padded = " OR ".join(
            f"{test}({text}, '{space}')" for test in ("prefix", "suffix") for space in spaces
        )
        return f"nullif(CASE WHEN {padded} THEN trim({text}, '{spaces}') ELSE {text} END, '')"

    def blank(self) -> str:
        """SQL that is true of a row with nothing in it."""
        cells = ", ".join(f"c{n}::VARCHAR" for n in range(len(self.columns)))
        return f"trim(concat({cells}), ' \t') = ''"

    def name_row(self, noun: str, row: int) -> str:
        return f"{self.name}, {noun} {row + 1}"

    def append_to_rows(self, select: str, types: dict[str, str]) -> int:
        """Append `select` of every row to the table `rows`, and count them. `types` are for untyped files."""
        return self._insert(select, [f"c{n}" for n in range(len(self.columns))], self.parameters)

    def _insert(self, select: str, names: list[str], parameters: dict[str, Any]) -> int:
        query = f"INSERT INTO rows SELECT {select} FROM {self.scan} AS source({', '.join(names)})"
        with _reading(self.name, self.remedy):
            return self.connection.execute(query, parameters).fetchone()[0]


class JsonSource(Source):
    remedy = "It must be UTF-8 JSON, with one object a line or one array of objects"

    def blank(self) -> str:
        return "false"

    def append_to_rows(self, select: str, types: dict[str, str]) -> int:
        return self._insert(select, list(map(self.value, types)), self.parameters | {"columns": types})


class TextSource(Source):
    """Delimited text. It can hold only a flat log, so `rows` has a text column `time`."""

    untyped = True
    remedy = "Check data.separator and data.quote"

    def __init__(self, connection: Any, path: str, split: int, config: DataConfig) -> None:
        self.layout, self.config = find_layout(path, config), config
        parameters = {
            "columns": {f"c{n}": "VARCHAR" for n in range(len(self.layout.columns))},
            "separator": self.layout.separator_in_copy,
            "quote": config.quote,
            "skip": self.layout.skip,
        }
        super().__init__(connection, path, split, self.layout.columns, _TEXT_SCAN, parameters)
        if self.layout.titles:
            self.notes.append(f"{path}: skipped {self.layout.titles} line(s) of text above the header.")
        if extra := self.layout.unnamed:
            last = next(filter(None, self.columns[::-1]), "")
            self.notes.append(
                f"{path}: the rows have {extra:,} more fields than the header, whose last name, {last!r}, is "
                "taken to stand for them. They are not read."
            )

    def name_row(self, noun: str, row: int) -> str:
        line = line_of_row(self.name, self.layout, self.config, row)
        return super().name_row(noun, row) + (f" (line {line})" if line else "")

    def append_to_rows(self, select: str, types: dict[str, str]) -> int:
        with tempfile.TemporaryDirectory(prefix="tpp-jax-") as folder:
            copy = os.path.join(folder, "rows.csv")
            copy_rows(self.name, self.layout, self.config, copy)
            self.parameters["path"] = glob.escape(copy)
            count = super().append_to_rows(select, types)
        forget_last = "UPDATE rows SET time = NULL, blank = NULL WHERE prefix(time, ?)"
        if self.connection.execute(forget_last, [END_OF_FILE]).fetchone() == (0,):
            raise InputError(f"{self.name}, near row {max(count, 1)}: {_UNCLOSED}")
        return count


class SheetSource(Source):
    untyped = True

    def __init__(self, connection: Any, path: str, split: int, config: DataConfig) -> None:
        self.sheet = sheet = spreadsheets.read_sheet(path, config)
        super().__init__(connection, path, split, sheet.columns, _view(connection, sheet.table), {})
        self.notes += sheet.notes

    def name_row(self, noun: str, row: int) -> str:
        """By the sheet's own number."""
        return super().name_row(noun, row + self.sheet.skip)


def open_sources(connection: Any, source: Any, split: int, config: DataConfig) -> list[Source]:
    """A frame, or each file of a path or glob."""
    if isinstance(source, str):
        return [_open_file(connection, path, split, config) for path in find_files(source)]
    if not any(hasattr(source, name) for name in ("collect_schema", "schema", "iterrows")):
        kind = type(source).__name__
        raise InputError(
            f"Cannot read events from a {kind}: give a path, or a pandas, polars or Arrow frame."
        )
    source = plain_pandas(source) if hasattr(source, "iterrows") else source
    return [_open_frame(connection, source, FRAME_NAMES[split], split)]


def _open_file(connection: Any, path: str, split: int, config: DataConfig) -> Source:
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read: check its permissions.")
    if not os.path.getsize(path):
        raise InputError(f"{path} is empty: give a file with events in it.")
    suffix = Path(re.sub(r"\.(gz|zst|bz2)$", "", path.lower())).suffix
    parameters = {"path": glob.escape(os.path.abspath(path))}
    if suffix in _NOT_READ:
        raise InputError(f"{path}: {suffix} files are not read. Save it as CSV, which may be gzipped.")
    if suffix in (".pkl", ".pickle"):
        table, notes = read_pickle(path, split)
        source = _open_frame(connection, table, path, split)
        source.notes += notes
        return source
    if suffix in (".parquet", ".pq"):
        return _open_parquet(connection, parameters, path, split)
    if suffix in spreadsheets.SUFFIXES:
        return SheetSource(connection, path, split, config)
    if suffix == ".xes":
        table, notes = xes.read_xes(path)
        view = _view(connection, table.rename_columns([f"c{n}" for n in range(table.num_columns)]))
        return Source(connection, path, split, table.column_names, view, {}, notes=notes, roles=xes.ROLES)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _open_json(connection, parameters, path, split)
    return TextSource(connection, path, split, config)


def _view(connection: Any, frame: Any) -> str:
    connection.register(view := f"frame_{uuid.uuid4().hex}", frame)
    return view


def _open_frame(connection: Any, frame: Any, name: str, split: int) -> Source:
    """A column of a type that DuckDB lacks is an error only if it is needed."""
    import duckdb

    def view_of(part: Any) -> str | None:
        with suppress(duckdb.Error):
            return _view(connection, part)
        return None

    view, unreadable = view_of(frame), []
    if view is None and hasattr(frame, "iterrows"):
        unreadable = [column for column in frame.columns if not view_of(frame[[column]])]
        frame = frame.drop(columns=unreadable)
    elif view is None and hasattr(frame, "select"):
        columns = frame.collect_schema() if hasattr(frame, "collect_schema") else frame.column_names
        unreadable = [column for column in columns if not view_of(frame.select([column]))]
        frame = frame.select([column for column in columns if column not in unreadable])
    with _reading(name, "Give a table of plain columns"):
        view = view or _view(connection, frame)
    return replace(_open_typed(connection, view, {}, name, split), unreadable=list(map(str, unreadable)))


def _open_parquet(connection: Any, parameters: dict[str, Any], path: str, split: int) -> Source:
    """A folder named `key=value` gives a column only to a file that lacks it, as in a partitioned set."""
    source = _open_typed(
        connection, "read_parquet($path, hive_partitioning = false)", parameters, path, split
    )
    named = dict(unquote(part).split("=", 1) for part in Path(path).absolute().parent.parts if "=" in part)
    lacking = {key: value for key, value in named.items() if folded(key) not in map(folded, source.columns)}
    values = {
        f"folder_{n}": None if value in ("__HIVE_DEFAULT_PARTITION__", "NULL") else value
        for n, value in enumerate(lacking.values())
    }
    scan = f"(SELECT *{''.join(f', ${name}::VARCHAR' for name in values)} FROM {source.scan})"
    columns = [*source.columns, *lacking]
    return replace(source, columns=columns, scan=scan, parameters=parameters | values, of_folders=len(values))


def _open_typed(connection: Any, scan: str, parameters: dict[str, Any], name: str, split: int) -> Source:
    with _reading(name, Source.remedy):
        described = connection.execute(f"DESCRIBE SELECT * FROM {scan}", parameters).fetchall()
    floats = frozenset(column for column, kind, *_ in described if kind in ("FLOAT", "DOUBLE"))
    return Source(connection, name, split, [row[0] for row in described], scan, parameters, floats)


def _open_json(connection: Any, parameters: dict[str, Any], name: str, split: int) -> Source:
    with _reading(name, JsonSource.remedy):
        query = f"SELECT json_keys(json) FROM read_json_objects({_JSON_OPTIONS}) LIMIT 1000"
        records = connection.execute(query, parameters).fetchall()
    columns = list(dict.fromkeys(key for (keys,) in records for key in keys or ()))
    if not columns:
        raise InputError(f"{name} is empty of records: give one JSON object a line, or an array of objects.")
    scan = f"read_json({_JSON_OPTIONS}, records = true, columns = $columns)"
    return JsonSource(connection, name, split, columns, scan, parameters)


@contextmanager
def _reading(name: str, remedy: str) -> Iterator[None]:
    """Turn DuckDB's long reports into one line with a remedy."""
    import duckdb

    try:
        yield
    except duckdb.Error as error:
        report = str(error)
        line = re.search(r"CSV Error on Line: (\d+)", report)
        where = f"{name}, line {line[1]}" if line else name
        if counts := re.search(r"Expected Number of Columns: (\d+)", report):
            message = (
                f"{where} has more than the {counts[1]} field(s) of the first line: quote values that hold "
                "the separator, such as a decimal comma, or set data.separator. If the header lacks names, "
                "set data.header to false and data.skip_rows to pass it, and name column0, column1, ..."
            )
        elif "unterminated quote" in report or "Maximum line size" in report:
            message = f"{where}: {_UNCLOSED}"
        else:
            cause = re.sub(r'^[\w ]+ Error: | in file ".*?"|Try .*', "", report.splitlines()[0])
            message = f"{where} cannot be read: {cause.rstrip('. ')[:200]}. {remedy}."
        raise InputError(message) from None


@dataclass(frozen=True)
class RowNames:
    """Names a row of a table to which several sources were appended."""

    sources: list[Source]
    counts: list[int]
    noun: str

    def __call__(self, row: int) -> str:
        for source, count in zip(self.sources, self.counts, strict=True):
            if row < count:
                return source.name_row(self.noun, row)
            row -= count
        raise IndexError(row)


def number_labels(connection: Any, table: str, query: str) -> tuple[str, ...]:
    """Make `table(label, code)` of the distinct texts in `query`, with numbers in numeric order."""
    connection.execute(f"""
        CREATE TABLE {table} AS
        SELECT label, (row_number() OVER (ORDER BY {LABEL_ORDER}) - 1)::INTEGER AS code
        FROM (SELECT DISTINCT label FROM ({query}) AS texts(label))""")
    return tuple(connection.execute(f"SELECT label FROM {table} ORDER BY code").fetchnumpy()["label"])


def as_arrow(connection: Any, query: str, parameters: dict[str, Any] | None = None) -> Any:
    connection.complete()  # a result of which only one row was fetched would block the next
    return connection.sql(query, params=parameters).to_arrow_table()


def report_on(sources: list[Source]) -> Report:
    notes = [note for source in sources for note in source.notes]
    return Report([source.name for source in sources], notes=notes)
