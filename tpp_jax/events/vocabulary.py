"""The marks that a model knows."""

import base64
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int, UInt32

from tpp_jax.events.hashing import hash_texts

RESERVED = "<other>"

Hashes = UInt32[np.ndarray, " labels"]


@dataclass(frozen=True)
class Vocabulary:
    """Labels in column order. The last is the reserved mark, which all other labels share."""

    labels: tuple[str, ...]
    # The labels that `data.max_marks` left out. There may be millions, so only a short hash of each is kept,
    # and all of those as one text in base 64.
    cut: str = field(default="", repr=False, compare=False)

    @classmethod
    def of(cls, known: Iterable[str], cut: Iterable[str] = ()) -> "Vocabulary":
        """The known labels, and a reserved one that differs from them all."""
        known = tuple(known)
        reserved = RESERVED
        while reserved in known:
            reserved = f"<{reserved}>"
        return cls((*known, reserved), _as_text(_short_hashes(cut)))

    def followed_by(self, newer: "Vocabulary") -> "Vocabulary":
        """These labels, and then those that only `newer` has."""
        united = Vocabulary.of(dict.fromkeys(self.labels[:-1] + newer.labels[:-1]))
        return replace(united, cut=_as_text(np.union1d(self._cut_hashes, newer._cut_hashes)))

    @property
    def _cut_hashes(self) -> Hashes:
        return np.frombuffer(base64.b64decode(self.cut), "<u4")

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

    def new_among(self, labels: tuple[str, ...]) -> list[str]:
        """The labels that are neither known nor were cut."""
        unknown = [labels[position] for position in np.flatnonzero(self.columns(labels) == self.reserved)]
        was_cut = np.isin(_short_hashes(unknown), self._cut_hashes)
        return [unknown[position] for position in np.flatnonzero(~was_cut)]


def _short_hashes(labels: Iterable[str]) -> Hashes:
    return hash_texts(labels, 0, "cut marks").astype("<u4")


def _as_text(hashes: Hashes) -> str:
    return base64.b64encode(hashes.tobytes()).decode()


def among(labels: Iterable[str], chosen: Collection[str]) -> Bool[np.ndarray, " labels"]:
    """A mask of the labels that are among the chosen."""
    return np.array([label in chosen for label in labels], bool)
