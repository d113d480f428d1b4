"""Futures that may cross windows. At a boundary the state resets, and the finished window is a reference."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax import functional
from tpp_jax.data.events import EventData
from tpp_jax.data.sequences import Sequences
from tpp_jax.data.slots import Example
from tpp_jax.data.ties import run_starts
from tpp_jax.inference import sampling as futures
from tpp_jax.inference.queries import STATE_ELEMENTS, Histories, on_batch
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import State
from tpp_jax.tables.present import Outlook, Present, in_blocks, joined, quiet

BLOCK_EVENTS = 2**19  # about this many sampled events are held at once
GROUP = 20  # the most paths that share one encoding of their user's real windows
GROUPS_AT_ONCE = 64


class Events(NamedTuple):
    """Sampled events, by path and then time. Path `u * samples + s` is sample `s` of a block's user `u`."""

    path: Int[np.ndarray, " events"]
    wait: Float[np.ndarray, " events"]  # since now, or since the start of a leg
    mark: Int[np.ndarray, " events"]


def simulate(
    run: Trained, data: EventData, outlook: Outlook, samples: int, seed: int
) -> Iterator[tuple[Present, Events]]:
    """`samples` futures of every user, a block of users at a time."""
    rng = np.random.default_rng(seed)
    groups = math.ceil(samples / GROUP)
    size = math.ceil(samples / groups)
    a_window = np.bincount(data.user, np.diff(data.sequences.offsets)) / np.bincount(data.user)
    a_path = len(outlook.legs) + a_window * (1 + outlook.horizon / run.model.window)
    for present in in_blocks(run, data, samples * a_path / BLOCK_EVENTS):
        path, wait, mark = _cross_windows(run, present, outlook, groups, size, rng)
        user, sample = np.divmod(path, groups * size)
        kept = sample < samples
        yield present, Events((user * samples + sample)[kept], wait[kept], mark[kept])


def _cross_windows(
    run: Trained, present: Present, outlook: Outlook, groups: int, size: int, rng: np.random.Generator
) -> Events:
    samples, limit = groups * size, run.config.data.max_references
    legs = [_continue(run, present.histories, outlook.legs[0], samples, rng)]
    for length in outlook.legs[1:]:
        if run.model.personalised:
            finished = [
                _finished_windows(present, legs[leg], outlook.legs[leg], samples, is_current=leg == 0)
                for leg in range(len(legs))[-limit:]
                if outlook.legs[leg]
            ]
            real = present.recent[:, :-1] if outlook.legs[0] else present.recent
            legs.append(_open_windows(run, present.sequences, real, finished, length, groups, size, rng))
        else:
            users = np.zeros(len(present.user), int)
            fresh = Histories(quiet(np.zeros(1), run.vocabulary.labels), users, present.recent[:, :0])
            legs.append(_continue(run, fresh, length, samples, rng))
    return _merged(
        [leg._replace(wait=start + leg.wait) for leg, start in zip(legs, outlook.starts, strict=True)]
    )


def _merged(parts: list[Events]) -> Events:
    nothing = Events(np.zeros(0, int), np.zeros(0), np.zeros(0, np.int32))
    path, wait, mark = (np.concatenate(column) for column in zip(nothing, *parts, strict=True))
    order = np.argsort(path, kind="stable")
    return Events(path[order], wait[order], mark[order])


def _continue(
    run: Trained, histories: Histories, length: float, samples: int, rng: np.random.Generator
) -> Events:
    if not length:
        return _merged([])
    horizons, seed = np.full(len(histories.index), length), int(rng.integers(2**31))
    found = futures.sample_futures(run, histories, horizons, samples, seed=seed)
    return _merged([Events(part.history * samples + part.sample, part.wait, part.mark) for part in found])


def _finished_windows(
    present: Present, leg: Events, length: float, samples: int, is_current: bool
) -> Sequences:
    """The window that each path completes in this leg. The current one begins with its real events."""
    old, paths = present.sequences, np.arange(len(present.user) * samples)
    current = np.repeat(present.recent[:, -1], samples)
    silence = old.tail[current] * is_current
    owner, mark = leg.path, leg.mark
    gap = np.where(run_starts(owner), silence[owner] + leg.wait, np.diff(leg.wait, prepend=0.0))
    tail = silence + length
    np.minimum.at(tail, owner, length - leg.wait)
    if is_current:
        real = old.event_index(current)
        owner = np.append(np.repeat(paths, old.lengths(current)), owner)
        gap, mark = np.append(old.gaps[real], gap), np.append(old.marks[real], mark)
    order = np.argsort(owner, kind="stable")
    offsets = np.append(0, np.cumsum(np.bincount(owner, minlength=len(paths))))
    return replace(quiet(tail, old.labels), offsets=offsets, gaps=gap[order], marks=mark[order])


def _open_windows(
    run: Trained,
    pool: Sequences,
    real: Int[np.ndarray, "users width"],
    finished: list[Sequences],
    length: float,
    groups: int,
    size: int,
    rng: np.random.Generator,
) -> Events:
    """Sample a new window on each path, whose references are its user's `real` ones and its own `finished`.

    A group of paths is one example that holds all their references, so the real ones are encoded once.
    """
    limit = run.config.data.max_references
    real = real[:, max(real.shape[1] + len(finished) - limit, 0) :]
    table = [np.repeat(real, groups, 0)]
    for windows in finished:
        table.append(len(pool) + np.arange(len(windows)).reshape(-1, size))
        pool = joined(pool, windows)
    # Each path's references, as columns of the table counted from its end.
    own = np.arange(size)[:, None] - size * np.arange(len(finished), 0, -1)
    shared = np.broadcast_to(np.arange(len(finished) - limit, 0), (size, limit - len(finished)))
    columns = np.hstack([shared - size * len(finished), own])

    empty = np.full(len(table[0]), len(pool))
    histories = Histories(joined(pool, quiet(np.zeros(1), pool.labels)), empty, np.hstack(table))
    most = max(1, min(GROUPS_AT_ONCE, STATE_ELEMENTS // (size * run.model.num_marks)))
    parts, unit = [], run.model.scales.unit
    for chosen, examples in histories.batches(run, most):
        rows, seed = np.arange(len(examples.references)), int(rng.integers(2**31))
        every_row = np.broadcast_to(columns, (len(rows), *columns.shape))
        states = on_batch(_initial_states, run.model, (), run.params, examples, seed, rows, every_row)
        row, member = np.divmod(np.arange(len(chosen) * size), size)
        reach = np.full(len(row), length / unit)
        paths = futures.Paths(run, "auto", rng, 0 * reach, reach, futures.MAX_EVENTS, None)
        paths.complete(jax.device_get(states), row, member)
        path, clock, mark = paths.events()
        parts.append(Events((chosen[row] * size + member)[path], np.minimum(clock * unit, length), mark))
    return _merged(parts)


@full_precision
def _initial_states(
    model: Model, params: Params, example: Example, key: PRNGKeyArray, columns: Int[Array, "paths references"]
) -> State:
    network, references = model.bind(params), functional.references_in(model, example)
    chosen = jnp.take(example.references, columns, mode="fill", fill_value=-1)
    references = references._replace(chosen=chosen)
    return network.initial_states(network.posterior(references).sample(key), references)
