"""The cell of the neural Hawkes process: an LSTM whose memory decays between events.

Its scan has a derivative written by hand. JAX's own would store some twenty arrays at each step, and take a
fifth longer over a training step.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.models.layers.activations import softplus
from tpp_jax.models.layers.dense import Vector, recurrent_weights, times, times_tangent
from tpp_jax.process.base import select

Lookup = tuple[Float[Array, "_ _"], Int[Array, "..."]]  # a table, and the rows to take from it

# The gates are i, f, ī, f̄, o, the candidate and δ. One tanh serves them all, as σ(x) = (1 + tanh(x / 2)) / 2.
GATE_SCALES = (0.5, 0.5, 0.5, 0.5, 0.5, 1.0, 0.5)


class Memory(NamedTuple):
    cell: Vector  # c
    limit: Vector  # c̄
    decay: Vector  # δ
    output: Vector  # o

    def hidden(self, paced: Vector) -> Vector:
        """h = o ⊙ tanh(c̄ + (c − c̄) exp(−δs)), where s is the time since the event in each unit's own pace."""
        return self.output * jnp.tanh(self.faded(jnp.exp(-self.decay * paced)))

    def faded(self, kept: Vector) -> Vector:
        return self.limit + (self.cell - self.limit) * kept


class _Activations(NamedTuple):
    kept: Vector  # exp(−δs)
    squashed: Vector  # the tanh of the faded cell
    gates: Vector  # the tanh of each, at its scale


class ContinuousLSTM(nnx.Module):
    def __init__(self, input_size: int, size: int, rngs: nnx.Rngs) -> None:
        self.project = nnx.Linear(input_size, len(GATE_SCALES) * size, rngs=rngs)
        self.recurrent = recurrent_weights(size, len(GATE_SCALES), rngs)

    def _drive(self, inputs: list[Lookup]) -> Vector:
        bias, kernel, drives = self.project.bias[...], self.project.kernel[...], []  # type: ignore[index]
        for table, index in inputs:
            part, kernel = jnp.split(kernel, [table.shape[1]])
            if part.size:
                # Marks and sequences recur, so their tables are often smaller than the slots.
                few = len(table) < index.size
                drives.append((table @ part + bias)[index] if few else times(table[index], part) + bias)
                bias = 0
        return sum(drives[1:], drives[0])

    def step(self, memory: Memory, inputs: list[Lookup], paced: Vector) -> Memory:
        return _step(self.recurrent[...], memory, self._drive(inputs), paced)[0]

    def scan(
        self,
        carry: Memory,
        fresh: Memory,
        reset: Bool[Array, "length rows"],
        inputs: list[Lookup],
        paced: Vector,
    ) -> tuple[Memory, Memory]:
        """The last memory, and the memory before each step, which is `fresh` wherever `reset` is set."""
        return _scan(self.recurrent[...], reset, carry, fresh, self._drive(inputs), paced)


def _sigmoid(tanh: Vector) -> Vector:
    return 0.5 + 0.5 * tanh


def _step(recurrent: Array, memory: Memory, drive: Vector, paced: Vector) -> tuple[Memory, _Activations]:
    kept, size = jnp.exp(-memory.decay * paced), len(recurrent)
    faded = memory.faded(kept)
    squashed = jnp.tanh(faded)
    logits = drive + (memory.output * squashed) @ recurrent
    gates = jnp.tanh(logits * np.repeat(GATE_SCALES, size))
    admit, keep, admit_limit, keep_limit, output, candidate, _ = jnp.split(gates, len(GATE_SCALES), -1)
    after = Memory(
        _sigmoid(keep) * faded + _sigmoid(admit) * candidate,
        _sigmoid(keep_limit) * memory.limit + _sigmoid(admit_limit) * candidate,
        softplus(logits[..., -size:]),
        _sigmoid(output),
    )
    return after, _Activations(kept, squashed, gates)


def _step_tangent(
    transposed: Array,
    memory: Memory,
    paced: Vector,
    activations: _Activations,
    d_memory: Memory,
    d_drive: Vector,
    d_paced: Vector,
) -> Memory:
    """How `_step` changes with its memory, its drive and its time."""
    kept, squashed, gates = activations
    d_kept = -kept * (d_memory.decay * paced + memory.decay * d_paced)
    d_faded = d_memory.cell * kept + d_memory.limit * (1 - kept) + (memory.cell - memory.limit) * d_kept
    d_hidden = d_memory.output * squashed + memory.output * (1 - squashed**2) * d_faded
    d_logits = jnp.split(d_drive + jnp.einsum("rh,gh->rg", d_hidden, transposed), len(GATE_SCALES), -1)
    admit, keep, admit_limit, keep_limit, _, candidate, decay = parts = jnp.split(gates, len(GATE_SCALES), -1)
    d_admit, d_keep, d_admit_limit, d_keep_limit, d_output, d_candidate = (
        scale**2 * (1 - gate**2) * d_logit
        for scale, gate, d_logit in zip(GATE_SCALES[:-1], parts, d_logits, strict=False)
    )
    return Memory(
        _sigmoid(keep) * d_faded
        + d_keep * memory.faded(kept)
        + _sigmoid(admit) * d_candidate
        + d_admit * candidate,
        _sigmoid(keep_limit) * d_memory.limit
        + d_keep_limit * memory.limit
        + _sigmoid(admit_limit) * d_candidate
        + d_admit_limit * candidate,
        _sigmoid(decay) * d_logits[-1],
        d_output,
    )


def _loop(recurrent: Array, reset: Array, carry: Memory, *steps: Array | Memory) -> tuple[Memory, tuple]:
    def step(memory: Memory, inputs: tuple) -> tuple[Memory, tuple[Memory, _Activations]]:
        reset, fresh, drive, paced = inputs
        memory = select(reset, fresh, memory)
        after, activations = _step(recurrent, memory, drive, paced)
        return after, (memory, activations)

    return jax.lax.scan(step, carry, (reset, *steps))


@jax.custom_jvp
def _scan(
    recurrent: Array, reset: Array, carry: Memory, fresh: Memory, drive: Vector, paced: Vector
) -> tuple[Memory, Memory]:
    last, (memory, _) = _loop(recurrent, reset, carry, fresh, drive, paced)
    return last, memory


@_scan.defjvp
def _scan_jvp(primals: tuple, tangents: tuple) -> tuple[tuple[Memory, Memory], tuple[Memory, Memory]]:
    recurrent, reset, *_, paced = primals
    d_recurrent, _, d_carry, d_fresh, d_drive, d_paced = tangents
    last, (memory, activations) = _loop(*primals)
    # Without the barrier, the backward pass would transpose the matrix at every step.
    transposed = jax.lax.optimization_barrier(recurrent.T)

    @partial(jax.checkpoint, prevent_cse=False)  # or JAX would store each coefficient
    def step(d_memory: Memory, inputs: tuple) -> tuple[Memory, Memory]:
        reset, memory, paced, activations, d_fresh, d_drive, d_paced = inputs
        d_memory = select(reset, d_fresh, d_memory)
        return _step_tangent(transposed, memory, paced, activations, d_memory, d_drive, d_paced), d_memory

    # As in `histories.recurrent`, a change in the matrix acts like a change in the drive.
    d_drive += times_tangent(memory.output * activations.squashed, d_recurrent)
    steps = reset, memory, paced, activations, d_fresh, d_drive, d_paced
    return (last, memory), jax.lax.scan(step, d_carry, steps)
