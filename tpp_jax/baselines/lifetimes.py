"""Classical forecasts of each user's count, from how many events they have had, how lately and for how long.

A user's first event starts their clock and is not counted. In the literature on purchases these three are
called frequency, recency and age.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import optimize, special, stats

Users = Float[np.ndarray, " users"]

NODES, DRAWS, USERS_AT_ONCE = 256, 1000, 2000
LOG_LIMIT = 12.0  # of a parameter, which runs away where users are all alike or never leave


class Pasts(NamedTuple):
    repeats: Users
    last: Users  # from the first event to the last
    age: Users  # from the first event to the end


class CountForecast(NamedTuple):
    mean: Users
    low: Users
    high: Users


def _likeliest(log_likelihood: Callable[..., Users], start: list[float]) -> list[float]:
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
    """The density of some events in a time, under a rate that is Gamma(r, alpha)."""
    rising = special.gammaln(r + repeats) - special.gammaln(r)
    return rising - r * np.log1p(time / alpha) - repeats * np.log(alpha + time)


def last_period(counts: Users, ends: tuple[float, float]) -> CountForecast:
    """As many as in the period before, with a Poisson interval."""
    return CountForecast(counts, *(stats.poisson.ppf(q, counts + 1e-12) for q in ends))


@dataclass(frozen=True)
class GammaPoisson:
    """Each user has a constant rate, drawn from Gamma(r, alpha)."""

    r: float
    alpha: float

    @classmethod
    def fit(cls, pasts: Pasts) -> "GammaPoisson":
        def log_likelihood(r: float, mean_gap: float) -> Users:
            return _log_gamma_poisson(r, r * mean_gap, pasts.repeats, pasts.age)

        r, mean_gap = _likeliest(log_likelihood, [1.0, _mean_gap(pasts)])
        return cls(r, r * mean_gap)

    def forecast(self, pasts: Pasts, horizon: float, ends: tuple[float, float]) -> CountForecast:
        counts = stats.nbinom(self.r + pasts.repeats, 1 / (1 + horizon / (self.alpha + pasts.age)))
        return CountForecast(counts.mean(), *map(counts.ppf, ends))


@dataclass(frozen=True)
class BetaGeometricNBD:
    """BG/NBD (Fader, Hardie and Lee, 2005): likewise, and after each repeat a user leaves for good, with a
    chance of their own that is drawn from Beta(a, b)."""

    r: float
    alpha: float
    a: float
    b: float

    @classmethod
    def fit(cls, pasts: Pasts) -> "BetaGeometricNBD":
        def log_likelihood(*parameters: float) -> Users:
            return np.logaddexp(*cls(*parameters)._stayed_and_left(pasts))

        return cls(*_likeliest(log_likelihood, [1.0, _mean_gap(pasts), 1.0, 5.0]))

    def _stayed_and_left(self, pasts: Pasts) -> tuple[Users, Users]:
        """The log density of each past, jointly with the user's having stayed, and having left."""
        repeats, prior = pasts.repeats, special.betaln(self.a, self.b)
        stayed = special.betaln(self.a, self.b + repeats) - prior
        left = special.betaln(self.a + 1, self.b + np.maximum(repeats - 1, 0)) - prior
        return (
            stayed + _log_gamma_poisson(self.r, self.alpha, repeats, pasts.age),
            np.where(
                repeats > 0, left + _log_gamma_poisson(self.r, self.alpha, repeats, pasts.last), -np.inf
            ),
        )

    def forecast(self, pasts: Pasts, horizon: float, ends: tuple[float, float]) -> CountForecast:
        distinct, user = np.unique(np.column_stack(pasts), axis=0, return_inverse=True)
        rng = np.random.default_rng(0)
        parts = np.array_split(distinct, len(distinct) // USERS_AT_ONCE + 1)
        return CountForecast(
            *np.hstack([self._forecast(Pasts(*p.T), horizon, ends, rng) for p in parts])[:, user]
        )

    def _forecast(
        self, pasts: Pasts, horizon: float, ends: tuple[float, float], rng: np.random.Generator
    ) -> Float[np.ndarray, "3 users"]:
        stayed, left = self._stayed_and_left(pasts)
        alive = special.expit(stayed - left)
        shape, scale = self.r + pasts.repeats[:, None], horizon / (self.alpha + pasts.age[:, None])
        # The mean has a closed form in ₂F₁, which overflows for busy users. So the chance of leaving is
        # integrated out over its quantiles.
        counts, row = np.unique(pasts.repeats, return_inverse=True)
        quantiles = special.betaincinv(self.a, self.b + counts[:, None], (np.arange(NODES) + 0.5) / NODES)
        leaves = quantiles.clip(1e-12, 1)[row]
        mean = alive * (-np.expm1(-shape * np.log1p(leaves * scale)) / leaves).mean(1)

        size = len(alive), DRAWS
        events = np.minimum(
            rng.poisson(rng.gamma(shape, scale, size)), rng.geometric(leaves[:, np.arange(DRAWS) % NODES])
        )
        events *= rng.random(size) < alive[:, None]
        return np.vstack([mean, np.quantile(events, ends, 1, method="inverted_cdf")])
