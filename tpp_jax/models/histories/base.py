"""The contract of a history."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.layers.dense import Vector
from tpp_jax.models.registry import find_class
from tpp_jax.process.base import select

RowMemories = Float[Array, "rows memory"]
SlotMemories = Float[Array, "length rows memory"]
SlotInputs = Float[Array, "length rows _"]
SlotFlags = Bool[Array, "length rows"]


class History(nnx.Module):
    """Turns a user's events into a memory. `model.cell` names it.

    A subclass writes `step`. It is built as `Subclass(input_size, size, rngs)`, where `size` is
    `model.hidden_size`, and sets `memory_size` if its memory has another size than that.
    """

    memory_size: int

    def __init__(self, input_size: int, size: int, rngs: nnx.Rngs) -> None:
        self.memory_size = size

    @classmethod
    def build(cls, blueprint: Blueprint, input_size: int, rngs: nnx.Rngs) -> "History":
        """Call the constructor. A history that needs more of the settings replaces this."""
        return cls(input_size, blueprint.config.hidden_size, rngs)

    def widened(
        self, blueprint: Blueprint, input_size: int, position: int, count: int, rngs: nnx.Rngs
    ) -> "History":
        """This new history of `input_size` inputs, with `count` more inputs inserted at `position`."""
        return self.build(blueprint, input_size + count, rngs)

    def init(self) -> Float[Array, " memory"]:
        """The memory before any event. A windowed decoder adds a function of z between -1 and 1."""
        return jnp.zeros(self.memory_size)

    def step(self, memory: Vector, inputs: Vector) -> Vector:
        """The memory after one more event."""
        raise NotImplementedError

    @staticmethod
    def read(memory: Vector) -> Vector:
        """The part of the memory that the decoder sees."""
        return memory

    @property
    def output_size(self) -> int:
        return len(self.read(self.init()))

    def scan(
        self,
        carry: RowMemories,
        fresh: SlotMemories,
        reset: SlotFlags,
        inputs: SlotInputs,
        event: SlotFlags | None = None,
    ) -> tuple[RowMemories, SlotMemories]:
        """The last memory of each row, and the memory before each slot. By default, `step` in a loop.

        Args:
            carry: The memory with which each row starts.
            fresh: The memory with which a slot starts where `reset` is set.
            reset: Whether each slot is the first of a sequence.
            inputs: What `step` reads of each slot.
            event: A stream gives this too. A slot where it is not set leaves the memory as it was.
        """

        def step(memory: Array, slot: tuple) -> tuple[Array, Array]:
            reset, fresh, inputs, event = slot
            before = select(reset, fresh, memory)
            after = jax.vmap(self.step)(before, inputs)
            return after if event is None else select(event, after, before), before

        return jax.lax.scan(step, carry, (reset, fresh, inputs, event))


def build_history(blueprint: Blueprint, input_size: int, rngs: nnx.Rngs) -> History:
    return find_class("cell", blueprint.config.cell, History).build(blueprint, input_size, rngs)
