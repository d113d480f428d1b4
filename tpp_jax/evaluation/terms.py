"""The log-likelihood of a model or a baseline, gap by gap, and the figures pooled from it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Values = Float[np.ndarray, " slots"]


class Terms(NamedTuple):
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


def pool(parts: Iterable[Terms], user: Int[np.ndarray, " sequences"], reserved: int) -> dict[str, float]:
    """The figures of supplement B.2, over all events or all time. Standard errors treat users as units."""
    by_user, totals = np.zeros((6, user.max() + 1)), np.zeros(3)
    for terms in parts:
        values = terms.scored, terms.gap - terms.skip, terms.log_likelihood, -terms.log_mark, -terms.log_rate
        for sums, value in zip(by_user, (*values, terms.integral), strict=True):
            np.add.at(sums, user[terms.sequence], value.astype(np.float64))
        totals += (
            terms.first.sum(),
            terms.mean_over_draws.sum(),
            (terms.scored & (terms.mark == reserved)).sum(),
        )
    events, time, *sums = by_user[:, by_user.any(0)]
    figures: dict[str, float] = {"events": int(events.sum()), "sequences": int(totals[0])}
    names = "ll_per_event", "sce", "pp_plus", "pp_minus"
    for name, above, below in zip(names, sums, (events, events, events, time), strict=True):
        figures[name], figures[f"{name}_se"] = ratio(above, below)
    figures["mean_ll_over_draws_per_event"], figures["reserved_mark_share"] = (
        totals[1:] / events.sum()
    ).tolist()
    return figures


def ratio(above: Float[np.ndarray, " units"], below: Float[np.ndarray, " units"]) -> tuple[float, float]:
    """Σ above / Σ below, and its standard error over independent units (0 if there is only one)."""
    value, count = above.sum() / below.sum(), len(above)
    spread = np.sqrt(((above - value * below) ** 2).sum() * count / max(count - 1, 1))
    return float(value), float(spread / below.sum())
