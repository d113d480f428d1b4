"""An encoder and a decoder, as a hashable description apart from its parameters."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

from tpp_jax.config import ModelConfig
from tpp_jax.errors import InputError
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.slots import Instant, Slots
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.decoders.attnhp import AttNHP
from tpp_jax.models.decoders.base import Blueprint, Decoder, References, mark_embedding
from tpp_jax.models.decoders.hawkes import Hawkes
from tpp_jax.models.decoders.hazard import Hazard
from tpp_jax.models.decoders.lognormal import LogNormalMixture
from tpp_jax.models.decoders.nhp import NHP
from tpp_jax.models.decoders.rmtpp import RMTPP
from tpp_jax.models.decoders.ssm import StateSpace
from tpp_jax.models.decoders.stream import Stream
from tpp_jax.models.decoders.thp import THP
from tpp_jax.models.encoders.mixture import MixtureEncoder
from tpp_jax.models.encoders.pooled import PooledEncoder
from tpp_jax.models.encoders.posterior import Posterior
from tpp_jax.models.importing import imported
from tpp_jax.models.layers.recurrence import CELLS
from tpp_jax.models.mark_groups import MarkGroups
from tpp_jax.models.scales import Scales
from tpp_jax.process.base import State, select, take

Params = dict[str, Any]

DECODERS: dict[str, type[Decoder]] = {
    "stream": Stream,
    "hazard": Hazard,
    "nhp": NHP,
    "rmtpp": RMTPP,
    "lognormal": LogNormalMixture,
    "ssm": StateSpace,
    "thp": THP,
    "attnhp": AttNHP,
    "hawkes": Hawkes,
}
ENCODERS: dict[str, Any] = {"mixture": MixtureEncoder, "pooled": PooledEncoder}


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def full_precision(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Multiply matrices in float32, even on hardware that defaults to TF32 or bfloat16."""

    @functools.wraps(function)
    def exact(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with jax.default_matmul_precision("float32"):
            return function(*args, **kwargs)

    return exact


def decoder_class(name: str) -> type[Decoder]:
    if name in DECODERS:
        return DECODERS[name]
    if ":" not in name:
        raise InputError(
            f"model.decoder is {name!r}: choose one of auto, {', '.join(DECODERS)}, or module:Class."
        )
    return imported(name, "model.decoder", Decoder)


def resolved(config: ModelConfig, flat_log: bool = False) -> ModelConfig:
    """The settings with `auto` filled in."""
    decoder, encoder = config.decoder, config.encoder
    if decoder == "auto":
        decoder = "stream" if flat_log and encoder == "auto" else "hazard"
    windowed = decoder_class(decoder).WINDOWED
    if encoder == "auto":
        encoder = "pooled" if windowed else "none"
    if encoder != "none" and not windowed:
        raise InputError(
            f"model.encoder is {encoder}, but the {decoder} decoder reads a user's whole past itself: "
            "leave the encoder out, or choose another decoder."
        )
    return replace(
        config, decoder=decoder, encoder=encoder, cell="gru" if config.cell == "auto" else config.cell
    )


class Network(nnx.Module):
    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        config = blueprint.config
        self.decoder = decoder_class(config.decoder)(blueprint, rngs)
        self.encoder = ENCODERS[config.encoder](blueprint, rngs) if blueprint.latent_size else None
        if self.encoder is not None and not hasattr(self.decoder, "embedding"):
            self.embedding = mark_embedding(blueprint, rngs)

    def posterior(self, references: References) -> Posterior:
        if self.encoder is None:
            nothing = jnp.zeros((len(references.chosen), 1, 0))
            return Posterior(nothing, nothing, jnp.ones(nothing.shape[:2], bool))
        owner: Any = self.decoder if hasattr(self.decoder, "embedding") else self
        return self.encoder(owner.embedding, references)

    def initial_states(self, z: Float[Array, "targets latent"], references: References) -> State:
        states = jax.vmap(self.decoder.initial_state)(z)
        reads = self.encoder is not None or not self.decoder.WINDOWED
        return self.decoder.recall(states, references) if reads else states

    def fresh_state(self) -> State:
        """The state of a user of whom nothing has been seen, with z at its mean."""
        no, zero = jnp.zeros((1, 1), bool), jnp.zeros((1, 1), jnp.int32)
        padding = Slots(0.0 * zero, 0.0 * zero, zero, no, no, ~no, zero - 1)
        references = References(padding, zero - 1, 1)
        z = self.posterior(references).mean
        return (
            take(self.initial_states(z, references), 0) if self.encoder else self.decoder.initial_state(z[0])
        )

    def over_draws(
        self,
        function: Callable[[State, PRNGKeyArray], Any],
        references: References,
        key: PRNGKeyArray,
        draws: int,
        identities: UInt32[Array, " targets"] | None = None,
    ) -> Any:
        """Stack `function(initial states, key)` over draws of z. With `draws=0`, z is its posterior mean.

        With `identities`, a target's draws depend on its identity and not on its place among the others.
        """
        posterior = self.posterior(references)

        def one(key: PRNGKeyArray) -> Any:
            z_key, rest = jax.random.split(key)
            if draws and identities is not None:
                z = jax.vmap(lambda q, identity: q.sample(jax.random.fold_in(z_key, identity)))(
                    posterior, identities
                )
            else:
                z = posterior.sample(z_key) if draws else posterior.mean
            return function(self.initial_states(z, references), rest)

        if draws <= 1 or self.encoder is None:
            return take(one(key), None)
        return jax.lax.map(one, jax.random.split(key, draws))


@dataclass(frozen=True)
class Model:
    """All that defines a network but its parameters. It can be hashed, so `jax.jit` takes it as static.

    Args:
        config: The network's settings.
        num_marks: They include the reserved mark, which is last.
        scales: Statistics of the training gaps. By default gaps are expected to be about 1.
        window: The default horizon, in the user's unit.
        calendar: The week and the dates that a stream sees.
        codebook: The scales of its features, amounts and baskets.
        final_marks: Those after which nothing happens.

    Examples:
        >>> tpp_jax.Model(tpp_jax.ModelConfig(decoder="nhp"), num_marks=5).windowed
        True
    """

    config: ModelConfig
    num_marks: int
    scales: Scales = field(default_factory=Scales)
    window: float = 10.0
    calendar: Calendar | None = None
    codebook: Codebook | None = None
    final_marks: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "config", resolved(self.config))

    @property
    def built_in(self) -> bool:
        """Whether all its code is this package's."""
        return self.config.decoder in DECODERS and self.config.cell in CELLS

    @property
    def personalised(self) -> bool:
        """Whether it has an encoder, and so a z."""
        return self.config.encoder != "none"

    @property
    def windowed(self) -> bool:
        return decoder_class(self.config.decoder).WINDOWED

    @property
    def remembers(self) -> bool:
        """Whether a user's earlier windows bear on the next."""
        return self.personalised or not self.windowed

    @property
    def timed(self) -> bool:
        return self.calendar is not None

    @property
    def has_amounts(self) -> bool:
        return self.codebook is not None and self.codebook.amount is not None

    @property
    def has_baskets(self) -> bool:
        return self.codebook is not None and self.codebook.baskets is not None

    @property
    def groups(self) -> MarkGroups | None:
        return MarkGroups.of(self.config, self.num_marks, self.has_baskets)

    @property
    def mark_entries(self) -> int:
        """The marks that have their own parameters, and the groups of the others."""
        return self.groups.entries if self.groups else self.num_marks

    @property
    def mark_width(self) -> int:
        """The longest axis over marks in a state, or in the likelihood of an event."""
        return max(self.groups.entries, self.groups.columns) if self.groups else self.num_marks

    @property
    def state_size(self) -> int:
        """About how many numbers a state holds."""
        return 10 * self.mark_width + decoder_class(self.config.decoder).cached_numbers(self.config)

    @property
    def decoder(self) -> Decoder:
        """The decoder without values for its parameters, of which to ask what it can do."""
        return _abstract(self).decoder

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter."""
        return {_name(path): shape for path, shape in _structure(self)[1].items()}

    def require_calendar_until(self, time: float | None) -> None:
        if self.calendar is not None and time is not None:
            self.calendar.require_until(time)

    def init(self, key: PRNGKeyArray, mark_shares: Float[ArrayLike, " marks"] | None = None) -> Params:
        """Fresh parameters.

        Args:
            key: A JAX random key.
            mark_shares: The shares at which the marks start. By default they are equal.

        Returns:
            A flat dict of arrays, by name.

        Examples:
            >>> run.model.init(jax.random.key(0)).keys() == run.params.keys()
            True
        """
        return _init(self, key, mark_shares)

    def bind(self, params: Params) -> Network:
        structure, paths = _structure(self)
        values = {path: jnp.asarray(params[_name(path)]) for path in paths}
        return nnx.merge(structure, nnx.traversals.unflatten_mapping(values))

    def rescale(self, slots: Slots) -> Slots:
        """Put slots into the network's unit of time, and blank whatever their padding holds."""
        real = jnp.asarray(slots.sequence) >= 0
        event = real & slots.event
        return Slots(
            gap=jnp.where(real, slots.gap, 0) / self.scales.unit,
            skip=jnp.where(real, slots.skip, 0) / self.scales.unit,
            mark=jnp.where(event, slots.mark, 0),
            event=event,
            scored=event & slots.scored,
            first=jnp.where(real, slots.first, True),
            sequence=jnp.maximum(slots.sequence, -1),
            clock=self._clocks(slots),
            details=jax.tree.map(lambda leaf: select(event, leaf, jnp.zeros_like(leaf)), slots.details),
        )

    def _clocks(self, slots: Slots) -> Instant | None:
        if not self.timed:
            return None
        given = slots.clock or Instant.of(np.nan)
        real = slots.sequence >= 0
        return Instant(jnp.where(real, given.minute, 0), jnp.where(real, given.fraction, -1))


def _name(path: tuple) -> str:
    return ".".join(map(str, path))


def _build(model: Model, key: PRNGKeyArray, mark_shares: Any = None) -> Network:
    shares = jnp.full(model.num_marks, 1 / model.num_marks) if mark_shares is None else mark_shares
    return Network(
        Blueprint(model.config, model.scales, shares, model.calendar, model.codebook), nnx.Rngs(params=key)
    )


@functools.partial(jax.jit, static_argnums=0)
def _init(model: Model, key: PRNGKeyArray, mark_shares: Any) -> Params:
    flat = nnx.to_flat_state(nnx.state(_build(model, key, mark_shares)))
    return {_name(path): variable[...].astype(jnp.float32) for path, variable in flat}


@functools.cache
def _abstract(model: Model) -> Network:
    return nnx.eval_shape(lambda: _build(model, jax.random.key(0)))


@functools.cache
def _structure(model: Model) -> tuple[nnx.GraphDef, dict[tuple, tuple[int, ...]]]:
    structure, state = nnx.split(_abstract(model))
    return structure, {path: variable.shape for path, variable in nnx.to_flat_state(state)}
