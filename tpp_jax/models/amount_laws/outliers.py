"""A fixed tail for amounts far outside the training range, such as a mistyped order.

Under a log-normal, the cost of an amount grows with the square of its distance, so training would bend the
whole distribution towards one such row. Under this tail the cost grows only with the distance. So the tail
explains the row better than the body can, and the row gives the body no gradient.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from tpp_jax.process.base import AmountDistribution, Scalar

PARETO_INDEX = 3.0  # above 2, so that the tail has a mean and a variance


@dataclass(frozen=True)
class WithOutliers(AmountDistribution):
    """An outlier has either sign, and lies above the limits or below them, with equal chances.

    The log of its size passes the limit by an exponential distance, which makes a Pareto tail.
    """

    body: AmountDistribution
    limits: tuple[float, float]  # of the log of the amount's size
    share: float  # the chance of an outlier

    def log_prob(self, amount: Scalar) -> Scalar:
        lowest, highest = self.limits
        log_size = jnp.log(jnp.where(amount == 0, 1, jnp.abs(amount)))
        distance = jnp.maximum(log_size - highest, lowest - log_size)
        in_tail = np.log(self.share / 4 * PARETO_INDEX) - PARETO_INDEX * distance - log_size
        in_body = np.log1p(-self.share) + self.body.log_prob(amount)
        return jnp.where((amount != 0) & (distance > 0), jnp.logaddexp(in_body, in_tail), in_body)

    def mean(self) -> Scalar:
        """The tail is symmetric about zero, so it adds nothing."""
        return (1 - self.share) * self.body.mean()

    def sample(self, key: PRNGKeyArray) -> Scalar:
        body_key, choice_key, sign_key, side_key, distance_key = jax.random.split(key, 5)
        lowest, highest = self.limits
        distance = jax.random.exponential(distance_key) / PARETO_INDEX
        log_size = jnp.where(jax.random.bernoulli(side_key), highest + distance, lowest - distance)
        outlier = jax.random.rademacher(sign_key, ()) * jnp.exp(log_size)
        is_outlier = jax.random.bernoulli(choice_key, self.share)
        return jnp.where(is_outlier, outlier, self.body.sample(body_key))
