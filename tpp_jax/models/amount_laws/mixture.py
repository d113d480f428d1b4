"""Amounts as a mixture of zero, of log-normals above it, and of log-normals below it for refunds."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.scipy.stats import norm
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.events.amount_scale import NEGATIVE_PARTS, POSITIVE_PARTS
from tpp_jax.models.amount_laws.base import AmountLaw
from tpp_jax.models.amount_laws.outliers import WithOutliers
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import AmountDistribution, Mark, Scalar

SIGNS = np.repeat([1.0, -1.0], [POSITIVE_PARTS, NEGATIVE_PARTS])  # of the log-normal components
# Limits on a component's width, in the log of the amount.
NARROWEST = 0.05  # stops spikes on common prices
WIDEST = 1.25  # keeps the mean steady
# Adam moves every parameter at the same pace. A mark may have an amount of its own, so its parameters have
# far to go, and are multiplied by this.
MARK_GAIN = 4.0


@dataclass(frozen=True)
class AmountMixture(AmountDistribution):
    log_weights: Float[Array, " weights"]  # the first is that of zero
    means: Float[Array, " components"]  # of the log of the amount's size
    widths: Float[Array, " components"]

    def log_prob(self, amount: Scalar) -> Scalar:
        log_size = jnp.log(jnp.where(amount == 0, 1, jnp.abs(amount)))
        by_component = self.log_weights[1:] + norm.logpdf(log_size, self.means, self.widths)
        same_sign = (SIGNS < 0) == (amount < 0)
        log_density = jax.nn.logsumexp(jnp.where(same_sign, by_component, -jnp.inf)) - log_size
        return jnp.where(amount == 0, self.log_weights[0], log_density)

    def mean(self) -> Scalar:
        return SIGNS @ jnp.exp(self.log_weights[1:] + self.means + self.widths**2 / 2)

    def sample(self, key: PRNGKeyArray) -> Scalar:
        component_key, size_key = jax.random.split(key)
        amounts = SIGNS * jnp.exp(self.means + self.widths * jax.random.normal(size_key))
        return jnp.append(0, amounts)[jax.random.categorical(component_key, self.log_weights)]


class LogNormalAmounts(AmountLaw):
    """Each component's mean moves with the user's usual amount, the rest of the history and the mark."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        assert blueprint.codebook is not None and blueprint.codebook.amount is not None
        self.scale = blueprint.codebook.amount
        self.groups = blueprint.groups
        self.entries = self.num_marks if self.groups is None else self.groups.entries
        size, zeros = blueprint.config.hidden_size, nnx.initializers.zeros
        self.parts = nnx.Linear(size, 3 * len(SIGNS) + 1, kernel_init=zeros, rngs=rngs)
        # These two give a shift of all the means, and shifts of the log odds of zero and of a refund.
        self.shared = nnx.Linear(size, 3, kernel_init=zeros, rngs=rngs)
        fitted = np.reshape(self.scale.of_marks, (-1, 3))
        self.of_mark = nnx.Param(jnp.pad(fitted / MARK_GAIN, [(0, self.entries - len(fitted)), (0, 0)]))
        self.mark_vectors = nnx.Param(jnp.zeros((self.entries, size)))
        self.loyalty = nnx.Param(jnp.full(len(SIGNS), 0.5))  # the weight of the user's usual amount

    def distribution(self, summary: Summary, mark: Mark) -> AmountDistribution:
        return self._of_entry(summary, self._entry(mark))

    def means(self, summary: Summary) -> Float[Array, " marks"]:
        by_entry = jax.vmap(lambda entry: self._of_entry(summary, entry).mean())(jnp.arange(self.entries))
        return by_entry[self._entry(jnp.arange(self.num_marks))]

    def _entry(self, mark: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """The marks of a group share their parameters."""
        return mark if self.groups is None else self.groups.entry(mark)

    def _of_entry(self, summary: Summary, entry: Int[Array, ""]) -> AmountDistribution:
        assert summary.usual_amount is not None
        scale = self.scale
        hidden = jax.nn.gelu(summary.projection + MARK_GAIN * self.mark_vectors[entry])
        raw_means, raw_widths, logits = jnp.split(self.parts(hidden), [len(SIGNS), 2 * len(SIGNS)])
        mean_shift, zero_shift, refund_shift = self.shared(hidden) + MARK_GAIN * self.of_mark[entry]

        logits += np.log(scale.shares) + jnp.append(zero_shift, refund_shift * (SIGNS < 0))
        standardised = raw_means + mean_shift + self.loyalty[...] * summary.usual_amount
        means = jnp.minimum(np.array(scale.means) + scale.spread * standardised, scale.largest)
        starting_width = np.clip(scale.spread / 2, 0.1, 1)
        starting_logit = np.log((starting_width - NARROWEST) / (WIDEST - starting_width))
        widths = NARROWEST + (WIDEST - NARROWEST) * jax.nn.sigmoid(raw_widths + starting_logit)
        body = AmountMixture(jax.nn.log_softmax(logits), means, widths)
        return body if scale.limits is None else WithOutliers(body, scale.limits, scale.outlier_share)
