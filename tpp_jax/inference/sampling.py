"""The host's driver of the sampler: it runs any number of paths to their horizons, and refuses explosions.

The device samples a fixed number of paths side by side, one on each lane (see `process.lanes`). A pool is one
such set of lanes. The host calls the device on a few pools until every path has ended.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32, UInt64

from tpp_jax.errors import NumericalError, require_whole
from tpp_jax.events import hashing
from tpp_jax.events.segments import run_starts
from tpp_jax.events.slots import Details
from tpp_jax.hardware.sizes import sizes
from tpp_jax.inference.batching import concatenate, map_rows, power_of_two_below, put
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.encoding import Draws
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.tracking import track
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process import sampling
from tpp_jax.process.base import take
from tpp_jax.process.forbidding import Query, Sample, forbidding
from tpp_jax.process.forcing import POINTS, Forcing, force_event
from tpp_jax.process.lanes import IDLE, Drawn, Lanes, Queue, Randomness, Starts, run_lanes
from tpp_jax.process.next_event import CERTAIN
from tpp_jax.process.thinning import Status

MAX_EVENTS = 100_000  # by default, a path with more events is an explosion
NO_LIMIT = 2**31 - 1

DRAWS = (256, 64, 16)  # The numbers of draws of z that a history may get. Each path takes one of them.
DRAWN_NUMBERS = 10 * 2**23  # at most, in the states of one history's draws

POOLS = 4  # enough for a few cores
FEW_LANES = 32  # in a pool of a small job
LANE_GROWTH = 8
PASSES_PER_DRAW = 10  # about how many arrays over the marks the draw of one event holds
QUEUED_PER_LANE = 16  # paths that wait on the device for a lane to become free
EVENTS_PER_CALL = 64  # on each lane
BUFFER = 32  # events between two checks of the `checked` sampler
SHORT_BUFFER = 4  # the same for many paths, since a lane is refilled only between buffers
LONG_PATH = 1024  # a path with this many events may be exploding

Paths = Int[np.ndarray, " paths"]


class Owners(NamedTuple):
    """Whose futures are sampled. There is one entry for each history."""

    number: Int[np.ndarray, " histories"]  # by which an `Explosion` names it
    key: UInt64[np.ndarray, " histories"]  # decides all of its random numbers
    max_events: Int[np.ndarray, " histories"]  # a path with more is an `Explosion`

    @classmethod
    def numbered(cls, count: int, seed: int, max_events: int = MAX_EVENTS) -> "Owners":
        """For histories that have no ids."""
        number = np.arange(count)
        return cls(number, hashing.combined(seed, number), np.full(count, max_events))

    def repeated(self, times: int) -> "Owners":
        """Each one several times over, with independent keys."""
        copies = take(self, np.repeat(np.arange(len(self.key)), times))
        return copies._replace(key=hashing.combined(self.key[:, None], np.arange(times)).ravel())


class Explosion(NumericalError):
    """Some owners' paths passed their `max_events`."""

    def __init__(self, owners: Int[np.ndarray, " exploded"], events: int) -> None:
        super().__init__(
            f"A sampled path reached {events:,} events, so the process seems to explode. "
            "Shorten the horizon, train for longer, or raise max_events if so many are expected."
        )
        self.owners = owners
        self.events = events


class Events(NamedTuple):
    """Sampled events, sorted by path and then by time. Path `h * samples + s` is sample `s` of history `h`.

    A basket has an entry for each of its marks. The first entry is the mark that was drawn first, and it
    holds the basket's amount.
    """

    path: Int[np.ndarray, " events"]
    wait: Float[np.ndarray, " events"]  # since the end of the history
    mark: Int[np.ndarray, " events"]
    amount: Float[np.ndarray, " events"] | None = None
    joins: Bool[np.ndarray, " events"] | None = None  # whether it is in the basket of the entry before
    risk: Float[np.ndarray, "events 2"] | None = None  # only under a query; see `process.forbidding`
    weights: sampling.Weights | None = None  # only where events are forced; see `process.forcing`

    @classmethod
    def merged(cls, parts: "list[Events]") -> "Events":
        """Join parts that are in order of time, and sort the result by path."""
        if not parts:
            return cls(np.zeros(0, int), np.zeros(0), np.zeros(0, np.int32))
        # An empty part may lack the optional fields, so it is used only if all are empty.
        together = concatenate([part for part in parts if len(part.path)] or parts[-1:])
        return take(together, np.argsort(together.path, kind="stable"))

    def one_for_each_basket(self) -> "Events":
        return self if self.joins is None else take(self, ~self.joins)

    def split(self, values: np.ndarray, paths: int) -> list[np.ndarray]:
        """A value for each entry, as an array for each of so many paths."""
        return np.split(values, np.searchsorted(self.path, np.arange(1, paths)))

    def with_details(self, details: Details | None) -> "Events":
        """Add amounts, and an entry for each further mark of a basket. `wait` must still hold gaps."""
        if details is None:
            return self
        events = self if details.amount is None else self._replace(amount=details.amount.astype(np.float64))
        if details.basket is None:
            return events
        event, mark = np.nonzero(details.basket)
        joins = mark != events.mark[event]
        order = np.lexsort((joins, event))
        events, joins = take(events, event), joins[order]
        return events._replace(
            wait=np.where(joins, 0, events.wait),
            mark=mark[order].astype(np.int32),
            amount=None if events.amount is None else np.where(joins, 0, events.amount),
            joins=joins,
        )


