"""The transformer Hawkes process of Zuo et al. (2020).

    λₖ(s) = βₖ softplus((wₖ·h + αₖ s + bₖ) / βₖ),

where h is what a transformer makes of the last event, from that event and those before it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.events.slots import Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.layers.activations import log_softplus
from tpp_jax.models.layers.attention import (
    Cache,
    Entries,
    PackedCaches,
    attend,
    head_width,
    pushed,
    sinusoids,
)
from tpp_jax.models.layers.dense import Vector, dense
from tpp_jax.models.layers.embeddings import FromLatent, mark_embedding
from tpp_jax.models.layers.softplus_head import SoftplusHead
from tpp_jax.process.base import Mark, Scalar, select, take


class THPState(NamedTuple):
    """The states that `scan` gives for its slots have no cache."""

    hidden: Float[Array, "... size"]
    z: Float[Array, "... latent"]
    cache: Cache | None


class Block(nnx.Module):
    """Attention and then a small network, each with a residual and a layer norm."""

    def __init__(self, size: int, heads: int, rngs: nnx.Rngs) -> None:
        self.heads, inner = heads, heads * head_width(size, heads)
        self.project, self.merge = nnx.Linear(size, 3 * inner, rngs=rngs), nnx.Linear(inner, size, rngs=rngs)
        self.widen, self.narrow = nnx.Linear(size, 2 * size, rngs=rngs), nnx.Linear(2 * size, size, rngs=rngs)
        self.norms = nnx.List([nnx.LayerNorm(size, rngs=rngs) for _ in range(2)])

    def split(
        self, inputs: Vector
    ) -> tuple[Float[Array, "... heads width"], Float[Array, "... 2 heads width"]]:
        """The query, and the key with the value."""
        parts = dense(self.project, inputs).reshape(*inputs.shape[:-1], 3, self.heads, -1)
        return parts[..., 0, :, :], parts[..., 1:, :, :]

    def __call__(
        self, inputs: Vector, queries: Array, entries: Entries, visible: Bool[Array, "..."]
    ) -> Vector:
        mixed = self.norms[0](inputs + dense(self.merge, attend(queries, entries, visible)))
        return self.norms[1](mixed + dense(self.narrow, jax.nn.relu(dense(self.widen, mixed))))


class THP(Decoder):
    """An event attends to itself and to the `model.context` events before it."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.config = config = blueprint.config
        size, self.waves = config.hidden_size, config.time_size // 2
        self.embedding = mark_embedding(blueprint, rngs)
        self.entry = nnx.Linear(config.mark_size + 2 * self.waves + blueprint.latent_size, size, rngs=rngs)
        self.blocks = nnx.List([Block(size, config.heads, rngs) for _ in range(config.layers)])
        self.start = FromLatent(blueprint, size, rngs)
        self.head = SoftplusHead(blueprint, size, rngs)
        self.slope = nnx.Param(jnp.zeros(self.num_marks))

    def _inputs(self, time: Float[Array, "*batch"], mark: Int[Array, "*batch"], z: Vector) -> Vector:
        waves = sinusoids(time, 10_000.0 ** -(np.arange(self.waves) / self.waves))
        return dense(self.entry, jnp.concatenate([self.embedding(mark), waves, z], -1))

    def initial_state(self, z: Float[Array, " latent"]) -> THPState:
        return THPState(jnp.tanh(self.start(z)), z, Cache.empty(self.config))

    def update(self, state: THPState, gap: Scalar, mark: Mark) -> THPState:
        assert state.cache is not None
        (layers, filled, time), kept = state.cache, []
        hidden, visible = self._inputs(time + gap, jnp.asarray(mark), state.z)[None], jnp.append(filled, True)
        for block, earlier in zip(self.blocks, layers, strict=True):
            queries, own = block.split(hidden)
            hidden = block(hidden, queries, jnp.concatenate([earlier, own]), visible[None])
            kept.append(pushed(earlier, own[0]))
        return THPState(hidden[0], state.z, Cache(tuple(kept), visible[1:], time + gap))

    def without_cache(self, carry: THPState) -> THPState:
        return carry._replace(cache=None)

    def scan(self, carry: THPState, initial: THPState, slots: Slots) -> tuple[THPState, THPState]:
        assert initial.cache is not None
        caches = PackedCaches.of(carry.cache or take(initial.cache, slots.sequence[0]), initial.cache, slots)
        z = initial.z[slots.sequence]
        hidden = self._inputs(caches.times[:, :-1].T + slots.gap, slots.mark, z).swapaxes(0, 1)
        length, context = len(slots.gap), self.config.context
        visible = caches.visible[:, :-1] | np.eye(length, context + length, context, bool)
        entries = []
        for depth, block in enumerate(self.blocks):
            queries, own = block.split(hidden)
            entries.append(caches.entries(depth, own))
            if carry.cache is None:  # Attending to the empty cache would take a quarter of a training step.
                hidden = block(hidden, queries, own, visible[..., context:])
            else:
                hidden = block(hidden, queries, entries[-1], visible)
        # A slot is scored from the event before it, and never from its own.
        before = jnp.concatenate([carry.hidden[None], hidden.swapaxes(0, 1)[:-1]])
        last = THPState(hidden[:, -1], z[-1], take(caches.at(entries, slice(-1, None)), 0))
        return last, THPState(select(slots.first, initial.hidden[slots.sequence], before), z, None)

    def _slopes(self) -> Float[Array, " marks"]:
        return jnp.sinh(self.slope[...]) / self.scales.mean

    def _logits(self, state: THPState, elapsed: Float[Array, "*batch"]) -> Float[Array, "*batch marks"]:
        return self.head.logits(state.hidden) + self._slopes() * elapsed[..., None]

    def log_intensities(self, state: THPState, elapsed: Scalar) -> Float[Array, " marks"]:
        return self.head.log_scale[...] + log_softplus(self._logits(state, elapsed))

    def total_intensity(self, state: THPState, elapsed: Scalar) -> Scalar:
        return self.head.total(self._logits(state, elapsed))

    def time_scale(self, state: THPState) -> Scalar:
        return 1 / (jnp.abs(self._slopes()).max() + 1 / self.scales.largest)

    def bound(self, state: THPState, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        logits = self._logits(state, edges)
        return self.head.total(jnp.maximum(logits[1:], logits[:-1]))
