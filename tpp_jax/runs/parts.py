"""Sharing users among the hosts of a job. A user's id alone decides their part, so it never changes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tpp_jax.errors import InputError
from tpp_jax.events.hashing import hash_texts
from tpp_jax.runs.snapshots import Snapshot


@dataclass(frozen=True)
class Part:
    """One of `count` parts of the users."""

    number: int
    count: int

    def of(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot of this part's users alone."""
        if self.count == 1:
            return snapshot
        users = np.flatnonzero(hash_texts(snapshot.user_ids, 0, "part") % self.count == self.number)
        if not len(users):
            raise InputError(f"There are too few users to share among {self.count} hosts: use one host.")
        return snapshot.select(users)


EVERYONE = Part(0, 1)


class PartOf(NamedTuple):
    """A log or states, of which a table should answer for one part alone.

    The whole log is still read, so that every part has the same `now`, ticks and checks.
    """

    source: Any
    part: Part
