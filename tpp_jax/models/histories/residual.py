"""A deeper history: residual blocks as in a transformer, with a linear recurrence in place of attention."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.histories.base import History, RowMemories, SlotFlags, SlotInputs, SlotMemories
from tpp_jax.models.layers.activations import sigmoid
from tpp_jax.models.layers.dense import Vector, dense, insert_inputs
from tpp_jax.models.layers.linear_scan import Recurred, recur
from tpp_jax.models.layers.noise import Dropout
from tpp_jax.models.mark_laws.choosing import has_rare_marks
from tpp_jax.process.base import select

LONGEST_MEMORY = 300.0  # events that the slowest unit remembers before training
CATALOGUE_DROPOUT = 0.1
EXPANSION = 2  # the width of a block's feed-forward layer, as a multiple of the history's


def normalised(vectors: Vector) -> Vector:
    """RMS normalisation. A linear layer always follows, so it needs no gain of its own."""
    return vectors * jax.lax.rsqrt((vectors**2).mean(-1, keepdims=True) + 1e-4)


def _silu(values: Vector) -> Vector:
    return values * sigmoid(values)


class Block(nnx.Module):
    """h ← a ⊙ h + (1 − a) ⊙ v, read through an output gate, and then a feed-forward layer."""

    def __init__(self, size: int, dropout: float, rngs: nnx.Rngs) -> None:
        self.gates = nnx.Linear(size, 3 * size, rngs=rngs)
        # a / (1 − a) is about the number of events that a unit remembers.
        self.gates.bias = nnx.Param(
            jnp.concatenate([np.linspace(-2, np.log(LONGEST_MEMORY), size), np.zeros(size), np.ones(size)])
        )
        self.read = nnx.Linear(size, size, rngs=rngs)
        self.widen = nnx.Linear(size, EXPANSION * size, rngs=rngs)
        self.narrow = nnx.Linear(EXPANSION * size, size, rngs=rngs)
        self.read_dropout, self.narrow_dropout = Dropout(dropout), Dropout(dropout)

    def before_recurrence(self, residual: Vector) -> tuple[Vector, Vector, Vector]:
        """a, (1 − a) ⊙ v, and the output gate."""
        logits, value, gate = jnp.split(dense(self.gates, normalised(residual)), 3, -1)
        keep = sigmoid(logits)
        return keep, (1 - keep) * value, _silu(gate)

    def after_recurrence(self, residual: Vector, memory: Vector, gate: Vector) -> Vector:
        residual += self.read_dropout(dense(self.read, memory * gate))
        wide = _silu(dense(self.widen, normalised(residual)))
        return residual + self.narrow_dropout(dense(self.narrow, wide))


class ResidualRecurrence(History):
    """The memory is each block's h, and then the last block's output, which is all that the decoder reads."""

    def __init__(
        self, input_size: int, size: int, rngs: nnx.Rngs, layers: int = 2, dropout: float = 0.0
    ) -> None:
        self.size = size
        self.memory_size = (layers + 1) * size
        self.entry = nnx.Linear(input_size, size, rngs=rngs)
        self.entry_dropout = Dropout(dropout)
        self.blocks = nnx.List([Block(size, dropout, rngs) for _ in range(layers)])

    @classmethod
    def build(cls, blueprint: Blueprint, input_size: int, rngs: nnx.Rngs) -> History:
        config = blueprint.config
        dropout = config.dropout
        if dropout is None:  # The vectors of many marks are enough to memorise the training sequences.
            dropout = CATALOGUE_DROPOUT if has_rare_marks(config, blueprint.num_marks) else 0.0
        return cls(input_size, config.hidden_size, rngs, config.layers, dropout)

    def widened(
        self, blueprint: Blueprint, input_size: int, position: int, count: int, rngs: nnx.Rngs
    ) -> History:
        insert_inputs(self.entry, position, count, rngs)
        return self

    def read(self, memory: Vector) -> Vector:  # type: ignore[override]
        return memory[..., -self.size :]

    def _parts(self, memory: Vector) -> list[Array]:
        return jnp.split(memory, len(self.blocks) + 1, -1)

    def step(self, memory: Float[Array, " memory"], inputs: Vector) -> Float[Array, " memory"]:
        residual = self.entry_dropout(dense(self.entry, inputs))
        parts = []
        for block, before in zip(self.blocks, self._parts(memory)[:-1], strict=True):
            keep, add, gate = block.before_recurrence(residual)
            parts.append(keep * before + add)
            residual = block.after_recurrence(residual, parts[-1], gate)
        return jnp.concatenate([*parts, normalised(residual)])

    def scan(
        self,
        carry: RowMemories,
        fresh: SlotMemories,
        reset: SlotFlags,
        inputs: SlotInputs,
        event: SlotFlags | None = None,
    ) -> tuple[RowMemories, SlotMemories]:
        has_event = jnp.ones_like(reset) if event is None else event
        carried_parts, fresh_parts = self._parts(carry), self._parts(fresh)
        parts: list[Recurred] = []

        def recur_next_part(keep: Array, add: Array) -> Array:
            keep = select(has_event, keep, jnp.ones_like(keep))
            add = select(has_event, add, jnp.zeros_like(add))
            parts.append(recur(carried_parts[len(parts)], fresh_parts[len(parts)], reset, keep, add))
            return parts[-1].after

        residual = self.entry_dropout(dense(self.entry, inputs))
        for block in self.blocks:
            keep, add, gate = block.before_recurrence(residual)
            residual = block.after_recurrence(residual, recur_next_part(keep, add), gate)
        recur_next_part(jnp.zeros_like(residual), normalised(residual))  # each event replaces the output

        last = jnp.concatenate([part.after[-1] for part in parts], -1)
        return last, jnp.concatenate([part.before for part in parts], -1)
