"""Linear recurrences, h ← keep · h + add, solved for a whole row at once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tpp_jax.events.slots import Slots
from tpp_jax.hardware.sizes import sizes
from tpp_jax.process.base import select

Series = Float[Array, "length *batch"]


class Recurred(NamedTuple):
    """The value before and after each step."""

    before: Float[Array, "length rows ..."]
    after: Float[Array, "length rows ..."]


def _doubling_scan(keep: Series, add: Series) -> Series:
    """An associative scan, in which each of log₂(length) rounds doubles the steps that an entry has summed.

    `jax.lax.associative_scan` does less arithmetic, but in so many kernels that compiling them sets the peak
    memory of a training.
    """

    def double(pair: tuple[Series, Series], reach: Array | int) -> tuple[tuple[Series, Series], None]:
        keep, add = pair
        return (keep * _shifted(keep, reach), keep * _shifted(add, reach) + add), None

    reaches = 2 ** np.arange((len(add) - 1).bit_length())
    pair = (keep, add)
    if sizes().unrolled:
        for reach in reaches.tolist():
            pair, _ = double(pair, reach)
    else:
        pair, _ = jax.lax.scan(double, pair, jnp.asarray(reaches))
    return pair[1]


def _shifted(values: Series, by: Array | int = 1) -> Series:
    padded = jnp.concatenate([jnp.zeros_like(values), values])
    return jax.lax.dynamic_slice_in_dim(padded, len(values) - by, len(values), allow_negative_indices=False)


@jax.custom_jvp
def accumulate(keep: Series, add: Series) -> Series:
    """hₙ = keepₙ · hₙ₋₁ + addₙ, from zero."""
    return _doubling_scan(keep, add)


@accumulate.defjvp
def _accumulate_jvp(primals: tuple[Series, Series], tangents: tuple[Series, Series]) -> tuple[Series, Series]:
    # The tangent obeys the same recurrence, so there is no need to differentiate every round of the scan.
    (keep, add), (d_keep, d_add) = primals, tangents
    after = accumulate(keep, add)
    return after, _doubling_scan(keep, d_add + d_keep * _shifted(after))


def recur(
    carry: Float[Array, "rows *shape"],
    fresh: Float[Array, "length rows *shape"],
    reset: Bool[Array, "length rows"],
    keep: Float[Array, "length rows *shape"],
    add: Float[Array, "length rows *shape"],
) -> Recurred:
    """h ← keep · h + add, from `carry`. Where `reset` is set, a step starts from `fresh` instead."""
    # A step that starts from a known value takes that into its `add`, and keeps nothing of the step before.
    restarts = reset | (jnp.arange(len(reset)) == 0)[:, None]
    known = select(reset, fresh, jnp.broadcast_to(carry, fresh.shape))
    after = accumulate(
        select(restarts, jnp.zeros_like(keep), keep), select(restarts, add + keep * known, add)
    )
    return Recurred(select(restarts, known, _shifted(after)), after)


def recur_at_events(
    carry: Float[Array, "rows *shape"],
    initial: Float[Array, "sequences *shape"],
    slots: Slots,
    keep: Float[Array, "length rows *shape"],
    add: Float[Array, "length rows *shape"],
) -> Recurred:
    """`recur` along slots, where a slot without an event changes nothing."""
    keep = select(slots.event, keep, jnp.ones_like(keep))
    add = select(slots.event, add, jnp.zeros_like(add))
    return recur(carry, initial[slots.sequence], slots.first, keep, add)
