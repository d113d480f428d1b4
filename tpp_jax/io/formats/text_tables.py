"""Delimited text, such as CSV and TSV, and columns that are aligned with spaces.

The header and the separator are found here, and DuckDB then reads a plain UTF-8 copy of the rows. Its own
sniffer is not used, because it may take rows for titles or comments and drop them without a word.
"""

import csv
import glob
import io
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import duckdb

from tpp_jax.errors import InputError
from tpp_jax.events.config import ALIGNED, DataConfig
from tpp_jax.events.labels import folded
from tpp_jax.events.limits import MAX_HEADER_LENGTH, MAX_ROW_BYTES
from tpp_jax.io.formats.base import InputFile, Source, cannot_read, sql_names

LINES_SEARCHED = 100  # The header is among the first so many lines with text.

_USUAL_SEPARATORS = (",", ";", "\t", "|")
_WEAK_SEPARATORS = ("::", " ")  # These occur in ordinary text too.
_FIELD_BREAK = "\x1f"  # Replaces a separator that is not one fixed character
_END_OF_FILE = "\x03\x04"  # Fills an extra last row of the copy, which only an unclosed quote can swallow
_GAPS = (  # What may lie between aligned columns, in the order in which it is tried
    r"[ \t]+",  # Any spaces
    r"(?!(?<=\d) (?:\d\d?:\d\d|[AP]M\b))[ \t]+",  # Any but the single spaces in "2024-01-31 9:30 AM"
    r"[ \t]{2,}|\t",  # At least two spaces
)
_SCAN = f"""read_csv($path, columns = $columns, delim = $separator, quote = $quote, escape = $quote,
    skip = $skip, header = false, auto_detect = false, null_padding = true, parallel = false,
    hive_partitioning = false, max_line_size = {MAX_ROW_BYTES}, buffer_size = {2 * MAX_ROW_BYTES})"""
_UNCLOSED = "a quote is not closed. Close it, or set data.quote to '' if fields are never quoted."
_TOO_LONG = f"is longer than the limit of {MAX_ROW_BYTES // 10**6} MB"


@dataclass(frozen=True)
class Dialect:
    """How a line is split into fields."""

    separator: str
    quote: str  # Empty if fields are never quoted
    gap: str | None = None  # For aligned columns, the pattern that separates them

    def with_field_breaks(self, line: str) -> str:
        """The line with `_FIELD_BREAK` between its fields."""
        if self.gap is None:
            return line.replace(self.separator, _FIELD_BREAK)
        line = line.strip(" \t\n")
        if not self.quote or self.quote not in line:
            return re.sub(self.gap, _FIELD_BREAK, line) + "\n"
        quote = re.escape(self.quote)
        quoted_field = rf"(?<!\S){quote}.*?{quote}(?!\S)"
        return re.sub(f"({quoted_field})|{self.gap}", lambda match: match[1] or _FIELD_BREAK, line) + "\n"

    def reader(self, lines: Iterable[str]) -> Any:
        """A `csv.reader` of the lines."""
        lines = map(self.with_field_breaks, lines)
        # Without a quote character, the `csv` module turns quoting off.
        return csv.reader(lines, delimiter=_FIELD_BREAK, quotechar=self.quote or None)

    def split(self, line: str) -> list[str]:
        """The fields of one line, without their spaces and quotes."""
        cells = next(self.reader([line]))
        return [cell.replace(_FIELD_BREAK, self.separator).strip().strip(self.quote) for cell in cells]


class HeaderMatch(NamedTuple):
    """How well a row names the user, time and mark columns. The better match compares as larger."""

    names_time: bool
    num_named: int


def match_header(cells: Iterable[str], config: DataConfig) -> HeaderMatch:
    named = _wanted_names(config) & set(map(folded, cells))
    return HeaderMatch(folded(config.time or "time") in named, len(named))


def open_text(file: InputFile) -> Source:
    config = file.config
    with _open_lines(file) as stream:
        top = islice(_lines(stream, file), config.skip_rows, config.skip_rows + 2 * LINES_SEARCHED)
        # Lines are cut short, since the `csv` module refuses a very long field.
        lines = {
            n: line[: MAX_HEADER_LENGTH + 2].lstrip("\ufeff") for n, line in enumerate(top) if _has_text(line)
        }
    if not lines:
        raise InputError(f"{file.path} is empty: give a file with events in it.")
    position, dialect = _find_header(lines, config)
    if len(lines[position].rstrip("\n")) > MAX_HEADER_LENGTH:
        raise InputError(
            f"{file.path}, line {config.skip_rows + position + 1} gives the columns, and is longer than the "
            f"limit of {MAX_HEADER_LENGTH:,} characters: save only the columns that you need."
        )
    titles = [line for n, line in lines.items() if n < position]
    below = [line for n, line in lines.items() if n > position]
    if dialect.separator == " ":
        dialect = _detect_alignment([lines[position], *below], dialect, config.separator == ALIGNED)

    notes = []
    if titles:
        notes.append(f"{file.path}: skipped {len(titles)} line(s) of text above the header.")
    names = dialect.split(lines[position])
    skip = config.skip_rows + position
    if config.header:
        columns = _with_unnamed_columns(names, below, dialect, config)
        skip += 1
    else:
        columns = [f"column{n}" for n in range(len(names))]
    if (extra := len(columns) - len(names)) > 1:
        last_name = next(filter(None, reversed(names)), "")
        notes.append(
            f"{file.path}: the rows have {extra:,} more fields than the header, whose last name, "
            f"{last_name!r}, is taken to stand for them. They are not read."
        )
    parameters = {
        "columns": dict.fromkeys(sql_names(len(columns)), "VARCHAR"),
        "separator": _FIELD_BREAK if dialect.gap else dialect.separator,
        "quote": dialect.quote,
        "skip": skip,
    }
    return TextSource(file, columns, _SCAN, parameters, notes, untyped=True, dialect=dialect, skip=skip)


