"""Random numbers that depend on what a thing is, and not on where it stands in the file."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from jaxtyping import Float, Int, UInt64


def hash_texts(texts: Iterable[str], seed: int, purpose: str) -> UInt64[np.ndarray, " texts"]:
    """A key for each text. Keys for different seeds or purposes are independent."""
    digests = (blake2b(f"{purpose} {seed} {text}".encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def combined(*keys: UInt64[np.ndarray, "..."] | Int[np.ndarray, "..."] | int) -> UInt64[np.ndarray, "..."]:
    """One key for each combination of keys or counters, by SplitMix64's mixing function. They broadcast."""
    state = np.zeros(np.broadcast_shapes(*map(np.shape, keys)), np.uint64)
    for key in keys:
        state += np.asarray(key, np.uint64)
        state += np.uint64(0x9E3779B97F4A7C15)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(multiplier)
    return state


def uniform(*keys: UInt64[np.ndarray, "..."] | Int[np.ndarray, "..."] | int) -> Float[np.ndarray, "..."]:
    """A number in (0, 1) for each combination of keys."""
    # The top 52 bits fit a float64 exactly, and the half keeps the result off 0 and 1.
    return ((combined(*keys) >> np.uint64(12)) + 0.5) / 2.0**52
