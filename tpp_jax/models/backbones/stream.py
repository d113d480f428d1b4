"""The backbone of a stream. It carries one state through a user's whole life."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from tpp_jax.events.slots import Instant, Slots
from tpp_jax.models.backbones.base import Backbone, EventInputs
from tpp_jax.models.backbones.details import build_details
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.histories.base import build_history
from tpp_jax.models.layers.dense import Vector, insert_inputs
from tpp_jax.models.layers.embeddings import TimeEmbedding
from tpp_jax.models.layers.linear_scan import recur_at_events
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Scalar

SCALAR_FEATURES = 5  # see `_state_features`


class StreamState(NamedTuple):
    """As of the user's last event."""

    memory: Float[Array, "... memory"]
    mass: Float[Array, "... fades"]  # the faded counts of the events; the first is the plain count
    repeats: Float[Array, "..."]  # the events, less one at which watching began
    age: Float[Array, "..."]  # the time since watching began
    details: Float[Array, "... details"] | None  # what is kept of features and amounts


class StreamBackbone(Backbone):
    """Its features end with the user vector: a narrow layer over the others, which `embed` reports."""

    def __init__(self, blueprint: Blueprint, time: TimeEmbedding, clock_size: int, rngs: nnx.Rngs) -> None:
        self.scales, self.fades = blueprint.scales, blueprint.fades
        self.damping = blueprint.mark_damping  # of the marks' vectors
        self.time = time
        self.inputs_before_details = time.size + 2 * len(self.fades) + 1 + clock_size
        self.input_size = self.inputs_before_details + (1 if blueprint.has_baskets else 0)
        self.history = build_history(blueprint, self.input_size, rngs)
        self.features_before_details = self.history.output_size + len(self.fades) + SCALAR_FEATURES
        self.bottleneck = nnx.Linear(self.features_before_details, blueprint.config.latent_size, rngs=rngs)
        self.feature_size = self.features_before_details + blueprint.config.latent_size

    def add_details(self, blueprint: Blueprint, readers: list[nnx.Linear], rngs: nnx.Rngs) -> None:
        """Add inputs for the log's features and amounts, here and in the `readers` of the features.

        They come last so that all other weights start as they would without them. A useless column then
        changes a training very little.
        """
        self.details = build_details(blueprint, rngs)
        if count := self.details.size:
            self.history = self.history.widened(
                blueprint, self.input_size, self.inputs_before_details, count, rngs
            )
            for layer in (self.bottleneck, *readers):
                insert_inputs(layer, self.features_before_details, count, rngs)
            self.feature_size += count

    def init(self, z: Float[Array, " latent"]) -> StreamState:
        zero = jnp.zeros(())
        return StreamState(self.history.init(), jnp.zeros(len(self.fades)), zero, zero, self.details.init())

    def _log_count(self, counts: Vector) -> Vector:
        return jnp.log1p(jnp.clip(counts, max=self.scales.most_events))

    def _history_inputs(
        self, event: EventInputs, mass_before: Vector, details_after: Vector | None
    ) -> Vector:
        own_counts = jnp.zeros_like(mass_before) if event.mark.own_counts is None else event.mark.own_counts
        parts = [
            self.time(event.gap, self.damping**2 * event.mark.vector),
            self._log_count(own_counts),
            self._log_count(mass_before) / 2,
            jnp.where(_is_repeat(event.gap, mass_before), 0.0, -1.0)[..., None],
            event.clock,
            self.details.read(details_after),
            None if event.mark.basket_size is None else jnp.log(event.mark.basket_size)[..., None] - 1,
        ]
        return jnp.concatenate([part for part in parts if part is not None], -1)

    def step(self, state: StreamState, event: EventInputs) -> StreamState:
        details = self.details.step(state.details, event.details, is_first=state.mass[0] == 0)
        return StreamState(
            memory=self.history.step(state.memory, self._history_inputs(event, state.mass, details)),
            mass=state.mass * jnp.exp(-self.fades.decay(event.gap)) + 1,
            repeats=state.repeats + _is_repeat(event.gap, state.mass),
            age=state.age + event.gap,
            details=details,
        )

    def scan(
        self, carry: StreamState, initial: StreamState, slots: Slots, events: EventInputs
    ) -> tuple[StreamState, StreamState]:
        kept = jnp.exp(-self.fades.decay(events.gap))
        mass = recur_at_events(carry.mass, initial.mass, slots, kept, jnp.ones_like(kept))

        # The repeats and the age are both plain sums, so one scan serves the two.
        added = jnp.stack([_is_repeat(events.gap, mass.before), events.gap], -1)
        carried_sums, initial_sums = (jnp.stack([state.repeats, state.age], -1) for state in (carry, initial))
        sums = recur_at_events(carried_sums, initial_sums, slots, jnp.ones_like(added), added)
        last_repeats, last_age = jnp.unstack(sums.after[-1], axis=-1)
        repeats, age = jnp.unstack(sums.before, axis=-1)

        details_before, details_after = self.details.scan(
            carry.details, initial.details, slots, is_first=mass.before[..., 0] == 0
        )
        last_details = None if details_after is None else details_after[-1]
        inputs = self._history_inputs(events, mass.before, details_after)
        fresh_memory = initial.memory[slots.sequence]
        last_memory, memory = self.history.scan(carry.memory, fresh_memory, slots.first, inputs, slots.event)

        last = StreamState(last_memory, mass.after[-1], last_repeats, last_age, last_details)
        return last, StreamState(memory, mass.before, repeats, age, details_before)

    def _state_features(self, state: StreamState, clock: Instant | None) -> Vector:
        log_age = jnp.log1p(jnp.clip(state.age, max=self.scales.oldest) / self.scales.mean) / 2
        pace = self.scales.log_relative_rate(state.repeats, state.age)
        has_no_event = state.mass[0] == 0
        began_with_an_event = state.mass[0] - state.repeats > 0.5
        lacks_its_instant = False if clock is None else ~clock.known
        scalars = jnp.array(
            [log_age, pace, has_no_event, began_with_an_event, lacks_its_instant], state.age.dtype
        )
        parts = [
            self.history.read(state.memory),
            self._log_count(state.mass) / 2,
            scalars,
            self.details.read(state.details),
        ]
        return jnp.concatenate([part for part in parts if part is not None])

    def user_vector(self, state: StreamState, clock: Instant | None) -> Float[Array, " latent"]:
        return jnp.tanh(self.bottleneck(self._state_features(state, clock)))

    def features(self, state: StreamState, clock: Instant | None) -> Vector:
        return jnp.append(self._state_features(state, clock), self.user_vector(state, clock))

    def summary(self, state: StreamState, projection: Vector) -> Summary:
        usual_amount = self.details.usual_amount(state.details)
        return Summary(
            jax.nn.gelu(projection), projection, state.repeats, state.age, state.mass, usual_amount
        )

    def rate_factor(self, state: StreamState) -> Scalar | None:
        return self.details.rate_factor(state.details)


def _is_repeat(
    gap: Float[Array, "*batch"], mass_before: Float[Array, "*batch fades"]
) -> Bool[Array, "*batch"]:
    """A stream that opens with an event was started by it, so that event says nothing of the user's rate."""
    return (gap > 0) | (mass_before[..., 0] > 0)
