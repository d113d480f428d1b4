"""The neural Hawkes process of Mei and Eisner (2017): an LSTM whose cell decays between events."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from tpp_jax.data.slots import Slots
from tpp_jax.models.decoders.base import Blueprint, Decoder, FromLatent, mark_embedding
from tpp_jax.models.layers.activations import sigmoid, softplus
from tpp_jax.models.layers.recurrence import Cell, Vector, times
from tpp_jax.models.layers.softplus_head import SoftplusHead
from tpp_jax.process.base import Mark, Scalar

Lookup = tuple[Float[Array, "_ _"], Int[Array, "..."]]  # a table, and the rows to take from it


class NHPState(NamedTuple):
    memory: Float[Array, "... memory"]  # the cell c, its limit c̄, the decay δ and the output gate o
    z: Float[Array, "... latent"]


class ContinuousLSTM(Cell):
    """Its side input is the gap times each unit's base rate."""

    GATES, PARTS = 7, 4

    def drive(self, inputs: list[Lookup], side: Vector) -> tuple[Vector, Vector]:
        drive, kernel = self.project.bias[...], self.project.kernel[...]  # type: ignore[index]
        for table, index in inputs:
            part, kernel = jnp.split(kernel, [table.shape[1]])
            if part.size:
                # Marks and sequences recur, so their tables are often smaller than the slots.
                drive += (table @ part)[index] if len(table) < index.size else times(table[index], part)
        return drive, side

    @staticmethod
    def decayed(memory: Vector, side: Vector) -> Vector:
        cell, limit, decay, _ = jnp.split(memory, 4, -1)
        return limit + (cell - limit) * jnp.exp(-decay * side)

    @staticmethod
    def read(memory: Vector, side: Vector) -> Vector:  # type: ignore[override]
        return jnp.split(memory, 4, -1)[3] * jnp.tanh(ContinuousLSTM.decayed(memory, side))

    @staticmethod
    def write(memory: Vector, side: Vector, gates: Vector) -> Vector:
        admit, keep, admit_limit, keep_limit, output, candidate, decay = jnp.split(gates, 7, -1)
        candidate = jnp.tanh(candidate)
        cell = sigmoid(keep) * ContinuousLSTM.decayed(memory, side) + sigmoid(admit) * candidate
        limit = sigmoid(keep_limit) * jnp.split(memory, 4, -1)[1] + sigmoid(admit_limit) * candidate
        return jnp.concatenate([cell, limit, softplus(decay), sigmoid(output)], -1)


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
        return self.cell.read(state.memory, self._paced(elapsed))

    def initial_state(self, z: Float[Array, " latent"]) -> NHPState:
        cell, limit, decay, output = jnp.split(self.start(z), 4)
        parts = jnp.tanh(cell), jnp.tanh(limit), softplus(decay), sigmoid(output)
        return NHPState(jnp.concatenate(parts), z)

    def update(self, state: NHPState, gap: Scalar, mark: Mark) -> NHPState:
        inputs = [(self.embedding.embedding[...], jnp.asarray(mark)), (state.z[None], jnp.array(0))]
        return NHPState(self.cell.step(state.memory, inputs, self._paced(gap)), state.z)

    def scan(self, carry: NHPState, initial: NHPState, slots: Slots) -> tuple[NHPState, NHPState]:
        fresh, z = initial.memory[slots.sequence], initial.z[slots.sequence]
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
        fastest = (jnp.split(state.memory, 4)[2] * self.scales.spread_rates(self.size)).max()
        return 1 / (fastest + 1 / self.scales.largest)

    def bound(self, state: NHPState, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        # Each coordinate of h is monotone between events, so it lies between its values at the edges.
        hidden = self._hidden(state, edges)
        middle, half_range = (hidden[1:] + hidden[:-1]) / 2, jnp.abs(hidden[1:] - hidden[:-1]) / 2
        return self.head.total(self.head.logits(middle) + half_range @ jnp.abs(self.head.weight[...]).T)
