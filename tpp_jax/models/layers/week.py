"""The calendar: where a state stands in the local week, and the factor by which that scales its rate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from tpp_jax.events.slots import Instant
from tpp_jax.events.zones import MINUTES_A_DAY, clock_changes, minute_of_week
from tpp_jax.models.calendar import Calendar, Dates
from tpp_jax.models.layers.features import DateEmbedding, FeatureEmbedding, FeatureFactor, monday_before
from tpp_jax.process.base import exact_dot
from tpp_jax.process.step_rate import Daily, Phase, StepRate, Weekly, with_changes

RANK = 12  # weekly profiles, of which each user's is a mixture
CHANGES_AHEAD = 2  # of clocks, within one gap; after them the last offset holds until the next event
HARMONICS = 6  # of the day, in the smooth part of its embedding
MOST_ERAS = 16
FLOOR = 1e-4  # of c, so that no time is impossible
GAIN = 4.0  # Adam moves every parameter at the same pace, so those that have far to go are multiplied by this
_NO_CHANGE = 2**30  # a minute that never comes


class PlaceInWeek(NamedTuple):
    """Where an instant stands in the local week."""

    phase: Phase  # with a minute under the zone's present offset, and one under each of its next offsets
    changes: Float[Array, " changes"]  # the times until those next offsets begin
    monday: Int[Array, ""]  # from which the minutes count, in local minutes since 1970


class Profile(NamedTuple):
    """One user's factor in each bin of the week, and its sum over the bins before each."""

    values: Float[Array, " bins"]
    before: Float[Array, " bins"]


def advanced(clock: Instant, minutes: Float[Array, "*shape"]) -> Instant:
    """A later instant. An unknown one stays unknown."""
    whole, part = jnp.divmod(jnp.minimum(minutes, 1e9), 1)
    carried, fraction = jnp.divmod(clock.fraction + part, 1)
    minute = jnp.minimum(clock.minute + (whole + carried).astype(jnp.int32), _NO_CHANGE - 1)
    return Instant(jnp.where(clock.known, minute, 0), jnp.where(clock.known, fraction, -1))


