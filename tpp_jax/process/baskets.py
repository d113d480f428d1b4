"""The distribution of a basket: the set of marks that come up in a Poisson number of draws, at least one.

With pₖ the chance of mark k in a draw and ν the mean number of draws, each mark is in the set with chance
1 − exp(−ν pₖ), independently of the others. ν is one of a few levels, so sizes vary as widely as real ones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Event

Basket = Bool[Array, " marks"]


def basket_of(event: Event, num_marks: int) -> Bool[Array, "... marks"]:
    """Whether the event holds each mark. An event that comes without a basket holds only its own."""
    own = jnp.expand_dims(event.mark, -1) == jnp.arange(num_marks)
    if event.details is None or event.details.basket is None:
        return own
    return own | event.details.basket


class BasketDistribution(NamedTuple):
    log_chances: Float[Array, " marks"]  # log pₖ
    levels: Float[np.ndarray, " levels"]  # the values of ν: from 1/32 or less, each twice the one before
    log_weights: Float[Array, " levels"]  # the log of the chance wⱼ of each level

    def log_prob(self, basket: Basket) -> Float[Array, ""]:
        """log Σⱼ wⱼ Πₖ (exp(νⱼ pₖ) − 1) / (exp(νⱼ) − 1), with k over the basket."""
        chances = jnp.exp(self.log_chances)
        # Each factor is split as ν pₖ times the rest, so that a pₖ which underflows keeps its logarithm.
        log_chances_inside = jnp.where(basket, self.log_chances, 0).sum()
        chance_outside = jnp.where(basket, 0, chances).sum()
        by_level = (
            basket.sum() * np.log(self.levels)
            + self._log_saturation(chances * basket)
            - self.levels * chance_outside
            - self._log_not_empty
        )
        return log_chances_inside + jax.nn.logsumexp(self.log_weights + by_level)

    def _log_saturation(self, chances: Float[Array, " marks"]) -> Float[Array, " levels"]:
        """Σₖ log(uₖ / ν pₖ) at each level, where uₖ = 1 − exp(−ν pₖ) is the chance that mark k comes up."""
        # The first level is so low that a short series is exact. Doubling ν turns u into u (2 − u), which
        # saves an exponential for each mark and level.
        x = self.levels[0] * chances
        comes_up = x * (1 - x / 2 * (1 - x / 3 * (1 - x / 4)))
        increments = [(x * (x / 24 - 0.5)).sum()]
        for _ in self.levels[1:]:
            increments.append(jnp.log(1 - comes_up / 2).sum())
            comes_up *= 2 - comes_up
        return jnp.cumsum(jnp.stack(increments))

    @property
    def _log_not_empty(self) -> Float[np.ndarray, " levels"]:
        return np.log(-np.expm1(-self.levels))

    def chance_of_any(self, share: Float[Array, " groups"]) -> Float[Array, " groups"]:
        """The chance that the basket holds one of a group of marks, which has this share of the draws."""
        return jnp.exp(self.log_weights - self._log_not_empty) @ -jnp.expm1(-self.levels[:, None] * share)

    def rank(self, basket: Basket) -> Float[Array, " 2"]:
        """The chances of a basket whose rarest mark is rarer than this one's, and of one as rare or rarer."""
        # Without the barrier XLA may compute the chances twice, and the rarest would not equal itself.
        chances = jax.lax.optimization_barrier(jnp.exp(self.log_chances))
        rarest = jnp.where(basket, chances, 1).min()
        return self.chance_of_any(jnp.stack([chances < rarest, chances <= rarest]) @ chances)

    def complete(self, first: Int[Array, ""], key: PRNGKeyArray) -> Basket:
        """Draw a basket whose first draw is known."""
        level_key, time_key, marks_key = jax.random.split(key, 3)
        level = jnp.asarray(self.levels)[jax.random.categorical(level_key, self.log_weights)]
        # Think of the draws as arriving at rate ν for one unit of time. The first arrival uses some of it up.
        draws_left = level + jnp.log1p(jax.random.uniform(time_key) * jnp.expm1(-level))
        chances = -jnp.expm1(-draws_left * jnp.exp(self.log_chances))
        return (jax.random.uniform(marks_key, chances.shape) < chances).at[first].set(True)
