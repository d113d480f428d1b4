"""The states of many streams between one batch of events and the next."""

import itertools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.batching.streams import Streams
from tpp_jax.events.dataset import EventData
from tpp_jax.inference.batching import states_held
from tpp_jax.inference.progress import progress
from tpp_jax.inference.tracking import fresh_states
from tpp_jax.inference.trained import Trained
from tpp_jax.inference.walking import Walker
from tpp_jax.process.base import State, take

Users = Int[np.ndarray, " users"]

MOST_DENSE = 2**16  # numbers in an array with a column for each mark


@dataclass(frozen=True, eq=False)
class StoredStates:
    """A state for each user, as a matrix for each of its arrays.

    Unless the users are few, an array with a column for each mark is sparse, so that a row holds only the
    marks that its user has had. A few users would pay more for SciPy than for the zeros.
    """

    made: Float[np.ndarray, " users"]  # when, on the log's clock; NaN for a state that has read nothing
    matrices: list[Any]

    @classmethod
    def of(cls, run: Trained, states: State, made: Float[np.ndarray, " users"]) -> "StoredStates":
        return cls(made, [_matrix(run, leaf, len(made)) for leaf in jax.tree.leaves(states)])

    @classmethod
    def fresh(cls, run: Trained, count: int) -> "StoredStates":
        ones = (_matrix(run, leaf, count) for leaf in jax.tree.leaves(fresh_states(run, 1)))
        matrices = [
            np.broadcast_to(m, (count, m.shape[1])) if isinstance(m, np.ndarray) else m[np.zeros(count, int)]
            for m in ones
        ]
        return cls(np.full(count, np.nan), matrices)

    def take(self, users: Users) -> "StoredStates":
        if self._are_all(users):
            return self
        return StoredStates(self.made[users], [matrix[users] for matrix in self.matrices])

    def _are_all(self, users: Users) -> bool:
        return np.array_equal(users, np.arange(len(self.made)))

    def replaced(self, users: Users, parts: "list[StoredStates]") -> "StoredStates":
        """With the rows of the parts, in turn, in place of those of these users."""
        if len(parts) == 1 and self._are_all(users):
            return parts[0]
        source, ends = np.arange(len(self.made)), np.cumsum([len(part.made) for part in parts])
        source[users] = len(source) + np.arange(len(users))

        def merged(old: Any, *blocks: Any) -> Any:
            if not isinstance(old, np.ndarray):
                from scipy.sparse import csr_array, vstack

                return vstack([old, *map(csr_array, blocks)], "csr")[source]
            new = np.array(old, order="C")  # the one copy, for a million users' states are large
            for rows, block in zip(np.split(users, ends[:-1]), blocks, strict=True):
                new[rows] = _dense(block)
            return new

        made, *matrices = map(merged, *([part.made, *part.matrices] for part in (self, *parts)))
        return StoredStates(made, matrices)

    def states(self, run: Trained, users: Users) -> State:
        """Some users' states, as the decoder takes them."""
        like, structure = jax.tree.flatten(fresh_states(run, len(users)))
        rows = map(_dense, self.take(users).matrices)
        return jax.tree.unflatten(
            structure, [row.reshape(leaf.shape) for row, leaf in zip(rows, like, strict=True)]
        )

    def advanced(self, run: Trained, data: EventData, events: Users) -> "StoredStates":
        """After so many `events` of each user in the data, which opens where the states were made."""
        users = np.flatnonzero((events > 0) | np.isnan(self.made))
        if not len(users):
            return self
        streams = Streams(data, np.flatnonzero(np.isin(data.user, users)))
        walker, parts = Walker(run, len(users), events[users]), []
        columns, most = run.vocabulary.columns(data.sequences.labels), states_held(run.model)
        blocks = (np.split(part, np.arange(most, len(part), most)) for part in streams.in_parts())
        with progress(len(users), "user") as bar:
            for chosen in itertools.chain.from_iterable(blocks):
                slots = streams.slots(columns, chosen, run.model.timed, run.model.codebook)
                begin = np.flatnonzero(slots.first)
                end, start = (
                    begin + events[users[chosen]],
                    take(self.states(run, users[chosen]), (slice(None), None)),
                )
                states, _ = walker(start, slots, begin, end)
                since = np.bincount(
                    slots.sequence, slots.gap * (np.arange(len(slots.gap)) >= end[slots.sequence])
                )
                parts.append(StoredStates.of(run, take(states, (slice(None), 0)), (data.end or 0.0) - since))
                bar.update(len(chosen))
        return self.replaced(users, parts)


def _matrix(run: Trained, leaf: np.ndarray, users: int) -> Any:
    """Some rows of an array, in the form that suits so many users."""
    groups, flat = run.model.groups, leaf.reshape(len(leaf), int(np.prod(leaf.shape[1:])))
    # Counts have an axis before that of the marks, and the holders of shared columns have none.
    by_mark = leaf.shape[1:][-1:] == (groups.columns,) if groups else leaf.shape[2:] == (run.model.num_marks,)
    if not by_mark or users * flat.shape[1] <= MOST_DENSE:
        return flat
    from scipy.sparse import csr_array

    return csr_array(flat)


def _dense(matrix: Any) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
