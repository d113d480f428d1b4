"""The closed-form process from which a stream's time law starts: BG/NBD, with leaving after any event.

Each user has a constant rate, drawn from a Gamma prior, and after each event leaves for good with a chance
of their own, drawn from Beta(a, b). After n repeats in a time t, and then a silence of s, the rate is

    (shape + n) / (shape · mean_gap + t + s) × P(still there), where the odds of having left are
    a / (b + n) × (1 + s / (shape · mean_gap + t)) ^ (shape + n).
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from tpp_jax.events.slots import AnyArray
from tpp_jax.events.statistics import Gaps
from tpp_jax.process.base import take

FITTED_GAPS = 50_000  # a larger log is sampled evenly
# The search runs over the logarithms of: the shape, the mean gap over everyone's, a and b.
START = (0, 0, -1, 1.5)
BOUNDS = ((-2.3, 9), (-5, 5), (-12, 5), (0, 9))

Values = Float[AnyArray, "..."]


class RatePrior(NamedTuple):
    """The methods take NumPy arrays, or with `xp=jax.numpy` those of JAX."""

    shape: Any
    mean_gap: Any  # while a user stays
    a: Any
    b: Any

    def log_rate_if_there(self, repeats: Values, age: Values, wait: Values, xp: ModuleType = np) -> Values:
        return xp.log((self.shape + repeats) / (self.shape * self.mean_gap + age + wait))

    def log_odds_of_having_left(
        self, repeats: Values, age: Values, wait: Values, xp: ModuleType = np
    ) -> Values:
        surprise = (self.shape + repeats) * xp.log1p(wait / (self.shape * self.mean_gap + age))
        return xp.log(self.a / (self.b + repeats)) + surprise

    def expected(self, gaps: Gaps, knots: Float[np.ndarray, " knots"]) -> Float[np.ndarray, " knots-1"]:
        """The rate's integral between each pair of neighbouring knots, summed over the gaps."""
        order = np.argsort(gaps.length)
        repeats, age, length = gaps.repeats[order], gaps.age[order], gaps.length[order]
        # The rate is the slope of the log of the chance of having left, which moves only while a gap lasts.
        log_left, sums = np.zeros(len(length)), []
        for knot, first in zip(knots, np.append(0, np.searchsorted(length, knots[:-1])), strict=True):
            odds = self.log_odds_of_having_left(repeats[first:], age[first:], length[first:].clip(max=knot))
            reached = -_softplus(-odds)
            sums.append((reached - log_left[first:]).sum())
            log_left[first:] = reached
        return np.array(sums[1:])

    @classmethod
    def fit(cls, gaps: Gaps, mean_gap: float) -> "RatePrior":
        """The maximum-likelihood prior."""
        from scipy.optimize import minimize

        sample = take(gaps, slice(None, None, len(gaps.length) // FITTED_GAPS + 1))

        def of(logs: np.ndarray) -> "RatePrior":
            return cls(*(np.exp(logs) * [1, mean_gap, 1, 1]).tolist())

        return of(minimize(lambda logs: of(logs).loss(sample), START, jac=True, bounds=BOUNDS).x)

    def loss(self, gaps: Gaps) -> tuple[float, Float[np.ndarray, " 4"]]:
        """Minus the mean log-likelihood of some gaps, and its gradient in the logarithms of the fields."""
        repeats, age, wait, ended = gaps.repeats, gaps.age, gaps.length, gaps.ended
        count = self.shape + repeats
        time = self.shape * self.mean_gap + age
        before = self.log_odds_of_having_left(repeats, age, np.zeros_like(wait))
        after = self.log_odds_of_having_left(repeats, age, wait)
        opening, closing = _softplus(-before), _softplus(-after)  # minus the log of the chance of having left
        log_rates = self.log_rate_if_there(repeats, age, wait) - after - closing

        # Each `by_x` is the derivative of the loss with respect to the logarithm of x.
        there = -np.expm1(-closing)
        by_after = there + ended * (1 - there)
        by_odds = by_after + np.expm1(-opening)
        by_time = self.shape * self.mean_gap * (ended - by_after * count * wait / time) / (time + wait)
        by_count = self.shape * (by_after * (after - before) - ended) / count
        gradient = by_count + by_time, by_time, by_odds, -by_odds * self.b / (self.b + repeats)
        return float((opening - closing - log_rates * ended).mean()), np.mean(gradient, 1)


def _softplus(x: Values) -> Values:
    """`np.logaddexp` is not vectorised, and takes three times as long."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
