"""Marks for events that are baskets. `process.baskets` has the distribution of a basket."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.events.slots import Event
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.mark_laws.base import MarkInputs, MarkLaw
from tpp_jax.models.mark_laws.counts import CountMixture, add_event
from tpp_jax.models.mark_laws.softmax import Softmax
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Mark, Scalar, State, exact_dot
from tpp_jax.process.baskets import BasketDistribution, basket_of, basket_size

Counts = Float[Array, "fades marks"]


class BasketState(NamedTuple):
    draws: State  # of the law of one draw
    items: Float[Array, "... fades"]  # the faded count of the marks in all baskets so far


class BasketLaw(MarkLaw):
    """A law of baskets. This class learns their sizes, and a subclass gives the chances in one draw."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        assert blueprint.codebook is not None and blueprint.codebook.baskets is not None
        self.fades = blueprint.fades
        self.fitted = blueprint.codebook.baskets
        inputs = blueprint.config.hidden_size + len(self.fades)
        self.sizes = nnx.Linear(
            inputs, 1 + len(self.fitted.levels), kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    @property
    def levels(self) -> Float[np.ndarray, " levels"]:
        """The values that the mean number of draws can take."""
        return np.array(self.fitted.levels)

    def items_after(self, state: BasketState, event: Event) -> Float[Array, " fades"]:
        return state.items * jnp.exp(-self.fades.decay(event.gap)) + basket_size(event, self.num_marks)

    def log_level_weights(self, summary: Summary, state: BasketState) -> Float[Array, " levels"]:
        mean_size = self.levels @ self.fitted.shares
        # The user's own mean size, as if they had also had one mark in a basket of everyone's mean size.
        own_size = (state.items + 1) / (summary.mass + 1 / mean_size)
        outputs = self.sizes(jnp.append(summary.hidden, jnp.log(own_size) - np.log(mean_size)))
        # The first output tilts all the levels at once, which is quicker to learn than each on its own.
        logits = np.log(self.fitted.shares) + outputs[1:] + outputs[0] * np.log1p(self.levels)
        return jax.nn.log_softmax(logits)

    def basket(self, summary: Summary, state: BasketState) -> BasketDistribution:
        log_weights = self.log_level_weights(summary, state)
        return BasketDistribution(self.log_probs(summary, state), self.levels, log_weights)


class Baskets(BasketLaw):
    """Makes baskets of any law of one mark. Each basket costs a pass over all the marks."""

    def __init__(self, draws: MarkLaw, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.draws = draws

    def tie(self, embedding: nnx.Embed) -> None:
        self.draws.tie(embedding)

    def init(self) -> BasketState:
        return BasketState(self.draws.init(), jnp.zeros(len(self.fades)))

    def update(self, state: BasketState, event: Event) -> BasketState:
        return BasketState(self.draws.update(state.draws, event), self.items_after(state, event))

    def inputs(self, state: BasketState, event: Event, embedding: nnx.Embed) -> MarkInputs:
        basket = basket_of(event, self.num_marks)
        size = basket.sum(dtype=state.items.dtype)
        own_counts = self.draws.inputs(state.draws, event, embedding).own_counts
        return MarkInputs(basket / size @ embedding.embedding[...], own_counts, size)

    def log_probs(self, summary: Summary, state: BasketState) -> Float[Array, " marks"]:
        """The chance of each mark in a basket's first draw."""
        return self.draws.log_probs(summary, state.draws)


class BasketCopying(Softmax):
    """One draw from a mixture of a softmax and the marks of the user's past baskets.

    Of two things that a user bought once, the more popular is the likelier to be bought again. So each count
    is weighted by its mark's chance under the softmax, to a learned power.
    """

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.fades = blueprint.fades
        self.mixture = CountMixture(blueprint, self.fades, rngs)
        self.tilt = nnx.Param(jnp.array(0.3))  # that power

    def init(self) -> Counts:
        return jnp.zeros((len(self.fades), self.num_marks))

    def update(self, state: Counts, event: Event) -> Counts:
        return add_event(state, basket_of(event, self.num_marks), self.fades.decay(event.gap))

    def inputs(self, state: Counts, event: Event, embedding: nnx.Embed) -> MarkInputs:
        basket = basket_of(event, self.num_marks)
        mean_counts = (state * basket).sum(-1) / basket.sum()
        return MarkInputs(embedding(event.mark), self.mixture.shown_to_history(mean_counts))

    def log_probs(self, summary: Summary, state: Counts) -> Float[Array, " marks"]:
        log_softmax = super().log_probs(summary, state)
        popularity = jnp.exp(self.tilt[...] * (log_softmax + np.log(self.num_marks)))
        count_weights = exact_dot(self.mixture.weights(summary), self.mixture.bands)
        copied = jnp.maximum(exact_dot(count_weights, state), 0)
        weights = jnp.exp(log_softmax) + copied * popularity + 1e-30
        return jnp.log(weights) - jnp.log(weights.sum())

    def log_prob(self, summary: Summary, state: Counts, mark: Mark) -> Scalar:
        return self.log_probs(summary, state)[mark]
