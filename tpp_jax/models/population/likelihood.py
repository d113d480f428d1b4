"""The log-likelihood of a `Population` and a `Season`, with no network.

The factor of each date is read as if every gap opened at noon. Then the integral of g over any gap comes from
one small table with a row for each day, and the likelihood is still that of a proper process.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.events.slots import AnyArray
from tpp_jax.models.population.gaps import GapRows
from tpp_jax.process.base import Scalar, select
from tpp_jax.process.visits import TINY, GapEvidence, Habits, Population


class PlacedGaps(NamedTuple):
    """Gaps with their places among the pieces and the days. Without a calendar there is one endless day."""

    rows: GapRows
    knots: Float[AnyArray, " knots"]
    is_short: Bool[AnyArray, " pieces"]  # whether a burst can end in each piece
    piece: Int[AnyArray, "length rows"]  # in which each gap ends
    day: Int[AnyArray, "length rows"]  # on which it opens, from 0
    day_length: float  # in the network's unit
    unwatched: Float[AnyArray, "length rows"]
    season_pieces: int


def log_likelihood(population: Population, factors: Float[Array, " days"], gaps: PlacedGaps) -> Scalar:
    """The burst levels of this population have an entry for every piece, and only the short ones count."""
    rows, knots, piece = gaps.rows, gaps.knots, gaps.piece
    at_midnights = (jnp.cumsum(factors) - factors) * gaps.day_length

    def exposure_until(day: Array, wait: Array) -> tuple[Array, Array]:
        """The integral of the factor until some time after the noon of a day, and the factor then."""
        time = (day + 0.5) * gaps.day_length + wait
        reached = jnp.minimum(time // gaps.day_length, len(factors) - 1).astype(int)
        return at_midnights[reached] + factors[reached] * (time - reached * gaps.day_length), factors[reached]

    return_levels = jnp.exp(population.return_levels)
    at_knots, _ = exposure_until(jnp.arange(len(factors))[:, None], knots)
    by_piece = return_levels * jnp.diff(at_knots)
    before_piece = jnp.cumsum(by_piece, 1) - by_piece
    at_end, factor = exposure_until(gaps.day, rows.length)
    in_last_piece = jnp.maximum(at_end - at_knots[gaps.day, piece], 0)

    burst_levels = jnp.where(gaps.is_short, jnp.exp(population.burst_levels), 0)
    burst_densities = burst_levels / (burst_levels @ jnp.diff(knots))
    later_bursts = jnp.cumsum((burst_densities * jnp.diff(knots))[::-1])[::-1]
    burst_survival = later_bursts[piece] - burst_densities[piece] * (rows.length - knots[piece])

    seasons = (at_knots[:, gaps.season_pieces] - at_knots[:, 0]) / knots[gaps.season_pieces]
    leanings_by_day = jax.vmap(population.leanings)(seasons)
    evidence = GapEvidence(
        leanings=jax.tree.map(lambda by_day: by_day[gaps.day], leanings_by_day),
        exposure=at_end - at_knots[gaps.day, 0],
        return_exposure=before_piece[gaps.day, piece] + return_levels[piece] * in_last_piece,
        return_level=return_levels[piece],
        burst_density=burst_densities[piece] / factor,
        opens_stream=rows.length == 0,
        unwatched=gaps.unwatched,
    )

    # The exposures needed float64, as they are differences of long sums. The rest is quicker in float32.
    evidence, burst_survival, fields = jax.tree.map(_in_float32, (evidence, burst_survival, vars(population)))
    population = Population(**fields)

    def score_gap(habits: Habits, column: tuple) -> tuple[Habits, Scalar]:
        gap, first, ended, burst_left = column
        habits = select(first, population.newcomer(), habits)
        burst, returning, departure = population.log_surviving(habits, gap)
        burst += jnp.log(jnp.maximum(burst_left, TINY))
        log_survival = jnp.logaddexp(jax.nn.logsumexp(returning), jnp.logaddexp(burst, departure))
        updated, log_density = population.update(habits, gap)
        return select(ended, updated, habits), jnp.where(ended, log_density, log_survival)

    newcomers = jax.vmap(lambda _: population.newcomer())(rows.length[0])
    columns = (evidence, rows.first, rows.ended, burst_survival)
    _, scores = jax.lax.scan(jax.vmap(score_gap), newcomers, columns)
    return jnp.where(rows.scored, scores + rows.ended * jnp.log(factor), 0).sum()


def _in_float32(values: Array) -> Array:
    return values if values.dtype == bool else values.astype(jnp.float32)
