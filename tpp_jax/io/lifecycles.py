"""Process logs that give an activity one row for its start and another for its completion."""

from tpp_jax.events.labels import folded
from tpp_jax.io.formats.base import Source
from tpp_jax.io.staging import Staging

_XES_NAME = "lifecycle:transition"
_OTHER_NAMES = ("lifecycletransition", "lifecycle", "transition", "eventtype", "status")  # Likeliest first


def lifecycle_column(source: Source, mark: str | None) -> str | None:
    """The column that may give each row's step. If that is the mark, the steps are meant to be events."""
    by_name = {folded(column): column for column in source.columns if column != mark}
    return next((by_name[name] for name in (_XES_NAME, *_OTHER_NAMES) if name in by_name), None)


def notes_on_lifecycle(staging: Staging, column: str) -> list[str]:
    """A note if the staged column `lifecycle` shows several steps of an activity."""
    query = "SELECT DISTINCT lower(lifecycle) FROM rows WHERE time IS NOT NULL AND lifecycle IS NOT NULL"
    steps = {step for (step,) in staging.execute(f"{query} LIMIT 100").fetchall()}
    has_both_ends = steps & {"start", "started"} and steps & {"complete", "completed"}
    if not (has_both_ends or (folded(column) == _XES_NAME and len(steps) > 1)):
        return []
    return [
        f"Each step of an activity's lifecycle in column {column!r}, such as start or complete, is an event. "
        "To count an activity once, keep only the rows of one step."
    ]
