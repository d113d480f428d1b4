"""Counts of a user's past marks, faded by the events or the time since, from which a decoder copies."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from tpp_jax.events.slots import Slots
from tpp_jax.models.decoders.base import References
from tpp_jax.models.layers.linear_recurrence import accumulate
from tpp_jax.process.base import select

# What each later event multiplies a count by. The first of each is a plain count.
SEQUENCE_FADES = np.array([1.0, 0.9, 0.6, 0.0])
REFERENCE_FADES = np.array([1.0, 0.97, 0.7])
FORGOTTEN = 100.0  # exp(−100) is zero in float32
SEQUENCE_DECAYS = -np.log(SEQUENCE_FADES.clip(min=np.exp(-FORGOTTEN)))
GAP_BUMPS = np.linspace(-1, 1, 10)  # their centres, in the scaled log gap


def _faded(fades: Float[np.ndarray, " fades"], events: Int[Array, "*shape"]) -> Float[Array, "*shape fades"]:
    return jnp.exp(events[..., None] * np.log(fades.clip(min=1e-60)))


def add_mark(
    counts: Float[Array, "fades marks"],
    mark: Int[Array, ""] | Bool[Array, " marks"],
    decay: Float[ArrayLike, " fades"],
) -> Float[Array, "fades marks"]:
    """Multiply each count by exp(−decay), and then count the mark, or each of a basket's."""
    held = mark if jnp.ndim(mark) else jnp.arange(counts.shape[1]) == mark
    return counts * jnp.exp(jnp.negative(decay))[:, None] + held


def scan_baskets(
    carry: Float[Array, "rows fades marks"],
    initial: Float[Array, "sequences fades marks"],
    slots: Slots,
    decay: Float[Array, "length rows fades"],
    baskets: Bool[Array, "length rows marks"],
) -> tuple[Float[Array, "rows fades marks"], Float[Array, "length rows fades marks"]]:
    """The last counts of each row, and those before each slot. A basket's likelihood needs them all."""

    def step(counts: Array, slot: tuple[Array, ...]) -> tuple[Array, Array]:
        first, sequence, decay, basket = slot
        counts = select(first, initial[sequence], counts)
        return jax.vmap(add_mark)(counts, basket, decay), counts

    return jax.lax.scan(step, carry, (slots.first, slots.sequence, decay, baskets & slots.event[..., None]))


def scan_counts(
    carry: Float[Array, "rows fades marks"],
    initial: Float[Array, "sequences fades marks"],
    slots: Slots,
    decay: Float[Array, "length rows fades"],
    counted: Bool[Array, "length rows"],
) -> tuple[Float[Array, "rows fades marks"], Float[Array, "length rows fades"]]:
    """The last counts of each row, and those of each slot's own mark before it. `add_mark` is one step.

    Sorting a row by mark puts a mark's slots side by side, where one scan sums them. So the cost of a slot
    grows with neither the number of marks nor, but for the sort, the length of the row.
    """
    length, rows = slots.mark.shape
    position, row = jnp.arange(length)[:, None], jnp.arange(rows)
    began = jax.lax.cummax(jnp.where(slots.first, position, -1))
    decay = jnp.minimum(decay, FORGOTTEN) * counted[..., None]
    # Sixteenths add up exactly and the rest stays small, so that a late difference keeps its digits.
    coarse = jnp.round(16 * decay) / 16
    own_part = jnp.stack([coarse, decay - coarse], -2)
    after = jnp.cumsum(own_part, 0)
    before = jnp.concatenate([jnp.zeros_like(after[:1]), after[:-1]])

    def kept(since: Array, until: Array) -> Array:
        coarse, rest = jnp.unstack(until - since, axis=-2)  # `sum` would be a kernel of its own
        return jnp.exp(-jnp.maximum(coarse + rest, 0))

    order = jnp.argsort(slots.mark, 0)
    mark, segment, adds, opens, closes = (
        values[order, row] for values in (slots.mark, began, counted, before, after)
    )
    follows = ((mark == jnp.roll(mark, 1, 0)) & (segment == jnp.roll(segment, 1, 0)) & (position > 0))[
        ..., None
    ]
    previous = jnp.roll(closes, 1, 0)
    totals = accumulate(kept(previous, closes) * follows, adds[..., None] + jnp.zeros_like(decay))
    own = jnp.zeros_like(decay).at[order, row].set(jnp.roll(totals, 1, 0) * kept(previous, opens) * follows)

    start = before[began.clip(min=0), row]
    known = jnp.where(
        (began < 0)[..., None], carry[row, :, slots.mark], initial[slots.sequence, :, slots.mark]
    )
    last = jnp.where((began[-1] < 0)[:, None, None], carry, initial[slots.sequence[-1]])
    added = kept(after, after[-1]) * (counted & (began == began[-1]))[..., None]
    last = (last * kept(start[-1], after[-1])[..., None]).at[row, :, slots.mark].add(added)
    return last, own + known * kept(start, before)


