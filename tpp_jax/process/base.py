"""The contract between a decoder and the algorithms."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Event, Instant, Slots
from tpp_jax.process.baskets import BasketDistribution

SHORT_SUM = 256  # see `running_sums`

State = Any  # a pytree of arrays: all that the process remembers just after an event
Scalar = Float[Array, ""]
Mark = Int[Array, ""]
Complete = Callable[[Int[Array, ""], State], State]  # given a row, and the state of one of its slots


class AmountDistribution:
    """The distribution of one event's amount, which is what an `AmountLaw` gives."""

    def log_prob(self, amount: Scalar) -> Scalar:
        """The log density; or at a value that has a chance of its own, the log of that chance."""
        raise NotImplementedError

    def mean(self) -> Scalar:
        raise NotImplementedError

    def sample(self, key: PRNGKeyArray) -> Scalar:
        raise NotImplementedError


class PointProcess:
    """A marked point process, as a state that events update.

    A subclass sets `num_marks` and writes `update` and `log_intensities`. The other methods have defaults.
    It gains an optional ability, such as `HasIntegral`, by writing that protocol's method.

    Every method but `scan` takes one state, and its times run from the moment at which that state was made.
    """

    num_marks: int
    ROUGHNESS = 1  # multiplies the points of the default quadrature
    SAMPLERS: tuple[str, ...] = ("bound", "direct", "checked")  # `auto` takes the first that it can use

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
        """log λₖ(elapsed) for one mark."""
        return self.log_intensities(state, elapsed)[mark]

    def total_intensity(self, state: State, elapsed: Scalar) -> Scalar:
        """Σₖ λₖ(elapsed)."""
        return jnp.exp(self.log_intensities(state, elapsed)).sum()

    def draw_mark(self, state: State, elapsed: Scalar, key: PRNGKeyArray) -> Mark:
        """Draw the mark of an event at this time."""
        logits = self.log_intensities(state, elapsed)
        return draw_index(jnp.exp(logits - logits.max()), key)

    def basket(self, state: State, elapsed: Scalar) -> BasketDistribution | None:
        """The distribution of the set of marks of an event at this time. None if events have one mark."""
        return None

    def log_basket(self, state: State, elapsed: Scalar, event: Event) -> Scalar:
        """The log of the chance of an event's set of marks, where events are baskets."""
        distribution = self.basket(state, elapsed)
        assert distribution is not None
        return distribution.log_prob_of_event(event)

    def amount(self, state: State, mark: Mark) -> AmountDistribution | None:
        """The distribution of the next event's amount, given its mark. None if events have no amounts."""
        return None

    def prepared(self, state: State) -> State:
        """The same state, holding work that the draw of one event would otherwise repeat.

        It may be of another type, and `observe` turns it into an ordinary state again.
        """
        return state

    def marks_a_pass(self) -> int:
        """How many marks `log_intensity` and `total_intensity` compute at once. It sizes the blocks."""
        return self.num_marks

    def time_scale(self, state: State) -> Scalar:
        """The shortest time over which the intensity changes much."""
        return jnp.ones(())

    def scan(self, carry: State, initial: State, slots: Slots) -> tuple[State, State]:
        """The state after the last slot of each row, and the state in force during every slot.

        `carry` has a state for each row and `initial` one for each sequence. The states of the slots only
        have to give their total intensity and the intensity of their own slot's mark. If they hold less than
        a whole state, they should be of another type.
        """
        return unroll(self, carry, initial, slots, lambda states, _: states)


@runtime_checkable
class HasIntegral(Protocol):
    """A process whose likelihood needs no quadrature."""

    def integral(self, state: State, lower: Scalar, upper: Scalar) -> Scalar:
        """The total intensity integrated over [lower, upper], in closed form."""


@runtime_checkable
class HasInverse(HasIntegral, Protocol):
    """A process whose events `forecast` can force, and for which `chance` places nodes by the integral."""

    def invert(self, state: State, lower: Scalar, integral: Scalar) -> Scalar:
        """The time at which `integral(state, lower, time)` reaches this value."""


