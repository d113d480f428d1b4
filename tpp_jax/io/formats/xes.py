"""XES, the format of process logs, as a table of text with a row for each event.

An event's attributes are columns under their keys, and those of its trace under `case:` and theirs.
"""

from collections import Counter, defaultdict
from typing import Any
from xml.etree import ElementTree

from tpp_jax.errors import InputError
from tpp_jax.io.formats.text_tables import decompressed

NAME = "concept:name"
ROLES = {"user": f"case:{NAME}", "time": "time:timestamp", "mark": NAME}


def read_xes(path: str) -> tuple[Any, list[str]]:
    """An Arrow table, and notes."""
    import pyarrow as pa

    columns: dict[str, list[str | None]] = defaultdict(list, {ROLES["user"]: [], ROLES["time"]: []})
    names: Counter[str] = Counter()
    rows = quiet = 0
    try:
        with decompressed(path) as file:
            for _, trace in ElementTree.iterparse(file):
                if _tag(trace) != "trace":
                    continue
                case = {f"case:{key}": value for key, value in _attributes(trace).items()}
                name = case.get(ROLES["user"], "").strip() or f"trace {names.total() + 1}"
                names[name] += 1
                case[ROLES["user"]] = name if names[name] == 1 else f"{name} ({names[name]})"
                events = [child for child in trace if _tag(child) == "event"]
                quiet += not events
                for event in events:
                    for key, value in (_attributes(event) | case).items():
                        columns[key] += [*[None] * (rows - len(columns[key])), value]
                    rows += 1
                trace.clear()
            loose = sum(_tag(child) == "event" for child in trace)  # the last element to end is the log
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise InputError(f"{path} cannot be read as XES ({error}): check that it is whole.") from None
    if loose:
        raise InputError(f"{path} has {loose:,} event(s) outside any trace: put each in its trace.")
    notes = [f"{path}: {quiet:,} trace(s) have no events, and are left out."] * (quiet > 0)
    if repeats := names.total() - len(names):
        notes.append(f"{path}: {repeats:,} trace(s) repeat a name, and are users of their own, as 'a (2)'.")
    if len({step.lower() for step in columns.get("lifecycle:transition", ()) if step}) > 1:
        notes.append(f"{path}: each lifecycle:transition of an activity, such as its start, is an event.")
    filled = {key: [*cells, *[None] * (rows - len(cells))] for key, cells in columns.items()}
    return pa.table(filled, pa.schema(dict.fromkeys(filled, pa.string()))), notes


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    return {own["key"]: own["value"] for child in element if {"key", "value"} <= (own := child.attrib).keys()}
