"""The attentive neural Hawkes process of Yang, Mei and Eisner (2022).

Each layer embeds an event, real or possible, from its time and from the real events before it:

    next e = e + tanh(Σ α v / (1 + Σ α)),    α = exp(k·q / √width),

with k, q and v linear in the time's embedding and e. A real event starts from its mark. A possible one starts
from a vector that all marks share, and its last embedding gives their intensities through a softplus.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.decoders.base import Decoder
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
from tpp_jax.models.layers.embeddings import GAP_BUMPS, FromLatent, gap_bumps, mark_embedding
from tpp_jax.models.layers.softplus_head import SoftplusHead
from tpp_jax.process.base import Complete, Mark, Scalar, take
from tpp_jax.process.linear_rate import LinearRate

MAX_TURNS = 2.0  # radians that a wave turns within a gap while it fades by e; this keeps quadrature accurate
SAMPLING_KNOTS = 160


class AttNHPState(NamedTuple):
    cache: Cache
    z: Float[Array, "... latent"]


class Layer(nnx.Module):
    def __init__(self, size: int, time_size: int, heads: int, rngs: nnx.Rngs) -> None:
        self.heads, inner = heads, heads * head_width(size, heads)
        self.query = nnx.Linear(size + time_size, inner, rngs=rngs)
        self.entry = nnx.Linear(size + time_size, 2 * inner, rngs=rngs)

    def entries(self, events: Vector, time: Vector) -> Float[Array, "... 2 heads width"]:
        found = dense(self.entry, jnp.concatenate([events, time], -1))
        return found.reshape(*found.shape[:-1], 2, self.heads, -1)

    def __call__(self, events: Vector, time: Vector, entries: Entries, visible: Bool[Array, "..."]) -> Vector:
        queries = dense(self.query, jnp.concatenate([events, time], -1))
        found = attend(
            queries.reshape(*queries.shape[:-1], self.heads, -1), entries, visible, may_abstain=True
        )
        return events + jnp.tanh(found[..., : events.shape[-1]])


class AttNHP(Decoder):
    """It attends to the last `model.context` events."""

    ROUGHNESS = 2  # attention can switch sharply between events

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.config = config = blueprint.config
        size, self.waves = config.hidden_size, config.time_size // 2
        self.embedding = mark_embedding(blueprint, rngs)
        self.real = nnx.Linear(config.mark_size + blueprint.latent_size, size, rngs=rngs)
        self.possible = FromLatent(blueprint, size, rngs)
        time_size = 2 * self.waves + len(GAP_BUMPS)
        self.layers = nnx.List([Layer(size, time_size, config.heads, rngs) for _ in range(config.layers)])
        self.head = SoftplusHead(blueprint, size, rngs)

    def _time(self, last: Float[Array, "*batch"], elapsed: Float[Array, "*batch"]) -> Vector:
        """Waves of the time, which fade through a long gap; and the gap on a logarithmic scale."""
        frequencies = np.geomspace(1, 1 / (5 * self.scales.largest), self.waves)
        fading = jnp.exp(-elapsed[..., None] * np.tile(frequencies, 2) / MAX_TURNS)
        bumps = gap_bumps(self.scales.log_gap(elapsed))
        return jnp.concatenate([sinusoids(last + elapsed, frequencies) * fading, bumps], -1)

    def _real(self, mark: Int[Array, "*batch"], z: Vector) -> Vector:
        return dense(self.real, jnp.concatenate([self.embedding(mark), z], -1))

    def initial_state(self, z: Float[Array, " latent"]) -> AttNHPState:
        return AttNHPState(Cache.empty(self.config), z)

    def update(self, state: AttNHPState, gap: Scalar, mark: Mark) -> AttNHPState:
        (layers, filled, last), kept = state.cache, []
        event, time = self._real(jnp.asarray(mark), state.z)[None], self._time(last, gap)[None]
        for layer, earlier in zip(self.layers, layers, strict=True):
            kept.append(pushed(earlier, layer.entries(event, time)[0]))
            event = layer(event, time, earlier, filled[None])
        return AttNHPState(Cache(tuple(kept), pushed(filled, True), last + gap), state.z)

    def _embed_rows(
        self, carry: AttNHPState, initial: AttNHPState, slots: Slots
    ) -> tuple[AttNHPState, PackedCaches, list[Entries]]:
        """Each row's last state, and the keys and values of its events in every layer."""
        caches, z, entries = PackedCaches.of(carry.cache, initial.cache, slots), initial.z[slots.sequence], []
        events, time = self._real(slots.mark, z).swapaxes(0, 1), self._time(caches.times[:, :-1], slots.gap.T)
        for depth, layer in enumerate(self.layers):
            entries.append(caches.entries(depth, layer.entries(events, time)))
            events = layer(events, time, entries[-1], caches.visible[:, :-1])
        last = take(caches.at(entries, slice(-1, None)), 0)
        return AttNHPState(last, z[-1]), caches, entries

    def scan(self, carry: AttNHPState, initial: AttNHPState, slots: Slots) -> tuple[AttNHPState, AttNHPState]:
        last, caches, entries = self._embed_rows(carry, initial, slots)
        return last, AttNHPState(caches.at(entries, slice(-1)), initial.z[slots.sequence])

    def scan_sharing(
        self, carry: AttNHPState, initial: AttNHPState, slots: Slots
    ) -> tuple[AttNHPState, AttNHPState, Complete]:
        last, caches, entries = self._embed_rows(carry, initial, slots)
        bare = Cache((), caches.visible[:, :-1].swapaxes(0, 1), caches.times[:, :-1].T)

        def complete(row: Int[Array, ""], state: AttNHPState) -> AttNHPState:
            return state._replace(cache=state.cache._replace(entries=take(tuple(entries), row)))

        return last, AttNHPState(bare, initial.z[slots.sequence]), complete

    def _hidden(self, state: AttNHPState, elapsed: Scalar) -> Float[Array, " size"]:
        event, time = self.possible(state.z)[None], self._time(state.cache.time, elapsed)[None]
        for layer, entries in zip(self.layers, state.cache.entries, strict=True):
            event = layer(event, time, entries, state.cache.filled[None])
        return event[0]

    def log_intensities(self, state: AttNHPState, elapsed: Scalar) -> Float[Array, " marks"]:
        return self.head.log_intensities(self._hidden(state, elapsed))

    def log_intensity(self, state: AttNHPState, elapsed: Scalar, mark: Mark) -> Scalar:
        return self.head.log_intensity(self._hidden(state, elapsed), mark)

    def total_intensity(self, state: AttNHPState, elapsed: Scalar) -> Scalar:
        return self.head.total(self.head.logits(self._hidden(state, elapsed)))

    def time_scale(self, state: AttNHPState) -> Scalar:
        return jnp.asarray(self.scales.smallest)

    def sample_gap(self, state: AttNHPState, elapsed: Scalar, key: PRNGKeyArray) -> Scalar:
        """Attention has no useful bound, so this inverts the intensity as it runs between many knots.

        By the last knot every wave has faded, and the intensity is constant.
        """
        smallest = self.scales.smallest
        knots = np.geomspace(smallest, 100 * self.scales.largest, SAMPLING_KNOTS) - smallest
        rates = jax.vmap(self.total_intensity, (None, 0))(state, jnp.asarray(knots))
        return elapsed + LinearRate(knots, rates + 1e-30).sample(elapsed, key)
