"""The log-likelihood of a model or a baseline, gap by gap."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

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
    log_amount: Values | None = None  # apart from the rest, which baselines score too
    mark_rank: Float[np.ndarray, "slots 2"] | None = None  # as `OneMark.rank` gives it

    @property
    def log_likelihood(self) -> Values:
        return self.log_mark + self.log_rate - self.integral
