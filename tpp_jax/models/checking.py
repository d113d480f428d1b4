"""Checks of a decoder or part that a user wrote, for the mistakes that would give a plausible wrong score.

An integral that is too small, or chances that add up to more than 1, make the likelihood look better than any
correct model's. Training does not notice, and even learns to exploit them.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tpp_jax.errors import InputError
from tpp_jax.events.slots import Details, Event
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import HasIntegral, Scalar, State

INTERVALS = 64  # they span the training gaps, evenly in log time
POINTS = 32  # of the midpoint rule in each
TOLERANCE = 0.02  # relative
ROUNDING = 1e-4  # in events: a float32 integral may be the small difference of two large numbers
# The midpoint rule is itself wrong across a step or a narrow peak, so a few intervals may disagree.
MOST_DISAGREEING = 8


class Readings(NamedTuple):
    """Pairs of numbers that a correct decoder makes equal, for each interval."""

    total_intensity: Float[Array, " intervals"]
    sum_over_marks: Float[Array, " intervals"]
    integral: Float[Array, " intervals"] | None  # None without a closed form
    midpoint_rule: Float[Array, " intervals"]


def check(model: Model, params: Params) -> None:
    """Raise `InputError` if the methods of your own decoder or part contradict each other.

    It reads the state after two events, at times that span the training gaps. `log_intensities` must give one
    number for each mark, the marks' intensities must add up to the total, and `integral` must integrate that
    total. `fit`, `evaluate` and `integrators.compare` call this. A model of built-in parts is not checked.

    Args:
        model: `run.model`.
        params: `run.params`, or others of their shapes.
    """
    if not model.own_parts:
        return
    edges = np.geomspace(model.scales.smallest, model.scales.largest, INTERVALS + 1, dtype=np.float32)
    readings = jax.device_get(_read(model, params, edges))

    if (ratio := _mismatch(readings.sum_over_marks, readings.total_intensity, rounding=0)) is not None:
        raise InputError(
            f"In {_names(model)}, the marks' intensities add up to {ratio:.3g} times the total intensity. "
            "Normalise a mark law's `log_probs`, as by jax.nn.log_softmax, or correct `total_intensity`."
        )
    # With a calendar, the model takes its rate from the time law's integral, so the two cannot differ.
    if readings.integral is None or model.timed:
        return
    if (ratio := _mismatch(readings.integral, readings.midpoint_rule, ROUNDING)) is not None:
        raise InputError(
            f"In {_names(model)}, `integral` gives {ratio:.3g} times the numerical integral of the "
            "intensity, so likelihoods would be wrong. It must integrate the total over all marks, from "
            "`lower` to `upper`."
        )


@partial(jax.jit, static_argnums=0)
@full_precision
def _read(model: Model, params: Params, edges: Float[Array, " edges"]) -> Readings:
    network = model.bind(params)
    decoder = network.decoder
    state = network.fresh_state()
    for gap in (1.0, 0.5):
        state = decoder.observe(state, Event(jnp.asarray(gap), jnp.asarray(0), details=Details()))
    return jax.vmap(partial(_read_interval, model, decoder, state))(edges[:-1], edges[1:])


def _read_interval(model: Model, decoder: Decoder, state: State, lower: Scalar, upper: Scalar) -> Readings:
    log_intensities = decoder.log_intensities(state, upper)
    if log_intensities.shape != (model.num_marks,):
        raise InputError(
            f"In {_names(model)}, `log_intensities` has the shape {log_intensities.shape}. It must have "
            f"`self.num_marks` numbers, here {model.num_marks}, of which the last is for unknown marks."
        )
    integral = decoder.integral(state, lower, upper) if isinstance(decoder, HasIntegral) else None
    if integral is not None and jnp.ndim(integral):
        raise InputError(
            f"In {_names(model)}, `integral` has the shape {integral.shape}: sum it over the marks."
        )
    width = (upper - lower) / POINTS
    midpoints = lower + width * (jnp.arange(POINTS) + 0.5)
    at_midpoints = jax.vmap(decoder.total_intensity, (None, 0))(state, midpoints)
    return Readings(
        total_intensity=decoder.total_intensity(state, upper),
        sum_over_marks=jnp.exp(log_intensities).sum(),
        integral=integral,
        midpoint_rule=width * at_midpoints.sum(),
    )


def _mismatch(
    found: Float[np.ndarray, " intervals"], wanted: Float[np.ndarray, " intervals"], rounding: float
) -> float | None:
    """The typical ratio of the two where they disagree, or None if they agree nearly everywhere."""
    # A rate that has overflowed or underflowed says nothing about the formula.
    usable = np.isfinite(found) & np.isfinite(wanted) & (wanted > 1e-30)
    found, wanted = found[usable], wanted[usable]
    disagrees = np.abs(found - wanted) > TOLERANCE * wanted + rounding
    if disagrees.sum() <= MOST_DISAGREEING:
        return None
    return float(np.median(found[disagrees] / wanted[disagrees]))


def _names(model: Model) -> str:
    return " or ".join(part.__name__ for part in model.own_parts)
