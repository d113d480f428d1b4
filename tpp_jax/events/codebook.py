"""Which details a model reads, and the scales, learned from the training split, by which it reads them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import AMOUNT, BASKET, FEATURE, USER_FEATURE, has
from tpp_jax.events.features import FEWEST_OWNERS, Feature
from tpp_jax.events.relevance import by_frequency, by_quantile, relevance
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.slots import Details
from tpp_jax.events.ties import run_starts
from tpp_jax.events.vocabulary import Vocabulary

POSITIVE_PARTS, NEGATIVE_PARTS = 6, 2  # of the mixture over amounts
LOWEST_LEVEL = -5  # as a power of 2


@dataclass(frozen=True)
class AmountScale:
    """The logarithms of the sizes of the training amounts, and where the parts of their mixture start."""

    centre: float
    spread: float
    largest: float
    shares: tuple[float, ...]  # of zero, the positive parts and the negative ones
    means: tuple[float, ...]  # of each part but zero, for a mark without a shift
    # For each mark in turn: its shift of the logarithm, and of the log odds of zero and of a refund.
    of_marks: tuple[float, ...]

    @classmethod
    def of(
        cls, amounts: Float[np.ndarray, " events"], mark: Int[np.ndarray, " events"], name: str | None
    ) -> "AmountScale":
        amounts, mark = amounts[~np.isnan(amounts)], mark[~np.isnan(amounts)]
        if not amounts.any():
            raise InputError(
                f"The amounts in {name!r} are all missing or zero in training: check data.amount."
            )
        logs = np.log(np.abs(amounts) + (amounts == 0))
        centre, spread = float(logs[amounts != 0].mean()), max(float(logs[amounts != 0].std()), 0.1)
        shifts = np.bincount(mark, (logs - centre) * (amounts != 0)) / (np.bincount(mark, amounts != 0) + 2)

        # What was never seen keeps a chance so small that it moves no forecast.
        kinds = np.column_stack([amounts == 0, amounts > 0, amounts < 0])
        overall = np.maximum(kinds.mean(0), 1e-3 / len(amounts))
        odds = np.log(np.column_stack([np.bincount(mark, kind) for kind in kinds.T]) / overall + 5)
        of_marks = np.column_stack([shifts / spread, odds[:, 0] - odds[:, 1], odds[:, 2] - odds[:, 1]])

        means = []
        for kind, parts in ((kinds[:, 1], POSITIVE_PARTS), (kinds[:, 2], NEGATIVE_PARTS)):
            rest = (logs - shifts[mark])[kind if kind.any() else amounts != 0]
            means += np.quantile(rest, (np.arange(parts) + 0.5) / parts).tolist()
        counts = [1, POSITIVE_PARTS, NEGATIVE_PARTS]
        stored = np.repeat(overall / counts, counts), np.array(means), of_marks.ravel().round(4)
        return cls(centre, spread, float(logs[amounts != 0].max()), *(tuple(v.tolist()) for v in stored))


@dataclass(frozen=True)
class BasketSizes:
    """A basket holds the marks of a Poisson number of draws, whose mean is one of these levels."""

    levels: tuple[float, ...]
    shares: tuple[float, ...]
    num_marks: int

    @classmethod
    def of(cls, sizes: Int[np.ndarray, " baskets"], num_marks: int) -> "BasketSizes":
        # The first level nearly always gives one mark. Draws repeat, so the last lies past the largest size.
        levels = 2.0 ** np.arange(LOWEST_LEVEL, np.log2(4 * sizes.max()))
        distinct, counts = np.unique(sizes, return_counts=True)
        log_chances = distinct[:, None] * np.log(levels) - levels - np.log(-np.expm1(-levels))
        chances, shares = np.exp(log_chances - log_chances.max(1, keepdims=True)), np.ones(len(levels))
        for _ in range(30):  # of expectation-maximisation
            shares = (shares * (counts / (chances @ shares) @ chances) + 0.1) / (
                len(sizes) + 0.1 * len(levels)
            )
        return cls(tuple(levels.tolist()), tuple(shares.tolist()), num_marks)


@dataclass(frozen=True)
class Codebook:
    features: tuple[Feature, ...] = ()
    user_features: tuple[Feature, ...] = ()
    amount: AmountScale | None = None
    baskets: BasketSizes | None = None
    decimal: str = "."

    @classmethod
    def of(cls, data: EventData, vocabulary: Vocabulary, common: int) -> "Codebook | None":
        """None for data without details. Only the first `common` marks start from their own amounts."""
        if data.sequences.details is None:
            return None
        config, index = data.config, data.indices("train")
        events = data.sequences.event_index(index)
        details, user = (
            data.sequences.details.take(events),
            np.repeat(data.user[index], data.sequences.lengths(index)),
        )
        # With only a few users, a value has to recur among events.
        owner = user if len(np.unique(user)) >= 10 * FEWEST_OWNERS else events
        mark = vocabulary.columns(data.sequences.labels)[data.sequences.marks[events]]
        paid = details[AMOUNT].to_numpy() if has(details, AMOUNT) else np.zeros(len(events))
        first, own = run_starts(user), by_frequency(mark)
        last, counts = np.roll(first, -1), np.bincount(user)[user]
        gap = np.diff(data.stamps[events], append=0)
        following = [by_quantile(np.where(last, np.nan, values)) for values in (gap, np.roll(paid, -1))]
        following.append(np.where(last, own.max() + 1, np.roll(own, -1)))

        def scaled(kind: str, name: str) -> Feature:
            feature = Feature.of(name, details[kind + name], owner, config.decimal)
            places = feature.places(details[kind + name], config.decimal)
            # A user's events are not independent, so their own features are judged on one.
            outcomes = (
                following if kind == FEATURE else [*following, own, *map(by_quantile, (paid, 1.0 * counts))]
            )
            return replace(feature, relevance=relevance(places, outcomes, own, first | (kind == FEATURE)))

        features = tuple(scaled(FEATURE, name) for name in config.features)
        user_features = tuple(scaled(USER_FEATURE, name) for name in config.user_features)
        mark = mark * (not has(details, BASKET))  # a basket's amount does not depend on its marks
        amount = AmountScale.of(paid, mark, config.amount) if has(details, AMOUNT) else None
        amount = amount and replace(amount, of_marks=amount.of_marks[: 3 * common])
        sizes = (
            BasketSizes.of(np.bincount(data.sequences.items(events)[0]), len(vocabulary))
            if has(details, BASKET)
            else None
        )
        return cls(features, user_features, amount, sizes, config.decimal)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Codebook":
        features, user_features = (
            tuple(Feature(**hashable(feature)) for feature in stored[key])
            for key in ("features", "user_features")
        )
        amount = stored["amount"] and AmountScale(**hashable(stored["amount"]))
        baskets = stored["baskets"] and BasketSizes(**hashable(stored["baskets"]))
        return cls(features, user_features, amount, baskets, stored["decimal"])

    def encode(
        self,
        sequences: Sequences,
        columns: Int[np.ndarray, " labels"],
        events: Int[np.ndarray, " events"],
        is_event: Bool[np.ndarray, " slots"],
    ) -> Details:
        """The details of some events, in the slots that hold them. What the sequences lack is unknown."""
        from scipy.sparse import csr_array

        details = None if sequences.details is None else sequences.details.take(events)

        def places(kind: str, features: tuple[Feature, ...]) -> Float[np.ndarray, "slots features"] | None:
            found = np.zeros((len(is_event), len(features)), np.float32)
            for column, feature in zip(found.T, features, strict=True):
                if details is not None and has(details, kind + feature.name):
                    column[is_event] = feature.places(details[kind + feature.name], self.decimal)
            return found if features else None

        amount = basket = None
        if self.amount:
            amount = np.full(len(is_event), np.nan)
            amount[is_event] = (
                details[AMOUNT].to_numpy() if details is not None and has(details, AMOUNT) else np.nan
            )
        if self.baskets:
            event, label = sequences.items(events)
            cells = np.flatnonzero(is_event)[event], columns[label]
            basket = csr_array((np.ones(len(event), bool), cells), (len(is_event), self.baskets.num_marks))
        return Details(
            places(FEATURE, self.features), places(USER_FEATURE, self.user_features), amount, basket
        )


def hashable(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a frozen dataclass, from JSON."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
