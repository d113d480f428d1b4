"""Columns in the user's own terms, and checks on the arguments that several tables share."""

import difflib
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from tpp_jax.errors import InputError
from tpp_jax.events.config import names_in
from tpp_jax.events.vocabulary import Vocabulary


def text_column(names: Sequence[str], codes: Int[np.ndarray, " rows"]) -> pa.Array:
    """The names at these positions. Only those in use are converted, since there may be millions."""
    used, position = np.unique(codes, return_inverse=True)
    return pa.array([names[code] for code in used], pa.string()).take(position)


def interval_quantiles(interval: Any) -> tuple[float, float]:
    """The quantiles at the ends of a central interval."""
    if not (isinstance(interval, Real) and 0 < float(interval) < 1):
        raise InputError(f"`interval` is {interval!r}: give a share between 0 and 1, such as 0.9.")
    return (1 - float(interval)) / 2, (1 + float(interval)) / 2


def marks_named(vocabulary: Vocabulary, given: Any, argument: str) -> tuple[int, ...]:
    """The model's numbers for one label or several, which the run must know."""
    if not (labels := names_in(given)):
        raise InputError(f"`{argument}` is empty: name at least one mark.")
    for label in labels:
        if not vocabulary.known([label]):
            nearest = difflib.get_close_matches(label, vocabulary.labels[:-1], n=1, cutoff=0)[0]
            raise InputError(
                f"`{argument}` names {label!r}, which the run does not know. Did you mean {nearest!r}?"
            )
    return vocabulary.known(labels)
