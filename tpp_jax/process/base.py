"""The contract between a decoder and the algorithms."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Details, Event, Instant, Slots

State = Any  # a pytree of arrays: all that the process remembers just after an event
Scalar = Float[Array, ""]
Mark = Int[Array, ""]

SHORT_SUM = 256  # terms


Complete = Callable[[Int[Array, ""], State], State]  # given a row, and the state of one of its slots


class PointProcess:
    """A marked point process, as a state that events update.

    A subclass sets `num_marks` and writes `update` and `log_intensities`. The next methods have defaults
    that it may replace, and those from `scan_sharing` on are optional. Each but the scans is written for
    one state, and `elapsed`, `lower` and `upper` are times since the event that made that state.
    """

    num_marks: int
    ROUGHNESS = 1  # multiplies the points of the default quadrature
    SAMPLERS = ("bound", "direct", "checked")  # `auto` takes the first of these that it can

    def update(self, state: State, gap: Scalar, mark: Mark) -> State:
        """The state just after an event that came `gap` after the last."""
        raise NotImplementedError

    def log_intensities(self, state: State, elapsed: Scalar) -> Float[Array, " marks"]:
        """log λₖ(elapsed) for every mark k."""
        raise NotImplementedError

    def observe(self, state: State, event: Event) -> State:
        """`update`, for a process that reads more of an event than its gap and its mark."""
        return self.update(state, event.gap, event.mark)

    def log_intensity(self, state: State, elapsed: Scalar, mark: Mark) -> Scalar:
        return self.log_intensities(state, elapsed)[mark]

    def draw_mark(self, state: State, elapsed: Scalar, key: PRNGKeyArray) -> Mark:
        """The mark of an event at this time."""
        logits = self.log_intensities(state, elapsed)
        return draw_index(jnp.exp(logits - logits.max()), key)

    def marks_a_pass(self) -> int:
        """How many marks `log_intensity` and `total_intensity` compute at once. It sizes the blocks."""
        return self.num_marks

    def log_density(self, state: State, event: Event) -> Scalar:
        """`log_intensity`, for a process whose events may hold several marks."""
        return self.log_intensity(state, event.gap, event.mark)

    def mark_rank(self, state: State, event: Event) -> Float[Array, " 2"]:
        """The chances, at the event's time, of a mark less likely than its own, and of one no likelier."""
        # The barrier keeps the two copies of the mark's own chance equal.
        chances = jax.lax.optimization_barrier(jax.nn.softmax(self.log_intensities(state, event.gap)))
        return jnp.stack([chances < chances[event.mark], chances <= chances[event.mark]]) @ chances

    def chances_of(
        self, state: State, elapsed: Scalar, wanted: Bool[Array, " marks"], barring: Bool[Array, " marks"]
    ) -> Float[Array, " 2"]:
        """The chances that an event now has a wanted mark and no barring one, and that it has either."""
        return jnp.stack([wanted, wanted | barring]) @ jax.nn.softmax(self.log_intensities(state, elapsed))

    def log_amount(self, state: State, event: Event) -> Scalar | None:
        """The log density of the event's amount, if the process has amounts."""
        return None

    def draw_details(self, state: State, event: Event, key: PRNGKeyArray) -> Details | None:
        """The rest of an event whose gap and mark have been drawn."""
        return None

    def total_intensity(self, state: State, elapsed: Scalar) -> Scalar:
        return jnp.exp(self.log_intensities(state, elapsed)).sum()

    def time_scale(self, state: State) -> Scalar:
        """The shortest time over which the intensity changes much."""
        return jnp.ones(())

    def scan(self, carry: State, initial: State, slots: Slots) -> tuple[State, State]:
        """The state after the last slot of each row, and the state in force during every slot.

        `carry` has a state for each row and `initial` one for each sequence. The states of the slots
        need only answer for their total intensity and for their own slot's mark.
        """
        return unroll(self, carry, initial, slots, lambda states, _: states)

    @staticmethod
    def at_instant(state: State, clock: Instant) -> State:
        """Tell a process that keeps a clock when its state was made. The arrays may have any leading axes."""
        return state


@runtime_checkable
class HasIntegral(Protocol):
    def integral(self, state: State, lower: Scalar, upper: Scalar) -> Scalar:
        """The total intensity integrated over [lower, upper], in closed form."""


@runtime_checkable
class HasBound(Protocol):
    def bound(self, state: State, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        """An upper bound on the total intensity between each pair of neighbouring edges."""


@runtime_checkable
class HasGapSampler(Protocol):
    def sample_gap(self, state: State, elapsed: Scalar, key: PRNGKeyArray) -> Scalar:
        """Draw the next gap directly, given that it is longer than `elapsed`."""


@runtime_checkable
class HasInverse(Protocol):
    def invert(self, state: State, lower: Scalar, integral: Scalar) -> Scalar:
        """The time at which `integral(state, lower, time)` reaches this value."""


@runtime_checkable
class HasBreakpoints(Protocol):
    def breakpoints(self, state: State) -> Float[Array, " breakpoints"]:
        """Times that cut the total intensity into smooth parts, if it has kinks or narrow peaks."""


@runtime_checkable
class HasNextEvent(Protocol):
    def closed_next_event(self, state: State, elapsed: Scalar, horizon: Scalar) -> Any:
        """The `NextEvent`, for an intensity too rough for the general quadrature."""


@runtime_checkable
class Continuous(Protocol):
    def after_silence(self, state: State, gap: Scalar) -> State:
        """The state once `gap` has passed with no event, for a process that outlives its sequences."""


@runtime_checkable
class HasSharedScan(Protocol):
    def scan_sharing(self, carry: State, initial: State, slots: Slots) -> tuple[State, State, Complete]:
        """`scan`, where the slots' states lack what their row shares; and how to put that into one.

        Such a process is integrated by quadrature.
        """


def running_sums(values: Float[Array, " n"]) -> Float[Array, " n"]:
    """Of finite values. XLA pads what `cumsum` reads, and then cannot vectorise whatever computes it."""
    if len(values) > SHORT_SUM:
        return jnp.cumsum(values)
    return jnp.dot(values, np.tri(len(values), dtype=values.dtype).T, precision="highest")


def draw_index(weights: Float[Array, " n"], key: PRNGKeyArray) -> Mark:
    """Inverting the distribution function takes one random number, where Gumbel noise takes one a weight."""
    cumulative = running_sums(weights)
    return (cumulative[:-1] <= jax.random.uniform(key) * cumulative[-1]).sum(dtype=jnp.int32)


def select(condition: Bool[ArrayLike, "..."], chosen: Any, otherwise: Any) -> Any:
    """`jnp.where` over pytrees, with the condition on the leading axes."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(jnp.ndim(condition), jnp.ndim(a))), a, b)

    return jax.tree.map(where, chosen, otherwise)


def take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def unroll(
    process: PointProcess, carry: State, initial: State, slots: Slots, read: Callable[[State, Slots], Any]
) -> tuple[State, Any]:
    """Advance every row one slot at a time, and stack what `read` makes of the rows' states."""

    def step(states: State, slot: Slots) -> tuple[State, Any]:
        states = select(slot.first, take(initial, slot.sequence), states)
        states = states if slot.clock is None else process.at_instant(states, slot.clock)
        after = jax.vmap(process.observe)(states, slot.events)
        if isinstance(process, Continuous):
            after = select(slot.event, after, jax.vmap(process.after_silence)(states, slot.gap))
        return after, read(states, slot)

    return jax.lax.scan(step, carry, slots)
