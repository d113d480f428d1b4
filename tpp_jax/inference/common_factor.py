"""The common factor by which all users' rates move together. The interval of a total must allow for it.

In each bin of time, everyone's rate is multiplied by one log-normal factor of mean 1. Its logarithm is the
sum of four parts: white noise (`passing`), an AR(1) process (`lasting`), a constant error (`level`) and a
random walk (`drift`). It stands for what the model does not know, so it leaves out the model's `Season`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.dataset import EventData
from tpp_jax.events.zones import MINUTES_A_DAY, local_minutes
from tpp_jax.models.calendar import FEWEST_DAYS, Calendar
from tpp_jax.models.season import DAYS_PER_YEAR, YEARLY_KNOTS, Season

MOST_BINS = 800
UNDATED_BINS = 100  # for a log whose bins cannot be days or weeks
MOST_CELLS = 2_000_000  # users × bins; beyond it, an evenly spaced sample of the users stands for all
MODEL_ERROR = 0.03  # of a total; about what a change of seed does to one
DEVIATIONS = np.append(0, np.geomspace(0.005, 2, 24))  # the grid of standard deviations
MEMORIES = np.exp(-(0.5 ** np.arange(7)))  # the grid of autocorrelations, which last 1 to 64 bins
RIDGE = 0.1  # the penalty on the weights of the calendar's regression
LEAST_DRIFT = 0.03  # in a year, of the log level; a level that has been steady may yet move
SLOPE_ERROR = 1 / 3  # as a share of the slope, which may fade sooner or later than the model expects
SEASON_ERROR = 1 / 3  # as a share of the time of year's own swing, by which one year differs from another
MOST_DRIFT = 0.5  # in a year
SEASONS_A_YEAR = 4
OLDEST = 16  # bins; without a season, greater ages count as one, or ageing would explain a trend away

Bins = Float[np.ndarray, " bins"]


class _Totals(NamedTuple):
    observed: Bins  # events
    expected: Bins  # what users of the same rate, silence and age had on average
    dispersion: float  # the variance of a user's count over its mean


@dataclass(frozen=True)
class CommonFactor:
    """The law of the common factor. Run folders store these fields by name."""

    width: float  # of a bin
    passing: float  # a standard deviation, like the next two
    lasting: float
    level: float
    memory: float  # the autocorrelation of the lasting part from one bin to the next
    drift: float = 0.0  # the standard deviation of the random walk's step from one bin to the next

    def factors(
        self, edges: Float[np.ndarray, " edges"], draws: int, rng: np.random.Generator
    ) -> Float[np.ndarray, "draws edges-1"]:
        """Draws of the mean factor between each pair of neighbouring edges, which start at 0."""
        # A very long horizon takes wider bins, within which the passing part has partly averaged out.
        merged = max(1.0, edges[-1] / self.width / MOST_BINS)
        edges = edges / (merged * self.width)
        memory = self.memory**merged
        passing = self.passing / np.sqrt(merged)

        slow, noise = rng.normal(size=(2, int(edges[-1]) + 1, draws))
        for number in range(1, len(slow)):
            slow[number] = memory * slow[number - 1] + np.sqrt(1 - memory**2) * slow[number]
        log_factors = self.lasting * slow + passing * noise + self.level * rng.normal(size=draws)
        step = self.drift * np.sqrt(merged)
        log_factors += step * rng.normal(size=slow.shape).cumsum(0)
        variance = self.lasting**2 + passing**2 + self.level**2 + step**2 * np.arange(1, len(slow) + 1)
        factors = np.exp(log_factors.T - variance / 2)

        bin_of_edge = edges.astype(int)
        integrals = np.cumsum(factors, 1)[:, bin_of_edge] - (1 - edges % 1) * factors[:, bin_of_edge]
        return np.diff(integrals) / np.diff(edges)

    @classmethod
    def of(cls, data: EventData, calendar: Calendar | None) -> "CommonFactor":
        """Estimate it from how far each bin's total departs from expectation. The test split is not read."""
        index = np.flatnonzero(data.split < 2)
        start, width = _bins(data, index)
        bins = max(int((data.fitted_until - start) / width), 1)
        totals = _totals(data, index, start, width, np.ones(bins), OLDEST)
        without_season = cls._fitted(totals, start, width, calendar)
        if calendar is None or (season := calendar.season) is None:
            return without_season

        exposure = season.factors(_days_in_bins(start, width, bins, calendar)).reshape(bins, -1).mean(1)
        totals = _totals(data, index, start, width, exposure / exposure.mean(), oldest=bins)
        # Early in a log everyone looks new, so what is expected of them is too rough to judge by.
        totals.observed[: bins // 4] = totals.expected[: bins // 4] = 0
        with_season = cls._fitted(totals, start, width, calendar)
        # Totals need not follow the season. For monthly payments it only shortens the gaps of February.
        measured = min(with_season, without_season, key=lambda law: law.passing**2 + law.lasting**2)
        return measured._with_doubt_about(season)

    @classmethod
    def _fitted(
        cls, totals: _Totals, start: float, width: float, calendar: Calendar | None
    ) -> "CommonFactor":
        bins = len(totals.expected)
        if not totals.expected.any():
            return cls(width, passing=0.0, lasting=0.0, level=MODEL_ERROR, memory=0.0)

        used = np.count_nonzero(totals.expected)
        free_share = 1.0  # of the degrees of freedom; the regression's fit hides the rest of the variance
        if calendar is not None:
            by_day = calendar.design(_days_in_bins(start, width, bins, calendar))
            design = by_day.reshape(bins, -1, by_day.shape[1]).mean(1)
            totals = totals._replace(expected=_with_calendar(totals, design))
            free_share = max(1 - np.linalg.matrix_rank(design) / used, 0.25)
        passing, lasting, memory = _likeliest(totals)
        passing, lasting = passing / free_share, lasting / free_share

        # The level is a mean over the bins, so each source of variance leaves an error in it.
        level = totals.dispersion / totals.expected.sum() + passing / used
        level += lasting * min((1 + memory) / (1 - memory) / used, 1)
        return cls(width, _log_sd(passing), _log_sd(lasting), _log_sd(level + MODEL_ERROR**2), memory)

    def _with_doubt_about(self, season: Season) -> "CommonFactor":
        """Add what the training log cannot show: that the season and trend may not go on as fitted."""
        days = season.last - season.first
        knots = max(int(np.ceil(days / season.drift_days)), 1)
        steps = np.diff(season.drift[:knots], prepend=0)
        wandering = np.mean(steps**2) * DAYS_PER_YEAR / season.drift_days
        variance_in_a_year = LEAST_DRIFT**2 + wandering + (SLOPE_ERROR * season.slope) ** 2

        years = days / DAYS_PER_YEAR
        # If the level moves at all, each season that the log has not seen may move it as much again.
        variance_in_a_year += SEASONS_A_YEAR * max(1 - years, 0) * self.lasting**2
        drift = min(np.sqrt(variance_in_a_year), MOST_DRIFT) * np.sqrt(self.width / DAYS_PER_YEAR)

        # The time of year is a mean over n years. So of what lasts as long as the space between its knots, it
        # has absorbed an nth. That is missing from the measure, and comes back as an error in later years.
        lasts = self.width * (1 + self.memory) / (1 - self.memory)
        absorbed = min(lasts * YEARLY_KNOTS / DAYS_PER_YEAR, 1) / years if any(season.yearly) else 0.0
        lasting = self.lasting * np.sqrt((1 + absorbed) / (1 - absorbed))
        # One year's season also differs from another's as a whole, unless the totals have kept to it closely.
        between_years = min(SEASON_ERROR * np.std(season.yearly), self.lasting)
        level = np.sqrt(self.level**2 + between_years**2 / max(years, 1))
        return replace(self, lasting=float(lasting), level=float(level), drift=float(drift))


def _log_sd(variance: float) -> float:
    """The standard deviation of the log of a log-normal variable that has mean 1 and this variance."""
    return float(np.sqrt(np.log1p(variance)))


def _bins(data: EventData, index: Int[np.ndarray, " sequences"]) -> tuple[float, float]:
    """Where the bins start, and their width: local days or weeks if possible, and otherwise whole ticks."""
    start = data.origin[index].min()
    span = data.fitted_until - start
    tick = data.clock.duration(data.config.tick)
    if data.clock.dated and span >= FEWEST_DAYS and tick <= 1:
        midnight = start - local_minutes(start, data.clock.timezone) % MINUTES_A_DAY / MINUTES_A_DAY
        return midnight, 1.0 if span <= MOST_BINS else float(7 * np.ceil(span / MOST_BINS / 7))
    return start, float(tick * np.ceil(span / UNDATED_BINS / tick) if tick else span / UNDATED_BINS)


def _days_in_bins(start: float, width: float, bins: int, calendar: Calendar) -> Int[np.ndarray, " days"]:
    """The local days of each bin in turn. A bin that is shorter than a day has the one that it lies in."""
    parts = max(int(width), 1)
    middles = start + (np.arange(bins * parts) + 0.5) * width / parts
    return local_minutes(middles, calendar.timezone) // MINUTES_A_DAY


def _totals(
    data: EventData,
    index: Int[np.ndarray, " sequences"],
    start: float,
    width: float,
    exposure: Bins,
    oldest: int,
) -> _Totals:
    """`exposure` is the factor by which the model expects each bin to differ from the mean one."""
    bins = len(exposure)
    users = np.unique(data.user[index])
    users = users[:: int(np.ceil(len(users) * bins / MOST_CELLS))]
    index = index[np.isin(data.user[index], users)]
    row = np.searchsorted(users, data.user[index])

    # Events by user and bin. An extra column takes those after the last whole bin, and is dropped.
    column = ((data.stamps[data.sequences.event_index(index)] - start) / width + 1e-9).astype(int)
    counts = np.zeros((len(users), bins + 1))
    np.add.at(counts, (np.repeat(row, data.sequences.lengths(index)), column.clip(0, bins)), 1)
    counts = counts[:, :-1]

    # What is known of each user as each bin opens. Age and silence are in bins of mean exposure.
    number = np.arange(bins)
    events = np.cumsum(counts, 1) - counts
    age = np.cumsum((events > 0) * np.roll(exposure, 1), 1)
    latest = np.maximum.accumulate(np.where(counts > 0, number, 0), 1)
    elapsed = np.cumsum(exposure) - exposure
    silence = elapsed - elapsed[np.pad(latest[:, :-1], [(0, 0), (1, 0)])]

    # A user counts from their first event until they are no longer observed, or have had a final mark.
    ends = np.zeros(len(users))
    np.maximum.at(ends, row, (data.origin[index] + data.sequences.durations(index) - start) / width)
    has_final_mark = np.bincount(row, data.sequences.closed(index), len(users)) > 0
    has_left = has_final_mark[:, None] & (events == counts.sum(1, keepdims=True))
    at_risk = (age > 0) & (number < ends[:, None] - 0.5) & ~has_left
    events, age, silence, counts = (cells[at_risk] for cells in (events, age, silence, counts))
    age, silence = age.clip(min=1), silence.clip(min=1)
    _, bin_of_cell = np.nonzero(at_risk)

    # A cell expects the mean count of all cells with about the same rate, silence and age, on log scales.
    grades = 2 * np.log2(events / age) + 64, np.log2(silence), np.log2(age.clip(max=oldest))
    kind = np.ravel_multi_index(np.array(grades, int), (128, 32, 32))
    rates = np.bincount(kind, counts)[kind] / np.bincount(kind, exposure[bin_of_cell])[kind]
    means = rates * exposure[bin_of_cell]
    dispersion = float(((counts - means) ** 2).sum() / max(means.sum(), 1e-9))
    return _Totals(
        np.bincount(bin_of_cell, counts, bins), np.bincount(bin_of_cell, means, bins), max(dispersion, 0.1)
    )


def _with_calendar(totals: _Totals, design: Float[np.ndarray, "bins columns"]) -> Bins:
    """The expected totals with the effects that the model's calendar explains, by a Poisson regression."""
    weights = np.zeros(design.shape[1])
    for _ in range(20):  # Newton's method, with limited steps
        means = totals.expected * np.exp(design @ weights)
        gradient = design.T @ (totals.observed - means) - RIDGE * weights
        curvature = design.T * means @ design + RIDGE * np.eye(len(weights))
        weights += np.linalg.solve(curvature, gradient).clip(-1, 1)
    return totals.expected * np.exp(design @ weights)


def _likeliest(totals: _Totals) -> tuple[float, float, float]:
    """The passing and lasting variances and the memory, by a Kalman filter at each point of a grid."""
    passing, lasting, memory = (grid.ravel() for grid in np.meshgrid(DEVIATIONS**2, DEVIATIONS**2, MEMORIES))
    mean, variance = np.zeros_like(lasting), lasting  # of the lasting part
    score = np.zeros_like(lasting)  # twice the log-likelihood, up to a constant
    for observed, expected in zip(totals.observed, totals.expected, strict=True):
        if expected > 0:
            error = observed / expected - 1 - mean
            error_variance = variance + passing + totals.dispersion / expected
            score = score - np.log(error_variance) - error**2 / error_variance
            gain = variance / error_variance
            mean, variance = mean + gain * error, variance * (1 - gain)
        mean, variance = memory * mean, memory**2 * variance + (1 - memory**2) * lasting
    best = score.argmax()
    return float(passing[best]), float(lasting[best]), float(memory[best])
