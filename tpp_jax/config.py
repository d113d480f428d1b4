"""Every setting. Each is a key of the YAML config and a flag of the same name."""

import os
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from operator import attrgetter
from typing import Any, Literal

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.settings import check_settings, refuse, refuse_unknown

Rule = Literal["uniform", "stratified", "trapezoid", "gauss_legendre"]


class Options(dict[str, Any]):
    """The value of `model.options`. It can be hashed, because a model is a static argument of `jax.jit`."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@dataclass(frozen=True)
class ModelConfig:
    """The network.

    Args:
        decoder: The model: auto, stream, hazard, nhp, rmtpp, lognormal, ssm, thp, attnhp, hawkes, or
            `module:Class`. `auto` is stream for a flat log, and hazard for ready-made sequences or if
            `encoder` is set.
        encoder: How a windowed decoder reads a user's other sequences. `auto` is pooled, and `mixture` is
            the paper's.
        hidden_size: Width of the decoder.
        mark_size: Width of the mark embedding.
        time_size: Width of the time embedding.
        encoder_size: Width of the encoder.
        latent_size: Width of the vector that describes a user, which the paper calls z.
        time_embedding: How a gap is encoded. By default sinusoidal in the paper's models, and soft_one_hot in
            the others.
        time_join: How a time embedding joins the mark embedding.
        log_gap: Whether the soft_one_hot and scalar embeddings read the logarithm of the gap.
        cell: The history: linear, residual, gru, lstm, plain, or `module:Class`. In stream, `auto` is linear,
            or residual from 100,000 training events on. In other decoders it is gru.
        copy: Whether the stream, hazard and lognormal decoders favour marks that the user has had before.
        components: The number of components of the log-normal mixture.
        knots: The number of times after an event at which the stream and hazard decoders set the rate.
        layers: The number of layers of the stream, state-space and attention decoders.
        state_size: The number of complex modes in each state-space layer.
        calendar: Whether the stream decoder sees the time of day and the weekday, if the log has dates.
        common_marks: With more marks than this, the stream decoder takes a law for large catalogues. In the
            grouped law, this many have their own parameters.
        heads: The number of attention heads in each layer of thp and attnhp.
        context: How many of the latest events thp and attnhp attend to.
        options: The `Settings` of a decoder or part of your own, as in `{decay: 0.5}`.
        time_law: The rate of events: auto, visits, steps, hazard, lognormal, or `module:Class`.
        mark_law: The chance of each mark: auto, softmax, copying, tied, grouped, repurchase, baskets, or
            `module:Class`.
        amount_law: The distribution of an event's amount: auto, mixture, or `module:Class`.
        dropout: The share of units that the residual history drops in training. By default 0.1 with more
            marks than `common_marks`, and otherwise 0.
    """

    decoder: str = "auto"
    encoder: Literal["auto", "none", "mixture", "pooled"] = "auto"
    hidden_size: int = 64
    mark_size: int = 32
    time_size: int = 64
    encoder_size: int = 64
    latent_size: int = 32
    time_embedding: Literal["sinusoidal", "soft_one_hot", "time_mask", "scalar"] | None = None
    time_join: Literal["concat", "mean"] = "concat"
    log_gap: bool = True
    cell: str = "auto"
    copy: bool = True
    components: int = 16
    knots: int = 64
    layers: int = 2
    state_size: int = 16
    calendar: bool = True
    common_marks: int = 1024
    heads: int = 2
    context: int = 64
    options: dict = Options()  # noqa: RUF009
    time_law: str = "auto"
    mark_law: str = "auto"
    amount_law: str = "auto"
    dropout: float | None = None

    def __post_init__(self) -> None:
        check_settings(self, "model", at_least={"knots": 4, "time_size": 2, "dropout": 0})
        if (self.dropout or 0) > 0.9:
            refuse("model.dropout", self.dropout, "a share from 0 to 0.9")
        if not all(isinstance(value, bool | int | float | str | None) for value in self.options.values()):
            refuse("model.options", self.options, "each name one number, text or truth value")
        object.__setattr__(self, "options", Options(sorted(self.options.items())))


@dataclass(frozen=True)
class TrainConfig:
    """The optimisation.

    Args:
        epochs: The most passes over the training split.
        patience: Stop after this many epochs without a better validation score.
        tolerance: A gain below this many nats per event in 1,000 steps does not count as better.
        seed: Seeds the parameters, the batches and the random integrals.
        batch_size: The mean number of sequences in a step. For stream, a step has at most 16 times this
            many events.
        learning_rate: The optimiser's rate after the warm-up.
        warmup_steps: The number of steps over which the learning rate rises from zero.
        schedule: Whether the learning rate then stays constant, or falls to zero by the last epoch.
        weight_decay: Decoupled weight decay, which applies only to matrices.
        clip_norm: The largest norm of a gradient.
        averaging: The number of epochs over which the parameters are averaged. With 0 they are not.
        beta: The peak weight of an encoder's KL term.
        beta_cycle: The number of epochs in one cycle of that weight.
        draws: The number of draws of z in a step.
        reference_dropout: The share of sequences that see only some of their references. By default the
            encoder chooses.
        integrator: `auto` is the closed form where the decoder has one, and otherwise stratified.
        points: Integration points per gap, or per sequence for `uniform`.
        warp: Put more of those points just after each event, where the intensity changes fastest.
        max_length: A windowed decoder trains on longer sequences in pieces of this many events.
        precision: Precision of matrix products in training, on accelerators.
        shards: The number of parts into which a step is split, for the devices or a CPU's cores to share.
            By default one for each accelerator, or on a CPU enough that each fits in a core's cache.
        checkpoint_seconds: The time between checkpoints.
        tensorboard: Write scalars to RUN/tensorboard.
        progress: Show a progress bar and a line for each epoch.
        init_from: A run to continue from, on newer data. Its model is kept, and gains the new marks.
        optimiser: `muon` trains the hidden matrices by Muon, and the rest by AdamW. `auto` is muon for the
            residual history, and otherwise adamw.
    """

    epochs: int = 100
    patience: int = 5
    tolerance: float = 0.004
    seed: int = 0
    batch_size: int = 64
    learning_rate: float = 3e-3
    warmup_steps: int = 50
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = 0.01
    clip_norm: float = 5.0
    averaging: float = 1.0
    beta: float = 1e-3
    beta_cycle: float = 4.0
    draws: int = 1
    reference_dropout: float | None = None
    integrator: Literal["auto", Rule] = "auto"
    points: int = 2
    warp: bool = True
    max_length: int = 512
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = "float32"
    shards: int | None = None
    checkpoint_seconds: float = 15.0
    tensorboard: bool = False
    progress: bool = True
    init_from: str | None = None
    optimiser: Literal["auto", "adamw", "muon"] = "auto"

    def __post_init__(self) -> None:
        if self.init_from is not None:
            if not isinstance(self.init_from, str | os.PathLike):
                raise InputError("train.init_from is not a path: give a run's folder, which run.save writes.")
            object.__setattr__(self, "init_from", os.fspath(self.init_from))
        may_be_zero = ["tolerance", "seed", "warmup_steps", "weight_decay", "averaging", "beta"]
        may_be_zero += ["reference_dropout", "checkpoint_seconds"]
        check_settings(self, "train", at_least={"max_length": 16} | dict.fromkeys(may_be_zero, 0))
        if (self.reference_dropout or 0) > 1:
            raise InputError("train.reference_dropout is a share: give a number from 0 to 1.")


@dataclass(frozen=True)
class EvalConfig:
    """The held-out scores.

    Args:
        draws: The number of draws of z. With 0, z is at its posterior mean.
        integrator: `auto` is the closed form where the decoder has one, and otherwise gauss_legendre.
        points: Integration points per gap, or per sequence for `uniform`. `auto` doubles them for ssm
            and attnhp.
        warp: Put more of those points just after each event, where the intensity changes fastest.
        next_event_samples: Estimate the next event from this many shared samples, not by quadrature.
        seed: Seeds the draws.
        horizon_events: How many of each sequence's last events the task `horizon` forecasts.
        horizon_paths: How many sampled paths that task merges into each forecast.
    """

    draws: int = 5
    integrator: Literal["auto", Rule] = "auto"
    points: int = 24
    warp: bool = True
    next_event_samples: int | None = None
    seed: int = 0
    horizon_events: int = 20
    horizon_paths: int = 5

    def __post_init__(self) -> None:
        check_settings(self, "eval", at_least={"draws": 0, "seed": 0})


@dataclass(frozen=True)
class Config:
    """All the settings, as a YAML config holds them.

    Attributes:
        data: How to read the events.
        model: The network.
        train: The optimisation.
        eval: The held-out scores.
    """

    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)

    @classmethod
    def from_dict(cls, sections: dict[str, Any]) -> "Config":
        """Build a config from plain data, and refuse a setting that does not exist.

        Args:
            sections: Each is a dict of settings, or a ready dataclass.

        Returns:
            The config, with all else at its default.

        Examples:
            >>> tpp_jax.Config.from_dict({"model": {"decoder": "nhp"}}).model.decoder
            'nhp'
        """
        refuse_unknown(sections, SECTIONS)
        return cls().overridden(**sections)

    def overridden(self, **sections: Any) -> "Config":
        """A copy in which a dict changes the settings that it names, and a dataclass replaces its section."""
        changed = {}
        for name, given in sections.items():
            current = getattr(self, name)
            if isinstance(given, dict):
                refuse_unknown(given, vars(current), f"{name}.")
                changed[name] = replace(current, **given)
            elif isinstance(given, SECTIONS[name]):
                changed[name] = given
            elif given is not None:
                raise InputError(f"`{name}` must be a dict of settings or a {SECTIONS[name].__name__}.")
        return replace(self, **changed)

    def with_settings(self, settings: Mapping[str, Any]) -> "Config":
        """A copy with some settings changed, each named as `section.key`."""
        refuse_unknown(settings, SETTINGS)
        sections: dict[str, dict[str, Any]] = {}
        for key, value in settings.items():
            section, _, name = key.partition(".")
            sections.setdefault(section, {})[name] = value
        return self.overridden(**sections)

    def as_settings(self) -> dict[str, Any]:
        """Every setting's value by its `section.key`."""
        return {key: attrgetter(key)(self) for key in SETTINGS}


SECTIONS: dict[str, Any] = {section.name: section.type for section in fields(Config)}
SETTINGS: dict[str, Field] = {
    f"{section}.{setting.name}": setting for section, kind in SECTIONS.items() for setting in fields(kind)
}
