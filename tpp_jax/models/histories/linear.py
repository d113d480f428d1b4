"""A history whose gates depend on the event and not on the memory, so that a row is computed at once."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.histories.base import History, RowMemories, SlotFlags, SlotInputs, SlotMemories
from tpp_jax.models.layers.activations import sigmoid
from tpp_jax.models.layers.dense import Vector, dense, insert_inputs
from tpp_jax.models.layers.linear_scan import recur

LONGEST_MEMORY = 300.0  # events that the slowest unit remembers before training


class GatedLinearRecurrence(History):
    """Layers of h ← a ⊙ h + (1 − a) ⊙ v, with a small network between them. The memory is every h."""

    def __init__(self, input_size: int, size: int, rngs: nnx.Rngs, layers: int = 2) -> None:
        self.memory_size = layers * size
        self.entry = nnx.Linear(input_size, size, rngs=rngs)
        self.gates = nnx.List([nnx.Linear(size, 2 * size, rngs=rngs) for _ in range(layers)])
        self.between = nnx.List([nnx.Linear(size, size, rngs=rngs) for _ in range(layers - 1)])
        for gates in self.gates:
            # a / (1 − a) is about the number of events that a unit remembers.
            gates.bias = nnx.Param(jnp.append(np.linspace(-2, np.log(LONGEST_MEMORY), size), np.zeros(size)))

    @classmethod
    def build(cls, blueprint: Blueprint, input_size: int, rngs: nnx.Rngs) -> History:
        return cls(input_size, blueprint.config.hidden_size, rngs, blueprint.config.layers)

    def widened(
        self, blueprint: Blueprint, input_size: int, position: int, count: int, rngs: nnx.Rngs
    ) -> History:
        insert_inputs(self.entry, position, count, rngs)
        return self

    def _keep_and_add(self, depth: int, residual: Vector) -> tuple[Vector, Vector]:
        """a and (1 − a) ⊙ v of one layer."""
        logits, value = jnp.split(dense(self.gates[depth], jax.nn.gelu(residual)), 2, -1)
        keep = sigmoid(logits)
        return keep, (1 - keep) * value

    def step(self, memory: Float[jax.Array, " memory"], inputs: Vector) -> Float[jax.Array, " memory"]:
        residual = dense(self.entry, inputs)
        layers = []
        for depth, before in enumerate(jnp.split(memory, len(self.gates))):
            keep, add = self._keep_and_add(depth, residual)
            layers.append(keep * before + add)
            if depth < len(self.between):
                residual += dense(self.between[depth], layers[-1])
        return jnp.concatenate(layers)

    def scan(
        self,
        carry: RowMemories,
        fresh: SlotMemories,
        reset: SlotFlags,
        inputs: SlotInputs,
        event: SlotFlags | None = None,
    ) -> tuple[RowMemories, SlotMemories]:
        carry_of_layer = jnp.split(carry, len(self.gates), -1)
        fresh_of_layer = jnp.split(fresh, len(self.gates), -1)
        residual = dense(self.entry, inputs)
        layers = []
        for depth in range(len(self.gates)):
            keep, add = self._keep_and_add(depth, residual)
            if event is not None:
                keep = jnp.where(event[..., None], keep, 1)
                add = jnp.where(event[..., None], add, 0)
            layers.append(recur(carry_of_layer[depth], fresh_of_layer[depth], reset, keep, add))
            if depth < len(self.between):
                residual += dense(self.between[depth], layers[-1].after)
        last = jnp.concatenate([layer.after[-1] for layer in layers], -1)
        return last, jnp.concatenate([layer.before for layer in layers], -1)
