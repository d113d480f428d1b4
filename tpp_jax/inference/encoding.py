"""Reads references with a model's encoder, which gives z and the state in which a window opens."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Integer

from tpp_jax.events.batching import examples
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.slots import AnyArray, Slots
from tpp_jax.inference.batching import (
    SMALL_JOB_ROWS,
    concatenate,
    in_parts,
    map_rows,
    row_key,
    rows_for,
    rows_that_fit,
)
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.models.references import References
from tpp_jax.process.base import State, take

HELD_SLOTS = 2**17  # slots in the padded rows that the host holds at once
MOST_PADDING = 16  # a row shares a longer row's shape, and so its compilation, up to this ratio of lengths
SHORT_ROW = 256  # slots; a shape this short is shared by all shorter rows


class Draws(NamedTuple):
    """Which values of z each history gets."""

    count: int = 0  # type: ignore[assignment]  # 0 stands for the posterior mean
    seed: int = 0
    subkey: int | None = None  # use only this half of a history's key, where the caller needs the other

    def per_history(self, model: Model) -> int:
        """How many states a history then has."""
        return max(self.count, 1) if model.personalised else 1


MEAN = Draws()


class Encoded(NamedTuple):
    states: State  # by row, target and draw
    mean: Float[AnyArray, "... targets latent"]  # the posterior mean of z


def encode(
    run: Trained,
    sequences: Sequences,
    table: Int[np.ndarray, "rows width"],
    positions: Integer[np.ndarray, " rows"],
    draws: Draws = MEAN,
    targets: Int[np.ndarray, "targets references"] | None = None,
) -> Encoded:
    """Encode each row of references.

    Args:
        table: Positions in `sequences`, newest last and padded in front with -1.
        positions: Of the rows in the whole job, or other numbers that identify them. They decide the draws.
        targets: Several windows can share one reading of a row. Each then lists its references as columns,
            counted back from the end. By default there is one target, which reads the whole row.
    """
    table = examples.widened(table)
    if targets is None:
        targets = np.arange(-table.shape[1], 0)[None]
    columns = run.vocabulary.columns(sequences.labels)
    sizes = examples.slot_counts(sequences, table).sum(1)

    waiting = order = np.argsort(-sizes, kind="stable")
    parts = []
    while len(waiting):
        length = examples.round_up(sizes[waiting[0]], examples.FEWEST_REFERENCE_SLOTS)
        shares_shape = (sizes[waiting] > length // MOST_PADDING) | (length <= SHORT_ROW)
        held = max(1, HELD_SLOTS // length)
        rows = min(rows_for(len(table)), SMALL_JOB_ROWS, held)
        rows = rows_that_fit(rows, max(length // 4, len(targets)), run.model.mark_width)
        for part in in_parts(waiting[shares_shape], held):
            slots = examples.in_rows(sequences, columns, table[part], length, False)
            owners = examples.owners_of(table[part])
            own_targets = np.broadcast_to(targets, (len(part), *targets.shape))
            arguments = slots, owners, own_targets, draws.seed, positions[part]
            parts.append(
                map_rows(run, _encode_row, *arguments, rows=rows, count=draws.count, subkey=draws.subkey)
            )
        waiting = waiting[~shares_shape]
    return take(concatenate(parts), np.argsort(order))


def _encode_row(
    model: Model,
    params: Params,
    slots: Slots,
    owners: Int[Array, " width"],
    targets: Int[Array, "targets references"],
    seed: Int[Array, ""],
    position: Int[Array, ""],
    *,
    count: int,
    subkey: int | None,
) -> Encoded:
    network = model.bind(params)
    chosen = jnp.take(owners, targets, mode="fill", fill_value=-1)
    references = References(take(model.rescale(slots), np.s_[:, None]), chosen, len(owners))
    key = row_key(seed, position)
    if subkey is not None:
        key = jax.random.split(key)[subkey]
    by_draw = network.over_draws(lambda initial, _: initial, references, key, count)
    by_target = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), by_draw)
    return Encoded(by_target, network.posterior(references).mean)
