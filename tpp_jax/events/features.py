"""Scales that turn a column of numbers or text into places in a table of embeddings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float, Int

from tpp_jax.errors import InputError, warn
from tpp_jax.events.details import NO_NUMBER, codes_among

UNKNOWN, MISSING, FIRST_VALUE = 0, 1, 2  # places
KNOTS = 9
FEWEST_OWNERS, MOST_VALUES = 5, 1000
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
    relevance: float = 1.0  # scales its vectors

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
        """A text has a place of its own only if it comes with several owners, so that ids are not learned."""
        texts, codes = _distinct(column)
        numbers, unread = _numbers(texts, decimal)
        if not unread.any() and not np.isnan(numbers).all():
            seen = numbers[codes][~np.isnan(numbers[codes])]
            distinct = np.unique(seen)
            quantiles = np.quantile(seen, np.linspace(0, 1, KNOTS), method="nearest")
            if len(distinct) > KNOTS and len(np.unique(quantiles)) < KNOTS:  # one value fills most rows
                quantiles = np.append(quantiles, np.quantile(distinct, [0.25, 0.5, 0.75], method="nearest"))
            return cls(
                name, knots=tuple(np.unique(distinct if len(distinct) <= KNOTS else quantiles).tolist())
            )
        for doubt in doubts_about_text(name, column, decimal):
            warn(doubt)
        owners = np.bincount(np.unique(owner.astype(np.int64) * len(texts) + codes) % len(texts))
        owners *= texts.is_valid().to_numpy(zero_copy_only=False)
        common = np.argsort(-owners, kind="stable")[: min(np.count_nonzero(owners >= fewest), MOST_VALUES)]
        return cls(name, values=tuple(sorted(set(texts.take(common).to_pylist()))))

    def places(self, column: Any, decimal: str) -> Float[np.ndarray, " rows"]:
        texts, codes = _distinct(column)
        if not self.knots:
            value = codes_among(texts, self.values)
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

    def place_of(self, value: object) -> float:
        """Of one value, read as that of a frame is."""
        text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        text = None if value is None or value != value else text  # type: ignore[assignment]
        return float(self.places(pa.chunked_array([[text]], pa.string()), ".")[0])


def doubts_about_text(name: str, column: Any, decimal: str) -> list[str]:
    """A note on a column that is read as text, though it looks like one of numbers."""
    texts = pc.unique(column).drop_null()
    numbers, unread = _numbers(texts, decimal)
    misspelt = np.asarray(pc.match_substring_regex(texts, _MISSPELT))
    if not unread.any() or not (misspelt[unread].all() or np.isfinite(numbers).sum() > unread.sum()):
        return []
    return [
        f"The column {name!r} is read as text, since {texts[int(unread.argmax())].as_py()[:40]!r} is not a "
        "number. If it holds numbers, correct such values, or set data.decimal."
    ]


def _distinct(column: Any) -> tuple[pa.Array, Int[np.ndarray, " rows"]]:
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    texts, lower = encoded.dictionary, pc.utf8_lower(encoded.dictionary)
    # Frames, files and spreadsheets each spell these in their own way.
    is_truth = pc.is_in(lower, pa.array(["true", "false"]))
    return pc.if_else(is_truth, lower, texts), encoded.indices.to_numpy()


def _numbers(texts: pa.Array, decimal: str) -> tuple[Float[np.ndarray, " texts"], np.ndarray]:
    """NaN where there is no number, and which of those are not simply missing."""
    texts = pc.replace_substring(pc.utf8_lower(texts), decimal, ".").fill_null(NO_NUMBER[0])
    is_number = pc.match_substring_regex(texts, _NUMBER)
    numbers = pc.if_else(is_number, texts, "nan").cast(pa.float64()).to_numpy()
    return numbers, ~np.asarray(pc.or_(is_number, pc.is_in(texts, pa.array(NO_NUMBER))))
