"""A user who comes in visits, and what their gaps reveal of them.

After each event, the next gap is of one of three kinds:

| Kind | What it is | Its distribution |
|---|---|---|
| Burst | One more event of the same visit | Any density over the short gaps |
| Return | The next visit | The hazard θ · g(s), where θ is the user's own pace |
| Departure | The user has left, though some come back | A small constant hazard |

θ is unknown, and has a mixture of Gamma distributions. Each gap updates them by Bayes' rule. So whatever g
is, bursts and returns leave the mean of θ the same on average, and a comeback only draws it towards the small
rate of comebacks. No feedback from a user's own simulated events can then make a forecast run away.

All hazards here are for each unit of exposure, which is time weighted by the calendar's factor.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tpp_jax.process.base import Scalar, running_sums, select

Classes = Float[Array, " classes"]  # of user: the usual ones, and a few who are steady and may be far busier
Pieces = Float[Array, " pieces"]

TINY = 1e-30  # stands for a chance of zero under a logarithm
LOG_WEIGHT_FLOOR = -30.0  # no class is ruled out so firmly that later gaps cannot bring it back
LEAVING_LOGITS = (-16.0, 12.0)  # within these, float32 tells both leaving and staying from certainty
SEASON_DAYS = 28.0  # the season after an event is the mean of the shared factor over about so many days
SEASON_LIMITS = (0.2, 5.0)  # so that a closure does not look like a reason to leave
LONGEST_BURSTS = 20.0  # a user's mean visit is at most this many times as long as everyone's


class Habits(NamedTuple):
    """What one user's gaps so far say of them."""

    log_weights: Classes
    shapes: Classes  # of each class's Gamma distribution of θ: the prior's, plus the returns
    exposures: Classes  # its other parameter: the prior's, plus the integral of g while the user was there
    visits: Scalar
    burst_events: Scalar  # in the visits that are over
    expected_burst_events: Scalar  # the same for a usual user
    open_burst: Scalar  # the burst events of the last visit, which may not be over


class Leanings(NamedTuple):
    """What is expected after one event, apart from the user's habits."""

    burst_size: Scalar  # the mean number of further events in a visit
    leaving_logit: Scalar


class GapEvidence(NamedTuple):
    """One gap, as each kind sees it."""

    leanings: Leanings
    exposure: Scalar
    return_exposure: Scalar  # the integral of g over it
    return_level: Scalar  # g at its end
    burst_density: Scalar  # at its end
    opens_stream: Bool[Array, ""]  # it has no length, and ends in the event at which watching began
    unwatched: Scalar  # if so, the time for which the log had run before


