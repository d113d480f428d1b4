"""The batches that suit a model: windows with their references, or whole streams."""

from tpp_jax.config import TrainConfig
from tpp_jax.events.batching.batches import Batcher
from tpp_jax.events.batching.streams import StreamBatcher
from tpp_jax.events.dataset import EventData
from tpp_jax.hardware.sizes import sizes
from tpp_jax.models.model import Model


def batcher_for(
    model: Model, data: EventData, shards: int, config: TrainConfig | None = None
) -> Batcher | StreamBatcher:
    """For training with a `config`, and for validation without."""
    index, size = data.indices("train" if config else "validation"), config.batch_size if config else None
    if not model.windowed:
        return StreamBatcher(
            data,
            index,
            timed=model.timed,
            codebook=model.codebook,
            batch_size=size,
            shards=shards,
            pack=sizes().pack,
        )
    length = config.max_length if config else None
    return Batcher(
        data,
        index,
        personalised=model.personalised,
        batch_size=size,
        max_length=length,
        shards=shards,
        pack=sizes().pack,
    )
