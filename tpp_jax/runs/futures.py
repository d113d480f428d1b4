"""The futures of a snapshot's users: the next event exactly, and whole paths by simulation.

A user's random numbers follow from the seed and their id, so the other users do not change their answer.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt64
from scipy.sparse import csr_array

from tpp_jax.errors import require_whole
from tpp_jax.events.hashing import hash_texts
from tpp_jax.inference.prediction import PredictionOverSegments
from tpp_jax.inference.sampling import MAX_EVENTS, Events, Explosion, Owners, Sampler
from tpp_jax.inference.simulation import simulate
from tpp_jax.process.base import HasInverse
from tpp_jax.process.forbidding import Query
from tpp_jax.process.forcing import POINTS
from tpp_jax.process.sampling import Marks
from tpp_jax.runs import runaways
from tpp_jax.runs.snapshots import Block, Snapshot, Users

MAX_SAMPLES = 100_000  # of each user
BLOCK_EVENTS = 2**20  # About this many simulated events are held at once.
BLOCK_SEGMENTS = 2048  # A block of predictions holds at most this many segments of users' horizons,
BLOCK_PROBS = 2**22  # and at most this many probabilities, one for each segment and mark.
PLAIN_SAMPLES = 100  # by default, for a forecast whose events cannot be forced
FEWEST_LATTICES = 8  # by default; with fewer, the standard errors would be too rough
FORCED_EVENTS = 2  # A forced path has about this many more events than an ordinary one.

Clusters = Int[np.ndarray, "users samples"]  # paths of a user that have the same number err together


class Estimate(NamedTuple):
    mean: Float[np.ndarray, " rows"]
    variance: Float[np.ndarray, " rows"]  # of that mean, due to sampling


class UserFutures(NamedTuple):
    """The simulated events of a block of users. Path `u * samples + s` is sample s of the block's user u."""

    block: Block
    events: Events
    samples: int
    keys: UInt64[np.ndarray, " users"]
    clusterings: list[Clusters]  # the largest variance that any of them gives is the one that is reported

    def estimate(
        self,
        user: Int[np.ndarray, " rows"],
        row: Int[np.ndarray, " values"],
        path: Int[np.ndarray, " values"],
        values: Float[np.ndarray, " values"],
    ) -> Estimate:
        """For each row, the mean over its user's paths of the sum of its values on a path."""
        mean = np.bincount(row, values, len(user)) / self.samples
        variance = np.full(len(user), np.nan)
        for clusters in self.clusterings:
            count = clusters.max() + 1
            cells = clusters + count * np.arange(len(clusters))[:, None]
            sizes = np.bincount(cells.ravel(), minlength=len(clusters) * count).reshape(-1, count)
            sums = csr_array((values, (row, clusters.ravel()[path])), (len(user), count)).tocoo()
            # Σ (sum − size · mean)² over the clusters, expanded so that the empty ones need no entries.
            expected = sizes[user[sums.row], sums.col] * mean[sums.row]
            squared_sizes = (sizes**2).sum(1)[user]
            squares = np.bincount(sums.row, sums.data * (sums.data - 2 * expected), len(user))
            squares = (squares + squared_sizes * mean**2).clip(min=0)
            # The divisor allows for the mean being estimated too. A single cluster tells nothing.
            divisor = self.samples**2 - squared_sizes
            variance = np.fmax(variance, squares / np.where(divisor > 0, divisor, np.nan))
        return Estimate(mean, variance)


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
        self, users: Users, *, until: Marks = (), query: Query | None = None
    ) -> Iterator[UserFutures]:
        """Independent futures, a block of users at a time.

        Args:
            until: A future ends at one of these marks, as it does at a final mark.
            query: Its marks are forbidden, and the events carry their risk.
        """
        run = self.snapshot.run
        sampler = Sampler(run, final=run.model.final_marks + until, query=query)
        return self._blocks(sampler, users, np.full(len(self.snapshot.user_ids), MAX_EVENTS))

    @property
    def is_forced(self) -> bool:
        return _can_force(self.snapshot, self.horizon)

    @property
    def samples_for_means(self) -> int:
        """Forced paths come in whole lattices, and a standard error needs two of those."""
        return POINTS * max(math.ceil(self.samples / POINTS), 2) if self.is_forced else self.samples

    def futures_for_means(self, users: Users, rows_per_user: int = 1) -> Iterator[UserFutures]:
        """Futures from which to take means. They are forced if they can be, and a runaway is refused.

        Args:
            rows_per_user: How many rows the caller makes for a user. They count towards the size of a block.
        """
        run = self.snapshot.run
        sampler = Sampler(run, final=run.model.final_marks, forced=self.is_forced)
        plausible = runaways.plausible_counts(self.snapshot, self.snapshot.duration(self.horizon))
        for futures in self._blocks(sampler, users, runaways.certain_runaway(plausible), rows_per_user):
            chosen = futures.block.users
            paths = futures.events.one_for_each_basket().path
            counts = np.bincount(paths, minlength=len(chosen) * futures.samples).reshape(len(chosen), -1)
            if len(found := runaways.have_run_away(counts, plausible[chosen])):
                raise runaways.refusal(_ids(self.snapshot, chosen[found]), counts[found].max())
            yield futures

    def _blocks(
        self, sampler: Sampler, users: Users, max_events: Int[np.ndarray, " users"], rows_per_user: int = 1
    ) -> Iterator[UserFutures]:
        snapshot = self.snapshot
        segments = snapshot.segments(self.horizon)
        samples = self.samples_for_means if sampler.forced else self.samples
        entries = path_sizes(snapshot, self.horizon)[users] + FORCED_EVENTS * sampler.forced
        for block in snapshot.blocks(users, (samples * entries + rows_per_user - 1) / BLOCK_EVENTS):
            owners = Owners(block.users, _keys(snapshot, block.users, self.seed), max_events[block.users])
            try:
                events, draws = simulate(sampler, block.histories, segments, owners, samples)
            except Explosion as explosion:
                raise runaways.refusal(_ids(snapshot, explosion.owners), explosion.events) from None
            # The paths of one lattice are not independent, and nor are those that share a draw of z.
            sample = np.broadcast_to(np.arange(samples), draws.shape)
            clusterings = [sample // POINTS] if sampler.forced else [sample, draws]
            yield UserFutures(block, events, samples, owners.key, clusterings)


def _can_force(snapshot: Snapshot, horizon: Any) -> bool:
    """Forcing events takes an integral that can be inverted, one state for each user, and no reset."""
    model = snapshot.run.model
    is_one_segment = len(snapshot.segments(horizon)) == 1
    return isinstance(model.decoder, HasInverse) and not model.personalised and is_one_segment


def default_samples(snapshot: Snapshot, horizon: Any) -> int:
    """Enough for a steady forecast. It depends on the run and the horizon, and never on the users."""
    if not _can_force(snapshot, horizon):
        return PLAIN_SAMPLES
    scales = snapshot.run.model.scales
    length = snapshot.duration(horizon) / scales.unit
    lattices = FEWEST_LATTICES
    if length > scales.mean:  # The average user has several events, and only the first is free of noise.
        lattices *= 2
    if length > scales.largest / 2:  # This far ahead, a user's paths settle on very different rates.
        lattices *= 2
    return lattices * POINTS


def next_events(
    snapshot: Snapshot, users: Users, horizon: Any, seed: int
) -> Iterator[tuple[Block, PredictionOverSegments]]:
    """The next event of any mark, which needs no simulation. The seed only draws z."""
    run = snapshot.run
    segments = snapshot.segments(horizon)
    rng = np.random.default_rng(seed)
    share = np.count_nonzero(segments) * max(1 / BLOCK_SEGMENTS, run.model.num_marks / BLOCK_PROBS)
    for block in snapshot.blocks(users, share):
        if run.first_format <= 2:  # These runs keep their numbers, for which z was drawn by position.
            yield block, PredictionOverSegments(run, block.histories, segments, int(rng.integers(2**31)))
        else:
            histories = replace(block.histories, keys=_keys(snapshot, block.users, seed))
            yield block, PredictionOverSegments(run, histories, segments, seed)


def path_sizes(snapshot: Snapshot, horizon: Any) -> Float[np.ndarray, " users"]:
    """About how many entries one future of each user takes."""
    model = snapshot.run.model
    events, age = snapshot.activity()
    # A snapshot may know of few of a user's events, so the rate in the training data is a floor.
    usual_rate = 1 / (model.scales.mean * model.scales.unit)
    rate = np.maximum(events / np.maximum(age, model.window), usual_rate)
    if model.codebook and (baskets := model.codebook.baskets):  # Each mark of a basket is an entry.
        rate *= max(np.dot(baskets.levels, baskets.shares), 1)
    return len(snapshot.segments(horizon)) + rate * snapshot.time_per_path(horizon)


def _ids(snapshot: Snapshot, users: Users) -> list[str]:
    return [snapshot.user_ids[user] for user in users]


def _keys(snapshot: Snapshot, users: Users, seed: int) -> UInt64[np.ndarray, " chosen"]:
    return hash_texts(_ids(snapshot, users), seed, "futures")