class Futures(NamedTuple):
    events: Events
    draw: Paths  # the draw of z that each path took
    cut_short: Bool[np.ndarray, " paths"]  # by `stop_after`
    proposals: Paths  # the events that thinning proposed
    redrawn: Bool[np.ndarray, " paths"]  # whether the `checked` sampler had to draw it again


@dataclass(frozen=True)
class Sampler:
    """Samples futures from histories or from beliefs.

    Args:
        stop_after: Paths end at this many events, or where they stall, and are flagged as cut short.
        final: Paths end at these marks.
        query: Its marks are forbidden, and each step of a path is an entry with a risk.
        forced: Events are forced and weighted. Each `POINTS` paths in a row then form one lattice.
        buffer: Of the `checked` sampler.
    """

    run: Trained
    method: str = "auto"
    stop_after: int | None = None
    final: sampling.Marks = ()
    query: Query | None = None
    forced: bool = False
    buffer: int = SHORT_BUFFER

    def after(
        self,
        histories: Histories,
        horizons: Float[np.ndarray, " histories"],
        owners: Owners,
        samples: int,
        wanted_draws: int = DRAWS[-1],
    ) -> Iterator[Futures]:
        """`samples` futures from the end of each history, for some histories at a time."""
        require_whole("num_samples", samples, 1)
        most_draws = min(wanted_draws, DRAWN_NUMBERS // self.run.model.state_size)
        draws = next((count for count in DRAWS if count <= most_draws), DRAWS[-1])
        for chosen, belief in track(self.run, replace(histories, keys=owners.key), Draws(draws)):
            futures = self.from_belief(belief, horizons[chosen], take(owners, chosen), samples)
            events = futures.events._replace(path=futures.events.path + chosen[0] * samples)
            yield futures._replace(events=events)

    def from_belief(
        self, belief: Belief, horizons: Float[np.ndarray, " beliefs"], owners: Owners, samples: int = 1
    ) -> Futures:
        """`samples` futures from each belief. Each takes one draw of z, chosen by its weight."""
        unit = self.run.model.scales.unit
        row = np.repeat(np.arange(len(horizons)), samples)
        keys = owners.repeated(samples).key
        draw = _choose_draws(belief.log_weights, hashing.uniform(keys).reshape(-1, samples)).ravel()
        randomness = _on_lattices(keys) if self.forced else Randomness(_key_data(keys))
        job = _Job(self, belief, owners, row, draw, horizons[row] / unit, randomness)
        events = job.complete()
        # The device's float32 clock may round an event to just past its horizon.
        events = events._replace(wait=np.minimum(events.wait * unit, horizons[row[events.path]]))
        return Futures(events, draw, job.cut_short, job.proposals, job.redrawn)


def _choose_draws(
    log_weights: Float[np.ndarray, "beliefs draws"], uniforms: Float[np.ndarray, "beliefs samples"]
) -> Int[np.ndarray, "beliefs samples"]:
    largest = log_weights.max(1, keepdims=True)
    if not np.isfinite(largest).all():
        raise NumericalError("The likelihood of a history is not finite: check its times, or train again.")
    cumulative = np.cumsum(np.exp(log_weights - largest), 1)
    levels = uniforms * cumulative[:, -1:]
    return np.array(
        [np.searchsorted(edges[:-1], own, "right") for edges, own in zip(cumulative, levels, strict=True)]
    )


def _key_data(keys: UInt64[np.ndarray, " paths"]) -> UInt32[np.ndarray, "paths 2"]:
    """Each key as the two words that JAX takes."""
    return np.column_stack([keys >> np.uint64(32), keys]).astype(np.uint32)


def _on_lattices(keys: UInt64[np.ndarray, " paths"]) -> Randomness:
    """Put each `POINTS` paths in a row on one lattice."""
    by_lattice = keys.reshape(-1, POINTS)
    shared_keys = np.repeat(hashing.combined(*by_lattice.T), POINTS)
    # The points are shuffled. Otherwise neighbouring samples of a sum over users would move together.
    points = by_lattice.argsort(1).ravel()
    return Randomness(_key_data(shared_keys), Forcing.at_start(points, hashing.uniform(shared_keys)))


def lane_count(model: Model, paths: int) -> int:
    """The lanes in a pool. There are fewer for a small job, and for a model whose states are large."""
    if paths == 1:
        return 1
    lanes = FEW_LANES
    while paths > LANE_GROWTH * lanes:  # Each count is compiled separately, so there are few of them.
        lanes *= LANE_GROWTH
    numbers_per_lane = max(model.state_size, PASSES_PER_DRAW * model.mark_width)
    return min(lanes, sizes().lanes, power_of_two_below(max(1.5 * sizes().block / numbers_per_lane, 4)))


class _Job:
    """Runs many paths, each from the state at its `row` and `draw`. Times are in the network's unit."""

    def __init__(
        self,
        sampler: Sampler,
        belief: Belief,
        owners: Owners,
        row: Paths,
        draw: Paths,
        horizon: Float[np.ndarray, " paths"],
        randomness: Randomness,
    ) -> None:
        self.sampler = sampler
        self.belief = belief
        self.owners = owners
        self.row = row
        self.draw = draw
        self.horizon = horizon
        self.randomness = randomness
        self.start = row * belief.log_weights.shape[1] + draw  # equal for paths that start in one state

        self.clock = np.zeros(len(row))  # the time of each path's latest event
        self.exposure = np.zeros(len(row))  # under a query, the integrated intensity of its marks
        self.cut_short = np.zeros(len(row), bool)
        self.redrawn = np.zeros(len(row), bool)
        self.proposals = np.zeros(len(row), int)
        self.parts: list[Events] = []  # from each call, with gaps in place of waits

    def complete(self) -> Events:
        """Run every path to its horizon."""
        count = len(self.row)
        width = lane_count(self.sampler.run.model, count)
        pools = int(np.clip(count // width, 1, max(POOLS, jax.local_device_count())))
        zeros = np.zeros((pools, width), int)
        lanes = Lanes(np.full_like(zeros, IDLE), zeros, self._starts(zeros), take(self.randomness, zeros))
        waiting = np.argsort(self.start, kind="stable")
        may_explode = True

        while len(waiting) or (lanes.path != IDLE).any():
            # The waiting paths are shared out again for each call, so that the pools finish together.
            shares = np.array_split(waiting, pools)
            busy = np.flatnonzero((lanes.path != IDLE).any(1) | [len(share) > 0 for share in shares])
            queued = [shares[pool] for pool in busy]
            advanced, started = self._advance(take(lanes, busy), queued, EVENTS_PER_CALL)
            put(lanes, busy, advanced)
            waiting = np.concatenate([share[gone:] for share, gone in zip(queued, started, strict=True)])
            if may_explode and _lengths(lanes).max() >= LONG_PATH:
                self._finish_longest_path(lanes)
                may_explode = False
        return self._events()

    def _finish_longest_path(self, lanes: Lanes) -> None:
        """If the process explodes, one path passes `max_events` far sooner alone than in a whole pool."""
        pool, lane = np.unravel_index(_lengths(lanes).argmax(), lanes.path.shape)
        alone = take(lanes, np.ix_([pool], [lane]))
        lanes.path[pool, lane] = IDLE
        while alone.path != IDLE:
            alone, _ = self._advance(alone, [np.arange(0)], LONG_PATH)

    def _starts(self, paths: Int[np.ndarray, "*shape"]) -> Starts:
        row = self.row[paths]
        states = take(self.belief.states, (row, self.draw[paths]))
        return Starts(states, self.belief.elapsed[row], self.horizon[paths])

    def _queue(self, waiting: Paths, width: int) -> Queue:
        """The first of the waiting paths. A queue holds at most one starting state for each lane."""
        size = QUEUED_PER_LANE * width
        paths = waiting[:size]
        start = np.cumsum(run_starts(self.start[paths])) - 1
        paths, start = paths[start < width], start[start < width]
        distinct = paths[run_starts(start)]
        return Queue(
            path=np.pad(paths, (0, size - len(paths)), constant_values=IDLE),
            start=np.pad(start, (0, size - len(paths))),
            randomness=take(self.randomness, np.pad(paths, (0, size - len(paths)))),
            starts=self._starts(np.pad(distinct, (0, width - len(distinct)))),
            is_last=np.array(len(paths) == len(waiting)),
        )

    def _advance(
        self, lanes: Lanes, waiting: list[Paths], events: int
    ) -> tuple[Lanes, Int[np.ndarray, " pools"]]:
        """Draw up to so many events on each lane. Returns the lanes, and how many paths each pool started."""
        sampler = self.sampler
        method = sampling.sampler_named(sampler.run.model.decoder, sampler.method)
        is_checked = method == "checked" and not sampler.query and not sampler.forced
        buffer = min(sampler.buffer, sampler.stop_after or NO_LIMIT) if is_checked else 1

        # The time left comes from the host's float64 clocks, so that a long path gathers no rounding error.
        left = (self.horizon[lanes.path] - self.clock[lanes.path]).clip(min=0)
        lanes, started, drawn = map_rows(
            sampler.run,
            sample_pool,
            lanes._replace(at=lanes.at._replace(left=left)),
            concatenate([take(self._queue(paths, lanes.path.shape[1]), None) for paths in waiting]),
            sampler.stop_after or NO_LIMIT,
            rows=1,
            lean=False,
            method=method,
            buffer=buffer,
            rounds=events // buffer,
            final=sampler.final,
            query=sampler.query,
        )
        drawn = take(drawn, drawn.path != IDLE)
        self._refuse_failures(lanes, drawn.found.status)
        self._record(drawn.path, drawn.found)
        # Under a query, a path can stop once one of the marks would almost surely have come.
        return lanes._replace(path=np.where(self.exposure[lanes.path] > CERTAIN, IDLE, lanes.path)), started

    def _refuse_failures(self, lanes: Lanes, status: Int[np.ndarray, " buffers"]) -> None:
        may_cut_short = self.sampler.stop_after is not None
        if may_cut_short:
            status = status[status != Status.STUCK]
        if (worst := Status(status.max(initial=Status.DONE))) > Status.FULL:
            raise NumericalError(worst.message)
        lengths, row = _lengths(lanes), self.row[lanes.path]
        too_long = lengths > self.owners.max_events[row]
        if too_long.any() and not may_cut_short:
            raise Explosion(np.unique(self.owners.number[row[too_long]]), int(lengths[too_long].max()))

    def _record(self, path: Int[np.ndarray, " buffers"], found: Any) -> None:
        """Keep the events of some buffers, given as a `Path` of NumPy arrays in order of time."""
        filled = np.arange(found.waits.shape[1]) < found.count[:, None]
        owner = np.repeat(path, found.count).astype(int)
        events = Events(owner, found.waits[filled].astype(float), found.marks[filled])
        events = events._replace(weights=take(found.weights, filled))
        np.add.at(self.clock, owner, events.wait)
        if found.risk is not None:
            risk = found.risk[filled].astype(float)
            events = events._replace(risk=risk)
            np.add.at(self.exposure, owner, risk[:, 1])
        self.parts.append(events.with_details(take(found.details, filled)))
        np.add.at(self.proposals, path, found.proposals)
        self.redrawn[path[found.redraws > 0]] = True
        self.cut_short[path] = found.status != Status.DONE  # a path's last buffer is assigned last

    def _events(self) -> Events:
        events = Events.merged(self.parts)
        starts_path = run_starts(events.path)
        events = events._replace(wait=_running_sums(events.wait, starts_path))
        if self.sampler.stop_after is None:
            return events
        # A buffer may have run past the last event that is wanted. A basket counts as one event.
        is_event = np.ones(len(events.path)) if events.joins is None else np.where(events.joins, 0.0, 1.0)
        kept = _running_sums(is_event, starts_path) <= self.sampler.stop_after
        self.cut_short[events.path[~kept]] = True
        return take(events, kept)


def _lengths(lanes: Lanes) -> Int[np.ndarray, "pools lanes"]:
    """The events so far of each path that is still running."""
    return np.where(lanes.path == IDLE, 0, lanes.events)


def _running_sums(values: Float[np.ndarray, " n"], starts: Bool[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Cumulative sums within runs of values of 0 or more. A value of 0 leaves the sum exactly as it was."""
    sums = np.cumsum(values)
    before = np.append(0, sums)[:-1]
    return sums - np.maximum.accumulate(np.where(starts, before, 0))


def sample_pool(
    model: Model,
    params: Params,
    lanes: Lanes,
    queue: Queue,
    most_events: Int[Array, ""],
    *,
    method: str,
    buffer: int,
    rounds: int,
    final: sampling.Marks,
    query: Query | None,
) -> tuple[Lanes, Int[Array, ""], Drawn]:
    """One call's work on the device, for one pool."""
    decoder = model.bind(params).decoder
    sample: Sample = partial(sampling.sample, decoder, method=method, max_events=buffer, final=final)
    if query:
        sample = forbidding(decoder, query, sample)

    def step(at: Starts, key: PRNGKeyArray, forcing: Forcing | None) -> tuple[sampling.Path, Forcing | None]:
        if forcing is None:
            return sample(*at, key), None
        return force_event(decoder, *at, key, forcing, final)

    return run_lanes(step, lanes, queue, rounds, most_events)
