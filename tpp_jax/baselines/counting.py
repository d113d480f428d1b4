"""The baselines that count events: a Poisson process, each user's own counts, and what follows each mark."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.baselines.past import NO_MARK, Index, Past, Tally, count_past
from tpp_jax.events.batching.pieces import flat_slots, in_chunks
from tpp_jax.events.dataset import EventData
from tpp_jax.events.statistics import TrainingStatistics
from tpp_jax.process.gap_scores import FRACTIONS, Accrued, GapScores, Values

STRENGTHS = np.geomspace(1e-2, 1e6, 49)  # the strengths of a prior that tuning tries, in pseudo-events
TUNING_SLOTS = 300_000  # tuning samples about this many slots of a large split
TUNING_CHUNKS = 64  # and takes them from this many places
CERTAIN = 1e12  # this many pseudo-events leave no doubt about a rate or a share


class CountPosterior(NamedTuple):
    """A baseline's view of the future: a Gamma(events, time) rate, and Dirichlet(weights) marks."""

    events: Float[np.ndarray, " moments"]
    time: Float[np.ndarray, " moments"]
    weights: Float[np.ndarray, "moments marks"]


class Baseline(ABC):
    """A point process whose rate and marks depend only on the counts in a `Past`."""

    @abstractmethod
    def past_of(self, data: EventData, index: Index) -> Past: ...

    @abstractmethod
    def log_marks(self, past: Past) -> Values:
        """The log probability of each slot's mark."""

    @abstractmethod
    def log_rates(self, past: Past) -> Values:
        """The log of the rate at the end of each gap."""

    @abstractmethod
    def integrals(self, past: Past) -> Values:
        """The integral of the rate over the scored part of each gap."""

    @abstractmethod
    def posterior(self, tally: Tally) -> CountPosterior: ...

    def log_likelihood(self, past: Past) -> Values:
        at_events = self.log_marks(past) + self.log_rates(past)
        return np.where(past.slots.scored, at_events, 0) - self.integrals(past)

    def terms(self, data: EventData, index: Index) -> Iterator[GapScores]:
        """The terms of the log-likelihood of some sequences, a chunk at a time."""
        for chunk in in_chunks(data.sequences, index):
            past = self.past_of(data, chunk)
            slots = past.slots
            log_mark = np.where(slots.scored, self.log_marks(past), 0)
            log_rate = np.where(slots.scored, self.log_rates(past), 0)
            integral = self.integrals(past)
            yield GapScores(
                sequence=chunk[slots.sequence],
                first=slots.first,
                gap=slots.gap,
                skip=slots.skip,
                scored=slots.scored,
                mark=slots.mark,
                log_mark=log_mark,
                log_rate=log_rate,
                integral=integral,
                mean_over_draws=log_mark + log_rate - integral,
            )

    def accrued(self, data: EventData, index: Index) -> Iterator[Accrued]:
        """The share of each gap's integral up to each of `FRACTIONS`, if the rate is constant in a gap."""
        for chunk in in_chunks(data.sequences, index):
            num_slots = (data.sequences.lengths(chunk) + 1).sum()
            yield np.tile(FRACTIONS, (num_slots, 1))


@dataclass(frozen=True, eq=False)
class PoissonBaseline(Baseline):
    """One constant rate for each mark."""

    rate: float
    shares: Float[np.ndarray, " marks"]
    columns: Int[np.ndarray, " labels"]  # the mark that each label of the data stands for

    @classmethod
    def fit(cls, statistics: TrainingStatistics) -> Self:
        return cls(statistics.events / statistics.exposure, statistics.mark_shares, statistics.columns)

    def past_of(self, data: EventData, index: Index) -> Past:
        slots = flat_slots(data.sequences, self.columns, index)
        zeros = np.zeros(len(slots.gap))
        return Past(slots, zeros, zeros, zeros, np.full(len(zeros), NO_MARK))

    def log_marks(self, past: Past) -> Values:
        return np.log(self.shares[past.slots.mark])

    def log_rates(self, past: Past) -> Values:
        return np.full(len(past.slots.gap), np.log(self.rate))

    def integrals(self, past: Past) -> Values:
        return self.rate * (past.slots.gap - past.slots.skip)

    def posterior(self, tally: Tally) -> CountPosterior:
        events = np.full(len(tally.time), CERTAIN)
        return CountPosterior(events, events / self.rate, events[:, None] * self.shares)


