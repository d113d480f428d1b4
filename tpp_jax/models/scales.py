"""What a model knows about its training gaps before it is trained."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float


@dataclass(frozen=True)
class Scales:
    """Networks measure time in `unit`s, so the user's own unit does not matter. So do the other fields."""

    unit: float = 1.0  # the median gap, in the user's unit
    smallest: float = 1e-3  # shorter gaps, ties included, are not told apart
    mean: float = 1.0  # time observed for each event
    largest: float = 100.0
    knots: tuple[float, ...] = ()  # of the hazard decoder
    knot_rates: tuple[float, ...] = ()  # the pooled hazard at each knot
    smoothing: float = 10.0  # the pseudo-count with which copying starts

    def log_gap(self, gap: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """The logarithm of a gap, scaled to run from -1 to 1 over the training gaps."""
        return 2 * jnp.log1p(gap / self.smallest) / np.log1p(self.largest / self.smallest) - 1

    def spread_rates(self, count: int) -> Float[np.ndarray, " count"]:
        """Decay rates that cover every time scale of the training gaps."""
        return np.geomspace(1 / self.largest, 1 / self.smallest, count)

    @classmethod
    def of(cls, gaps: Float[np.ndarray, " gaps"], ended: Bool[np.ndarray, " gaps"], knots: int) -> "Scales":
        """Measure gaps, of which those not `ended` by an event were cut off by the end of a window."""
        complete = gaps[ended & (gaps > 0)]
        unit = float(np.median(complete))
        gaps, complete = gaps / unit, complete / unit
        smallest, largest = min(np.quantile(complete, 0.01), 0.1), max(gaps.max(), 2.0)
        places = _place_knots(complete, smallest, largest, knots)
        rates = _pooled_hazard(gaps, ended, places)
        mean = gaps.sum() / ended.sum()
        sizes = float(smallest), float(mean), float(largest)
        return cls(unit, *sizes, tuple(places.tolist()), tuple(rates.tolist()))


def _place_knots(
    gaps: Float[np.ndarray, " gaps"], smallest: float, largest: float, count: int
) -> Float[np.ndarray, " count"]:
    """Half by the density of log gaps, blurred so that none pile on a lattice, and half evenly."""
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
