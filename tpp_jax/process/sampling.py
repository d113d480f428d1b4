"""Continue a history, one event at a time, until a horizon."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tpp_jax.errors import InputError
from tpp_jax.events.slots import AnyArray, Details, Slots
from tpp_jax.process.base import HasBound, HasGapSampler, PointProcess, Scalar, State, select, take
from tpp_jax.process.blocks import map_in_blocks
from tpp_jax.process.marks import draw_event
from tpp_jax.process.thinning import Draw, Status, thin_under_bound, thin_under_rate

# These all belong to the `checked` sampler.
CHECK_TIMES = 1000  # at which a path's intensity is compared with the dominating rate
MAX_REDRAWS = 30
RATE_MARGIN = 3.0  # the dominating rate is this many times the highest intensity that was seen
LOOK_AHEAD = 32  # times within a wait at which to look for that intensity
UNLIKELY = 20.0  # almost no wait lasts until the integrated intensity is this large

Marks = tuple[int, ...]


class Weights(NamedTuple):
    """What each event of a forced path counts for: see `forcing`."""

    weight: Float[AnyArray, "..."]  # in a mean
    happens: Bool[AnyArray, "..."]  # whether it also belongs to the path's ordinary future
    mean_amount: Float[AnyArray, "..."] | None  # given its mark and the events before it


class Path(NamedTuple):
    """Sampled events. After `Status.FULL`, sampling goes on from `state` with no time elapsed."""

    waits: Float[Array, "... buffer"]  # since the previous event; for the first, since sampling began
    marks: Int[Array, "... buffer"]
    count: Int[Array, "..."]  # type: ignore[assignment]
    status: Int[Array, "..."]
    proposals: Int[Array, "..."]
    redraws: Int[Array, "..."]
    state: State
    details: Details | None = None  # the amount and the basket of each event, where the process has them
    # Only where marks are forbidden: see `forbidding`.
    risk: Float[Array, "... buffer 2"] | None = None
    elapsed: Float[Array, "..."] | None = None  # since `state` was made
    weights: Weights | None = None  # only where events are forced


def sample(
    process: PointProcess,
    state: State,
    elapsed: Scalar | float,
    horizon: Scalar | float,
    key: PRNGKeyArray,
    *,
    method: str = "auto",
    max_events: int = 64,
    rate: Scalar | float | None = None,
    final: Marks = (),
) -> Path:
    """Sample the events of the next `horizon`, given none in the `elapsed` since the last.

    Args:
        method: `bound`, `direct`, `checked`, or `auto` for the best that the process allows.
        max_events: The size of the buffer.
        rate: The first dominating rate of `checked`. By default a discarded pilot path sets it.
        final: Marks with which the path ends.
    """
    method = sampler_named(process, method)
    if max_events < 1:
        raise InputError(f"`max_events` is {max_events}: give 1 or more.")
    elapsed, horizon = jnp.asarray(elapsed, float), jnp.asarray(horizon, float)
    if method == "checked":
        return _checked(process, state, elapsed, horizon, key, max_events, rate, final)
    draw = thin_under_bound if method == "bound" else _draw_directly
    return _draw_path(process, partial(draw, process), state, elapsed, horizon, key, max_events, final)


def sampler_named(process: PointProcess, method: str) -> str:
    """`auto` is the best that the process allows."""
    usable = {
        "bound": isinstance(process, HasBound),
        "direct": isinstance(process, HasGapSampler),
        "checked": True,
    }
    methods = [name for name in process.SAMPLERS if usable[name]]
    if method not in ("auto", *methods):
        name = type(process).__name__
        raise InputError(f"{name} has no sampler {method!r}: use auto, {', '.join(methods)}.")
    return methods[0] if method == "auto" else method


def _draw_directly(
    process: PointProcess, state: State, lower: Scalar, reach: Scalar, key: PRNGKeyArray
) -> Draw:
    assert isinstance(process, HasGapSampler)
    wait = jnp.maximum(process.sample_gap(state, lower, key) - lower, 0)
    status = jnp.where(jnp.isnan(wait), jnp.int32(Status.STUCK), jnp.int32(Status.DONE))
    return Draw(wait, wait < reach, jnp.int32(1), status)


def _draw_path(
    process: PointProcess,
    draw_wait: Callable[[State, Scalar, Scalar, PRNGKeyArray], Draw],
    state: State,
    elapsed: Scalar,
    horizon: Scalar,
    key: PRNGKeyArray,
    max_events: int,
    final: Marks,
) -> Path:
    """Fill a buffer with events, whose waits come from `draw_wait(state, elapsed, time left, key)`."""

    def unfinished(carry: tuple[Path, Scalar, Scalar]) -> Bool[Array, ""]:
        return (carry[0].status == Status.FULL) & (carry[0].count < max_events)

    def add_event(carry: tuple[Path, Scalar, Scalar]) -> tuple[Path, Scalar, Scalar]:
        path, elapsed, left = carry
        time_key, mark_key = jax.random.split(jax.random.fold_in(key, path.count))
        prepared = process.prepared(path.state)
        draw = draw_wait(prepared, elapsed, left, time_key)
        path = with_event(process, path, prepared, elapsed, draw, mark_key, final)
        return path, jnp.zeros_like(elapsed), left - jnp.where(draw.found, draw.wait, 0)

    start = empty_path(process, state, max_events), elapsed, horizon
    return (add_event(start) if max_events == 1 else jax.lax.while_loop(unfinished, add_event, start))[0]


def with_event(
    process: PointProcess,
    path: Path,
    prepared: State,
    elapsed: Scalar,
    draw: Draw,
    key: PRNGKeyArray,
    final: Marks,
) -> Path:
    """If the draw found a time, draw the rest of that event and add it. `prepared` is the path's state."""
    found = draw.found & (draw.status == Status.DONE)
    wait = jnp.where(found, draw.wait, 0)
    event = draw_event(process, prepared, elapsed + wait, key)
    # An array of the final marks could be empty, which `on_mesh` forbids.
    basket = event.details and event.details.basket
    is_last = jnp.array(False)
    for mark in final:
        is_last |= event.mark == mark if basket is None else basket[mark]
    here = found & (jnp.arange(len(path.waits)) == path.count)
    return path._replace(
        waits=jnp.where(here, wait, path.waits),
        marks=jnp.where(here, event.mark, path.marks),
        details=jax.tree.map(lambda kept, new: kept.at[path.count].set(new), path.details, event.details),
        count=path.count + found,
        status=jnp.where(found & ~is_last, jnp.int32(Status.FULL), draw.status),
        proposals=path.proposals + draw.proposals,
        state=select(found, process.observe(prepared, event), path.state),
    )


