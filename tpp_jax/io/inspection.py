"""The text of `tpp-jax inspect`."""

from collections.abc import Iterator
from typing import Any

from tpp_jax.errors import InputError
from tpp_jax.events.dataset import KINDS, EventData
from tpp_jax.events.entry import with_entry_rule
from tpp_jax.events.report import EVENTS_AFTER_END, EVENTS_BEFORE_START, counted
from tpp_jax.events.splits import SPLITS

# The titles of the summary's lists of names, which are shown only if they are not empty.
_LISTS = {
    "features": "Features",
    "user_features": "User columns",
    "calendar_features": "Calendar",
    "final_marks": "Final marks",
}


def describe(data: EventData) -> str:
    """What was understood of the files, for a person to check before training."""
    return "\n".join(f"{title:<13}{text}" for title, text in _lines(data))


def _lines(data: EventData) -> Iterator[tuple[str, str]]:
    summary = data.summary()
    files = summary["files"]
    more = f" and {len(files) - 3:,} more" if len(files) > 3 else ""
    yield "Read", f"{', '.join(files[:3])}{more}: {KINDS[data.kind]}"
    columns = (f"{role} {name!r}" if name else f"no {role}" for role, name in summary["columns"].items())
    yield "Columns", ", ".join(columns)
    for key, title in _LISTS.items():
        if summary[key]:
            yield title, ", ".join(map(repr, summary[key]))
    if summary["amount"] is not None:
        yield "Amount", _amounts(summary)

    yield "Time format", summary["time_format"]
    if data.kind == "log":
        yield "Span", f"{summary['start']} to {summary['end']}"
        if data.clock.dated:
            yield "Time zone", summary["timezone"]
        yield "Window", f"{summary['window']} (suggested: {summary['suggested_window']})"
        ties = f"the clock's resolution (data.tick) is {summary['tick']}"
    else:
        yield "Window", f"{data.window:.4g} (median)"
        ties = "kept as they are"

    yield "Users", f"{summary['users']:,}"
    yield "Events", f"{summary['events']:,}"
    frequent = ", ".join(f"{label!r} ({count:,})" for label, count in summary["frequent_marks"].items())
    yield "Marks", f"{summary['marks']:,}; most frequent: {frequent}"
    lengths = summary["sequence_lengths"]
    each = " (one for each user and window)" if data.kind == "log" else ""
    yield "Sequences", f"{summary['sequences']:,}{each}, of which {lengths['empty']:,} are empty"
    yield (
        "Lengths",
        "{min:,} to {max:,} events in a sequence; median {median:g}, mean {mean:.1f}".format(**lengths),
    )
    yield "Ties", f"{summary['ties']:,} events share a time with the one before; {ties}"
    yield "Split", _split_sizes(data)

    for reason, count in summary["dropped"].items():
        yield "Dropped", counted(count, reason)
    if not summary["dropped"]:
        yield "Dropped", "nothing"
    if summary["dropped"].keys() & {EVENTS_BEFORE_START, EVENTS_AFTER_END}:
        of_notes = " Rows that a note counts may lie outside it." if summary["notes"] else ""
        yield "Counts", f"Users, events and the rest above count only what lies in the span.{of_notes}"
    for note in summary["notes"]:
        yield "Note", note


def _amounts(summary: dict[str, Any]) -> str:
    if summary["amount_total"] is None:
        return f"{summary['amount']!r}: all unknown"
    meaning = {"line": ", summed over a basket's lines", "basket": ", as a basket's total", None: ""}
    figures = (
        "total {amount_total:,.15g}; {amount_min:,.15g} to {amount_max:,.15g}, median {amount_median:,.15g}"
    )
    unknown = f"; unknown for {summary['unknown_amounts']:,} events" if summary["unknown_amounts"] else ""
    return f"{summary['amount']!r}{meaning[summary['amount_of']]}: {figures.format(**summary)}{unknown}"


def _split_sizes(data: EventData) -> str:
    try:
        data = with_entry_rule(data, data.config.entry)
        return ", ".join(f"{len(data.indices(split)):,} {split}" for split in SPLITS) + " sequences"
    except InputError as error:
        return f"none. {error}"
