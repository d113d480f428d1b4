"""Sequences as padded arrays, one a row, for functions that are written for one sequence."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from tpp_jax.events.batching.pieces import flat_slots, gather
from tpp_jax.events.batching.references import references_of
from tpp_jax.events.batching.streams import Streams
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.dataset import EventData
from tpp_jax.events.sequences import Sequences, ranges
from tpp_jax.events.slots import Example, Slots

Table = Int[np.ndarray, "examples _"]
Columns = Int[np.ndarray, " labels"]

FEWEST_SLOTS, FEWEST_REFERENCE_SLOTS, FEWEST_REFERENCES = 16, 64, 32


def round_up(size: int | np.integer, smallest: int, growth: int = 4) -> int:
    """Sizes go up in large steps, so that many lengths share a compilation."""
    while smallest < size:
        smallest *= growth
    return smallest


def slot_counts(sequences: Sequences, table: Table) -> Table:
    return np.where(table >= 0, sequences.lengths(table.clip(min=0)) + 1, 0)


def widened(table: Table, growth: int = 4) -> Table:
    """A table of references, padded in front to one of a few widths."""
    width = round_up((table >= 0).sum(1).max(initial=0), FEWEST_REFERENCES, growth)
    return np.pad(table, [(0, 0), (width, 0)], constant_values=-1)[:, -width:]


def in_rows(
    sequences: Sequences,
    columns: Columns,
    table: Table,
    length: int,
    timed: bool,
    codebook: Codebook | None = None,
) -> Slots:
    """The sequences of each row of the table, end to end and padded in front, owned by their columns."""
    row, column = np.nonzero(table >= 0)
    slots, filled = (
        flat_slots(sequences, columns, table[row, column], timed, codebook),
        slot_counts(sequences, table).sum(1),
    )
    return _padded_in_front(slots._replace(sequence=column[slots.sequence].astype(np.int32)), filled, length)


def _padded_in_front(slots: Slots, filled: Int[np.ndarray, " rows"], length: int) -> Slots:
    source = np.full((len(filled), length), -1)
    source.flat[ranges(length * np.arange(1, len(filled) + 1) - filled, filled)] = np.arange(len(slots.gap))
    return gather(slots, source)


def owners_of(table: Table) -> Table:
    return np.where(table >= 0, np.arange(table.shape[1]), -1).astype(np.int32)


def to_examples(
    sequences: Sequences,
    columns: Columns,
    index: Int[np.ndarray, " examples"],
    references: Table,
    timed: bool,
    codebook: Codebook | None,
) -> Example:
    """The sequences at `index`, each with a row of `references`: newest last, padded in front with -1."""

    def rows(table: Table, fewest: int) -> Slots:
        length = round_up(slot_counts(sequences, table).sum(1).max(initial=0), fewest, 2)
        return in_rows(sequences, columns, table, length, timed, codebook)

    references = widened(references, 2)
    return Example(
        rows(index[:, None], FEWEST_SLOTS), rows(references, FEWEST_REFERENCE_SLOTS), owners_of(references)
    )


def window_examples(
    data: EventData,
    index: Int[np.ndarray, " examples"],
    columns: Columns,
    batch_size: int,
    rng: np.random.Generator | None,
    timed: bool,
    codebook: Codebook | None,
) -> Iterator[Example]:
    """Each of the sequences once, with its references."""
    for chosen in _in_batches(data.sequences.lengths(index), batch_size, rng):
        references = references_of(data, index[chosen])
        yield to_examples(data.sequences, columns, index[chosen], references, timed, codebook)


def stream_examples(
    data: EventData,
    index: Int[np.ndarray, " examples"],
    columns: Columns,
    batch_size: int,
    rng: np.random.Generator | None,
    timed: bool,
    codebook: Codebook | None,
) -> Iterator[Example]:
    """The whole stream of each of the sequences' users once, with no references."""
    streams = Streams(data, index)
    for chosen in _in_batches(streams.sizes, batch_size, rng):
        slots, sizes = streams.slots(columns, chosen, timed, codebook), streams.sizes[chosen]
        rows = _padded_in_front(
            slots._replace(sequence=0 * slots.sequence), sizes, round_up(sizes.max(), FEWEST_SLOTS, 2)
        )
        nothing = np.full((len(chosen), 1), -1, np.int32)
        yield Example(rows, gather(slots, nothing), nothing)


def _in_batches(
    lengths: Int[np.ndarray, " examples"], batch_size: int, rng: np.random.Generator | None
) -> list[Int[np.ndarray, " batch"]]:
    """Shuffled, examples whose lengths are within a factor of two share a batch, which saves padding."""
    if rng is None:
        return np.split(np.arange(len(lengths)), range(batch_size, len(lengths), batch_size))[: len(lengths)]
    order = np.lexsort((rng.random(len(lengths)), np.ceil(np.log2(np.maximum(lengths, FEWEST_SLOTS)))))
    return [order[first : first + batch_size] for first in rng.permutation(range(0, len(order), batch_size))]
