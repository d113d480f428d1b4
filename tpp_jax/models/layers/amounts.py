"""The law of an event's amount: a mixture of zero, and of log-normals on either side of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from tpp_jax.events.codebook import NEGATIVE_PARTS, POSITIVE_PARTS, AmountScale
from tpp_jax.process.base import Mark, Scalar

SIGNS = np.repeat([1.0, -1.0], [POSITIVE_PARTS, NEGATIVE_PARTS])
# In the log of the amount. The floor stops spikes on common prices, and the ceiling keeps the mean steady.
NARROWEST, WIDEST = 0.05, 1.25
BOLDNESS = 4.0  # Adam moves each parameter at one pace, and a mark may have an amount of its own


class AmountLaw(NamedTuple):
    log_weights: Float[Array, " parts+1"]  # the first is that of zero
    means: Float[Array, " parts"]
    widths: Float[Array, " parts"]

    def log_density(self, amount: Scalar) -> Scalar:
        """For zero, the log of its chance. An amount that is unknown counts for nothing."""
        log_size = jnp.log(jnp.where(jnp.abs(amount) > 0, jnp.abs(amount), 1))
        parts = self.log_weights[1:] + jax.scipy.stats.norm.logpdf(log_size, self.means, self.widths)
        density = jax.nn.logsumexp(jnp.where((SIGNS < 0) == (amount < 0), parts, -jnp.inf)) - log_size
        return jnp.where(jnp.isnan(amount), 0, jnp.where(amount == 0, self.log_weights[0], density))

    @property
    def mean(self) -> Scalar:
        return SIGNS @ jnp.exp(self.log_weights[1:] + self.means + self.widths**2 / 2)

    def sample(self, key: PRNGKeyArray) -> Scalar:
        part_key, size_key = jax.random.split(key)
        amounts = SIGNS * jnp.exp(self.means + self.widths * jax.random.normal(size_key))
        return jnp.append(0, amounts)[jax.random.categorical(part_key, self.log_weights)]


class Amounts(nnx.Module):
    """Each part's mean moves with the user's usual amount, with the rest of the history and with the mark."""

    def __init__(self, scale: AmountScale, num_marks: int, size: int, rngs: nnx.Rngs) -> None:
        self.scale, zeros = scale, nnx.initializers.zeros
        self.parts = nnx.Linear(size, 3 * len(SIGNS) + 1, kernel_init=zeros, rngs=rngs)
        self.shared = nnx.Linear(size, 3, kernel_init=zeros, rngs=rngs)
        known = np.reshape(scale.of_marks, (-1, 3))
        self.of_mark = nnx.Param(jnp.pad(known / BOLDNESS, [(0, num_marks - len(known)), (0, 0)]))
        self.mark_vectors = nnx.Param(jnp.zeros((num_marks, size)))
        self.loyalty = nnx.Param(jnp.full(len(SIGNS), 0.5))

    def __call__(self, hidden: Float[Array, " size"], usual: Scalar, mark: Mark) -> AmountLaw:
        """`usual` is the user's mean log amount, in spreads from the centre."""
        hidden, scale = jax.nn.gelu(hidden + BOLDNESS * self.mark_vectors[mark]), self.scale
        means, widths, logits = jnp.split(self.parts(hidden), [len(SIGNS), 2 * len(SIGNS)])
        shift, zero, refund = self.shared(hidden) + BOLDNESS * self.of_mark[mark]
        logits += np.log(scale.shares) + jnp.append(zero, refund * (SIGNS < 0))
        means = np.array(scale.means) + scale.spread * (means + shift + self.loyalty[...] * usual)
        first = np.clip(scale.spread / 2, 0.1, 1)
        widths = NARROWEST + (WIDEST - NARROWEST) * jax.nn.sigmoid(
            widths + np.log((first - NARROWEST) / (WIDEST - first))
        )
        return AmountLaw(jax.nn.log_softmax(logits), jnp.minimum(means, scale.largest), widths)
