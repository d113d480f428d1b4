"""The one sampler on the host: it goes on past full buffers, and stops a process that explodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.errors import NumericalError, require_whole
from tpp_jax.events.slots import Details
from tpp_jax.events.ties import run_starts
from tpp_jax.hardware.sizes import sizes
from tpp_jax.inference.batching import Batched, concatenate, rows_within
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.tracking import Draws, track
from tpp_jax.inference.trained import Trained
from tpp_jax.inference.walking import put
from tpp_jax.models.model import Model, Params
from tpp_jax.process import sampling
from tpp_jax.process.base import take
from tpp_jax.process.forbidding import Query, forbidding
from tpp_jax.process.lanes import IDLE, Drawn, Lanes, Queue, Starts, run_lanes
from tpp_jax.process.next_event import CERTAIN
from tpp_jax.process.thinning import Status

DRAWS = (256, 64, 16)  # values of z from which each path takes one; small batches afford more
DRAWN_SLOTS, DRAWN_NUMBERS = 2**14, 10 * 2**23
FEW_LANES, EVENTS_A_CALL, QUEUED_A_LANE = 64, 64, 16
BUFFER, SHORT_BUFFER = 32, 4  # events between the checks of the `checked` sampler; with many paths waiting
POOLS = 4  # of lanes, so that a few cores have work; it is fixed, since the samples depend on it
LONG_PATH = 1024
MAX_EVENTS, NO_LIMIT = 100_000, 2**31 - 1

Paths = Int[np.ndarray, " paths"]


class Events(NamedTuple):
    """Sampled events, by path and then time. Path `h * samples + s` is sample `s` of history `h`.

    A basket has an entry for each of its marks. The first is its first draw, and has its amount.
    """

    path: Int[np.ndarray, " events"]
    wait: Float[np.ndarray, " events"]  # since the end of the history
    mark: Int[np.ndarray, " events"]
    amount: Float[np.ndarray, " events"] | None = None
    joins: Bool[np.ndarray, " events"] | None = None  # whether it is in the basket of the entry before
    risk: Float[np.ndarray, "events 2"] | None = None  # under a query, as `forbidding` gives it
    draw: Int[np.ndarray, " events"] | None = None  # under a query, which of its history's values of z

    def one_for_each_basket(self) -> "Events":
        return self if self.joins is None else take(self, ~self.joins)

    @classmethod
    def merged(cls, parts: "list[Events]") -> "Events":
        """Parts in order of time."""
        nothing = cls(np.zeros(0, int), np.zeros(0), np.zeros(0, np.int32))
        together = concatenate([part for part in parts if len(part.path)] or parts[-1:] or [nothing])
        return take(together, np.argsort(together.path, kind="stable"))


class Futures(NamedTuple):
    events: Events
    cut_short: Bool[np.ndarray, " paths"]  # by `stop_after`
    proposals: int
    redraws: int


@dataclass(frozen=True)
class Sampler:
    """Samples futures from beliefs.

    Args:
        max_events: A path with more events is an error.
        stop_after: Paths end at this many events, or where they stall, and are flagged as cut short.
        final: Paths end at these marks.
        query: Its marks are forbidden, and each step of a path is an entry with a risk.
    """

    run: Trained
    rng: np.random.Generator
    method: str = "auto"
    max_events: int = MAX_EVENTS
    stop_after: int | None = None
    final: sampling.Marks = ()
    query: Query | None = None

    def after(
        self, histories: Histories, horizons: Float[np.ndarray, " histories"], samples: int, seed: int
    ) -> Iterator[Futures]:
        """`samples` futures from the end of each history, for some histories at a time. `seed` draws z."""
        require_whole("num_samples", samples, 1)
        require_whole("max_events", self.max_events, 1)
        slots = len(histories) * max(16, histories.sequences.lengths(histories.index).max() + 1)
        room = min(DRAWN_SLOTS // slots, DRAWN_NUMBERS // (len(histories) * self.run.model.state_size))
        draws = next((count for count in DRAWS if count <= room), DRAWS[-1])
        for chosen, belief in track(self.run, histories, Draws(draws, seed)):
            found = self.from_belief(belief, horizons[chosen], samples)
            yield found._replace(events=found.events._replace(path=found.events.path + chosen[0] * samples))

    def from_belief(
        self, belief: Belief, horizons: Float[np.ndarray, " beliefs"], samples: int = 1
    ) -> Futures:
        """Each path takes one draw of z, chosen by its weight."""
        unit, row = self.run.model.scales.unit, np.repeat(np.arange(len(horizons)), samples)
        draw = self._choose(belief.log_weights, samples).ravel()
        paths = _Paths(self, belief, row, draw, horizons[row] / unit)
        events = paths.complete()
        # The float32 clock of a path may round past its horizon.
        events = events._replace(wait=np.minimum(events.wait * unit, horizons[row[events.path]]))
        if self.query:
            events = events._replace(draw=draw[events.path])
        return Futures(events, paths.cut_short, paths.proposals, int(paths.redrawn.sum()))

    def _choose(self, log_weights: Any, count: int) -> Int[np.ndarray, "beliefs count"]:
        largest = log_weights.max(1, keepdims=True)
        if not np.isfinite(largest).all():
            raise NumericalError(
                "The likelihood of a history is not finite: check its times, or train again."
            )
        sums = np.cumsum(np.exp(log_weights - largest), 1)
        levels = self.rng.random((len(sums), count)) * sums[:, -1:]
        return np.array(
            [np.searchsorted(*each, side="right") for each in zip(sums[:, :-1], levels, strict=True)]
        )


class _Paths:
    """Runs many paths, each from the state of a `row` and a `draw`. Times are in the network's unit."""

    def __init__(
        self, sampler: Sampler, belief: Belief, row: Paths, draw: Paths, reach: Float[np.ndarray, " paths"]
    ) -> None:
        self.sampler, self.belief, self.row, self.draw, self.reach = sampler, belief, row, draw, reach
        self.start = row * belief.log_weights.shape[1] + draw
        (self.clock, self.exposure), self.proposals = np.zeros((2, len(row))), 0
        self.cut_short, self.redrawn = np.zeros((2, len(row)), bool)
        self.found: list[Events] = []  # with the wait since the event before

    def complete(self) -> Events:
        """Run every path to its horizon, on a few pools of lanes."""
        run, count = self.sampler.run, len(self.row)
        most = sizes().lanes if count > 4 * FEW_LANES else FEW_LANES if count > 1 else 1
        width = rows_within(run.model.mark_width, most)
        advance = self._advancing(width, EVENTS_A_CALL, SHORT_BUFFER if count > 4 * width else BUFFER)
        pools = int(np.clip(count // width, 1, max(POOLS, advance.block)))
        waiting, scouted = np.argsort(self.start, kind="stable"), False
        none = np.zeros((pools, width), int)
        lanes = jax.tree.map(np.array, Lanes(none + IDLE, none, self._starts(none)))
        while len(waiting) or (lanes.path != IDLE).any():
            # The paths are dealt anew for each call, so that no pool runs out long before the others.
            dealt = np.array_split(waiting, pools)
            busy = np.flatnonzero((lanes.path != IDLE).any(1) | [len(paths) > 0 for paths in dealt])
            after, taken = self._extend(advance, take(lanes, busy), [dealt[pool] for pool in busy])
            put(lanes, busy, after)
            waiting = np.concatenate([dealt[pool][gone:] for pool, gone in zip(busy, taken, strict=True)])
            lengths = lanes.events * (lanes.path != IDLE)
            if not scouted and lengths.max() >= LONG_PATH:
                # One long path runs ahead alone, which shows an explosion at a fraction of the cost.
                ahead = np.ix_(*np.unravel_index([lengths.argmax()], lengths.shape))
                scout, scouted, lanes.path[ahead] = take(lanes, ahead), True, IDLE
                while scout.path != IDLE:
                    scout, _ = self._extend(self._advancing(1, LONG_PATH, LONG_PATH), scout, [np.arange(0)])
        events = Events.merged(self.found)
        begins = run_starts(events.path)
        events = events._replace(wait=_running_sums(events.wait, begins))
        if self.sampler.stop_after is None:
            return events
        # A buffer may have run past the last event that is wanted.
        opens = np.ones(len(begins)) if events.joins is None else 1.0 * ~events.joins
        kept = _running_sums(opens, begins) <= self.sampler.stop_after
        self.cut_short[events.path[~kept]] = True
        return take(events, kept)

    def _advancing(self, width: int, events: int, buffer: int) -> Batched:
        """A call that draws so many events on each lane, a `buffer` at a time if they must be checked."""
        sampler = self.sampler
        method = sampling.sampler_named(sampler.run.model.decoder, sampler.method)
        buffer = min(buffer, sampler.stop_after or buffer) if method == "checked" and not sampler.query else 1
        options: dict[str, Any] = {
            "method": method,
            "final": sampler.final,
            "buffer": buffer,
            "query": sampler.query,
            "rounds": events // buffer,
        }
        return Batched(sampler.run, _advance, 1, 1, large_rows=width > 1, **options)

    def _starts(self, paths: Int[np.ndarray, "*shape"]) -> Starts:
        row = self.row[paths]
        return Starts(
            take(self.belief.states, (row, self.draw[paths])), self.belief.elapsed[row], self.reach[paths]
        )

    def _queue(self, waiting: Paths, width: int) -> Queue:
        """As many of the paths as have no more starts than there are lanes."""
        paths = waiting[: QUEUED_A_LANE * width]
        start = np.cumsum(run_starts(self.start[paths])) - 1
        paths, start = paths[start < width], start[start < width]
        places, firsts = (0, QUEUED_A_LANE * width - len(paths)), paths[run_starts(start)]
        starts = self._starts(np.pad(firsts, (0, width - len(firsts))))
        is_last = np.array(len(paths) == len(waiting))
        return Queue(np.pad(paths, places, constant_values=IDLE), np.pad(start, places), starts, is_last)

    def _extend(
        self, advance: Batched, lanes: Lanes, waiting: list[Paths]
    ) -> tuple[Lanes, Int[np.ndarray, " pools"]]:
        """One call for each pool. Gives their lanes after it, and how many paths each took up."""
        sampler, wanted = self.sampler, self.sampler.stop_after or NO_LIMIT
        queues = concatenate([take(self._queue(paths, lanes.path.shape[1]), None) for paths in waiting])
        # The host's clocks are in float64, so a long path gathers no rounding.
        at = lanes.at._replace(left=(self.reach[lanes.path] - self.clock[lanes.path]).clip(min=0))
        seeds = sampler.rng.integers(2**31, size=len(waiting))
        lanes, taken, drawn = advance(lanes._replace(at=at), queues, seeds, wanted)
        path, result = take(drawn, drawn.path != IDLE)
        failures = result.status[(result.status != Status.STUCK) | (sampler.stop_after is None)]
        if (worst := Status(failures.max(initial=0))) > Status.FULL:
            raise NumericalError(worst.message)
        if (
            sampler.stop_after is None
            and lanes.events[lanes.path != IDLE].max(initial=0) > sampler.max_events
        ):
            raise NumericalError(
                f"A sampled path passed {sampler.max_events:,} events, so the process seems to explode. "
                "Shorten the horizon, train for longer, or raise max_events if so many are expected."
            )

        kept = np.arange(result.waits.shape[1]) < result.count[:, None]
        events = Events(
            np.repeat(path, result.count).astype(int), result.waits[kept].astype(float), result.marks[kept]
        )
        np.add.at(self.clock, events.path, events.wait)
        if result.risk is not None:
            events = events._replace(risk=result.risk[kept].astype(float))
            np.add.at(self.exposure, events.path, result.risk[kept][:, 1])
            lanes = lanes._replace(path=np.where(self.exposure[lanes.path] > CERTAIN, IDLE, lanes.path))
        self.found.append(_with_details(events, take(result.details, kept)))
        self.proposals += int(result.proposals.sum())
        self.redrawn[path[result.redraws > 0]] = True
        self.cut_short[path] = result.status != Status.DONE  # a path's last round comes last
        return lanes, taken


def _running_sums(values: Float[np.ndarray, " n"], begins: Bool[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """They never fall within a run, and a value of 0 leaves one exactly as it was."""
    sums = np.cumsum(values)
    return sums - np.maximum.accumulate(np.append(0, sums)[:-1] * begins)


def _with_details(events: Events, details: Details | None) -> Events:
    if details is None:
        return events
    events = events._replace(
        amount=None if details.amount is None else np.asarray(details.amount, np.float64)
    )
    if details.basket is None:
        return events
    event, mark = np.nonzero(details.basket)
    joins = mark != events.mark[event]
    order = np.lexsort((joins, event))
    events, joins = take(events, event)._replace(mark=mark[order].astype(np.int32)), joins[order]
    return events._replace(
        wait=events.wait * ~joins,
        joins=joins,
        amount=None if events.amount is None else events.amount * ~joins,
    )


def _advance(
    model: Model,
    params: Params,
    lanes: Lanes,
    queue: Queue,
    seed: Int[Array, ""],
    most_events: Int[Array, ""],
    *,
    method: str,
    buffer: int,
    rounds: int,
    final: sampling.Marks,
    query: Query | None,
) -> tuple[Lanes, Int[Array, ""], Drawn]:
    decoder = model.bind(params).decoder
    sample = partial(sampling.sample, decoder, method=method, max_events=buffer, final=final)
    return run_lanes(
        forbidding(decoder, query, sample) if query else sample,
        lanes,
        queue,
        jax.random.key(seed),
        rounds,
        most_events,
    )
