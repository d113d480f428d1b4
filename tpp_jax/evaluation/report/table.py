"""A table of figures with standard errors, as the terminal and the report show it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Figures = dict[str, Any]
Rows = dict[str, Figures]  # the figures of each run and baseline, by its name

FEWEST_CASES = 20  # a score from fewer cases is not shown
BLANK = "–"


class Cell(NamedTuple):
    value: str
    error: str = ""
    best: bool = False

    def __str__(self) -> str:
        return f"{self.value} ± {self.error}" if self.error else self.value


class Column(NamedTuple):
    """The figure `key` of each row, measured on this number of `cases`."""

    heading: str
    rows: Rows
    key: str
    cases: float
    best: Callable[[set[float]], float] | None = min  # picks the best value, if there is such a thing

    def cells(self) -> list[Cell]:
        values = {figures.get(self.key) for figures in self.rows.values()}
        known = {value for value in values if value is not None}
        if self.cases < FEWEST_CASES or not known:
            return [Cell(BLANK) for _ in self.rows]
        spec = _format_spec(max(map(abs, known)))
        best = self.best(known) if self.best and len(known) > 1 else None

        def cell(value: float | None, error: float | None) -> Cell:
            if value is None:
                return Cell(BLANK)
            return Cell(format(value, spec), format(error, spec) if error else "", value == best)

        return [cell(figures.get(self.key), figures.get(f"{self.key}_se")) for figures in self.rows.values()]


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: dict[str, list[Cell]]  # empty if there was too little to measure
    note: str = ""

    @classmethod
    def of(cls, title: str, columns: Sequence[Column], note: str = "") -> "Table":
        by_column = [column.cells() for column in columns]
        rows = {name: [cells[row] for cells in by_column] for row, name in enumerate(columns[0].rows)}
        measured = any(cell.value != BLANK for cells in by_column for cell in cells)
        return cls(title, [column.heading for column in columns], rows if measured else {}, note)

    def as_text(self) -> str:
        if not self.rows:
            return f"{self.title}: too little to measure."
        grid = [["", *self.headings]]
        grid += [[name, *map(str, cells)] for name, cells in self.rows.items()]
        name_width, *widths = (max(map(len, column)) for column in zip(*grid, strict=True))
        lines = [self.title]
        for name, *cells in grid:
            lines.append("   ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]))
        if self.note:
            lines.append(self.note)
        return "\n".join(lines)


def printable(label: str, longest: int) -> str:
    """A user's label on one line, with its middle cut out if it is too long."""
    label = "".join(character if character.isprintable() else "�" for character in label)
    if len(label) <= longest:
        return label
    return f"{label[: (longest - 1) // 2]}…{label[-(longest // 2) :]}"


def rounded(value: float) -> str:
    """To three significant digits, as one would say it."""
    return f"{float(f'{value:.3g}'):,.10g}"


def _format_spec(largest: float) -> str:
    """One format for a whole column, from its largest magnitude."""
    if 0 < largest < 0.01 or largest >= 1e5:
        return ".3g"
    return ".3f" if largest < 100 else ".1f"
