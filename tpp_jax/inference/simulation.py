"""Futures that may cross windows. At a boundary the state resets, and the finished window is a reference."""

import math
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.ties import run_starts
from tpp_jax.inference.batching import states_held
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.sampling import Events, Sampler
from tpp_jax.inference.tracking import Draws, encode
from tpp_jax.inference.trained import Trained
from tpp_jax.process.base import take
from tpp_jax.process.forbidding import NO_EVENT, Query
from tpp_jax.process.sampling import Marks

GROUP = 20  # the most paths that share one encoding of their user's real windows


def simulate(
    run: Trained,
    histories: Histories,
    legs: Float[np.ndarray, " legs"],
    samples: int,
    rng: np.random.Generator,
    final: Marks,
    query: Query | None = None,
) -> Events:
    """`samples` futures of each history over the legs of a horizon. A path ends at one of the `final` marks.

    A windowed model's sequences must be in the run's own marks.
    """
    sampler = Sampler(run, rng, final=final, query=query)
    if len(legs) == 1:
        return _continue(sampler, histories, legs[0], samples)
    groups = math.ceil(samples / GROUP)
    size = math.ceil(samples / groups)
    events = _cross_windows(sampler, histories, legs, groups, size)
    user, sample = np.divmod(events.path, groups * size)
    kept = (sample < samples) & (sum_before(1.0 * np.isin(events.mark, final), run_starts(events.path)) == 0)
    return take(events._replace(path=user * samples + sample), kept)


def _cross_windows(
    sampler: Sampler, histories: Histories, legs: Float[np.ndarray, " legs"], groups: int, size: int
) -> Events:
    samples, limit = groups * size, sampler.run.config.data.max_references
    found = [_continue(sampler, histories, legs[0], samples)]
    for length in legs[1:]:
        if sampler.run.model.personalised:
            finished = [
                _finished_windows(histories, found[leg], legs[leg], samples, is_current=leg == 0)
                for leg in range(len(found))[-limit:]
                if legs[leg]
            ]
            real = (
                histories.references if legs[0] else np.column_stack([histories.references, histories.index])
            )
            found.append(_open_windows(sampler, histories.sequences, real, finished, length, groups, size))
        else:
            empty, index = Sequences.quiet(np.zeros(1), histories.sequences.labels), 0 * histories.index
            found.append(
                _continue(
                    sampler, Histories(empty, index, histories.references[:, :0], index), length, samples
                )
            )
    starts = np.cumsum(legs) - legs
    return Events.merged(
        [leg._replace(wait=start + leg.wait) for leg, start in zip(found, starts, strict=True)]
    )


def _continue(sampler: Sampler, histories: Histories, length: float, samples: int) -> Events:
    if not length:
        return Events.merged([])
    horizons, seed = np.full(len(histories), length), int(sampler.rng.integers(2**31))
    return Events.merged([part.events for part in sampler.after(histories, horizons, samples, seed)])


def _finished_windows(
    histories: Histories, leg: Events, length: float, samples: int, is_current: bool
) -> Sequences:
    """The window that each path completes in this leg. The current one begins with its real events."""
    old, paths = histories.sequences, np.arange(len(histories) * samples)
    current, leg = np.repeat(histories.index, samples), take(leg, leg.mark != NO_EVENT)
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
    return replace(Sequences.quiet(tail, old.labels), offsets=offsets, gaps=gap[order], marks=mark[order])


def _open_windows(
    sampler: Sampler,
    pool: Sequences,
    real: Int[np.ndarray, "users width"],
    finished: list[Sequences],
    length: float,
    groups: int,
    size: int,
) -> Events:
    """Sample a new window on each path, whose references are its user's `real` ones and its own `finished`.

    A group of paths is one row that holds all their references, so the real ones are encoded once.
    """
    run, limit = sampler.run, sampler.run.config.data.max_references
    real = real[:, max(real.shape[1] + len(finished) - limit, 0) :]
    columns = [np.repeat(real, groups, 0)]
    for windows in finished:
        columns.append(len(pool) + np.arange(len(windows)).reshape(-1, size))
        pool = pool.followed_by(windows)
    # Each path's references, as columns of the table counted from its end.
    own = np.arange(size)[:, None] - size * np.arange(len(finished), 0, -1)
    shared = np.broadcast_to(np.arange(len(finished) - limit, 0), (size, limit - len(finished)))
    table, targets = np.hstack(columns), np.hstack([shared - size * len(finished), own])

    draws, most, parts = Draws(1, int(sampler.rng.integers(2**31))), states_held(run.model, size), []
    for rows in np.split(np.arange(len(table)), np.arange(most, len(table), most)):
        states, _ = encode(run, pool, table[rows], rows, draws, targets)
        states = jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * size, *leaf.shape[2:]), states)
        zeros = np.zeros(len(rows) * size)
        events = sampler.from_belief(Belief(states, zeros[:, None], zeros), zeros + length).events
        parts.append(events._replace(path=events.path + rows[0] * size))
    return Events.merged(parts)
