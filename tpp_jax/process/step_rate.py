"""A rate λ(s) = h(s) · c(t + s), where h steps at some edges and c in equal bins of the local week.

Its integral is Σⱼ hⱼ [C(t + sⱼ₊₁) − C(t + sⱼ)], with C the running sum of c, so a wait can be drawn by
inversion. In float32 a difference of C would lose a short gap, so C supplies only the whole bins, and the
two ends of an interval come from its own width. c may also have a factor for each date.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.process.base import Scalar, exact_dot, running_sums, take
from tpp_jax.process.rates import Rate

WEEK = 10_080  # minutes
NEVER = 1e18
BIN_BITS = 26  # a search looks this many doublings ahead: 3,800 years of half hours
# The clock runs this far ahead, so that an event at the very start of a bin falls in that bin, however its
# gap was rounded.
AHEAD_MINUTES = 5e-4
AHEAD_SHARE = 1e-6

Times = Float[Array, "*shape"]


class Phase(NamedTuple):
    """Where in the local week time 0 lies, which a change of clocks alters from some edge on."""

    minute: Int[Array, "..."]  # since Monday began
    fraction: Float[Array, ""]
    pace: Float[Array, ""]  # minutes in a unit of time

    def after(self, elapsed: Times) -> tuple[Int[Array, "*shape"], Times]:
        """The minutes since that Monday began, and the fraction of the next."""
        passed = jnp.minimum(self.fraction + AHEAD_MINUTES + elapsed * self.pace * (1 + AHEAD_SHARE), 1e9)
        whole = jnp.floor(passed)
        return self.minute + whole.astype(jnp.int32), passed - whole

    def time_until(self, minutes: Int[Array, "*shape"]) -> Times:
        """The time at which `after` has moved on by whole minutes."""
        return jnp.maximum(minutes - self.fraction - AHEAD_MINUTES, 0) / (self.pace * (1 + AHEAD_SHARE))


class Daily(NamedTuple):
    """A factor d for each local day from some Monday on. The first and the last hold before and after."""

    factors: Float[Array, " days"]
    excess: Float[Array, "days 7"]  # the sum of d − 1 over the earlier days, by weekday
    first: Int[Array, ""]  # the Monday from which phases count

    @classmethod
    def of(cls, factors: Float[Any, " days"], first: Int[Array, ""]) -> "Daily":
        """The first and the last factor must be 1."""
        own = (factors[:, None] - 1) * np.eye(7)[np.arange(len(factors)) % 7]
        return cls(jnp.asarray(factors), jnp.asarray(own.cumsum(0) - own), first)

    def row(self, day: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        return jnp.clip(self.first + day, 0, len(self.factors) - 1)


class Weekly(NamedTuple):
    """The factor c, and its sum over the bins before each."""

    values: Float[Array, " bins"]
    before: Float[Array, " bins"]
    phase: Phase  # with a minute for each edge of h
    daily: Daily | None = None

    @property
    def bin_minutes(self) -> int:
        return WEEK // len(self.values)

    @property
    def total(self) -> Scalar:
        return self.before[-1] + self.values[-1]

    def minute_at(
        self, piece: Int[Array, "..."] | int | slice, time: Times
    ) -> tuple[Int[Array, "*shape"], Times]:
        """`Phase.after`, under the phase that holds in a piece of h."""
        return self.phase._replace(minute=self.phase.minute[piece]).after(time)

    def integrals(self, times: Float[Array, " times"]) -> Float[Array, " times-1"]:
        """The integral of c between neighbouring times, under the first phase."""
        places = _place(self, slice(1), times)
        return _exposure(self, take(places, slice(-1)), take(places, slice(1, None)))

    def at_bin(self, number: Int[Array, "*shape"]) -> tuple[Times, Times]:
        """c in a bin, counted on through the weeks; and its sum before that, less `total` for each week."""
        bins = len(self.values)
        in_week = number - _quotient(number, bins) * bins
        value, before = self.values[in_week], self.before[in_week]
        if self.daily is None:
            return value, before
        daily, bins_a_day = self.daily, bins // 7
        row = daily.row(_quotient(number, bins_a_day))
        first_row = daily.row(jnp.zeros_like(daily.first))
        # What the factors add to the sum: on the earlier days, and on this day so far.
        by_weekday = self.values.reshape(7, -1).sum(1)
        earlier_days = exact_dot(daily.excess[row] - daily.excess[first_row], by_weekday)
        since_midnight = before - self.before[_quotient(in_week, bins_a_day) * bins_a_day]
        factor = daily.factors[row]
        return value * factor, before + earlier_days + (factor - 1) * since_midnight


class _Place(NamedTuple):
    """Some times as they stand in the calendar."""

    time: Float[Array, "..."]
    bin: Int[Array, "..."]  # counted on through the weeks
    left: Float[Array, "..."]  # the time until that bin closes
    value: Float[Array, "..."]
    before: Float[Array, "..."]


def _quotient(count: Int[Array, "*shape"], size: int) -> Int[Array, "*shape"]:
    """`count // size` for counts that are not negative. `//` is slower, since it allows for negative ones."""
    return jax.lax.div(count, jnp.asarray(size, count.dtype))


def _place(weekly: Weekly, piece: Int[Array, "*shape"] | slice, time: Times) -> _Place:
    minute, fraction = weekly.minute_at(piece, time)
    number = _quotient(minute, weekly.bin_minutes)
    left = ((number + 1) * weekly.bin_minutes - minute - fraction) / weekly.phase.pace
    return _Place(time, number, left, *weekly.at_bin(number))


def _exposure(weekly: Weekly, low: _Place, high: _Place) -> Float[Array, "..."]:
    """The integral of c from `low` to `high`."""
    width = high.time - low.time
    bins = len(weekly.values)
    bin_width = weekly.bin_minutes / weekly.phase.pace
    # The interval is the rest of its first bin, some whole bins, and the start of its last bin.
    head = jnp.minimum(low.left, width)
    whole_bins = jnp.where(width > 0, jnp.maximum(high.bin - low.bin - 1, 0), 0)
    tail = jnp.maximum(width - head - whole_bins * bin_width, 0)
    weeks = _quotient(high.bin, bins) - _quotient(low.bin, bins)
    sum_of_whole_bins = jnp.maximum(weeks * weekly.total + high.before - low.before - low.value, 0)
    return low.value * head + sum_of_whole_bins * jnp.where(whole_bins > 0, bin_width, 0) + high.value * tail


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StepRate(Rate):
    """Piece j runs from `edges[j]` to the next edge, or for ever. The first edge is 0."""

    edges: Float[Array, " pieces"]
    levels: Float[Array, " pieces"]
    weekly: Weekly

    def piece_at(self, time: Times) -> Int[Array, "*shape"]:
        return (time[..., None] >= self.edges[1:]).sum(-1)

    def at(self, time: Scalar) -> Scalar:
        piece = self.piece_at(time)
        level = jnp.where(jnp.arange(len(self.levels)) == piece, self.levels, 0).sum()
        return level * _place(self.weekly, piece, time).value

    def within_pieces(self, piece: Int[Array, "*shape"], low: Times, high: Times) -> Times:
        """The integrals over intervals that each lie in one piece."""
        ends = (_place(self.weekly, piece, time) for time in (low, high))
        return self.levels[piece] * _exposure(self.weekly, *ends)

    def integral(self, lower: Scalar, upper: Scalar) -> Scalar:
        return self._between(self._at_edges(lower, upper)).sum()

    def _at_edges(self, lower: Scalar, upper: Scalar) -> _Place:
        edges = jnp.append(jnp.clip(self.edges, lower, upper), upper)
        # A change of clocks is two edges at one time, so both ends of any other piece have one phase.
        phase = self.weekly.phase._replace(minute=jnp.pad(self.weekly.phase.minute, (0, 1), "edge"))
        return _place(self.weekly._replace(phase=phase), slice(None), edges)

    def _between(self, edges: _Place) -> Float[Array, " pieces"]:
        return self.levels * _exposure(self.weekly, take(edges, slice(-1)), take(edges, slice(1, None)))

    def invert(self, lower: Scalar, integral: Scalar) -> Scalar:
        edges = self._at_edges(lower, jnp.asarray(NEVER))
        reached = running_sums(self._between(edges)[:-1])
        piece = (reached <= integral).sum()
        start = take(edges, piece)
        wanted = (integral - jnp.append(0, reached)[piece]) / self.levels[piece]
        time = start.time + _time_to_gather(self.weekly, start, wanted)
        return jnp.minimum(time, edges.time[piece + 1]) - lower

    def breakpoints(self) -> Float[Array, " breakpoints"]:
        return self.edges[1:]

    def bound(self, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        """The highest level between the edges, times the highest factor."""
        weekly, phase = self.weekly, self.weekly.phase
        piece, every_piece = self.piece_at(edges), jnp.arange(len(self.levels))
        inside = (piece[:-1, None] <= every_piece) & (every_piece <= piece[1:, None])
        highest = jnp.where(inside, self.levels, 0).max(1)

        # A change of clocks may lie between the edges, so allow for the earliest phase and for the latest.
        earliest = phase._replace(minute=jnp.where(inside, phase.minute, phase.minute.max()).min(1))
        latest = phase._replace(minute=jnp.where(inside, phase.minute, 0).max(1))
        first_bin = earliest.after(edges[:-1])[0][:, None] // weekly.bin_minutes
        last_bin = latest.after(edges[1:])[0][:, None] // weekly.bin_minutes
        bins = len(weekly.values)
        if (daily := weekly.daily) is not None:
            day = jnp.arange(len(daily.factors))
            touched = (daily.row(first_bin // (bins // 7)) <= day) & (
                day <= daily.row(last_bin // (bins // 7))
            )
            highest *= jnp.where(touched, daily.factors, 0).max(1)
        touched = (jnp.arange(bins) - first_bin) % bins <= last_bin - first_bin
        return highest * jnp.where(touched, weekly.values, 0).max(1)


def _time_to_gather(weekly: Weekly, start: _Place, exposure: Scalar) -> Scalar:
    """How long after `start` the integral of c reaches `exposure`."""
    bins = len(weekly.values)
    bin_width = weekly.bin_minutes / weekly.phase.pace
    beyond_first_bin = (exposure - start.value * start.left) / bin_width
    goal = start.before + start.value + jnp.maximum(beyond_first_bin, 0)  # as a running sum of c

    # Find the bin in which the sum reaches the goal: how far `ahead` it is, its `value`, and what is
    # `missing` when it opens.
    if weekly.daily is None:
        weeks, in_week = jnp.divmod(goal, weekly.total)
        last = (weekly.before[1:] <= in_week).sum()
        ahead = weeks * bins + last - start.bin % bins
        value, missing = weekly.values[last], in_week - weekly.before[last]
    else:  # no two weeks are alike, so it takes a binary search

        def at_bin_ahead(ahead: Int[Array, ""]) -> tuple[Scalar, Scalar]:
            value, before = weekly.at_bin(start.bin + ahead)
            return value, goal - before - (start.bin % bins + ahead) // bins * weekly.total

        def halve(power: Int[Array, ""], ahead: Int[Array, ""]) -> Int[Array, ""]:
            further = ahead + (2**BIN_BITS >> power).astype(ahead.dtype)
            _, missing = at_bin_ahead(further)
            return jnp.where(missing >= 0, further, ahead)

        ahead = jax.lax.fori_loop(1, BIN_BITS + 1, halve, jnp.zeros_like(start.bin))
        value, missing = at_bin_ahead(ahead)
    bins_passed = jnp.maximum(ahead - 1 + jnp.clip(missing / value, 0, 1), 0)
    return jnp.where(beyond_first_bin > 0, start.left + bins_passed * bin_width, exposure / start.value)


def with_changes(
    rate: StepRate, times: Float[Array, " changes"], minutes: Int[Array, " changes"]
) -> StepRate:
    """The same rate, with time 0 at another minute of the week from each of some ascending times on.

    The given rate has one phase throughout.
    """
    # Each change inserts two edges at its time: one closes the piece under the old phase, and the other
    # opens the rest of that piece under the new one.
    phase = rate.weekly.phase
    position = jnp.arange(len(rate.edges) + 2 * len(times))
    old_piece = position
    earliest = jnp.zeros(())
    minute = phase.minute[0]
    for number, (time, new_minute) in enumerate(zip(times, minutes, strict=True)):
        inserted_at = (rate.edges <= time).sum() + 2 * number
        old_piece -= jnp.clip(position - inserted_at + 1, 0, 2)
        earliest = jnp.where(position >= inserted_at, time, earliest)
        minute = jnp.where(position > inserted_at, new_minute, minute)
    edges = jnp.maximum(jnp.asarray(rate.edges)[old_piece], earliest)
    levels = jnp.asarray(rate.levels)[old_piece]
    return StepRate(edges, levels, rate.weekly._replace(phase=phase._replace(minute=minute)))
