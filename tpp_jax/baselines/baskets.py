"""The baselines on baskets. Each gives the chance of a mark in one draw, and sizes are everyone's."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from tpp_jax.baselines.counting import (
    STRENGTHS,
    Baseline,
    CountBaseline,
    Index,
    Past,
    count_past,
    even_sample,
)
from tpp_jax.events.batching.pieces import in_chunks
from tpp_jax.events.codebook import BasketSizes
from tpp_jax.events.dataset import EventData
from tpp_jax.events.ties import rank_in_run, run_starts
from tpp_jax.process.gap_scores import GapScores


class Baskets:
    """Data with baskets, as if each of their marks were an event."""

    def __init__(self, data: EventData, columns: Int[np.ndarray, " labels"], sizes: BasketSizes) -> None:
        self.data, self.columns, self.sizes, old = data, columns, sizes, data.sequences
        event, label = old.items(np.arange(len(old.marks)))
        _, kept = np.unique(event * sizes.num_marks + columns[label], return_index=True)
        self.event = event[kept]
        offsets, gaps = np.searchsorted(self.event, old.offsets), np.zeros(len(kept))
        self.marks = replace(
            data, sequences=replace(old, offsets=offsets, gaps=gaps, marks=label[kept], details=None)
        )

    def _past(self, index: Index) -> tuple[Past, Int[np.ndarray, " marks"], Int[np.ndarray, " marks"]]:
        """What came before each mark's basket; the slots of the marks that are scored; their baskets'."""
        past, whole = (count_past(data, self.columns, index) for data in (self.marks, self.data))
        opens, own = (
            run_starts(self.event[self.marks.sequences.event_index(index)]),
            np.flatnonzero(past.slots.event),
        )
        basket = np.flatnonzero(whole.slots.event)[np.cumsum(opens) - 1]
        past.events[own] -= rank_in_run(opens)
        past.previous[own] = whole.previous[basket]
        return past, own[whole.slots.scored[basket]], basket[whole.slots.scored[basket]]

    def tuned(self, baseline: Baseline) -> Baseline:
        """A user's counts are of all their marks here, so they need another smoothing."""
        if not isinstance(baseline, CountBaseline):
            return baseline
        past, own, _ = self._past(even_sample(self.data, "validation"))
        candidates = (replace(baseline, smoothing=float(value)) for value in STRENGTHS)
        return max(candidates, key=lambda candidate: candidate.log_marks(past)[own].sum())

    def terms(self, baseline: Baseline, index: Index) -> Iterator[GapScores]:
        """With the chance of each whole basket, by the formula of `BasketLaw.log_prob`."""
        levels, tuned = np.array(self.sizes.levels), self.tuned(baseline)
        chunks = in_chunks(self.data.sequences, index)
        for chunk, terms in zip(chunks, baseline.terms(self.data, index), strict=True):
            past, own, basket = self._past(chunk)
            by_level = np.tile(np.log(self.sizes.shares) - _log_expm1(levels), (len(terms.gap), 1))
            np.add.at(by_level, basket, _log_expm1(np.exp(tuned.log_marks(past)[own, None]) * levels))
            log_mark = np.logaddexp.reduce(by_level, 1) * terms.scored
            yield terms._replace(
                log_mark=log_mark, mean_over_draws=log_mark + terms.log_rate - terms.integral
            )


def _log_expm1(x: np.ndarray) -> np.ndarray:
    return x + np.log(-np.expm1(-x))
