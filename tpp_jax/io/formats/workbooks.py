"""One sheet of an Excel or OpenDocument workbook, as a table of text."""

from operator import itemgetter
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.labels import folded
from tpp_jax.io.formats.base import InputFile, Source, cell_text, column_texts, table_source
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

    if config.header:
        columns = [cell_text(cell).strip() for cell in rows[top]]
    else:
        columns = [f"column{n}" for n in range(len(rows[top]))]
    start = top + 1 if config.header else top
    cells = [
        pa.array(column_texts(file, name, (row[n] for row in rows[start:])), pa.string())
        for n, name in enumerate(columns)
    ]
    notes = []
    if len(names) > 1:
        notes.append(f"{path}: read the sheet {best[0]!r}, of {_listed(names)}.")
    if titles := [row for row in rows[config.skip_rows : top] if _has_text(row)]:
        notes.append(f"{path}: skipped {len(titles)} row(s) of text above the header.")
    return table_source(file, pa.table(cells, columns), notes=notes, untyped=True, first_row=start + 1)


def _read_sheets(path: str, wanted: str | None) -> tuple[list[str], dict[str, list[Row]]]:
    """The names of all worksheets, and the rows of the one that is `wanted`, or else of all."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            sheets = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in names
                if wanted is None or folded(name) == folded(wanted)
            }
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({str(error)[:100]}): check that it is whole and has no "
            "password, or save it as CSV."
        ) from None
    if not sheets and wanted is not None:
        raise InputError(f"{path} has no sheet {wanted!r}, only {_listed(names)}: correct data.sheet.")
    return names, sheets


def _find_header(rows: list[Row], config: DataConfig) -> tuple[HeaderMatch, int] | None:
    """The match and position of the row that best names the columns, or without a header of the first."""
    searched = range(config.skip_rows, min(config.skip_rows + LINES_SEARCHED, len(rows)))
    filled = [n for n in searched if _has_text(rows[n])]
    candidates = filled if config.header else filled[:1]
    matches = [(match_header(map(cell_text, rows[n]), config), n) for n in candidates]
    return max(matches, key=itemgetter(0), default=None)


def _has_text(row: Row) -> bool:
    return any(str(cell).strip() for cell in row)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:20]))
