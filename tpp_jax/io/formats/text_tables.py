"""Delimited text: where its header is, and a plain UTF-8 copy of its rows for DuckDB.

DuckDB's sniffer is not used, since it may take rows for titles or comments and drop them without a word.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from tpp_jax.errors import InputError
from tpp_jax.events.config import ALIGNED, DataConfig
from tpp_jax.events.labels import folded

# Fills a last row of the copy. If that row does not come back, an unclosed quote has swallowed it.
END_OF_FILE = "\x03\x04"

LINES_SEARCHED = 100

_SEPARATORS = (",", ";", "\t", "|", "::", " ")
_BETWEEN = "\x1f"  # stands in for a separator that the readers cannot take
# Between aligned columns: any spaces; any but one before a time of day; or at least two.
_GAPS = (r"[ \t]+", r"(?!(?<=\d) (?:\d\d?:\d\d|[AP]M\b))[ \t]+", r"[ \t]{2,}|\t")


@dataclass(frozen=True)
class Layout:
    columns: list[str]
    separator: str
    skip: int  # lines above the first row
    titles: int  # of those, the ones with text that nobody asked to skip
    gap: str | None = None  # the pattern of what lies between aligned columns
    unnamed: int = 0  # fields for which the header's last name stands too

    @property
    def separator_in_copy(self) -> str:
        return _BETWEEN if self.gap else self.separator


def header_rank(cells: list[str], config: DataConfig) -> tuple[bool, int]:
    """Whether a row names the time column, and how many of the three."""
    named = _wanted(config) & set(map(folded, cells))
    return folded(config.time or "time") in named, len(named)


def find_layout(path: str, config: DataConfig) -> Layout:
    """The header is the first line that names the time column and the most of the other two."""
    with _opened(path, config) as file:
        lines = list(islice(file, config.skip_rows, config.skip_rows + 2 * LINES_SEARCHED))
    filled = [(n, line[:100_000].lstrip("\ufeff")) for n, line in enumerate(lines) if _has_text(line)]
    if not filled:
        raise InputError(f"{path} is empty: give a file with events in it.")
    given = config.separator and config.separator.replace(ALIGNED, " ").replace("\\t", "\t")
    separators, readings = (given,) if given else _SEPARATORS, []
    for position, line in filled[: LINES_SEARCHED if config.header else 1]:
        for separator in [candidate for candidate in separators if candidate in line] or separators[:1]:
            cells = _cells(line, Layout([], separator, 0, 0), config)
            named = header_rank(cells, config)
            # Spaces separate words too, so a title must not pass for a header by one of its words.
            words = separator in (" ", "::") and not given
            if words and named[1] < len(_wanted(config)) and any(other in line for other in _SEPARATORS[:4]):
                continue
            rank = (*named, not words, len(cells) > 1, -position, separator != " ", len(cells))
            readings.append((rank, position, separator, line))
    _, position, separator, top = max(readings)
    skip, titles = config.skip_rows + position + config.header, sum(n < position for n, _ in filled)
    layout, below = Layout([], separator, skip, titles), [line for n, line in filled if n > position]
    if separator == " ":
        layout = replace(layout, gap=_gap([top, *below], layout, config))
    cells = _cells(top, layout, config)
    if not config.header:
        return replace(layout, columns=[f"column{n}" for n in range(len(cells))])
    return _with_unnamed_fields(replace(layout, columns=cells), below, config)


def _gap(lines: list[str], layout: Layout, config: DataConfig) -> str | None:
    """None where single spaces give every line as many fields, so that two enclose an empty one."""

    def widths(gap: str | None) -> set[int]:
        return {len(_cells(line, replace(layout, gap=gap), config)) for line in lines}

    if config.separator != ALIGNED and not any(re.search(r"^ |  ", line.rstrip()) for line in lines):
        return None
    fitting = next((gap for gap in _GAPS if len(found := widths(gap)) == 1 and found != {1}), None)
    return fitting or (None if config.separator != ALIGNED and len(widths(None)) == 1 else _GAPS[0])


def _with_unnamed_fields(layout: Layout, lines: list[str], config: DataConfig) -> Layout:
    """Rows that are all longer than the header, where it is plain which fields have no name."""
    rows, names = [_cells(line, layout, config) for line in lines], layout.columns
    if len({len(row) for row in rows}) != 1 or (extra := len(rows[0]) - len(names)) <= 0:
        return layout
    if not any(cell for row in rows for cell in row[len(names) :]):
        return layout
    last = max(n for n, name in enumerate(["", *names]) if name or not n) - 1
    if extra == 1 and all(line.startswith(f'"{n}"') for n, line in enumerate(lines, 1)):
        return replace(layout, columns=["", *names])  # R's row names
    used = _wanted(config) | {
        folded(n or "") for n in (config.amount, *config.features, *config.user_features)
    }
    # One more field, or any but numbers, could as well come from a separator within a value.
    numbers = not any(re.search(r"[^\W\de]", cell) for row in rows for cell in row[last:])
    if extra > 1 and numbers and folded(names[last]) not in used:
        return replace(layout, columns=[*names, *[""] * extra], unnamed=extra)
    return layout


def copy_rows(path: str, layout: Layout, config: DataConfig, target: str) -> None:
    with _opened(path, config) as file, open(target, "w", encoding="utf-8", newline="\n") as copy:
        # Skipped lines may hold stray quotes. Stand-ins keep DuckDB's line numbers those of the file.
        copy.writelines("-\n" for _ in islice(file, layout.skip))
        ending = "\n"
        for block in (
            _whole_rows(file, path, layout, config) if layout.gap else iter(partial(file.read, 1 << 20), "")
        ):
            copy.write(block)
            ending = block[-1]
        copy.write("" if ending == "\n" else "\n")
        copy.write(layout.separator_in_copy.join([END_OF_FILE] * len(layout.columns)) + "\n")


def _whole_rows(lines: Iterable[str], path: str, layout: Layout, config: DataConfig) -> Iterator[str]:
    """Among aligned columns an empty field leaves no trace, and would shift those after it."""
    for number, line in enumerate(lines, layout.skip + 1):
        line = _marked(line, layout, config.quote)
        if line.strip() and line.count(_BETWEEN) + 1 < len(layout.columns):
            raise InputError(
                f"{path}, line {number} has fewer than the {len(layout.columns)} fields of the first line, "
                "and spaces do not show which is empty: fill it in, or save the file as CSV."
            )
        yield line


def line_of_row(path: str, layout: Layout, config: DataConfig, row: int) -> int | None:
    """Where a row begins, given that DuckDB passes over empty lines and that a field may span several."""
    with _opened(path, config) as file, suppress(csv.Error):
        records, line = _records(islice(file, layout.skip, None), layout, config.quote), 0
        for record in records:
            row -= bool(record) or len(layout.columns) == 1
            if row < 0:
                return layout.skip + line + 1
            line = records.line_num
    return None


def decompressed(path: str) -> Any:
    import pyarrow

    compression = {"gz": "gzip", "zst": "zstd", "bz2": "bz2"}.get(path.lower().rpartition(".")[2])
    return pyarrow.input_stream(path, compression)


def _wanted(config: DataConfig) -> set[str]:
    return {folded(getattr(config, role) or role) for role in ("user", "time", "mark")}


def _has_text(line: str) -> bool:
    return bool(line.strip(',;\t| "\n\ufeff'))


def _marked(line: str, layout: Layout, quote: str) -> str:
    """With one character between its fields."""
    if layout.gap is None:
        return line.replace(layout.separator, _BETWEEN)
    quoted = rf"(?<!\S){re.escape(quote)}.*?{re.escape(quote)}(?!\S)" if quote and quote in line else None
    if quoted is None:
        return re.sub(layout.gap, _BETWEEN, line.strip(" \t\n")) + "\n"
    return re.sub(f"({quoted})|{layout.gap}", lambda found: found[1] or _BETWEEN, line.strip(" \t\n")) + "\n"


def _cells(line: str, layout: Layout, config: DataConfig) -> list[str]:
    cells = next(_records([line], layout, config.quote))
    return [cell.replace(_BETWEEN, layout.separator).strip().strip(config.quote) for cell in cells]


def _records(lines: Iterable[str], layout: Layout, quote: str) -> Any:
    lines = (_marked(line, layout, quote) for line in lines)
    if quote:
        return csv.reader(lines, delimiter=_BETWEEN, quotechar=quote)
    return csv.reader(lines, delimiter=_BETWEEN, quoting=csv.QUOTE_NONE, quotechar=None)


@contextmanager
def _opened(path: str, config: DataConfig) -> Iterator[io.TextIOWrapper]:
    encoding = "utf-8-sig" if config.encoding == "utf-8" else config.encoding
    try:
        with io.TextIOWrapper(decompressed(path), encoding=encoding) as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path} is not {config.encoding} text: set data.encoding, for example to cp1252 or utf-16."
        ) from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error}. Check that it is whole, and that the temporary folder has room."
        ) from None
