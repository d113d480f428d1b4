"""Baskets from a large catalogue, at a cost that follows the basket and the user's own products.

The chance of the product k in one draw is

    p(k) = (softmax(k) + own(k)) / (1 + Σ own),

where own(k) is zero unless the user has bought k. Its logarithm is a weighted sum of facts about that
product, such as the time since the user last bought it. The weights depend on the history and on the time.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Event
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.layers.tied_softmax import TiedSoftmax
from tpp_jax.models.mark_laws.base import MarkInputs
from tpp_jax.models.mark_laws.baskets import BasketLaw, BasketState
from tpp_jax.models.mark_laws.purchases import FACTS, Purchases
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Scalar
from tpp_jax.process.baskets import items_of, log_prob_of_items

SPREAD_ITEMS = 32  # of a larger basket, so many stand for all in the history's input, and in training
# These few parameters have far to go before the products' vectors overfit, so they are made to learn faster.
LOYALTY_GAIN = 4.0
FACT_GAIN = 10.0
LARGEST_LOG_WEIGHT = 30.0


class SomeItems(NamedTuple):
    """All the items of a basket, or a sample of them, followed by padding."""

    marks: Int[Array, " items"]
    is_real: Bool[Array, " items"]
    stands_for: Scalar  # how many of the basket's items each stands for


class Repurchase(BasketLaw):
    SORTS_MARKS = True
    TIES_EMBEDDING = True
    sample_offset: Scalar | None = None  # only during a step of training

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        size, zeros = blueprint.config.hidden_size, nnx.initializers.zeros
        self.scales = blueprint.scales
        self.capacity = min(self.fitted.remembered, self.num_marks)
        self.softmax = TiedSoftmax(blueprint, rngs)
        self.loyalty = nnx.Param(jnp.zeros(self.num_marks))  # how much more each product is bought again
        # The weights of a product's facts, of its popularity, of its loyalty and of a constant.
        self.usual_weights = nnx.Param(jnp.zeros(FACTS + 3))
        self.own_weights = nnx.Linear(size, FACTS + 3, use_bias=False, kernel_init=zeros, rngs=rngs)

    def tie(self, embedding: nnx.Embed) -> None:
        self.softmax.tie(embedding)

    def marks_a_pass(self) -> int:
        return len(self.softmax.candidates.marks)

    def draw_noise(self, key: PRNGKeyArray) -> None:
        self.sample_offset = nnx.data(jax.random.uniform(key))

    def init(self) -> BasketState:
        return BasketState(Purchases.none(self.capacity), jnp.zeros(len(self.fades)))

    def update(self, state: BasketState, event: Event) -> BasketState:
        purchases = state.draws.after(items_of(event, self.num_marks), self.num_marks, event.gap)
        return BasketState(purchases, self.items_after(state, event))

    def _every_item(self, event: Event) -> SomeItems:
        items = items_of(event, self.num_marks)
        return SomeItems(items % self.num_marks, items < self.num_marks, jnp.ones(()))

    def spread_items(self, event: Event, offset: Scalar | float) -> SomeItems:
        """Evenly spaced items, from an `offset` between 0 and 1. A small basket is taken whole."""
        every = self._every_item(event)
        size = every.is_real.sum()
        stride = jnp.maximum(size / SPREAD_ITEMS, 1)
        place = ((np.arange(SPREAD_ITEMS) + offset) * stride).astype(jnp.int32)
        place = jnp.where(size > SPREAD_ITEMS, jnp.minimum(place, size - 1), np.arange(SPREAD_ITEMS))
        return SomeItems(every.marks[jnp.minimum(place, size - 1)], place < size, stride)

    def inputs(self, state: BasketState, event: Event, embedding: nnx.Embed) -> MarkInputs:
        items = self.spread_items(event, 0.5)
        count = jnp.maximum(items.is_real.sum(), 1)
        vector = self.softmax.input_vector(items.marks, items.is_real / jnp.sqrt(count))
        # The history is told which share of the basket the user had bought before.
        was_bought = state.draws.holds(items.marks).any(1) & items.is_real
        repeated = jnp.full(len(self.fades), was_bought.sum() / count)
        return MarkInputs(vector, repeated, count * items.stands_for)

    def _own_products(self, summary: Summary, state: BasketState) -> Float[Array, " capacity"]:
        """own(k) for each of the user's products."""
        assert summary.wait is not None
        purchases: Purchases = state.draws
        popularity = self.softmax.bias[purchases.marks] + np.log(self.num_marks)
        loyalty = LOYALTY_GAIN * self.softmax.gains(purchases.marks) * self.loyalty[purchases.marks]
        facts = [*purchases.facts(self.scales, summary.wait), popularity / 2, loyalty, 1]
        weights = FACT_GAIN * self.usual_weights[...] + self.own_weights(summary.hidden)
        # A sum of separate terms is twice as quick as a product with the facts stacked.
        learned = sum(weight * fact for weight, fact in zip(weights, facts, strict=True))
        # Before training, this is Dirichlet smoothing of the counts.
        log_weights = jnp.minimum(learned + loyalty - np.log(self.scales.smoothing), LARGEST_LOG_WEIGHT)
        return purchases.counts[0] * jnp.exp(log_weights)

    def log_probs(self, summary: Summary, state: BasketState) -> Float[Array, " marks"]:
        from_softmax = jax.nn.softmax(self.softmax.every_mark.scores(self.softmax.query(summary)))
        own = self._own_products(summary, state)
        return jnp.log(from_softmax.at[state.draws.marks].add(own) + 1e-37) - jnp.log1p(own.sum())

    def log_basket(self, summary: Summary, state: BasketState, event: Event) -> Scalar:
        offset = self.sample_offset
        items = self._every_item(event) if offset is None else self.spread_items(event, offset)

        softmax, query = self.softmax, self.softmax.query(summary)
        scores = jnp.where(items.is_real, softmax.scores_of(query, items.marks), -1e30)
        real_marks = jnp.where(items.is_real, items.marks, -1)
        log_softmax = scores - softmax.log_normaliser(softmax.candidates.scores(query), real_marks, scores)

        own = self._own_products(summary, state)
        holds = state.draws.holds(items.marks)
        own_of_items = jnp.where(holds.any(1), own[holds.argmax(1)], 0)
        log_own = jnp.where(own_of_items > 1e-30, jnp.log(jnp.maximum(own_of_items, 1e-30)), -1e30)
        log_chances = jnp.logaddexp(log_softmax, log_own) - jnp.log1p(own.sum())
        counted = items.is_real * items.stands_for
        return log_prob_of_items(log_chances, counted, self.levels, self.log_level_weights(summary, state))
