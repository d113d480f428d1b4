"""The factor that all users' rates share on each date: the time of year, the trend, and closed days."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

DAYS_PER_YEAR = 365.25
YEARLY_KNOTS = 26
FEWEST_DAYS_FOR_A_YEAR = 420  # only weeks that come twice can tell the time of year from a trend
DRIFT_KNOTS = 32  # they count back from the last day, and a short log leaves the earlier ones unused
DRIFT_DAYS = 45  # between two of them, unless the log is too long for that
LONGEST_TREND = 550  # days; a slope fades over the length of the log, or over this if that is longer
CLOSED_FACTOR = 0.003  # not 0, so that an event on a closed day is unusual but possible
# Beyond so many years before the log and after it, the factor is 1.
YEARS_BEFORE = 2
YEARS_AFTER = 10

Days = Int[np.ndarray, " days"]  # local, since 1970


class Basis(NamedTuple):
    """The log of the factor is linear in each of the fields of these names."""

    yearly: Float[np.ndarray, "days yearly"]
    drift: Float[np.ndarray, "days drift"]
    slope: Float[np.ndarray, " days"]


@dataclass(frozen=True)
class Season:
    """log factor = yearly(time of year) + drift(day) + slope · years. The last two are 0 on the last day.

    After the last day the drift stays at 0, and the slope fades. Before the first day both stand still.
    """

    first: int  # the first day of the training events
    last: int
    closed: tuple[int, ...] = ()
    yearly: tuple[float, ...] = (0.0,) * YEARLY_KNOTS
    drift: tuple[float, ...] = (0.0,) * DRIFT_KNOTS
    slope: float = 0.0

    @property
    def drift_days(self) -> float:
        return max(DRIFT_DAYS, (self.last - self.first) / DRIFT_KNOTS)

    @property
    def reach(self) -> tuple[int, int]:
        """The first day that has a factor, and the first day after those."""
        return self.first - int(YEARS_BEFORE * DAYS_PER_YEAR), self.last + int(YEARS_AFTER * DAYS_PER_YEAR)

    def basis(self, days: Days) -> Basis:
        span = self.last - self.first
        place_in_year = days[:, None] / DAYS_PER_YEAR * YEARLY_KNOTS
        half = YEARLY_KNOTS / 2
        yearly = _triangle((place_in_year - np.arange(YEARLY_KNOTS) + half) % YEARLY_KNOTS - half)
        if span <= FEWEST_DAYS_FOR_A_YEAR:
            yearly = np.zeros_like(yearly)

        days_back = np.clip(self.last - days, 0, span)
        drift = _triangle(days_back[:, None] / self.drift_days - np.arange(1, DRIFT_KNOTS + 1))
        fading = min(max(span, 1), LONGEST_TREND)
        days_ahead = fading * -np.expm1(-np.maximum(days - self.last, 0) / fading)
        return Basis(yearly, drift, (days_ahead - days_back) / DAYS_PER_YEAR)

    def openness(self, days: Days) -> Float[np.ndarray, " days"]:
        return np.where(np.isin(days, self.closed), CLOSED_FACTOR, 1.0)

    def factors(self, days: Days) -> Float[np.ndarray, " days"]:
        basis = self.basis(days)
        log_factors = basis.yearly @ self.yearly + basis.drift @ self.drift + basis.slope * self.slope
        first, end = self.reach
        return np.where((first <= days) & (days < end), np.exp(log_factors) * self.openness(days), 1.0)


def _triangle(distance: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.maximum(1 - np.abs(distance), 0)
