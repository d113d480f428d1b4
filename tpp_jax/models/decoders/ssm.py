"""A deep continuous-time state-space decoder, after S2P2 (Chang, Boyd et al., 2025).

Each layer holds complex modes x. An event adds an impulse that depends on its mark, and sets a pace that
scales the modes' rates Λ until the next. Between events, with the layer's input u held at its latest value,

    x(s) = exp(Λs) x(0) + (exp(Λs) − 1) B u,    next u = LayerNorm(u + GELU(C x + D u)).

Given the layer below, this is linear in x, so one parallel scan finds a layer's states at every event.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.events.slots import Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.layers.activations import cos_and_sin, gelu, softplus
from tpp_jax.models.layers.dense import Vector
from tpp_jax.models.layers.embeddings import FromLatent, mark_embedding
from tpp_jax.models.layers.softplus_head import SoftplusHead
from tpp_jax.process.base import Mark, Scalar, select

MAX_TURNS = 2.0  # radians that a mode turns while it decays by e; this keeps quadrature accurate


class SSMState(NamedTuple):
    modes: tuple[Float[Array, "... modes"], ...]  # for each layer: real parts, then imaginary parts
    paces: tuple[Float[Array, "... paces"], ...]
    z: Float[Array, "... latent"]


def _times(a: Vector, b: Vector) -> Vector:
    """The complex product, on real arrays, which XLA vectorises better."""
    (a_real, a_imag), (b_real, b_imag) = jnp.split(a, 2, -1), jnp.split(b, 2, -1)
    return jnp.concatenate([a_real * b_real - a_imag * b_imag, a_real * b_imag + a_imag * b_real], -1)


def _compose(earlier: tuple[Vector, Vector], later: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
    return _times(later[0], earlier[0]), _times(later[0], earlier[1]) + later[1]


class Layer(nnx.Module):
    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        size, modes = blueprint.config.hidden_size, blueprint.config.state_size
        event_size = blueprint.config.mark_size + blueprint.latent_size
        self.log_decay = nnx.Param(jnp.log(blueprint.scales.spread_rates(modes)))
        self.turn = nnx.Param(0.5 * jax.random.normal(rngs.params(), (modes,)))
        self.start = FromLatent(blueprint, 3 * modes, rngs)
        self.from_input = nnx.Linear(size, 3 * modes, use_bias=False, rngs=rngs)
        self.from_event = nnx.Linear(event_size, 3 * modes, rngs=rngs)
        self.output = nnx.Linear(2 * modes, size, rngs=rngs)
        self.skip = nnx.Param(jnp.full(size, 0.5))
        self.norm = nnx.LayerNorm(size, epsilon=1e-2, rngs=rngs)

    @staticmethod
    def split(both: Vector) -> tuple[Vector, Vector]:
        """Cut a projection into its parts for the modes and for the pace."""
        modes = both.shape[-1] // 3
        return both[..., : 2 * modes], both[..., 2 * modes :]

    def decay(self, pace: Vector) -> Vector:
        return jnp.exp(self.log_decay[...]) * softplus(pace + np.log(np.e - 1))

    def transition(self, pace: Vector, elapsed: Float[Array, "*batch"]) -> Vector:
        decayed = jnp.minimum(self.decay(pace) * elapsed[..., None], 40)
        angle, size = decayed * MAX_TURNS * jnp.tanh(self.turn[...]), jnp.exp(-decayed)
        return jnp.concatenate([size * part for part in cos_and_sin(angle)], -1)

    def emit(self, modes: Vector, inputs: Vector) -> Vector:
        return self.norm(inputs + gelu(self.output(modes) + self.skip[...] * inputs))


class StateSpace(Decoder):
    ROUGHNESS = 2  # its modes turn, and normalising sharpens them
    POINT_SIZE = 0.2  # each point passes through every layer

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        size = blueprint.config.hidden_size
        self.embedding = mark_embedding(blueprint, rngs)
        self.ground = FromLatent(blueprint, size, rngs)
        self.layers = nnx.List([Layer(blueprint, rngs) for _ in range(blueprint.config.layers)])
        self.head = SoftplusHead(blueprint, size, rngs)

    def _evolve(self, state: SSMState, elapsed: Scalar) -> tuple[Vector, list[tuple[Vector, Vector]]]:
        """The top layer's output; and each layer's modes, and its input's share of the next pace."""
        inputs, layers = self.ground(state.z), []
        for layer, modes, pace in zip(self.layers, state.modes, state.paces, strict=True):
            held, next_pace = layer.split(layer.from_input(inputs))
            modes = _times(layer.transition(pace, elapsed), modes + held) - held
            layers.append((modes, next_pace))
            inputs = layer.emit(modes, inputs)
        return inputs, layers

    def initial_state(self, z: Float[Array, " latent"]) -> SSMState:
        modes, paces = zip(*(layer.split(jnp.tanh(layer.start(z))) for layer in self.layers), strict=True)
        return SSMState(modes, paces, z)

    def update(self, state: SSMState, gap: Scalar, mark: Mark) -> SSMState:
        event = jnp.concatenate([self.embedding(mark), state.z])
        jumps = [layer.split(layer.from_event(event)) for layer in self.layers]
        modes, paces = zip(*jax.tree.map(jnp.add, self._evolve(state, gap)[1], jumps), strict=True)
        return SSMState(modes, paces, state.z)

    def scan(self, carry: SSMState, initial: SSMState, slots: Slots) -> tuple[SSMState, SSMState]:
        def before(after: Array, carried: Array, fresh: Array) -> Array:
            return select(slots.first, fresh[slots.sequence], jnp.concatenate([carried[None], after[:-1]]))

        z = initial.z[slots.sequence]
        events = jnp.concatenate([self.embedding(slots.mark), z], -1)
        opening = slots.first.at[0].set(True)
        inputs, found = self.ground(z), []
        for depth, layer in enumerate(self.layers):
            held, next_pace = layer.split(layer.from_input(inputs))
            impulse, pace_jump = layer.split(layer.from_event(events))
            paces_after = next_pace + pace_jump
            paces = before(paces_after, carry.paces[depth], initial.paces[depth])
            transition = layer.transition(paces, slots.gap)
            # Where a row or a sequence opens, the known modes enter the offset and the past is cut off.
            known = before(0 * held, carry.modes[depth], initial.modes[depth])
            offset = _times(transition, known + held) - held + impulse
            _, after = jax.lax.associative_scan(_compose, (transition * ~opening[..., None], offset))
            found.append(
                (after[-1], paces_after[-1], before(after, carry.modes[depth], initial.modes[depth]), paces)
            )
            inputs = layer.emit(after - impulse, inputs)
        last_modes, last_paces, all_modes, all_paces = zip(*found, strict=True)
        return SSMState(last_modes, last_paces, z[-1]), SSMState(all_modes, all_paces, z)

    def log_intensities(self, state: SSMState, elapsed: Scalar) -> Float[Array, " marks"]:
        return self.head.log_intensities(self._evolve(state, elapsed)[0])

    def log_intensity(self, state: SSMState, elapsed: Scalar, mark: Mark) -> Scalar:
        return self.head.log_intensity(self._evolve(state, elapsed)[0], mark)

    def total_intensity(self, state: SSMState, elapsed: Scalar) -> Scalar:
        return self.head.total(self.head.logits(self._evolve(state, elapsed)[0]))

    def time_scale(self, state: SSMState) -> Scalar:
        decays = [layer.decay(pace).max() for layer, pace in zip(self.layers, state.paces, strict=True)]
        return 1 / (jnp.array(decays).max() + 1 / self.scales.largest)
