"""The arrays that the host hands to the device.

A sequence of n events fills n + 1 consecutive slots: one for the gap that leads to each event, and one
for the quiet time after the last. Several sequences may share a row.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

from jaxtyping import Bool, Float, Int

if TYPE_CHECKING:
    AnyArray = Any  # NumPy on the host, JAX on the device
else:
    from jaxtyping import ArrayLike as AnyArray


class Slots(NamedTuple):
    """Gaps laid out along the first axis. In a packed batch the second axis is the row."""

    gap: Float[AnyArray, "..."]
    skip: Float[AnyArray, "..."]  # the leading part of the gap that is not scored
    mark: Int[AnyArray, "..."]
    event: Bool[AnyArray, "..."]  # the gap ends in an event
    scored: Bool[AnyArray, "..."]  # ... and that event is scored
    first: Bool[AnyArray, "..."]  # a sequence starts here
    sequence: Int[AnyArray, "..."]  # the sequence that owns the slot, or -1 for padding


class Batch(NamedTuple):
    """Packed rows, in which a sequence stands once however many others refer to it."""

    slots: Slots
    references: Int[AnyArray, "... sequences references"]  # newest last, padded in front with -1


class Example(NamedTuple):
    """One sequence and its references, each padded in front."""

    slots: Slots
    reference_slots: Slots  # all the references, end to end
    references: Int[AnyArray, "... references"]  # owners in `reference_slots`, newest last, or -1
