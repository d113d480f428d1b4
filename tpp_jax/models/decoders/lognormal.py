"""A log-normal mixture over gaps (Shchur, Biloš and Günnemann, 2020)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.scipy.special import log_ndtr, ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from tpp_jax.models.decoders.base import Blueprint
from tpp_jax.models.decoders.factored import FactoredDecoder, FactoredState
from tpp_jax.process.base import Scalar

SMALLEST_WIDTH = 0.05  # of a component, in log time; without it a tie has unbounded likelihood
Components = Float[Array, " components"]


class LogNormalMixture(FactoredDecoder):
    """The mixture is over gap + `scales.smallest`, conditioned on a gap of zero or more."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        size, count = blueprint.config.hidden_size, blueprint.config.components
        self.mixture = nnx.Linear(size, 3 * count, kernel_init=nnx.initializers.normal(0.01), rngs=rngs)
        means = np.linspace(np.log(self.scales.smallest), np.log(self.scales.largest) + 1, count)
        self.mixture.bias = nnx.Param(jnp.concatenate([jnp.zeros(count), means, jnp.zeros(count)]))

    def _components(self, state: FactoredState) -> tuple[Components, Components, Components]:
        logits, means, widths = jnp.split(self.mixture(self.summary(state)), 3)
        return jax.nn.log_softmax(logits), means, SMALLEST_WIDTH + jax.nn.softplus(widths)

    def _surviving(self, state: FactoredState, elapsed: Scalar) -> tuple[Components, Components]:
        """Each component's log share of the gaps longer than `elapsed`, and its standard score there."""
        log_weights, means, widths = self._components(state)
        scores = (jnp.log(elapsed + self.scales.smallest) - means) / widths
        return log_weights + log_ndtr(-scores), scores

    def log_rate(self, state: FactoredState, elapsed: Scalar) -> Scalar:
        log_weights, _, widths = self._components(state)
        surviving, scores = self._surviving(state, elapsed)
        log_density = jax.nn.logsumexp(log_weights - scores**2 / 2 - jnp.log(widths * np.sqrt(2 * np.pi)))
        return log_density - jnp.log(elapsed + self.scales.smallest) - jax.nn.logsumexp(surviving)

    def integral(self, state: FactoredState, lower: Scalar, upper: Scalar) -> Scalar:
        before, after = self._surviving(state, lower)[0], self._surviving(state, upper)[0]
        return jnp.where(upper > lower, jax.nn.logsumexp(before) - jax.nn.logsumexp(after), 0)

    def sample_gap(self, state: FactoredState, elapsed: Scalar, key: PRNGKeyArray) -> Scalar:
        component_key, gap_key = jax.random.split(key)
        _, means, widths = self._components(state)
        surviving, scores = self._surviving(state, elapsed)
        chosen = jax.random.categorical(component_key, surviving)
        floor, log_share = scores[chosen], -jax.random.exponential(gap_key)
        # Beyond 10 standard deviations the tail's mass underflows, and a Rayleigh tail stands in.
        exact = -ndtri(jnp.exp(log_share + log_ndtr(-floor)))
        score = jnp.where(floor < 10, jnp.maximum(exact, floor), jnp.sqrt(floor**2 - 2 * log_share))
        return jnp.exp(means[chosen] + widths[chosen] * score) - self.scales.smallest

    def breakpoints(self, state: FactoredState) -> Float[Array, " breakpoints"]:
        _, means, widths = self._components(state)
        log_times = means + widths * jnp.array([[-4.0], [0.0], [4.0]])
        return jnp.exp(jnp.minimum(log_times, 60)).ravel() - self.scales.smallest
