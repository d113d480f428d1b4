"""What the plain cell, the GRU and the LSTM share: a scan that leaves one matrix product in its loop."""

from functools import partial
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array

from tpp_jax.models.histories.base import History, RowMemories, SlotFlags, SlotInputs, SlotMemories
from tpp_jax.models.layers.dense import Vector, dense, recurrent_weights, times_tangent
from tpp_jax.process.base import select


class RecurrentCell(History):
    """One step is `write(memory, bypass, drive + read(memory) @ recurrent)`.

    The drive and the bypass depend on the event alone, so they are computed for all slots before the loop.
    `read` and `write` have no parameters.
    """

    GATES: int
    PARTS = 1  # the memory is so many vectors side by side

    def __init__(self, input_size: int, size: int, rngs: nnx.Rngs) -> None:
        self.memory_size = self.PARTS * size
        self.project = nnx.Linear(input_size, self.GATES * size, rngs=rngs)
        self.recurrent = recurrent_weights(size, self.GATES, rngs)

    def drive(self, inputs: Vector) -> tuple[Vector, Vector | None]:
        """What the inputs add to the gates; and the bypass, which reaches `write` without passing them."""
        return dense(self.project, inputs), None

    @staticmethod
    def write(memory: Vector, bypass: Any, gates: Vector) -> Vector:
        raise NotImplementedError

    def step(self, memory: Vector, inputs: Vector) -> Vector:
        drive, bypass = self.drive(inputs)
        return self.write(memory, bypass, drive + self.read(memory) @ self.recurrent[...])

    def scan(
        self,
        carry: RowMemories,
        fresh: SlotMemories,
        reset: SlotFlags,
        inputs: SlotInputs,
        event: SlotFlags | None = None,
    ) -> tuple[RowMemories, SlotMemories]:
        drive, bypass = self.drive(inputs)
        return _scan(type(self), self.recurrent[...], (reset, event), carry, fresh, drive, bypass)


def _loop(
    cell: type[RecurrentCell],
    recurrent: Array,
    flags: tuple,
    carry: Array,
    fresh: Array,
    drive: Array,
    bypass: Any,
) -> tuple[Array, Array]:
    def step(memory: Array, slot: tuple) -> tuple[Array, Array]:
        (reset, event), fresh, drive, bypass = slot
        before = select(reset, fresh, memory)
        after = cell.write(before, bypass, drive + cell.read(before) @ recurrent)
        return after if event is None else select(event, after, before), before

    return jax.lax.scan(step, carry, (flags, fresh, drive, bypass))


_scan = jax.custom_jvp(_loop, nondiff_argnums=(0,))


@_scan.defjvp
def _scan_jvp(cell: type[RecurrentCell], primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    # A change in the matrix acts like a change in the drive. Saying so turns its gradient into one large
    # product after the loop, in place of a small one and an accumulation at every step.
    recurrent, flags, *rest = primals
    d_recurrent, _, d_carry, d_fresh, d_drive, d_bypass = tangents
    (last, before), linear = jax.linearize(partial(_loop, cell, recurrent, flags), *rest)
    d_drive += times_tangent(cell.read(before), d_recurrent)
    return (last, before), linear(d_carry, d_fresh, d_drive, d_bypass)
