"""What the fit of a population minimises: its unknowns, their priors, and minus the log posterior."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tpp_jax.models.population.likelihood import PlacedGaps, log_likelihood
from tpp_jax.models.season import Basis
from tpp_jax.process.base import Scalar
from tpp_jax.process.visits import Population

# The standard deviations of the priors.
LEVEL_STEP = 0.1  # from one piece's log level to the next
YEARLY_BEND = 0.1  # of the second differences over the year
DRIFT_STEP = 0.03  # over `DRIFT_DAYS`
YEARLY_SIZE = 1.0
SLOPE_SIZE = 0.5  # for each year

LOG_LIMIT = 20.0  # on the levels, so that no trial step of the search overflows
NEGLIGIBLE = 0.005  # the size of an effect that counts as none


class Unknown(NamedTuple):
    """One number that the search moves: its normal prior, and its bounds."""

    centre: float
    deviation: float
    low: float
    high: float
    information: float  # roughly how much one event tells of it, which scales the search's steps


# Positive numbers are searched as logarithms, and rates are for each mean gap.
NUMBERS = {
    "usual_shape": Unknown(0.7, 3, -2, 8, 0.02),
    "busy_odds": Unknown(-8, 3, -12, -4.5, 0.0003),
    # One step ahead, a shorter memory than this bound allows scores better. A long forecast suffers from it.
    "forgetting": Unknown(-4, 3, -12, -2, 0.001),
    "burst_size": Unknown(-3, 4, -10, 7, 0.03),
    "burst_strength": Unknown(0.7, 1.5, -2, 7, 0.003),
    "leaving_logit": Unknown(-3, 8, -12, 3, 0.01),
    "leaving_by_pace": Unknown(-1, 0.25, -1, 0, 0.003),
    "leaving_strength": Unknown(2, 3, -1, 9, 0.001),
    "comeback_rate": Unknown(-5, 2, -9, -1.5, 0.003),
    "unwatched_rate": Unknown(0.5, 1, 0, 4, 0.02),  # not a logarithm
    "unwatched_fading": Unknown(-4, 3, -10, 2, 0.001),
}
Numbers = dict[str, Any]


class Curves(NamedTuple):
    """The other unknowns. The log of an event's rate is linear in them, and their prior is smoothness."""

    burst_levels: Any
    return_levels: Any
    yearly: Any
    drift: Any
    slope: Any


class Problem(NamedTuple):
    gaps: PlacedGaps
    basis: Basis  # on the days of the table
    openness: Float[np.ndarray, " days"]
    mean_gap: float
    drift_step: float
    years: float  # that the log spans


def population_of(numbers: Numbers, curves: Curves, problem: Problem) -> Population:
    # A return can be as short as a burst. To tell the two apart, g is flat over the short pieces.
    is_short = problem.gaps.is_short
    levels = jnp.where(is_short, jnp.asarray(curves.return_levels)[is_short.sum()], curves.return_levels)
    positive = {name: jnp.exp(value) for name, value in numbers.items()}
    return Population(
        return_levels=jnp.clip(levels, -LOG_LIMIT, LOG_LIMIT) - jnp.log(problem.mean_gap),
        burst_levels=jnp.clip(curves.burst_levels, -LOG_LIMIT, LOG_LIMIT),
        class_weights=jnp.array([1, positive["busy_odds"]]) / (1 + positive["busy_odds"]),
        class_shapes=jnp.array([positive["usual_shape"], 1.0]),
        class_means=jnp.array(Population.class_means),
        class_forgetting=jnp.array([positive["forgetting"], 0.0]),
        burst_size=positive["burst_size"],
        burst_strength=positive["burst_strength"],
        leaving_logit=numbers["leaving_logit"],
        leaving_by_pace=numbers["leaving_by_pace"],
        leaving_strength=positive["leaving_strength"],
        comeback_rate=positive["comeback_rate"] / problem.mean_gap,
        unwatched_rate=numbers["unwatched_rate"] / problem.mean_gap,
        unwatched_fading=positive["unwatched_fading"] / problem.mean_gap,
    )


def roughness(curves: Curves, problem: Problem) -> tuple[Array, Array]:
    """What the priors of the curves keep small, in standard deviations: jumps of the levels, and the rest."""
    is_short = problem.gaps.is_short
    jumps = [jnp.diff(curves.burst_levels) * is_short[1:], jnp.diff(curves.return_levels) * ~is_short[:-1]]
    others = [
        (jnp.roll(curves.yearly, 1) - 2 * curves.yearly + jnp.roll(curves.yearly, -1)) / YEARLY_BEND,
        jnp.diff(curves.drift, prepend=0) / problem.drift_step,
        curves.yearly / YEARLY_SIZE,
        # A higher rate of returns can make up for a lower yearly curve, so the data hardly fix the curve's
        # mean. It is held at zero, or the search could lower it until `loss_and_gradient` clips the factors.
        # The clip has no gradient, so the search would not find its way back.
        curves.yearly.mean() / NEGLIGIBLE,
        curves.slope / SLOPE_SIZE,
        jnp.append(curves.burst_levels, curves.return_levels) / LOG_LIMIT,
    ]
    return jnp.hstack(jumps) / LEVEL_STEP, jnp.hstack(others)


def _doubt(numbers: Numbers, curves: Curves, problem: Problem) -> Scalar:
    """A charge for having a season, a drift, a slope or departures at all.

    Noise alone would give a steady log a little of each, which a long forecast would compound. Each charge
    grows with the logarithm of the effect's size. It removes an effect that is within three or four standard
    errors of nothing, and hardly shrinks one that is clear. A drift costs more than a slope, or it would take
    the place of steady growth, which would then not go on.
    """
    return (
        4.0 * jnp.log1p(curves.yearly.var() / NEGLIGIBLE**2)
        + 2.5 * jnp.log1p((jnp.diff(curves.drift, prepend=0) ** 2).sum() / NEGLIGIBLE**2)
        + 1.5 * jnp.log1p((curves.slope * problem.years / NEGLIGIBLE) ** 2)
        + 2.5 * jnp.log1p(jnp.exp(numbers["leaving_logit"]) / NEGLIGIBLE**2)
    )


@jax.jit
@jax.value_and_grad
def loss_and_gradient(unknowns: tuple[Numbers, Curves], problem: Problem, doubt: Scalar) -> Scalar:
    """Minus the log of the posterior density."""
    numbers, curves = unknowns
    basis = problem.basis
    log_factors = basis.yearly @ curves.yearly + basis.drift @ curves.drift + basis.slope * curves.slope
    factors = jnp.exp(jnp.clip(log_factors, -LOG_LIMIT / 3, LOG_LIMIT / 3)) * problem.openness
    fit = log_likelihood(population_of(numbers, curves, problem), factors, problem.gaps)

    scores = jnp.array([(numbers[name] - prior.centre) / prior.deviation for name, prior in NUMBERS.items()])
    jumps, others = roughness(curves, problem)
    # The jumps have Student's distribution with 3 degrees of freedom, so that a few may be large.
    penalty = (scores @ scores + others @ others) / 2 + 2 * jnp.log1p(jumps**2 / 3).sum()
    return penalty + doubt * _doubt(numbers, curves, problem) - fit
