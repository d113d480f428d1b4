"""Files and data frames as DuckDB tables. Users' text reaches SQL only as a parameter or a quoted name."""

import csv
import glob
import os
import re
import tempfile
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpp_jax.data.config import DataConfig
from tpp_jax.data.pickles import read_pickle
from tpp_jax.errors import InputError

_SEPARATORS = ",;\t| "
_HEADER_LINES = 100
_LONGEST_RECORD = 1 << 28


@contextmanager
def database() -> Iterator[Any]:
    """A private DuckDB that downloads nothing, keeps time in UTC and spills to a temporary folder."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="tpp-jax-") as spill:
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": spill}
        with duckdb.connect(config=settings) as connection:
            connection.execute(
                "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false"
            )
            yield connection


def find_files(pattern: str) -> list[str]:
    path = os.path.expanduser(pattern)
    if os.path.isdir(path):
        raise InputError(
            f"{pattern} is a folder: name a file in it, or a glob such as {os.path.join(pattern, '*.csv')}."
        )
    files = (
        [path] if os.path.isfile(path) else sorted(filter(os.path.isfile, glob.glob(path, recursive=True)))
    )
    if not files:
        raise InputError(f"{pattern}: no such file. Check the path.")
    return files


def same_name(first: str, second: str) -> bool:
    """Column names match whatever their letter case and spaces."""
    fold = lambda name: re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())  # noqa: E731
    return fold(first) == fold(second)


@dataclass
class Source:
    """One file or frame."""

    connection: Any
    name: str  # for messages
    split: int
    columns: list[str]
    scan: str  # SQL that gives the rows
    parameters: dict[str, Any] = field(default_factory=dict)
    form: str = "typed"  # or "text" or "json"
    floats: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)

    def find(self, name: str) -> str | None:
        """The column that `name` stands for."""
        matches = [column for column in self.columns if column == name]
        matches = matches or [column for column in self.columns if same_name(column, name)]
        if len(matches) > 1:
            raise InputError(f"{self.name} has {len(matches)} columns called {name!r}: rename all but one.")
        return matches[0] if matches else None

    def require(self, name: str, remedy: str) -> str:
        column = self.find(name)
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
        padded = (
            f"{text} LIKE ' %' OR {text} LIKE '% ' OR contains({text}, '\t') OR contains({text}, '\u00a0')"
        )
        return f"nullif(CASE WHEN {padded} THEN trim({text}, ' \t\u00a0') ELSE {text} END, '')"

    def insert(self, table: str, select: str, types: Mapping[str, str]) -> int:
        """Append `select` of every row to `table`, and count the rows. JSON is read as the given types."""
        parameters, names = dict(self.parameters), list(self.columns)
        if self.form == "json":
            names, parameters["columns"] = list(types), dict(types)
        rows = f"{self.scan} AS source({', '.join(map(self.value, names))})"
        with _reading(self.name, self.form):
            return self.connection.execute(
                f"INSERT INTO {table} SELECT {select} FROM {rows}", parameters
            ).fetchone()[0]


def open_sources(connection: Any, source: Any, split: int, config: DataConfig) -> list[Source]:
    if isinstance(source, str):
        return [_open_file(connection, path, split, config) for path in find_files(source)]
    name = ("The data frame", "The validation frame", "The test frame")[split]
    if not (hasattr(source, "__arrow_c_stream__") or hasattr(source, "collect_schema")):
        raise InputError(
            f"Cannot read a {type(source).__name__}: give a path, or a pandas, polars or Arrow frame."
        )
    if hasattr(source, "reset_index") and any(n not in (None, *source.columns) for n in source.index.names):
        source = source.reset_index(allow_duplicates=True)
    return [_open_frame(connection, source, name, split)]


def _open_file(connection: Any, path: str, split: int, config: DataConfig) -> Source:
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read: check its permissions.")
    if not os.path.getsize(path):
        raise InputError(f"{path} is empty: give a file with events in it.")
    suffix = Path(re.sub(r"\.(gz|zst)$", "", path.lower())).suffix
    parameters: dict[str, Any] = {"path": glob.escape(os.path.abspath(path))}
    if suffix in (".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".tar", ".7z"):
        raise InputError(
            f"{path}: {suffix} files are not read. Save it as CSV, plain or compressed with gzip or zstd."
        )
    if suffix in (".pkl", ".pickle"):
        table, unread = read_pickle(path, split)
        source = _open_frame(connection, table, path, split)
        if unread:
            source.notes.append(
                f"{path} also holds {' and '.join(unread)}, read only where data.path, "
                "data.validation_path or data.test_path names it for that split."
            )
        return source
    if suffix in (".parquet", ".pq"):
        return _open_typed(connection, "read_parquet($path)", parameters, path, split)
    parameters["compression"] = {".gz": "gzip", ".zst": "zstd"}.get(Path(path).suffix.lower(), "uncompressed")
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _open_json(connection, parameters, path, split)
    return _open_text(connection, parameters, path, split, config)


def _open_frame(connection: Any, frame: Any, name: str, split: int) -> Source:
    view = f"frame_{split}_{id(frame)}"
    with _reading(name, "typed"):
        connection.register(view, frame)
    return _open_typed(connection, view, {}, name, split)


def _open_typed(connection: Any, scan: str, parameters: dict[str, Any], name: str, split: int) -> Source:
    with _reading(name, "typed"):
        described = connection.execute(f"DESCRIBE SELECT * FROM {scan}", parameters).fetchall()
    floats = frozenset(column for column, kind, *_ in described if kind in ("FLOAT", "DOUBLE"))
    return Source(connection, name, split, [row[0] for row in described], scan, parameters, floats=floats)


def _open_json(connection: Any, parameters: dict[str, Any], name: str, split: int) -> Source:
    # Types are never guessed: DuckDB would take 01/02/2024 for a date, day first.
    options = "$path, compression = $compression, format = 'auto', hive_partitioning = false"
    options += f", maximum_object_size = {_LONGEST_RECORD}"
    with _reading(name, "json"):
        query = f"SELECT json_keys(json) FROM read_json_objects({options}) LIMIT 1000"
        records = connection.execute(query, parameters).fetchall()
    columns = list(dict.fromkeys(key for (keys,) in records for key in keys or ()))
    if not columns:
        raise InputError(f"{name} is empty of records: give one JSON object a line, or an array of objects.")
    scan = f"read_json({options}, records = true, columns = $columns)"
    return Source(connection, name, split, columns, scan, parameters, "json")


def _open_text(
    connection: Any, parameters: dict[str, Any], name: str, split: int, config: DataConfig
) -> Source:
    # DuckDB's sniffer stays off: it may take rows for comments or titles, and drop them without a word.
    scan = """read_csv($path, compression = $compression, encoding = $encoding, skip = $skip, columns = $columns,
        delim = $separator, quote = $quote, escape = $quote, header = false, auto_detect = false,
        null_padding = true, parallel = false, hive_partitioning = false)"""
    parameters |= {"encoding": config.encoding, "skip": config.skip_rows}
    whole_lines = {"columns": {"line": "VARCHAR"}, "separator": "\x1f", "quote": ""}
    with _reading(name, "text"):
        top = connection.execute(f"FROM {scan} LIMIT {_HEADER_LINES}", parameters | whole_lines).fetchall()
    lines = [line or "" for (line,) in top]
    if not any(line.strip() for line in lines):
        raise InputError(f"{name} is empty: give a file with events in it.")
    position, separator, columns = _find_header(lines, config)
    parameters |= {
        "skip": config.skip_rows + position + config.header,
        "columns": {f"c{n}": "VARCHAR" for n in range(len(columns))},
        "separator": separator,
        "quote": config.quote,
    }
    titles = sum(bool(line.strip(_SEPARATORS)) for line in lines[:position])
    notes = [f"{name}: skipped {titles} line(s) of text above the header."] if titles else []
    return Source(connection, name, split, columns, scan, parameters, "text", notes=notes)


def _find_header(lines: list[str], config: DataConfig) -> tuple[int, str, list[str]]:
    """The header is the line that names most of the wanted columns: its position, separator and names."""
    wanted = (config.user or "user", config.time or "time", config.mark or "mark")
    separators = config.separator.replace("\\t", "\t") if config.separator else _SEPARATORS
    filled = [(n, line) for n, line in enumerate(lines) if line.strip(_SEPARATORS)] or [(0, lines[0])]
    readings = []
    for position, line in filled if config.header else filled[:1]:
        for separator in separators:
            quoting = csv.QUOTE_MINIMAL if config.quote else csv.QUOTE_NONE
            fields = csv.reader(
                [line[:100_000]], delimiter=separator, quotechar=config.quote or None, quoting=quoting
            )
            cells = [cell.strip().strip(config.quote) for cell in next(fields)]
            named = sum(any(same_name(cell, name) for cell in cells) for name in wanted)
            # Spaces separate the words of a title too, so they rank below any other separator.
            if separator == " " and len(separators) > 1:
                if any(other in line for other in _SEPARATORS[:-1]):
                    continue
                named -= 0.5 if named else 0
            width = len(cells) if separator != " " else min(len(cells), 1.5)
            rank = (named, width) if named or not config.header else (0, min(width, 2))
            readings.append((rank, position, separator, cells))
    _, position, separator, cells = max(readings, key=lambda reading: reading[0])
    return position, separator, cells if config.header else [f"column{n}" for n in range(len(cells))]


@contextmanager
def _reading(name: str, form: str) -> Iterator[None]:
    """Turn DuckDB's long reports into one line with a remedy."""
    import duckdb

    try:
        yield
    except duckdb.Error as error:
        raise InputError(_explain(str(error), name, form)) from None


