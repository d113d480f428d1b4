"""XES, the XML format of process logs. A trace is a user, and each of its events is a row.

An event's attributes are columns under their keys. Those of its trace are columns under `case:` and theirs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from xml.etree import ElementTree

import pyarrow as pa

from tpp_jax.errors import InputError
from tpp_jax.io.formats.base import InputFile, Source, table_source

_ALIASES = {"user": "case:concept:name", "time": "time:timestamp", "mark": "concept:name"}


def open_xes(file: InputFile) -> Source:
    columns: dict[str, list[str | None]] = defaultdict(list, {_ALIASES["user"]: [], _ALIASES["time"]: []})
    names: Counter[str] = Counter()
    num_rows = 0
    empty_traces = 0
    for trace in _traces(file):
        case = {f"case:{key}": value for key, value in _attributes(trace).items()}
        name = case.get(_ALIASES["user"], "").strip() or f"trace {names.total() + 1}"
        names[name] += 1
        case[_ALIASES["user"]] = name if names[name] == 1 else f"{name} ({names[name]})"
        events = trace.findall("{*}event")
        if not events:
            empty_traces += 1
        for event in events:
            for key, value in (_attributes(event) | case).items():
                _pad(columns[key], num_rows)
                columns[key].append(value)
            num_rows += 1
    for cells in columns.values():
        _pad(cells, num_rows)

    notes = []
    if empty_traces:
        notes.append(f"{file.path}: {empty_traces:,} trace(s) have no events, and are left out.")
    if repeats := names.total() - len(names):
        notes.append(
            f"{file.path}: {repeats:,} trace(s) repeat a name. Each is a user of its own, such as 'a (2)'."
        )
    table = pa.table({key: pa.array(cells, pa.string()) for key, cells in columns.items()})
    return table_source(file, table, notes=notes, aliases=_ALIASES)


def _traces(file: InputFile) -> Iterator[ElementTree.Element]:
    """The traces, one at a time, so that the whole document is never in memory."""
    try:
        with file.open() as stream:
            for _, element in ElementTree.iterparse(stream):
                if element.tag.rpartition("}")[2] == "trace":  # A namespace in braces may come first.
                    yield element
                    element.clear()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise InputError(f"{file.path} cannot be read as XES ({error}): check that it is whole.") from None
    # The last element to end is the log itself.
    if loose := element.findall("{*}event"):
        raise InputError(f"{file.path} has {len(loose):,} event(s) outside any trace: put each in its trace.")


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    children = (child.attrib for child in element)
    return {child["key"]: child["value"] for child in children if "key" in child and "value" in child}


def _pad(cells: list[str | None], length: int) -> None:
    """Give the rows that lack an attribute a missing value."""
    cells.extend([None] * (length - len(cells)))
