"""How much all users' rates move together, which the interval of a total must allow for.

Everyone's rate in a bin of time is multiplied by one log-normal factor of mean 1. Its logarithm is the sum
of a passing part, which is new in each bin, a lasting part, which fades from bin to bin, and an error of
the level, which stays.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.dataset import EventData
from tpp_jax.events.zones import MINUTES_A_DAY, local_minutes
from tpp_jax.models.calendar import FEWEST_DAYS, Calendar

MOST_BINS, PLAIN_BINS = 800, 100
MOST_CELLS = 2_000_000  # users × bins; beyond it, an even sample of the users stands for all
DEVIATIONS = np.append(0, np.geomspace(0.005, 2, 24))
MEMORIES = np.exp(-(0.5 ** np.arange(7)))
MODEL_ERROR = 0.03  # of a total; about what a change of seed does to one

Bins = Float[np.ndarray, " bins"]


@dataclass(frozen=True)
class Shocks:
    width: float  # of a bin
    passing: float  # a standard deviation, like the next two
    lasting: float
    level: float
    memory: float  # what one bin leaves of the lasting part

    def factors(
        self, edges: Float[np.ndarray, " edges"], draws: int, rng: np.random.Generator
    ) -> Float[np.ndarray, "draws edges-1"]:
        """Draws of the mean factor between each pair of neighbouring edges, which start at 0."""
        # A very long horizon takes wider bins, within which the passing part has averaged out.
        merged = max(1.0, edges[-1] / self.width / MOST_BINS)
        edges, kept, passing = (
            edges / (merged * self.width),
            self.memory**merged,
            self.passing / np.sqrt(merged),
        )
        lasting, noise = rng.normal(size=(2, int(edges[-1]) + 1, draws))
        for number in range(1, len(lasting)):
            lasting[number] = kept * lasting[number - 1] + np.sqrt(1 - kept**2) * lasting[number]
        logs = self.lasting * lasting + passing * noise + self.level * rng.normal(size=draws)
        factors = np.exp(logs - (self.lasting**2 + passing**2 + self.level**2) / 2).T
        reached = (
            np.cumsum(factors, 1)[:, edges.astype(int)] - (1 - edges % 1) * factors[:, edges.astype(int)]
        )
        return np.diff(reached) / np.diff(edges)

    @classmethod
    def of(cls, data: EventData, calendar: Calendar | None) -> "Shocks":
        """From a flat log less its test split, by how far each bin's total departs from what was expected."""
        index = np.flatnonzero(data.split < 2)
        start, end = data.origin[index].min(), data.fitted_until
        tick = data.clock.duration(data.config.tick)
        if data.clock.dated and end - start >= FEWEST_DAYS and tick <= 1:
            width = 1.0 if end - start <= MOST_BINS else 7 * np.ceil((end - start) / MOST_BINS / 7)
            start -= local_minutes(start, data.clock.timezone) % MINUTES_A_DAY / MINUTES_A_DAY
        else:
            width = tick * np.ceil((end - start) / PLAIN_BINS / tick) if tick else (end - start) / PLAIN_BINS
        observed, expected, dispersion = _totals(
            data, index, start, width, max(int((end - start) / width), 1)
        )
        if not expected.any():
            return cls(float(width), 0.0, 0.0, MODEL_ERROR, 0.0)
        freedom = 1.0
        if calendar is not None:
            days = start + 0.5 + np.arange(len(expected) * int(width))
            known = calendar.design(local_minutes(days, calendar.timezone) // MINUTES_A_DAY)
            known = known.reshape(len(expected), int(width), -1).mean(1)
            expected = _regressed(observed, expected, known)
            freedom = max(1 - np.linalg.matrix_rank(known) / len(known), 0.25)
        passing, lasting, memory = _likeliest(observed, expected, dispersion)
        passing, lasting = passing / freedom, lasting / freedom
        bins = np.count_nonzero(expected)
        level = (
            dispersion / expected.sum()
            + passing / bins
            + lasting * min((1 + memory) / (1 - memory) / bins, 1)
        )
        deviations = np.sqrt(np.log1p([passing, lasting, level + MODEL_ERROR**2]))
        return cls(float(width), *deviations.tolist(), memory)  # type: ignore[call-arg]


def _totals(
    data: EventData, index: Int[np.ndarray, " sequences"], start: float, width: float, bins: int
) -> tuple[Bins, Bins, float]:
    """Each bin's events; what users of the same rate, silence and age had on average; and the variance of
    a user's count over its mean."""
    users = np.unique(data.user[index])
    users = users[:: -(-len(users) * bins // MOST_CELLS)]
    index = index[np.isin(data.user[index], users)]
    row = np.searchsorted(users, data.user[index])
    column = ((data.stamps[data.sequences.event_index(index)] - start) / width + 1e-9).astype(int)
    row_of_event, counts = np.repeat(row, data.sequences.lengths(index)), np.zeros((len(users), bins + 1))
    np.add.at(counts, (row_of_event, column.clip(0, bins)), 1)
    counts, number = counts[:, :-1], np.arange(bins)

    def before(values: np.ndarray) -> np.ndarray:
        return np.pad(values, [(0, 0), (1, 0)])[:, :-1]

    events = before(np.cumsum(counts, 1))
    age = np.cumsum(events > 0, 1)
    silence = number - before(np.maximum.accumulate(number * (counts > 0), 1))
    closed = np.bincount(row, data.sequences.closed(index), len(users)) > 0
    ends = np.zeros(len(users))
    np.maximum.at(ends, row, (data.origin[index] + data.sequences.durations(index) - start) / width)
    at_risk = (
        (age > 0)
        & (number < ends[:, None] - 0.5)
        & ~(closed[:, None] & (events == events[:, -1:] + counts[:, -1:]))
    )

    age, column, counts = age[at_risk], np.nonzero(at_risk)[1], counts[at_risk]
    grades = 2 * np.log2(events[at_risk] / age) + 64, np.log2(silence[at_risk]), np.log2(age).clip(max=4)
    kind = np.ravel_multi_index(np.array(grades, int), (128, 32, 5))
    means = (np.bincount(kind, counts) / np.maximum(np.bincount(kind), 1))[kind]
    dispersion = ((counts - means) ** 2).sum() / max(means.sum(), 1e-9)
    return np.bincount(column, counts, bins), np.bincount(column, means, bins), max(float(dispersion), 0.1)


def _regressed(observed: Bins, expected: Bins, known: Float[np.ndarray, "bins columns"]) -> Bins:
    """With the effects that the model's own calendar accounts for, by a Poisson regression."""
    weights = np.zeros(known.shape[1])
    for _ in range(20):
        means = expected * np.exp(known @ weights)
        curvature = known.T * means @ known + 0.1 * np.eye(len(weights))
        weights += np.linalg.solve(curvature, known.T @ (observed - means) - 0.1 * weights).clip(-1, 1)
    return expected * np.exp(known @ weights)


def _likeliest(observed: Bins, expected: Bins, dispersion: float) -> tuple[float, float, float]:
    """The variances of the two parts and the memory, by a Kalman filter for each point of a grid."""
    passing, lasting, memory = (grid.ravel() for grid in np.meshgrid(DEVIATIONS**2, DEVIATIONS**2, MEMORIES))
    mean, variance, score = 0 * lasting, lasting, 0 * lasting
    for seen, wanted in zip(observed, expected, strict=True):
        if wanted > 0:
            error, spread = seen / wanted - 1 - mean, variance + passing + dispersion / wanted
            score = score - np.log(spread) - error**2 / spread
            mean, variance = mean + variance / spread * error, variance * (1 - variance / spread)
        mean, variance = memory * mean, memory**2 * variance + (1 - memory**2) * lasting
    best = score.argmax()
    return float(passing[best]), float(lasting[best]), float(memory[best])
