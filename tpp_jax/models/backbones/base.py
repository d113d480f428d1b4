"""What a factored decoder asks of its backbone."""

from typing import NamedTuple

from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.events.slots import Details, Instant, Slots
from tpp_jax.models.layers.dense import Vector
from tpp_jax.models.mark_laws.base import MarkInputs
from tpp_jax.models.references import References
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Scalar, State


class EventInputs(NamedTuple):
    """An event as a backbone reads it. In `scan`, every array has the axes (length, rows) first."""

    gap: Float[Array, "..."]  # since the event before
    mark: MarkInputs
    clock: Vector | None  # the calendar's embedding of the event's instant
    details: Details | None


class Backbone(nnx.Module):
    """Feeds a user's events to a `History`, keeps a few running totals beside it, and gives features of both.

    There are two: one carries its state through a user's whole life, and the other resets at each window.
    """

    feature_size: int

    def init(self, z: Float[Array, " latent"]) -> State:
        raise NotImplementedError

    def recall(self, states: State, references: References) -> State:
        """Add to a batch of initial states what a windowed model's references show."""
        return states

    def step(self, state: State, event: EventInputs) -> State:
        raise NotImplementedError

    def scan(self, carry: State, initial: State, slots: Slots, events: EventInputs) -> tuple[State, State]:
        """The last state of each row, and the state before each slot."""
        raise NotImplementedError

    def features(self, state: State, clock: Instant | None) -> Vector:
        """What the layers of the mark law and of the amount law read."""
        raise NotImplementedError

    def time_features(self, state: State, clock: Instant | None) -> Vector:
        """What the layer of the time law reads."""
        return self.features(state, clock)

    def summary(self, state: State, projection: Vector) -> Summary:
        """What a law is told, given the output of its layer."""
        raise NotImplementedError

    def rate_factor(self, state: State) -> Scalar | None:
        """A factor that the event's and the user's features put straight on the rate, if there are any."""
        return None
