"""An encoder and a decoder, as a hashable description apart from its parameters."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from tpp_jax.config import ModelConfig
from tpp_jax.errors import InputError
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.slots import Instant, Slots
from tpp_jax.models.amount_laws.base import AmountLaw
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.histories.base import History
from tpp_jax.models.mark_groups import MarkGroups
from tpp_jax.models.mark_laws.base import MarkLaw
from tpp_jax.models.mark_laws.choosing import mark_law_class
from tpp_jax.models.mark_laws.shared_counts import column_count
from tpp_jax.models.network import Network, decoder_class
from tpp_jax.models.registry import find_class
from tpp_jax.models.scales import Scales
from tpp_jax.models.time_laws.base import TimeLaw
from tpp_jax.process.base import select

Params = dict[str, Any]

# The settings that name a class, and the contract that each must fulfil.
CONTRACTS: dict[str, type] = {
    "decoder": Decoder,
    "cell": History,
    "time_law": TimeLaw,
    "mark_law": MarkLaw,
    "amount_law": AmountLaw,
}

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def full_precision(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Multiply matrices in float32, even on hardware that defaults to TF32 or bfloat16."""

    @functools.wraps(function)
    def exact(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with jax.default_matmul_precision("float32"):
            return function(*args, **kwargs)

    return exact


def resolved(config: ModelConfig, flat_log: bool = False) -> ModelConfig:
    """The settings with `auto` filled in, but for the mark law and the amount law, which depend on the data.

    The decoder `auto` is stream for a flat log, unless an encoder is named. Otherwise it is hazard.
    """
    name = config.decoder
    if name == "auto":
        name = "stream" if flat_log and config.encoder == "auto" else "hazard"
    decoder = decoder_class(name)
    if not decoder.WINDOWED and config.encoder not in ("auto", "none"):
        raise InputError(
            f"model.encoder is {config.encoder}, but the {name} decoder reads a user's whole past itself: "
            "leave the encoder out, or choose another decoder."
        )
    defaults = {
        "encoder": "pooled" if decoder.WINDOWED else "none",
        "cell": decoder.CELL,
        "time_law": decoder.TIME_LAW,
    }
    filled = {setting: value for setting, value in defaults.items() if getattr(config, setting) == "auto"}
    return replace(config, decoder=name, **filled)  # type: ignore[arg-type]


def mark_law_of(config: ModelConfig, num_marks: int, baskets: bool) -> type[MarkLaw]:
    """The class of a stream's mark law. For a windowed decoder it is the base, which sorts no marks."""
    if decoder_class(config.decoder).WINDOWED:
        return MarkLaw
    return mark_law_class(config, num_marks, windowed=False, baskets=baskets)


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
    # The classes that the config names. If a user redefines one, as in a notebook, the model then differs
    # from the old one, and nothing that was compiled for that is used again.
    classes: tuple[type, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        config = resolved(self.config)
        named = {setting: getattr(config, setting) for setting in CONTRACTS}
        classes: list[type] = [
            find_class(setting, name, CONTRACTS[setting]) for setting, name in named.items() if name != "auto"
        ]
        object.__setattr__(self, "config", config)
        object.__setattr__(self, "classes", tuple(classes))

    @property
    def own_parts(self) -> tuple[type, ...]:
        """The classes that a user wrote."""
        return tuple(part for part in self.classes if not part.__module__.startswith("tpp_jax."))

    @property
    def personalised(self) -> bool:
        """Whether it has an encoder, and so a z."""
        return self.config.encoder != "none"

    @property
    def windowed(self) -> bool:
        """Whether its state resets at each window."""
        return decoder_class(self.config.decoder).WINDOWED

    @property
    def remembers(self) -> bool:
        """Whether a user's earlier windows bear on the next."""
        return self.personalised or not self.windowed

    @property
    def timed(self) -> bool:
        """Whether it has a calendar, and so needs the instant of each event."""
        return self.calendar is not None

    @property
    def has_amounts(self) -> bool:
        return self.codebook is not None and self.codebook.amount is not None

    @property
    def has_baskets(self) -> bool:
        return self.codebook is not None and self.codebook.baskets is not None

    @property
    def mark_law(self) -> type[MarkLaw]:
        return mark_law_of(self.config, self.num_marks, self.has_baskets)

    @property
    def groups(self) -> MarkGroups | None:
        """How the rare marks share parameters. None if every mark has its own."""
        return MarkGroups(self.num_marks, self.config.common_marks) if self.mark_law.GROUPS_MARKS else None

    @property
    def mark_entries(self) -> int:
        """The marks that have their own parameters, and the groups of the others."""
        return self.groups.entries if self.groups else self.num_marks

    @property
    def mark_width(self) -> int:
        """The longest axis over marks in a state, or in the likelihood of an event."""
        if self.groups is None:
            return self.num_marks
        return max(self.groups.entries, column_count(self.num_marks, self.groups.common))

    @property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and the shape of each array of one user's state."""
        return _state_shapes(self)

    @property
    def state_size(self) -> int:
        """How many numbers a state holds."""
        return sum(map(math.prod, self.state_shapes.values()))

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
        """The network with these parameters. Call it inside the function that `jax.jit` compiles."""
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


def build_network(
    model: Model, key: PRNGKeyArray, mark_shares: Any = None, config: ModelConfig | None = None
) -> Network:
    """A network with fresh parameters. A `config` stands in for the model's own, which it must equal."""
    shares = jnp.full(model.num_marks, 1 / model.num_marks) if mark_shares is None else mark_shares
    blueprint = Blueprint(
        config or model.config,
        model.scales,
        shares,
        model.calendar,
        model.codebook,
        model.groups,
        model.windowed,
    )
    return Network(blueprint, nnx.Rngs(params=key))


@functools.partial(jax.jit, static_argnums=0)
def _init(model: Model, key: PRNGKeyArray, mark_shares: Any) -> Params:
    flat = nnx.to_flat_state(nnx.state(build_network(model, key, mark_shares)))
    return {_name(path): variable[...].astype(jnp.float32) for path, variable in flat}


@functools.cache
def _abstract(model: Model) -> Network:
    return nnx.eval_shape(lambda: build_network(model, jax.random.key(0)))


@functools.cache
def _structure(model: Model) -> tuple[nnx.GraphDef, dict[tuple, tuple[int, ...]]]:
    structure, state = nnx.split(_abstract(model))
    return structure, {path: variable.shape for path, variable in nnx.to_flat_state(state)}


@functools.cache
def _state_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    def initial_state(params: Params) -> Any:
        latent_size = model.config.latent_size if model.personalised else 0
        return model.bind(params).decoder.initial_state(jnp.zeros(latent_size))

    params = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in model.shapes.items()}
    arrays = jax.tree.leaves_with_path(jax.eval_shape(initial_state, params))
    return {jax.tree_util.keystr(path, simple=True, separator="."): array.shape for path, array in arrays}
