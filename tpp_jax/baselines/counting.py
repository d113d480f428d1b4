"""What a model has to beat: a Poisson process, counting what each user did before, and their last mark."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.batching.pieces import flat_slots, in_chunks, sum_before
from tpp_jax.events.batching.references import references_of
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import Slots
from tpp_jax.events.statistics import TrainingStatistics
from tpp_jax.process.gap_scores import FRACTIONS, Accrued, GapScores, Values

Index = Int[np.ndarray, " chosen"]

TUNING_SLOTS = 300_000
STRENGTHS = np.geomspace(1e-2, 1e6, 49)
CERTAIN = 1e12  # so many pseudo-events leave no doubt about a rate or a share


class Past(NamedTuple):
    """For each slot, what its user's references and its sequence so far hold."""

    slots: Slots
    same_mark: Values  # events with the slot's own mark
    events: Values
    time: Values
    previous: Int[np.ndarray, " slots"]  # the mark of the last event, or -1


class Tally(NamedTuple):
    """The events of each mark that came before some moments, and the time in which they came."""

    counts: Float[np.ndarray, "moments marks"]
    time: Float[np.ndarray, " moments"]
    previous: Int[np.ndarray, " moments"]  # the last mark, or -1


class CountPosterior(NamedTuple):
    """A baseline's view of the future: a Gamma(events, time) rate, and Dirichlet(weights) marks."""

    events: Float[np.ndarray, " moments"]
    time: Float[np.ndarray, " moments"]
    weights: Float[np.ndarray, "moments marks"]


def count_past(
    data: EventData, columns: Int[np.ndarray, " labels"], index: Index, personalised: bool = True
) -> Past:
    table = references_of(data, index) if personalised else np.full((len(index), 1), -1)
    members = np.union1d(index, table[table >= 0])
    pool = flat_slots(data.sequences, columns, members)
    size, bounds = len(pool.gap), np.append(np.flatnonzero(pool.first), len(pool.gap))
    slots = flat_slots(data.sequences, columns, index)

    # In the pool, a sequence's references lie on either side of it, with nothing between.
    own = np.searchsorted(members, index)
    earlier, later = ((table >= 0) & (table < index[:, None])).sum(1), (table > index[:, None]).sum(1)
    low, start, stop, high = (
        bounds[at][slots.sequence] for at in (own - earlier, own, own + 1, own + 1 + later)
    )
    here = start + sum_before(np.ones(len(start)), slots.first).astype(int)
    keys = np.sort((pool.mark.astype(int) * (size + 1) + np.arange(size))[pool.event])
    base = slots.mark.astype(int) * (size + 1)
    events, time = np.append(0, np.cumsum(pool.event)), np.append(0, np.cumsum(pool.gap))
    running = [
        np.stack([np.searchsorted(keys, base + at), events[at], time[at]]) for at in (here, low, high, stop)
    ]
    same_mark, events, time = running[0] - running[1] + running[2] - running[3]
    latest = np.maximum.accumulate(np.append(-1, np.where(pool.event, np.arange(size), -1)))[here]
    return Past(slots, same_mark, events, time, np.where(latest >= low, pool.mark[latest], -1))


@dataclass(frozen=True, eq=False)
class PoissonBaseline:
    """One constant rate for each mark."""

    rate: float
    shares: Float[np.ndarray, " marks"]
    columns: Int[np.ndarray, " labels"]

    @classmethod
    def fit(cls, statistics: TrainingStatistics) -> "PoissonBaseline":
        return cls(statistics.events / statistics.exposure, statistics.mark_shares, statistics.columns)

    def terms(self, data: EventData, index: Index) -> Iterator[GapScores]:
        for chunk in in_chunks(data.sequences, index):
            slots = flat_slots(data.sequences, self.columns, chunk)
            integral = self.rate * (slots.gap - slots.skip)
            yield _terms(chunk, slots, np.log(self.shares[slots.mark]), np.log(self.rate), integral)

    def accrued(self, data: EventData, index: Index) -> Iterator[Accrued]:
        for chunk in in_chunks(data.sequences, index):
            yield np.tile(FRACTIONS, ((data.sequences.lengths(chunk) + 1).sum(), 1))

    def log_marks(self, past: Past) -> Values:
        return np.log(self.shares[past.slots.mark])

    def log_likelihood(self, past: Past) -> Values:
        slots = past.slots
        return slots.scored * np.log(self.rate * self.shares[slots.mark]) - self.rate * (
            slots.gap - slots.skip
        )

    def posterior(self, tally: Tally) -> CountPosterior:
        events = np.full(len(tally.time), CERTAIN)
        return CountPosterior(events, events / self.rate, events[:, None] * self.shares)


@dataclass(frozen=True, eq=False)
class _FromThePast:
    """A baseline that reads each user's past."""

    prior: PoissonBaseline

    def log_marks(self, past: Past) -> Values:
        raise NotImplementedError

    def _time_terms(self, past: Past) -> tuple[Values, Values]:
        """The log of the rate at the end of each gap, and the gap's integral."""
        raise NotImplementedError

    def terms(self, data: EventData, index: Index) -> Iterator[GapScores]:
        for chunk in in_chunks(data.sequences, index):
            past = count_past(data, self.prior.columns, chunk)
            yield _terms(chunk, past.slots, self.log_marks(past), *self._time_terms(past))

    def log_likelihood(self, past: Past) -> Values:
        log_rate, integral = self._time_terms(past)
        return past.slots.scored * (self.log_marks(past) + log_rate) - integral


