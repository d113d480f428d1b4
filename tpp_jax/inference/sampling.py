"""Sampling many futures on the host: it goes on past full buffers, and stops a process that explodes."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax import functional
from tpp_jax.errors import NumericalError
from tpp_jax.inference.queries import STATE_ELEMENTS, Histories, on_batch, require_whole
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process import sampling
from tpp_jax.process.base import State, take
from tpp_jax.process.thinning import Status

DRAWS, MOST_DRAWS = 16, 256  # values of z from which each path takes one; small batches afford more
DRAWN_SLOTS = 2**14
BUFFER, SHORT_BUFFER = 32, 4  # while many paths wait, a short buffer frees finished lanes sooner
LANES = 128  # paths that advance together
LONG_PATH = 1024
MAX_EVENTS = 100_000


class Futures(NamedTuple):
    """The sampled events of some histories, by history, then sample, then time."""

    histories: Int[np.ndarray, " covered"]  # those whose futures these are, with events or without
    history: Int[np.ndarray, " events"]
    sample: Int[np.ndarray, " events"]
    wait: Float[np.ndarray, " events"]  # since the end of the history
    mark: Int[np.ndarray, " events"]
    proposals: int
    redraws: int


class _Lanes(NamedTuple):
    """Paths that have not reached their horizon. Times are in the network's unit."""

    path: Int[np.ndarray, " lanes"]
    clock: Float[np.ndarray, " lanes"]
    events: Int[np.ndarray, " lanes"]
    state: State


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
@full_precision
def _advance(
    model: Model,
    method: str,
    buffer: int,
    params: Params,
    states: State,
    elapsed: Float[Array, " lanes"],
    horizons: Float[Array, " lanes"],
    seed: Int[Array, ""],
) -> sampling.Path:
    sample = functools.partial(sampling.sample, model.bind(params).decoder, method=method, max_events=buffer)
    return jax.vmap(sample)(states, elapsed, horizons, jax.random.split(jax.random.key(seed), len(elapsed)))


