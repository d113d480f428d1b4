"""What every decoder is given, and what it adds to a `PointProcess`."""

from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, NamedTuple, get_type_hints

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from tpp_jax.config import ModelConfig, refuse_unknown
from tpp_jax.errors import InputError
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.slots import Slots
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.mark_groups import MarkGroups
from tpp_jax.models.scales import Scales
from tpp_jax.process.base import PointProcess, Scalar, State
from tpp_jax.settings import require_type


@dataclass(frozen=True)
class Blueprint:
    """The sizes and training statistics from which a network is built."""

    config: ModelConfig
    scales: Scales
    mark_shares: Float[Array, " marks"]
    calendar: Calendar | None = None
    codebook: Codebook | None = None

    @property
    def num_marks(self) -> int:
        return len(self.mark_shares)

    @property
    def groups(self) -> MarkGroups | None:
        return MarkGroups.of(self.config, self.num_marks, bool(self.codebook and self.codebook.baskets))

    @property
    def entry_shares(self) -> Float[Array, " entries"]:
        """Of the marks that have their own parameters, and of the groups of the others."""
        if (groups := self.groups) is None:
            return self.mark_shares
        return jax.ops.segment_sum(self.mark_shares, groups.entry(jnp.arange(self.num_marks)), groups.entries)

    @property
    def latent_size(self) -> int:
        return 0 if self.config.encoder == "none" else self.config.latent_size

    @property
    def mark_rates(self) -> Float[Array, " marks"]:
        """The rates of the best Poisson process, from which decoders start."""
        return self.mark_shares / self.scales.mean


class References(NamedTuple):
    """Rows that hold `total` sequences, and for each target those among them that it refers to."""

    slots: Slots
    chosen: Int[Array, "targets references"]  # newest last, padded in front with -1
    total: int


@dataclass(frozen=True)
class NoSettings:
    """Those of the built-in decoders are in `ModelConfig`."""


def settings_from(config: ModelConfig, kind: type) -> Any:
    declared = {setting.name: setting for setting in fields(kind)}
    if config.options and not declared:
        raise InputError(
            f"The decoder {config.decoder} has no `Settings` of its own: leave model.options out."
        )
    refuse_unknown(config.options, list(declared), "model.options.")
    for name, setting in declared.items():
        if name not in config.options and setting.default is MISSING is setting.default_factory:
            raise InputError(f"The decoder's setting {name} has no default: give it in model.options.")
    settings, types = kind(**config.options), get_type_hints(kind)
    for name in config.options:
        require_type(settings, "model.options", name, types[name])
    return settings


class Decoder(nnx.Module, PointProcess):
    """A point process whose initial state depends on z, which is empty when there is no encoder.

    A subclass is built as `Subclass(blueprint, rngs)`. If it has an `nnx.Embed` called `embedding`, the
    encoder shares it. For settings of its own, it has a frozen dataclass called `Settings`: `model.options`
    fills it in, and the result is `self.settings`.
    """

    Settings: ClassVar[type] = NoSettings
    WINDOWED = True  # the state resets at each window, and only references carry the past across
    READS_DETAILS = False  # features, amounts, baskets and the dates of a calendar

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        self.num_marks = blueprint.num_marks
        self.scales = blueprint.scales
        self.settings = settings_from(blueprint.config, self.Settings)

    @staticmethod
    def cached_numbers(config: ModelConfig) -> int:
        """What a state holds beyond a few numbers for each mark and unit. It bounds how many are held."""
        return 0

    def initial_state(self, z: Float[Array, " latent"]) -> State:
        raise NotImplementedError

    def summary(self, state: State) -> Float[Array, " latent"]:
        """The user's vector, for a decoder that is not `WINDOWED` and so has no z."""
        raise NotImplementedError

    def mark_chances(self, state: State, elapsed: Scalar) -> Float[Array, " marks"]:
        """For a decoder with baskets, the chance that an event at this time holds each mark."""
        raise NotImplementedError

    def mean_amounts(self, state: State) -> Float[Array, " #marks"]:
        """For a decoder with amounts, the mean amount of the next event if it has each mark."""
        raise NotImplementedError

    def recall(self, states: State, references: References) -> State:
        """Add to a batch of initial states whatever the decoder takes straight from the references."""
        return states


class FromLatent(nnx.Module):
    """An affine map of z; without an encoder, a learned constant."""

    def __init__(self, blueprint: Blueprint, size: int, rngs: nnx.Rngs) -> None:
        self.bias = nnx.Param(0.1 * jax.random.normal(rngs.params(), (size,)))
        latent = blueprint.latent_size
        self.linear = nnx.Linear(latent, size, use_bias=False, rngs=rngs) if latent else None

    def __call__(self, z: Float[Array, "*batch latent"]) -> Float[Array, "*batch size"]:
        bias = jnp.broadcast_to(self.bias[...], (*z.shape[:-1], *self.bias.shape))
        return bias if self.linear is None else bias + self.linear(z)


def mark_embedding(blueprint: Blueprint, rngs: nnx.Rngs) -> nnx.Embed:
    start = nnx.initializers.normal(0.5)
    return nnx.Embed(len(blueprint.entry_shares), blueprint.config.mark_size, embedding_init=start, rngs=rngs)
