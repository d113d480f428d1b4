"""The neural Hawkes process of Mei and Eisner (2017): an LSTM whose cell decays between events."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.events.slots import Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.layers.activations import sigmoid, softplus
from tpp_jax.models.layers.continuous_lstm import ContinuousLSTM, Memory
from tpp_jax.models.layers.embeddings import FromLatent, mark_embedding
from tpp_jax.models.layers.softplus_head import SoftplusHead
from tpp_jax.process.base import Mark, Scalar, take


class NHPState(NamedTuple):
    memory: Memory
    z: Float[Array, "... latent"]


class NHP(Decoder):
    """h(s) = o ⊙ tanh(c̄ + (c − c̄) exp(−δs)). Each unit's δ is a softplus times a fixed base rate."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.size = size = blueprint.config.hidden_size
        self.embedding = mark_embedding(blueprint, rngs)
        self.start = FromLatent(blueprint, 4 * size, rngs)
        self.cell = ContinuousLSTM(blueprint.config.mark_size + blueprint.latent_size, size, rngs)
        self.head = SoftplusHead(blueprint, size, rngs)

    def _paced(self, elapsed: Float[Array, "*batch"]) -> Float[Array, "*batch size"]:
        return elapsed[..., None] * self.scales.spread_rates(self.size)

    def _hidden(self, state: NHPState, elapsed: Float[Array, "*batch"]) -> Float[Array, "*batch size"]:
        return state.memory.hidden(self._paced(elapsed))

    def initial_state(self, z: Float[Array, " latent"]) -> NHPState:
        cell, limit, decay, output = jnp.split(self.start(z), 4)
        return NHPState(Memory(jnp.tanh(cell), jnp.tanh(limit), softplus(decay), sigmoid(output)), z)

    def update(self, state: NHPState, gap: Scalar, mark: Mark) -> NHPState:
        inputs = [(self.embedding.embedding[...], jnp.asarray(mark)), (state.z[None], jnp.array(0))]
        return NHPState(self.cell.step(state.memory, inputs, self._paced(gap)), state.z)

    def scan(self, carry: NHPState, initial: NHPState, slots: Slots) -> tuple[NHPState, NHPState]:
        fresh, z = take(initial, slots.sequence)
        inputs = [(self.embedding.embedding[...], slots.mark), (initial.z, slots.sequence)]
        last, memory = self.cell.scan(carry.memory, fresh, slots.first, inputs, self._paced(slots.gap))
        return NHPState(last, z[-1]), NHPState(memory, z)

    def log_intensities(self, state: NHPState, elapsed: Scalar) -> Float[Array, " marks"]:
        return self.head.log_intensities(self._hidden(state, elapsed))

    def log_intensity(self, state: NHPState, elapsed: Scalar, mark: Mark) -> Scalar:
        return self.head.log_intensity(self._hidden(state, elapsed), mark)

    def total_intensity(self, state: NHPState, elapsed: Scalar) -> Scalar:
        return self.head.total(self.head.logits(self._hidden(state, elapsed)))

    def time_scale(self, state: NHPState) -> Scalar:
        fastest = (state.memory.decay * self.scales.spread_rates(self.size)).max()
        return 1 / (fastest + 1 / self.scales.largest)

    def bound(self, state: NHPState, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        # Each coordinate of h is monotone between events, so it lies between its values at the edges.
        hidden = self._hidden(state, edges)
        middle, half_range = (hidden[1:] + hidden[:-1]) / 2, jnp.abs(hidden[1:] - hidden[:-1]) / 2
        return self.head.total(self.head.logits(middle) + half_range @ jnp.abs(self.head.weight[...]).T)
