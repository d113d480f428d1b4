"""Ways to join an event's gap to the embedding of its mark."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.decoders.base import Blueprint

Gap = Float[Array, "*batch"]
Features = Float[Array, "*batch _"]


class TimeEmbedding(nnx.Module):
    """Maps a gap and a mark's embedding to `size` features."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        config = blueprint.config
        self.scales, self.takes_log = blueprint.scales, config.log_gap
        self.averages = config.time_join == "mean"
        self.time_size = config.mark_size if self.averages else config.time_size
        self.size = config.mark_size + (0 if self.averages else self.time_size)

    def embed(self, gap: Gap) -> Features:
        raise NotImplementedError

    def __call__(self, gap: Gap, mark: Features) -> Features:
        time = self.embed(gap)
        return (time + mark) / 2 if self.averages else jnp.concatenate([time, mark], -1)

    def _feature(self, gap: Gap) -> Features:
        return (self.scales.log_gap(gap) if self.takes_log else gap / self.scales.mean)[..., None]


class Sinusoidal(TimeEmbedding):
    """Equation A of the supplement: [sin(α gap); cos(α gap)] with αⱼ = exp(−j log(T_max) / d)."""

    def embed(self, gap: Gap) -> Features:
        frequencies = self.scales.largest ** (-np.arange((self.time_size + 1) // 2) / self.time_size)
        angles = gap[..., None] * frequencies
        return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)[..., : self.time_size]


class SoftOneHot(TimeEmbedding):
    """softmax(gap · w + b) times a learned table."""

    BINS = 16

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        # These slopes and offsets start the softmax as overlapping bins across the training gaps.
        centres = jnp.linspace(-1, 1, self.BINS) if self.takes_log else jnp.linspace(0, 4, self.BINS)
        sharpness = 1 / (centres[1] - centres[0]) ** 2
        self.slope = nnx.Param(sharpness * centres)
        self.offset = nnx.Param(-sharpness * centres**2 / 2)
        self.table = nnx.Param(jax.random.normal(rngs.params(), (self.BINS, self.time_size)))

    def embed(self, gap: Gap) -> Features:
        return jax.nn.softmax(self._feature(gap) * self.slope[...] + self.offset[...]) @ self.table[...]


class TimeMask(TimeEmbedding):
    """A small network of the log gap gives a sigmoid mask, which multiplies the mark's embedding."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.size = blueprint.config.mark_size
        self.hidden = nnx.Linear(1, self.time_size, bias_init=nnx.initializers.normal(0.5), rngs=rngs)
        self.mask = nnx.Linear(self.time_size, self.size, rngs=rngs)

    def __call__(self, gap: Gap, mark: Features) -> Features:
        hidden = jax.nn.relu(self.hidden(self.scales.log_gap(gap)[..., None]))
        return mark * jax.nn.sigmoid(self.mask(hidden))


class ScalarGap(TimeEmbedding):
    """The gap, or its logarithm, as one more feature."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.size = blueprint.config.mark_size + 1

    def __call__(self, gap: Gap, mark: Features) -> Features:
        return jnp.concatenate([self._feature(gap), mark], -1)


TIME_EMBEDDINGS = {
    "sinusoidal": Sinusoidal,
    "soft_one_hot": SoftOneHot,
    "time_mask": TimeMask,
    "scalar": ScalarGap,
}


def time_embedding(blueprint: Blueprint, rngs: nnx.Rngs, default: str) -> TimeEmbedding:
    return TIME_EMBEDDINGS[blueprint.config.time_embedding or default](blueprint, rngs)
