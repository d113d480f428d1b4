"""The log-likelihood of a model or a baseline, gap by gap, and the figures pooled from it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.evaluation.estimates import ratio

Values = Float[np.ndarray, " slots"]

# The fractions of a gap's scored time at which its integral is also known, densest just after an event.
FRACTIONS = np.linspace(0, 1, 13) ** 3
Accrued = Float[np.ndarray, "slots fractions"]  # the share of each gap's integral up to each fraction


class GapScores(NamedTuple):
    """Whole sequences end to end, one entry for each gap, in the user's unit and in float64.

    Each term is conditional on all that came before it in its sequence, so `log_mark + log_rate - integral`
    adds up to the sequence's log-likelihood. The first two are zero where no event is scored.
    """

    sequence: Int[np.ndarray, " slots"]  # positions in the data's sequences
    first: Bool[np.ndarray, " slots"]
    gap: Values
    skip: Values  # the leading part of the gap that is not scored
    scored: Bool[np.ndarray, " slots"]
    mark: Int[np.ndarray, " slots"]
    log_mark: Values  # log p(mark | time, history)
    log_rate: Values  # the log of the total intensity at the event
    integral: Values
    mean_over_draws: Values  # the paper's measure: the mean over z of the gap's log-likelihood

    @property
    def log_likelihood(self) -> Values:
        return self.log_mark + self.log_rate - self.integral


def pool(parts: Iterable[GapScores], unit: Int[np.ndarray, " sequences"], reserved: int) -> dict[str, float]:
    """The figures of supplement B.2, over all events or all time. `unit` groups the dependent sequences."""
    by_unit, totals = np.zeros((6, unit.max() + 1)), np.zeros(3)
    for terms in parts:
        values = terms.scored, terms.gap - terms.skip, terms.log_likelihood, -terms.log_mark, -terms.log_rate
        for sums, value in zip(by_unit, (*values, terms.integral), strict=True):
            np.add.at(sums, unit[terms.sequence], value.astype(np.float64))
        unseen = terms.scored & (terms.mark == reserved)
        totals += terms.first.sum(), terms.mean_over_draws.sum(), unseen.sum()
    events, time, *sums = by_unit
    figures: dict[str, float] = {"events": int(events.sum()), "sequences": int(totals[0])}
    names = "ll_per_event", "sce", "pp_plus", "pp_minus"
    for name, above, below in zip(names, sums, (events, events, events, time), strict=True):
        figures[name], figures[f"{name}_se"] = ratio(above, below)
    figures["mean_ll_over_draws_per_event"] = float(totals[1] / events.sum())
    figures["reserved_mark_share"] = float(totals[2] / events.sum())
    return figures
