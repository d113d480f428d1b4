"""The chance that one of some marks comes, by importance sampling (Boyd, Chang, Mandt and Smyth, 2023).

Paths are drawn from the process with the wanted marks A and the barring marks B forbidden. Along each,

    ∫ λ_A(t) exp(−∫₀ᵗ λ_A∪B) dt

has as its mean the chance that a mark of A comes, and before any of B. Every path adds to the estimate, where
counting simulations would wait for the few that hold such a mark.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from tpp_jax.process.base import HasIntegral, HasInverse, PointProcess, Scalar, State, select
from tpp_jax.process.integrators import Gaps, GaussLegendre
from tpp_jax.process.marks import marks_at
from tpp_jax.process.sampling import Marks, Path
from tpp_jax.process.thinning import Status

NO_EVENT = -1  # the mark of a step that leaves the state as it was
RANDOM_NODES = 8  # in each step, for a process whose integral can be inverted
FIXED_NODES = 24  # for any other

Sample = Callable[[State, Scalar, Scalar, PRNGKeyArray], Path]


class Query(NamedTuple):
    marks: Marks
    before: Marks = ()


def forbidding(process: PointProcess, query: Query, sample: Sample) -> Sample:
    """Turn `sample`, which draws one event, into one step of a path on which the query's marks never come.

    An event that holds one is thinned away, and the wait goes on. Each step gives one entry, with a `risk`:
    the chance that a mark of A comes first within it, and the integral of λ_A∪B over it.
    """
    wanted, barring = (np.isin(np.arange(process.num_marks), marks) for marks in query)

    def step(state: State, elapsed: Scalar, left: Scalar, key: PRNGKeyArray) -> Path:
        path_key, node_key = jax.random.split(key)
        path = sample(state, elapsed, left, path_key)
        found = path.count > 0
        basket = path.details and path.details.basket
        forbidden = jnp.asarray(wanted | barring)
        thinned = found & (forbidden[path.marks[0]] if basket is None else (basket[0] & forbidden).any())
        wait = jnp.where(found, path.waits[0], left)
        return path._replace(
            waits=wait[None],
            marks=jnp.where(found & ~thinned, path.marks, NO_EVENT),
            count=jnp.ones_like(path.count),
            status=jnp.where(thinned, jnp.int32(Status.FULL), path.status),
            state=select(thinned, state, path.state),
            elapsed=jnp.where(thinned, elapsed + wait, 0),
            details=None,
            risk=_risk(
                process, state, elapsed, elapsed + wait, jnp.asarray(wanted), jnp.asarray(barring), node_key
            )[None],
        )

    return step


def _risk(
    process: PointProcess,
    state: State,
    lower: Scalar,
    upper: Scalar,
    wanted: Bool[Array, " marks"],
    barring: Bool[Array, " marks"],
    key: PRNGKeyArray,
) -> Float[Array, " 2"]:
    """The rates count as constant around each node, so a Poisson process gets its closed form."""
    times, masses = _nodes(process, state, lower, upper, key)
    chances = jax.vmap(lambda time: marks_at(process, state, time).chances_of(wanted, barring))(times)
    of_wanted, of_either = chances.T
    exposures = masses * of_either
    answered = jnp.exp(exposures - jnp.cumsum(exposures)) * -jnp.expm1(-exposures)
    return jnp.stack([answered @ (of_wanted / jnp.maximum(of_either, 1e-37)), exposures.sum()])


def _nodes(
    process: PointProcess, state: State, lower: Scalar, upper: Scalar, key: PRNGKeyArray
) -> tuple[Float[Array, " nodes"], Float[Array, " nodes"]]:
    """Times in order, and the part of the total intensity's integral for which each stands."""
    if isinstance(process, HasInverse):  # a calendar is too rough for fixed nodes
        share = process.integral(state, lower, upper) / RANDOM_NODES
        reached = share * (jnp.arange(RANDOM_NODES) + jax.random.uniform(key, (RANDOM_NODES,)))
        times = jax.vmap(process.invert, (None, None, 0))(state, lower, reached)
        return jnp.minimum(times, upper), jnp.full(RANDOM_NODES, share)
    gap = Gaps(lower[None], upper[None], process.time_scale(state)[None], jnp.zeros(1, int), 1)
    [times], [weights], _ = GaussLegendre(FIXED_NODES * process.ROUGHNESS).nodes(gap, key)
    masses = weights * jax.vmap(process.total_intensity, (None, 0))(state, times)
    if isinstance(process, HasIntegral):
        masses *= process.integral(state, lower, upper) / jnp.maximum(masses.sum(), 1e-37)
    return times, masses
