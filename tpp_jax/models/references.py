"""References: the other sequences of a user, from which a windowed model learns who the user is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.events.slots import Slots
from tpp_jax.models.fades import REFERENCE_FACTORS


class References(NamedTuple):
    """Rows that hold `total` sequences, and for each target those among them that it refers to."""

    slots: Slots
    chosen: Int[Array, "targets references"]  # newest last, padded in front with -1
    total: int


def time_observed(references: References) -> Float[Array, " targets"]:
    """The time that each target's references cover."""
    slots, chosen, total = references
    durations = jax.ops.segment_sum(slots.gap.ravel(), slots.sequence.ravel(), total)
    return jnp.where(chosen >= 0, durations[chosen], 0).sum(1)


def faded_events(references: References) -> Float[Array, "targets fades"]:
    """The number of events in each target's references, as faded by each of `REFERENCE_FACTORS`."""
    sequence, within, between = _fading(references)
    by_sequence = jax.ops.segment_sum(within, sequence, references.total)
    return (between * by_sequence[references.chosen]).sum(1)


def faded_marks(references: References, num_marks: int) -> Float[Array, "targets fades marks"]:
    """`faded_events` for each mark."""
    slots, chosen, total = references
    sequence, within, between = _fading(references)
    target = jnp.arange(len(chosen))[:, None]
    weights = jnp.zeros((total, len(chosen), len(REFERENCE_FACTORS))).at[chosen, target].add(between)
    counts = jax.ops.segment_sum(weights[sequence] * within[:, None], slots.mark.ravel(), num_marks)
    return jnp.moveaxis(counts, 0, -1)


def _fading(
    references: References,
) -> tuple[Int[Array, " slots"], Float[Array, "slots fades"], Float[Array, "targets references fades"]]:
    """An event fades with every later one: those of its own sequence, and those of the later references.

    Returns:
        The sequence of each slot's event, or -1; the fading within that sequence; and the fading of each
        whole reference by the later ones.
    """
    slots, chosen, total = references
    sequence = jnp.where(slots.event, slots.sequence, -1).ravel()
    position = jnp.broadcast_to(jnp.arange(len(slots.mark))[:, None], slots.mark.shape).ravel()
    last_position = jax.ops.segment_max(position, sequence, total)[sequence].clip(min=0)
    within = _faded_by((last_position - position).clip(min=0)) * (sequence >= 0)[:, None]

    events = jax.ops.segment_sum(jnp.ones_like(sequence), sequence, total)
    lengths = jnp.where(chosen >= 0, events[chosen], 0)
    later_events = lengths.sum(1, keepdims=True) - jnp.cumsum(lengths, 1)
    return sequence, within, _faded_by(later_events) * (chosen >= 0)[..., None]


def _faded_by(events: Int[Array, "*shape"]) -> Float[Array, "*shape fades"]:
    return jnp.exp(events[..., None] * np.log(REFERENCE_FACTORS))
