"""Embeddings of an event's mark, of its gap, and of z."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.blueprint import Blueprint

Gap = Float[Array, "*batch"]
Features = Float[Array, "*batch _"]

GAP_BUMPS = np.linspace(-1, 1, 10)  # the centres of `gap_bumps`, in the scaled log gap


def mark_embedding(blueprint: Blueprint, rngs: nnx.Rngs) -> nnx.Embed:
    start = nnx.initializers.normal(0.5)
    return nnx.Embed(len(blueprint.entry_shares), blueprint.config.mark_size, embedding_init=start, rngs=rngs)


def gap_bumps(log_gap: Gap) -> Features:
    """A smooth embedding of a scaled log gap, without parameters: a Gaussian bump around each centre."""
    spacing = GAP_BUMPS[1] - GAP_BUMPS[0]
    return jnp.exp(-(((log_gap[..., None] - GAP_BUMPS) / spacing) ** 2) / 2)


class FromLatent(nnx.Module):
    """An affine map of z; without an encoder, a learned constant."""

    def __init__(self, blueprint: Blueprint, size: int, rngs: nnx.Rngs) -> None:
        self.bias = nnx.Param(0.1 * jax.random.normal(rngs.params(), (size,)))
        latent = blueprint.latent_size
        self.linear = nnx.Linear(latent, size, use_bias=False, rngs=rngs) if latent else None

    def __call__(self, z: Float[Array, "*batch latent"]) -> Float[Array, "*batch size"]:
        bias = jnp.broadcast_to(self.bias[...], (*z.shape[:-1], *self.bias.shape))
        return bias if self.linear is None else bias + self.linear(z)


class TimeEmbedding(nnx.Module):
    """Maps a gap and a mark's embedding to `size` features."""

    size: int

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        self.scales = blueprint.scales

    def __call__(self, gap: Gap, mark: Features) -> Features:
        raise NotImplementedError

    def _as_feature(self, gap: Gap, takes_log: bool) -> Features:
        return (self.scales.log_gap(gap) if takes_log else gap / self.scales.mean)[..., None]


class JoinedEmbedding(TimeEmbedding):
    """Embeds the gap alone, and joins that to the mark's embedding as `model.time_join` says."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        config = blueprint.config
        self.averages = config.time_join == "mean"
        self.time_size = config.mark_size if self.averages else config.time_size
        self.size = config.mark_size + (0 if self.averages else self.time_size)

    def embed(self, gap: Gap) -> Features:
        raise NotImplementedError

    def __call__(self, gap: Gap, mark: Features) -> Features:
        time = self.embed(gap)
        return (time + mark) / 2 if self.averages else jnp.concatenate([time, mark], -1)


class Sinusoidal(JoinedEmbedding):
    """Equation A of the supplement: [sin(α gap); cos(α gap)] with αⱼ = exp(−j log(T_max) / d)."""

    def embed(self, gap: Gap) -> Features:
        frequencies = self.scales.largest ** (-np.arange((self.time_size + 1) // 2) / self.time_size)
        angles = gap[..., None] * frequencies
        return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)[..., : self.time_size]


class SoftOneHot(JoinedEmbedding):
    """softmax(gap · w + b) times a learned table."""

    BINS = 16

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.takes_log = blueprint.config.log_gap
        # These slopes and offsets start the softmax as overlapping bins across the training gaps.
        centres = jnp.linspace(-1, 1, self.BINS) if self.takes_log else jnp.linspace(0, 4, self.BINS)
        sharpness = 1 / (centres[1] - centres[0]) ** 2
        self.slope = nnx.Param(sharpness * centres)
        self.offset = nnx.Param(-sharpness * centres**2 / 2)
        self.table = nnx.Param(jax.random.normal(rngs.params(), (self.BINS, self.time_size)))

    def embed(self, gap: Gap) -> Features:
        logits = self._as_feature(gap, self.takes_log) * self.slope[...] + self.offset[...]
        return jax.nn.softmax(logits) @ self.table[...]


class TimeMask(TimeEmbedding):
    """A small network of the log gap gives a sigmoid mask, which multiplies the mark's embedding."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.size = blueprint.config.mark_size
        config = blueprint.config
        hidden_size = config.mark_size if config.time_join == "mean" else config.time_size
        self.hidden = nnx.Linear(1, hidden_size, bias_init=nnx.initializers.normal(0.5), rngs=rngs)
        self.mask = nnx.Linear(hidden_size, self.size, rngs=rngs)

    def __call__(self, gap: Gap, mark: Features) -> Features:
        hidden = jax.nn.relu(self.hidden(self.scales.log_gap(gap)[..., None]))
        return mark * jax.nn.sigmoid(self.mask(hidden))


class ScalarGap(TimeEmbedding):
    """The gap, or its logarithm, as one more feature."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.size = blueprint.config.mark_size + 1
        self.takes_log = blueprint.config.log_gap

    def __call__(self, gap: Gap, mark: Features) -> Features:
        return jnp.concatenate([self._as_feature(gap, self.takes_log), mark], -1)


TIME_EMBEDDINGS = {
    "sinusoidal": Sinusoidal,
    "soft_one_hot": SoftOneHot,
    "time_mask": TimeMask,
    "scalar": ScalarGap,
}


def time_embedding(blueprint: Blueprint, rngs: nnx.Rngs, default: str) -> TimeEmbedding:
    return TIME_EMBEDDINGS[blueprint.config.time_embedding or default](blueprint, rngs)
