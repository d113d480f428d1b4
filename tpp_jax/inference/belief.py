"""What a model knows at one moment, and what follows from that for the next event."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from tpp_jax.events.slots import AnyArray
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.model import Model
from tpp_jax.process.base import HasNextEvent, State, take
from tpp_jax.process.next_event import NextEvent, mix, next_event, next_event_from_samples

Duration = Float[ArrayLike, ""] | float

NEXT_EVENT_NODES = 80  # about how many times a prediction evaluates the intensities
WEEKLY_NODES = 1200  # the same for a model with a calendar
BASKET_NODES = 24  # the waits at which the marks of a basket are evaluated


class Belief(NamedTuple):
    """A state for each draw of z, in the network's unit of time."""

    states: State
    log_weights: Float[AnyArray, "... draws"]  # the log-likelihood so far, or 0 for a lone draw
    elapsed: Float[AnyArray, "..."]  # since the states were made

    def relative(self) -> "Belief":
        """With the best draw's weight at 0, so that float32 keeps the differences."""
        return self._replace(log_weights=self.log_weights - self.log_weights.max(-1, keepdims=True))


def prediction_nodes(model: Model, draws: int, samples: int | None) -> int:
    return (samples or (WEEKLY_NODES if model.timed else NEXT_EVENT_NODES)) * draws


def predict_from(
    model: Model, decoder: Decoder, belief: Belief, horizon: Duration, key: PRNGKeyArray, samples: int | None
) -> NextEvent:
    """The next event, with times counted from the belief's present in the user's unit."""
    unit = model.scales.unit
    method: Callable[..., NextEvent]
    if samples:
        method = functools.partial(next_event_from_samples, decoder, key=key, samples=samples)
    elif isinstance(decoder, HasNextEvent):
        method = decoder.next_event
    else:
        method = functools.partial(next_event, decoder)

    def predict(state: State) -> NextEvent:
        return method(state, belief.elapsed, jnp.asarray(horizon / unit))

    mixed = mix(jax.vmap(predict)(belief.states), belief.log_weights)
    if model.has_baskets:
        mixed = mixed._replace(mark_probs=_basket_chances(decoder, belief, mixed))
    survival = mixed.survival._replace(scale=mixed.survival.scale * unit)
    return mixed._replace(mean_time=mixed.mean_time * unit, survival=survival)


def _basket_chances(decoder: Decoder, belief: Belief, event: NextEvent) -> Float[Array, " marks"]:
    """The chance that the next basket holds each mark.

    Each wait costs a pass over the marks for every size of basket, so a few quantiles stand for all waits.
    """

    def after(wait: Array) -> Float[Array, " marks"]:
        basket = decoder.basket(take(belief.states, 0), belief.elapsed + wait)
        assert basket is not None
        return basket.chance_of_any(jnp.exp(basket.log_chances))

    waits = jax.vmap(event.quantile)((jnp.arange(BASKET_NODES) + 0.5) / BASKET_NODES)
    return jax.vmap(after)(waits).mean(0)
