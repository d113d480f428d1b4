"""The plain recurrent cell: h ← tanh(W x + U h + b)."""

import jax.numpy as jnp

from tpp_jax.models.histories.recurrent import RecurrentCell
from tpp_jax.models.layers.dense import Vector


class Plain(RecurrentCell):
    GATES = 1

    @staticmethod
    def write(memory: Vector, bypass: None, gates: Vector) -> Vector:
        return jnp.tanh(gates)
