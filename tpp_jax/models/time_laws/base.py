"""The contract of a time law."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.registry import find_class
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Scalar, State
from tpp_jax.process.rates import Rate

LOG_RATE_LIMIT = 30.0  # a rate stays between exp(−30) and exp(30), far from float32's own limits
EARLIEST = 1e-9  # a rate is never read at 0 itself, where a power of the time has no finite gradient


class ObservedGap(NamedTuple):
    """A gap that has ended in an event."""

    length: Scalar
    exposure: Scalar  # the integral of the calendar's factor over it, or without a calendar its length
    opens: Scalar  # how long after the training log began, up to that log's length; 0 if that is unknown


class TimeLaw(nnx.Module):
    """Gives λ(s), the rate of events of any mark at the time s since the last. `model.time_law` names it.

    A subclass makes its parameters in `__init__`, and writes `rate`. Times are in the network's unit, which
    is the median training gap. The mean gap in that unit is `blueprint.scales.mean`.

    To remember something of a user's gaps, a law also writes `init` and `update`, and perhaps `evidence`.
    `rate` finds that state in `summary.time_state`. It is saved and carried with the rest of the user's.
    """

    SAMPLERS: tuple[str, ...] = ("direct", "bound", "checked")  # `auto` takes the first
    IS_STABLE = False  # whether no parameters can make it feed on its own events; see `runs.runaways`
    READS_FEATURE_FACTOR = False  # if not, the decoder multiplies the rate by `summary.feature_factor`

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        self.scales = blueprint.scales

    def rate(self, summary: Summary) -> Rate:
        """The rate after the last event of one history."""
        raise NotImplementedError

    def init(self) -> State:
        """The law's own state before any event: a pytree of arrays, or None."""
        return None

    def evidence(self, summary: Summary, gap: ObservedGap) -> Any:
        """What `update` needs of a gap. All gaps do this at once, so `summary` has no `time_state`."""
        return gap

    def update(self, state: State, evidence: Any) -> State:
        """The law's own state after a gap. Gaps take turns here, so it should be cheap."""
        return state

    def levels(self, summary: Summary, edges: Float[np.ndarray, " edges"]) -> Float[Array, " edges"]:
        """The rate as steps: its mean from each edge to the next. The last level holds for ever.

        A model with a calendar multiplies these steps by the calendar's factor, which keeps the integral in
        closed form.
        """
        ends = np.append(edges[1:], 2 * edges[-1])
        integrals = jax.vmap(self.rate(summary).integral)(jnp.maximum(edges, EARLIEST), jnp.asarray(ends))
        return jnp.clip(integrals / (ends - edges), np.exp(-LOG_RATE_LIMIT), np.exp(LOG_RATE_LIMIT))


class Presence(NamedTuple):
    """What a law has concluded of a user."""

    active_prob: Scalar  # the chance that they have not left
    visits: Scalar  # their events, where those of one burst count as one


@runtime_checkable
class HasDepartures(Protocol):
    """A time law under which a user may leave. It fills `active_prob` in the table `users`."""

    def presence(self, summary: Summary, silence: ObservedGap) -> Presence:
        """After a gap that has not ended yet."""


def build_time_law(blueprint: Blueprint, rngs: nnx.Rngs) -> TimeLaw:
    return find_class("time_law", blueprint.config.time_law, TimeLaw)(blueprint, rngs)
