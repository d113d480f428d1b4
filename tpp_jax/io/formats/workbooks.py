"""One sheet of an Excel or OpenDocument workbook, as a table of text."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.config import DataConfig
from tpp_jax.events.labels import folded
from tpp_jax.io.formats.base import InputFile, Source, cell_text, column_texts, table_source
from tpp_jax.io.formats.sheet_extents import Extent, sheet_extents
from tpp_jax.io.formats.text_tables import LINES_SEARCHED, HeaderMatch, match_header

Row = list[Any]  # The cells of one row, as Python values


def open_workbook(file: InputFile) -> Source:
    """Read `data.sheet`, or else the sheet whose header names the most of the wanted columns."""
    path, config = file.path, file.config
    names, sheets = _read_sheets(path, config.sheet)
    headers = {name: header for name, rows in sheets.items() if (header := _find_header(rows, config))}
    if not headers:
        raise InputError(f"{path} is empty: give a file with events in it.")
    best_match = max(match for match, _ in headers.values())
    best = [name for name, (match, _) in headers.items() if match == best_match]
    if len(best) > 1:
        raise InputError(
            f"{path} has several sheets that could be meant, {_listed(best)}: set data.sheet, or "
            "save the sheet as a file of its own."
        )
    rows = sheets[best[0]]
    _, top = headers[best[0]]

    start = top + 1 if config.header else top
    columns, cells = [], []
    for position, column in enumerate(zip(*rows[top:], strict=True)):
        # One stray cell far to the right brings thousands of empty columns with it.
        if column.count("") < len(column):
            name = cell_text(column[0]).strip() if config.header else f"column{position}"
            columns.append(name)
            cells.append(pa.array(column_texts(file, name, column[start - top :]), pa.string()))
    notes = []
    if len(names) > 1:
        notes.append(f"{path}: read the sheet {best[0]!r}, of {_listed(names)}.")
    if titles := [row for row in rows[config.skip_rows : top] if _has_text(row)]:
        notes.append(f"{path}: skipped {len(titles)} row(s) of text above the header.")
    return table_source(file, pa.table(cells, columns), notes=notes, untyped=True, first_row=start + 1)


def _read_sheets(path: str, wanted: str | None) -> tuple[list[str], dict[str, list[Row]]]:
    """The names of all worksheets, and the rows of the one that is `wanted`, or else of all."""

    def is_wanted(name: str) -> bool:
        return wanted is None or folded(name) == folded(wanted)

    with _damage_as_input_error(path):
        extents = sheet_extents(path, is_wanted)
    for name, extent in extents.items():
        _refuse_stray_cells(path, name, extent)
    with _damage_as_input_error(path), CalamineWorkbook.from_path(path) as book:
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        sheets = {name: _rows_of(book, name) for name in filter(is_wanted, names)}
    if not sheets and wanted is not None:
        raise InputError(f"{path} has no sheet {wanted!r}, only {_listed(names)}: correct data.sheet.")
    return names, sheets


@contextmanager
def _damage_as_input_error(path: str) -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # Damage can raise nearly anything, and a panic in Rust is no `Exception`.
        raise InputError(
            f"{path} cannot be read as a workbook ({str(error)[:100]}): check that it is whole and has no "
            "password, or save it as CSV."
        ) from None


def _refuse_stray_cells(path: str, name: str, extent: Extent) -> None:
    cells = extent.rows * extent.columns
    limit = max(limits.MAX_SHEET_CELLS, limits.MAX_CELLS_PER_VALUE * extent.values)
    if cells > limit:
        raise InputError(
            f"{path}: the sheet {name!r} has {extent.values:,} values but reaches to {extent.corner}, which "
            f"makes {cells:,} cells, above the limit of {limit:,}. Delete the stray cells in its last row or "
            "column, or save the log's sheet as a file of its own."
        )


def _rows_of(book: CalamineWorkbook, name: str) -> list[Row]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    try:
        return sheet.to_python(skip_empty_area=False)
    except OverflowError:
        raise InputError(
            f"{book.path}: a cell of the sheet {name!r} is formatted as a duration, but is too large for "
            "one. Format its column as numbers, or save the sheet as CSV."
        ) from None


def _find_header(rows: list[Row], config: DataConfig) -> tuple[HeaderMatch, int] | None:
    """The match and position of the row that best names the columns, or without a header of the first."""
    searched = range(config.skip_rows, min(config.skip_rows + LINES_SEARCHED, len(rows)))
    filled = [n for n in searched if _has_text(rows[n])]
    candidates = filled if config.header else filled[:1]
    matches = [(match_header(map(cell_text, rows[n]), config), n) for n in candidates]
    return max(matches, key=itemgetter(0), default=None)


def _has_text(row: Row) -> bool:
    return row.count("") < len(row) and any(str(cell).strip() for cell in row)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:20]))