@runtime_checkable
class HasBound(Protocol):
    """A process that the `bound` sampler can thin."""

    def bound(self, state: State, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        """An upper bound on the total intensity between each pair of neighbouring edges."""


@runtime_checkable
class HasGapSampler(Protocol):
    """A process that the `direct` sampler can simulate."""

    def sample_gap(self, state: State, elapsed: Scalar, key: PRNGKeyArray) -> Scalar:
        """Draw the next gap, given that it is longer than `elapsed`."""


@runtime_checkable
class HasBreakpoints(Protocol):
    """A process whose total intensity has kinks or narrow peaks."""

    def breakpoints(self, state: State) -> Float[Array, " breakpoints"]:
        """The times that cut the total intensity into smooth parts."""


@runtime_checkable
class HasNextEvent(Protocol):
    """A process that predicts its own next event, since the general quadrature would not suit it."""

    def next_event(self, state: State, elapsed: Scalar, horizon: Scalar) -> Any:
        """The `NextEvent` within the horizon, given no event in the `elapsed` so far."""


@runtime_checkable
class HasSharedScan(Protocol):
    """A process whose states hold large arrays that a whole row shares. It is integrated by quadrature."""

    def scan_sharing(self, carry: State, initial: State, slots: Slots) -> tuple[State, State, Complete]:
        """`scan`, but the states of the slots lack the shared arrays. The third result puts them back."""


@runtime_checkable
class HasCache(Protocol):
    """A process whose `scan` is quicker if it knows that its rows start with no past."""

    def without_cache(self, carry: State) -> State:
        """The rows' initial states with their empty caches removed, so that `scan` can skip those."""


@runtime_checkable
class HasClock(Protocol):
    """A process whose state can outlast the end of a sequence, and knows the time."""

    def after_silence(self, state: State, gap: Scalar) -> State:
        """The state once `gap` has passed with no event."""

    def at_instant(self, state: State, clock: Instant) -> State:
        """Tell a state when it was made. The arrays may have any leading axes."""


def draw_index(weights: Float[Array, " n"], key: PRNGKeyArray) -> Mark:
    """Draw an index in proportion to its weight.

    Inverting the distribution function takes one random number. `jax.random.categorical` takes one for each
    weight.
    """
    cumulative = running_sums(weights)
    return (cumulative[:-1] <= jax.random.uniform(key) * cumulative[-1]).sum(dtype=jnp.int32)


def exact_dot(left: ArrayLike, right: ArrayLike) -> Array:
    """`left @ right` in full precision, whatever `train.precision` is.

    A network tolerates rounded products. One that selects, sums or takes differences does not: a gap's
    integral may be the small difference of two large sums, of which bfloat16 keeps under three digits.
    """
    return jnp.matmul(left, right, precision="highest")


def running_sums(values: Float[Array, " n"]) -> Float[Array, " n"]:
    """`jnp.cumsum` of finite values. For a short axis, one product with a triangular matrix is quicker."""
    if len(values) > SHORT_SUM:
        return jnp.cumsum(values)
    return exact_dot(values, jnp.tri(len(values), dtype=values.dtype).T)


def select(condition: Bool[ArrayLike, "..."], chosen: Any, otherwise: Any) -> Any:
    """`jnp.where` over pytrees, with the condition on the leading axes."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(jnp.ndim(condition), jnp.ndim(a))), a, b)

    return jax.tree.map(where, chosen, otherwise)


def take(tree: Any, index: Any) -> Any:
    """Index every array of a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def unroll(
    process: PointProcess, carry: State, initial: State, slots: Slots, read: Callable[[State, Slots], Any]
) -> tuple[State, Any]:
    """Advance every row one slot at a time, and stack what `read` makes of the rows' states."""

    def step(states: State, slot: Slots) -> tuple[State, Any]:
        states = select(slot.first, take(initial, slot.sequence), states)
        if not isinstance(process, HasClock):
            return jax.vmap(process.observe)(states, slot.events), read(states, slot)
        if slot.clock is not None:
            states = process.at_instant(states, slot.clock)
        after_event = jax.vmap(process.observe)(states, slot.events)
        after_silence = jax.vmap(process.after_silence)(states, slot.gap)
        return select(slot.event, after_event, after_silence), read(states, slot)

    return jax.lax.scan(step, carry, slots)
