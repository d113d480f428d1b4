"""Pooled means with standard errors. Where there is nothing to measure they are NaN."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int, Shaped

from tpp_jax.process.gap_scores import GapScores


def ratio(above: Float[np.ndarray, " units"], below: Float[np.ndarray, " units"]) -> tuple[float, float]:
    """Σ above / Σ below, and its standard error over independent units."""
    count = np.count_nonzero((above != 0) | (below != 0))
    if not below.any():
        return np.nan, np.nan
    value = above.sum() / below.sum()
    variance = ((above - value * below) ** 2).sum() * count / (count - 1) if count > 1 else np.nan
    return float(value), float(np.sqrt(variance) / below.sum())


def means(unit: Int[np.ndarray, " cases"], **values: Shaped[np.ndarray, " cases"]) -> dict[str, float]:
    """The mean of each array under its name, and its standard error under the name and `_se`."""
    figures, cases = {}, np.bincount(unit).astype(float)
    for name, value in values.items():
        figures[name], figures[f"{name}_se"] = ratio(np.bincount(unit, value).astype(float), cases)
    return figures


def pool(parts: Iterable[GapScores], unit: Int[np.ndarray, " sequences"], reserved: int) -> dict[str, float]:
    """The figures of supplement B.2, over all events or all time. `unit` groups the dependent sequences."""
    by_unit, totals = np.zeros((6, unit.max() + 1)), np.zeros(3)
    of_amounts = np.zeros((2, unit.max() + 1))
    for terms in parts:
        values = terms.scored, terms.gap - terms.skip, terms.log_likelihood, -terms.log_mark, -terms.log_rate
        for sums, value in zip(by_unit, (*values, terms.integral), strict=True):
            np.add.at(sums, unit[terms.sequence], value.astype(np.float64))
        if terms.log_amount is not None:
            np.add.at(
                of_amounts.T, unit[terms.sequence], np.column_stack([terms.log_amount, terms.log_amount != 0])
            )
        unseen = terms.scored & (terms.mark == reserved)
        totals += terms.first.sum(), terms.mean_over_draws.sum(), unseen.sum()
    events, time, *sums = by_unit
    figures: dict[str, float] = {"events": int(events.sum()), "sequences": int(totals[0])}
    names = "ll_per_event", "sce", "pp_plus", "pp_minus"
    for name, above, below in zip(names, sums, (events, events, events, time), strict=True):
        figures[name], figures[f"{name}_se"] = ratio(above, below)
    if of_amounts.any():
        figures["amount_ll_per_event"], figures["amount_ll_per_event_se"] = ratio(*of_amounts)
    figures["mean_ll_over_draws_per_event"] = float(totals[1] / events.sum())
    figures["reserved_mark_share"] = float(totals[2] / events.sum())
    return figures
