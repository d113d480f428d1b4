"""The rules by which validation and test sequences are held out from the training file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int, UInt64

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.hashing import hash_texts
from tpp_jax.events.segments import rank_in_run, run_starts

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(len(SPLITS))

PerSequence = Int[np.ndarray, " sequences"]


@dataclass(frozen=True)
class HoldOut:
    """Each rule takes the training file's sequences, and gives the split of each."""

    shares: dict[int, float]  # of each split to hold out, in the order in which they are taken from the end
    config: DataConfig
    file_name: str

    def by_user(
        self, user: PerSequence, is_scored: Bool[np.ndarray, " sequences"], user_ids: Sequence[str]
    ) -> PerSequence:
        """Hold out whole users, by a hash of their id. `is_scored` marks sequences with an event to score."""
        users, owner = np.unique(user, return_inverse=True)
        if len(users) <= len(self.shares):
            raise InputError(
                f"{self.file_name} has {len(users)} user(s), too few to split: {len(self.shares) + 1} are "
                "needed. Set data.split to time, or give data.validation_path and data.test_path."
            )

        def split_by(keys: UInt64[np.ndarray, " users"]) -> Int[np.ndarray, " users"]:
            rank = np.argsort(np.argsort(keys, kind="stable"))
            return self._from_the_end(rank, len(keys))

        keys = hash_texts((user_ids[user] for user in users), self.config.seed, "split")
        split = split_by(keys)
        # If few users have an event to score, chance may leave a split none. They are then shared out alone.
        has_scored = np.bincount(owner, is_scored) > 0
        if len(np.unique(split[has_scored])) <= len(self.shares) < has_scored.sum():
            split[has_scored] = split_by(keys[has_scored])
        return split[owner]

    def by_window(self, number: PerSequence, last_is_whole: bool) -> PerSequence:
        """Hold out the last windows of a flat log. If the very last is short, it goes with the one before."""
        whole_windows = int(number.max() + 1 if last_is_whole else number.max())
        if whole_windows <= len(self.shares):
            raise InputError(
                f"{self.file_name} spans {whole_windows} whole window(s) of {self.config.window}, too few to "
                f"split by time: {len(self.shares) + 1} are needed. Use a shorter data.window."
            )
        return self._from_the_end(np.minimum(number, whole_windows - 1), whole_windows)

    def by_last_sequences(self, user: PerSequence) -> PerSequence:
        """Hold out each user's last ready-made sequences. Users with too few stay in training."""
        count = np.bincount(user)[user]
        has_enough = count > len(self.shares)
        if not has_enough.any():
            raise InputError(
                f"{self.file_name}: no user has the {len(self.shares) + 1} sequences that a split by time "
                "needs. Set data.split to users."
            )
        return np.where(has_enough, self._from_the_end(rank_in_run(run_starts(user)), count), TRAIN)

    def _from_the_end(self, rank: Int[np.ndarray, " n"], total: PerSequence | int) -> Int[np.ndarray, " n"]:
        """The splits of things that are ranked 0, 1, ... among `total`. Every split gets at least one."""
        split = np.full(len(rank), TRAIN, np.int8)
        remaining = np.asarray(total)
        for position, (number, share) in enumerate(self.shares.items()):
            splits_to_come = len(self.shares) - position  # with the training split
            taken = np.clip(np.rint(share * total), 1, remaining - splits_to_come)
            split[(remaining - taken <= rank) & (rank < remaining)] = number
            remaining = remaining - taken
        return split