@dataclass(frozen=True, eq=False)
class CountBaseline(_FromThePast):
    """A Gamma-Poisson rate and Dirichlet marks for each user, centred on the Poisson baseline.

    After n events in time t, of which nₖ had mark k, the rate is (shape + n) / (shape / rate + t) and
    p(k) = (nₖ + smoothing · shareₖ) / (n + smoothing).
    """

    shape: float = 1.0
    smoothing: float = 1.0

    @classmethod
    def tune(
        cls,
        data: EventData,
        statistics: TrainingStatistics,
        split: str = "validation",
        personalised: bool = True,
    ) -> "CountBaseline":
        """The likeliest strengths for a split, or for an even sample of a large one."""
        chosen = even_sample(data, split)
        start, past = (
            cls(PoissonBaseline.fit(statistics)),
            count_past(data, statistics.columns, chosen, personalised),
        )
        scored = past.slots.scored

        def time_score(shape: float) -> float:
            log_rate, integral = replace(start, shape=shape)._time_terms(past)
            return log_rate[scored].sum() - integral.sum()

        smoothing = max(
            STRENGTHS, key=lambda value: replace(start, smoothing=value).log_marks(past)[scored].sum()
        )
        return cls(start.prior, float(max(STRENGTHS, key=time_score)), float(smoothing))

    def log_marks(self, past: Past) -> Values:
        prior = self.smoothing * self.prior.shares[past.slots.mark]
        return np.log((past.same_mark + prior) / (past.events + self.smoothing))

    def _time_terms(self, past: Past) -> tuple[Values, Values]:
        events, time, slots = self.shape + past.events, self.shape / self.prior.rate + past.time, past.slots
        return np.log(events / (time + slots.gap)), events * np.log1p(
            (slots.gap - slots.skip) / (time + slots.skip)
        )

    def accrued(self, data: EventData, index: Index) -> Iterator[Accrued]:
        for chunk in in_chunks(data.sequences, index):
            slots, _, _, time, _ = count_past(data, self.prior.columns, chunk)
            growth = (slots.gap - slots.skip) / (self.shape / self.prior.rate + time + slots.skip)
            integrals = np.log1p((growth[:, None] + 1e-30) * FRACTIONS)
            yield integrals / integrals[:, -1:]

    def posterior(self, tally: Tally) -> CountPosterior:
        return CountPosterior(
            self.shape + tally.counts.sum(1),
            self.shape / self.prior.rate + tally.time,
            tally.counts + self.smoothing * self.prior.shares,
        )


@dataclass(frozen=True, eq=False)
class PreviousMarkBaseline(_FromThePast):
    """A table of what follows each mark, and a constant rate after each; both drawn towards the Poisson's.

    The last row of each is for a user who has had no event.
    """

    follows: Any  # counts, in a sparse matrix of previous marks by marks
    exposure: Float[np.ndarray, " marks+1"]
    smoothing: float = 1.0

    @classmethod
    def tune(cls, data: EventData, statistics: TrainingStatistics) -> "PreviousMarkBaseline":
        from scipy.sparse import csr_array

        marks = len(statistics.counts)
        follows, exposure = csr_array((marks + 1, marks)), np.zeros(marks + 1)
        for chunk in in_chunks(data.sequences, data.indices("train")):
            slots, *_, previous = count_past(data, statistics.columns, chunk)
            cells = previous[slots.scored] % (marks + 1), slots.mark[slots.scored]
            follows += csr_array((np.ones(len(cells[0])), cells), follows.shape)
            np.add.at(exposure, previous, slots.gap - slots.skip)
        start = cls(PoissonBaseline.fit(statistics), follows, exposure)
        past = count_past(data, statistics.columns, even_sample(data, "validation"))
        candidates = (replace(start, smoothing=float(value)) for value in STRENGTHS[::2])
        return max(candidates, key=lambda candidate: candidate.log_marks(past)[past.slots.scored].sum())

    @property
    def rates(self) -> Float[np.ndarray, " marks+1"]:
        return (self.follows.sum(1) + 1) / (self.exposure + 1 / self.prior.rate)

    def chances(self, previous: Int[np.ndarray, " moments"]) -> Float[np.ndarray, "moments marks"]:
        weights = self.follows[previous].toarray() + self.smoothing * self.prior.shares
        return weights / weights.sum(1, keepdims=True)

    def log_marks(self, past: Past) -> Values:
        own = (
            self.follows[past.previous, past.slots.mark] + self.smoothing * self.prior.shares[past.slots.mark]
        )
        return np.log(own / (self.follows.sum(1)[past.previous] + self.smoothing))

    def _time_terms(self, past: Past) -> tuple[Values, Values]:
        rate = self.rates[past.previous]
        return np.log(rate), rate * (past.slots.gap - past.slots.skip)

    def accrued(self, data: EventData, index: Index) -> Iterator[Accrued]:
        return self.prior.accrued(data, index)

    def posterior(self, tally: Tally) -> CountPosterior:
        events = np.full(len(tally.time), CERTAIN)
        return CountPosterior(
            events, events / self.rates[tally.previous], CERTAIN * self.chances(tally.previous)
        )


Baseline = PoissonBaseline | CountBaseline | PreviousMarkBaseline


def even_sample(data: EventData, split: str) -> Index:
    """A split's sequences, or some from all over a large one."""
    chunks = in_chunks(data.sequences, data.indices(split), TUNING_SLOTS // 64)
    return np.concatenate(chunks[:: -(-len(chunks) // 64)])


def _terms(index: Index, slots: Slots, log_mark: Values, log_rate: Values, integral: Values) -> GapScores:
    log_mark, log_rate = log_mark * slots.scored, log_rate * slots.scored
    described = index[slots.sequence], slots.first, slots.gap, slots.skip, slots.scored, slots.mark
    return GapScores(*described, log_mark, log_rate, integral, log_mark + log_rate - integral)
