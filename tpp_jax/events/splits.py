"""The rules by which validation and test sequences are held out from the training file.

Each rule takes the training file's sequences, and `shares`: the share of each split that is to be held out,
in the order in which they are taken from the end. It gives the split of each sequence.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.hashing import hash_texts

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(len(SPLITS))

Shares = dict[int, float]
PerSequence = Int[np.ndarray, " sequences"]


def shares_to_hold_out(config: DataConfig, file: PerSequence) -> Shares:
    """The shares of the splits that have no file of their own."""
    wanted = {TEST: config.test_share, VALIDATION: config.validation_share}
    return {split: share for split, share in wanted.items() if share and split not in file}


def by_user(
    user: PerSequence,
    is_scored: Bool[np.ndarray, " sequences"],  # whether it has an event to score
    user_ids: Sequence[str],
    seed: int,
    shares: Shares,
    file_name: str,
) -> PerSequence:
    """Hold out whole users, chosen by a hash of their id."""
    users, owner = np.unique(user, return_inverse=True)
    if len(users) <= len(shares):
        raise InputError(
            f"{file_name} has {len(users)} user(s), too few to split: {len(shares) + 1} are "
            "needed. Set data.split to time, or give data.validation_path and data.test_path."
        )

    def split_by(keys: UInt64[np.ndarray, " users"]) -> Int[np.ndarray, " users"]:
        rank = np.argsort(np.argsort(keys, kind="stable"))
        return _from_the_end(rank, len(keys), shares)

    keys = hash_texts((user_ids[user] for user in users), seed, "split")
    split = split_by(keys)
    # If few users have an event to score, chance may leave a split none. They are then shared out alone.
    has_scored = np.bincount(owner, is_scored) > 0
    if len(np.unique(split[has_scored])) <= len(shares) < has_scored.sum():
        split[has_scored] = split_by(keys[has_scored])
    return split[owner]


def by_window(
    origin: Float[np.ndarray, " sequences"],
    window: float,
    last_length: float,
    config: DataConfig,
    shares: Shares,
    file_name: str,
) -> PerSequence:
    """Hold out the last windows of a flat log. If the very last is short, it goes with the one before."""
    number = np.rint((origin - origin.min()) / window).astype(np.int64)
    last_is_whole = last_length > window * (1 - 1e-9)
    whole_windows = int(number.max() + 1 if last_is_whole else number.max())
    if whole_windows <= len(shares):
        raise InputError(
            f"{file_name} spans {whole_windows} whole window(s) of {config.window}, too few to "
            f"split by time: {len(shares) + 1} are needed. Use a shorter data.window."
        )
    return _from_the_end(np.minimum(number, whole_windows - 1), whole_windows, shares)


def by_last_sequences(user: PerSequence, shares: Shares, file_name: str) -> PerSequence:
    """Hold out each user's last ready-made sequences. Users with too few stay in training."""
    _, first, owner, counts = np.unique(user, return_index=True, return_inverse=True, return_counts=True)
    has_enough = counts[owner] > len(shares)
    if not has_enough.any():
        raise InputError(
            f"{file_name}: no user has the {len(shares) + 1} sequences that a split by time "
            "needs. Set data.split to users."
        )
    rank = np.arange(len(user)) - first[owner]
    return np.where(has_enough, _from_the_end(rank, counts[owner], shares), TRAIN)


def _from_the_end(
    rank: Int[np.ndarray, " n"], total: Int[np.ndarray, " n"] | int, shares: Shares
) -> Int[np.ndarray, " n"]:
    """The splits of things that are ranked 0, 1, ... among `total`. Every split gets at least one."""
    split = np.full(len(rank), TRAIN, np.int8)
    remaining = np.asarray(total)
    for position, (number, share) in enumerate(shares.items()):
        splits_to_come = len(shares) - position  # with the training split
        taken = np.clip(np.rint(share * total), 1, remaining - splits_to_come)
        split[(remaining - taken <= rank) & (rank < remaining)] = number
        remaining = remaining - taken
    return split
