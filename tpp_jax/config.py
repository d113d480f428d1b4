"""Every setting. Each is a key of the YAML config and a flag of the same name."""

import difflib
import os
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.settings import check_settings, refuse

Rule = Literal["uniform", "stratified", "trapezoid", "gauss_legendre"]


class Options(dict[str, Any]):
    """Settings by name. They can be hashed, since a model is a static argument of `jax.jit`."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@dataclass(frozen=True)
class ModelConfig:
    """The network.

    Args:
        decoder: auto, stream, hazard, nhp, rmtpp, lognormal, ssm, thp, attnhp, hawkes, or `module:Class`.
        encoder: How a windowed decoder reads references. `auto` is pooled, and `mixture` is the paper's.
        hidden_size: Width of the decoder.
        mark_size: Width of the mark embedding.
        time_size: Width of the time embedding.
        encoder_size: Width of the encoder.
        latent_size: Width of z, or of a stream's user vector.
        time_embedding: By default sinusoidal in the paper's models and soft_one_hot in the others.
        time_join: How a time embedding joins the mark embedding.
        log_gap: The soft_one_hot and scalar embeddings read the logarithm of the gap.
        cell: The history: linear, gru, lstm, plain, or `module:Class`. `auto` is linear in stream, else gru.
        copy: The stream, hazard and lognormal decoders copy marks from the user's past.
        components: Components of the log-normal mixture.
        knots: Knots of the stream and hazard decoders.
        layers: Layers of the stream, state-space and attention decoders.
        state_size: Complex modes in each state-space layer.
        calendar: The stream decoder sees the time of day and the weekday, where the log has a clock.
        common_marks: In the stream decoder, so many marks have their own parameters, and rarer ones share.
        heads: Heads in each layer of thp and attnhp.
        context: They attend to so many of the latest events.
        options: The `Settings` of a decoder of your own, as in `{decay: 0.5}`.
        time_law: The rate of events: auto, steps, hazard, lognormal, or `module:Class`.
        mark_law: The chance of each mark: auto, softmax, copying, grouped, baskets, or `module:Class`.
        amount_law: The distribution of an event's amount: auto, mixture, or `module:Class`.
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

    def __post_init__(self) -> None:
        check_settings(self, "model", at_least={"knots": 4, "time_size": 2})
        if not all(isinstance(value, bool | int | float | str | None) for value in self.options.values()):
            refuse(self, "model", "options", "each name one number, text or truth value")
        object.__setattr__(self, "options", Options(sorted(self.options.items())))


@dataclass(frozen=True)
class TrainConfig:
    """The optimisation.

    Args:
        epochs: The most passes over the training split.
        patience: Stop after this many epochs without a better validation score.
        tolerance: Gains below this many nats an event in 1,000 steps do not renew the patience.
        seed: Seeds the parameters, the batches and the random integrals.
        batch_size: Sequences in a step, on average. For stream, a step has 16 times as many events at most.
        learning_rate: Adam's rate after the warm-up.
        warmup_steps: Steps over which the rate rises from zero.
        schedule: Whether the rate then stays, or falls to zero by the last epoch.
        weight_decay: Decoupled decay of the matrices.
        clip_norm: The largest norm of a gradient.
        averaging: Epochs over which the parameters are averaged for validation and use; 0 for none.
        beta: The peak weight of the KL term.
        beta_cycle: Epochs in one cycle of that weight.
        draws: Draws of z in a step.
        reference_dropout: Share of sequences that see fewer references; by default the encoder's choice.
        integrator: `auto` is the closed form where the decoder has one, and otherwise stratified.
        points: Points a gap; for `uniform`, points a sequence.
        warp: Spread the points evenly in warped time.
        max_length: A windowed decoder trains on longer sequences in pieces of this many events.
        precision: Precision of matrix products in training, on accelerators.
        shards: Packs in a step, shared among the devices; or among the cores of a CPU.
        checkpoint_seconds: The time between checkpoints.
        tensorboard: Write scalars to RUN/tensorboard.
        progress: Show a progress bar and a line for each epoch.
        init_from: A run to continue from, on newer data. Its model is kept, and gains the new marks.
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

    def __post_init__(self) -> None:
        if self.init_from is not None:
            if not isinstance(self.init_from, str | os.PathLike):
                raise InputError("train.init_from is not a path: give a run's folder, which run.save writes.")
            object.__setattr__(self, "init_from", os.fspath(self.init_from))
        may_be_zero = (
            "tolerance seed warmup_steps weight_decay averaging beta reference_dropout checkpoint_seconds"
        )
        check_settings(self, "train", at_least={"max_length": 16, **dict.fromkeys(may_be_zero.split(), 0)})
        if (self.reference_dropout or 0) > 1:
            raise InputError("train.reference_dropout is a share: give a number from 0 to 1.")


@dataclass(frozen=True)
class EvalConfig:
    """The held-out scores.

    Args:
        draws: Draws of z; 0 puts z at its posterior mean.
        integrator: `auto` is the closed form where the decoder has one, and otherwise gauss_legendre.
        points: Points a gap, which `auto` doubles for ssm and attnhp; for `uniform`, points a sequence.
        warp: Spread the points evenly in warped time.
        next_event_samples: Estimate the next event from this many shared samples, not by quadrature.
        seed: Seeds the draws.
        horizon_events: The task `horizon` forecasts so many of each sequence's last events.
        horizon_paths: It merges so many sampled paths into each forecast.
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
        kinds: dict[str, Any] = {section.name: section.type for section in fields(cls)}
        refuse_unknown(sections, list(kinds), "")
        built = {}
        for name, values in sections.items():
            if isinstance(values, dict):
                refuse_unknown(values, [setting.name for setting in fields(kinds[name])], f"{name}.")
                values = kinds[name](**values)
            if not isinstance(values, kinds[name]):
                raise InputError(f"`{name}` must be a dict of settings or a {kinds[name].__name__}.")
            built[name] = values
        return cls(**built)

    def overridden(self, **sections: Any) -> "Config":
        """A dict changes the settings that it names, and a dataclass replaces its whole section."""
        merged = dict(vars(self))
        for name, given in sections.items():
            merged[name] = vars(merged[name]) | given if isinstance(given, dict) else given or merged[name]
        return self.from_dict(merged)


def refuse_unknown(given: dict[str, Any], known: list[str], prefix: str) -> None:
    for key in given:
        if key not in known:
            nearest = difflib.get_close_matches(str(key), known, n=1, cutoff=0)[0]
            raise InputError(f"There is no setting {prefix}{key}. Did you mean {prefix}{nearest}?")
