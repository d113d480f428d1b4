"""One sheet of a workbook, as a table of text."""

from typing import Any, NamedTuple

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.labels import folded
from tpp_jax.io.formats.frames import cell_text
from tpp_jax.io.formats.text_tables import LINES_SEARCHED, header_rank

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class Sheet(NamedTuple):
    columns: list[str]
    table: Any  # of Arrow
    skip: int  # rows above the first
    notes: list[str]


def read_sheet(path: str, config: DataConfig) -> Sheet:
    """`data.sheet`, or else the one whose header names the columns."""
    import pyarrow as pa
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            sheets = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in names
                if config.sheet is None or folded(name) == folded(config.sheet)
            }
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({str(error)[:100]}): check that it is whole and has no "
            "password, or save it as CSV."
        ) from None
    if not sheets and config.sheet is not None:
        raise InputError(f"{path} has no sheet {config.sheet!r}, only {_listed(names)}: correct data.sheet.")
    headers = {name: found for name, rows in sheets.items() if (found := _header(rows, config))}
    if not headers:
        raise InputError(f"{path} is empty: give a file with events in it.")
    best = max(rank for rank, _ in headers.values())
    name, *rivals = (name for name, (rank, _) in headers.items() if rank == best)
    if rivals:
        raise InputError(
            f"{path} has several sheets that could be meant, {_listed([name, *rivals])}: set data.sheet, or "
            "save the sheet as a file of its own."
        )
    rows, top = sheets[name], headers[name][1]
    columns = [cell_text(cell).strip() if config.header else f"column{n}" for n, cell in enumerate(rows[top])]
    skip = top + config.header
    cells = {f"c{n}": [cell_text(row[n]) for row in rows[skip:]] for n in range(len(columns))}
    notes = [f"{path}: read the sheet {name!r}, of {_listed(names)}."] * (len(names) > 1)
    if titles := sum(map(_has_text, rows[config.skip_rows : top])):
        notes.append(f"{path}: skipped {titles} row(s) of text above the header.")
    return Sheet(columns, pa.table(cells, pa.schema(dict.fromkeys(cells, pa.string()))), skip, notes)


def _header(rows: list[list[Any]], config: DataConfig) -> tuple[tuple[bool, int], int] | None:
    """How well the likeliest header names the columns, and its row."""
    searched = range(config.skip_rows, min(config.skip_rows + LINES_SEARCHED, len(rows)))
    filled = [n for n in searched if _has_text(rows[n])][: None if config.header else 1]
    ranked = [(header_rank(list(map(cell_text, rows[n])), config), n) for n in filled]
    return max(ranked, key=lambda found: (found[0], -found[1]), default=None)


def _has_text(row: list[Any]) -> bool:
    return any(str(cell).strip() for cell in row)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:20]))
