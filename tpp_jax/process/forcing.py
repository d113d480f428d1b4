"""Paths that estimate a mean count with little noise, for a process whose integral can be inverted.

Counting simulated events is noisy, above all because a path may stop at any step. So each next event is
*forced*: it is drawn given that it comes before the horizon. The chance pₖ of that is known exactly, and
event k gets the weight wₖ = p₁ ⋯ pₖ. Then

    P(N ≥ k) = E[wₖ],  and so  E[N] = E[Σₖ wₖ].

Three things complete the method.

- The sum is smooth in the uniform numbers that give the times, so these come from a randomly shifted lattice,
  which spreads them more evenly than independent draws. Independent shifts give a standard error.
- A forced path would never end, so Russian roulette ends it once its weight is small. The paths that survive
  carry the weight of those that do not, which keeps the mean unbiased.
- Intervals need ordinary futures. Each path has one more uniform number, its `level`. The events with
  wₖ > level are distributed exactly as an ordinary future is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from tpp_jax.events.slots import AnyArray
from tpp_jax.process.base import HasInverse, PointProcess, Scalar, State
from tpp_jax.process.sampling import Marks, Path, Weights, empty_path, with_event
from tpp_jax.process.thinning import Draw, Status

# Point i of the lattice has the coordinates i · GENERATOR^k / POINTS (mod 1), for k = 0, 1, 2 and so on.
# Coordinate 0 is the path's level, and coordinate k gives the time of event k.
POINTS = 7
GENERATOR = 3
ROULETTE = 0.4  # Roulette begins when a weight falls below this share of the first event's.


class Forcing(NamedTuple):
    """What a forced path carries from one event to the next."""

    point: Int[AnyArray, "..."]  # POINTS times its latest coordinate, before the shift
    level: Float[AnyArray, "..."]
    chance: Float[AnyArray, "..."]  # wₖ
    floor: Float[AnyArray, "..."]  # the weight of a survivor of the roulette; 0 until the first event sets it

    @classmethod
    def at_start(cls, point: Int[np.ndarray, " paths"], shift: Float[np.ndarray, " paths"]) -> "Forcing":
        """The paths of one lattice have different points, and the same uniform `shift`."""
        return cls(point, _coordinate(point, shift), np.ones(len(point)), np.zeros(len(point)))


def _coordinate(
    point: Int[AnyArray, "*shape"], shift: Float[AnyArray, "*shape"]
) -> Float[AnyArray, "*shape"]:
    """A uniform number. Folding it in half makes a function of it periodic, which suits a lattice."""
    return 1 - abs(2 * ((point / POINTS + shift) % 1) - 1)


def force_event(
    process: PointProcess,
    state: State,
    elapsed: Scalar,
    left: Scalar,
    key: PRNGKeyArray,
    forcing: Forcing,
    final: Marks = (),
) -> tuple[Path, Forcing]:
    """Draw the next event, given that it comes in the time that is `left`. A lattice's paths share a key."""
    assert isinstance(process, HasInverse)
    shift_key, event_key = jax.random.split(key)
    point = forcing.point * GENERATOR % POINTS
    uniform = _coordinate(point, jax.random.uniform(shift_key))

    prepared = process.prepared(state)
    integral = process.integral(prepared, elapsed, elapsed + left)
    event_prob = -jnp.expm1(-integral)
    until_event = jnp.minimum(-jnp.log1p(-uniform * event_prob), integral)
    wait = jnp.clip(process.invert(prepared, elapsed, until_event) - elapsed, 0, left)
    status = jnp.where(jnp.isnan(wait), jnp.int32(Status.STUCK), jnp.int32(Status.DONE))
    draw = Draw(wait, event_prob > 0, jnp.int32(1), status)
    own_key = jax.random.fold_in(event_key, point)  # marks and amounts are drawn independently
    path = with_event(process, empty_path(process, state, 1), prepared, elapsed, draw, own_key, final)

    chance = forcing.chance * event_prob
    floor = jnp.where(forcing.floor > 0, forcing.floor, ROULETTE * event_prob)
    amounts = process.amount(state, path.marks[0])
    weights = Weights(
        weight=(jnp.maximum(forcing.chance, forcing.floor) * event_prob)[None],
        happens=(chance > forcing.level)[None],
        mean_amount=None if amounts is None else amounts.mean()[None],
    )
    # The roulette reuses the level. The floor is below 1, so it never ends a path whose events still happen.
    loses = (path.status == Status.FULL) & (chance <= forcing.level * floor)
    path = path._replace(status=jnp.where(loses, jnp.int32(Status.DONE), path.status), weights=weights)
    return path, Forcing(point, forcing.level, chance, floor)
