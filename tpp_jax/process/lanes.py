"""Sampling many paths of unequal lengths side by side.

A lane is one entry of a `vmap`, and draws one path at a time. When its path ends it takes the next from a
queue, so that no lane idles while a long path finishes. Each path brings its own random key, so its events
do not depend on its lane or on the other paths.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from tpp_jax.events.slots import AnyArray
from tpp_jax.process.base import State, select, take
from tpp_jax.process.forcing import Forcing
from tpp_jax.process.sampling import Path
from tpp_jax.process.thinning import Status

IDLE = -1


class Starts(NamedTuple):
    """States from which to sample."""

    state: State
    elapsed: Float[AnyArray, "..."]  # since each was made
    left: Float[AnyArray, "..."]  # until the horizon


class Randomness(NamedTuple):
    """What makes a path differ from the others that share its start."""

    key: UInt32[AnyArray, "... 2"]
    forcing: Forcing | None = None


class Lanes(NamedTuple):
    path: Int[AnyArray, "... lanes"]  # or IDLE
    events: Int[AnyArray, "... lanes"]  # on that path so far
    at: Starts
    randomness: Randomness


class Queue(NamedTuple):
    path: Int[AnyArray, "... places"]  # padded behind with IDLE
    start: Int[AnyArray, "... places"]  # among the starts, which many paths may share
    randomness: Randomness
    starts: Starts
    is_last: Bool[AnyArray, "..."]  # whether no more paths will follow these


class Drawn(NamedTuple):
    """What each lane drew in each round. The paths lack their states."""

    path: Int[AnyArray, "..."]
    found: Any


Step = Callable[[Starts, PRNGKeyArray, Forcing | None], tuple[Path, Forcing | None]]


def run_lanes(
    step: Step, lanes: Lanes, queue: Queue, rounds: int, most_events: Int[Array, ""]
) -> tuple[Lanes, Int[Array, ""], Drawn]:
    """Fill `step`'s buffer on every lane, round after round. Also gives how many paths left the queue.

    It stops early once the queue is empty, or after the last queue once every path has ended.
    """
    waiting = (queue.path != IDLE).sum()

    def draw(lanes: Lanes) -> tuple[Lanes, Drawn]:
        state, elapsed, left = lanes.at
        path_keys = jax.random.wrap_key_data(lanes.randomness.key, impl="threefry2x32")
        keys = jax.vmap(jax.random.fold_in)(path_keys, lanes.events)
        at = Starts(state, elapsed, jnp.where(lanes.path == IDLE, 0, left))
        found, forcing = jax.vmap(step)(at, keys, lanes.randomness.forcing)
        events = lanes.events + found.count
        path = jnp.where((found.status == Status.FULL) & (events < most_events), lanes.path, IDLE)
        elapsed = jnp.zeros_like(elapsed) if found.elapsed is None else found.elapsed
        at = Starts(found.state, elapsed, jnp.maximum(left - found.waits.sum(1), 0))
        randomness = lanes.randomness._replace(forcing=forcing)
        return Lanes(path, events, at, randomness), Drawn(lanes.path, found._replace(state=None))

    def unfinished(carry: tuple[Array, Lanes, Array, Drawn]) -> Bool[Array, ""]:
        number, lanes, taken, _ = carry
        return (number < rounds) & ((taken < waiting) | (queue.is_last & (lanes.path != IDLE).any()))

    def one_round(carry: tuple[Array, Lanes, Array, Drawn]) -> tuple[Array, Lanes, Array, Drawn]:
        number, lanes, taken, drawn = carry
        place = taken + jnp.cumsum(lanes.path == IDLE) - 1
        refilled = (lanes.path == IDLE) & (place < waiting)
        fresh = Lanes(
            path=queue.path[place],
            events=jnp.zeros_like(lanes.events),
            at=take(queue.starts, queue.start[place]),
            randomness=take(queue.randomness, place),
        )
        lanes, new = draw(select(refilled, fresh, lanes))
        drawn = jax.tree.map(lambda every, one: every.at[number].set(one), drawn, new)
        return number + 1, lanes, taken + refilled.sum(), drawn

    draw = jax.jit(draw, inline=True)  # so that it is traced once
    nothing = jax.tree.map(
        lambda like: jnp.full((rounds, *like.shape), IDLE, like.dtype), draw.eval_shape(lanes)[1]
    )
    start = jnp.int32(0), lanes, jnp.zeros_like(waiting), nothing
    _, lanes, taken, drawn = jax.lax.while_loop(unfinished, one_round, start)
    return lanes, taken, drawn
