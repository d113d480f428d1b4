"""The arrays that the host hands to the device.

A slot is one gap, with the event that ends it if there is one. A sequence of n events fills n + 1 consecutive
slots: one for the gap that leads to each event, and one for the silence after the last. Slots lie in rows,
which the device computes side by side, and several sequences may share a row.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.zones import MINUTES_A_DAY

if TYPE_CHECKING:
    AnyArray = Any  # NumPy on the host, JAX on the device
else:
    from jaxtyping import ArrayLike as AnyArray


class Instant(NamedTuple):
    """A point in real time, in two parts, since float32 alone would place it only to minutes."""

    minute: Int[AnyArray, "..."]  # since 1970, in UTC
    fraction: Float[AnyArray, "..."]  # of the next minute, or -1 where the instant is unknown

    @classmethod
    def of(cls, days: Float[np.ndarray, "..."] | float) -> "Instant":
        """From days since 1970, or NaN."""
        minute, fraction = np.divmod(np.nan_to_num(np.multiply(days, MINUTES_A_DAY)), 1)
        return cls(np.asarray(minute, np.int32), np.where(np.isnan(days), -1, fraction).astype(np.float32))

    @property
    def known(self) -> Bool[AnyArray, "..."]:
        return self.fraction >= 0

    @property
    def days(self) -> Float[np.ndarray, "..."]:
        return np.where(self.known, (self.minute + np.asarray(self.fraction, float)) / MINUTES_A_DAY, np.nan)


class Details(NamedTuple):
    """What events hold beside a gap and a mark. A part that the model does not read is `None`.

    Features are places on their `Feature` scales, where 0 stands for unknown.
    """

    features: Float[AnyArray, "... features"] | None = None
    user_features: Float[AnyArray, "... user_features"] | None = None
    amount: Float[AnyArray, "..."] | None = None  # NaN where it is unknown
    # A basket has one of two forms. Callers and samplers use the first, and slots the second, whose size does
    # not follow the catalogue. `basket_of` and `items_of` read either.
    basket: Bool[AnyArray, "... marks"] | None = None  # whether it holds each mark
    items: Any = None  # its marks in rising order, padded with `num_marks`; in flat slots, an `ItemLists`


class Event(NamedTuple):
    """All that a model is told of one event. What is optional is `None` where it is not given."""

    gap: Float[AnyArray, "..."]
    mark: Int[AnyArray, "..."]  # of a basket, one of its marks
    clock: Instant | None = None  # when it happened
    details: Details | None = None


class Slots(NamedTuple):
    """Gaps laid out along the first axis. In a packed batch the second axis is the row."""

    gap: Float[AnyArray, "..."]  # since the event before, or since the sequence began
    skip: Float[AnyArray, "..."]  # the leading part of the gap that is not scored
    mark: Int[AnyArray, "..."]
    event: Bool[AnyArray, "..."]  # the gap ends in an event
    scored: Bool[AnyArray, "..."]  # the gap ends in an event that is scored
    first: Bool[AnyArray, "..."]  # a sequence starts here
    sequence: Int[AnyArray, "..."]  # the sequence that owns the slot, or -1 for padding
    clock: Instant | None = None  # when the gap opens; only for a model with a calendar
    details: Details | None = None

    @property
    def events(self) -> Event:
        """The event with which each gap ends, where it has one."""
        return Event(self.gap, self.mark, details=self.details)


def map_slots(function: Callable[[Any], Any], slots: Slots) -> Slots:
    """`jax.tree.map` for code that runs without JAX."""

    def mapped(part: Any) -> Any:
        if isinstance(part, Instant | Details):
            return type(part)(*map(mapped, part))
        return None if part is None else function(part)

    return Slots(*map(mapped, slots))


class Batch(NamedTuple):
    """Packed rows, in which a sequence stands once however many others refer to it."""

    slots: Slots
    references: Int[AnyArray, "... sequences references"]  # newest last, padded in front with -1


class Example(NamedTuple):
    """One sequence and its references, each padded in front."""

    slots: Slots
    reference_slots: Slots  # all the references, end to end
    references: Int[AnyArray, "... references"]  # owners in `reference_slots`, newest last, or -1
