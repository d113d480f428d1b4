"""Columns in the user's own terms, and checks on the arguments that several tables share."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from tpp_jax.errors import InputError


def text(names: Sequence[str], codes: Int[np.ndarray, " rows"]) -> pa.Array:
    used, position = np.unique(codes, return_inverse=True)
    return pa.array([names[code] for code in used], pa.string()).take(position)


def interval_ends(interval: Any) -> tuple[float, float]:
    """The quantiles at the ends of a central interval."""
    if not (isinstance(interval, Real) and 0 < float(interval) < 1):
        raise InputError(f"`interval` is {interval!r}: give a share between 0 and 1, such as 0.9.")
    return (1 - float(interval)) / 2, (1 + float(interval)) / 2
