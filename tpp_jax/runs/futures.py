"""Simulated futures of a snapshot's users, and summaries of them over samples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from tpp_jax.errors import require_whole, warn
from tpp_jax.inference.sampling import Events
from tpp_jax.inference.simulation import simulate
from tpp_jax.process.forbidding import Query
from tpp_jax.process.sampling import Marks
from tpp_jax.runs.snapshots import Block, Snapshot, Users

MAX_SAMPLES = 100_000  # of each user
BLOCK_EVENTS = 2**20  # About this many simulated events are held at once.
FACTOR_DRAWS = 2000  # The interval of a total rests on at least this many draws of the common factor.

Edges = Float[np.ndarray, " periods+1"]  # where the periods of a horizon meet, as waits from now
Quantiles = tuple[float, float]  # the ends of an interval, such as (0.05, 0.95)
Factors = Float[np.ndarray, "draws periods"]


@dataclass(frozen=True)
class Simulation:
    """`samples` futures of each user of a snapshot, over a horizon."""

    snapshot: Snapshot
    horizon: Any
    samples: int
    seed: int

    def __post_init__(self) -> None:
        require_whole("samples", self.samples, 1, MAX_SAMPLES)
        require_whole("seed", self.seed, 0)

    def futures(
        self, users: Users, *, until: Marks = (), query: Query | None = None, rows_per_user: int = 1
    ) -> Iterator[tuple[Block, Events]]:
        """The simulated events, a block of users at a time. Path `u * samples + s` is of the block's user u.

        Args:
            until: A future ends at one of these marks, as it does at a final mark.
            query: Its marks are forbidden, and the events carry their risk.
            rows_per_user: How many rows the caller makes for a user. They count towards the size of a block.
        """
        snapshot = self.snapshot
        segments = snapshot.segments(self.horizon)
        final_marks = snapshot.run.model.final_marks + until
        rng = np.random.default_rng(self.seed)
        sizes = self.samples * path_sizes(snapshot, self.horizon)[users] + rows_per_user - 1
        for block in snapshot.blocks(users, sizes / BLOCK_EVENTS):
            events = simulate(snapshot.run, block.histories, segments, self.samples, rng, final_marks, query)
            yield block, events

    def common_factors(self, edges: Edges) -> Factors:
        """Draws of the factor that multiplies everyone's rate in each period. Every sample gets as many."""
        draws = self.samples * math.ceil(FACTOR_DRAWS / self.samples)
        law = self.snapshot.run.common_factor
        if law is None:
            warn(
                "This run has no measure of what its users share, so a total's interval treats them as "
                "independent, and is too narrow. Train again on a flat log for one."
            )
            return np.ones((draws, len(edges) - 1))
        return law.factors(edges, draws, np.random.default_rng([self.seed, 1]))


def path_sizes(snapshot: Snapshot, horizon: Any) -> Float[np.ndarray, " users"]:
    """About how many entries one future of each user takes."""
    model = snapshot.run.model
    # A snapshot may hold few of a user's events, so the rate in the training data is a floor.
    usual_rate = 1 / (model.scales.mean * model.scales.unit)
    rate = np.maximum(snapshot.events_per_window() / model.window, usual_rate)
    if model.codebook and (baskets := model.codebook.baskets):  # Each mark of a basket is an entry.
        rate *= max(np.dot(baskets.levels, baskets.shares), 1)
    return len(snapshot.segments(horizon)) + rate * snapshot.time_per_path(horizon)


def period_of(waits: Float[np.ndarray, " events"], edges: Edges) -> Int[np.ndarray, " events"]:
    return np.searchsorted(edges[1:-1], waits, side="right")


class Summary(NamedTuple):
    """The distribution over samples of a count, or of a sum of amounts, for each row of a table."""

    mean: Float[np.ndarray, " rows"]
    low: Float[np.ndarray, " rows"]
    high: Float[np.ndarray, " rows"]
    nonzero_share: Float[np.ndarray, " rows"]


class Sums:
    """The sum of some events' values for each row of a table and each sample.

    The matrix is sparse, because most samples of a user lack most marks.
    """

    def __init__(self, rows: int, samples: int) -> None:
        self.samples = samples
        self.matrix = csr_array((rows, samples))

    def add(
        self,
        row: Int[np.ndarray, " events"],
        sample: Int[np.ndarray, " events"],
        values: Float[np.ndarray, " events"] | None = None,
    ) -> "Sums":
        """Add each event's value to its cell, and return these sums. Without `values`, count the events."""
        values = np.ones(len(row)) if values is None else values.astype(np.float64)
        self.matrix += csr_array((values, (row, sample)), self.matrix.shape)
        self.matrix.eliminate_zeros()
        return self

    def means(self) -> Float[np.ndarray, " rows"]:
        return self.matrix.sum(1) / self.samples

    def summary(self, quantiles: Quantiles) -> Summary:
        """Each end of an interval is one of the samples, as with NumPy's `inverted_cdf`."""
        offsets, values = self.matrix.indptr, self.matrix.data
        nonzero = np.diff(offsets)
        row = np.repeat(np.arange(len(nonzero)), nonzero)
        ascending = values[np.lexsort((values, row))]
        # In ascending order a row has its negative values, then the zeros that are not stored, then the rest.
        negative = np.bincount(row[values < 0], minlength=len(nonzero))
        zeros = self.samples - nonzero

        def quantile(level: float) -> Float[np.ndarray, " rows"]:
            rank = max(math.ceil(round(level * self.samples, 6)), 1) - 1
            is_stored = (rank < negative) | (rank >= negative + zeros)
            position = offsets[:-1] + np.where(rank < negative, rank, rank - zeros)
            found = np.zeros(len(nonzero))
            found[is_stored] = ascending[position[is_stored]]
            return found

        low, high = map(quantile, quantiles)
        return Summary(self.means(), low, high, nonzero / self.samples)

    def draws(
        self, rows: Int[np.ndarray, " chosen"], factors: Float[np.ndarray, "draws chosen"]
    ) -> Float[np.ndarray, "chosen draws"]:
        """Some rows' samples, repeated until there is one for each draw of the common factor, times that."""
        return np.tile(self.matrix[rows].toarray(), len(factors) // self.samples) * factors.T

    def summary_of_totals(
        self,
        rows: Int[np.ndarray, " chosen"],
        period: Int[np.ndarray, " chosen"],
        factors: Factors,
        quantiles: Quantiles,
    ) -> Summary:
        """For rows that sum over users. Their intervals allow for the common factor of each one's period."""
        chunks = np.array_split(np.arange(len(rows)), len(rows) * len(factors) // BLOCK_EVENTS + 1)
        low, high = np.hstack(
            [
                np.quantile(self.draws(rows[chunk], factors[:, period[chunk]]), quantiles, 1)
                for chunk in chunks
            ]
        )
        nonzero = np.diff(self.matrix.indptr)[rows]
        return Summary(self.means()[rows], low, high, nonzero / self.samples)