def empty_path(process: PointProcess, state: State, size: int) -> Path:
    zero, full = jnp.int32(0), jnp.int32(Status.FULL)
    one = jax.eval_shape(lambda: draw_event(process, state, jnp.zeros(()), jax.random.key(0)).details)
    details = jax.tree.map(lambda like: jnp.zeros((size, *like.shape), like.dtype), one)
    return Path(jnp.zeros(size), jnp.zeros(size, jnp.int32), zero, full, zero, zero, state, details=details)


def _peak(
    process: PointProcess, state: State, elapsed: Scalar, horizon: Scalar, path: Path, key: PRNGKeyArray
) -> Scalar:
    """The highest total intensity along a path, at uniform times and just after each event."""
    position = jnp.arange(len(path.waits) + 1)
    waits = jnp.append(path.waits, 0)
    lower = jnp.where(position == 0, elapsed, 0)
    event = position < path.count
    never = jnp.zeros_like(event)
    slots = Slots(
        lower + waits, lower, jnp.append(path.marks, 0), event, never, never, jnp.zeros_like(position)
    )
    slots = slots._replace(details=jax.tree.map(lambda leaf: jnp.concatenate([leaf, leaf[:1]]), path.details))
    _, states = process.scan(take(state, None), take(state, None), take(slots, (slice(None), None)))

    starts = jnp.cumsum(waits) - waits
    covered = jnp.where(path.status == Status.DONE, horizon, starts[-1])
    times = covered * jax.random.uniform(key, (CHECK_TIMES,))
    slot = jnp.minimum(jnp.searchsorted(starts, times, side="right") - 1, path.count)
    after_events = jnp.minimum(position, path.count)
    since = jnp.append(times - starts[slot] + lower[slot], lower[after_events])

    def intensity(slot: Int[Array, ""], since: Scalar) -> Scalar:
        return process.total_intensity(take(states, (slot, 0)), since)

    return map_in_blocks(
        intensity, jnp.append(slot, after_events), since, width=8 * process.marks_a_pass()
    ).max()


