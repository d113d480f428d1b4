"""What a stream keeps of its events' details, which are features and amounts, and how it reads that."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from tpp_jax.events.amount_scale import AmountScale
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.features import UNKNOWN
from tpp_jax.events.slots import Details, Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.layers.features import FeatureEmbedding, FeatureFactor
from tpp_jax.models.layers.linear_scan import recur_at_events

Kept = Float[Array, "*batch kept"]

STARTING_SCALE = 0.5  # of a feature's vector before training
AMOUNT_FADES = np.array([1.0, 0.8])  # what each later amount multiplies a sum by
FACTS_OF_AN_AMOUNT = 4  # whether it is known, zero or negative, and the log of its size
MOMENTS = 3  # the sums of 1, of the log amount and of its square


class KeptParts(NamedTuple):
    """The parts of what is kept. They lie end to end in one array, so that one scan serves them all."""

    features: Array  # of the last event
    user_features: Array  # as they came with the first event
    last_amount: Array
    amount_sums: Array  # the moments for each fade in turn, over the positive amounts


class NoDetails(nnx.Module):
    """For a log that has neither features nor amounts."""

    size = 0  # of what `read` gives

    def init(self) -> Kept | None:
        return None

    def step(self, kept: Kept | None, details: Details | None, is_first: Array) -> Kept | None:
        """What is kept after one more event."""
        return None

    def scan(self, carry: Array | None, initial: Array | None, slots: Slots, is_first: Array) -> tuple:
        """What is kept before each slot, and after each."""
        return None, None

    def read(self, kept: Array | None) -> Array | None:
        """The inputs that the network gets."""
        return None

    def usual_amount(self, kept: Array | None) -> Array | None:
        return None

    def rate_factor(self, kept: Array | None) -> Array | None:
        return None


class KeptDetails(NoDetails):
    """What is kept depends on the data alone, and follows kept ← keep · kept + add."""

    def __init__(self, codebook: Codebook, size: int, rngs: nnx.Rngs) -> None:
        features, user_features = codebook.features, codebook.user_features
        self.scale = codebook.amount
        self.of_events = FeatureEmbedding(features, size, rngs, STARTING_SCALE) if features else None
        self.of_users = FeatureEmbedding(user_features, size, rngs, STARTING_SCALE) if user_features else None
        self.factor = FeatureFactor(features + user_features, rngs) if features or user_features else None
        amount_sizes = (FACTS_OF_AN_AMOUNT, MOMENTS * len(AMOUNT_FADES)) if self.scale else (0, 0)
        self.part_sizes = (len(features), len(user_features), *amount_sizes)
        self.size = len(self.read(self.init()))

    def _parts(self, kept: Array) -> KeptParts:
        return KeptParts(*jnp.split(kept, np.cumsum(self.part_sizes[:-1]), -1))

    def init(self) -> Kept:
        return jnp.zeros(sum(self.part_sizes))

    def _keep_and_add(self, details: Details | None, is_first: Bool[Array, "*batch"]) -> tuple[Kept, Kept]:
        details = details or Details()

        def or_unknown(places: Array | None, count: int) -> Array:
            return jnp.full((*is_first.shape, count), float(UNKNOWN)) if places is None else places

        features = or_unknown(details.features, self.part_sizes[0])
        user_features = or_unknown(details.user_features, self.part_sizes[1])
        keep = [jnp.zeros_like(features), jnp.ones_like(user_features)]
        add = [features, user_features * is_first[..., None]]
        if self.scale is not None:
            amount = jnp.full(is_first.shape, np.nan) if details.amount is None else details.amount
            amount = amount[..., None]
            log_size = _standardised_log_size(amount, self.scale)
            last_amount = jnp.concatenate([~jnp.isnan(amount), amount == 0, amount < 0, log_size], -1)
            moments = jnp.concatenate(
                [jnp.ones_like(log_size), log_size, log_size**2] * len(AMOUNT_FADES), -1
            )
            keep += [jnp.zeros_like(last_amount), jnp.where(amount > 0, np.repeat(AMOUNT_FADES, MOMENTS), 1)]
            add += [last_amount, jnp.where(amount > 0, moments, 0)]
        return jnp.concatenate(keep, -1), jnp.concatenate(add, -1)

    def step(self, kept: Kept | None, details: Details | None, is_first: Array) -> Kept:
        assert kept is not None
        keep, add = self._keep_and_add(details, is_first)
        return keep * kept + add

    def scan(self, carry: Array | None, initial: Array | None, slots: Slots, is_first: Array) -> tuple:
        assert carry is not None and initial is not None
        return recur_at_events(carry, initial, slots, *self._keep_and_add(slots.details, is_first))

    def _usual_amounts(
        self, kept: Array
    ) -> tuple[Float[Array, "*batch fades"], Float[Array, "*batch fades"]]:
        """The mean and the deviation of the user's log amounts, as if they also had one of everyone's."""
        sums = self._parts(kept).amount_sums
        count, total, squares = (sums[..., moment::MOMENTS] for moment in range(MOMENTS))
        mean = total / (count + 1)
        return mean, jnp.sqrt(jnp.maximum(squares - total * mean + 1, 1) / (count + 1))

    def read(self, kept: Array | None) -> Array:
        assert kept is not None
        parts = self._parts(kept)
        inputs = []
        if self.of_events is not None:
            inputs.append(self.of_events(parts.features))
        if self.of_users is not None:
            inputs.append(self.of_users(parts.user_features))
        if self.scale is not None:
            inputs += [parts.last_amount, *self._usual_amounts(kept)]
        return jnp.concatenate(inputs, -1)

    def usual_amount(self, kept: Array | None) -> Array | None:
        if kept is None or self.scale is None:
            return None
        means, _ = self._usual_amounts(kept)
        return means[0]

    def rate_factor(self, kept: Array | None) -> Array | None:
        if kept is None or self.factor is None:
            return None
        parts = self._parts(kept)
        return jnp.exp(self.factor(jnp.append(parts.features, parts.user_features)))


def _standardised_log_size(amount: Float[Array, "*batch"], scale: AmountScale) -> Float[Array, "*batch"]:
    """It is 0 for an amount that is zero or unknown.

    This is the only way in which an amount's size reaches the network. So the clipping keeps a mistyped row,
    and a simulation's own draws, within the range on which the network was trained.
    """
    log_size = jnp.log(jnp.abs(amount))
    if scale.limits is not None:
        log_size = jnp.clip(log_size, *scale.limits)
    return jnp.where(jnp.abs(amount) > 0, log_size - scale.centre, 0) / scale.spread


def build_details(blueprint: Blueprint, rngs: nnx.Rngs) -> NoDetails:
    codebook = blueprint.codebook
    if codebook is None or not (codebook.features or codebook.user_features or codebook.amount):
        return NoDetails()
    return KeptDetails(codebook, blueprint.config.mark_size, rngs)
