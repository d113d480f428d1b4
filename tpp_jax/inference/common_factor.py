"""The common factor by which all users' rates move together. The interval of a total must allow for it.

In each bin of time, everyone's rate is multiplied by one log-normal factor of mean 1. Its logarithm is the
sum of three parts: white noise (`passing`), an AR(1) process (`lasting`) and a constant error (`level`).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.dataset import EventData
from tpp_jax.events.zones import MINUTES_A_DAY, local_minutes
from tpp_jax.models.calendar import FEWEST_DAYS, Calendar

MOST_BINS = 800
UNDATED_BINS = 100  # for a log whose bins cannot be days or weeks
MOST_CELLS = 2_000_000  # users × bins; beyond it, an evenly spaced sample of the users stands for all
MODEL_ERROR = 0.03  # of a total; about what a change of seed does to one
DEVIATIONS = np.append(0, np.geomspace(0.005, 2, 24))  # the grid of standard deviations
MEMORIES = np.exp(-(0.5 ** np.arange(7)))  # the grid of autocorrelations, which last 1 to 64 bins
RIDGE = 0.1  # the penalty on the weights of the calendar's regression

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
        variance = self.lasting**2 + passing**2 + self.level**2
        factors = np.exp(log_factors - variance / 2).T

        bin_of_edge = edges.astype(int)
        integrals = np.cumsum(factors, 1)[:, bin_of_edge] - (1 - edges % 1) * factors[:, bin_of_edge]
        return np.diff(integrals) / np.diff(edges)

    @classmethod
    def of(cls, data: EventData, calendar: Calendar | None) -> "CommonFactor":
        """Estimate it from how far each bin's total departs from expectation. The test split is not read."""
        index = np.flatnonzero(data.split < 2)
        start, width = _bins(data, index)
        bins = max(int((data.fitted_until - start) / width), 1)
        totals = _totals(data, index, start, width, bins)
        if not totals.expected.any():
            return cls(width, passing=0.0, lasting=0.0, level=MODEL_ERROR, memory=0.0)

        free_share = 1.0  # of the degrees of freedom; the regression's fit hides the rest of the variance
        if calendar is not None:
            noons = start + 0.5 + np.arange(bins * int(width))
            by_day = calendar.design(local_minutes(noons, calendar.timezone) // MINUTES_A_DAY)
            design = by_day.reshape(bins, int(width), -1).mean(1)
            totals = totals._replace(expected=_with_calendar(totals, design))
            free_share = max(1 - np.linalg.matrix_rank(design) / bins, 0.25)
        passing, lasting, memory = _likeliest(totals)
        passing, lasting = passing / free_share, lasting / free_share

        # The level is a mean over the bins, so each source of variance leaves an error in it.
        used = np.count_nonzero(totals.expected)
        level = totals.dispersion / totals.expected.sum() + passing / used
        level += lasting * min((1 + memory) / (1 - memory) / used, 1)
        return cls(width, _log_sd(passing), _log_sd(lasting), _log_sd(level + MODEL_ERROR**2), memory)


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


def _totals(
    data: EventData, index: Int[np.ndarray, " sequences"], start: float, width: float, bins: int
) -> _Totals:
    users = np.unique(data.user[index])
    users = users[:: int(np.ceil(len(users) * bins / MOST_CELLS))]
    index = index[np.isin(data.user[index], users)]
    row = np.searchsorted(users, data.user[index])

    # Events by user and bin. An extra column takes those after the last whole bin, and is dropped.
    column = ((data.stamps[data.sequences.event_index(index)] - start) / width + 1e-9).astype(int)
    counts = np.zeros((len(users), bins + 1))
    np.add.at(counts, (np.repeat(row, data.sequences.lengths(index)), column.clip(0, bins)), 1)
    counts = counts[:, :-1]

    # What is known of each user as each bin opens. Age and silence are in bins.
    number = np.arange(bins)
    events = np.cumsum(counts, 1) - counts
    age = np.cumsum(events > 0, 1)
    latest = np.maximum.accumulate(np.where(counts > 0, number, 0), 1)
    silence = number - np.pad(latest[:, :-1], [(0, 0), (1, 0)])

    # A user counts from their first event until they are no longer observed, or have had a final mark.
    ends = np.zeros(len(users))
    np.maximum.at(ends, row, (data.origin[index] + data.sequences.durations(index) - start) / width)
    has_final_mark = np.bincount(row, data.sequences.closed(index), len(users)) > 0
    has_left = has_final_mark[:, None] & (events == counts.sum(1, keepdims=True))
    at_risk = (age > 0) & (number < ends[:, None] - 0.5) & ~has_left
    events, age, silence, counts = (cells[at_risk] for cells in (events, age, silence, counts))

    # A cell expects the mean count of all cells with about the same rate, silence and age, on log scales.
    grades = 2 * np.log2(events / age) + 64, np.log2(silence), np.log2(age).clip(max=4)
    kind = np.ravel_multi_index(np.array(grades, int), (128, 32, 5))
    means = (np.bincount(kind, counts) / np.maximum(np.bincount(kind), 1))[kind]
    dispersion = float(((counts - means) ** 2).sum() / max(means.sum(), 1e-9))
    _, bin_of_cell = np.nonzero(at_risk)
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
