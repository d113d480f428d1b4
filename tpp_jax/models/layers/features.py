"""Embedding features, each of which is a place on its scale."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.events.features import FIRST_VALUE, MISSING, Feature
from tpp_jax.models.calendar import Dates
from tpp_jax.process.base import exact_dot

LARGEST_GAIN = 10.0  # multiplies the parameters of a `FeatureFactor`, so that they learn faster
FEW_PLACES = 6  # a feature with more places than this gets less gain
_MONDAY = 4  # a Monday, in days since 1970


class FeatureEmbedding(nnx.Module):
    """The sum of a vector for each feature. A number between two knots mixes their vectors."""

    def __init__(self, features: tuple[Feature, ...], size: int, rngs: nnx.Rngs, scale: float = 0.0) -> None:
        self.offsets = tuple(np.cumsum([0, *(feature.size for feature in features)])[:-1].tolist())
        self.relevance = tuple(feature.relevance for feature in features)

        # One draw serves all features. With hundreds, a draw for each would take minutes to compile.
        starts_vector = np.concatenate([_starts_vector(feature) for feature in features])
        noise = jax.random.normal(rngs.params(), (max(starts_vector.sum(), 1), size))
        factors = np.concatenate([_starting_factors(feature) for feature in features])
        table = noise[np.cumsum(starts_vector) - 1] * factors[:, None]
        self.table = nnx.Param(scale / np.sqrt(len(features)) * table)

    def __call__(self, places: Float[Array, "*batch features"]) -> Float[Array, "*batch size"]:
        return (self.each(places) * np.array(self.relevance)[:, None]).sum(-2)

    def each(self, places: Float[Array, "*batch features"]) -> Float[Array, "*batch features size"]:
        low = jnp.floor(places)
        row = low.astype(jnp.int32) + np.array(self.offsets)
        share = (places - low)[..., None]
        table = self.table[...]
        return (1 - share) * table[row] + share * table[jnp.minimum(row + 1, len(table) - 1)]


def _starts_vector(feature: Feature) -> Bool[np.ndarray, " places"]:
    """The places that get a new random vector. Each text does, whereas the knots of a number share one."""
    place = np.arange(feature.size)
    return place == FIRST_VALUE if feature.knots else place >= FIRST_VALUE


def _starting_factors(feature: Feature) -> Float[np.ndarray, " places"]:
    """What multiplies each place's vector. A number starts as a straight line through its quantiles."""
    count = feature.size - FIRST_VALUE
    factors = np.linspace(-1.5, 1.5, count) if feature.knots else np.ones(count) / np.sqrt(max(count / 8, 1))
    return np.pad(factors, (FIRST_VALUE, 0))


class FeatureFactor(nnx.Module):
    """The log of a factor that each feature puts straight on the rate.

    On a small log, training stops before a network has learned even a plain effect, so this learns quickly.
    It is slower for a feature of many values with few events each, and for one that shows no effect.
    """

    def __init__(self, features: tuple[Feature, ...], rngs: nnx.Rngs) -> None:
        self.effects = FeatureEmbedding(features, 1, rngs)
        self.gains = tuple(
            LARGEST_GAIN * min(1, FEW_PLACES / feature.size) ** 2 * feature.relevance**0.5
            for feature in features
        )

    def __call__(self, places: Float[Array, "*batch features"]) -> Float[Array, "*batch"]:
        return exact_dot(self.effects.each(places)[..., 0], np.array(self.gains))


def monday_before(day: int) -> int:
    """The last Monday before a day, both in days since 1970."""
    return day - 1 - (day - 1 - _MONDAY) % 7


class DateEmbedding(nnx.Module):
    """What `embed` makes of each local day. It is zero on a day without values, and outside the calendar."""

    def __init__(self, dates: Dates, embed: FeatureEmbedding | FeatureFactor) -> None:
        self.dates, self.features = dates, embed
        self.monday = monday_before(dates.first)  # the day of the first row

    def rows(self) -> Float[Array, "days ..."]:
        padding = [(self.dates.first - self.monday, 1), (0, 0)]
        vectors = self.features(
            jnp.asarray(np.pad(np.transpose(self.dates.places), padding, constant_values=MISSING))
        )
        return vectors - vectors[0]

    def __call__(self, day: Int[Array, "..."]) -> Float[Array, "..."]:
        rows = self.rows()
        return rows[jnp.clip(day - self.monday, 0, len(rows) - 1)]
