"""Sampled futures that may cross a windowed model's boundaries.

The boundaries cut a horizon into segments. At each boundary the state is reset, and the window that has just
finished, with its sampled events, becomes a reference of the next.
"""

import math
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events import hashing
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.segments import run_starts
from tpp_jax.events.sequences import Sequences
from tpp_jax.inference.batching import in_parts, states_held
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.encoding import Draws, encode
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.sampling import Events, Owners, Sampler
from tpp_jax.process.base import take
from tpp_jax.process.forbidding import NO_EVENT

Segments = Float[np.ndarray, " segments"]  # their lengths; the first is 0 if the horizon starts at a boundary

GROUP = 20  # the most paths that share one encoding of their user's real windows
PATHS_A_DRAW = 4  # about this many of a user's paths share one draw of z

TakenDraws = Int[np.ndarray, "histories samples"]  # the draw of z with which each path began


def simulate(
    sampler: Sampler, histories: Histories, segments: Segments, owners: Owners, samples: int
) -> tuple[Events, TakenDraws]:
    """`samples` futures of each history over the segments of a horizon.

    A windowed model's sequences must be in the run's own marks, since sampled windows are added to them.
    """
    if len(segments) == 1:
        return _continue(sampler, histories, segments[0], owners, samples)

    # A user's paths form groups of equal size, so a few more may be drawn than are wanted.
    groups = math.ceil(samples / GROUP)
    group_size = math.ceil(samples / groups)
    events, draws = _cross_windows(sampler, histories, segments, owners, groups, group_size)
    user, sample = np.divmod(events.path, groups * group_size)
    has_ended = sum_before(np.isin(events.mark, sampler.final), run_starts(events.path)) > 0
    kept = take(events._replace(path=user * samples + sample), (sample < samples) & ~has_ended)
    return kept, draws[:, :samples]


def _continue(
    sampler: Sampler, histories: Histories, length: float, owners: Owners, samples: int
) -> tuple[Events, TakenDraws]:
    if not length:
        return Events.merged([]), np.zeros((len(histories), samples), int)
    horizons = np.full(len(histories), length)
    parts = list(sampler.after(histories, horizons, owners, samples, samples // PATHS_A_DRAW))
    draws = np.concatenate([part.draw for part in parts]).reshape(-1, samples)
    return Events.merged([part.events for part in parts]), draws


def _cross_windows(
    sampler: Sampler, histories: Histories, segments: Segments, owners: Owners, groups: int, group_size: int
) -> tuple[Events, TakenDraws]:
    samples = groups * group_size
    limit = sampler.run.config.data.max_references
    real = histories.references
    if not segments[0]:  # the current window is already whole
        real = np.column_stack([real, histories.index])

    in_current_window, draws = _continue(sampler, histories, segments[0], owners, samples)
    sampled = [in_current_window]
    for segment, length in enumerate(segments[1:], 1):
        owners = owners._replace(key=hashing.combined(segment, owners.key))  # new random numbers
        if not sampler.run.model.personalised:
            events, _ = _continue(sampler, _without_pasts(histories), length, owners, samples)
        else:
            finished = [
                _finished_windows(histories, sampled[number], segments[number], samples, number == 0)
                for number in range(segment)[-limit:]
                if segments[number]
            ]
            events = _new_windows(
                sampler, histories.sequences, real, finished, length, owners.repeated(groups), group_size
            )
        sampled.append(events)
    starts = np.cumsum(segments) - segments
    shifted = [
        events._replace(wait=start + events.wait) for events, start in zip(sampled, starts, strict=True)
    ]
    return Events.merged(shifted), draws


def _without_pasts(histories: Histories) -> Histories:
    """As many histories, each at the start of an empty window."""
    empty = Sequences.quiet(np.zeros(1), histories.sequences.labels)
    index = np.zeros_like(histories.index)
    return Histories(empty, index, histories.references[:, :0], index)


def _finished_windows(
    histories: Histories, events: Events, length: float, samples: int, is_current: bool
) -> Sequences:
    """The window that each path finishes in a segment. The current window begins with its real events."""
    pool = histories.sequences
    current = np.repeat(histories.index, samples)
    events = take(events, events.mark != NO_EVENT)
    silence = pool.tail[current] if is_current else np.zeros(len(current))
    owner, mark = events.path, events.mark
    gap = np.where(run_starts(owner), silence[owner] + events.wait, np.diff(events.wait, prepend=0.0))
    tail = silence + length
    np.minimum.at(tail, owner, length - events.wait)
    if is_current:
        real = pool.event_index(current)
        owner = np.append(np.repeat(np.arange(len(current)), pool.lengths(current)), owner)
        gap = np.append(pool.gaps[real], gap)
        mark = np.append(pool.marks[real], mark)
    order = np.argsort(owner, kind="stable")
    offsets = np.append(0, np.cumsum(np.bincount(owner, minlength=len(current))))
    return replace(Sequences.quiet(tail, pool.labels), offsets=offsets, gaps=gap[order], marks=mark[order])


def _new_windows(
    sampler: Sampler,
    pool: Sequences,
    real: Int[np.ndarray, "users width"],
    finished: list[Sequences],
    length: float,
    groups: Owners,
    group_size: int,
) -> Events:
    """Sample a new window on each path. Its references are its user's `real` ones and its own `finished`.

    A group of paths is one row of a table of references, so that the real ones are encoded once. The row
    holds those, and then a column for each path of the group in each finished segment.
    """
    run = sampler.run
    real_count = run.config.data.max_references - len(finished)
    columns = [np.repeat(real[:, max(real.shape[1] - real_count, 0) :], len(groups.key) // len(real), 0)]
    for windows in finished:
        columns.append(len(pool) + np.arange(len(windows)).reshape(-1, group_size))
        pool = pool.followed_by(windows)
    table = np.hstack(columns)

    # Each path's references, as columns of the table counted back from its end.
    sampled_columns = np.arange(-group_size * len(finished), 0).reshape(-1, group_size).T
    real_columns = np.arange(-real_count, 0) - sampled_columns.size
    targets = np.hstack([np.tile(real_columns, (group_size, 1)), sampled_columns])

    parts = []
    for rows in in_parts(np.arange(len(table)), states_held(run.model, group_size)):
        owners = take(groups, rows)
        by_group = encode(run, pool, table[rows], owners.key.astype(np.uint32), Draws(1), targets).states
        states = jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * group_size, *leaf.shape[2:]), by_group)
        paths = len(rows) * group_size
        belief = Belief(states, log_weights=np.zeros((paths, 1)), elapsed=np.zeros(paths))
        events = sampler.from_belief(belief, np.full(paths, length), owners.repeated(group_size)).events
        parts.append(events._replace(path=events.path + rows[0] * group_size))
    return Events.merged(parts)
