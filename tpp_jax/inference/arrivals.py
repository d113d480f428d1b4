"""The rate at which users are seen for the first time, fitted to its past and carried into the future.

    rate(t) = exposure(t) · season(t)^γ · [trend(t) · drift(t) + old(t)]

The exposure and the season are those that all users share, and γ says how closely arrivals follow that
season. `old` stands for users who were there before the log began, and are slow to show themselves. If their
rates have a Gamma distribution, it falls as a power of the time.

No one shape of trend suits every business, and a wrong one goes astray quickly. So several candidates are
fitted, and their forecasts are averaged, each weighted by its evidence: the chance of the counts under it.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import approx_fprime, least_squares
from scipy.special import softmax, xlogy

Bins = Float[np.ndarray, " bins"]
Unknowns = Float[np.ndarray, " unknowns"]  # each in standard deviations from the centre of its prior

TRENDS: dict[str, Callable[[float, Bins], Bins]] = {
    "flat": lambda slope, time: np.ones_like(time),
    "exponential": lambda slope, time: np.exp(slope * time),
    # It has the same two ends as the exponential, and stays above zero.
    "linear": lambda slope, time: np.maximum(1 - np.expm1(-slope) * time, 0.01),
}
# Standard deviations of the random walk of the log rate over the whole past, and the prior chance of each.
DRIFTS = {0.0: 0.85, 0.15: 0.05, 0.5: 0.05, 2.0: 0.05}
DRIFT_KNOTS = 12
FADING = 2.0  # a slope fades over so many times the length of the past
# The standard deviations of the priors. All but the last are of logarithms.
LEVEL_SIZE = 3.0
SLOPE_SIZE = 1.0  # over the whole past
OLD_USERS_SIZE = 2.0
OLD_GAP_SIZE = 0.7
OLD_SHAPE_SIZE = 0.7
SEASON_POWER_SIZE = 0.4
LOG_LIMIT = 30.0  # so that no trial step of a fit overflows
LARGEST_ERROR = 1.0  # of the forecast total, as a share of it


class Spans(NamedTuple):
    """Stretches of time. The unit is the fitted past, which runs from -1 to 0."""

    time: Bins  # of the middle of each
    exposure: Bins
    log_season: Bins


class Past(NamedTuple):
    spans: Spans
    counts: Bins  # of the users who were first seen in each
    log_start: float  # when the log began, which is at -1 or before
    usual_gap: float  # between a user's events


class Arrivals(NamedTuple):
    expected: Bins  # users, in each span of the future
    error: float  # the standard deviation of their sum, as a share of it
    dispersion: float  # the variance of a count over its mean, which is 1 if users arrive independently


@dataclass(frozen=True)
class Candidate:
    past: Past
    trend: str
    drift: float
    has_old_users: bool

    def expected(self, unknowns: Unknowns, spans: Spans) -> Bins:
        level, slope, season_power, old_users, old_gap, old_shape, *steps = unknowns
        past = self.past
        # In the future the slope fades, as the shared one does, and the drift stands still.
        time = np.where(spans.time > 0, -FADING * np.expm1(-spans.time.clip(min=0) / FADING), spans.time)
        walk = np.append(0, np.cumsum(steps)) * self.drift / np.sqrt(DRIFT_KNOTS)
        drift = np.interp(-time, np.linspace(0, 1, len(walk)), walk)
        rate = TRENDS[self.trend](SLOPE_SIZE * slope, time) * _exp(LEVEL_SIZE * level + drift)

        if self.has_old_users:
            shape = _exp(OLD_SHAPE_SIZE * old_shape)
            scale = shape * past.usual_gap * _exp(OLD_GAP_SIZE * old_gap) - past.log_start
            fallen = (shape + 1) * np.log((scale + spans.time) / (scale - 1))
            rate = rate + _exp(OLD_USERS_SIZE * old_users - fallen)

        mean_rate = past.counts.sum() / past.spans.exposure.sum()
        season = _exp((1 + SEASON_POWER_SIZE * season_power) * spans.log_season)
        return mean_rate * rate * season * spans.exposure


class Fit(NamedTuple):
    """A candidate at its likeliest unknowns, with Laplace's approximation around them."""

    candidate: Candidate
    unknowns: Unknowns
    precision: Float[np.ndarray, "unknowns unknowns"]
    log_evidence: float

    @classmethod
    def of(cls, candidate: Candidate, dispersion: float) -> "Fit":
        counts = candidate.past.counts

        def residuals(unknowns: Unknowns) -> Float[np.ndarray, " residuals"]:
            """Half the sum of their squares is minus the log posterior, up to a constant."""
            means = candidate.expected(unknowns, candidate.past.spans) + 1e-9
            deviances = 2 * (xlogy(counts, counts / means) - counts + means).clip(min=0)
            return np.append(np.sign(counts - means) * np.sqrt(deviances / dispersion), unknowns)

        start = np.zeros(6 + (DRIFT_KNOTS if candidate.drift else 0))
        found = least_squares(residuals, start, ftol=1e-4)
        precision = found.jac.T @ found.jac
        return cls(candidate, found.x, precision, -found.cost - np.linalg.slogdet(precision)[1] / 2)

    def variance_of_total(self, future: Spans) -> float:
        def total(unknowns: Unknowns) -> float:
            return self.candidate.expected(unknowns, future).sum()

        slopes = approx_fprime(self.unknowns, total, 1e-6)
        # The mean of a random walk over some time has a third of the variance of its end.
        from_drift = total(self.unknowns) ** 2 * self.candidate.drift**2 * future.time[-1] / 3
        return float(slopes @ np.linalg.solve(self.precision, slopes) + from_drift)


def forecast_arrivals(past: Past, future: Spans) -> Arrivals:
    if not past.counts.any():  # The users are a fixed set.
        return Arrivals(np.zeros(len(future.time)), error=0.0, dispersion=1.0)
    dispersion = _dispersion(past)
    choices = itertools.product(TRENDS, DRIFTS, (False, True))
    fits = [Fit.of(Candidate(past, *choice), dispersion) for choice in choices]
    weights = softmax([fit.log_evidence + np.log(DRIFTS[fit.candidate.drift]) for fit in fits])

    forecasts = [fit.candidate.expected(fit.unknowns, future) for fit in fits]
    expected = weights @ forecasts
    disagreements = (np.sum(forecasts, 1) - expected.sum()) ** 2
    variance = weights @ (disagreements + [fit.variance_of_total(future) for fit in fits])
    return Arrivals(expected, min(np.sqrt(variance) / expected.sum(), LARGEST_ERROR), dispersion)


def _dispersion(past: Past) -> float:
    """It comes from how neighbouring spans share their counts, on which a slow trend has no bearing."""
    counts, exposure = past.counts, past.spans.exposure
    together = counts[:-1] + counts[1:]
    share = exposure[:-1] / (exposure[:-1] + exposure[1:])
    variances = together * share * (1 - share)
    squares = (counts[:-1] - together * share)[together > 0] ** 2 / variances[together > 0]
    return max(float(squares.mean()), 1.0) if len(squares) else 1.0


def _exp(value: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.exp(np.minimum(value, LOG_LIMIT))