def gap_bumps(log_gap: Float[Array, ""]) -> Float[Array, " bumps"]:
    """The marks' smooth view of a gap."""
    return jnp.exp(-(((log_gap - GAP_BUMPS) / (GAP_BUMPS[1] - GAP_BUMPS[0])) ** 2) / 2)


def log_softmax_at(logits: Float[Array, " n"], index: Int[Array, ""]) -> Float[Array, ""]:
    return jnp.where(jnp.arange(len(logits)) == index, logits, 0).sum() - jax.nn.logsumexp(logits)


def log_marks(
    logits: Float[Array, " marks"],
    log_gates: Float[Array, " fades"] | None,
    counts: Float[Array, "fades _"],
    mass: Float[Array, " fades"],
    mark: Int[Array, ""] | None,
) -> Float[Array, "..."]:
    """log p(k) = log (softmax(logits)ₖ + Σ g_c count_c(k)) / (1 + Σ g_c mass_c), for one mark or for all.

    Counts with one column are those of `mark`. Without gates nothing is copied.
    """
    if mark is None:
        return with_copies(jax.nn.log_softmax(logits), log_gates, counts, mass)
    return with_copies(
        log_softmax_at(logits, mark), log_gates, counts[:, 0 if counts.shape[1] == 1 else mark], mass
    )


def with_copies(
    log_fresh: Float[Array, "*marks"],
    log_gates: Float[Array, " fades"] | None,
    counts: Float[Array, "fades *marks"],
    mass: Float[Array, " fades"],
) -> Float[Array, "*marks"]:
    """`log_marks`, given the log of the softmax."""
    if log_gates is None:
        return log_fresh
    gates = jnp.exp(jnp.minimum(log_gates, 30))
    copied = gates @ counts
    log_copied = jnp.where(copied > 1e-30, jnp.log(jnp.maximum(copied, 1e-30)), -1e30)
    return jnp.logaddexp(log_fresh, log_copied) - jnp.log1p(gates @ mass)


def mix_marks(
    weights: Float[Array, "*nodes"],
    logits: Float[Array, "*nodes entries"],
    log_gates: Float[Array, "*nodes fades"] | None,
    bands: Float[Array, "fades fades"],
    counts: Float[Array, "fades columns"],
    mass: Float[Array, " fades"],
) -> tuple[Float[Array, " entries"], Float[Array, " columns"]]:
    """Σ weight · p over one `log_marks` or several: the softmax's part, and that of their shared counts."""
    fresh, copied = jnp.exp(logits - logits.max(-1, keepdims=True)), jnp.zeros(counts.shape[1])
    if log_gates is not None:
        gates = jnp.exp(jnp.minimum(log_gates, 30))
        weights /= 1 + gates @ (bands @ mass)
        copied = jnp.maximum(sum(map(jnp.multiply, jnp.dot(weights, gates) @ bands, counts)), 0)
    weights /= fresh.sum(-1)
    return jnp.dot(weights, fresh), copied


def log_tilted_marks(
    logits: Float[Array, " marks"],
    log_gates: Float[Array, " fades"],
    bands: Float[Array, "fades fades"],
    counts: Float[Array, "fades marks"],
    tilt: Float[Array, ""],
) -> Float[Array, " marks"]:
    """`log_marks` for all marks, with each count weighted by its mark's softmax to the power `tilt`.

    Of two things that a user bought once, the more popular is the likelier again. This needs every count.
    """
    log_fresh = jax.nn.log_softmax(logits)
    copied = jnp.maximum(jnp.exp(jnp.minimum(log_gates, 30)) @ bands @ counts, 0)
    weights = jnp.exp(log_fresh) + copied * jnp.exp(tilt * (log_fresh + np.log(len(logits)))) + 1e-30
    return jnp.log(weights) - jnp.log(weights.sum())


def count_references(
    references: References, num_marks: int
) -> tuple[Float[Array, "targets fades marks"], Float[Array, "targets fades"]]:
    """Each target's counts over its references laid end to end, and their sums."""
    slots, chosen, total = references
    position = jnp.broadcast_to(jnp.arange(len(slots.mark))[:, None], slots.mark.shape).ravel()
    owner = jnp.where(slots.event, slots.sequence, -1).ravel()
    later_in_own = jax.ops.segment_max(position, owner, total)[owner].clip(min=0) - position
    within = _faded(REFERENCE_FADES, later_in_own.clip(min=0)) * (owner >= 0)[:, None]

    lengths = jnp.where(chosen >= 0, jax.ops.segment_sum(jnp.ones_like(owner), owner, total)[chosen], 0)
    later_in_others = lengths.sum(1, keepdims=True) - jnp.cumsum(lengths, 1)
    between = _faded(REFERENCE_FADES, later_in_others) * (chosen >= 0)[..., None]
    target = jnp.arange(len(chosen))[:, None]
    links = jnp.zeros((total, len(chosen), len(REFERENCE_FADES))).at[chosen, target].add(between)

    counts = jax.ops.segment_sum(links[owner] * within[:, None], slots.mark.ravel(), num_marks)
    mass = (between * jax.ops.segment_sum(within, owner, total)[chosen]).sum(1)
    return jnp.moveaxis(counts, 0, -1), mass
