"""Statistics of the training split, from which a model's scales and first parameters are set."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.batching.pieces import Columns, Index, flat_slots, in_chunks, sum_before
from tpp_jax.events.batching.streams import Streams
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import Slots
from tpp_jax.events.vocabulary import Vocabulary

SAMPLED_GAPS = 1_000_000  # at most, roughly
HIDDEN_SHARE = 0.5  # of the rare marks, which an epoch reads as the reserved mark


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
    columns: Columns
    counts: Int[np.ndarray, " marks"]  # of scored events; every mark of a basket counts
    events: int  # that are scored
    rare: Bool[np.ndarray, " marks"]  # seen with only one user, or under a split by time in only one sequence
    exposure: float  # the scored time
    gaps: Gaps

    @classmethod
    def of(
        cls, data: EventData, windowed: bool = True, vocabulary: Vocabulary | None = None
    ) -> "TrainingStatistics":
        """Unless `windowed`, a gap runs on from one of a user's sequences into the next."""
        vocabulary = vocabulary or data.vocabulary
        sequences = data.sequences
        index = data.indices("train")
        columns = vocabulary.columns(sequences.labels)
        held_out_users = data.user[data.split == data.split.max()]
        split_by_user = not np.isin(held_out_users, data.user[index]).any()

        counts = np.zeros(len(vocabulary), int)
        events = 0
        exposure = 0.0
        # A mark is rare if the lowest and the highest user (or sequence) that has it are the same.
        lowest_owner = np.full(len(vocabulary), len(sequences))
        highest_owner = np.full(len(vocabulary), -1)
        for chunk in in_chunks(sequences, index):
            slots = flat_slots(sequences, columns, chunk)
            event, label = sequences.items(sequences.event_index(chunk))
            slot = np.flatnonzero(slots.event)[event]
            mark = columns[label]
            counts += np.bincount(mark[slots.scored[slot]], minlength=len(counts))
            events += int(slots.scored.sum())
            exposure += (slots.gap - slots.skip).sum()
            owners = data.user[chunk].astype(int) if split_by_user else chunk
            np.minimum.at(lowest_owner, mark, owners[slots.sequence[slot]])
            np.maximum.at(highest_owner, mark, owners[slots.sequence[slot]])

        samples = (_window_gaps if windowed else _stream_gaps)(data, index, columns)
        gaps = Gaps(*map(np.concatenate, zip(*samples, strict=True)))
        if not (gaps.length[gaps.ended] > 0).any():
            raise InputError(
                "No time passes between the training events: check data.time, or give more data."
            )
        return cls(columns, counts, events, lowest_owner == highest_owner, exposure, gaps)

    @property
    def mark_shares(self) -> Float[np.ndarray, " marks"]:
        """The marks' frequencies. As in Good-Turing smoothing, rare marks give the share of unseen ones."""
        counts = np.maximum(self.counts, 0.5)
        counts[-1] += HIDDEN_SHARE * self.counts[self.rare].sum()
        return counts / counts.sum()

    def hide_rare_marks(self, rng: np.random.Generator) -> Columns:
        """`columns` for one epoch. Some rare marks become the reserved mark, which stands for unseen ones."""
        hidden = self.rare & (rng.random(len(self.rare)) < HIDDEN_SHARE)
        return np.where(hidden[self.columns], len(self.rare) - 1, self.columns)


def _window_gaps(data: EventData, index: Index, columns: Columns) -> Iterator[Gaps]:
    stride = 1 + (data.sequences.lengths(index) + 1).sum() // SAMPLED_GAPS
    for chunk in in_chunks(data.sequences, index):
        yield _sample(flat_slots(data.sequences, columns, chunk), stride)


def _stream_gaps(data: EventData, index: Index, columns: Columns) -> Iterator[Gaps]:
    stride = 1 + data.sequences.lengths(index).sum() // SAMPLED_GAPS
    streams = Streams(data, index)
    for part in streams.in_parts():
        yield _sample(streams.slots(columns, part, timed=True), stride)


def _sample(slots: Slots, stride: int) -> Gaps:
    scored = np.flatnonzero(slots.scored | (slots.gap > slots.skip))
    longest = scored[np.argsort(slots.gap[scored])[-1:]]
    kept = np.union1d(scored[::stride], longest)
    return Gaps(
        length=slots.gap[kept],
        ended=slots.scored[kept],
        repeats=sum_before(slots.scored, slots.first)[kept],
        age=sum_before(slots.gap, slots.first)[kept],
        opens=np.full(len(kept), np.nan) if slots.clock is None else slots.clock.days[kept],
        mark=slots.mark[kept],
    )
