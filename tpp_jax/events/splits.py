"""Holding out validation and test data from the training file."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Int

from tpp_jax.errors import InputError
from tpp_jax.events.hashing import hash_texts

if TYPE_CHECKING:
    from tpp_jax.events.dataset import EventData
else:
    EventData = Any  # It imports this module.

SPLITS = ("train", "validation", "test")


def split_sequences(data: EventData) -> Int[np.ndarray, " sequences"]:
    """The split of each sequence: its file's, or else one carved from the training file."""
    config, name = data.config, data.report.files[0]
    split = np.array(data.file, np.int8)
    # In the order in which they are taken from the end.
    shares = {
        s: share
        for s, share in ((2, config.test_share), (1, config.validation_share))
        if share and s not in split
    }
    scored = np.diff(data.sequences.offsets) > data.sequences.given
    if shares:
        pool = np.flatnonzero(split == 0)
        if config.split == "users" and (data.kind != "log" or config.user is not None):
            split[pool] = _by_user(data, pool, shares, scored[pool])
        elif data.kind == "log":
            split[pool] = _by_window(data, pool, shares)
        else:
            split[pool] = _by_last_sequences(data, pool, shares)
    conditioned = data.kind == "log" and data.sequences.given.any()
    unscored = " A user's first event is scored only if data.entry is start or window." * bool(conditioned)
    for number, label in enumerate(SPLITS):
        if not scored[split == number].any() and (number < 2 or config.test_share or 2 in split):
            raise InputError(
                f"{name}: the {label} split has no events to score. Give more data, or change "
                "data.split, data.validation_share or data.test_share." + unscored
            )
    return split


def _from_the_end(
    rank: Int[np.ndarray, " n"], total: Int[np.ndarray, " n"] | int, shares: dict[int, float]
) -> Int[np.ndarray, " n"]:
    """The splits of things ranked 0, 1, ... of `total`. Every split gets at least one."""
    split, left = np.zeros(len(rank), np.int8), np.asarray(total)
    for position, (number, share) in enumerate(shares.items()):
        taken = np.clip(np.rint(share * total), 1, left - (len(shares) - position))
        split[(left - taken <= rank) & (rank < left)] = number
        left = left - taken
    return split


def _by_user(
    data: EventData, pool: Int[np.ndarray, " n"], shares: dict[int, float], scored: Bool[np.ndarray, " n"]
) -> Int[np.ndarray, " n"]:
    users, member = np.unique(data.user[pool], return_inverse=True)
    if len(users) <= len(shares):
        raise InputError(
            f"{data.report.files[0]} has {len(users)} user(s), too few to split: {len(shares) + 1} are "
            "needed. Set data.split to time, or give data.validation_path and data.test_path."
        )
    keys = hash_texts((data.user_ids[user] for user in users), data.config.seed, "split")

    def carved(keys: np.ndarray) -> Int[np.ndarray, " users"]:
        return _from_the_end(np.argsort(np.argsort(keys, kind="stable")), len(keys), shares)

    split, counts = carved(keys), np.bincount(member, scored) > 0
    if len(np.unique(split[counts])) <= len(shares) < counts.sum():
        split[counts] = carved(
            keys[counts]
        )  # so few users have an event to score that chance left a split none
    return split[member]


def _by_window(
    data: EventData, pool: Int[np.ndarray, " n"], shares: dict[int, float]
) -> Int[np.ndarray, " n"]:
    origin = data.origin[pool]
    window = np.rint((origin - origin.min()) / data.window).astype(np.int64)
    # A window that starts at its user's entry is shorter than the others there.
    length = data.sequences.durations(pool[window == window.max()]).max()
    whole = int(window.max()) + int(length > data.window * (1 - 1e-9))
    if whole <= len(shares):
        raise InputError(
            f"{data.report.files[0]} spans {whole} whole window(s) of {data.config.window}, too few to "
            f"split by time: {len(shares) + 1} are needed. Use a shorter data.window."
        )
    # A last, shorter window goes with the one before it.
    return _from_the_end(np.minimum(window, whole - 1), whole, shares)


def _by_last_sequences(
    data: EventData, pool: Int[np.ndarray, " n"], shares: dict[int, float]
) -> Int[np.ndarray, " n"]:
    _, firsts, member, counts = np.unique(
        data.user[pool], return_index=True, return_inverse=True, return_counts=True
    )
    enough = counts[member] > len(shares)
    if not enough.any():
        raise InputError(
            f"{data.report.files[0]}: no user has the {len(shares) + 1} sequences that a split by time "
            "needs. Set data.split to users."
        )
    return _from_the_end(np.arange(len(pool)) - firsts[member], counts[member], shares) * enough
