"""Plain facts of each user's events, which outlive the events themselves."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import BASKET, codes_among, has
from tpp_jax.events.log import EventLog
from tpp_jax.events.vocabulary import Vocabulary

Users = Int[np.ndarray, " chosen"]


@dataclass(frozen=True, eq=False)
class Tallies:
    """Counts add up, so the tallies of the events that a log drops are those before less those after."""

    events: Float[np.ndarray, " users"]  # NaN for a user of a states file that did not keep tallies
    latest: Float[np.ndarray, " users"]  # the stamp of the last event
    marks: csr_array  # how often each user had each of the run's marks

    @classmethod
    def unknown(cls, users: int, vocabulary: Vocabulary) -> "Tallies":
        marks = csr_array((users, len(vocabulary)), dtype=np.int32)
        return cls(np.full(users, np.nan), np.full(users, np.nan), marks)

    @classmethod
    def of(cls, log: EventLog, vocabulary: Vocabulary) -> "Tallies":
        users = len(log.user_ids)
        latest = np.full(users, -np.inf)
        np.maximum.at(latest, log.user, log.stamp)
        user, mark = log.user, log.mark
        if has(log.details, BASKET):
            baskets = log.details[BASKET].combine_chunks()
            user, mark = user[baskets.value_parent_indices()], codes_among(baskets.flatten(), log.labels)
        marks = _counts(user, vocabulary.columns(log.labels)[mark], (users, len(vocabulary)))
        return cls(np.bincount(log.user, minlength=users).astype(float), latest, marks)

    @classmethod
    def of_sequences(cls, data: EventData, vocabulary: Vocabulary) -> "Tallies":
        """Ready-made sequences share no clock, so they have no latest stamps."""
        users, sequences = len(data.user_ids), data.sequences
        user = np.repeat(data.user, np.diff(sequences.offsets))
        marks = _counts(user, vocabulary.columns(sequences.labels)[sequences.marks], (users, len(vocabulary)))
        return cls(np.bincount(user, minlength=users).astype(float), np.full(users, np.nan), marks)

    def __add__(self, other: "Tallies") -> "Tallies":
        return Tallies(
            self.events + other.events, np.maximum(self.latest, other.latest), self.marks + other.marks
        )

    def __sub__(self, other: "Tallies") -> "Tallies":
        """The latest stamps stay, since an event that is taken away here is still held elsewhere."""
        return Tallies(self.events - other.events, self.latest, self.marks - other.marks)

    def take(self, users: Users) -> "Tallies":
        return Tallies(self.events[users], self.latest[users], self.marks[users])

    def placed(self, positions: Users, users: int) -> "Tallies":
        """The same rows at some ascending positions among more users."""
        events, latest, sizes = np.zeros(users), np.full(users, -np.inf), np.zeros(users, int)
        events[positions], latest[positions], sizes[positions] = (
            self.events,
            self.latest,
            np.diff(self.marks.indptr),
        )
        parts = self.marks.data, self.marks.indices, np.append(0, np.cumsum(sizes))
        return Tallies(events, latest, csr_array(parts, (users, self.marks.shape[1])))

    def has_had(self, users: Users) -> Bool[np.ndarray, "chosen marks"]:
        return self.marks[users].toarray() > 0


def _counts(user: Int[np.ndarray, " n"], mark: Int[np.ndarray, " n"], shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(user), np.int32), (user, mark)), shape)
