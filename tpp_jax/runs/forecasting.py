"""From simulated futures to forecasts of counts and amounts, for each user and summed over users.

A mean comes from all the events of a path, each with its weight. An interval comes from the events that
happen, which make an ordinary future. Unless events were forced, all of them happen and all weights are 1.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import coo_array, csr_array

from tpp_jax.errors import warn
from tpp_jax.events import hashing
from tpp_jax.events.segments import run_starts
from tpp_jax.process.sampling import Weights
from tpp_jax.runs.futures import BLOCK_EVENTS, Estimate, Simulation, UserFutures, next_events

TOTAL_OUTCOMES = 400  # The interval of a total rests on at least this many sums over users,
FACTOR_DRAWS = 2000  # and this many draws of the common factor.

Edges = Float[np.ndarray, " periods+1"]  # where the periods of a horizon meet, as waits from now
Quantiles = tuple[float, float]  # the ends of an interval, such as (0.05, 0.95)
Factors = Float[np.ndarray, "draws periods"]
PerRow = Float[np.ndarray, " rows"]


class Summary(NamedTuple):
    """The forecast of a count, or of a sum of amounts, for each row of a table."""

    mean: PerRow
    standard_error: PerRow  # of that mean, due to sampling
    low: PerRow
    high: PerRow


class Forecast(NamedTuple):
    period: Int[np.ndarray, " rows"]
    mark: Int[np.ndarray, " rows"] | None  # None if each row counts all marks
    event_prob: PerRow
    summaries: dict[str, Summary]  # of the "count", and of the "amount" if there is one


def _quantities(simulation: Simulation, by_mark: bool) -> list[str]:
    model = simulation.snapshot.run.model
    # A basket's amount is not split among its marks.
    has_amounts = model.has_amounts and not (by_mark and model.has_baskets)
    return ["count", "amount"] if has_amounts else ["count"]


class Cells:
    """The futures of a block of users, in a cell for each user and period, and perhaps for each mark.

    Every user and period has a cell, but a mark has one only if it was sampled. Without `by_mark`, a basket
    counts once.
    """

    def __init__(
        self, simulation: Simulation, futures: UserFutures, edges: Edges, by_mark: bool = False
    ) -> None:
        self.simulation = simulation
        self.futures = futures
        self.by_mark = by_mark
        self.is_whole_horizon = len(edges) == 2 and not by_mark
        self.events = events = futures.events if by_mark else futures.events.one_for_each_basket()
        ones = np.ones(len(events.path))
        self.weights = events.weights or Weights(ones, ones > 0, events.amount)

        marks = simulation.snapshot.run.model.num_marks if by_mark else 1
        shape = len(futures.block.users), len(edges) - 1, marks
        user, self.sample = np.divmod(events.path, futures.samples)
        period = np.searchsorted(edges[1:-1], events.wait, side="right")
        code = np.ravel_multi_index((user, period, events.mark if by_mark else 0), shape)
        codes = np.unique(code) if by_mark else np.arange(math.prod(shape))
        self.cell = np.searchsorted(codes, code)
        self.user, self.period, self.mark = np.unravel_index(codes, shape)

    def estimate(self, quantity: str, factors: Float[np.ndarray, " events"] | float = 1.0) -> Estimate:
        values = self.weights.weight.astype(np.float64) * factors
        if quantity == "amount":
            values *= self.weights.mean_amount
        return self.futures.estimate(self.user, self.cell, self.events.path, values)

    def outcomes(self, quantity: str) -> coo_array:
        """The sum in each cell and ordinary future. It is sparse, because most futures lack most marks."""
        happens = self.weights.happens
        amount = self.events.amount if quantity == "amount" else None
        values = np.ones(happens.sum()) if amount is None else amount[happens]
        shape = len(self.user), self.futures.samples
        return coo_array((values, (self.cell[happens], self.sample[happens])), shape)

    def event_prob(self) -> PerRow:
        """The chance of at least one event in each cell."""
        simulation = self.simulation
        if self.is_whole_horizon and not simulation.is_forced:
            users = self.futures.block.users
            predictions = next_events(simulation.snapshot, users, simulation.horizon, simulation.seed)
            return np.concatenate([event.event_prob for _, event in predictions])
        # It is the mean weight of a path's first event in the cell. The very first event of a forced path
        # has the exact chance as its weight.
        order = np.argsort(self.cell, kind="stable")
        first = order[run_starts(self.cell[order], self.sample[order])]
        sums = np.bincount(self.cell[first], self.weights.weight[first], len(self.user))
        return np.minimum(sums / self.futures.samples, 1)

    def summaries(self, quantiles: Quantiles) -> dict[str, Summary]:
        summaries = {}
        for quantity in _quantities(self.simulation, self.by_mark):
            mean, variance = self.estimate(quantity)
            low, high = row_quantiles(self.outcomes(quantity).tocsr(), quantiles)
            summaries[quantity] = Summary(mean, np.sqrt(variance), low, high)
        return summaries

    def forecast(self, quantiles: Quantiles) -> Forecast:
        mark = self.mark if self.by_mark else None
        return Forecast(self.period, mark, self.event_prob(), self.summaries(quantiles))


def row_quantiles(matrix: csr_array, quantiles: Quantiles) -> list[PerRow]:
    """Each quantile is one of its row's values, as with NumPy's `inverted_cdf`."""
    rows, samples = matrix.shape
    offsets, values = matrix.indptr, matrix.data
    stored = np.diff(offsets)
    row = np.repeat(np.arange(rows), stored)
    ascending = values[np.lexsort((values, row))]
    # In ascending order a row has its negative values, then the zeros that are not stored, then the rest.
    negative = np.bincount(row[values < 0], minlength=rows)
    zeros = samples - stored

    def quantile(level: float) -> PerRow:
        rank = max(math.ceil(round(level * samples, 6)), 1) - 1
        is_stored = (rank < negative) | (rank >= negative + zeros)
        position = offsets[:-1] + np.where(rank < negative, rank, rank - zeros)
        found = np.zeros(rows)
        found[is_stored] = ascending[position[is_stored]]
        return found

    return [quantile(level) for level in quantiles]


class Total:
    """A count or an amount, summed over users, for each row of a table."""

    def __init__(self, rows: int, outcomes: int) -> None:
        self.mean = np.zeros(rows)
        self.variance = np.zeros(rows)  # of the mean; users are sampled independently, so theirs add up
        self.outcomes = csr_array((rows, outcomes))

    def __add__(self, other: "Total") -> "Total":
        both = Total(*self.outcomes.shape)
        both.mean, both.variance = self.mean + other.mean, self.variance + other.variance
        both.outcomes = self.outcomes + other.outcomes
        return both

    def draws(
        self, rows: Int[np.ndarray, " chosen"], factors: Float[np.ndarray, "draws chosen"]
    ) -> Float[np.ndarray, "chosen draws"]:
        """Some rows' outcomes, repeated until there is one for each draw of the common factor, times that."""
        outcomes = self.outcomes[rows].toarray()
        return np.tile(outcomes, len(factors) // outcomes.shape[1]) * factors.T

    def summary(
        self,
        rows: Int[np.ndarray, " chosen"],
        period: Int[np.ndarray, " chosen"],
        factors: Factors,
        quantiles: Quantiles,
    ) -> Summary:
        """The interval of each of some rows allows for the common factor of its period."""
        chunks = np.array_split(np.arange(len(rows)), len(rows) * len(factors) // BLOCK_EVENTS + 1)
        ends = [
            np.quantile(self.draws(rows[chunk], factors[:, period[chunk]]), quantiles, 1) for chunk in chunks
        ]
        low, high = np.hstack(ends)
        return Summary(self.mean[rows], np.sqrt(self.variance[rows]), low, high)


class Totals:
    """Sums over users, in a row for each period, and perhaps for each mark. They grow a block at a time."""

    def __init__(self, simulation: Simulation, edges: Edges, by_mark: bool = False) -> None:
        self.by_mark = by_mark
        self.shape = len(edges) - 1, simulation.snapshot.run.model.num_marks if by_mark else 1
        self.rows = math.prod(self.shape)
        self.no_event_prob = np.ones(self.rows)
        self.sums = {
            quantity: Total(self.rows, _total_outcomes(simulation))
            for quantity in _quantities(simulation, by_mark)
        }

    def add(self, cells: Cells) -> None:
        self.add_sums(cells)
        np.multiply.at(self.no_event_prob, self.row_of(cells), 1 - cells.event_prob())

    def add_sums(self, cells: Cells) -> None:
        row = self.row_of(cells)
        for quantity, total in self.sums.items():
            mean, variance = cells.estimate(quantity)
            np.add.at(total.mean, row, mean)
            np.add.at(total.variance, row, variance)
            total.outcomes += self._summed_over_users(cells, cells.outcomes(quantity), total.outcomes.shape)

    def _summed_over_users(self, cells: Cells, outcomes: coo_array, shape: tuple[int, int]) -> csr_array:
        """Users are independent, so any one future of each gives a total, and a future can serve in several.

        In each round, every user's samples are rotated by a number of their own.
        """
        samples = cells.futures.samples
        rounds = np.arange(shape[1] // samples)[:, None]
        rotations = (hashing.combined(rounds, cells.futures.keys) % np.uint64(samples)).astype(int)
        column = rounds * samples + (outcomes.col + rotations[:, cells.user[outcomes.row]]) % samples
        values, row = np.broadcast_arrays(outcomes.data, self.row_of(cells)[outcomes.row], column)[:2]
        return csr_array((values.ravel(), (row.ravel(), column.ravel())), shape)

    def row_of(self, cells: Cells) -> Int[np.ndarray, " cells"]:
        return np.ravel_multi_index((cells.period, cells.mark), self.shape)

    def forecast(self, rows: Int[np.ndarray, " chosen"], factors: Factors, quantiles: Quantiles) -> Forecast:
        period, mark = np.unravel_index(rows, self.shape)
        summaries = {
            name: total.summary(rows, period, factors, quantiles) for name, total in self.sums.items()
        }
        return Forecast(period, mark if self.by_mark else None, 1 - self.no_event_prob[rows], summaries)


def _total_outcomes(simulation: Simulation) -> int:
    samples = simulation.samples_for_means
    return samples * math.ceil(TOTAL_OUTCOMES / samples)


def common_factors(simulation: Simulation, edges: Edges) -> Factors:
    """Draws of the factor that multiplies everyone's rate in each period. Every outcome gets as many."""
    outcomes = _total_outcomes(simulation)
    draws = outcomes * math.ceil(FACTOR_DRAWS / outcomes)
    law = simulation.snapshot.run.common_factor
    if law is None:
        warn(
            "This run has no measure of what its users share, so a total's interval treats them as "
            "independent, and is too narrow. Train again on a flat log for one."
        )
        return np.ones((draws, len(edges) - 1))
    return law.factors(edges, draws, np.random.default_rng([simulation.seed, 1]))
