"""What reading a file found out, for `tpp-jax inspect`."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Report:
    files: list[str]
    columns: dict[str, str | None] = field(default_factory=dict)
    time_format: str = "plain numbers"
    start: float | None = None  # of a flat log, on its clock
    suggested_window: float | None = None
    ties: int = 0  # events with the stamp of the one before
    local_times: int = 0  # dates that were written without a zone
    unlisted_users: int = 0  # who have no row in the users' table
    strays: dict[str, str] = field(default_factory=dict)  # by the setting that would leave them out
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def drop(self, reason: str, count: int | np.integer) -> None:
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(count)


def with_remedy(strays: dict[str, str], *, for_table: bool = False) -> str:
    keys = " and ".join("`now`" if side == "end" and for_table else f"data.{side}" for side in strays)
    return f"{' '.join(strays.values())} Correct them, or give {keys}, which may leave them out or in."
