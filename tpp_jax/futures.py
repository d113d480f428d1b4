"""Sampling many futures on the host: it goes on past full buffers, and stops a process that explodes."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax import functional
from tpp_jax.errors import NumericalError
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process import sampling
from tpp_jax.process.base import State, take
from tpp_jax.process.thinning import Status
from tpp_jax.queries import STATE_ELEMENTS, Histories, on_batch
from tpp_jax.trained import Trained

DRAWS = 16  # values of z from which each path takes one
BUFFER = 32
LANES = 256  # paths that advance together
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
    rng, most = np.random.default_rng(seed), max(1, min(64, 2**14 // num_samples))
    for chosen, examples in histories.batches(run, most):
        positions = np.resize(chosen, len(examples.references))
        options = (("draws", DRAWS),)
        belief = jax.device_get(
            on_batch(functional.believe, run.model, options, run.params, examples, seed, positions)
        )
        row = np.repeat(np.arange(len(chosen)), num_samples)
        draw = np.argmax(belief.log_weights[row] + rng.gumbel(size=belief.log_weights[row].shape), 1)
        reach = horizons[chosen][row] / run.model.scales.unit
        path, clock, mark, *counts = _complete(
            run, belief, row, draw, reach, rng, method, max_events, stop_after
        )
        history = chosen[row[path]]
        # The float32 clock of a path may round past its horizon.
        wait = np.minimum(clock * run.model.scales.unit, horizons[history])
        yield Futures(chosen, history, path % num_samples, wait, mark, *counts)


def _complete(
    run: Trained,
    belief: functional.Belief,
    row: Int[np.ndarray, " paths"],
    draw: Int[np.ndarray, " paths"],
    reach: Float[np.ndarray, " paths"],
    rng: np.random.Generator,
    method: str,
    max_events: int,
    stop_after: int | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    """Run every path to its horizon. As paths finish, waiting ones take their lanes."""
    width = min(LANES if len(row) > 64 else 64, max(8, STATE_ELEMENTS // run.model.num_marks))
    buffer = min(BUFFER, stop_after or BUFFER)
    found, proposals, redraws, started = [], 0, 0, 0
    lanes = None
    while started < len(row) or (lanes is not None and len(lanes.path)):
        new = np.arange(started, min(len(row), started + width - (0 if lanes is None else len(lanes.path))))
        fresh = _Lanes(new, np.zeros(len(new)), 0 * new, take(belief.states, (row[new], draw[new])))
        lanes = fresh if lanes is None else jax.tree.map(lambda *parts: np.concatenate(parts), lanes, fresh)
        started, count = started + len(new), len(lanes.path)

        full = take(lanes, np.resize(np.arange(count), width))
        elapsed = np.where(full.events == 0, np.asarray(belief.elapsed)[row[full.path]], np.float32(0))
        left = (
            np.where(np.arange(width) < count, reach[full.path] - full.clock, 0)
            .clip(min=0)
            .astype(np.float32)
        )
        result = _advance(
            run.model, method, buffer, run.params, full.state, elapsed, left, rng.integers(2**31)
        )
        result = take(jax.device_get(result), slice(count))
        if (worst := Status(result.status.max())) > Status.FULL:
            raise NumericalError(worst.message)

        clocks = lanes.clock[:, None] + np.cumsum(result.waits, 1, np.float64)
        kept = np.arange(buffer) < np.minimum(result.count, (stop_after or np.inf) - lanes.events)[:, None]
        found.append((lanes.path[np.nonzero(kept)[0]], clocks[kept], result.marks[kept]))
        proposals, redraws = (
            proposals + int(result.proposals.sum()),
            redraws + int((result.redraws > 0).sum()),
        )
        lanes = _Lanes(lanes.path, clocks[:, -1], lanes.events + result.count, result.state)
        if lanes.events.max() > max_events:
            raise NumericalError(
                f"A sampled path passed {max_events:,} events, so the process seems to explode. Shorten the "
                "horizon, train for longer, or raise max_events if so many are expected."
            )
        lanes = take(lanes, (result.status == Status.FULL) & (lanes.events < (stop_after or np.inf)))
    path, clock, mark = (np.concatenate(column) for column in zip(*found, strict=True))
    order = np.argsort(path, kind="stable")
    return path[order], clock[order], mark[order], proposals, redraws
