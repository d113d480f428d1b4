"""Attention to a sequence's latest events, whose keys and values a state keeps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.config import ModelConfig
from tpp_jax.events.slots import Slots
from tpp_jax.models.layers.linear_scan import recur
from tpp_jax.process.base import select, take

Entries = Float[Array, "*rows keys 2 heads width"]  # the key and the value of each event


class Cache(NamedTuple):
    """The last `model.context` events of a sequence, newest last. Places that are not yet filled hold 0."""

    entries: tuple[Float[Array, "... context 2 heads width"], ...]  # for each layer
    filled: Bool[Array, "... context"]
    time: Float[Array, "..."]  # of the last event, since the sequence began

    @classmethod
    def empty(cls, config: ModelConfig) -> "Cache":
        entries = jnp.zeros((config.context, 2, config.heads, head_width(config.hidden_size, config.heads)))
        return cls((entries,) * config.layers, jnp.zeros(config.context, bool), jnp.zeros(()))


def head_width(size: int, heads: int) -> int:
    return -(-size // heads)


def pushed(kept: Array, new: Array | bool) -> Array:
    """With a new last entry, for which the oldest makes room."""
    return jnp.concatenate([kept[1:], jnp.asarray(new)[None]])


def attend(
    queries: Float[Array, "*rows queries heads width"],
    entries: Entries,
    visible: Bool[Array, "*rows queries keys"],
    *,
    may_abstain: bool = False,
) -> Float[Array, "*rows queries _"]:
    """Σ α v / Σ α for each head, where α = exp(k·q / √width). If it `may_abstain`, 1 joins the lower sum."""
    keys, values = jnp.unstack(entries, axis=-3)
    scores = jnp.einsum("...qhw,...khw->...hqk", queries / np.sqrt(keys.shape[-1]), keys)
    scores = jnp.where(visible[..., None, :, :], scores, -1e30)
    top = jax.lax.stop_gradient(scores.max(-1, keepdims=True, initial=0 if may_abstain else -1e29))
    weights = jnp.exp(scores - top)
    weights /= weights.sum(-1, keepdims=True) + (jnp.exp(-top) if may_abstain else 0)
    return jax.lax.collapse(jnp.einsum("...hqk,...khw->...qhw", weights, values), -2)


class PackedCaches(NamedTuple):
    """The caches during every slot of some rows, as each row's earlier cache and then its own events.

    Arrays here have the rows first.
    """

    earlier: Cache
    visible: Bool[Array, "rows length+1 context+length"]  # before each slot, and after the last
    times: Float[Array, "rows length+1"]  # of the last event, likewise

    @classmethod
    def of(cls, carry: Cache, initial: Cache, slots: Slots) -> "PackedCaches":
        """Where there are several sequences they all start empty. A lone one may start from any cache."""
        length, context = len(slots.gap), carry.filled.shape[1]
        began = jax.lax.cummax(jnp.where(slots.first, jnp.arange(length)[:, None], -1)).T
        began = jnp.pad(began, [(0, 0), (0, 1)], "edge")[..., None]  # where each slot's sequence began, or -1
        lone = len(initial.time) == 1
        earlier = (
            select(slots.first.any(0), take(initial, jnp.zeros_like(slots.sequence[0])), carry)
            if lone
            else carry
        )
        if lone:
            # Its cache belongs just before its start, and the padding between the two counts for nothing.
            ages = jnp.arange(length + 1)[:, None] - began.clip(min=0) + jnp.arange(context, 0, -1)
        else:
            ages = jnp.where(
                began < 0, jnp.arange(length + 1)[:, None] + jnp.arange(context, 0, -1), context + 1
            )
        own_ages = jnp.arange(length + 1)[:, None] - jnp.arange(length)
        own = (own_ages > 0) & (own_ages <= context) & (jnp.arange(length) >= began)
        visible = jnp.concatenate([(ages <= context) & earlier.filled[:, None], own], -1)

        times = recur(
            carry.time, initial.time[slots.sequence], slots.first, jnp.ones_like(slots.gap), slots.gap
        )
        return cls(earlier, visible, jnp.concatenate([times.before, times.after[-1:]]).T)

    def entries(self, layer: int, own: Float[Array, "rows length 2 heads width"]) -> Entries:
        return jnp.concatenate([self.earlier.entries[layer], own], 1)

    def at(self, entries: list[Entries], moments: slice) -> Cache:
        """The caches at some of the moments, with those first, from the `entries` of each layer."""
        context = self.earlier.filled.shape[1]
        visible, row = self.visible[:, moments], jnp.arange(len(self.times))[:, None, None]
        # From the newest back, the visible events are a run of the row's own, and then of the earlier.
        own = visible[..., context:].sum(-1, keepdims=True)
        age, moment = jnp.arange(context, 0, -1), jnp.arange(self.times.shape[1])[moments, None]
        place: Int[Array, "rows moments context"] = context - age + jnp.where(age <= own, moment, own)
        filled = jnp.take_along_axis(visible, place, -1) & (age <= visible.sum(-1, keepdims=True))
        found = tuple(layer[row, place] * filled[..., None, None, None] for layer in entries)
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), Cache(found, filled, self.times[:, moments]))


def sinusoids(
    time: Float[Array, "*batch"], frequencies: Float[np.ndarray, " n"]
) -> Float[Array, "*batch 2*n"]:
    angles = time[..., None] * frequencies
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)
