"""Recurrent cells, and a scan over packed rows that keeps all but one matrix product out of its loop."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from tpp_jax.models.importing import imported
from tpp_jax.models.layers.activations import sigmoid
from tpp_jax.process.base import select

Vector = Float[Array, "*#batch _"]


def times(vectors: Vector, matrix: Float[Array, "_ _"]) -> Vector:
    """`vectors @ matrix` over one batch axis: with more, XLA copies the gradient to transpose it."""
    return (vectors.reshape(-1, len(matrix)) @ matrix).reshape(*vectors.shape[:-1], matrix.shape[1])


def times_tangent(vectors: Vector, d_matrix: Float[Array, "_ _"]) -> Vector:
    """`times`, with a gradient for the matrix that needs no transpose, which halves its time."""
    columns = jax.lax.optimization_barrier(vectors.reshape(-1, len(d_matrix)).T)
    return jnp.einsum("hs,hg->sg", columns, d_matrix).reshape(*vectors.shape[:-1], d_matrix.shape[1])


def dense(layer: nnx.Linear, vectors: Vector) -> Vector:
    return times(vectors, layer.kernel[...]) + layer.bias[...]  # type: ignore[index]


def recurrent_weights(size: int, gates: int, rngs: nnx.Rngs) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), (size, gates * size)) * (2 * size) ** -0.5)


class History(nnx.Module):
    """Turns a user's events into a memory, from which a decoder reads `size` numbers.

    A subclass is built as `Subclass(input_size, size, rngs)`, sets `memory_size` and writes `step`. A memory
    starts with every entry between -1 and 1.
    """

    memory_size: int

    def __init__(self, input_size: int, size: int, rngs: nnx.Rngs) -> None:
        self.memory_size = size

    def step(self, memory: Vector, inputs: Vector) -> Vector:
        """The memory after one more event."""
        raise NotImplementedError

    @staticmethod
    def read(memory: Vector) -> Vector:
        """The `size` numbers that the decoder sees."""
        return memory

    def scan(
        self,
        carry: Float[Array, "rows memory"],
        fresh: Float[Array, "length rows memory"],
        reset: Bool[Array, "length rows"],
        inputs: Float[Array, "length rows _"],
    ) -> tuple[Float[Array, "rows memory"], Float[Array, "length rows memory"]]:
        """The last memory, and the memory before each step, which is `fresh` wherever `reset` is set."""

        def step(memory: Array, slot: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            memory = select(slot[0], slot[1], memory)
            return jax.vmap(self.step)(memory, slot[2]), memory

        return jax.lax.scan(step, carry, (reset, fresh, inputs))


class Cell(History):
    """One step is `write(memory, side, drive + read(memory) @ recurrent)`.

    `read` and `write` hold no parameters. The memory is `PARTS` vectors side by side.
    """

    GATES: int
    PARTS = 1

    def __init__(self, input_size: int, size: int, rngs: nnx.Rngs) -> None:
        self.memory_size = self.PARTS * size
        self.project = nnx.Linear(input_size, self.GATES * size, rngs=rngs)
        self.recurrent = recurrent_weights(size, self.GATES, rngs)

    def drive(self, inputs: Vector) -> tuple[Vector, Any]:
        """What the inputs add to the gates, and the side input."""
        return dense(self.project, inputs), None

    @staticmethod
    def write(memory: Vector, side: Any, gates: Vector) -> Vector:
        raise NotImplementedError

    def step(self, memory: Vector, inputs: Vector) -> Vector:
        drive, side = self.drive(inputs)
        return self.write(memory, side, drive + self.read(memory) @ self.recurrent[...])

    def scan(
        self,
        carry: Float[Array, "rows memory"],
        fresh: Float[Array, "length rows memory"],
        reset: Bool[Array, "length rows"],
        inputs: Float[Array, "length rows _"],
    ) -> tuple[Float[Array, "rows memory"], Float[Array, "length rows memory"]]:
        return _scan(type(self), self.recurrent[...], reset, carry, fresh, *self.drive(inputs))


def _loop(cell: type[Cell], recurrent: Array, reset: Array, carry: Array, *steps: Any) -> tuple[Array, Array]:
    def step(memory: Array, inputs: tuple) -> tuple[Array, Array]:
        reset, fresh, drive, side = inputs
        memory = select(reset, fresh, memory)
        return cell.write(memory, side, drive + cell.read(memory) @ recurrent), memory

    return jax.lax.scan(step, carry, (reset, *steps))


_scan = jax.custom_jvp(_loop, nondiff_argnums=(0,))


@_scan.defjvp
def _scan_jvp(cell: type[Cell], primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    # A change in the matrix acts like a change in the drive. Saying so turns its gradient into one large
    # product after the loop, in place of a small one and an accumulation at every step.
    recurrent, reset, *rest = primals
    d_recurrent, _, d_carry, d_fresh, d_drive, d_side = tangents
    outputs, linear = jax.linearize(partial(_loop, cell, recurrent, reset), *rest)
    return outputs, linear(
        d_carry, d_fresh, d_drive + times_tangent(cell.read(outputs[1]), d_recurrent), d_side
    )


class Plain(Cell):
    GATES = 1

    @staticmethod
    def write(memory: Vector, side: Any, gates: Vector) -> Vector:
        return jnp.tanh(gates)


class GRU(Cell):
    GATES = 3

    def drive(self, inputs: Vector) -> tuple[Vector, Any]:
        # The candidate's input goes around the reset gate.
        drive, size = super().drive(inputs)[0], self.memory_size
        return drive * (jnp.arange(3 * size) < 2 * size), drive[..., 2 * size :]

    @staticmethod
    def write(memory: Vector, side: Any, gates: Vector) -> Vector:
        reset, keep, candidate = jnp.split(gates, 3, -1)
        candidate = jnp.tanh(side + sigmoid(reset) * candidate)
        return candidate + sigmoid(keep) * (memory - candidate)


class LSTM(Cell):
    GATES, PARTS = 4, 2

    @staticmethod
    def read(memory: Vector) -> Vector:
        return jnp.split(memory, 2, -1)[0]

    @staticmethod
    def write(memory: Vector, side: Any, gates: Vector) -> Vector:
        admit, keep, output, candidate = jnp.split(gates, 4, -1)
        cell = sigmoid(keep) * jnp.split(memory, 2, -1)[1] + sigmoid(admit) * jnp.tanh(candidate)
        return jnp.concatenate([sigmoid(output) * jnp.tanh(cell), cell], -1)


CELLS: dict[str, type[History]] = {"plain": Plain, "gru": GRU, "lstm": LSTM}


def history_class(name: str) -> type[History]:
    return CELLS[name] if name in CELLS else imported(name, "model.cell", History)
