"""A log-normal mixture over gaps (Shchur, Biloš and Günnemann, 2020)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.scipy.special import log_ndtr, ndtri
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.summary import Summary
from tpp_jax.models.time_laws.base import TimeLaw
from tpp_jax.process.base import Scalar
from tpp_jax.process.rates import Rate

SMALLEST_WIDTH = 0.05  # of a component, in log time; without it a tie has unbounded likelihood
FAR_TAIL = 10.0  # standard deviations, beyond which the mass of the tail underflows

Components = Float[Array, " components"]


@dataclass(frozen=True)
class LogNormalRate(Rate):
    """The hazard of a gap when log(gap + shift) is a mixture of normals, given a gap of zero or more."""

    log_weights: Components
    means: Components
    widths: Components
    shift: float

    def _scores(self, time: Scalar) -> Components:
        """The standard score of a time under each component."""
        return (jnp.log(time + self.shift) - self.means) / self.widths

    def _log_surviving(self, time: Scalar) -> Components:
        """The log of the chance of each component together with a gap that is longer than `time`."""
        return self.log_weights + log_ndtr(-self._scores(time))

    def log_at(self, time: Scalar) -> Scalar:
        by_component = self.log_weights + norm.logpdf(self._scores(time)) - jnp.log(self.widths)
        log_density = jax.nn.logsumexp(by_component) - jnp.log(time + self.shift)
        return log_density - jax.nn.logsumexp(self._log_surviving(time))

    def at(self, time: Scalar) -> Scalar:
        return jnp.exp(self.log_at(time))

    def integral(self, lower: Scalar, upper: Scalar) -> Scalar:
        drop = jax.nn.logsumexp(self._log_surviving(lower)) - jax.nn.logsumexp(self._log_surviving(upper))
        return jnp.where(upper > lower, drop, 0)

    def sample(self, lower: Scalar, key: PRNGKeyArray) -> Scalar:
        component_key, gap_key = jax.random.split(key)
        chosen = jax.random.categorical(component_key, self._log_surviving(lower))
        lowest_score = self._scores(lower)[chosen]
        log_uniform = -jax.random.exponential(gap_key)
        exact = jnp.maximum(-ndtri(jnp.exp(log_uniform + log_ndtr(-lowest_score))), lowest_score)
        # Far out, a normal's tail is close to a Rayleigh distribution's, which does not underflow.
        rayleigh = jnp.sqrt(lowest_score**2 - 2 * log_uniform)
        score = jnp.where(lowest_score < FAR_TAIL, exact, rayleigh)
        return jnp.exp(self.means[chosen] + self.widths[chosen] * score) - self.shift - lower

    def bound(self, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        def between(lower: Scalar, upper: Scalar) -> Scalar:
            # The mixture's hazard is a weighted mean of those of its components. A normal's hazard rises with
            # the score, and no component's weight can exceed its mass at `lower` over the total at `upper`.
            scores = self._scores(upper)
            hazards = jnp.exp(norm.logpdf(scores) - log_ndtr(-scores)) / (self.widths * (lower + self.shift))
            log_weights = self._log_surviving(lower) - jax.nn.logsumexp(self._log_surviving(upper))
            return jnp.minimum(jnp.exp(log_weights.clip(max=0)) @ hazards, hazards.max())

        return jax.vmap(between)(edges[:-1], edges[1:])

    def breakpoints(self) -> Float[Array, " breakpoints"]:
        log_times = self.means + self.widths * jnp.array([[-4.0], [0.0], [4.0]])
        return jnp.exp(jnp.minimum(log_times, 60)).ravel() - self.shift


class LogNormalGaps(TimeLaw):
    """The network gives the weights, means and widths of `model.components` components."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        size, count = blueprint.config.hidden_size, blueprint.config.components
        self.mixture = nnx.Linear(size, 3 * count, kernel_init=nnx.initializers.normal(0.01), rngs=rngs)
        means = np.linspace(np.log(self.scales.smallest), np.log(self.scales.largest) + 1, count)
        self.mixture.bias = nnx.Param(jnp.concatenate([jnp.zeros(count), means, jnp.zeros(count)]))

    def rate(self, summary: Summary) -> LogNormalRate:
        logits, means, raw_widths = jnp.split(self.mixture(summary.hidden), 3)
        widths = SMALLEST_WIDTH + jax.nn.softplus(raw_widths)
        return LogNormalRate(jax.nn.log_softmax(logits), means, widths, self.scales.smallest)
