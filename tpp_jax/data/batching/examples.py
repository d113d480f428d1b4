"""Sequences as padded arrays, one a row, for functions that are written for one sequence."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from tpp_jax.data.batching.pieces import Pieces, write_slots
from tpp_jax.data.sequences import Sequences
from tpp_jax.data.slots import Example, Slots

Index = Int[np.ndarray, " examples"]
Table = Int[np.ndarray, "examples width"]
Columns = Int[np.ndarray, " labels"]

BATCH_SLOTS = 2**15


def _round_up(size: int | np.integer, smallest: int, growth: int = 4) -> int:
    """Sizes go up in large steps, so that many lengths share a compilation."""
    while smallest < size:
        smallest *= growth
    return smallest


def _slot_counts(sequences: Sequences, table: Table) -> Table:
    return np.where(table >= 0, sequences.lengths(table.clip(min=0)) + 1, 0)


def _rows(sequences: Sequences, columns: Columns, table: Table, length: int) -> Slots:
    """The sequences of each row of the table, end to end and padded in front, owned by their columns."""
    counts = _slot_counts(sequences, table)
    starts = length * np.arange(1, len(table) + 1)[:, None] - np.cumsum(counts[:, ::-1], 1)[:, ::-1]
    row, column = np.nonzero(counts)
    pieces = Pieces.whole(sequences, table[row, column])
    slots = write_slots(sequences, columns, pieces, column, starts[row, column], len(table) * length)
    return Slots(*(field.reshape(len(table), length) for field in slots))


def _sizes(sequences: Sequences, index: Index, references: Table, growth: int = 4) -> tuple[int, int, int]:
    """The padded length of the sequences, that of their references, and the number of references."""
    return (
        _round_up(sequences.lengths(index).max(initial=0) + 1, 16, growth),
        _round_up(_slot_counts(sequences, references).sum(1).max(initial=0), 64, growth),
        _round_up((references >= 0).sum(1).max(initial=0), 32, growth),
    )


def _build(sequences: Sequences, columns: Columns, index: Index, references: Table, sizes: tuple) -> Example:
    length, reference_length, width = sizes
    references = np.pad(references, [(0, 0), (width, 0)], constant_values=-1)[:, -width:]
    return Example(
        _rows(sequences, columns, index[:, None], length),
        _rows(sequences, columns, references, reference_length),
        np.where(references >= 0, np.arange(width), -1).astype(np.int32),
    )


def to_examples(sequences: Sequences, columns: Columns, index: Index, references: Table) -> Example:
    """The sequences at `index`, each with a row of `references`: newest last, padded in front with -1."""
    return _build(sequences, columns, index, references, _sizes(sequences, index, references, growth=2))


def example_batches(
    sequences: Sequences, columns: Columns, index: Index, references: Table, most: int
) -> Iterator[tuple[Index, Example]]:
    """Batches of few shapes, with their positions in `index`. Rows beyond those positions are repeats."""
    weights = np.maximum(4 * (sequences.lengths(index) + 1), _slot_counts(sequences, references).sum(1))
    order = np.argsort(-weights, kind="stable")
    rows = 1 if len(index) == 1 else min(most, _round_up(len(index), 16))
    shapes: list[tuple[int, int, int]] = []
    done = 0
    while done < len(order):
        needed = _sizes(sequences, index[order[done : done + rows]], references[order[done : done + rows]])
        # A shape that is already compiled serves unless it is over four times too large.
        fitting = [s for s in shapes if all(n <= size <= 4 * n for n, size in zip(needed, s, strict=True))]
        sizes = min(fitting, default=needed)
        shapes.append(sizes)
        count = min(rows, max(1, BATCH_SLOTS // max(sizes[0], sizes[1] // 4)))
        chosen = order[done : done + count]
        padded = np.resize(chosen, count)
        yield chosen, _build(sequences, columns, index[padded], references[padded], sizes)
        done += count
