"""The scales by which a model reads features, amounts and baskets. They are fitted to the training split."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.amount_scale import AmountScale
from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import AMOUNT, BASKET, FEATURE, USER_FEATURE, has
from tpp_jax.events.features import FEWEST_OWNERS, Feature
from tpp_jax.events.item_lists import ItemLists
from tpp_jax.events.relevance import Classes, by_frequency, by_quantile, relevance
from tpp_jax.events.segments import run_starts
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.slots import Details
from tpp_jax.events.vocabulary import Vocabulary

LOWEST_LEVEL = -5  # of the mean number of draws in a basket, as a power of 2
MOST_REMEMBERED = 256  # of a user's own products
EM_ROUNDS = 30  # of expectation-maximisation, for the shares of those levels


@dataclass(frozen=True)
class BasketSizes:
    """A basket holds the marks of a Poisson number of draws, whose mean is one of these levels."""

    levels: tuple[float, ...]
    shares: tuple[float, ...]
    num_marks: int
    remembered: int = MOST_REMEMBERED  # how many of a user's own products a state has room for

    @property
    def width(self) -> int:
        """The least power of two that holds the largest training basket. The top level is twice that."""
        return round(self.levels[-1] / 2)

    @classmethod
    def of(cls, sizes: Int[np.ndarray, " baskets"], num_marks: int) -> "BasketSizes":
        # The lowest level nearly always gives one mark. The highest lies past the largest basket, because
        # several draws can give the same mark.
        levels = 2.0 ** np.arange(LOWEST_LEVEL, np.log2(4 * sizes.max()))
        distinct, counts = np.unique(sizes, return_counts=True)
        # The chance of each size under each level, given that a basket is not empty, up to a factor.
        log_chances = distinct[:, None] * np.log(levels) - levels - np.log(-np.expm1(-levels))
        chances = np.exp(log_chances - log_chances.max(1, keepdims=True))
        shares = np.ones(len(levels))
        for _ in range(EM_ROUNDS):
            baskets_by_level = shares * (counts / (chances @ shares) @ chances)
            shares = (baskets_by_level + 0.1) / (len(sizes) + 0.1 * len(levels))
        return cls(tuple(levels.tolist()), tuple(shares.tolist()), num_marks)


@dataclass(frozen=True)
class Codebook:
    """The details that a model reads, each with its scale."""

    features: tuple[Feature, ...] = ()
    user_features: tuple[Feature, ...] = ()
    amount: AmountScale | None = None
    baskets: BasketSizes | None = None
    decimal: str = "."

    @classmethod
    def of(cls, data: EventData, vocabulary: Vocabulary, common: int) -> "Codebook | None":
        """None for data without details. Only the first `common` marks start from their own amounts."""
        sequences, config = data.sequences, data.config
        if sequences.details is None:
            return None
        decimal = config.decimal or "."
        index = data.indices("train")
        events = sequences.event_index(index)
        details = sequences.details.take(events)
        user = np.repeat(data.user[index], sequences.lengths(index))
        mark = vocabulary.columns(sequences.labels)[sequences.marks[events]]
        amounts = details[AMOUNT].to_numpy() if has(details, AMOUNT) else np.zeros(len(events))

        # With only a few users, a text gets a place if it recurs among events.
        owner = user if len(np.unique(user)) >= 10 * FEWEST_OWNERS else events
        mark_class = by_frequency(mark)
        is_first = run_starts(user)
        next_event = _classes_of_next_event(is_first, data.stamps[events], amounts, mark_class)

        def fit(kind: str, name: str, outcomes: list[Classes], counted: np.ndarray) -> Feature:
            feature = Feature.of(name, details[kind + name], owner, decimal)
            places = feature.places(details[kind + name], decimal)
            return replace(feature, relevance=relevance(places, outcomes, mark_class, counted))

        features = [fit(FEATURE, name, next_event, np.ones_like(is_first)) for name in config.features]
        # A user's events are not independent, so a feature of the user is judged on the first alone. It may
        # also bear on that event itself, and on how many the user has.
        event_counts = np.bincount(user)[user].astype(float)
        of_user = [*next_event, mark_class, by_quantile(amounts), by_quantile(event_counts)]
        user_features = [fit(USER_FEATURE, name, of_user, is_first) for name in config.user_features]

        amount = baskets = None
        if has(details, BASKET):
            event_of_item, label = sequences.items(events)
            baskets = BasketSizes.of(np.bincount(event_of_item), len(vocabulary))
            baskets = replace(baskets, remembered=_products_to_remember(user[event_of_item], label))
            mark = np.zeros_like(mark)  # a basket's amount does not depend on its marks
        if has(details, AMOUNT):
            amount = AmountScale.of(amounts, user, mark, config.amount)
            amount = replace(amount, of_marks=amount.of_marks[: 3 * common])
        return cls(tuple(features), tuple(user_features), amount, baskets, decimal)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Codebook":
        return cls(
            features=tuple(Feature(**hashable(feature)) for feature in stored["features"]),
            user_features=tuple(Feature(**hashable(feature)) for feature in stored["user_features"]),
            amount=AmountScale(**hashable(stored["amount"])) if stored["amount"] else None,
            baskets=BasketSizes(**hashable(stored["baskets"])) if stored["baskets"] else None,
            decimal=stored["decimal"],
        )

    def encode(
        self,
        sequences: Sequences,
        columns: Int[np.ndarray, " labels"],
        events: Int[np.ndarray, " events"],
        is_event: Bool[np.ndarray, " slots"],
    ) -> Details:
        """The details of some events, in the slots that hold them. What the sequences lack is unknown."""
        details = None if sequences.details is None else sequences.details.take(events)

        def places(kind: str, features: tuple[Feature, ...]) -> Float[np.ndarray, "slots features"] | None:
            found = np.zeros((len(is_event), len(features)), np.float32)
            for column, feature in zip(found.T, features, strict=True):
                if details is not None and has(details, kind + feature.name):
                    column[is_event] = feature.places(details[kind + feature.name], self.decimal)
            return found if features else None

        amount = items = None
        if self.amount:
            amount = np.full(len(is_event), np.nan)
            if details is not None and has(details, AMOUNT):
                amount[is_event] = details[AMOUNT].to_numpy()
        if self.baskets:
            event, label = sequences.items(events)
            shape = len(is_event), self.baskets.num_marks
            items = ItemLists.of(np.flatnonzero(is_event)[event], columns[label], shape, self.baskets.width)
        return Details(
            places(FEATURE, self.features), places(USER_FEATURE, self.user_features), amount, items=items
        )


def _products_to_remember(user: Int[np.ndarray, " items"], product: Int[np.ndarray, " items"]) -> int:
    """How many products a state keeps: the power of two nearest to what nearly every user needs."""
    products = int(product.max()) + 1
    distinct_pairs = np.unique(user.astype(int) * products + product)
    _, products_per_user = np.unique(distinct_pairs // products, return_counts=True)
    # Users go on trying new products after training, so allow for half as many again.
    wanted = 1.5 * np.quantile(products_per_user, 0.95)
    return int(np.clip(2 ** np.round(np.log2(wanted)), 32, MOST_REMEMBERED))


def _classes_of_next_event(
    is_first: Bool[np.ndarray, " events"],
    stamps: Float[np.ndarray, " events"],
    amounts: Float[np.ndarray, " events"],
    mark_class: Classes,
) -> list[Classes]:
    """The gap, the amount and the mark of the user's next event. Having none is a class of its own."""
    is_last = np.roll(is_first, -1)
    return [
        by_quantile(np.where(is_last, np.nan, np.diff(stamps, append=0))),
        by_quantile(np.where(is_last, np.nan, np.roll(amounts, -1))),
        np.where(is_last, mark_class.max() + 1, np.roll(mark_class, -1)),
    ]


def hashable(fields: dict[str, Any]) -> dict[str, Any]:
    """Fields read from JSON, with their lists turned into tuples, as a frozen dataclass needs them."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
