"""Groups of windows that share a pack.

A user's consecutive windows refer to each other, so within one pack each is encoded once for all of them.
The windows that a group scores are its targets. Their references from outside the group join it unscored.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from tpp_jax.events.batching.packing import Sizes
from tpp_jax.events.batching.pieces import Index, Pieces
from tpp_jax.events.batching.references import reference_ranges, reference_table
from tpp_jax.events.dataset import EventData
from tpp_jax.events.segments import ranges

PLANNED_AT_ONCE = 2**16  # targets; this bounds the memory of planning a pass


class Members(NamedTuple):
    """The pieces in some groups, sorted by group and then longest first."""

    bounds: Int[np.ndarray, " groups+1"]
    pieces: Pieces
    sequence: Int[np.ndarray, " members"]  # that each piece was cut from
    is_target: Bool[np.ndarray, " members"]
    references: Int[np.ndarray, "members width"]  # as positions within the group, padded in front with -1

    def sizes(self) -> Sizes:
        return Sizes.of(self.pieces.slots, self.bounds)


@dataclass
class Groups:
    """The sequences at `index`, cut into pieces and grouped. Pieces are numbered through all of the data."""

    data: EventData
    index: Index
    personalised: bool  # whether pieces have references; if not, each is a group of its own
    max_length: int  # the most events that a piece scores
    most_targets: int  # in one group
    empty_tails: bool  # whether a tail of no length gets a slot

    def __post_init__(self) -> None:
        data, index = self.data, self.index
        piece_counts = np.maximum(1, -(-np.diff(data.sequences.offsets) // self.max_length))
        self.first_piece = np.append(0, np.cumsum(piece_counts))  # of each sequence
        self.targets = ranges(self.first_piece[index], piece_counts[index])

        opens_group = np.ones(len(self.targets), bool)
        self.width = 1  # of a table of references
        if self.personalised:
            user = np.repeat(data.user[index], piece_counts[index])
            opens_group[1:] = (np.diff(user) != 0) | (np.diff(self.targets) != 1)
            rank_in_user = np.arange(len(user)) - np.searchsorted(user, user)
            opens_group |= rank_in_user % self.most_targets == 0
            most_pieces = np.bincount(data.user, piece_counts).max()
            self.width = int(np.clip(most_pieces - 1, 1, data.config.max_references))
        self.bounds = np.append(np.flatnonzero(opens_group), len(opens_group))  # among the targets

    def in_parts(self, rng: np.random.Generator | None = None) -> list[Index]:
        """Every group once, in parts that need little memory, and shuffled if `rng` is given."""
        count = len(self.bounds) - 1
        order = np.arange(count) if rng is None else rng.permutation(count)
        return np.array_split(order, min(count, -(-len(self.targets) // PLANNED_AT_ONCE)))

    def sizes(self) -> Sizes:
        parts = [self.members(groups).sizes() for groups in self.in_parts()]
        return Sizes(*map(np.concatenate, zip(*parts, strict=True)))

    def members(self, groups: Index) -> Members:
        target_counts = self.bounds[groups + 1] - self.bounds[groups]
        targets = self.targets[ranges(self.bounds[groups], target_counts)]
        table = self._references(targets)

        # A piece may be a reference in several groups, so a member's key combines its group and its piece.
        all_pieces = self.first_piece[-1]
        group_key = np.repeat(np.arange(len(groups)), target_counts) * all_pieces
        target_keys = group_key + targets
        reference_keys = (group_key[:, None] + table)[table >= 0]
        keys, member = np.unique(np.concatenate([target_keys, reference_keys]), return_inverse=True)
        target_members, reference_members = np.split(member, [len(targets)])
        group, piece = np.divmod(keys, all_pieces)

        is_target = np.zeros(len(keys), bool)
        is_target[target_members] = True
        sequence = self._sequence_of(piece)
        part = piece - self.first_piece[sequence]
        pieces = Pieces.cut(self.data.sequences, sequence, part, self.max_length)
        pieces = pieces._replace(given=np.where(is_target, pieces.given, pieces.slots))
        if not self.empty_tails:
            pieces = pieces.without_empty_tails()

        order = np.lexsort((-pieces.slots, group))
        bounds = np.searchsorted(group, np.arange(len(groups) + 1))
        place_in_group = np.argsort(order) - bounds[group]
        references = np.full((len(keys), self.width), -1, np.int32)
        row, column = np.nonzero(table >= 0)
        references[target_members[row], column - table.shape[1]] = place_in_group[reference_members]
        return Members(bounds, pieces.take(order), sequence[order], is_target[order], references[order])

    def _sequence_of(self, piece: Index) -> Index:
        return np.searchsorted(self.first_piece, piece, side="right") - 1

    def _references(self, piece: Index) -> Int[np.ndarray, "chosen width"]:
        """The nearest pieces among the references of each piece's sequence. Earlier ones are preferred."""
        if not self.personalised:
            return np.full((len(piece), 1), -1)
        sequence = self._sequence_of(piece)
        own_low = self.first_piece[sequence]
        own_high = self.first_piece[sequence + 1]
        low_sequence, high_sequence = reference_ranges(self.data, sequence)
        low = np.maximum(self.first_piece[low_sequence], own_low - self.width)
        places_left = self.width - (own_low - low)
        high = np.minimum(self.first_piece[high_sequence], own_high + places_left)
        return reference_table(low, own_low, own_high, high)
