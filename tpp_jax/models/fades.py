"""How a user's past events fade. A model keeps several counts of them, each fading at its own pace."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tpp_jax.models.scales import Scales

FORGOTTEN = 100.0  # exp(−100) is zero in float32

# What each later event multiplies a count by. 1 gives a plain count, and 0 keeps only the last event.
STREAM_FACTORS = (1.0, 0.97, 0.85, 0.5, 0.0)
WINDOW_FACTORS = (1.0, 0.9, 0.6, 0.0)
REFERENCE_FACTORS = (1.0, 0.97, 0.7)
STREAM_TIME_FADES = 4  # a stream also has so many counts that fade with time


@dataclass(frozen=True)
class Fades:
    """The counts that fade with each event come first, and then those that fade with time."""

    event_factors: tuple[float, ...]
    time_rates: tuple[float, ...] = ()

    @classmethod
    def of_stream(cls, scales: Scales) -> "Fades":
        """The time scales are spread over the training gaps."""
        rates = np.geomspace(4 / scales.largest, 0.1 / scales.smallest, STREAM_TIME_FADES)
        return cls(STREAM_FACTORS, tuple(rates.tolist()))

    def __len__(self) -> int:
        return len(self.event_factors) + len(self.time_rates)

    def decay(self, gap: Float[Array, "*batch"]) -> Float[Array, "*batch fades"]:
        """An event after this gap multiplies each count by exp(−decay), before it is added."""
        by_event = -np.log(np.clip(self.event_factors, np.exp(-FORGOTTEN), None))
        per_event = np.pad(by_event, (0, len(self.time_rates)))
        per_time = np.pad(np.array(self.time_rates, float), (len(by_event), 0))
        return jnp.asarray(gap)[..., None] * per_time + per_event
