"""The rows of a flat log as a reader gives them."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.clock import Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import Table, rows_of
from tpp_jax.events.report import Report


@dataclass
class Rows:
    """Events sorted by user, file, stamp and then mark, or row if the file's order is to be kept."""

    user: Int[np.ndarray, " events"]
    file: Int[np.ndarray, " events"]  # 0 training, 1 validation, 2 test
    stamp: Float[np.ndarray, " events"]  # microseconds since 1970, or plain numbers
    mark: Int[np.ndarray, " events"]
    user_ids: tuple[str, ...]
    labels: tuple[str, ...]
    clock: Clock
    config: DataConfig
    report: Report
    details: Table | None = None

    def keep(self, kept: Bool[np.ndarray, " events"]) -> None:
        self.user, self.file, self.stamp, self.mark = (
            column[kept] for column in (self.user, self.file, self.stamp, self.mark)
        )
        self.details = rows_of(self.details, kept)
