"""What reading a file found out, for `tpp-jax inspect` and for the notes of the table commands."""

import re
from dataclasses import dataclass, field

import numpy as np

# Reasons for dropping that more than one step gives. Each follows a count, as in "3 events after ...".
EVENTS_AFTER_FINAL_MARK = "events after a final mark"
EVENTS_BEFORE_START = "events before data.start"
EVENTS_AFTER_END = "events at or after data.end"
USERS_AFTER_END = "users whose first event is at or after data.end"


@dataclass
class Report:
    """Facts, counts and notes that the steps of reading fill in."""

    files: list[str]
    columns: dict[str, str | None] = field(default_factory=dict)  # by role: user, time, mark
    time_format: str = "plain numbers"
    start: float | None = None  # where the first window of a flat log opens, in the model's unit
    suggested_window: float | None = None
    ties: int = 0  # events with the same stamp as their user's previous event
    local_times: int = 0  # dates that were written without a zone
    unlisted_users: int = 0  # users who have no row in the users' table
    # Stray rows are the few whose times lie far from all others, such as 1970 for a missing date.
    # This holds a sentence on those before the rest under "start", and on those after it under "end".
    strays: dict[str, str] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)  # counts by reason
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # notes that may mean a wrong result, so are warnings too

    def drop(self, reason: str, count: int | np.integer) -> None:
        """Count things that were left out."""
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(count)


def counted(count: int, reason: str) -> str:
    """A count with its reason for dropping, as in "3 empty rows" and "1 empty row"."""
    if count == 1:
        reason = re.sub(r"\b(row|event|user|window|sequence|header)s\b", r"\1", reason, count=1)
    return f"{count:,} {reason}"


def with_remedy(strays: dict[str, str], *, for_table: bool = False) -> str:
    """The message on stray rows, with the settings that deal with them. A table calls its end `now`."""
    keys = " and ".join("`now`" if side == "end" and for_table else f"data.{side}" for side in strays)
    return f"{' '.join(strays.values())} Correct them, or give {keys}, which may leave them out or in."
