"""Scales that turn a column of numbers or text into places in a table of embeddings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float, Int

from tpp_jax.errors import InputError, warn
from tpp_jax.events.details import NO_NUMBER, codes_among

# Places in a feature's table.
UNKNOWN = 0  # the feature was not given, or is a text that training did not learn
MISSING = 1  # its cell was empty
FIRST_VALUE = 2  # the first knot, or the first text

KNOTS = 9  # quantiles of a column of numbers
FEWEST_OWNERS = 5  # users, or events, that a text needs for a place of its own
MOST_VALUES = 1000  # texts with places of their own
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
_MISSPELT = r"^[-+−(]?\p{Sc}?\p{Nd}[\p{Nd}\p{Zs},.'．]*[\p{Sc}%)-]?$"  # as in 1,5 or $1,200


@dataclass(frozen=True)
class Feature:
    """A text has the place of its value. A number lies between the places of the knots on either side.

    The knots are quantiles of the training split, so neither the unit nor a heavy tail matters. A number
    beyond the last takes its place, and a text that is not among the values counts as unknown.
    """

    name: str
    knots: tuple[float, ...] = ()
    values: tuple[str, ...] = ()
    relevance: float = 1.0  # a factor on its embeddings

    @property
    def size(self) -> int:
        return FIRST_VALUE + len(self.knots) + len(self.values)

    @classmethod
    def of(
        cls,
        name: str,
        column: Any,
        owner: Int[np.ndarray, " rows"],
        decimal: str,
        fewest: int = FEWEST_OWNERS,
    ) -> "Feature":
        """Fit a scale to a column. A text needs `fewest` owners for a place, so that ids are not learned."""
        texts, codes = _distinct(column)
        numbers, unread = _numbers(texts, decimal)
        if not unread.any() and not np.isnan(numbers).all():
            return cls(name, knots=_knots(numbers[codes]))
        for doubt in doubts_about_text(name, column, decimal):
            warn(doubt)
        distinct_pairs = np.unique(owner.astype(np.int64) * len(texts) + codes)  # of an owner and a text
        owner_counts = np.bincount(distinct_pairs % len(texts))
        owner_counts[np.asarray(texts.is_null())] = 0
        kept = min(np.count_nonzero(owner_counts >= fewest), MOST_VALUES)
        common = np.argsort(-owner_counts, kind="stable")[:kept]
        return cls(name, values=tuple(sorted(set(texts.take(common).to_pylist()))))

    def places(self, column: Any, decimal: str) -> Float[np.ndarray, " rows"]:
        texts, codes = _distinct(column)
        if not self.knots:
            value = self._value_numbers(texts)
            places = np.where(value < 0, UNKNOWN, FIRST_VALUE + value)
            return np.where(texts.is_null(), MISSING, places)[codes].astype(np.float32)
        numbers, unread = _numbers(texts, decimal)
        if unread.any():
            raise InputError(
                f"The column {self.name!r} held numbers in training, but now holds "
                f"{texts[int(unread.argmax())].as_py()[:40]!r}: correct it, or leave it empty."
            )
        places = FIRST_VALUE + np.interp(numbers, self.knots, np.arange(len(self.knots)))
        return np.where(np.isnan(numbers), MISSING, places)[codes].astype(np.float32)

    def _value_numbers(self, texts: pa.Array) -> Int[np.ndarray, " texts"]:
        """Each text's position among the values, or -1. Without an exact match, `Sale` counts as `sale`."""

        def plain(spelt: pa.Array) -> pa.Array:
            return pc.replace_substring_regex(pc.utf8_lower(spelt), r"[\s\p{Z}_]+", "")

        exact = codes_among(texts, self.values)
        alike = pc.index_in(plain(texts), plain(pa.array(self.values, pa.string()))).fill_null(-1)
        return np.where(exact < 0, alike, exact)

    def place_of(self, value: object) -> float:
        """The place of one Python value, which is read as it would be in a data frame."""
        is_missing = value is None or value != value  # only NaN differs from itself
        spelling = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        text = None if is_missing else spelling
        return float(self.places(pa.chunked_array([[text]], pa.string()), ".")[0])


def doubts_about_text(name: str, column: Any, decimal: str) -> list[str]:
    """A note on a column that is read as text, though it looks like one of numbers."""
    texts = pc.unique(column).drop_null()
    numbers, unread = _numbers(texts, decimal)
    misspelt = np.asarray(pc.match_substring_regex(texts, _MISSPELT))
    looks_numeric = misspelt[unread].all() or np.isfinite(numbers).sum() > unread.sum()
    if not (unread.any() and looks_numeric):
        return []
    return [
        f"The column {name!r} is read as text, since {texts[int(unread.argmax())].as_py()[:40]!r} is not a "
        "number. If it holds numbers, correct such values, or set data.decimal."
    ]


def _knots(numbers: Float[np.ndarray, " rows"]) -> tuple[float, ...]:
    numbers = numbers[~np.isnan(numbers)]
    distinct = np.unique(numbers)
    if len(distinct) <= KNOTS:
        return tuple(distinct.tolist())
    knots = np.unique(np.quantile(numbers, np.linspace(0, 1, KNOTS), method="nearest"))
    if len(knots) < KNOTS:
        # One value fills most rows, so the quartiles of the distinct values are added.
        knots = np.union1d(knots, np.quantile(distinct, [0.25, 0.5, 0.75], method="nearest"))
    return tuple(knots.tolist())


def _distinct(column: Any) -> tuple[pa.Array, Int[np.ndarray, " rows"]]:
    """The distinct texts of an Arrow column, and each row's position among them."""
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    texts = encoded.dictionary
    lower = pc.utf8_lower(texts)
    # Frames, files and spreadsheets each capitalise true and false in their own way.
    is_truth = pc.is_in(lower, pa.array(["true", "false"]))
    return pc.if_else(is_truth, lower, texts), encoded.indices.to_numpy()


def _numbers(texts: pa.Array, decimal: str) -> tuple[Float[np.ndarray, " texts"], np.ndarray]:
    """The number that each text spells, or NaN, and a mask of those that are neither numbers nor missing."""
    texts = pc.replace_substring(pc.utf8_lower(texts), decimal, ".").fill_null(NO_NUMBER[0])
    is_number = pc.match_substring_regex(texts, _NUMBER)
    numbers = pc.if_else(is_number, texts, "nan").cast(pa.float64()).to_numpy()
    return numbers, ~np.asarray(pc.or_(is_number, pc.is_in(texts, pa.array(NO_NUMBER))))
