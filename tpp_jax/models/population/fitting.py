"""Fit a `Population` and a `Season` together, to convergence, by L-BFGS.

They are fitted before the network because one step ahead the likelihood is nearly flat in the very numbers
that decide a long forecast. Stochastic training would leave them wherever its seed put them.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float
from scipy.linalg import block_diag
from scipy.optimize import minimize

from tpp_jax.events.codebook import hashable
from tpp_jax.events.dataset import EventData
from tpp_jax.events.zones import MINUTES_A_DAY, local_minutes
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.population.gaps import GapRows, in_rows, median_mean_gap, sampled_slots
from tpp_jax.models.population.likelihood import PlacedGaps, log_likelihood
from tpp_jax.models.scales import Scales
from tpp_jax.models.season import DAYS_PER_YEAR, DRIFT_DAYS, DRIFT_KNOTS, YEARLY_KNOTS, Basis, Season
from tpp_jax.process.base import Scalar
from tpp_jax.process.visits import Population

BURST_SHARE = 1 / 30  # a burst's gap is shorter than this share of the median user's mean gap, and than a day
FEWEST_TABLE_DAYS = 256  # the table of days is padded to this times a power of 4, to share compilations
MOST_STEPS = 150  # of each search
TOLERANCE = 0.005  # nats; a search stops when a step gains less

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
    "unwatched_rate": Unknown(0.5, 1, 0, 2, 0.02),  # not a logarithm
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


def fit_population(
    data: EventData, scales: Scales, calendar: Calendar | None, closed: tuple[int, ...] = ()
) -> tuple[Population, Season | None]:
    """There is a season only with a calendar, in which the `closed` days lie."""
    slots = sampled_slots(data)
    longest_burst = BURST_SHARE * median_mean_gap(slots)
    if data.clock.dated:
        longest_burst = min(longest_burst, 1.0)
    short = (
        int(np.clip(np.searchsorted(scales.knots, longest_burst / scales.unit), 2, len(scales.knots) - 1)) - 1
    )

    season = None
    if calendar is not None and slots.clock is not None:
        opens = slots.clock.days
        last_minute = (opens + slots.gap).max() - 1 / MINUTES_A_DAY
        first, last = _local_days(np.array([opens.min(), last_minute]), calendar).tolist()
        season = Season(first, last, closed)
    problem = _problem(in_rows(slots, scales.unit), scales, short, calendar, season)

    # In float64 and on the CPU, the search converges, and to the same point on every host.
    with jax.enable_x64(), jax.default_device(jax.local_devices(backend="cpu")[0]):
        numbers, curves = _search(problem)
        fitted = jax.tree.map(
            lambda value: np.asarray(value).tolist(), vars(_population(numbers, curves, problem))
        )
    fitted["burst_levels"] = fitted["burst_levels"][:short]
    population = Population(**hashable(fitted))
    if season is not None:
        season = replace(season, **hashable({name: getattr(curves, name).tolist() for name in Basis._fields}))
    return population, season


def _local_days(times: Float[np.ndarray, "*shape"], calendar: Calendar) -> np.ndarray:
    return local_minutes(times, calendar.timezone) // MINUTES_A_DAY


def _problem(
    rows: GapRows, scales: Scales, short: int, calendar: Calendar | None, season: Season | None
) -> Problem:
    knots = np.array(scales.knots)
    piece = np.searchsorted(knots[1:-1], rows.length, "right")
    is_short = np.arange(len(knots) - 1) < short
    if calendar is None or season is None:
        season = Season(0, 0)
        day = np.zeros_like(piece)
        day_length = 1.0
        days = np.zeros(FEWEST_TABLE_DAYS, int)
    else:
        day = (_local_days(rows.opens, calendar) - season.first).clip(0, season.last - season.first)
        day_length = 1 / scales.unit
        size = FEWEST_TABLE_DAYS
        while size <= season.last - season.first + 1:
            size *= 4
        days = season.first + np.arange(size)
    gaps = PlacedGaps(rows._replace(opens=None), knots, is_short, piece, day, day_length, day * day_length)
    return Problem(
        gaps,
        season.basis(days),
        season.openness(days),
        scales.mean,
        drift_step=DRIFT_STEP * np.sqrt(season.drift_days / DRIFT_DAYS),
        years=(season.last - season.first) / DAYS_PER_YEAR,
    )


def _population(numbers: Numbers, curves: Curves, problem: Problem) -> Population:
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
    )


def _roughness(curves: Curves, problem: Problem) -> tuple[Array, Array]:
    """What the priors of the curves keep small, in standard deviations: jumps of the levels, and the rest."""
    is_short = problem.gaps.is_short
    jumps = [jnp.diff(curves.burst_levels) * is_short[1:], jnp.diff(curves.return_levels) * ~is_short[:-1]]
    others = [
        (jnp.roll(curves.yearly, 1) - 2 * curves.yearly + jnp.roll(curves.yearly, -1)) / YEARLY_BEND,
        jnp.diff(curves.drift, prepend=0) / problem.drift_step,
        curves.yearly / YEARLY_SIZE,
        curves.slope / SLOPE_SIZE,
        jnp.append(curves.burst_levels, curves.return_levels) / LOG_LIMIT,
    ]
    return jnp.hstack(jumps) / LEVEL_STEP, jnp.hstack(others)


def _doubt(numbers: Numbers, curves: Curves, problem: Problem) -> Scalar:
    """A charge for having a season, a drift, a slope or departures at all.

    Noise alone would give a steady log a little of each, which a long forecast would compound. Each charge
    grows with the logarithm of the effect's size. It removes an effect that is within three or four standard
    errors of nothing, and hardly shrinks one that is clear.
    """
    return (
        4.0 * jnp.log1p(curves.yearly.var() / NEGLIGIBLE**2)
        + 1.0 * jnp.log1p((jnp.diff(curves.drift, prepend=0) ** 2).sum() / NEGLIGIBLE**2)
        + 2.5 * jnp.log1p((curves.slope * problem.years / NEGLIGIBLE) ** 2)
        + 2.5 * jnp.log1p(jnp.exp(numbers["leaving_logit"]) / NEGLIGIBLE**2)
    )


@jax.jit
@jax.value_and_grad
def _loss(unknowns: tuple[Numbers, Curves], problem: Problem, doubt: Scalar) -> Scalar:
    """Minus the log of the posterior density."""
    numbers, curves = unknowns
    basis = problem.basis
    log_factors = basis.yearly @ curves.yearly + basis.drift @ curves.drift + basis.slope * curves.slope
    factors = jnp.exp(jnp.clip(log_factors, -LOG_LIMIT / 3, LOG_LIMIT / 3)) * problem.openness
    fit = log_likelihood(_population(numbers, curves, problem), factors, problem.gaps)

    scores = jnp.array([(numbers[name] - prior.centre) / prior.deviation for name, prior in NUMBERS.items()])
    jumps, others = _roughness(curves, problem)
    # The jumps have Student's distribution with 3 degrees of freedom, so that a few may be large.
    penalty = (scores @ scores + others @ others) / 2 + 2 * jnp.log1p(jumps**2 / 3).sum()
    return penalty + doubt * _doubt(numbers, curves, problem) - fit


def _first_curves(problem: Problem) -> Curves:
    """Bursts start as the short gaps are spread, and all else starts flat."""
    gaps = problem.gaps
    events = np.bincount(gaps.piece[gaps.rows.scored & gaps.rows.ended], minlength=len(gaps.is_short))
    log_densities = np.log((events + 1) / np.diff(gaps.knots))
    burst_levels = np.where(gaps.is_short, log_densities - log_densities[gaps.is_short].mean(), 0)
    return Curves(
        burst_levels, np.zeros(len(events)), np.zeros(YEARLY_KNOTS), np.zeros(DRIFT_KNOTS), np.zeros(())
    )


@jax.jit
def _prior_curvature(curves: Curves, problem: Problem) -> Float[Array, "entries entries"]:
    flat, unravel = ravel_pytree(curves)
    slopes = jax.jacfwd(lambda flat: jnp.hstack(_roughness(unravel(flat), problem)))(flat)
    return slopes.T @ slopes


def _step_matrix(curves: Curves, problem: Problem) -> Float[np.ndarray, "entries entries"]:
    """It maps the search's coordinates to the unknowns, such that the loss bends about equally along each."""
    gaps, basis = problem.gaps, problem.basis
    is_event = gaps.rows.scored & gaps.rows.ended
    by_day_and_piece = np.zeros((len(problem.openness), len(gaps.is_short)))
    np.add.at(by_day_and_piece, (gaps.day[is_event], gaps.piece[is_event]), 1)
    bursts, returns = by_day_and_piece * gaps.is_short, by_day_and_piece * ~gaps.is_short

    # For the curves, this is the information of a Poisson regression on the piece and the day.
    days = np.column_stack(basis)
    crossed = returns.T @ days
    of_returns = np.block([[np.diag(returns.sum(0)), crossed], [crossed.T, days.T * returns.sum(1) @ days]])
    of_curves = block_diag(np.diag(bursts.sum(0)), of_returns) / 2 + np.asarray(
        _prior_curvature(curves, problem)
    )
    of_numbers = [prior.information * is_event.sum() + prior.deviation**-2 for prior in NUMBERS.values()]
    return block_diag(np.diag(np.power(of_numbers, -0.5)), np.linalg.inv(np.linalg.cholesky(of_curves)).T)


