"""The calendar in a factored decoder: a factor on the rate, and an input of the history and the marks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from tpp_jax.events.slots import Instant
from tpp_jax.events.zones import MINUTES_A_DAY
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.layers.dense import Vector
from tpp_jax.models.layers.week import Eras, Profile, TimeOfWeek, Week, advanced
from tpp_jax.models.season import Season
from tpp_jax.models.summary import Summary
from tpp_jax.models.time_laws.base import EARLIEST, ObservedGap, TimeLaw
from tpp_jax.models.time_laws.knots import step_edges
from tpp_jax.process.base import Scalar
from tpp_jax.process.rates import Rate, ScaledRate, ShiftedRate
from tpp_jax.process.step_rate import StepRate

Levels = Float[Array, " edges"]  # a number for each piece of a gap


class Outlook(NamedTuple):
    """What the rate of the gap after an event is made from, whatever the silence so far."""

    summary: Summary
    profile: Profile | None
    levels: Levels | None = None


class NoCalendar(nnx.Module):
    """For a model that does not know the time of day or the date. Its states have no clock."""

    size = 0  # of what `embed` gives

    def init(self) -> Instant | None:
        """The clock of a new state."""
        return None

    def later(self, clock: Instant | None, gap: Float[Array, "*batch"]) -> Instant | None:
        return None

    def embed(self, clock: Instant | None, elapsed: Scalar) -> Vector | None:
        """What the history is told of the instant that is `elapsed` after the clock's."""
        return None

    def profile(self, hidden: Vector, clock: Instant | None) -> Profile | None:
        """The user's own pattern over the week."""
        return None

    def exposures(self, profile: Profile | None, opened: Instant | None) -> Levels | None:
        """The integral of the factor over each piece of a gap that opened at an instant."""
        return None

    def observed(self, profile: Profile | None, opened: Instant | None, gap: Scalar) -> ObservedGap:
        return ObservedGap(gap, exposure=gap, opens=jnp.zeros_like(gap))

    def levels(self, law: TimeLaw, summary: Summary) -> Levels | None:
        """The law's rate as steps, if the calendar needs them."""
        return None

    def rate(self, law: TimeLaw, outlook: Outlook, silence: Scalar, clock: Instant | None) -> Rate:
        """The whole rate, with time 0 at `silence` after the last event."""
        rate = ShiftedRate(law.rate(outlook.summary), jnp.maximum(silence, EARLIEST))
        factor = _factor_left_by(law, outlook.summary)
        return rate if factor is None else ScaledRate(rate, factor)

    def adjust(self, hidden: Vector, clock: Instant | None, elapsed: Scalar) -> Vector:
        """The mark law's hidden layer, before its activation, as changed by the instant of the event."""
        return hidden


class CalendarLayers(NoCalendar):
    def __init__(self, calendar: Calendar, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        hidden_size = blueprint.config.hidden_size
        self.size = blueprint.config.mark_size
        self.damping = blueprint.mark_damping
        self.edges = step_edges(blueprint)
        self.week = Week(calendar, blueprint.scales.unit * MINUTES_A_DAY, hidden_size, rngs)
        self.event_clock = TimeOfWeek(MINUTES_A_DAY // calendar.bins_a_day, calendar.dates, self.size, rngs)
        self.mark_clock = TimeOfWeek(calendar.mark_minutes, calendar.dates, 2 * hidden_size, rngs)
        self.eras = Eras(calendar.span, hidden_size) if calendar.span else None

    def init(self) -> Instant:
        return jax.tree.map(jnp.asarray, Instant.of(np.nan))

    def later(self, clock: Instant | None, gap: Float[Array, "*batch"]) -> Instant:
        assert clock is not None
        return advanced(clock, gap * self.week.pace)

    def date_factors(self, days: Int[np.ndarray, " days"]) -> Float[Array, " days"]:
        """The factor that the calendar table puts on everyone's rate on some local days."""
        assert self.week.dates is not None
        return jnp.exp(self.week.dates(jnp.asarray(days)))

    def embed(self, clock: Instant | None, elapsed: Scalar) -> Vector:
        assert clock is not None
        return self.event_clock(self.week.minute_after(clock, elapsed), clock.known)

    def profile(self, hidden: Vector, clock: Instant | None) -> Profile:
        assert clock is not None
        return self.week.profile(hidden, clock)

    def exposures(self, profile: Profile | None, opened: Instant | None) -> Levels:
        assert profile is not None and opened is not None
        # These only weigh the parts of a gap against each other, so they may ignore a change of clocks in it.
        return self.week.factor(profile, opened).integrals(jnp.array([*self.edges, 2 * self.edges[-1]]))

    def observed(self, profile: Profile | None, opened: Instant | None, gap: Scalar) -> ObservedGap:
        assert profile is not None and opened is not None
        [exposure] = self.week.factor(profile, opened).integrals(jnp.append(0, gap))
        season = self.week.calendar.season or Season(0, 0)
        days = jnp.clip(opened.minute / MINUTES_A_DAY - season.first, 0, season.last - season.first)
        opens = jnp.where(opened.known, days, 0) * MINUTES_A_DAY / self.week.pace
        return ObservedGap(gap, exposure, opens)

    def levels(self, law: TimeLaw, summary: Summary) -> Levels:
        levels = law.levels(summary, np.array(self.edges))
        factor = _factor_left_by(law, summary)
        return levels if factor is None else levels * factor

    def rate(self, law: TimeLaw, outlook: Outlook, silence: Scalar, clock: Instant | None) -> StepRate:
        assert clock is not None and outlook.levels is not None and outlook.profile is not None
        edges = np.array(self.edges)
        return self.week.rate(jnp.maximum(edges - silence, 0), outlook.levels, outlook.profile, clock)

    def adjust(self, hidden: Vector, clock: Instant | None, elapsed: Scalar) -> Vector:
        assert clock is not None
        return self.adjust_at_minute(hidden, clock, self.week.minute_after(clock, elapsed))

    def adjust_at_minute(self, hidden: Vector, clock: Instant, minute: Int[Array, ""]) -> Vector:
        """`adjust` for a local minute since 1970."""
        shift, gain = jnp.split(self.damping * self.mark_clock(minute, clock.known), 2)
        if self.eras is not None:
            shift += self.eras(minute) * clock.known
        return (hidden + shift) * (1 + gain)


def _factor_left_by(law: TimeLaw, summary: Summary) -> Scalar | None:
    return None if law.READS_FEATURE_FACTOR else summary.feature_factor


def build_calendar(blueprint: Blueprint, rngs: nnx.Rngs) -> NoCalendar:
    if blueprint.config.calendar and blueprint.calendar is not None:
        return CalendarLayers(blueprint.calendar, blueprint, rngs)
    return NoCalendar()
