"""Draw the wait to the next event by thinning a Poisson process that dominates the intensity."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tpp_jax.process.base import HasBound, HasBreakpoints, PointProcess, Scalar, State

PANELS = 12  # of the envelope, on each of which it is constant
MAX_ROUNDS = 100_000  # of proposals for one event
ROUNDING = 1e-4  # a bound that is exact on paper may be this much too low in float32


class Status(enum.IntEnum):
    DONE = 0
    FULL = 1
    BOUND_VIOLATED = 2
    STUCK = 3

    @property
    def message(self) -> str:
        return (
            "The path reached its horizon.",
            "The buffer filled first: raise max_events, or go on from the returned state.",
            "The intensity rose above its bound: correct the decoder's `bound`, or use another method.",
            "Sampling made no headway, as the intensity is too high or not finite: shorten the horizon.",
        )[self]


class Draw(NamedTuple):
    wait: Float[Array, "..."]
    found: Bool[Array, "..."]  # an event came within reach
    proposals: Int[Array, "..."]
    status: Int[Array, "..."]


# Given the wait so far, the round and unit-rate arrivals: their waits, the dominating rate at each,
# and the wait up to which that envelope holds.
Envelope = Callable[[Scalar, Int[Array, ""], Float[Array, " block"]], tuple[Array, Array, Scalar]]


def thin_under_bound(
    process: PointProcess, state: State, lower: Scalar, reach: Scalar, key: PRNGKeyArray
) -> Draw:
    """Exact thinning under the process's own bound, on panels that grow geometrically."""
    assert isinstance(process, HasBound)
    time_scale = process.time_scale(state) + lower

    def envelope(waited: Scalar, misses: Int[Array, ""], arrivals: Array) -> tuple[Array, Array, Scalar]:
        # Each block of rejections halves the panels, which tightens a loose bound.
        scale = time_scale + waited
        span = jnp.log1p((reach - waited) / scale) * 0.5 ** misses.astype(scale.dtype)
        edges = waited + scale * jnp.expm1(span * jnp.arange(PANELS + 1) / PANELS)
        edges = edges.at[-1].set(jnp.where(misses == 0, reach, edges[-1]))
        if isinstance(
            process, HasBreakpoints
        ):  # a panel that holds a narrow peak would be bounded by it throughout
            edges = jnp.sort(
                jnp.append(edges, jnp.clip(process.breakpoints(state) - lower, waited, edges[-1]))
            )
        rates = process.bound(state, lower + edges) + 1e-30
        cumulative = jnp.append(0, jnp.cumsum(rates * jnp.diff(edges)))
        panel = (arrivals[:, None] >= cumulative[1:-1]).sum(1)
        return edges[panel] + (arrivals - cumulative[panel]) / rates[panel], rates[panel], edges[-1]

    return _thin(process, envelope, 4, state, lower, reach, key)


def thin_under_rate(
    process: PointProcess, rate: Scalar, state: State, lower: Scalar, reach: Scalar, key: PRNGKeyArray
) -> Draw:
    """Thinning under one constant rate."""

    def envelope(waited: Scalar, misses: Int[Array, ""], arrivals: Array) -> tuple[Array, Array, Scalar]:
        return waited + arrivals / rate, jnp.full_like(arrivals, rate), reach

    return _thin(process, envelope, 32, state, lower, reach, key)


def _thin(
    process: PointProcess,
    envelope: Envelope,
    block: int,
    state: State,
    lower: Scalar,
    reach: Scalar,
    key: PRNGKeyArray,
) -> Draw:
    """Try `block` proposals at once and keep the first accepted, so that a vmapped loop ends together."""

    def searching(carry: tuple[Draw, Array, Array]) -> Bool[Array, ""]:
        draw = carry[0]
        return ~draw.found & (draw.wait < reach) & (draw.status == Status.DONE)

    def propose(carry: tuple[Draw, Array, Array]) -> tuple[Draw, Array, Array]:
        draw, misses, rounds = carry
        spacing, threshold = jax.random.uniform(jax.random.fold_in(key, rounds), (2, block))
        waits, rates, limit = envelope(draw.wait, misses, jnp.cumsum(-jnp.log1p(-spacing)))
        inside = waits < limit
        waits = jnp.minimum(waits, limit)
        intensities = jax.vmap(process.total_intensity, (None, 0))(state, lower + waits)
        accepted = inside & (threshold * rates < intensities)
        found = accepted.any()
        last = jnp.where(found, accepted.argmax(), block - 1)
        used = inside & (jnp.arange(block) <= last)

        violated = (used & (intensities > rates * (1 + ROUNDING))).any()
        stuck = ~jnp.isfinite(rates + intensities).all() | (rounds >= MAX_ROUNDS)
        status = jnp.where(violated, Status.BOUND_VIOLATED, jnp.where(stuck, Status.STUCK, Status.DONE))
        draw = Draw(waits[last], found, draw.proposals + used.sum(dtype=jnp.int32), status.astype(jnp.int32))
        return draw, jnp.clip(misses + jnp.where(inside[-1], 1, -1), 0, 30), rounds + 1

    zero = jnp.int32(0)
    start = Draw(jnp.zeros_like(reach), jnp.array(False), zero, zero)
    return jax.lax.while_loop(searching, propose, (start, zero, zero))[0]
