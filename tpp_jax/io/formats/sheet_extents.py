"""How far the cells of a workbook's sheets reach, found without building the sheets.

calamine builds the whole rectangle around a sheet's cells, and ends the process if that does not fit in
memory. One stray cell can ask for 500 GB, and calamine has no way to learn a sheet's size beforehand. The
size that a file declares is no help, since it may be missing, or count cells that only have a colour.
"""

import functools
import io
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string import ascii_uppercase, digits
from typing import IO, NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile, is_zipfile

# Types of record in an .xlsb file
_ROW = 0
_CELLS_WITH_VALUES = range(2, 12)
_SHEET = 156


@dataclass
class Extent:
    """The rectangle from A1 that holds all of a sheet's values."""

    rows: int = 0
    columns: int = 0
    values: int = 0  # How many of its cells have one

    def add(self, row: int, column: int) -> None:
        """Count a value. Rows and columns are numbered from 1."""
        self.values += 1
        if row > self.rows:
            self.rows = row
        if column > self.columns:
            self.columns = column

    @property
    def corner(self) -> str:
        """The last cell's name, such as XFD5000."""
        letters, rest = "", self.columns
        while rest:
            rest, letter = divmod(rest - 1, len(ascii_uppercase))
            letters = ascii_uppercase[letter] + letters
        return f"{letters}{self.rows}"


def sheet_extents(path: str, is_wanted: Callable[[str], bool]) -> dict[str, Extent]:
    """The extent of each sheet that calamine would build, in order to read those that are wanted."""
    if not is_zipfile(path):  # An .xls sheet has at most 65,536 rows and 256 columns.
        return {}
    with ZipFile(path) as archive:
        members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}

        def open_part(name: str) -> IO[bytes]:
            return archive.open(members[name.lower()])

        if "content.xml" in members:  # All sheets of an OpenDocument file are built when it is opened.
            return _ods_extents(open_part("content.xml"))
        [book] = [part for kind, part in _related(open_part, "").values() if kind.endswith("/officeDocument")]
        related = _related(open_part, book)
        is_binary = book.endswith(".bin")
        sheets_in, extent_of = (_xlsb_sheets, _xlsb_extent) if is_binary else (_xlsx_sheets, _xlsx_extent)
        return {
            name: extent_of(open_part(related[link].part))
            for name, link in sheets_in(open_part(book))
            if is_wanted(name) and link in related and related[link].kind.endswith("/worksheet")
        }


class _Link(NamedTuple):
    kind: str
    part: str


def _related(open_part: Callable[[str], IO[bytes]], part: str) -> dict[str, _Link]:
    """The parts of an Excel file to which one part links, by the ids of the links."""
    folder, name = posixpath.split(part)
    links = ElementTree.parse(open_part(posixpath.join(folder, "_rels", f"{name}.rels"))).getroot()

    def target(link: ElementTree.Element) -> str:
        return posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")

    return {link.attrib["Id"]: _Link(link.attrib["Type"], target(link)) for link in links}


def _xlsx_sheets(book: IO[bytes]) -> Iterator[tuple[str, str]]:
    """Each sheet's name, and the id of the link to its part."""
    for sheet in ElementTree.parse(book).iterfind(".//{*}sheets/{*}sheet"):
        attributes = {key.rpartition("}")[2]: value for key, value in sheet.items()}
        yield attributes["name"], attributes["id"]


def _xlsx_extent(sheet: IO[bytes]) -> Extent:
    extent = Extent()
    row = column = 0

    def on_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column
        # A row or cell that does not say where it is follows the one before.
        match tag.rpartition(":")[2]:
            case "c" if name := attributes.get("r"):
                letters = name.rstrip(digits)
                row, column = int(name[len(letters) :]), _column_number(letters)
            case "c":
                column += 1
            case "v" | "is":
                extent.add(row, column)
            case "row":
                row, column = int(attributes.get("r", row + 1)), 0

    _parse(sheet, on_element)
    return extent


@functools.cache
def _column_number(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = len(ascii_uppercase) * number + ascii_uppercase.index(letter) + 1
    return number


def _ods_extents(content: IO[bytes]) -> dict[str, Extent]:
    extents: dict[str, Extent] = {}
    extent = Extent()
    row = column = 0

    def on_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal extent, row, column
        match tag:
            case "table:table":
                extent = extents[attributes.get("table:name", "")] = Extent()
                row = 0
            case "table:table-row":
                row, column = row + int(attributes.get("table:number-rows-repeated", 1)), 0
            case "table:table-cell" | "table:covered-table-cell":
                column += int(attributes.get("table:number-columns-repeated", 1))
                if "office:value-type" in attributes or "table:formula" in attributes:
                    extent.add(row, column)

    _parse(content, on_element)
    return extents


def _parse(xml: IO[bytes], on_element: Callable[[str, dict[str, str]], None]) -> None:
    """Pass each element to a function, and build no tree."""
    parser = expat.ParserCreate()
    parser.StartElementHandler = on_element
    parser.ParseFile(xml)


def _xlsb_sheets(book: IO[bytes]) -> Iterator[tuple[str, str]]:
    """Like `_xlsx_sheets`. After 8 other bytes, a sheet's record has the two texts, each after its length."""
    for kind, content in _records(book):
        if kind == _SHEET:
            name_start = 12 + 2 * int.from_bytes(content[8:12], "little")
            yield content[name_start + 4 :].decode("utf-16-le"), content[12:name_start].decode("utf-16-le")


def _xlsb_extent(sheet: IO[bytes]) -> Extent:
    """The record of a row or of a cell begins with its number, counted from 0."""
    extent = Extent()
    row = 0
    for kind, content in _records(sheet):
        if kind == _ROW:
            row = int.from_bytes(content[:4], "little") + 1
        elif kind in _CELLS_WITH_VALUES:
            extent.add(row, int.from_bytes(content[:4], "little") + 1)
    return extent


def _records(part: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """The type and the content of each record in a part of an .xlsb file."""
    stream = io.BufferedReader(part)  # type: ignore[type-var]

    def read_number() -> int:
        """Each byte gives seven bits, the lowest first. Its eighth says whether another follows."""
        number = 0
        for shift in range(0, 28, 7):
            (byte,) = stream.read(1)
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return number

    while stream.peek(1):
        kind = read_number()
        yield kind, stream.read(read_number())
