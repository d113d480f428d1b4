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
        known = tuple(known)
        reserved = RESERVED
        while reserved in known:
            reserved = f"<{reserved}>"
        return cls((*known, reserved))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def reserved(self) -> int:
        return len(self.labels) - 1

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {label: column for column, label in enumerate(self.labels)}

    def known(self, labels: Iterable[str]) -> tuple[int, ...]:
        """The columns of those labels that have their own."""
        return tuple(column for column in self.columns(labels).tolist() if column != self.reserved)

    def columns(self, labels: Iterable[str]) -> Int[np.ndarray, " labels"]:
        # Every block of a log asks again for its one tuple of labels, which may hold a million.
        known, found = vars(self).get("_last", (None, None))
        if labels is not known:
            found = np.array([self._columns.get(label, self.reserved) for label in labels], np.int32)
            if isinstance(labels, tuple):
                vars(self)["_last"] = labels, found
        return found.copy()


def among(labels: Iterable[str], chosen: Collection[str]) -> Bool[np.ndarray, " labels"]:
    return np.array([label in chosen for label in labels], bool)
