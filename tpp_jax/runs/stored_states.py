"""The decoder's states of many users, between one batch of events and the next."""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array, vstack

from tpp_jax.events.codebook import Codebook
from tpp_jax.events.details import rows_of
from tpp_jax.events.segments import ranges
from tpp_jax.events.sequences import Sequences
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.policies import fresh_states
from tpp_jax.inference.progress import progress
from tpp_jax.inference.tracking import track
from tpp_jax.inference.trained import Trained
from tpp_jax.process.base import State

MAX_ALWAYS_DENSE = 2**16  # A matrix with no more numbers than this is never sparse.
MAX_SPARSE_FILL = 1 / 3  # Nor is one in which a larger share of the numbers is not zero.

Users = Int[np.ndarray, " chosen"]
Matrix: TypeAlias = np.ndarray | csr_array  # one array of the state, flattened, with a row for each user


@dataclass(frozen=True, eq=False)
class StoredStates:
    """A state for each user, as one matrix for each array of the decoder's state.

    A large matrix that is mostly zeros is sparse. So a user's counts take room only for the marks that this
    user has had.
    """

    made: Float[np.ndarray, " users"]  # the instant of each state, or NaN if it has not been started
    matrices: dict[str, Matrix]  # by the array's path in the state

    @classmethod
    def fresh(cls, run: Trained, count: int) -> "StoredStates":
        """The states of `count` users of whom nothing has been seen."""
        matrices: dict[str, Matrix] = {}
        for name, row in _flattened(fresh_states(run, 1)).items():
            if _should_be_sparse(count * row.size, count * _nonzero(row)):
                matrices[name] = csr_array(row)[np.zeros(count, int)]
            else:
                matrices[name] = np.broadcast_to(row, (count, row.size))
        return cls(np.full(count, np.nan), matrices)

    def take(self, users: Users) -> "StoredStates":
        return StoredStates(self.made[users], {name: matrix[users] for name, matrix in self.matrices.items()})

    def replaced(self, users: Users, parts: list["StoredStates"]) -> "StoredStates":
        """With the rows of the parts, in order, in place of the rows of these users."""
        made = self.made.copy()
        made[users] = np.concatenate([part.made for part in parts])
        matrices = {
            name: _with_rows(matrix, users, [part.matrices[name] for part in parts])
            for name, matrix in self.matrices.items()
        }
        return StoredStates(made, matrices)

    def states(self, run: Trained, users: Users) -> State:
        """Some users' states, as the decoder takes them."""
        return jax.tree.map_with_path(
            lambda path, like: _dense(self.matrices[_name(path)][users]).reshape(like.shape),
            fresh_states(run, len(users)),
        )

    def event_counts(self) -> Float[np.ndarray, " users"]:
        """How many events each state has read. That is the first of a stream's faded counts."""
        return _dense(self.matrices["backbone.mass"][:, :1])[:, 0]

    def user_features(self, codebook: Codebook) -> Float[np.ndarray, "users features"]:
        """The places of the features that came with each user's first event. They follow the last event's."""
        first = len(codebook.features)
        return _dense(self.matrices["backbone.details"][:, first : first + len(codebook.user_features)])

    def histories(self, run: Trained, sequences: Sequences, users: Users) -> Histories:
        """Some users' histories, where sequence n holds what follows the state of user n."""
        return Histories.of_streams(sequences.take(users), lambda chosen: self.states(run, users[chosen]))

    def advanced(
        self, run: Trained, sequences: Sequences, counts: Int[np.ndarray, " users"], now: float
    ) -> "StoredStates":
        """The states after the first `counts` events of each user's sequence. All sequences end `now`."""
        users = np.flatnonzero((counts > 0) | np.isnan(self.made))
        if not len(users):
            return self
        to_read = _first_events(sequences, counts)
        parts = []
        with progress(len(users), "user") as bar:
            for chosen, belief in track(run, self.histories(run, to_read, users)):
                # A stream has one draw of z, so flattening removes that axis too.
                matrices = {name: _compressed(rows) for name, rows in _flattened(belief.states).items()}
                parts.append(StoredStates(now - to_read.tail[users[chosen]], matrices))
                bar.update(len(chosen))
        return self.replaced(users, parts)


def state_shapes(run: Trained) -> dict[str, list[int]]:
    """The model's `state_shapes`, with lists for tuples, as a JSON header holds them."""
    return {name: list(shape) for name, shape in run.model.state_shapes.items()}


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _flattened(states: State) -> dict[str, np.ndarray]:
    return {
        _name(path): array.reshape(len(array), math.prod(array.shape[1:]))
        for path, array in jax.tree.leaves_with_path(states)
    }


def _first_events(sequences: Sequences, counts: Int[np.ndarray, " sequences"]) -> Sequences:
    """Each sequence with only its first `counts` events. The time of the others joins its tail."""
    kept = ranges(sequences.offsets[:-1], counts)
    owner = np.repeat(np.arange(len(sequences)), np.diff(sequences.offsets))
    dropped_time = np.bincount(np.delete(owner, kept), np.delete(sequences.gaps, kept), len(sequences))
    return replace(
        sequences,
        offsets=np.append(0, np.cumsum(counts)),
        gaps=sequences.gaps[kept],
        marks=sequences.marks[kept],
        details=rows_of(sequences.details, kept),
        given=np.minimum(sequences.given, counts),
        tail=sequences.tail + dropped_time,
    )


def _with_rows(old: Matrix, rows: Users, parts: list[Matrix]) -> Matrix:
    """A copy of a matrix in which the given rows are those of the parts, in order."""
    count, width = old.shape
    nonzero = sum(map(_nonzero, parts))
    if len(rows) < count:  # The rows that stay are taken to be as full as the average old row.
        nonzero += _nonzero(old) * (count - len(rows)) // count
    if _should_be_sparse(count * width, nonzero):
        source = np.arange(count)
        source[rows] = count + np.arange(len(rows))
        return vstack([csr_array(matrix) for matrix in (old, *parts)], "csr")[source]
    # The parts are written in one by one, because a million users' states leave no room for a second copy.
    new = old.copy() if isinstance(old, np.ndarray) else old.toarray()
    ends = np.cumsum([part.shape[0] for part in parts])
    for positions, part in zip(np.split(rows, ends[:-1]), parts, strict=True):
        new[positions] = _dense(part)
    return new


def _should_be_sparse(size: int, nonzero: int) -> bool:
    return size > MAX_ALWAYS_DENSE and nonzero <= MAX_SPARSE_FILL * size


def _compressed(matrix: np.ndarray) -> Matrix:
    return csr_array(matrix) if _should_be_sparse(matrix.size, _nonzero(matrix)) else matrix


def _nonzero(matrix: Matrix) -> int:
    return int(np.count_nonzero(matrix)) if isinstance(matrix, np.ndarray) else matrix.nnz


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