@dataclass(frozen=True)
class Population:
    """What all users have in common. A model holds tuples and floats here, and a fit holds JAX's arrays."""

    return_levels: Any  # log g in each piece between two knots
    burst_levels: Any  # the log of a burst's density in each of the first few pieces, up to a constant
    class_weights: Any = (0.999, 0.001)
    class_shapes: Any = (2.0, 1.0)
    class_means: Any = (1.0, 20.0)  # of θ
    class_forgetting: Any = (0.0, 0.0)  # a pace may drift; with 0, all visits count alike for ever
    burst_size: Any = 0.1
    burst_strength: Any = 2.0  # a user's own bursts count as much as everyone's once they had so many
    leaving_logit: Any = -4.0
    leaving_by_pace: Any = 0.0  # the slope of that logit in log θ; -1 if users leave at a steady rate in time
    leaving_strength: Any = 10.0  # the odds of leaving have halved for a user who stayed for so many visits
    comeback_rate: Any = 1e-3
    # A user who is first seen late may be new, or may be slow and have been there all along. So the time
    # before their first event, times this, counts as exposure without a return.
    unwatched_rate: Any = 0.0
    # If new users keep arriving, one who is first seen very late is likely new. This is one over the time
    # from which on that exposure falls again.
    unwatched_fading: Any = 0.0

    def newcomer(self) -> Habits:
        shapes = jnp.asarray(self.class_shapes)
        log_weights = jnp.log(jnp.asarray(self.class_weights))
        zero = jnp.zeros((), shapes.dtype)
        return Habits(log_weights, shapes, shapes / jnp.asarray(self.class_means), zero, zero, zero, zero)

    def leanings(self, season: Scalar) -> Leanings:
        """Everyone's. In a busy season all users visit more often, so each visit is less often the last."""
        by_season = self.leaving_by_pace * jnp.log(jnp.clip(season, *SEASON_LIMITS))
        return Leanings(jnp.asarray(self.burst_size), self.leaving_logit + by_season)

    def log_chances(self, habits: Habits, leanings: Leanings) -> tuple[Scalar, Classes, Scalar]:
        """The log chances that the next gap is a burst, a return in each class, and a departure."""
        strength = self.burst_strength
        own_factor = (strength + habits.burst_events) / (strength + habits.expected_burst_events)
        burst_size = jnp.minimum(own_factor * leanings.burst_size, LONGEST_BURSTS * (1 + self.burst_size))
        burst_size = jnp.where(habits.visits > 0, burst_size, TINY)
        log_visit_ends = -jnp.log1p(burst_size)

        pace = (jnp.exp(habits.log_weights) * habits.shapes / habits.exposures).sum()
        logit = leanings.leaving_logit + self.leaving_by_pace * jnp.log(pace)
        logit = jnp.clip(logit - jnp.log1p(habits.visits / self.leaving_strength), *LEAVING_LOGITS)
        log_stays = jax.nn.log_sigmoid(-logit)
        return (
            log_visit_ends + jnp.log(burst_size),
            log_visit_ends + log_stays + habits.log_weights,
            log_visit_ends + log_stays + logit,
        )

    def log_surviving(self, habits: Habits, gap: GapEvidence) -> tuple[Scalar, Classes, Scalar]:
        """The log chance of a burst; and of each other kind, together with a gap of this length or more."""
        burst, returning, departure = self.log_chances(habits, gap.leanings)
        returning -= habits.shapes * jnp.log1p(gap.return_exposure / habits.exposures)
        return burst, returning, departure - self.comeback_rate * gap.exposure

    def active_prob(self, habits: Habits, silence: GapEvidence, burst_survival: Scalar) -> Scalar:
        """The chance that the user has not left, given that a burst outlasts the silence with some chance.

        A departure means that no return follows. If users leave at a steady rate in time, one who will not
        return may yet be there: they leave when their next visit would otherwise have been due.
        """
        burst, returning, departure = self.log_surviving(habits, silence)
        burst += jnp.log(burst_survival + TINY)
        _, _, gone = jax.nn.softmax(jnp.array([burst, jax.nn.logsumexp(returning), departure]))
        log_not_due = -habits.shapes * jnp.log1p(silence.return_exposure / habits.exposures)
        leaves_later = -self.leaving_by_pace * jnp.exp(habits.log_weights + log_not_due).sum()
        return 1 - gone * (1 - leaves_later)

    def update(self, habits: Habits, gap: GapEvidence) -> tuple[Habits, Scalar]:
        """The habits after a gap that ends in an event, and the log density of that gap."""
        burst, returning, departure = self.log_surviving(habits, gap)
        exposures_now = habits.exposures + gap.return_exposure
        burst += jnp.log(gap.burst_density + TINY)
        returning += jnp.log(gap.return_level * habits.shapes / exposures_now)
        departure += jnp.log(self.comeback_rate)

        # A burst tells nothing of θ. A comeback counts as a return, so that a long absence lowers θ.
        by_class = jnp.logaddexp(returning, habits.log_weights + jnp.logaddexp(burst, departure))
        log_density = jax.nn.logsumexp(by_class)
        was_visit = -jnp.expm1(habits.log_weights + burst - by_class)
        means = was_visit * (habits.shapes + 1) / exposures_now
        means += (1 - was_visit) * habits.shapes / habits.exposures

        # The certainty about θ grows ever more slowly, so that recent visits keep more weight than old ones.
        learned = habits.shapes - jnp.asarray(self.class_shapes)
        shapes = habits.shapes + was_visit / (1 + jnp.asarray(self.class_forgetting) * learned)

        # A burst joins the user's habits only when it is over. If it counted at once, a long burst would
        # make itself longer.
        was_burst = jnp.exp(burst - log_density)
        visit_ended = 1 - was_burst
        expected_burst = jnp.where(habits.visits > 0, gap.leanings.burst_size, 0)
        updated = Habits(
            log_weights=jnp.maximum(by_class - log_density, LOG_WEIGHT_FLOOR),
            shapes=shapes,
            exposures=shapes / means,
            visits=habits.visits + visit_ended,
            burst_events=habits.burst_events + visit_ended * habits.open_burst,
            expected_burst_events=habits.expected_burst_events + visit_ended * expected_burst,
            open_burst=was_burst * (habits.open_burst + 1),
        )
        is_opening = gap.opens_stream & (habits.visits == 0)
        return select(is_opening, self._first_seen(gap.unwatched), updated), log_density

    def _first_seen(self, unwatched: Scalar) -> Habits:
        habits = self.newcomer()
        exposure = self.unwatched_rate * unwatched / (1 + (self.unwatched_fading * unwatched) ** 2)
        log_weights = habits.log_weights - habits.shapes * jnp.log1p(exposure / habits.exposures)
        return habits._replace(
            log_weights=jnp.maximum(jax.nn.log_softmax(log_weights), LOG_WEIGHT_FLOOR),
            # A very busy user who is first seen late must be new.
            exposures=habits.exposures.at[0].add(exposure),
            visits=habits.visits + 1,
        )

    def hazard_integrals(
        self,
        habits: Habits,
        leanings: Leanings,
        exposures: Pieces,
        return_levels: Pieces,
        burst_densities: Float[Array, " short"],
    ) -> Pieces:
        """The integral of the hazard of the next gap, of whichever kind, over each piece of that gap."""
        burst, returning, departure = self.log_chances(habits, leanings)
        short = len(burst_densities)

        # For returns in each class and then for departures: the hazard's integral within each piece, and the
        # log chance of that kind together with reaching each edge.
        return_exposures = return_levels * exposures
        shapes, earlier = habits.shapes[:, None], habits.exposures[:, None]
        reached = _from_zero(return_exposures)
        within = jnp.vstack(
            [shapes * jnp.log1p(return_exposures / (earlier + reached[:-1])), self.comeback_rate * exposures]
        )
        log_reaching = jnp.append(returning, departure)[:, None] - jax.vmap(_from_zero)(within)

        burst_shares = burst_densities * exposures[:short]
        log_burst_reaching = burst + jnp.log(jnp.cumsum(burst_shares[::-1])[::-1])
        log_survival = jax.nn.logsumexp(log_reaching, 0)
        log_survival = log_survival.at[:short].set(jnp.logaddexp(log_survival[:short], log_burst_reaching))

        # The drop in the log survival is the answer, but float32 would lose a small drop. So a small one
        # comes from the chance of an event in the piece, given that the gap reaches it.
        chances = (jnp.exp(log_reaching[:, :-1] - log_survival[:-1]) * -jnp.expm1(-within)).sum(0)
        chances = chances.at[:short].add(burst_shares * jnp.exp(burst - log_survival[:short]))
        return jnp.where(chances < 0.5, -jnp.log1p(-jnp.minimum(chances, 0.5)), -jnp.diff(log_survival))


def pieces_in_season(knots: Float[np.ndarray, " knots"], days_per_unit: float) -> int:
    """How many of the first pieces of a gap make up `SEASON_DAYS`, or all of them if they are shorter."""
    return min(int(np.searchsorted(knots, SEASON_DAYS / days_per_unit)), len(knots) - 1)


def _from_zero(values: Pieces) -> Float[Array, " pieces+1"]:
    """The running sums, beginning with 0."""
    return jnp.append(0, running_sums(values))
