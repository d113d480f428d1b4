"""Classical forecasts of each user's number of events, from their frequency, recency and age.

Each forecast takes `ends`, the two quantile levels at which its interval ends.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy import optimize, special, stats

Users = Float[np.ndarray, " users"]

NODES = 256  # quantiles over which BG/NBD integrates a user's probability of leaving
DRAWS = 1000  # simulated counts for each user's interval
USERS_AT_ONCE = 2000  # this bounds the memory of those draws
LOG_LIMIT = 12.0  # bounds a parameter's log, which diverges if users are all alike or never leave


class Pasts(NamedTuple):
    """A summary of each user's past. Their first event starts their clock, and is not counted."""

    repeats: Users  # frequency: the number of events after the first
    last: Users  # recency: the time from the first event to the last
    age: Users  # the time from the first event to the end of the log


class CountForecast(NamedTuple):
    mean: Users
    low: Users
    high: Users


def last_period(counts: Users, ends: tuple[float, float]) -> CountForecast:
    """As many events as in the period before, with a Poisson interval."""
    low, high = (stats.poisson.ppf(level, counts + 1e-12) for level in ends)
    return CountForecast(counts, low, high)


@dataclass(frozen=True)
class GammaPoisson:
    """Each user has a constant rate, drawn from Gamma(r, alpha)."""

    r: float
    alpha: float

    @classmethod
    def fit(cls, pasts: Pasts) -> Self:
        def log_likelihood(r: float, mean_gap: float) -> Users:
            return _log_gamma_poisson(r, r * mean_gap, pasts.repeats, pasts.age)

        r, mean_gap = _maximise(log_likelihood, [1.0, _mean_gap(pasts)])
        return cls(r, r * mean_gap)

    def forecast(self, pasts: Pasts, horizon: float, ends: tuple[float, float]) -> CountForecast:
        counts = stats.nbinom(self.r + pasts.repeats, 1 / (1 + horizon / (self.alpha + pasts.age)))
        low, high = map(counts.ppf, ends)
        return CountForecast(counts.mean(), low, high)


@dataclass(frozen=True)
class BetaGeometricNBD:
    """BG/NBD (Fader, Hardie and Lee, 2005).

    Each user has a constant rate, drawn from Gamma(r, alpha). After each repeat event they may leave for
    good, with a probability of their own that is drawn from Beta(a, b).
    """

    r: float
    alpha: float
    a: float
    b: float

    @classmethod
    def fit(cls, pasts: Pasts) -> Self:
        def log_likelihood(*parameters: float) -> Users:
            model = cls(*parameters)
            return np.logaddexp(model._log_stayed(pasts), model._log_left(pasts))

        return cls(*_maximise(log_likelihood, [1.0, _mean_gap(pasts), 1.0, 5.0]))

    def _log_stayed(self, pasts: Pasts) -> Users:
        """The joint log density of each past and of the user still being active."""
        never_left = special.betaln(self.a, self.b + pasts.repeats) - special.betaln(self.a, self.b)
        return never_left + _log_gamma_poisson(self.r, self.alpha, pasts.repeats, pasts.age)

    def _log_left(self, pasts: Pasts) -> Users:
        """The joint log density of each past and of the user leaving at their last event."""
        stays = np.maximum(pasts.repeats - 1, 0)
        left_last = special.betaln(self.a + 1, self.b + stays) - special.betaln(self.a, self.b)
        joint = left_last + _log_gamma_poisson(self.r, self.alpha, pasts.repeats, pasts.last)
        return np.where(pasts.repeats > 0, joint, -np.inf)

    def forecast(self, pasts: Pasts, horizon: float, ends: tuple[float, float]) -> CountForecast:
        # Users with the same past share one forecast.
        distinct, row_of_user = np.unique(np.column_stack(pasts), axis=0, return_inverse=True)
        rng = np.random.default_rng(0)
        blocks = np.array_split(distinct, len(distinct) // USERS_AT_ONCE + 1)
        forecasts = [self._forecast_block(Pasts(*block.T), horizon, ends, rng) for block in blocks]
        return CountForecast(*np.hstack(forecasts)[:, row_of_user])

    def _forecast_block(
        self, pasts: Pasts, horizon: float, ends: tuple[float, float], rng: np.random.Generator
    ) -> CountForecast:
        active = special.expit(self._log_stayed(pasts) - self._log_left(pasts))
        # The posterior of a user's rate, times the horizon, is a Gamma with this shape and scale.
        shape = self.r + pasts.repeats[:, None]
        scale = horizon / (self.alpha + pasts.age[:, None])

        # The mean has a closed form in the hypergeometric function, but that overflows for busy users. So
        # average over quantiles of the posterior probability of leaving.
        repeats, row_of_user = np.unique(pasts.repeats, return_inverse=True)
        levels = (np.arange(NODES) + 0.5) / NODES
        leaving = special.betaincinv(self.a, self.b + repeats[:, None], levels).clip(1e-12, 1)[row_of_user]
        mean_if_active = (-np.expm1(-shape * np.log1p(leaving * scale)) / leaving).mean(1)

        size = len(active), DRAWS
        if_staying = rng.poisson(rng.gamma(shape, scale, size))
        until_leaving = rng.geometric(leaving[:, np.arange(DRAWS) % NODES])
        is_active = rng.random(size) < active[:, None]
        counts = np.where(is_active, np.minimum(if_staying, until_leaving), 0)
        low, high = np.quantile(counts, ends, axis=1, method="inverted_cdf")
        return CountForecast(active * mean_if_active, low, high)


def _maximise(log_likelihood: Callable[..., Users], start: list[float]) -> list[float]:
    """The positive parameters with the highest mean log-likelihood, searched in log space from `start`."""
    found = optimize.minimize(
        lambda logs: -log_likelihood(*(start * np.exp(logs))).mean(),
        np.zeros(len(start)),
        bounds=[(-LOG_LIMIT, LOG_LIMIT)] * len(start),
        jac="3-point",
        options={"ftol": 1e-14, "gtol": 1e-8},
    )
    return (start * np.exp(found.x)).tolist()


def _mean_gap(pasts: Pasts) -> float:
    return float(pasts.age.sum() / max(pasts.repeats.sum(), 1)) or 1.0


def _log_gamma_poisson(r: float, alpha: float, repeats: Users, time: Users) -> Users:
    """The log density of `repeats` events in `time`, under a rate that is drawn from Gamma(r, alpha)."""
    log_rising_factorial = special.gammaln(r + repeats) - special.gammaln(r)
    return log_rising_factorial - r * np.log1p(time / alpha) - repeats * np.log(alpha + time)
