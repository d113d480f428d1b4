"""The backbone of a windowed model. It starts each window from z and from totals over the references."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.events.slots import Instant, Slots
from tpp_jax.models.backbones.base import Backbone, EventInputs
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.fades import REFERENCE_FACTORS, WINDOW_FACTORS
from tpp_jax.models.histories.base import build_history
from tpp_jax.models.layers.dense import Vector
from tpp_jax.models.layers.embeddings import FromLatent, time_embedding
from tpp_jax.models.layers.linear_scan import recur_at_events
from tpp_jax.models.references import References, faded_events, time_observed
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import select, take

ALL_FADES = len(WINDOW_FACTORS) + len(REFERENCE_FACTORS)


class WindowState(NamedTuple):
    memory: Float[Array, "... memory"]
    z: Float[Array, "... latent"]
    mass: Float[Array, "... fades"]  # the faded counts of this window's events
    recalled_mass: Float[Array, "... reference_fades"]  # and of the references'
    age: Float[Array, "..."]  # the time that the references and this window cover, up to the last event


class WindowBackbone(Backbone):
    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        self.scales = blueprint.scales
        self.time = time_embedding(blueprint, rngs, default="soft_one_hot")
        self.history = build_history(blueprint, self.time.size + blueprint.latent_size + ALL_FADES, rngs)
        self.start = FromLatent(blueprint, self.history.memory_size, rngs)
        self.feature_size = self.history.output_size + blueprint.latent_size + ALL_FADES
        self.time_feature_size = self.feature_size + 2

    def init(self, z: Float[Array, " latent"]) -> WindowState:
        return WindowState(
            memory=self.history.init() + jnp.tanh(self.start(z)),
            z=z,
            mass=jnp.zeros(len(WINDOW_FACTORS)),
            recalled_mass=jnp.zeros(len(REFERENCE_FACTORS)),
            age=jnp.zeros(()),
        )

    def recall(self, states: WindowState, references: References) -> WindowState:
        return states._replace(recalled_mass=faded_events(references), age=time_observed(references))

    def _history_inputs(self, event: EventInputs, z: Vector) -> Vector:
        own_counts = event.mark.own_counts
        if own_counts is None:
            own_counts = jnp.zeros((*event.gap.shape, ALL_FADES))
        return jnp.concatenate([self.time(event.gap, event.mark.vector), z, jnp.log1p(own_counts)], -1)

    def step(self, state: WindowState, event: EventInputs) -> WindowState:
        return state._replace(
            memory=self.history.step(state.memory, self._history_inputs(event, state.z)),
            mass=state.mass * np.array(WINDOW_FACTORS) + 1,
            age=state.age + event.gap,
        )

    def scan(
        self, carry: WindowState, initial: WindowState, slots: Slots, events: EventInputs
    ) -> tuple[WindowState, WindowState]:
        fresh = take(initial, slots.sequence)
        inputs = self._history_inputs(events, fresh.z)
        memory_after_row, memory = self.history.scan(carry.memory, fresh.memory, slots.first, inputs)
        # A slot without an event ends its window, so only a row's last slot has to be told apart.
        last_memory = select(slots.event[-1], memory_after_row, memory[-1])

        ones = jnp.ones_like(fresh.mass)
        mass = recur_at_events(carry.mass, initial.mass, slots, ones * np.array(WINDOW_FACTORS), ones)
        age = recur_at_events(carry.age, initial.age, slots, jnp.ones_like(events.gap), events.gap)
        last = take(fresh, -1)._replace(memory=last_memory, mass=mass.after[-1], age=age.after[-1])
        return last, fresh._replace(memory=memory, mass=mass.before, age=age.before)

    def features(self, state: WindowState, clock: Instant | None) -> Vector:
        mass = jnp.append(state.mass, state.recalled_mass)
        return jnp.concatenate([self.history.read(state.memory), state.z, jnp.log1p(mass) / 2])

    def time_features(self, state: WindowState, clock: Instant | None) -> Vector:
        pace = self.scales.log_relative_rate(state.mass[0] + state.recalled_mass[0], state.age)
        log_age = jnp.log1p(state.age / self.scales.mean) / 2
        return jnp.append(self.features(state, clock), jnp.stack([pace, log_age]))

    def summary(self, state: WindowState, projection: Vector) -> Summary:
        events = state.mass[0] + state.recalled_mass[0]
        mass = jnp.append(state.mass, state.recalled_mass)
        return Summary(jax.nn.gelu(projection), projection, events, state.age, mass)
