"""Fit a `Population` and a `Season` together, to convergence, by L-BFGS.

They are fitted before the network because one step ahead the likelihood is nearly flat in the very numbers
that decide a long forecast. Stochastic training would leave them wherever its seed put them.
"""

from dataclasses import replace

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
from tpp_jax.models.model import full_precision
from tpp_jax.models.population.gaps import GapRows, in_rows, median_mean_gap, sampled_slots
from tpp_jax.models.population.likelihood import PlacedGaps
from tpp_jax.models.population.posterior import (
    DRIFT_STEP,
    NUMBERS,
    Curves,
    Numbers,
    Problem,
    loss_and_gradient,
    population_of,
    roughness,
)
from tpp_jax.models.scales import Scales
from tpp_jax.models.season import DAYS_PER_YEAR, DRIFT_DAYS, DRIFT_KNOTS, YEARLY_KNOTS, Basis, Season
from tpp_jax.process.visits import Population, pieces_in_season

BURST_SHARE = 1 / 30  # a burst's gap is shorter than this share of the median user's mean gap, and than a day
FEWEST_TABLE_DAYS = 256  # the table of days is padded to this times a power of 4, to share compilations
MOST_STEPS = 150  # of each search
TOLERANCE = 0.005  # nats; a search stops when a step gains less


@full_precision
def fit_population(
    data: EventData, scales: Scales, calendar: Calendar | None, closed: tuple[int, ...] = ()
) -> tuple[Population, Season | None]:
    """There is a season only with a calendar, in which the `closed` days lie."""
    slots = sampled_slots(data)
    longest_burst = BURST_SHARE * median_mean_gap(slots)
    if data.clock.dated:
        longest_burst = min(longest_burst, 1.0)
    whole_pieces = int(np.searchsorted(scales.knots, longest_burst / scales.unit)) - 1
    short = min(max(whole_pieces, 1), len(scales.knots) - 2)  # the pieces in which a burst can end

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
        arrays = vars(population_of(numbers, curves, problem))
    fitted = {name: np.asarray(value).tolist() for name, value in arrays.items()}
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
    season_pieces = pieces_in_season(knots, scales.unit)
    gaps = PlacedGaps(rows, knots, is_short, piece, day, day_length, day * day_length, season_pieces)
    return Problem(
        gaps,
        season.basis(days),
        season.openness(days),
        scales.mean,
        drift_step=DRIFT_STEP * np.sqrt(season.drift_days / DRIFT_DAYS),
        years=(season.last - season.first) / DAYS_PER_YEAR,
    )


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
    slopes = jax.jacfwd(lambda flat: jnp.hstack(roughness(unravel(flat), problem)))(flat)
    return slopes.T @ slopes


def _step_matrix(curves: Curves, problem: Problem) -> Float[np.ndarray, "entries entries"]:
    """It maps the search's coordinates to the unknowns, such that the loss bends about equally along each."""
    gaps, basis = problem.gaps, problem.basis
    is_event = gaps.rows.scored & gaps.rows.ended
    by_day_and_piece = np.zeros((len(problem.openness), len(gaps.is_short)))
    np.add.at(by_day_and_piece, (gaps.day[is_event], gaps.piece[is_event]), 1)
    bursts = by_day_and_piece * gaps.is_short
    returns = by_day_and_piece - bursts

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
        value, (by_numbers, by_curves) = jax.device_get(
            loss_and_gradient(unknowns_at(point), on_device, doubt)
        )
        return float(value), np.hstack([*(by_numbers[name] for name in NUMBERS), *by_curves]) @ steps

    point = np.linalg.solve(steps, np.hstack([*(prior.centre for prior in NUMBERS.values()), *first_curves]))
    bounds = np.tile([-np.inf, np.inf], (len(point), 1))
    for index, prior in enumerate(NUMBERS.values()):
        bounds[index] = np.array([prior.low, prior.high]) / steps[index, index]

    # Every effect is first fitted freely, since one that began at nothing could not overcome the doubt.
    for doubt in (0.0, 1.0):
        options = {"maxiter": MOST_STEPS, "maxcor": 40, "ftol": TOLERANCE / abs(loss(point, doubt)[0])}
        point = minimize(loss, point, (doubt,), "L-BFGS-B", jac=True, bounds=bounds, options=options).x
    return unknowns_at(point)