def changes_passed(changes: Int[np.ndarray, " changes"], minute: Int[Array, ""]) -> Int[Array, ""]:
    """How many changes of clocks have come by a minute.

    A search would be slow. Instead, time is cut into stretches that hold one change at most, and a table has
    the number of changes before each stretch.
    """
    ahead = np.append(changes, _NO_CHANGE)  # never empty: see `on_mesh`
    length = np.diff(ahead).min(initial=_NO_CHANGE)
    starts = np.arange(ahead[0], changes.max(initial=ahead[0]) + 1, length)
    stretch = jnp.clip((minute - ahead[0]) // length, 0, len(starts) - 1)
    earlier = jnp.asarray(np.searchsorted(changes, starts))[stretch]
    return earlier + (jnp.asarray(ahead)[earlier] <= minute)


class Week(nnx.Module):
    """c is a mixture of `RANK` profiles, with weights from the state. Each has a mean of 1.

    Args:
        pace: Minutes in the network's unit of time.
    """

    def __init__(self, calendar: Calendar, pace: float, size: int, rngs: nnx.Rngs) -> None:
        self.calendar = calendar
        self.pace = pace
        bins = calendar.bins_a_day
        # The profiles start at different hours, or on different days, so that a state can choose.
        turns = np.arange(RANK)[:, None] / RANK
        hours = np.cos(2 * np.pi * (np.arange(bins) / bins - turns)) * (bins > 1)
        days = np.cos(2 * np.pi * (np.arange(7) / 7 - turns)) * (bins == 1)
        self.hours = nnx.Param(jnp.array(hours / GAIN))
        self.days = nnx.Param(jnp.array(days / GAIN))
        self.shared = nnx.Param(jnp.zeros(7 * bins))
        self.weights = nnx.Linear(size, RANK, kernel_init=nnx.initializers.zeros, rngs=rngs)
        dates = calendar.dates
        self.dates = DateEmbedding(dates, FeatureFactor(dates.features, rngs)) if dates else None

    def place_of(self, clock: Instant) -> PlaceInWeek:
        changes, offsets = clock_changes(self.calendar.timezone)
        count = min(CHANGES_AHEAD, len(changes))
        # Row n of the table has the next changes once n have passed, and then the offsets before and after
        # them.
        next_changes = sliding_window_view(np.pad(changes, (0, count), constant_values=_NO_CHANGE), count)
        next_offsets = sliding_window_view(np.pad(offsets, (0, count), "edge"), count + 1)
        table = jnp.asarray(np.hstack([next_changes, next_offsets]))
        coming, offset = jnp.split(table[changes_passed(changes, clock.minute)], [count])
        local = clock.minute + offset
        monday = local.min() - minute_of_week(local.min())
        phase = Phase(local - monday, jnp.maximum(clock.fraction, 0), jnp.asarray(self.pace))
        return PlaceInWeek(phase, phase.time_until(coming - clock.minute), monday)

    def minute_after(self, clock: Instant, elapsed: Float[Array, ""]) -> Int[Array, ""]:
        """The local minutes since 1970, some time after an instant."""
        phase, changes, monday = self.place_of(clock)
        in_force = jnp.arange(len(phase.minute)) == (changes <= elapsed).sum()
        minute, _ = phase._replace(minute=jnp.where(in_force, phase.minute, 0).sum()).after(elapsed)
        return monday + minute

    def rate(
        self,
        edges: Float[Array, " pieces"],
        levels: Float[Array, " pieces"],
        profile: Profile,
        clock: Instant,
    ) -> StepRate:
        """Steps times c. Where the instant is unknown, c is 1."""
        phase, changes, _ = self.place_of(clock)
        at_edges = phase._replace(minute=jnp.full(len(edges), phase.minute[0]))
        rate = StepRate(edges, levels, self.factor(profile, clock)._replace(phase=at_edges))
        return with_changes(rate, changes, phase.minute[1:]) if len(changes) else rate

    def profile(self, hidden: Float[Array, " size"], clock: Instant) -> Profile:
        logits = GAIN * (self.days[...][:, :, None] + self.hours[...][:, None]).reshape(RANK, -1)
        bins = logits.shape[1]
        logits += self.shared[...] + np.log(self.calendar.profile)
        learned = jax.nn.softmax(logits) * bins * (1 - FLOOR) + FLOOR
        profiles = jnp.concatenate([learned, jnp.ones((1, bins))])  # the flat one is for an unknown instant
        weights = jnp.append(jax.nn.softmax(self.weights(hidden)) * clock.known, ~clock.known)
        before = jnp.pad(jnp.cumsum(profiles[:, :-1], 1), [(0, 0), (1, 0)])
        return Profile(exact_dot(weights, profiles), exact_dot(weights, before))

    def factor(self, profile: Profile, clock: Instant) -> Weekly:
        """c from an instant on, if the zone's offset stayed as it is then."""
        phase, _, monday = self.place_of(clock)
        phase = phase._replace(minute=phase.minute[:1])
        return Weekly(profile.values, profile.before, phase, self._daily(monday, clock))

    def _daily(self, monday: Int[Array, ""], clock: Instant) -> Daily | None:
        """The season's factor times the calendar table's, on every day for which either has one."""
        season, dates = self.calendar.season, self.dates
        reaches = [] if season is None else [season.reach]
        if dates is not None:
            reaches.append((dates.monday + 1, dates.dates.end))
        if not reaches:
            return None
        first = monday_before(min(start for start, _ in reaches))
        days = np.arange(first, max(end for _, end in reaches) + 1)
        factors = np.ones(len(days)) if season is None else season.factors(days)
        if dates is not None:
            factors = factors * jnp.exp(jnp.clip(dates(jnp.asarray(days)), np.log(FLOOR), -np.log(FLOOR)))
        # An unknown instant is put after the last day, where the factor is 1.
        return Daily.of(factors, jnp.where(clock.known, monday // MINUTES_A_DAY - first, len(days)))


class TimeOfWeek(nnx.Module):
    """Embeds a local minute: its weekday, its time of day both smoothly and bin by bin, and its date."""

    def __init__(self, minutes: int, dates: Dates | None, size: int, rngs: nnx.Rngs) -> None:
        self.minutes = minutes  # in a bin
        self.days = nnx.Param(jnp.zeros((7, size)))
        self.bins = nnx.Param(jnp.zeros((MINUTES_A_DAY // minutes, size)))
        self.waves = nnx.Param(0.1 * jax.random.normal(rngs.params(), (2 * HARMONICS, size)))
        self.dates = DateEmbedding(dates, FeatureEmbedding(dates.features, size, rngs)) if dates else None

    def __call__(self, minute: Int[Array, "*batch"], known: Array) -> Float[Array, "*batch size"]:
        """It is zero where the instant is not `known`."""
        bins = len(self.bins[...])
        angles = 2 * np.pi * np.arange(bins)[:, None] / bins * np.arange(1, HARMONICS + 1)
        waves = jnp.asarray(np.hstack([np.cos(angles), np.sin(angles)]))
        day, within = jnp.divmod(minute_of_week(minute), MINUTES_A_DAY)
        number = within // self.minutes
        vector = GAIN * self.bins[number] + waves[number] @ self.waves[...]
        vector += self.days[day]
        if self.dates is not None:
            vector += self.dates(minute // MINUTES_A_DAY)
        return vector * jnp.expand_dims(known, -1)


class Eras(nnx.Module):
    """Embeds a date of the training span, so that marks can come into fashion and go out of it.

    Knots are a fortnight or more apart. Later dates are taken to be like the last.
    """

    def __init__(self, span: tuple[float, float], size: int) -> None:
        self.span = span
        self.knots = nnx.Param(jnp.zeros((int(np.clip((span[1] - span[0]) / 14, 2, MOST_ERAS)), size)))

    def __call__(self, minute: Int[Array, ""]) -> Float[Array, " size"]:
        knots, (first, last) = self.knots[...], self.span
        place = jnp.clip((minute // MINUTES_A_DAY - first) / (last - first), 0, 1) * (len(knots) - 1)
        return GAIN * jnp.maximum(1 - jnp.abs(place - np.arange(len(knots))), 0) @ knots