def _search(problem: Problem) -> tuple[Numbers, Curves]:
    first_curves = _first_curves(problem)
    steps = _step_matrix(first_curves, problem)
    ends = np.cumsum([len(NUMBERS), *map(np.size, first_curves)])
    on_device = jax.device_put(problem)

    def unknowns_at(point: np.ndarray) -> tuple[Numbers, Curves]:
        numbers, *curves, slope = np.split(steps @ point, ends[:-1])
        return dict(zip(NUMBERS, numbers, strict=True)), Curves(*curves, slope[0])  # type: ignore[call-arg]

    def loss(point: np.ndarray, doubt: float) -> tuple[float, np.ndarray]:
        value, (by_numbers, by_curves) = jax.device_get(_loss(unknowns_at(point), on_device, doubt))
        return value, np.hstack([*(by_numbers[name] for name in NUMBERS), *by_curves]) @ steps

    point = np.linalg.solve(steps, np.hstack([*(prior.centre for prior in NUMBERS.values()), *first_curves]))
    bounds = np.tile([-np.inf, np.inf], (len(point), 1))
    for index, prior in enumerate(NUMBERS.values()):
        bounds[index] = np.array([prior.low, prior.high]) / steps[index, index]

    # Every effect is first fitted freely, since one that began at nothing could not overcome the doubt.
    for doubt in (0.0, 1.0):
        options = {"maxiter": MOST_STEPS, "maxcor": 40, "ftol": TOLERANCE / abs(loss(point, doubt)[0])}
        point = minimize(loss, point, (doubt,), "L-BFGS-B", jac=True, bounds=bounds, options=options).x
    return unknowns_at(point)