def _find_header(lines: dict[int, str], config: DataConfig) -> tuple[int, Dialect]:
    """The position of the line that best names the columns, and the dialect in which it does."""
    if config.separator:
        separators = [config.separator.replace(ALIGNED, " ").replace("\\t", "\t")]
    else:
        separators = [*_USUAL_SEPARATORS, *_WEAK_SEPARATORS]
    candidates = {}
    for position, line in islice(lines.items(), LINES_SEARCHED if config.header else 1):
        present = [separator for separator in separators if separator in line]
        for separator in present or separators[:1]:
            dialect = Dialect(separator, config.quote)
            cells = dialect.split(line)
            match = match_header(cells, config)
            is_weak = separator in _WEAK_SEPARATORS and not config.separator
            names_all = match.num_named == len(_wanted_names(config))
            # A title such as "Sales over time, 2024" must not pass for a header by one of its words.
            if is_weak and not names_all and any(usual in present for usual in _USUAL_SEPARATORS):
                continue
            # Among equal matches, prefer a usual separator, then several fields, then the earliest line.
            rank = (match, not is_weak, len(cells) > 1, -position, separator != " ", len(cells), separator)
            candidates[rank] = (position, dialect)
    return candidates[max(candidates)]


def _detect_alignment(lines: list[str], spaces: Dialect, is_aligned: bool) -> Dialect:
    """Whether each space separates, so that two enclose an empty field, or each run of spaces does.

    `is_aligned` says that the user asked for runs of spaces.
    """

    def field_counts(dialect: Dialect) -> set[int]:
        return {len(dialect.split(line)) for line in lines}

    if not is_aligned and not any(re.search(r"^ |  ", line.rstrip()) for line in lines):
        return spaces
    aligned = [replace(spaces, gap=gap) for gap in _GAPS]
    for dialect in aligned:
        counts = field_counts(dialect)
        if len(counts) == 1 and counts != {1}:
            return dialect
    return spaces if not is_aligned and len(field_counts(spaces)) == 1 else aligned[0]


def _with_unnamed_columns(
    names: list[str], lines: list[str], dialect: Dialect, config: DataConfig
) -> list[str]:
    """Where all rows are longer than the header and it is plain which fields lack a name, call those "".

    Other long rows are refused when they are read, since a separator within a value could have shifted them.
    """
    rows = [dialect.split(line) for line in lines]
    if len({len(row) for row in rows}) != 1 or not any(cell for row in rows for cell in row[len(names) :]):
        return names
    extra = len(rows[0]) - len(names)
    # R writes each row's number, in quotes, in a first column that has no name.
    if extra == 1 and all(line.startswith(f'"{n}"') for n, line in enumerate(lines, 1)):
        return ["", *names]
    # In the JODIE logs, the last name stands for a whole vector of numbers.
    last = max((n for n, name in enumerate(names) if name), default=-1)
    has_letters = any(re.search(r"[^\W\de]", cell) for row in rows for cell in row[last:])  # But for 1e-4
    details = (config.amount or "", *config.features, *config.user_features)
    is_used = folded(names[last]) in _wanted_names(config) | set(map(folded, details))
    if extra > 1 and not has_letters and not is_used:
        return names + [""] * extra
    return names