def _likely_peak(process: PointProcess, state: State, lower: Scalar, reach: Scalar) -> Scalar:
    """The highest total intensity that the wait for one event may well meet, on a geometric grid."""
    scale = process.time_scale(state)
    span = jnp.log1p(jnp.minimum(reach / scale, 1e9))  # the reach may be infinite
    waits = scale * jnp.expm1(span * jnp.linspace(0, 1, LOOK_AHEAD))
    rates = jax.vmap(process.total_intensity, (None, 0))(state, lower + waits)
    passed = jnp.cumsum(jnp.diff(waits) * jnp.maximum(rates[:-1], rates[1:]))
    return jnp.where(jnp.append(0, passed) < UNLIKELY, rates, 0).max()


def _checked(
    process: PointProcess,
    state: State,
    elapsed: Scalar,
    horizon: Scalar,
    key: PRNGKeyArray,
    max_events: int,
    rate: Scalar | float | None,
    final: Marks,
) -> Path:
    """The sampler of the paper's supplement A.3: one rate, a check, and a redraw if the check fails."""
    pilots = int(rate is None)  # without a given rate, the first path only serves to find one
    if rate is None:
        # Redraws favour quiet paths, so the first rate already allows for a burst, and for a long wait.
        def burst(state: State, key: PRNGKeyArray) -> tuple[State, Scalar]:
            gap = process.time_scale(state)
            state = process.observe(state, draw_event(process, state, gap, key))
            return state, _likely_peak(process, state, jnp.zeros_like(gap), horizon)

        _, bursts = jax.lax.scan(burst, state, jax.random.split(jax.random.fold_in(key, MAX_REDRAWS + 2), 4))
        rate = RATE_MARGIN * jnp.maximum(bursts.max(), _likely_peak(process, state, elapsed, horizon))

    def attempt(carry: tuple[Path, Scalar, Array]) -> tuple[Path, Scalar, Array]:
        _, rate, tries = carry
        path_key, check_key = jax.random.split(jax.random.fold_in(key, tries))
        draw = partial(thin_under_rate, process, rate)
        path = _draw_path(process, draw, state, elapsed, horizon, path_key, max_events, final)
        peak = _peak(process, state, elapsed, horizon, path, check_key)
        failed = (path.status == Status.BOUND_VIOLATED) | (peak > rate)
        status = jnp.where(failed, jnp.int32(Status.BOUND_VIOLATED), path.status)
        # A path drawn under too low a rate runs long without events, so its peak can be far too high.
        rate = jnp.clip(RATE_MARGIN * peak, jnp.where(failed, 2 * rate, rate), 16 * rate)
        return path._replace(status=status, redraws=tries - pilots), rate, tries + 1

    def unsettled(carry: tuple[Path, Scalar, Array]) -> Bool[Array, ""]:
        path, _, tries = carry
        return (tries <= pilots) | ((path.status == Status.BOUND_VIOLATED) & (tries <= MAX_REDRAWS))

    start = empty_path(process, state, max_events), jnp.asarray(rate, horizon.dtype), jnp.int32(0)
    return jax.lax.while_loop(unsettled, attempt, start)[0]
