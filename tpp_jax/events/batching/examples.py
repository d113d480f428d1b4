"""Sequences as padded arrays, one in each row, for functions that are written for one sequence."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from tpp_jax.events.batching.pieces import flat_slots, gather
from tpp_jax.events.batching.references import references_of
from tpp_jax.events.batching.streams import Streams
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.dataset import EventData
from tpp_jax.events.segments import ranges
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.slots import Example, Slots

Table = Int[np.ndarray, "examples _"]  # positions of sequences, padded in front with -1
Columns = Int[np.ndarray, " labels"]

FEWEST_SLOTS = 16  # in the row of an example
FEWEST_REFERENCE_SLOTS = 64  # in the row of its references
FEWEST_REFERENCES = 32  # columns in a table of references


def round_up(size: int | np.integer, smallest: int, growth: int = 4) -> int:
    """The least `smallest * growth**n` that holds `size`. Many sizes then share a compilation."""
    while smallest < size:
        smallest *= growth
    return smallest


def slot_counts(sequences: Sequences, table: Table) -> Table:
    return np.where(table >= 0, sequences.lengths(table.clip(min=0)) + 1, 0)


def widened(table: Table, growth: int = 4) -> Table:
    """A table of references, padded in front to one of a few widths."""
    most_references = np.count_nonzero(table >= 0, axis=1).max(initial=0)
    width = round_up(most_references, FEWEST_REFERENCES, growth)
    return np.pad(table, [(0, 0), (width, 0)], constant_values=-1)[:, -width:]


def owners_of(table: Table) -> Table:
    """The number by which `in_rows` marks the slots of each of the table's sequences, which is its column."""
    return np.where(table >= 0, np.arange(table.shape[1]), -1).astype(np.int32)


def in_rows(
    sequences: Sequences,
    columns: Columns,
    table: Table,
    length: int,
    timed: bool,
    codebook: Codebook | None = None,
) -> Slots:
    """The sequences of each row of the table end to end, padded in front to `length` slots."""
    slots = flat_slots(sequences, columns, table[table >= 0], timed, codebook)
    owners = owners_of(table)[table >= 0]
    row_sizes = slot_counts(sequences, table).sum(1)
    return _padded_in_front(slots._replace(sequence=owners[slots.sequence]), row_sizes, length)


def _padded_in_front(slots: Slots, row_sizes: Int[np.ndarray, " rows"], length: int) -> Slots:
    row_ends = length * np.arange(1, len(row_sizes) + 1)
    source = np.full((len(row_sizes), length), -1)
    source.flat[ranges(row_ends - row_sizes, row_sizes)] = np.arange(len(slots.gap))
    return gather(slots, source)


def to_examples(
    sequences: Sequences,
    columns: Columns,
    index: Int[np.ndarray, " examples"],
    references: Table,
    timed: bool,
    codebook: Codebook | None,
) -> Example:
    """The sequences at `index`, each with a row of `references`: newest last, padded in front with -1."""

    def rows(table: Table, fewest_slots: int) -> Slots:
        longest = slot_counts(sequences, table).sum(1).max(initial=0)
        return in_rows(sequences, columns, table, round_up(longest, fewest_slots, 2), timed, codebook)

    references = widened(references, 2)
    return Example(
        slots=rows(index[:, None], FEWEST_SLOTS),
        reference_slots=rows(references, FEWEST_REFERENCE_SLOTS),
        references=owners_of(references),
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
        slots = streams.slots(columns, chosen, timed, codebook)
        slots = slots._replace(sequence=np.zeros_like(slots.sequence))
        sizes = streams.sizes[chosen]
        rows = _padded_in_front(slots, sizes, round_up(sizes.max(), FEWEST_SLOTS, 2))
        no_references = np.full((len(chosen), 1), -1, np.int32)
        yield Example(rows, gather(slots, no_references), no_references)


def _in_batches(
    lengths: Int[np.ndarray, " examples"], batch_size: int, rng: np.random.Generator | None
) -> list[Int[np.ndarray, " _"]]:
    """The positions in each batch. When shuffled, a batch gets similar lengths, which saves padding."""
    order = np.arange(len(lengths))
    starts = np.arange(0, len(lengths), batch_size)
    if rng is not None:
        length_class = np.ceil(np.log2(np.maximum(lengths, FEWEST_SLOTS)))
        order = np.lexsort((rng.random(len(lengths)), length_class))
        starts = rng.permutation(starts)
    return [order[start : start + batch_size] for start in starts]
