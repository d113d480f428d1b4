"""Counts of a user's past marks, faded by the number of events since, from which a decoder copies."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.data.slots import Slots
from tpp_jax.models.decoders.base import References

# What each later event multiplies a count by. The first of each is a plain count.
SEQUENCE_FADES = np.array([1.0, 0.9, 0.6, 0.0])
REFERENCE_FADES = np.array([1.0, 0.97, 0.7])


def _faded(fades: Float[np.ndarray, " fades"], events: Int[Array, "*shape"]) -> Float[Array, "*shape fades"]:
    return jnp.exp(events[..., None] * np.log(fades.clip(min=1e-60)))


def add_mark(counts: Float[Array, "fades marks"], mark: Int[Array, ""]) -> Float[Array, "fades marks"]:
    return counts * SEQUENCE_FADES[:, None] + (jnp.arange(counts.shape[1]) == mark)


def scan_counts(
    carry: Float[Array, "rows fades marks"], slots: Slots
) -> tuple[
    Float[Array, "rows fades marks"], Float[Array, "length rows fades"], Float[Array, "length rows fades"]
]:
    """The last counts of each row; and before each slot, the counts of its own mark and of all marks.

    It compares slots in pairs, so its cost does not grow with the number of marks.
    """
    length, rows = slots.mark.shape
    position, row = jnp.arange(length), jnp.arange(rows)
    began = jax.lax.cummax(jnp.where(slots.first, position[:, None], -1))
    lag = position[:, None] - position - 1
    # Only earlier slots count, so an event is never copied from itself.
    weights = _faded(SEQUENCE_FADES, lag.clip(min=0)) * (lag >= 0)[..., None]
    same_sequence: Bool[Array, "length rows length"] = position >= began[..., None]
    same_mark = same_sequence & (slots.mark[..., None] == slots.mark.T)
    carried = _faded(SEQUENCE_FADES, position)[:, None] * (began < 0)[..., None]
    own = same_mark.astype(carry.dtype) @ weights + carried * carry[row, :, slots.mark]
    mass = same_sequence.astype(carry.dtype) @ weights + carried * carry.sum(-1)

    kept = (carried[-1] * SEQUENCE_FADES)[..., None] * carry
    added = _faded(SEQUENCE_FADES, position[::-1])[:, None] * same_sequence[-1].T[..., None]
    return kept.at[row, :, slots.mark].add(added), own, mass


def count_references(
    references: References, num_marks: int
) -> tuple[Float[Array, "targets fades marks"], Float[Array, "targets fades"]]:
    """Each target's counts over its references laid end to end, and their sums."""
    slots, chosen, total = references
    position = jnp.broadcast_to(jnp.arange(len(slots.mark))[:, None], slots.mark.shape).ravel()
    owner = jnp.where(slots.event, slots.sequence, -1).ravel()
    later_in_own = jax.ops.segment_max(position, owner, total)[owner].clip(min=0) - position
    within = _faded(REFERENCE_FADES, later_in_own.clip(min=0)) * (owner >= 0)[:, None]

    lengths = jnp.where(chosen >= 0, jax.ops.segment_sum(jnp.ones_like(owner), owner, total)[chosen], 0)
    later_in_others = lengths.sum(1, keepdims=True) - jnp.cumsum(lengths, 1)
    between = _faded(REFERENCE_FADES, later_in_others) * (chosen >= 0)[..., None]
    target = jnp.arange(len(chosen))[:, None]
    links = jnp.zeros((total, len(chosen), len(REFERENCE_FADES))).at[chosen, target].add(between)

    counts = jax.ops.segment_sum(links[owner] * within[:, None], slots.mark.ravel(), num_marks)
    mass = (between * jax.ops.segment_sum(within, owner, total)[chosen]).sum(1)
    return jnp.moveaxis(counts, 0, -1), mass