@dataclass(frozen=True, eq=False)
class CountBaseline(Baseline):
    """A Gamma-Poisson rate and Dirichlet marks for each user, centred on the Poisson baseline.

    After n events in time t, of which nₖ had mark k, the rate is (shape + n) / (shape / rate + t) and
    p(k) = (nₖ + smoothing · shareₖ) / (n + smoothing).
    """

    prior: PoissonBaseline
    shape: float = 1.0
    smoothing: float = 1.0

    @classmethod
    def tune(
        cls,
        data: EventData,
        statistics: TrainingStatistics,
        split: str = "validation",
        personalised: bool = True,
    ) -> Self:
        """The baseline with the `shape` and `smoothing` under which a split is likeliest."""
        prior = PoissonBaseline.fit(statistics)
        past = count_past(data, statistics.columns, even_sample(data, split), personalised)
        scored = past.slots.scored

        def time_score(shape: float) -> float:
            candidate = cls(prior, shape=shape)
            return candidate.log_rates(past)[scored].sum() - candidate.integrals(past).sum()

        def mark_score(smoothing: float) -> float:
            return cls(prior, smoothing=smoothing).log_marks(past)[scored].sum()

        return cls(prior, float(max(STRENGTHS, key=time_score)), float(max(STRENGTHS, key=mark_score)))

    @property
    def _prior_time(self) -> float:
        """The time in which the prior's `shape` pseudo-events came."""
        return self.shape / self.prior.rate

    def past_of(self, data: EventData, index: Index) -> Past:
        return count_past(data, self.prior.columns, index)

    def log_marks(self, past: Past) -> Values:
        pseudo_events = self.smoothing * self.prior.shares[past.slots.mark]
        return np.log((past.same_mark + pseudo_events) / (past.events + self.smoothing))

    def log_rates(self, past: Past) -> Values:
        return np.log((self.shape + past.events) / (self._prior_time + past.time + past.slots.gap))

    def integrals(self, past: Past) -> Values:
        return (self.shape + past.events) * np.log1p(self._relative_gaps(past))

    def _relative_gaps(self, past: Past) -> Values:
        """The scored part of each gap, divided by all the time before it."""
        slots = past.slots
        return (slots.gap - slots.skip) / (self._prior_time + past.time + slots.skip)

    def accrued(self, data: EventData, index: Index) -> Iterator[Accrued]:
        for chunk in in_chunks(data.sequences, index):
            gaps = self._relative_gaps(self.past_of(data, chunk)) + 1e-30  # an empty gap would give 0 / 0
            integrals = np.log1p(gaps[:, None] * FRACTIONS)
            yield integrals / integrals[:, -1:]

    def posterior(self, tally: Tally) -> CountPosterior:
        weights = tally.counts + self.smoothing * self.prior.shares
        return CountPosterior(self.shape + tally.counts.sum(1), self._prior_time + tally.time, weights)


@dataclass(frozen=True, eq=False)
class PreviousMarkBaseline(Baseline):
    """A table of what follows each mark, and a constant rate after each mark.

    Both are smoothed towards the Poisson baseline. Their last row is for a user who has had no event, so
    `NO_MARK` selects it.
    """

    prior: PoissonBaseline
    follows: Any  # a sparse matrix of counts, with a row for each previous mark and a column for each mark
    exposure: Float[np.ndarray, " marks+1"]  # the total time spent after each mark
    smoothing: float = 1.0

    @classmethod
    def tune(cls, data: EventData, statistics: TrainingStatistics) -> Self:
        """Count on the training split, and choose the `smoothing` on the validation split."""
        from scipy.sparse import csr_array

        num_marks = len(statistics.counts)
        follows = csr_array((num_marks + 1, num_marks))
        exposure = np.zeros(num_marks + 1)
        for chunk in in_chunks(data.sequences, data.indices("train")):
            past = count_past(data, statistics.columns, chunk)
            slots = past.slots
            rows = np.where(past.previous == NO_MARK, num_marks, past.previous)
            cells = rows[slots.scored], slots.mark[slots.scored]
            follows += csr_array((np.ones(slots.scored.sum()), cells), follows.shape)
            np.add.at(exposure, rows, slots.gap - slots.skip)

        counted = cls(PoissonBaseline.fit(statistics), follows, exposure)
        past = counted.past_of(data, even_sample(data, "validation"))
        candidates = (replace(counted, smoothing=float(value)) for value in STRENGTHS[::2])
        return max(candidates, key=lambda candidate: candidate.log_marks(past)[past.slots.scored].sum())

    @property
    def rates(self) -> Float[np.ndarray, " marks+1"]:
        """The rate after each mark, with one pseudo-event at the Poisson rate."""
        return (self.follows.sum(1) + 1) / (self.exposure + 1 / self.prior.rate)

    def chances(self, previous: Int[np.ndarray, " moments"]) -> Float[np.ndarray, "moments marks"]:
        """The probability of each mark after each of the `previous` ones."""
        weights = self.follows[previous].toarray() + self.smoothing * self.prior.shares
        return weights / weights.sum(1, keepdims=True)

    def past_of(self, data: EventData, index: Index) -> Past:
        return count_past(data, self.prior.columns, index)

    def log_marks(self, past: Past) -> Values:
        mark = past.slots.mark
        weight = self.follows[past.previous, mark] + self.smoothing * self.prior.shares[mark]
        return np.log(weight / (self.follows.sum(1)[past.previous] + self.smoothing))

    def log_rates(self, past: Past) -> Values:
        return np.log(self.rates[past.previous])

    def integrals(self, past: Past) -> Values:
        return self.rates[past.previous] * (past.slots.gap - past.slots.skip)

    def posterior(self, tally: Tally) -> CountPosterior:
        events = np.full(len(tally.time), CERTAIN)
        weights = CERTAIN * self.chances(tally.previous)
        return CountPosterior(events, events / self.rates[tally.previous], weights)


def even_sample(data: EventData, split: str) -> Index:
    """A split's sequences, or evenly spaced chunks of them if it is large."""
    chunks = in_chunks(data.sequences, data.indices(split), TUNING_SLOTS // TUNING_CHUNKS)
    stride = math.ceil(len(chunks) / TUNING_CHUNKS)
    return np.concatenate(chunks[::stride])
