"""The intensity of every mark along one sequence."""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.data.sequences import EventSequence
from tpp_jax.data.slots import Slots
from tpp_jax.errors import InputError
from tpp_jax.inference.queries import STATE_ELEMENTS, Histories, for_each, initial_state
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import State, take, unroll

SLOTS_AT_ONCE, TIMES_AT_ONCE = 64, 1024


@functools.partial(jax.jit, static_argnums=0)
@full_precision
def _advance(model: Model, params: Params, carry: State, initial: State, slots: Slots) -> tuple[State, State]:
    return unroll(
        model.bind(params).decoder, carry, initial, model.rescale(slots), lambda states, _: take(states, 0)
    )


@functools.partial(jax.jit, static_argnums=0)
@full_precision
def _log_intensities(
    model: Model, params: Params, states: State, slot: Int[Array, " times"], elapsed: Float[Array, " times"]
) -> Float[Array, "times marks"]:
    return jax.vmap(model.bind(params).decoder.log_intensities)(take(states, slot), elapsed)


def intensities(
    run: Trained, sequence: EventSequence, at: Float[np.ndarray, " times"], histories: Histories
) -> Float[np.ndarray, "times marks"]:
    """Left limits at the given times, with z at its posterior mean."""
    if not (np.isfinite(at) & (at >= 0)).all():
        raise InputError("`at` must hold finite times of 0 or more, on the sequence's own clock.")
    model, unit = run.model, run.model.scales.unit
    _, example = next(histories.batches(run))
    events_before = np.searchsorted(sequence.times, at)
    elapsed = ((at - np.append(0, sequence.times)[events_before]) / unit).astype(np.float32)
    slot = events_before + example.slots.gap.shape[1] - len(sequence) - 1

    carry = initial = for_each(initial_state, run, histories)
    result = np.empty((len(at), model.num_marks))
    at_once = int(np.clip(STATE_ELEMENTS // model.num_marks, 1, TIMES_AT_ONCE))
    for start in range(0, slot.max(initial=-1) + 1, SLOTS_AT_ONCE):
        chunk = Slots(*(field.T[start : start + SLOTS_AT_ONCE] for field in example.slots))
        carry, states = _advance(model, run.params, carry, initial, chunk)
        wanted = np.flatnonzero(slot // SLOTS_AT_ONCE == start // SLOTS_AT_ONCE)
        for first in range(0, len(wanted), at_once):
            rows = np.resize(wanted[first : first + at_once], at_once)
            result[rows] = _log_intensities(model, run.params, states, slot[rows] - start, elapsed[rows])
    return np.exp(result) / unit
