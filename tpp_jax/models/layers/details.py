"""What a stream keeps of its events' features and amounts, and how it reads that."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from tpp_jax.events.codebook import Codebook
from tpp_jax.events.features import UNKNOWN
from tpp_jax.events.slots import Details
from tpp_jax.models.layers.features import FeatureEmbedding, FeatureFactor

Notes = Float[Array, "*batch notes"]

START = 0.5  # the size of a feature's vector before training
AMOUNT_FADES = np.array([1.0, 0.8])  # what each later amount multiplies a sum by
OF_AN_AMOUNT = 4  # whether it is known, zero or negative, and the log of its size
SUMS = 3  # of 1, of the log amount and of its square


class DetailNotes(nnx.Module):
    """A user's notes: the features of their last event, their own features, and sums over their amounts.

    They depend on the data alone, and follow notes ← keep · notes + add.
    """

    def __init__(self, codebook: Codebook, size: int, rngs: nnx.Rngs) -> None:
        self.scale = codebook.amount
        self.of_events, self.of_users = (
            FeatureEmbedding(features, size, rngs, START) if features else None
            for features in (codebook.features, codebook.user_features)
        )
        every = codebook.features + codebook.user_features
        self.factor = FeatureFactor(every, rngs) if every else None
        has_amounts = self.scale is not None
        self.sizes = (
            len(codebook.features),
            len(codebook.user_features),
            OF_AN_AMOUNT * has_amounts,
            SUMS * len(AMOUNT_FADES) * has_amounts,
        )
        embedded = bool(codebook.features) + bool(codebook.user_features)
        self.read_size = size * embedded + (OF_AN_AMOUNT + 2 * len(AMOUNT_FADES)) * has_amounts

    def feed(self, layer: nnx.Linear, position: int, rngs: nnx.Rngs) -> None:
        """Give a new layer more inputs from `position` on, for what is read from the notes."""
        before, after = jnp.split(layer.kernel[...], [position])
        layer.in_features += self.read_size
        rows = jax.random.normal(rngs.params(), (self.read_size, layer.out_features))
        layer.kernel = nnx.Param(jnp.vstack([before, rows * layer.in_features**-0.5, after]))

    def step(self, details: Details, is_first: Bool[Array, "*batch"]) -> tuple[Notes, Notes]:
        """`keep` and `add` for an event. A user's own features are those that came with their first."""
        zero = jnp.zeros((*is_first.shape, 1))
        features, user_features = (
            jnp.broadcast_to(zero + UNKNOWN, (*is_first.shape, size)) if places is None else places
            for places, size in zip(details[:2], self.sizes, strict=False)
        )
        keep, add = (
            [0 * features, jnp.ones_like(user_features)],
            [features, user_features * is_first[..., None]],
        )
        if self.scale is not None:
            amount = zero + (np.nan if details.amount is None else details.amount[..., None])
            size = jnp.where(jnp.abs(amount) > 0, jnp.log(jnp.abs(amount)) - self.scale.centre, 0)
            size, paid = size / self.scale.spread, amount > 0
            last = jnp.concatenate([~jnp.isnan(amount), amount == 0, amount < 0, size], -1)
            keep += [0 * last, jnp.where(paid, np.repeat(AMOUNT_FADES, SUMS), 1)]
            add += [last, jnp.concatenate([zero + 1, size, size**2] * len(AMOUNT_FADES), -1) * paid]
        return jnp.concatenate(keep, -1), jnp.concatenate(add, -1)

    def usual_amounts(
        self, notes: Notes
    ) -> tuple[Float[Array, "*batch fades"], Float[Array, "*batch fades"]]:
        """The mean and the deviation of the user's log amounts, drawn towards everyone's by one event."""
        count, total, squares = (notes[..., sum(self.sizes[:3]) + n :: SUMS] for n in range(SUMS))
        mean = total / (count + 1)
        return mean, jnp.sqrt(jnp.maximum(squares - total * mean + 1, 1) / (count + 1))

    def rate_factor(self, notes: Float[Array, " notes"]) -> Float[Array, ""] | float:
        return jnp.exp(self.factor(notes[: sum(self.sizes[:2])])) if self.factor else 1.0

    def __call__(self, notes: Notes) -> Float[Array, "*batch read"]:
        features, user_features, last, _ = jnp.split(notes, np.cumsum(self.sizes[:3]), -1)
        parts = [
            embed(places)
            for embed, places in ((self.of_events, features), (self.of_users, user_features))
            if embed is not None
        ]
        return jnp.concatenate([*parts, last, *(self.usual_amounts(notes) if self.scale else ())], -1)
