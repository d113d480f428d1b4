"""The baselines on baskets.

A basket holds the marks of a Poisson number of draws. A baseline gives the probability of each mark in one
draw, and the number of draws has the same distribution for every user.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from tpp_jax.baselines.counting import STRENGTHS, Baseline, CountBaseline, even_sample
from tpp_jax.baselines.past import Index, Past, count_past
from tpp_jax.events.batching.pieces import in_chunks
from tpp_jax.events.codebook import BasketSizes
from tpp_jax.events.dataset import EventData
from tpp_jax.events.segments import rank_in_run, run_starts
from tpp_jax.process.gap_scores import GapScores


class _Items(NamedTuple):
    """The marks in the baskets of some sequences."""

    past: Past  # it has a slot for each mark, and counts only the marks of earlier baskets
    scored: Int[np.ndarray, " items"]  # the slots in `past` of the marks whose basket is scored
    basket: Int[np.ndarray, " items"]  # for each of those, the slot of its basket


class Baskets:
    """Scores data with baskets under the baselines."""

    def __init__(self, data: EventData, columns: Int[np.ndarray, " labels"], sizes: BasketSizes) -> None:
        self.data = data
        self.columns = columns
        self.sizes = sizes

        # Make a copy of the data in which each distinct mark of a basket is an event of its own.
        sequences = data.sequences
        basket, label = sequences.items(np.arange(len(sequences.marks)))
        _, distinct = np.unique(basket * sizes.num_marks + columns[label], return_index=True)
        self.basket_of_item = basket[distinct]
        unpacked = replace(
            sequences,
            offsets=np.searchsorted(self.basket_of_item, sequences.offsets),
            gaps=np.zeros(len(distinct)),
            marks=label[distinct],
            details=None,
        )
        self.unpacked = replace(data, sequences=unpacked)

    def _items(self, index: Index) -> _Items:
        past = count_past(self.unpacked, self.columns, index)
        baskets_past = count_past(self.data, self.columns, index)
        first_of_basket = run_starts(self.basket_of_item[self.unpacked.sequences.event_index(index)])
        item = np.flatnonzero(past.slots.event)
        basket = np.flatnonzero(baskets_past.slots.event)[np.cumsum(first_of_basket) - 1]
        # The other marks of the same basket are not part of a mark's past.
        past.events[item] -= rank_in_run(first_of_basket)
        past.previous[item] = baskets_past.previous[basket]
        scored = baskets_past.slots.scored[basket]
        return _Items(past, item[scored], basket[scored])

    def tuned(self, baseline: Baseline) -> Baseline:
        """The counts baseline counts every mark of a basket here, so its smoothing is tuned again."""
        if not isinstance(baseline, CountBaseline):
            return baseline
        items = self._items(even_sample(self.data, "validation"))
        candidates = (replace(baseline, smoothing=float(value)) for value in STRENGTHS)
        return max(candidates, key=lambda candidate: candidate.log_marks(items.past)[items.scored].sum())

    def terms(self, baseline: Baseline, index: Index) -> Iterator[GapScores]:
        """The baseline's terms, with the probability of the whole basket in place of that of one mark.

        It is Σⱼ wⱼ Πₖ (exp(νⱼ pₖ) − 1) / (exp(νⱼ) − 1), over the basket's marks k. νⱼ is a mean number of
        draws, and wⱼ its share of the baskets.
        """
        levels = np.array(self.sizes.levels)
        tuned = self.tuned(baseline)
        chunks = in_chunks(self.data.sequences, index)
        for chunk, terms in zip(chunks, baseline.terms(self.data, index), strict=True):
            items = self._items(chunk)
            chances = np.exp(tuned.log_marks(items.past)[items.scored])
            by_level = np.tile(np.log(self.sizes.shares) - _log_expm1(levels), (len(terms.gap), 1))
            np.add.at(by_level, items.basket, _log_expm1(chances[:, None] * levels))
            log_mark = np.where(terms.scored, np.logaddexp.reduce(by_level, 1), 0)
            log_likelihood = log_mark + terms.log_rate - terms.integral
            yield terms._replace(log_mark=log_mark, mean_over_draws=log_likelihood)


def _log_expm1(x: np.ndarray) -> np.ndarray:
    """log(exp(x) − 1), without overflow."""
    return x + np.log(-np.expm1(-x))
