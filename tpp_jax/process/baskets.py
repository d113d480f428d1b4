"""The distribution of a basket: the set of marks that come up in a Poisson number of draws, at least one.

With pₖ the chance of mark k in a draw and ν the mean number of draws, each mark is in the set with chance
1 − exp(−ν pₖ), independently of the others. ν is one of a few levels, so sizes vary as widely as real ones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Details, Event

Basket = Bool[Array, " marks"]

SERIES_BELOW = 0.1  # here a series and the plain formula are both within 1e-6 in float32


def basket_of(event: Event, num_marks: int) -> Basket:
    """Whether the event holds each mark. An event that comes without a basket holds only its own."""
    details = event.details or Details()
    if details.items is not None:
        return jnp.zeros(num_marks, bool).at[details.items].set(True, mode="drop")
    own = event.mark == jnp.arange(num_marks)
    return own if details.basket is None else own | details.basket


def items_of(event: Event, num_marks: int) -> Int[Array, " items"]:
    """The marks that the event holds, in rising order, and padded with `num_marks`."""
    details = event.details or Details()
    if details.items is not None:
        return details.items
    if details.basket is None:
        return jnp.asarray(event.mark, jnp.int32)[None]
    return jnp.flatnonzero(basket_of(event, num_marks), size=num_marks, fill_value=num_marks).astype(
        jnp.int32
    )


def basket_size(event: Event, num_marks: int) -> Int[Array, ""]:
    return (items_of(event, num_marks) < num_marks).sum()


def log_prob_of_items(
    log_chances: Float[Array, " items"],
    counted: Float[Array, " items"],
    levels: Float[np.ndarray, " levels"],
    log_weights: Float[Array, " levels"],
) -> Float[Array, ""]:
    """log Σⱼ wⱼ Πₖ (exp(νⱼ pₖ) − 1) / (exp(νⱼ) − 1), with k over the basket.

    It needs the chances of the basket's own marks alone. Each is `counted` once, or not at all if it is
    padding, or more than once if it is one of a sample.
    """
    log_chances = jnp.where(counted > 0, log_chances, 0)
    chances = jnp.exp(log_chances)
    # Each factor is split as ν pₖ times the rest, so that a pₖ which underflows keeps its logarithm.
    chance_outside = 1 - (counted * chances).sum()
    by_level = (
        counted.sum() * np.log(levels)
        + (counted * _log_saturation(levels[:, None] * chances)).sum(1)
        - levels * chance_outside
        - _log_not_empty(levels)
    )
    return (counted * log_chances).sum() + jax.nn.logsumexp(log_weights + by_level)


def _log_saturation(draws: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log(u / x), where u = 1 − exp(−x) is the chance that a mark with x expected draws comes up."""
    is_small = draws < SERIES_BELOW
    large = jnp.where(is_small, 1, draws)
    return jnp.where(is_small, draws * (draws / 24 - 0.5), jnp.log((1 - jnp.exp(-large)) / large))


def _log_not_empty(levels: Float[np.ndarray, " levels"]) -> Float[np.ndarray, " levels"]:
    return np.log(-np.expm1(-levels))


class BasketDistribution(NamedTuple):
    log_chances: Float[Array, " marks"]  # log pₖ
    levels: Float[np.ndarray, " levels"]  # the values of ν, each twice the one before
    log_weights: Float[Array, " levels"]  # the log of the chance wⱼ of each level

    def log_prob(self, basket: Basket) -> Float[Array, ""]:
        counted = basket.astype(self.log_chances.dtype)
        return log_prob_of_items(self.log_chances, counted, self.levels, self.log_weights)

    def log_prob_of_event(self, event: Event) -> Float[Array, ""]:
        """The same from the event's list of marks, which is far shorter than the catalogue."""
        num_marks = len(self.log_chances)
        items = items_of(event, num_marks)
        counted = (items < num_marks).astype(self.log_chances.dtype)
        return log_prob_of_items(self.log_chances[items % num_marks], counted, self.levels, self.log_weights)

    def chance_of_any(self, share: Float[Array, " groups"]) -> Float[Array, " groups"]:
        """The chance that the basket holds one of a group of marks, which has this share of the draws."""
        weights = jnp.exp(self.log_weights - _log_not_empty(self.levels))
        # Doubling ν turns the chance u into u (2 − u), which saves an exponential for each group and level.
        comes_up, total = -jnp.expm1(-self.levels[0] * share), jnp.zeros_like(share)
        for weight in weights:
            total += weight * comes_up
            comes_up *= 2 - comes_up
        return total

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
