"""Faded counts of a user's past marks, and the mixture by which a mark law copies from them.

With gates g that depend on the history and on the time,

    p(k) = (softmax(logits)ₖ + Σ_c g_c count_c(k)) / (1 + Σ_c g_c mass_c),

where c runs over the fades, and mass_c is the sum of count_c over the marks. It starts out as Dirichlet
smoothing of the plain counts.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.events.slots import Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.fades import FORGOTTEN, Fades
from tpp_jax.models.layers.linear_scan import accumulate
from tpp_jax.models.mark_laws.sorting import sort_by_mark
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import exact_dot

LARGEST_LOG_GATE = 30.0
NEARLY_CLOSED = -3.0  # added to the log of a gate, before training, for the counts that fade with each event
# A band subtracts 99.9% of the faster count, not 100%, so that float32 rounding cannot make it negative.
SUBTRACTED = 0.999


class OwnCounts(NamedTuple):
    """The counts of one slot's own mark, which is all that its likelihood needs. `scan` gives these."""

    counts: Float[Array, "... fades"]


class CountMixture(nnx.Module):
    """The gates. With `model.copy` off there are none, and nothing is copied.

    Counts that fade with time are copied as bands of age: each count less the next faster one. The model can
    then pass over what has only just happened, such as the items that are already in a basket.
    """

    def __init__(self, blueprint: Blueprint, fades: Fades, rngs: nnx.Rngs) -> None:
        self.fades = fades
        self.gates = self._new_gates(blueprint, rngs) if blueprint.config.copy else None

    def _new_gates(self, blueprint: Blueprint, rngs: nnx.Rngs) -> nnx.Linear:
        size = blueprint.config.hidden_size
        gates = nnx.Linear(size, len(self.fades), kernel_init=nnx.initializers.zeros, rngs=rngs)
        fades_by_event = np.pad(np.array(self.fades.event_factors) < 1, (0, len(self.fades.time_rates)))
        gates.bias = nnx.Param(
            jnp.where(fades_by_event, NEARLY_CLOSED, 0.0) - np.log(blueprint.scales.smoothing)
        )
        return gates

    @property
    def bands(self) -> Float[Array, "fades fades"]:
        """The matrix that turns counts into bands."""
        slowest_first = np.append(0, np.arange(len(self.fades.event_factors), len(self.fades)))
        bands = np.eye(len(self.fades))
        bands[slowest_first[:-1], slowest_first[1:]] = -SUBTRACTED
        return jnp.asarray(bands)

    def weights(self, summary: Summary) -> Float[Array, "... fades"]:
        """g for each band."""
        if self.gates is None:
            return jnp.zeros((*summary.hidden.shape[:-1], len(self.fades)))
        return jnp.exp(jnp.minimum(self.gates(summary.hidden), LARGEST_LOG_GATE))

    def copied(self, weights: Float[Array, "... fades"], counts: Float[Array, "fades *marks"]) -> Array:
        """Σ g · band. A band may be a thousandth of its counts, so a rounded product would lose it."""
        return exact_dot(weights, exact_dot(self.bands, counts))

    def shown_to_history(self, own_counts: Float[Array, " fades"]) -> Float[Array, " fades"] | None:
        return None if self.gates is None else own_counts

    def log_probs(
        self, summary: Summary, log_softmax: Float[Array, "*marks"], counts: Float[Array, "fades *marks"]
    ) -> Float[Array, "*marks"]:
        """log p(k), for one mark or for all."""
        weights = self.weights(summary)
        copied = self.copied(weights, counts)
        log_copied = jnp.where(copied > 1e-30, jnp.log(jnp.maximum(copied, 1e-30)), -1e30)
        return jnp.logaddexp(log_softmax, log_copied) - jnp.log1p(self.copied(weights, summary.mass))

    def mean_probs(
        self,
        summary: Summary,
        logits: Float[Array, "*times entries"],
        counts: Float[Array, "fades columns"],
        time_weights: Float[Array, "*times"],
    ) -> tuple[Float[Array, " entries"], Float[Array, " columns"]]:
        """Σ weight · p(k) over one time or several, as the softmax's part and the copied part.

        The times share their counts, so the weights are summed before they meet the counts.
        """
        weights = self.weights(summary)
        time_weights /= 1 + self.copied(weights, summary.mass)
        count_weights = exact_dot(jnp.dot(time_weights, weights), self.bands)
        copied = sum(weight * count for weight, count in zip(count_weights, counts, strict=True))
        unnormalised = jnp.exp(logits - logits.max(-1, keepdims=True))
        return jnp.dot(time_weights / unnormalised.sum(-1), unnormalised), jnp.maximum(copied, 0)


def add_event(
    counts: Float[Array, "fades columns"], held: Bool[Array, " columns"], decay: Float[Array, " fades"]
) -> Float[Array, "fades columns"]:
    """Multiply each count by exp(−decay), and then add 1 in the columns that the event holds."""
    return counts * jnp.exp(-decay)[:, None] + held


def scan_counts(
    carry: Float[Array, "rows fades columns"],
    initial: Float[Array, "sequences fades columns"],
    slots: Slots,
    column: Int[Array, "length rows"],
    decay: Float[Array, "length rows fades"],
) -> tuple[Float[Array, "rows fades columns"], Float[Array, "length rows fades"]]:
    """`add_event` along rows: the last counts of each row, and those of each slot's own column before it.

    Sorting a row by column puts a column's slots side by side, where one scan sums them. So the cost of a
    slot does not grow with the number of columns.
    """
    by_column = sort_by_mark(column, slots.first)
    row = jnp.arange(column.shape[1])

    # The decay up to each slot, as a running sum in two parts. Sixteenths add up exactly and the rest stays
    # small, so that the difference between two late sums keeps its digits.
    decay = jnp.minimum(decay, FORGOTTEN) * slots.event[..., None]
    sixteenths = jnp.round(16 * decay) / 16
    decay_after = jnp.cumsum(jnp.stack([sixteenths, decay - sixteenths], -2), 0)
    decay_before = jnp.concatenate([jnp.zeros_like(decay_after[:1]), decay_after[:-1]])

    def kept(since: Array, until: Array) -> Array:
        """The share of a count that is left between two of those sums."""
        coarse, rest = jnp.unstack(until - since, axis=-2)
        return jnp.exp(-jnp.maximum(coarse + rest, 0))

    # The part of each count that comes from earlier slots of the same sequence in this row.
    follows = by_column.follows[..., None]
    sorted_after = by_column.sort(decay_after)
    previous_after = jnp.roll(sorted_after, 1, 0)
    added = jnp.broadcast_to(by_column.sort(slots.event)[..., None], decay.shape).astype(decay.dtype)
    totals = accumulate(kept(previous_after, sorted_after) * follows, added)
    from_row = jnp.roll(totals, 1, 0) * kept(previous_after, by_column.sort(decay_before)) * follows

    # The part that comes from the counts with which the slot's sequence, or else its row, began.
    began = by_column.began
    decay_at_start = decay_before[began.clip(min=0), row]
    at_start = jnp.where((began < 0)[..., None], carry[row, :, column], initial[slots.sequence, :, column])
    own = by_column.unsort(from_row) + at_start * kept(decay_at_start, decay_before)

    last = jnp.where((began[-1] < 0)[:, None, None], carry, initial[slots.sequence[-1]])
    last *= kept(decay_at_start[-1], decay_after[-1])[..., None]
    in_last_sequence = slots.event & (began == began[-1])
    left_of_each = kept(decay_after, decay_after[-1]) * in_last_sequence[..., None]
    return last.at[row, :, column].add(left_of_each), own