def sample_futures(
    run: Trained,
    histories: Histories,
    horizons: Float[np.ndarray, " histories"],
    num_samples: int,
    *,
    seed: int = 0,
    method: str = "auto",
    max_events: int = MAX_EVENTS,
    stop_after: int | None = None,
) -> Iterator[Futures]:
    """`num_samples` futures of each history, for a few histories at a time and in no set order.

    A path with more than `max_events` events is an error. With `stop_after`, paths end at that many.
    """
    require_whole("num_samples", num_samples, 1)
    require_whole("max_events", max_events, 1)
    require_whole("seed", seed, 0)
    rng, most = np.random.default_rng(seed), max(1, min(64, 2**14 // num_samples))
    for chosen, examples in histories.batches(run, most):
        positions = np.resize(chosen, len(examples.references))
        room = DRAWS * STATE_ELEMENTS // (len(positions) * run.model.num_marks)
        options = (("draws", max(DRAWS, min(MOST_DRAWS, DRAWN_SLOTS // examples.slots.gap.size, room))),)
        belief = jax.device_get(
            on_batch(functional.believe, run.model, options, run.params, examples, seed, positions)
        )
        row = np.repeat(np.arange(len(chosen)), num_samples)
        draw = np.concatenate([_choose(each, num_samples, rng) for each in belief.log_weights[: len(chosen)]])
        reach = horizons[chosen][row] / run.model.scales.unit
        paths = Paths(run, method, rng, np.asarray(belief.elapsed)[row], reach, max_events, stop_after)
        paths.complete(belief.states, row, draw)
        path, clock, mark = paths.events()
        history = chosen[row[path]]
        # The float32 clock of a path may round past its horizon.
        wait = np.minimum(clock * run.model.scales.unit, horizons[history])
        yield Futures(chosen, history, path % num_samples, wait, mark, paths.proposals, len(paths.redrawn))


def _choose(log_weights: Any, count: int, rng: np.random.Generator) -> Int[np.ndarray, " count"]:
    if not np.isfinite(log_weights.max()):
        raise NumericalError("The likelihood of a history is not finite: check its times, or train again.")
    weights = np.exp(np.asarray(log_weights, np.float64) - log_weights.max())
    return rng.choice(len(weights), count, p=weights / weights.sum())


@dataclass
class Paths:
    """Collects the events of many paths."""

    run: Trained
    method: str
    rng: np.random.Generator
    elapsed: Float[np.ndarray, " paths"]
    reach: Float[np.ndarray, " paths"]
    max_events: int
    stop_after: int | None
    proposals: int = 0
    redrawn: set[int] = field(default_factory=set)
    found: list[tuple[np.ndarray, ...]] = field(default_factory=list)

    def complete(
        self, states: State, row: Int[np.ndarray, " paths"], draw: Int[np.ndarray, " paths"]
    ) -> None:
        """Run every path to its horizon. As paths finish, waiting ones take their lanes."""

        def begin(paths: np.ndarray) -> _Lanes:
            return _Lanes(paths, np.zeros(len(paths)), 0 * paths, take(states, (row[paths], draw[paths])))

        width = min(LANES if len(row) > 64 else 64, max(8, STATE_ELEMENTS // self.run.model.num_marks))
        buffer = min(SHORT_BUFFER if len(row) > 4 * width else BUFFER, self.stop_after or BUFFER)
        waiting, lanes, scouted = np.arange(len(row)), begin(np.arange(0)), False
        while len(waiting) or len(lanes.path):
            new, waiting = np.split(waiting, [width - len(lanes.path)])
            lanes = jax.tree.map(lambda *parts: np.concatenate(parts), lanes, begin(new))
            lanes = self._extend(lanes, width, buffer)
            if not scouted and lanes.events.max(initial=0) >= LONG_PATH:
                # One long path runs ahead alone, which shows an explosion at a fraction of the cost.
                ahead = np.arange(len(lanes.path)) == lanes.events.argmax()
                scout, lanes, scouted = take(lanes, ahead), take(lanes, ~ahead), True
                while len(scout.path):
                    scout = self._extend(scout, 1, LONG_PATH)

    def _extend(self, lanes: _Lanes, width: int, buffer: int) -> _Lanes:
        """Sample up to `buffer` more events on each lane, and return the lanes that are unfinished."""
        count, wanted = len(lanes.path), self.stop_after or np.inf
        full = take(lanes, np.resize(np.arange(count), width))
        elapsed = np.where(full.events == 0, self.elapsed[full.path], 0).astype(np.float32)
        left = (self.reach[full.path] - full.clock).clip(min=0) * (np.arange(width) < count)
        inputs = full.state, elapsed, left.astype(np.float32), self.rng.integers(2**31)
        result = _advance(self.run.model, self.method, buffer, self.run.params, *inputs)
        result = take(jax.device_get(result), slice(count))
        if (worst := Status(result.status.max())) > Status.FULL:
            raise NumericalError(worst.message)

        clocks = lanes.clock[:, None] + np.cumsum(result.waits, 1, np.float64)
        kept = np.arange(buffer) < np.minimum(result.count, wanted - lanes.events)[:, None]
        self.found.append((lanes.path[np.nonzero(kept)[0]], clocks[kept], result.marks[kept]))
        self.proposals += int(result.proposals.sum())
        self.redrawn.update(lanes.path[result.redraws > 0].tolist())
        lanes = _Lanes(lanes.path, clocks[:, -1], lanes.events + kept.sum(1), result.state)
        if lanes.events.max() > self.max_events:
            raise NumericalError(
                f"A sampled path passed {self.max_events:,} events, so the process seems to explode. Shorten "
                "the horizon, train for longer, or raise max_events if so many are expected."
            )
        return take(lanes, (result.status == Status.FULL) & (lanes.events < wanted))

    def events(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The path, time and mark of every event, by path and then by time."""
        path, clock, mark = (np.concatenate(column) for column in zip(*self.found, strict=True))
        order = np.argsort(path, kind="stable")
        return path[order], clock[order], mark[order]
