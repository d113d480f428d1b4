"""The gated recurrent unit."""

import jax.numpy as jnp

from tpp_jax.models.histories.recurrent import RecurrentCell
from tpp_jax.models.layers.activations import sigmoid
from tpp_jax.models.layers.dense import Vector, dense


class GRU(RecurrentCell):
    GATES = 3

    def drive(self, inputs: Vector) -> tuple[Vector, Vector]:
        # The reset gate scales only the memory's part of the candidate, so the input's part bypasses it.
        projected = dense(self.project, inputs)
        candidate_start = 2 * self.memory_size
        is_gate = jnp.arange(projected.shape[-1]) < candidate_start
        return projected * is_gate, projected[..., candidate_start:]

    @staticmethod
    def write(memory: Vector, bypass: Vector, gates: Vector) -> Vector:
        reset, keep, from_memory = jnp.split(gates, 3, -1)
        candidate = jnp.tanh(bypass + sigmoid(reset) * from_memory)
        return candidate + sigmoid(keep) * (memory - candidate)
