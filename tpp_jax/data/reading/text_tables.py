"""Delimited text: where its header is, and a plain UTF-8 copy of its rows for DuckDB.

DuckDB's sniffer is not used, since it may take rows for titles or comments and drop them without a word.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tpp_jax.data.config import DataConfig
from tpp_jax.errors import InputError

# Fills a last row of the copy. If that row does not come back, an unclosed quote has swallowed it.
END_OF_FILE = "\x03\x04"

_SEPARATORS = ",;\t| "
_LINES_SEARCHED = 100


@dataclass(frozen=True)
class Layout:
    columns: list[str]
    separator: str
    skip: int  # lines above the first row
    titles: int  # of those, the ones with text that nobody asked to skip


def folded(name: str) -> str:
    """A name without its letter case, spaces and Unicode form."""
    return re.sub(r"[\s_\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_layout(path: str, config: DataConfig) -> Layout:
    """The header is the first line that names the time column and the most of the other two."""
    with _opened(path, config) as file:
        lines = list(islice(file, config.skip_rows, config.skip_rows + _LINES_SEARCHED))
    filled = [(n, line[:100_000].lstrip("\ufeff")) for n, line in enumerate(lines) if _has_text(line)]
    if not filled:
        raise InputError(f"{path} is empty: give a file with events in it.")
    wanted = {folded(getattr(config, role) or role) for role in ("user", "time", "mark")}
    separators = config.separator.replace("\\t", "\t") if config.separator else _SEPARATORS
    readings = []
    for position, line in filled if config.header else filled[:1]:
        for separator in [candidate for candidate in separators if candidate in line] or separators[0]:
            cells = [
                cell.strip().strip(config.quote) for cell in next(_records([line], separator, config.quote))
            ]
            named = wanted & set(map(folded, cells))
            # Spaces separate words too, so a title must not pass for a header by one of its words.
            words = separator == " " and not config.separator
            if words and named != wanted and any(other in line for other in _SEPARATORS[:-1]):
                continue
            rank = (
                folded(config.time or "time") in named,
                len(named),
                not words,
                len(cells) > 1,
                -position,
                len(cells),
            )
            readings.append((rank, position, separator, cells))
    _, position, separator, cells = max(readings)
    return Layout(
        columns=cells if config.header else [f"column{n}" for n in range(len(cells))],
        separator=separator,
        skip=config.skip_rows + position + config.header,
        titles=sum(n < position for n, _ in filled),
    )


def copy_rows(path: str, layout: Layout, config: DataConfig, target: str) -> None:
    with _opened(path, config) as file, open(target, "w", encoding="utf-8", newline="\n") as copy:
        # Skipped lines may hold stray quotes. Stand-ins keep DuckDB's line numbers those of the file.
        copy.writelines("-\n" for _ in islice(file, layout.skip))
        ending = "\n"
        while block := file.read(1 << 20):
            copy.write(block)
            ending = block[-1]
        copy.write("" if ending == "\n" else "\n")
        copy.write(layout.separator.join([END_OF_FILE] * len(layout.columns)) + "\n")


def line_of_row(path: str, layout: Layout, config: DataConfig, row: int) -> int | None:
    """Where a row begins, given that DuckDB passes over empty lines and that a field may span several."""
    with _opened(path, config) as file, suppress(csv.Error):
        records, line = _records(islice(file, layout.skip, None), layout.separator, config.quote), 0
        for record in records:
            row -= bool(record) or len(layout.columns) == 1
            if row < 0:
                return layout.skip + line + 1
            line = records.line_num
    return None


def _has_text(line: str) -> bool:
    return bool(line.strip(_SEPARATORS + '"\n\ufeff'))


def _records(lines: Iterable[str], separator: str, quote: str) -> Any:
    if quote:
        return csv.reader(lines, delimiter=separator, quotechar=quote)
    return csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_NONE, quotechar=None)


@contextmanager
def _opened(path: str, config: DataConfig) -> Iterator[io.TextIOWrapper]:
    import pyarrow

    compression = {"gz": "gzip", "zst": "zstd", "bz2": "bz2"}.get(path.lower().rpartition(".")[2])
    encoding = "utf-8-sig" if config.encoding == "utf-8" else config.encoding
    try:
        with io.TextIOWrapper(pyarrow.input_stream(path, compression), encoding=encoding) as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path} is not {config.encoding} text: set data.encoding, for example to cp1252 or utf-16."
        ) from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error}. Check that it is whole, and that the temporary folder has room."
        ) from None
