"""One pass over the training split, for all that is fitted before training."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.batching.pieces import flat_slots, in_chunks, sum_before
from tpp_jax.events.batching.streams import Streams
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import Slots
from tpp_jax.events.vocabulary import Vocabulary

SAMPLED_GAPS = 1_000_000
HIDDEN_SHARE = 0.5


class Gaps(NamedTuple):
    """An even sample of the training gaps, which includes the largest."""

    length: Float[np.ndarray, " sampled"]
    ended: Bool[np.ndarray, " sampled"]  # whether it ended in an event
    repeats: Float[np.ndarray, " sampled"]  # the scored events before it in its sequence or stream
    age: Float[np.ndarray, " sampled"]  # the time before it there
    opens: Float[np.ndarray, " sampled"]  # in days since 1970, or NaN
    mark: Int[np.ndarray, " sampled"]


@dataclass(frozen=True, eq=False)
class TrainingStatistics:
    columns: Int[np.ndarray, " labels"]  # each label's mark
    counts: Int[np.ndarray, " marks"]  # of scored events, each mark of a basket counting
    events: int  # that are scored
    rare: Bool[np.ndarray, " marks"]  # seen with only one user, or under a split by time in one sequence
    exposure: float  # the scored time
    gaps: Gaps

    @classmethod
    def of(
        cls, data: EventData, windowed: bool = True, vocabulary: Vocabulary | None = None
    ) -> "TrainingStatistics":
        """Unless `windowed`, a gap runs on from one of a user's sequences into the next."""
        vocabulary = vocabulary or data.vocabulary
        sequences, index, marks = data.sequences, data.indices("train"), len(vocabulary)
        columns, held_out = vocabulary.columns(sequences.labels), data.split == data.split.max()
        by_user = not np.isin(data.user[held_out], data.user[index]).any()
        counts, lowest, highest = np.zeros(marks, int), np.full(marks, len(sequences)), np.full(marks, -1)
        stride = 1 + (sequences.lengths(index) + windowed).sum() // SAMPLED_GAPS
        events, exposure, samples = 0, 0.0, []
        for chunk in in_chunks(sequences, index):
            slots = flat_slots(sequences, columns, chunk)
            event, label = sequences.items(sequences.event_index(chunk))
            slot, mark = np.flatnonzero(slots.event)[event], columns[label]
            counts += np.bincount(mark[slots.scored[slot]], minlength=marks)
            events += int(slots.scored.sum())
            exposure += (slots.gap - slots.skip).sum()
            source = (data.user[chunk].astype(int) if by_user else chunk)[slots.sequence[slot]]
            np.minimum.at(lowest, mark, source)
            np.maximum.at(highest, mark, source)
            samples += [_sample(slots, stride)] if windowed else []
        if not windowed:
            streams = Streams(data, index)
            samples = [_sample(streams.slots(columns, part, True), stride) for part in streams.in_parts()]
        gaps = Gaps(*map(np.concatenate, zip(*samples, strict=True)))
        if not (gaps.length[gaps.ended] > 0).any():
            raise InputError(
                "No time passes between the training events: check data.time, or give more data."
            )
        return cls(columns, counts, events, lowest == highest, exposure, gaps)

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


def _sample(slots: Slots, stride: int) -> Gaps:
    seen = np.flatnonzero(slots.scored | (slots.gap > slots.skip))
    kept = np.union1d(seen[::stride], seen[np.argsort(slots.gap[seen])[-1:]])
    repeats, age = sum_before(np.stack([slots.scored, slots.gap]), slots.first)[:, kept]
    opens = np.full(len(kept), np.nan) if slots.clock is None else slots.clock.days[kept]
    return Gaps(slots.gap[kept], slots.scored[kept], repeats, age, opens, slots.mark[kept])
