"""What a reader of flat logs hands over to `building`."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.clock import Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import Table, rows_of
from tpp_jax.events.report import Report


@dataclass
class Rows:
    """The complete rows of the training, validation and test files, before any setting has filtered them.

    They are sorted by user, file, stamp and then mark, or by the file's own order in place of the mark if
    `config.ties` asks for that. The steps of `building` change them in place, to save memory.
    """

    user: Int[np.ndarray, " events"]  # positions in `user_ids`
    file: Int[np.ndarray, " events"]  # 0 training, 1 validation, 2 test
    stamp: Float[np.ndarray, " events"]  # microseconds since 1970, or plain numbers
    mark: Int[np.ndarray, " events"]  # positions in `labels`
    user_ids: tuple[str, ...]
    labels: tuple[str, ...]
    clock: Clock
    config: DataConfig
    report: Report
    details: Table | None = None

    def keep(self, index: Bool[np.ndarray, " events"] | Int[np.ndarray, " kept"]) -> None:
        """Keep only the rows of a mask, or those at some positions."""
        self.user = self.user[index]
        self.file = self.file[index]
        self.stamp = self.stamp[index]
        self.mark = self.mark[index]
        self.details = rows_of(self.details, index)
