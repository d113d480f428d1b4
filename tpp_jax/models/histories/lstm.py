"""The long short-term memory cell. Its memory is the hidden vector, and then the cell vector."""

import jax.numpy as jnp

from tpp_jax.models.histories.recurrent import RecurrentCell
from tpp_jax.models.layers.activations import sigmoid
from tpp_jax.models.layers.dense import Vector


class LSTM(RecurrentCell):
    GATES = 4
    PARTS = 2

    @staticmethod
    def read(memory: Vector) -> Vector:
        hidden, _ = jnp.split(memory, 2, -1)
        return hidden

    @staticmethod
    def write(memory: Vector, bypass: None, gates: Vector) -> Vector:
        _, cell = jnp.split(memory, 2, -1)
        admit, keep, output, candidate = jnp.split(gates, 4, -1)
        cell = sigmoid(keep) * cell + sigmoid(admit) * jnp.tanh(candidate)
        return jnp.concatenate([sigmoid(output) * jnp.tanh(cell), cell], -1)
