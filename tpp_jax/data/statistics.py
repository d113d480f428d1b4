"""One pass over the training split, for all that is fitted before training."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.data.batching.pieces import flat_slots, in_chunks
from tpp_jax.data.events import EventData
from tpp_jax.errors import InputError

SAMPLED_GAPS = 1_000_000
HIDDEN_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class TrainingStatistics:
    columns: Int[np.ndarray, " labels"]  # each label's mark
    counts: Int[np.ndarray, " marks"]  # of scored events
    rare: Bool[np.ndarray, " marks"]  # seen with only one user, or under a split by time in one sequence
    exposure: float  # the scored time
    gaps: Float[np.ndarray, " sampled"]  # an even sample that includes the largest
    ended: Bool[np.ndarray, " sampled"]  # whether each ended in an event

    @classmethod
    def of(cls, data: EventData) -> "TrainingStatistics":
        sequences, index, marks = data.sequences, data.indices("train"), len(data.vocabulary)
        columns = data.vocabulary.columns(sequences.labels)
        by_user = not np.isin(data.user[data.indices("test")], data.user[index]).any()
        counts, lowest, highest = np.zeros(marks, int), np.full(marks, len(sequences)), np.full(marks, -1)
        stride = 1 + (sequences.lengths(index) + 1).sum() // SAMPLED_GAPS
        exposure, gaps, ended = 0.0, [], []
        for chunk in in_chunks(sequences, index):
            slots = flat_slots(sequences, columns, chunk)
            counts += np.bincount(slots.mark[slots.scored], minlength=marks)
            exposure += (slots.gap - slots.skip).sum()
            source = (data.user[chunk].astype(int) if by_user else chunk)[slots.sequence[slots.event]]
            np.minimum.at(lowest, slots.mark[slots.event], source)
            np.maximum.at(highest, slots.mark[slots.event], source)
            seen = np.flatnonzero(slots.scored | (slots.gap > slots.skip))
            kept = np.union1d(seen[::stride], seen[np.argsort(slots.gap[seen])[-1:]])
            gaps.append(slots.gap[kept])
            ended.append(slots.scored[kept])
        statistics = cls(
            columns, counts, lowest == highest, exposure, np.concatenate(gaps), np.concatenate(ended)
        )
        if not (statistics.gaps[statistics.ended] > 0).any():
            raise InputError(
                "No time passes between the training events: check data.time, or give more data."
            )
        return statistics

    @property
    def mark_shares(self) -> Float[np.ndarray, " marks"]:
        """Frequencies in which, after Good and Turing, rare marks foretell the share of unseen ones."""
        counts = np.maximum(self.counts, 0.5)
        counts[-1] += HIDDEN_SHARE * self.counts[self.rare].sum()
        return counts / counts.sum()

    def hide_rare_marks(self, rng: np.random.Generator) -> Int[np.ndarray, " labels"]:
        """`columns` for one epoch, with some rare marks reserved, so that the model learns of unseen ones."""
        hidden = self.rare & (rng.random(len(self.rare)) < HIDDEN_SHARE)
        return np.where(hidden[self.columns], len(self.rare) - 1, self.columns)
