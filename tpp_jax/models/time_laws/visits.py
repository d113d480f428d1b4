"""The default time law: bursts, returns and departures, which the network adjusts within bounds."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.summary import Summary
from tpp_jax.models.time_laws.base import LOG_RATE_LIMIT, ObservedGap, Presence, TimeLaw
from tpp_jax.models.time_laws.knots import BROAD_SHAPES, at_knots, knots_of, step_edges, with_tail
from tpp_jax.process.base import exact_dot, running_sums
from tpp_jax.process.piecewise_rate import PiecewiseRate
from tpp_jax.process.visits import GapEvidence, Habits, Leanings, Pieces, Population, pieces_in_season

# The network may hold a return back for as long as it likes, which is how it follows a timetable. But up to
# any time, it can raise the integral of g at most by this factor.
MOST_HASTE = 20.0
# Bounds on what the network adds to logarithms and logits.
SHAPE_BOUND = 8.0
BURST_BOUND = 4.0
LEAVING_BOUND = 8.0  # wide, since one mark can mean the end, and leaving makes no forecast run away
FEATURE_BOUND = 3.0  # on the log of the factor that features put on g
# See `_usual_levels`. Without this limit, a return that is due would be forced into closed hours.
MOST_REWEIGHTING = 10.0
# Adam's steps are as large in a small log as in a large one, and their noise would move every forecast. So
# with fewer events than this, the network's adjustments are scaled down, and so learned more slowly.
AMPLE_EVENTS = 40_000
STRONGEST_DAMPING = 0.1
# Only the network sees the marks. Where they explain this share of the gaps, it is not held back.
TELLING_MARKS = 0.2


class Visits(TimeLaw):
    """The process of `process.visits`. Its `Population` is fitted first, and training leaves that alone.

    The rate has a level between each pair of knots, such that a gap reaches each knot with exactly the chance
    that the three kinds give it.
    """

    IS_STABLE = True
    READS_FEATURE_FACTOR = True

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.edges = step_edges(blueprint)
        pieces = len(knots_of(blueprint)) - 1
        unfitted = Population((-np.log(self.scales.mean),) * pieces, burst_levels=(0.0,) * (pieces // 3))
        self.population = self.scales.population or unfitted
        self.season_pieces = pieces_in_season(np.array(knots_of(blueprint)), self.scales.unit)
        to_learn = max(self.scales.events / AMPLE_EVENTS, self.scales.told_by_marks / TELLING_MARKS)
        self.damping = float(np.clip(to_learn, STRONGEST_DAMPING, 1))
        size, zeros = blueprint.config.hidden_size, nnx.initializers.zeros
        self.shape = nnx.Linear(size, BROAD_SHAPES + pieces, kernel_init=zeros, rngs=rngs)
        self.leanings = nnx.Linear(size, len(Leanings._fields), kernel_init=zeros, rngs=rngs)

    def init(self) -> Habits:
        return self.population.newcomer()

    def evidence(self, summary: Summary, gap: ObservedGap) -> GapEvidence:
        exposures = self._exposures(summary)
        return_levels, burst_densities = self._shapes(summary, exposures)
        piece = (gap.length >= np.array(self.edges[1:])).sum()
        number = jnp.arange(len(self.edges))
        is_passed, is_last = number < piece, number == piece
        in_last = jnp.maximum(gap.exposure - exact_dot(exposures, is_passed), 0)
        covered = jnp.where(is_last, in_last, exposures * is_passed)
        # A floor, or a network that held returns back in a user's past could inflate their pace at will.
        least_exposure = exact_dot(self._usual_levels(summary), covered) / MOST_HASTE
        return GapEvidence(
            leanings=self._leanings(summary),
            exposure=gap.exposure,
            return_exposure=jnp.maximum(exact_dot(return_levels, covered), least_exposure),
            return_level=exact_dot(return_levels, is_last),
            burst_density=exact_dot(burst_densities, is_last[: len(burst_densities)]),
            opens_stream=gap.length == 0,
            unwatched=gap.opens,
        )

    def update(self, state: Habits, evidence: GapEvidence) -> Habits:
        return self.population.update(state, evidence)[0]

    def presence(self, summary: Summary, silence: ObservedGap) -> Presence:
        exposures = self._exposures(summary)
        _, burst_densities = self._shapes(summary, exposures)
        short = len(burst_densities)
        still_to_come = jnp.clip(running_sums(exposures[:short]) - silence.exposure, 0, exposures[:short])
        habits, burst_survival = summary.time_state, (burst_densities * still_to_come).sum()
        active_prob = self.population.active_prob(habits, self.evidence(summary, silence), burst_survival)
        return Presence(active_prob, habits.visits)

    def rate(self, summary: Summary) -> PiecewiseRate:
        edges = np.array(self.edges)
        return PiecewiseRate(edges, self.levels(summary, edges))

    def levels(self, summary: Summary, edges: Float[np.ndarray, " edges"]) -> Float[Array, " edges"]:
        exposures = self._exposures(summary)
        integrals = self.population.hazard_integrals(
            summary.time_state, self._leanings(summary), exposures, *self._shapes(summary, exposures)
        )
        return jnp.maximum(integrals / exposures, np.exp(-LOG_RATE_LIMIT))

    def _exposures(self, summary: Summary) -> Pieces:
        return jnp.asarray(self._widths()) if summary.exposures is None else summary.exposures

    def _widths(self) -> Float[np.ndarray, " pieces"]:
        return np.diff(self.edges, append=2 * self.edges[-1])

    def _usual_levels(self, summary: Summary) -> Pieces:
        """The population's g. Past the longest training gap it keeps its last level.

        Where g has a peak, as for a weekly order, the hour at which the peak falls should not decide whether
        the user returns. So in each week of a gap, g is scaled to have the same mean over exposure as over
        time. That leaves a flat g as it is.
        """
        log_levels = self.population.return_levels
        levels = np.exp(np.pad(log_levels, (0, len(self.edges) - len(log_levels)), "edge"))
        if summary.exposures is None:
            return jnp.asarray(levels)
        widths = self._widths()
        week = np.round((self.edges + widths / 2) * self.scales.unit / 7)
        in_week = np.float32(week[:, None] == np.unique(week))
        over_time = (levels * widths) @ in_week / (widths @ in_week)
        over_exposure = exact_dot(levels * summary.exposures, in_week) / exact_dot(summary.exposures, in_week)
        reweighting = jnp.clip(over_time / over_exposure, 1 / MOST_REWEIGHTING, MOST_REWEIGHTING)
        return levels * exact_dot(in_week, reweighting)

    def _leanings(self, summary: Summary) -> Leanings:
        pieces = self.season_pieces
        usual = self.population.leanings(self._exposures(summary)[:pieces].sum() / self.edges[pieces])
        burst, leaving = self.damping * self.leanings(summary.hidden)
        return Leanings(
            burst_size=usual.burst_size * jnp.exp(_bounded(burst, BURST_BOUND)),
            leaving_logit=usual.leaving_logit + _bounded(leaving, LEAVING_BOUND),
        )

    def _shapes(self, summary: Summary, exposures: Pieces) -> tuple[Pieces, Float[Array, " short"]]:
        """g in each piece, and the density of a burst in each of the short ones."""
        # `at_knots` and `with_tail` are linear. Applied to the weights, they run once for a whole batch.
        kernel = with_tail(at_knots(self.shape.kernel[...]), self.edges)
        bias = with_tail(at_knots(self.shape.bias[...]), self.edges)  # type: ignore[index]
        factors = jnp.exp(_bounded(self.damping * (summary.hidden @ kernel + bias), SHAPE_BOUND))

        short = len(self.population.burst_levels)
        burst_levels = np.exp(self.population.burst_levels) * factors[:short]
        burst_densities = burst_levels / exact_dot(burst_levels, exposures[:short])

        usual = self._usual_levels(summary)
        if summary.feature_factor is not None:
            usual *= jnp.exp(_bounded(jnp.log(summary.feature_factor), FEATURE_BOUND))
        return _without_haste(usual, factors, exposures), burst_densities


def _bounded(value: Array, bound: float) -> Array:
    """The value itself near zero, and never beyond ±bound."""
    return bound * jnp.tanh(value / bound)


def _without_haste(usual: Pieces, factors: Pieces, exposures: Pieces) -> Pieces:
    """About `usual · factors`, but with an integral that stays below `MOST_HASTE` times the usual one.

    With x for the integral that is wanted and y for its limit, the integral is xy / (x + y). That rises with
    both, and is below either. x is scaled so that factors of 1 change nothing.
    """
    wanted = usual * factors * MOST_HASTE / (MOST_HASTE - 1)
    limit = usual * MOST_HASTE
    wanted_so_far, limit_so_far = running_sums(wanted * exposures), running_sums(limit * exposures)
    share_at_end = wanted_so_far / (wanted_so_far + limit_so_far)
    share_at_start = jnp.append(share_at_end[0], share_at_end[:-1])
    # This is the rise of xy / (x + y) over each piece, in a form that does not cancel.
    return wanted * (1 - share_at_start) * (1 - share_at_end) + limit * share_at_start * share_at_end