@dataclass(kw_only=True)
class TextSource(Source):
    dialect: Dialect
    skip: int  # The number of lines before the first row

    def locate(self, noun: str, row: int) -> str:
        """Adds the line on which the row begins, since a quoted field may span several lines."""
        place = super().locate(noun, row)
        with _open_lines(self.file) as stream, suppress(csv.Error):
            reader = self.dialect.reader(islice(stream, self.skip, None))
            line = self.skip + 1
            for record in reader:
                # DuckDB skips an empty line, unless the table has only one column.
                if record or len(self.columns) == 1:
                    if row == 0:
                        return f"{place} (line {line})"
                    row -= 1
                line = self.skip + 1 + reader.line_num
        return place

    def stage(self, select: list[str], types: dict[str, str]) -> int:
        with tempfile.TemporaryDirectory(prefix="tpp-jax-") as folder:
            copy = os.path.join(folder, "rows.csv")
            self._write_copy(copy)
            parameters = self.parameters | {"path": glob.escape(copy)}
            try:
                count = self._insert(select, sql_names(len(self.columns)), parameters)
            except duckdb.Error as error:
                raise self._explain(error) from None
        # Text cannot hold lists, so the staging table is one with the columns `time` and `blank`.
        hide_extra_row = "UPDATE rows SET time = NULL, blank = NULL WHERE prefix(time, ?)"
        (hidden,) = self.file.connection.execute(hide_extra_row, [_END_OF_FILE]).fetchone()
        if not hidden:
            raise InputError(f"{self.name}, near row {max(count, 1)}: {_UNCLOSED}")
        return count

    def _write_copy(self, target: str) -> None:
        with _open_lines(self.file) as stream, open(target, "w", encoding="utf-8", newline="\n") as copy:
            # The skipped lines may hold stray quotes. Placeholders keep the numbers of the other lines.
            copy.writelines("-\n" for _ in islice(stream, self.skip))
            if self.dialect.gap:
                blocks = self._aligned_lines(_lines(stream, self.file, self.skip + 1))
            else:
                blocks = _blocks(stream, self.file, self.skip + 1)
            block = "\n"
            for block in blocks:
                copy.write(block)
            if not block.endswith("\n"):
                copy.write("\n")
            copy.write(self.parameters["separator"].join([_END_OF_FILE] * len(self.columns)) + "\n")

    def _aligned_lines(self, lines: Iterable[str]) -> Iterator[str]:
        """Among aligned columns an empty field leaves no trace, so a row with too few fields is refused."""
        for number, line in enumerate(map(self.dialect.with_field_breaks, lines), self.skip + 1):
            if line.strip() and line.count(_FIELD_BREAK) + 1 < len(self.columns):
                raise InputError(
                    f"{self.name}, line {number} has fewer than the {len(self.columns)} fields of the first "
                    "line, and spaces do not show which is empty: fill it in, or save the file as CSV."
                )
            yield line

    def _explain(self, error: duckdb.Error) -> InputError:
        report = str(error)
        line = re.search(r"CSV Error on Line: (\d+)", report)
        place = f"{self.name}, line {line[1]}" if line else self.name
        if "Expected Number of Columns" in report:
            return InputError(
                f"{place} has more than the {len(self.columns)} field(s) of the first line: quote values "
                "that hold the separator, such as a decimal comma, or set data.separator. If the header "
                "lacks names, set data.header to false and data.skip_rows to pass it, and name column0, "
                "column1, ..."
            )
        if "Maximum line size" in report:  # No one line is that long, so a quoted field goes on and on.
            return InputError(f"{place} {_TOO_LONG}. Shorten its longest cell, unless {_UNCLOSED}")
        if "unterminated quote" in report:
            return InputError(f"{place}: {_UNCLOSED}")
        return cannot_read(place, error, "Check data.separator and data.quote")


def _wanted_names(config: DataConfig) -> set[str]:
    return {folded(config.user or "user"), folded(config.time or "time"), folded(config.mark or "mark")}


def _has_text(line: str) -> bool:
    """Whether a line holds more than separators, quotes and a byte-order mark."""
    return bool(line.strip(',;\t| "\n\ufeff'))


def _lines(stream: io.TextIOWrapper, file: InputFile, first: int = 1) -> Iterator[str]:
    """The lines, of which the next has the number `first`. One that is too long is not read to its end."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_ROW_BYTES + 1), ""), first):
        if len(line) > MAX_ROW_BYTES:
            raise _line_too_long(file, number)
        yield line


def _blocks(stream: io.TextIOWrapper, file: InputFile, first: int) -> Iterator[str]:
    """Like `_lines`, but many whole lines at a time, which is far quicker."""
    number = first
    while block := stream.read(1 << 20):
        number += block.count("\n")
        rest_of_line = stream.readline(MAX_ROW_BYTES + 1)
        if len(block.rpartition("\n")[2]) + len(rest_of_line) > MAX_ROW_BYTES:
            raise _line_too_long(file, number)
        number += 1
        yield block + rest_of_line


def _line_too_long(file: InputFile, number: int) -> InputError:
    return InputError(
        f"{file.path}, line {number} {_TOO_LONG}: shorten its longest cell, or check that the file is a "
        "table with one event a line."
    )


@contextmanager
def _open_lines(file: InputFile) -> Iterator[io.TextIOWrapper]:
    encoding = file.config.encoding
    try:
        with io.TextIOWrapper(file.open(), "utf-8-sig" if encoding == "utf-8" else encoding) as stream:
            yield stream
    except UnicodeError:
        raise InputError(
            f"{file.path} is not {encoding} text: set data.encoding, for example to cp1252 or utf-16."
        ) from None
    except OSError as error:
        raise InputError(
            f"{file.path} cannot be read: {error}. Check that it is whole, and that the temporary folder "
            "has room."
        ) from None
