"""What a model knows about its training gaps before it is trained."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.events.codebook import hashable
from tpp_jax.events.statistics import Gaps
from tpp_jax.models.rate_prior import RatePrior
from tpp_jax.process.base import take
from tpp_jax.process.visits import Population

STRENGTHS = np.geomspace(0.5, 1e6, 22)  # the pseudo-counts among which smoothing chooses
# The least ratio of the largest gap to the smallest. `Fades.of_stream` spreads its rates from 4 / largest to
# 0.1 / smallest, and they must rise. Otherwise a band of counts is negative, and so is a mark's chance.
NARROWEST_SPAN = 80


@dataclass(frozen=True)
class Scales:
    """Networks and the other fields measure time in `unit`s, so the user's own unit does not matter.

    A part of your own needs only the first four. The others serve the built-in parts.

    Attributes:
        unit: The median gap, in the user's unit.
        smallest: Shorter gaps, ties included, are not told apart.
        mean: The time observed for each event, which is 1 over the rate of the best Poisson process.
        largest: The longest gap.
    """

    unit: float = 1.0
    smallest: float = 1e-3
    mean: float = 1.0
    largest: float = 100.0
    knots: tuple[float, ...] = ()  # where the time laws set their rates
    knot_rates: tuple[float, ...] = ()  # the pooled hazard at each knot
    smoothing: float = 10.0  # the pseudo-count with which copying starts
    events: int = 10**9  # in the training split
    told_by_marks: float = 0.0  # the share of the variance of the log gaps that the last mark explains
    gamma_shape: float = 1.0  # the `shape` of the `RatePrior`
    step_factors: tuple[float, ...] = ()  # the pooled hazard between knots, over that prior's
    leaving: tuple[float, ...] = ()  # that prior's `mean_gap`, `a` and `b`
    # The most events that a user had in one window of training, and as a mean over all its windows.
    busiest: tuple[float, ...] = ()
    population: Population | None = None  # what the `visits` law starts from
    # The network's inputs are clipped to these, so that it does not extrapolate to older or busier users.
    oldest: float | None = None
    most_events: float | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Scales":
        population = stored.get("population") and Population(**hashable(stored["population"]))
        return cls(**hashable(stored | {"population": population}))

    def log_gap(self, gap: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """The logarithm of a gap, scaled to run from -1 to 1 over the training gaps."""
        return 2 * jnp.log1p(gap / self.smallest) / np.log1p(self.largest / self.smallest) - 1

    def log_relative_rate(self, events: Float[Array, ""], time: Float[Array, ""]) -> Float[Array, ""]:
        """The log of a user's rate over everyone's, as if they had also had one event in one mean gap."""
        return jnp.log1p(events) - jnp.log1p(time / self.mean)

    def spread_rates(self, count: int) -> Float[np.ndarray, " count"]:
        """Decay rates that cover every time scale of the training gaps."""
        return np.geomspace(1 / self.largest, 1 / self.smallest, count)

    def knots_or_even(self, count: int) -> tuple[float, ...]:
        """The knots; for a model that has seen no data, `count` that are even in log time."""
        return self.knots or tuple(
            (np.geomspace(self.smallest, self.largest, count) - self.smallest).tolist()
        )

    def with_prior(self, gaps: Gaps) -> "Scales":
        """Add the closed-form process from which a stream's time law starts."""
        gaps = gaps._replace(length=gaps.length / self.unit, age=gaps.age / self.unit)
        prior = RatePrior.fit(gaps, self.mean)
        knots = np.array(self.knots)
        # Two halves of the gaps check each other. Each takes eight long runs, so that few users are in both.
        fold = np.arange(len(gaps.length)) * 16 // len(gaps.length) % 2
        events = np.stack(
            [np.histogram(gaps.length[gaps.ended & (fold == half)], knots)[0] for half in (0, 1)]
        )
        expected = np.stack([prior.expected(take(gaps, fold == half), knots) for half in (0, 1)])
        piece = np.arange(len(knots) - 1)
        factors = np.ones(len(piece))
        for width in (len(knots), 16, 8, 4, 2, 1):  # from one factor for all pieces to one for each
            factors *= shrunk_ratios(events, expected * factors, piece // width)
        return replace(
            self,
            gamma_shape=prior.shape,
            leaving=prior[1:],
            step_factors=tuple(factors.tolist()),
            oldest=float(gaps.age.max()),
            most_events=float(gaps.repeats.max() + 1),
        )

    @classmethod
    def of(cls, gaps: Float[np.ndarray, " gaps"], ended: Bool[np.ndarray, " gaps"], knots: int) -> "Scales":
        """Measure gaps, of which those not `ended` by an event were cut off by the end of a window."""
        complete = gaps[ended & (gaps > 0)]
        unit = float(np.median(complete))
        gaps, complete = gaps / unit, complete / unit
        largest = max(gaps.max(), 2.0)
        smallest = min(np.quantile(complete, 0.01), 0.1, largest / NARROWEST_SPAN)
        places = _place_knots(complete, smallest, largest, knots)
        rates = _pooled_hazard(gaps, ended, places)
        mean = gaps.sum() / ended.sum()
        return cls(
            unit, float(smallest), float(mean), float(largest), tuple(places.tolist()), tuple(rates.tolist())
        )


def shrunk_ratios(
    events: Int[np.ndarray, "2 cells"],
    expected: Float[np.ndarray, "2 cells"],
    group: Int[np.ndarray, " cells"],
) -> Float[np.ndarray, " cells"]:
    """Events over expected events in each cell's group, shrunk towards 1 as far as two halves disagree."""
    seen, wanted = (np.stack([np.bincount(group, half) for half in both]) for both in (events, expected))

    def on_the_other_half(strength: float) -> float:
        ratios = ((seen + strength) / (wanted + strength))[::-1]
        return (seen * np.log(ratios) - wanted * ratios).sum()

    strength = max(STRENGTHS, key=on_the_other_half)
    return ((seen.sum(0) + strength) / (wanted.sum(0) + strength))[group]


def _place_knots(
    gaps: Float[np.ndarray, " gaps"], smallest: float, largest: float, count: int
) -> Float[np.ndarray, " count"]:
    """Half the knots follow the density of the log gaps, and half are evenly spaced in log time.

    The density is blurred, or knots would pile up on the few gaps that a coarse clock allows.
    """
    step, blur = 0.01, 5
    grid = np.arange(0, np.log1p(largest / smallest) + step, step)
    density, _ = np.histogram(np.log1p(gaps / smallest), grid)
    density = np.convolve(density, np.exp(-0.5 * (np.arange(-3 * blur, 3 * blur + 1) / blur) ** 2), "same")
    cumulative = np.append(0, np.cumsum(density / density.sum() + 1 / len(density)))
    return smallest * np.expm1(np.interp(np.linspace(0, 2, count), cumulative, grid))


def _pooled_hazard(
    gaps: Float[np.ndarray, " gaps"], ended: Bool[np.ndarray, " gaps"], knots: Float[np.ndarray, " knots"]
) -> Float[np.ndarray, " knots"]:
    """Events over time at risk around each knot, smoothed so that sparse knots lean on their neighbours."""
    edges = np.concatenate([[0], (knots[1:] + knots[:-1]) / 2, knots[-1:]])
    events, _ = np.histogram(gaps[ended], edges)
    at_risk = np.diff([np.minimum(gaps, edge).sum() for edge in edges])
    kernel = np.hanning(min(11, len(knots)))
    wide = (np.convolve(events, kernel, "same") + 1) / (np.convolve(at_risk, kernel, "same") + gaps.mean())
    return (events + 20) / (at_risk + 20 / wide)
