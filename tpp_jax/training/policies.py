"""Whether training carries a user's state from step to step, or resets it at every window.

All that follows from that choice is here, and `policy_for` is the only place where it is made.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from tpp_jax.config import TrainConfig
from tpp_jax.events.batching.batches import Batcher
from tpp_jax.events.batching.streams import StreamBatcher, Streams, WholeStreamBatcher
from tpp_jax.events.dataset import EventData
from tpp_jax.hardware.sizes import sizes
from tpp_jax.models.model import Model
from tpp_jax.process.base import State
from tpp_jax.training.objective import Totals, stream_totals, window_totals


@dataclass(frozen=True)
class Policy(ABC):
    model: Model

    # `totals(objective, params, batch, key, carry)` gives a pack's sums, and its carry for the next step.
    totals: ClassVar[Callable[..., tuple[Totals, State | None]]]
    # Early stopping multiplies its tolerance by this many times the nats gained so far, if that is above 1.
    impatience: ClassVar[float]

    @abstractmethod
    def training_batcher(self, data: EventData, config: TrainConfig, shards: int) -> Batcher | StreamBatcher:
        """The steps of an epoch."""

    @abstractmethod
    def validation_batcher(self, data: EventData, shards: int) -> Batcher | WholeStreamBatcher:
        """Steps that do not depend on each other."""


class ResetAtWindows(Policy):
    totals = staticmethod(window_totals)
    impatience = 0

    def training_batcher(self, data: EventData, config: TrainConfig, shards: int) -> Batcher:
        return Batcher(
            data,
            data.indices("train"),
            personalised=self.model.personalised,
            batch_size=config.batch_size,
            max_length=config.max_length,
            shards=shards,
        )

    def validation_batcher(self, data: EventData, shards: int) -> Batcher:
        index = data.indices("validation")
        return Batcher(data, index, personalised=self.model.personalised, shards=shards, pack=sizes().pack)


class CarryAlongStreams(Policy):
    totals = staticmethod(stream_totals)
    impatience = 24  # a calendar can go on gaining a little for hundreds of epochs

    def training_batcher(self, data: EventData, config: TrainConfig, shards: int) -> StreamBatcher:
        return StreamBatcher(
            Streams(data, data.indices("train")),
            timed=self.model.timed,
            codebook=self.model.codebook,
            batch_size=config.batch_size,
            shards=shards,
        )

    def validation_batcher(self, data: EventData, shards: int) -> WholeStreamBatcher:
        return WholeStreamBatcher(
            Streams(data, data.indices("validation")),
            timed=self.model.timed,
            codebook=self.model.codebook,
            shards=shards,
            pack=sizes().pack,
        )


def policy_for(model: Model) -> Policy:
    return ResetAtWindows(model) if model.windowed else CarryAlongStreams(model)
