"""Whether training carries a user's state from step to step, or resets it at every window.

All that follows from that choice is here, and `policy_for` is the only place where it is made.
"""

from dataclasses import dataclass

from tpp_jax.config import TrainConfig
from tpp_jax.events.batching.batches import Batcher
from tpp_jax.events.batching.streams import StreamBatcher, Streams, WholeStreamBatcher
from tpp_jax.events.dataset import EventData
from tpp_jax.hardware.sizes import sizes
from tpp_jax.models.model import Model
from tpp_jax.training.objective import stream_totals, window_totals


@dataclass(frozen=True)
class ResetAtWindows:
    model: Model
    totals = staticmethod(window_totals)
    impatience = 0  # see `still_improving`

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


@dataclass(frozen=True)
class CarryAlongStreams:
    model: Model
    totals = staticmethod(stream_totals)
    impatience = 24  # a calendar can go on gaining a little for hundreds of epochs

    def training_batcher(self, data: EventData, config: TrainConfig, shards: int) -> StreamBatcher:
        streams = Streams(data, data.indices("train"))
        return StreamBatcher(streams, self.model.timed, self.model.codebook, config.batch_size, shards)

    def validation_batcher(self, data: EventData, shards: int) -> WholeStreamBatcher:
        streams = Streams(data, data.indices("validation"))
        return WholeStreamBatcher(streams, self.model.timed, self.model.codebook, shards, sizes().pack)


def policy_for(model: Model) -> ResetAtWindows | CarryAlongStreams:
    return ResetAtWindows(model) if model.windowed else CarryAlongStreams(model)
