"""The marks that a model knows."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

RESERVED = "<other>"


@dataclass(frozen=True)
class Vocabulary:
    """Labels in column order. The last is the reserved mark, which all other labels share."""

    labels: tuple[str, ...]

    @classmethod
    def of(cls, known: Iterable[str]) -> "Vocabulary":
        """The known labels, and a reserved one that differs from them all."""
        known = tuple(known)
        reserved = RESERVED
        while reserved in known:
            reserved = f"<{reserved}>"
        return cls((*known, reserved))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def reserved(self) -> int:
        """The column of the reserved mark."""
        return len(self.labels) - 1

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {label: column for column, label in enumerate(self.labels)}

    def known(self, labels: Iterable[str]) -> tuple[int, ...]:
        """The columns of those labels that have their own."""
        return tuple(column for column in self.columns(labels).tolist() if column != self.reserved)

    def columns(self, labels: Iterable[str]) -> Int[np.ndarray, " labels"]:
        """The column of each label. An unknown label gets that of the reserved mark."""
        # Every block of a log asks again with the same tuple, which may hold a million labels. So the last
        # answer is kept, in `vars(self)` because the class is frozen.
        last_labels, columns = vars(self).get("_last_answer", (None, None))
        if labels is not last_labels:
            columns = np.array([self._columns.get(label, self.reserved) for label in labels], np.int32)
            if isinstance(labels, tuple):
                vars(self)["_last_answer"] = (labels, columns)
        return columns.copy()


def among(labels: Iterable[str], chosen: Collection[str]) -> Bool[np.ndarray, " labels"]:
    """A mask of the labels that are among the chosen."""
    return np.array([label in chosen for label in labels], bool)
