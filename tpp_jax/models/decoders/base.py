"""What a decoder adds to a `PointProcess`."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.errors import InputError
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.references import References
from tpp_jax.process.base import PointProcess, State
from tpp_jax.settings import build


@dataclass(frozen=True)
class NoSettings:
    """The settings of the built-in decoders are all in `ModelConfig`."""


class Decoder(nnx.Module, PointProcess):
    """A point process whose initial state depends on z, which is empty when there is no encoder.

    A subclass is built as `Subclass(blueprint, rngs)`. If it has an `nnx.Embed` called `embedding`, the
    encoder shares it. For settings of its own, it has a frozen dataclass called `Settings`: `model.options`
    fills it in, and the result is `self.settings`.
    """

    Settings: ClassVar[type] = NoSettings
    # Whether the state resets at each window, so that only references carry the past across. Only `Stream`
    # does not, and only it gets the calendar, and the features, amounts and baskets of the events.
    WINDOWED = True
    # The memory that one point of the integral takes in training, as a share of one slot's.
    POINT_SIZE = 0.0
    # What `auto` means for `model.cell` and `model.time_law`, in a decoder that has those parts.
    CELL = "gru"
    TIME_LAW = "auto"

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        config = blueprint.config
        if config.options and not fields(self.Settings):
            raise InputError(
                f"The decoder {config.decoder} has no `Settings` of its own: leave model.options out."
            )
        self.num_marks = blueprint.num_marks
        self.scales = blueprint.scales
        self.settings: Any = build(self.Settings, config.options, "model.options.")

    def initial_state(self, z: Float[Array, " latent"]) -> State:
        """The state at time 0."""
        raise NotImplementedError

    def recall(self, states: State, references: References) -> State:
        """Add to a batch of initial states whatever the decoder takes straight from the references."""
        return states
