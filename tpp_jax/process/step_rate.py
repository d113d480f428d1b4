"""A rate λ(s) = h(s) · c(t + s), where h steps at some edges and c in equal bins of the local week.

Its integral is Σⱼ hⱼ [C(t + sⱼ₊₁) − C(t + sⱼ)], with C the running sum of c, so a wait can be drawn by
inversion. In float32 a difference of C would lose a short gap, so C supplies only the whole bins, and the
two ends of an interval come from its own width. c may also have a factor for each date.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.process.base import Scalar, running_sums, take

WEEK = 10_080  # minutes
NEVER = 1e18
BIN_BITS = 26  # a search looks this many doublings ahead: 3,800 years of half hours
# An event on the stroke of a bin falls in the bin that opens then, however its gap was rounded.
AHEAD_MINUTES, AHEAD_SHARE = 5e-4, 1e-6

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
    def of(cls, factors: Float[Array, " days"], first: Int[Array, ""]) -> "Daily":
        """The first and the last factor must be 1."""
        own = (factors[:, None] - 1) * np.eye(7)[np.arange(len(factors)) % 7]
        return cls(factors, jnp.cumsum(own, 0) - own, first)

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

    def at_bin(self, number: Int[Array, "*shape"]) -> tuple[Times, Times]:
        """c in a bin, counted on through the weeks; and its sum before that, less `total` for each week."""
        bins = len(self.values)
        in_week = number - _quotient(number, bins) * bins
        value, before = self.values[in_week], self.before[in_week]
        if self.daily is None:
            return value, before
        row, midnight = self.daily.row(_quotient(number, bins // 7)), in_week - in_week % (bins // 7)
        factor, excess = self.daily.factors[row], self.daily.excess
        earlier = (excess[row] - excess[self.daily.row(0 * self.daily.first)]) @ self.values.reshape(
            7, -1
        ).sum(1)
        return value * factor, before + earlier + (factor - 1) * (before - self.before[midnight])


class _Place(NamedTuple):
    """Some times as they stand in the calendar."""

    time: Float[Array, "..."]
    bin: Int[Array, "..."]  # counted on through the weeks
    left: Float[Array, "..."]  # the time until that bin closes
    value: Float[Array, "..."]
    before: Float[Array, "..."]


def _quotient(count: Int[Array, "*shape"], size: int) -> Int[Array, "*shape"]:
    """For counts that are not negative, which `//` would pay to allow for."""
    return jax.lax.div(count, jnp.asarray(size, count.dtype))


def _place(weekly: Weekly, piece: Int[Array, "*shape"] | slice, time: Times) -> _Place:
    minute, fraction = weekly.phase._replace(minute=weekly.phase.minute[piece]).after(time)
    number = _quotient(minute, weekly.bin_minutes)
    left = ((number + 1) * weekly.bin_minutes - minute - fraction) / weekly.phase.pace
    return _Place(time, number, left, *weekly.at_bin(number))


def _exposure(weekly: Weekly, low: _Place, high: _Place) -> Float[Array, "..."]:
    """The integral of c from `low` to `high`."""
    width, bins = high.time - low.time, len(weekly.values)
    bin_width = weekly.bin_minutes / weekly.phase.pace
    whole = jnp.where(width > 0, jnp.maximum(high.bin - low.bin - 1, 0), 0)
    head = jnp.minimum(low.left, width)
    weeks = _quotient(high.bin, bins) - _quotient(low.bin, bins)
    tail = jnp.maximum(width - head - whole * bin_width, 0)
    middle = jnp.maximum(weeks * weekly.total + high.before - low.before - low.value, 0) * (
        (whole > 0) * bin_width
    )
    return low.value * head + middle + high.value * tail


class StepRate(NamedTuple):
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

    def by_piece(self, lower: Scalar, upper: Scalar) -> Float[Array, " pieces"]:
        """Each piece's part of the integral from `lower` to `upper`."""
        return self._between(self._at_edges(lower, upper))

    def _at_edges(self, lower: Scalar, upper: Scalar) -> _Place:
        edges = jnp.append(jnp.clip(self.edges, lower, upper), upper)
        # A change of clocks is two edges at one time, so both ends of any other piece have one phase.
        phase = self.weekly.phase._replace(minute=jnp.pad(self.weekly.phase.minute, (0, 1), "edge"))
        return _place(self.weekly._replace(phase=phase), slice(None), edges)

    def _between(self, edges: _Place) -> Float[Array, " pieces"]:
        return self.levels * _exposure(self.weekly, take(edges, slice(-1)), take(edges, slice(1, None)))

    def invert(self, integral: Scalar) -> Scalar:
        """The time at which the integral from 0 reaches this value."""
        edges = self._at_edges(jnp.zeros(()), jnp.asarray(NEVER))
        reached = running_sums(self._between(edges)[:-1])
        piece = (reached <= integral).sum()
        start = take(edges, piece)
        wanted = (integral - jnp.append(0, reached)[piece]) / self.levels[piece]
        return jnp.minimum(start.time + _time_to_gather(self.weekly, start, wanted), edges.time[piece + 1])

    def bound(self, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        """An upper bound between each pair of neighbouring edges."""
        piece, number = self.piece_at(edges), jnp.arange(len(self.levels))
        inside = (piece[:-1, None] <= number) & (number <= piece[1:, None])
        highest = jnp.where(inside, self.levels, 0).max(1)
        bins, phase = len(self.weekly.values), self.weekly.phase
        earliest, latest = (
            jnp.where(inside, phase.minute, phase.minute.max()).min(1),
            jnp.where(inside, phase.minute, 0).max(1),
        )
        first, last = (
            phase._replace(minute=minute).after(ends)[0] // self.weekly.bin_minutes
            for minute, ends in ((earliest, edges[:-1]), (latest, edges[1:]))
        )
        touched = (jnp.arange(bins) - first[:, None]) % bins <= (last - first)[:, None]
        if (daily := self.weekly.daily) is not None:
            low, high = (daily.row(number // (bins // 7))[:, None] for number in (first, last))
            row = jnp.arange(len(daily.factors))
            highest *= jnp.where((low <= row) & (row <= high), daily.factors, 0).max(1)
        return highest * jnp.where(touched, self.weekly.values, 0).max(1)


def _time_to_gather(weekly: Weekly, start: _Place, exposure: Scalar) -> Scalar:
    """How long after `start` the integral of c reaches `exposure`."""
    bins, bin_width = len(weekly.values), weekly.bin_minutes / weekly.phase.pace
    beyond = (exposure - start.value * start.left) / bin_width
    goal = start.before + start.value + jnp.maximum(beyond, 0)
    if weekly.daily is None:
        weeks, rest = jnp.divmod(goal, weekly.total)
        last = (weekly.before[1:] <= rest).sum()
        ahead, value, before = (
            weeks * bins + last - start.bin % bins,
            weekly.values[last],
            weekly.before[last],
        )
    else:

        def short_of_goal(ahead: Int[Array, ""]) -> tuple[Scalar, Scalar]:
            value, before = weekly.at_bin(start.bin + ahead)
            return value, goal - before - (start.bin % bins + ahead) // bins * weekly.total

        def halve(power: Int[Array, ""], ahead: Int[Array, ""]) -> Int[Array, ""]:
            further = ahead + (2**BIN_BITS >> power).astype(ahead.dtype)
            return jnp.where(short_of_goal(further)[1] >= 0, further, ahead)

        ahead = jax.lax.fori_loop(1, BIN_BITS + 1, halve, 0 * start.bin)
        (value, rest), before = short_of_goal(ahead), jnp.zeros(())
    passed = jnp.maximum(ahead - 1 + jnp.clip((rest - before) / value, 0, 1), 0)
    return jnp.where(beyond > 0, start.left + passed * bin_width, exposure / start.value)


def with_changes(
    rate: StepRate, times: Float[Array, " changes"], minutes: Int[Array, " changes"]
) -> StepRate:
    """The same rate, with time 0 at another minute of the week from each of some ascending times on.

    The given rate has one phase throughout.
    """
    position, phase = jnp.arange(len(rate.edges) + 2 * len(times)), rate.weekly.phase
    source, earliest, minute, empty = position, jnp.zeros(()), phase.minute[0], jnp.array(False)
    for number, (time, new) in enumerate(zip(times, minutes, strict=True)):
        since = position - (rate.edges <= time).sum() - 2 * number
        source, empty = source - jnp.clip(since + 1, 0, 2), empty | (since == 0)
        earliest, minute = jnp.where(since >= 0, time, earliest), jnp.where(since > 0, new, minute)
    # The empty piece at a change could have any level. If only the gather read the levels, XLA would fuse
    # the two, and compute the levels one at a time.
    levels = jnp.where(empty, jax.lax.stop_gradient(rate.levels).min(), jnp.asarray(rate.levels)[source])
    edges = jnp.maximum(jnp.asarray(rate.edges)[source], earliest)
    return StepRate(edges, levels, rate.weekly._replace(phase=phase._replace(minute=minute)))
