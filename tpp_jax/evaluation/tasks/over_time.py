"""SCE, PP+ and PP− of all that happened up to each time into the sequence (supplement, Figure C)."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.evaluation.estimates import ratio
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.slots import Slots
from tpp_jax.inference.scoring import measure_gaps
from tpp_jax.process.base import HasIntegral, PointProcess, State
from tpp_jax.process.gap_scores import FRACTIONS, Accrued, GapScores
from tpp_jax.process.integrators import ClosedForm, GaussLegendre
from tpp_jax.process.likelihood import integrate

POINTS = 28  # of each curve
ROUNDING = 1e-6  # relative; a model's gaps have been rounded to float32


def measure(held_out: HeldOut) -> dict[str, Any]:
    data, index = held_out.data, held_out.index
    lengths = [np.add.reduceat(terms.gap, np.flatnonzero(terms.first)) for terms in held_out.terms("poisson")]
    # A few very long sequences would squeeze all the others into the first point.
    times = np.quantile(np.concatenate(lengths), 0.95, method="higher") * np.arange(1, POINTS + 1) / POINTS
    baselines = {
        name: curves(held_out.terms(name), baseline.accrued(data, index), times, held_out.units)
        for name, baseline in held_out.baselines.items()
    }
    model = curves(held_out.terms(), _accrued(held_out), times, held_out.units)
    return {"times": times, **model, "baselines": baselines}


def _accrued(held_out: HeldOut) -> Iterator[Accrued]:
    """How each gap's integral builds up, with z at its posterior mean. The parts match those of `terms`."""
    for found in measure_gaps(held_out.run, held_out.data, held_out.index, _partial_integrals):
        running = np.cumsum(found.values[:, 0].clip(min=1e-300), 1)
        yield np.pad(running / running[:, -1:], [(0, 0), (1, 0)])


def _partial_integrals(
    process: PointProcess, states: State, slots: Slots, key: PRNGKeyArray, num_sequences: int
) -> Float[Array, "slots parts"]:
    """Each gap's integral between neighbouring `FRACTIONS` of it."""
    rule = ClosedForm() if isinstance(process, HasIntegral) else GaussLegendre(2)

    def between(fractions: Float[Array, " 2"]) -> Float[Array, " slots"]:
        lower, upper = slots.skip + fractions[:, None] * (slots.gap - slots.skip)
        return integrate(process, states, lower, upper, key, integrator=rule)

    return jax.lax.map(between, jnp.stack([FRACTIONS[:-1], FRACTIONS[1:]], 1)).T


def curves(
    parts: Iterable[GapScores],
    accrued: Iterable[Accrued],
    times: Float[np.ndarray, " times"],
    unit: Int[np.ndarray, " sequences"],
) -> dict[str, Any]:
    """The pooled figures of the sequences cut off at each time."""
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((unit.max() + 1, len(times))))
    for terms, shares in zip(parts, accrued, strict=True):
        # Each of these has a row for every gap, and a column for every time at which to cut.
        opens = sum_before(terms.gap, terms.first)[:, None]
        happened = terms.scored[:, None] & (opens + terms.gap[:, None] <= times * (1 + ROUNDING))
        scored_time = (terms.gap - terms.skip)[:, None]
        time = np.clip(times - opens - terms.skip[:, None], 0, scored_time)
        by_gap = {
            "events": happened.astype(float),
            "time": time,
            "sce": np.where(happened, -terms.log_mark[:, None], 0),
            "pp_plus": np.where(happened, -terms.log_rate[:, None], 0),
            "pp_minus": terms.integral[:, None]
            * _interpolate(shares, time / np.maximum(scored_time, 1e-300)),
        }
        starts = np.flatnonzero(terms.first)
        for name, values in by_gap.items():
            np.add.at(sums[name], unit[terms.sequence[starts]], np.add.reduceat(values, starts))

    figures: dict[str, Any] = {"events": sums["events"].sum(0).astype(int)}
    for name, per in {"sce": "events", "pp_plus": "events", "pp_minus": "time"}.items():
        figures[name], figures[f"{name}_se"] = np.transpose(list(map(ratio, sums[name].T, sums[per].T)))
    return figures


def _interpolate(shares: Accrued, at: Float[np.ndarray, "slots times"]) -> Float[np.ndarray, "slots times"]:
    """The share of each gap's integral up to some fractions of the gap."""
    part = np.searchsorted(FRACTIONS[1:-1], at)
    low, high = (np.take_along_axis(shares, edge, 1) for edge in (part, part + 1))
    return low + (high - low) * (at - FRACTIONS[part]) / np.diff(FRACTIONS)[part]
