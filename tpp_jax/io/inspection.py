"""The text of `tpp-jax inspect`."""

from tpp_jax.errors import InputError
from tpp_jax.events.dataset import KINDS, EventData
from tpp_jax.events.entry import watched
from tpp_jax.events.splits import SPLITS

LISTS = {
    "features": "Features",
    "user_features": "Of users",
    "calendar_features": "Of days",
    "final_marks": "Final marks",
}


def describe(data: EventData) -> str:
    """What was understood of the files, for a person to check before training."""
    summary = data.summary()
    files, lengths = summary["files"], summary["sequence_lengths"]
    more = f" and {len(files) - 3:,} more" if len(files) > 3 else ""
    frequent = ", ".join(f"{label!r} ({count:,})" for label, count in summary["frequent_marks"].items())
    rows = [
        ("Read", f"{', '.join(files[:3])}{more}: {KINDS[data.kind]}"),
        (
            "Columns",
            ", ".join(
                f"{role} {name!r}" if name else f"no {role}" for role, name in summary["columns"].items()
            ),
        ),
        *((title, ", ".join(map(repr, summary[key]))) for key, title in LISTS.items() if summary[key]),
        *[("Amount", repr(summary["amount"]))] * (summary["amount"] is not None),
        ("Time format", summary["time_format"]),
    ]
    if data.kind == "log":
        rows += [
            ("Span", f"{summary['start']} to {summary['end']}"),
            *[("Time zone", summary["timezone"])] * data.clock.dated,
            ("Window", f"{summary['window']} (suggested: {summary['suggested_window']})"),
        ]
        ties = f"events are spread over a tick of {summary['tick']}"
    else:
        rows.append(("Window", f"{data.window:.4g} (median)"))
        ties = "kept as they are"
    rows += [
        ("Users", f"{summary['users']:,}"),
        ("Events", f"{summary['events']:,}"),
        ("Marks", f"{summary['marks']:,}; most frequent: {frequent}"),
        ("Sequences", f"{summary['sequences']:,}, of which {lengths['empty']:,} are empty"),
        ("Lengths", "{min:,} to {max:,} events; median {median:g}, mean {mean:.1f}".format(**lengths)),
        ("Ties", f"{summary['ties']:,} events share a time with the one before; {ties}"),
        ("Split", _split(data)),
        *(
            [("Dropped", f"{count:,} {reason}") for reason, count in summary["dropped"].items()]
            or [("Dropped", "nothing")]
        ),
        *(("Note", note) for note in summary["notes"]),
    ]
    return "\n".join(f"{name:<13}{text}" for name, text in rows)


def _split(data: EventData) -> str:
    try:
        data = watched(data, data.config.entry)
        return ", ".join(f"{len(data.indices(split)):,} {split}" for split in SPLITS) + " sequences"
    except InputError as error:
        return f"none. {error}"