def _explain(report: str, name: str, form: str) -> str:
    line = re.search(r"CSV Error on Line: (\d+)", report)
    where = f"{name}, line {line[1]}" if line else name
    if form == "text":
        if re.search(r"Invalid unicode|not (utf-8|utf-16|latin-1) encoded", report, re.IGNORECASE):
            return f"{where}: the text is in another encoding. Set data.encoding (utf-8, utf-16 or latin-1), or save it as UTF-8."
        if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", report):
            return (
                f"{where} has more than the {counts[1]} fields of the first line: "
                "quote values that hold the separator, or set data.separator."
            )
        if "unterminated quote" in report:
            return f"{where}: a quote is not closed. Close it, or set data.quote to '' if fields are never quoted."
    cause = re.sub(r"^[\w ]+ Error: | in file \".*?\"|Try .*", "", report.splitlines()[0]).rstrip(". ")[:200]
    remedy = {
        "text": "Check that it is a whole text table with one kind of line ending, and check data.encoding",
        "json": "It must be UTF-8 JSON, with one object a line or one array of objects",
        "typed": "Check that it is whole and that its columns have the right types",
    }[form]
    return f"{where} cannot be read: {cause}. {remedy}."


@dataclass(frozen=True)
class RowNames:
    """Names a row of a table to which several sources were appended."""

    sources: list[Source]
    counts: list[int]
    noun: str

    def __call__(self, row: int) -> str:
        for source, count in zip(self.sources, self.counts, strict=True):
            if row < count:
                return f"{source.name}, {self.noun} {row + 1}"
            row -= count
        raise IndexError(row)


def number_labels(connection: Any, table: str, query: str) -> tuple[str, ...]:
    """Make `table(label, code)` of the distinct texts in `query`, with numbers in numeric order."""
    connection.execute(f"""
        CREATE TABLE {table} AS
        SELECT label, (row_number() OVER (ORDER BY try_cast(label AS DOUBLE) NULLS LAST, label) - 1)::INTEGER AS code
        FROM (SELECT DISTINCT label FROM ({query}) AS texts(label) WHERE label IS NOT NULL)""")
    return tuple(connection.execute(f"SELECT label FROM {table} ORDER BY code").fetchnumpy()["label"])
