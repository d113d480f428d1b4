"""A rate λ(s): the intensity of events of any mark, as a function of the time s since the last event."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from tpp_jax.errors import InputError
from tpp_jax.process.base import Scalar

# The default `invert` searches these logarithms of the wait. After so many halvings, float32 can do no
# better.
LOG_WAIT_RANGE = (-40.0, 40.0)
BISECTIONS = 30


class Rate:
    """What a `TimeLaw` gives for one history. A subclass writes `at` and `integral`.

    The other methods have defaults, which a subclass may replace with quicker or more exact ones.
    """

    def at(self, time: Scalar) -> Scalar:
        """λ(time)."""
        raise NotImplementedError

    def integral(self, lower: Scalar, upper: Scalar) -> Scalar:
        """∫ λ(s) ds from `lower` to `upper`."""
        raise NotImplementedError

    def log_at(self, time: Scalar) -> Scalar:
        """log λ(time). Replace it if the rate itself can underflow."""
        return jnp.log(self.at(time))

    def invert(self, lower: Scalar, integral: Scalar) -> Scalar:
        """The wait w at which the integral from `lower` reaches this value. The default is bisection."""

        def halve(_: Array, bracket: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
            low, high = bracket
            middle = (low + high) / 2
            too_short = self.integral(lower, lower + jnp.exp(middle)) < integral
            return jnp.where(too_short, middle, low), jnp.where(too_short, high, middle)

        bracket = tuple(jnp.full_like(integral, end) for end in LOG_WAIT_RANGE)
        _, log_wait = jax.lax.fori_loop(0, BISECTIONS, halve, bracket)
        return jnp.exp(log_wait)

    def sample(self, lower: Scalar, key: PRNGKeyArray) -> Scalar:
        """Draw the wait from `lower` to the next event. The integral over that wait is Exp(1)."""
        return self.invert(lower, jax.random.exponential(key))

    def bound(self, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        """An upper bound on λ between each pair of neighbouring edges. Only the `bound` sampler needs it."""
        raise InputError(
            f"The rate {type(self).__name__} has no `bound`: write one, or sample with `direct`."
        )

    def breakpoints(self) -> Float[Array, " breakpoints"]:
        """The times of kinks and narrow peaks, at which quadrature and thinning start a new panel."""
        return jnp.zeros(1)


@dataclass(frozen=True)
class ShiftedRate(Rate):
    """λ(offset + s): a rate as it goes on after a silence."""

    rate: Rate
    offset: Scalar

    def at(self, time: Scalar) -> Scalar:
        return self.rate.at(self.offset + time)

    def log_at(self, time: Scalar) -> Scalar:
        return self.rate.log_at(self.offset + time)

    def integral(self, lower: Scalar, upper: Scalar) -> Scalar:
        return self.rate.integral(self.offset + lower, self.offset + upper)

    def invert(self, lower: Scalar, integral: Scalar) -> Scalar:
        return self.rate.invert(self.offset + lower, integral)

    def sample(self, lower: Scalar, key: PRNGKeyArray) -> Scalar:
        return self.rate.sample(self.offset + lower, key)

    def bound(self, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        return self.rate.bound(self.offset + edges)

    def breakpoints(self) -> Float[Array, " breakpoints"]:
        return self.rate.breakpoints() - self.offset


@dataclass(frozen=True)
class ScaledRate(Rate):
    """factor · λ(s)."""

    rate: Rate
    factor: Scalar

    def at(self, time: Scalar) -> Scalar:
        return self.factor * self.rate.at(time)

    def log_at(self, time: Scalar) -> Scalar:
        return jnp.log(self.factor) + self.rate.log_at(time)

    def integral(self, lower: Scalar, upper: Scalar) -> Scalar:
        return self.factor * self.rate.integral(lower, upper)

    def invert(self, lower: Scalar, integral: Scalar) -> Scalar:
        return self.rate.invert(lower, integral / self.factor)

    def bound(self, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        return self.factor * self.rate.bound(edges)

    def breakpoints(self) -> Float[Array, " breakpoints"]:
        return self.rate.breakpoints()
