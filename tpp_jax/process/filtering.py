"""The filter: the one function that runs a point process along events.

Training, scoring, tracking and the pure functions all call `filter_slots`. They differ only in the states
from which they start, and in what they measure on the way.
"""

from typing import Any, NamedTuple

import jax
from jaxtyping import PRNGKeyArray

from tpp_jax.events.slots import Slots
from tpp_jax.process.base import HasCache, HasSharedScan, PointProcess, State, take, unroll
from tpp_jax.process.blocks import CHUNK_LENGTH, scan_in_chunks
from tpp_jax.process.likelihood import Likelihood, Measure
from tpp_jax.process.marks import marks_at
from tpp_jax.process.sharing import row_by_row


class Filtered(NamedTuple):
    states: State  # of each row, after its last slot
    outputs: Any  # what the measure gives for each slot, with the axes (length, rows) first


def filter_slots(
    process: PointProcess,
    initial: State,
    slots: Slots,
    key: PRNGKeyArray,
    measure: Measure | None = None,
    carry: State | None = None,
) -> Filtered:
    """Advance a state along each row of slots, and measure every slot under the state in force during it.

    Args:
        process: The point process.
        initial: A state for each sequence. A row resets to it at the sequence's first slot.
        slots: Rows of events, with the axes (length, rows).
        key: A JAX random key, for a measure that draws.
        measure: What to compute for each slot, such as `Likelihood()`. Without one, there are no outputs.
        carry: The state of each row that starts in the middle of a sequence.
    """

    def filter_chunk(before: tuple[State, PRNGKeyArray], chunk: Slots) -> tuple[tuple, Any]:
        states, key = before
        filtered = _filter_chunk(process, states, initial, chunk, key, measure)
        return (filtered.states, jax.random.fold_in(key, 1)), filtered.outputs

    if carry is None:
        carry = take(initial, slots.sequence[0])
        # Several sequences packed together all start with no past. A single sequence may resume from a
        # stored state, and a long row is cut into chunks that each resume from the one before.
        has_no_past = len(jax.tree.leaves(initial)[0]) > 1 and len(slots.gap) <= CHUNK_LENGTH
        if has_no_past and isinstance(process, HasCache):
            carry = process.without_cache(carry)
    (states, _), outputs = scan_in_chunks(filter_chunk, (carry, key), slots)
    return Filtered(states, outputs)


def _filter_chunk(
    process: PointProcess,
    carry: State,
    initial: State,
    slots: Slots,
    key: PRNGKeyArray,
    measure: Measure | None,
) -> Filtered:
    if measure is None:
        return Filtered(process.scan(carry, initial, slots)[0], None)

    num_sequences = len(jax.tree.leaves(initial)[0])
    if isinstance(process, HasSharedScan):
        last, during, complete = process.scan_sharing(carry, initial, slots)
        outputs = row_by_row(measure, process, complete, during, slots, key, num_sequences)
    else:
        last, during = process.scan(carry, initial, slots)
        flat_states, flat_slots = jax.tree.map(
            lambda leaf: leaf.reshape(slots.gap.size, *leaf.shape[2:]), (during, slots)
        )
        outputs = measure(process, flat_states, flat_slots, key, num_sequences)
        outputs = jax.tree.map(lambda leaf: leaf.reshape(*slots.gap.shape, *leaf.shape[1:]), outputs)

    if isinstance(measure, Likelihood) and measure.ranks:
        # Ranking needs the chance of every mark, which the states of `scan` need not give.
        rank = jax.vmap(lambda state, slot: marks_at(process, state, slot.gap).rank(slot.events))
        _, ranks = unroll(process, carry, initial, slots, rank)
        outputs = outputs._replace(mark_rank=ranks)
    return Filtered(last, outputs)
