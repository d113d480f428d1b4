"""The settings that a search may vary, and their values."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tpp_jax.config import SETTINGS, Config
from tpp_jax.errors import InputError
from tpp_jax.settings import alternatives_of, refuse_unknown

# For each `section.key`, a list of values, or a range with `low`, `high` and optionally `log`.
Space = Mapping[str, Any]

SEARCHABLE = [key for key in SETTINGS if key.startswith(("model.", "train.")) and key != "model.options"]
OPTION_PREFIX = "model.options."  # it names one setting of a user's own decoder or part

TRAINING_SPACE: Space = {
    "train.learning_rate": {"low": 1e-3, "high": 3e-2, "log": True},
    "train.weight_decay": {"low": 1e-3, "high": 0.5, "log": True},
}
ENCODER_SPACE: Space = {"model.latent_size": [8, 16, 32, 64]}
_WIDTHS = {"model.hidden_size": [16, 32, 64, 128], "model.mark_size": [8, 16, 32, 64]}
_KNOTS = {"model.knots": [24, 64, 128]}
_LAYERS = {"model.layers": [1, 2, 3]}
_ATTENTION = _WIDTHS | _LAYERS | {"model.heads": [1, 2, 4], "model.time_size": [8, 16, 64]}
DECODER_SPACES: dict[str, Space] = {
    "stream": _WIDTHS | {"train.batch_size": [16, 32, 64, 128]},
    "hazard": _WIDTHS | {"model.cell": ["gru", "lstm"]},
    "lognormal": _WIDTHS | {"model.cell": ["gru", "lstm"]},
    "nhp": _WIDTHS,
    "rmtpp": _WIDTHS | {"model.cell": ["gru", "lstm", "plain"], "model.log_gap": [True, False]},
    "ssm": _WIDTHS | _LAYERS | {"model.state_size": [8, 16, 32]},
    "thp": _ATTENTION,
    "attnhp": _ATTENTION,
    "hawkes": {"train.learning_rate": {"low": 3e-3, "high": 0.3, "log": True}},
}
TIME_LAW_SPACES = {
    "visits": _KNOTS,
    "steps": _KNOTS,
    "hazard": _KNOTS,
    "lognormal": {"model.components": [4, 16, 64]},
}
HISTORY_SPACES = {"linear": _LAYERS, "residual": _LAYERS}


def distributions(config: Config, fixed: Collection[str], given: Space) -> dict[str, BaseDistribution]:
    """What to search over: the usual space of a resolved config without `fixed`, and the `given` space."""
    if not isinstance(given, Mapping):
        raise InputError("tune.space is not a mapping: write `section.key: [values]` for each setting.")
    usual = dict(TRAINING_SPACE)
    if config.train.init_from is None:  # otherwise the model is that run's, so it cannot vary
        usual |= DECODER_SPACES.get(config.model.decoder, {})
        usual |= TIME_LAW_SPACES.get(config.model.time_law, {})
        usual |= HISTORY_SPACES.get(config.model.cell, {})
        usual |= ENCODER_SPACE if config.model.encoder != "none" else {}
    space = {key: values for key, values in usual.items() if key not in fixed} | dict(given)
    if not space:
        raise InputError(
            "Every setting of the usual space is fixed: leave one out, or name one in tune.space."
        )
    return {key: _distribution(config, key, values) for key, values in sorted(space.items())}


def _distribution(config: Config, key: str, values: Any) -> BaseDistribution:
    if key.startswith(("data.", "eval.")):
        raise InputError(f"tune.space has {key}, under which scores would not compare: vary model or train.")
    if not key.startswith(OPTION_PREFIX):
        refuse_unknown([key], SEARCHABLE)
    if isinstance(values, Sequence) and not isinstance(values, str) and values:
        return CategoricalDistribution([_checked(config, key, value) for value in values])
    if not (isinstance(values, Mapping) and values.keys() - {"log"} == {"low", "high"}):
        raise InputError(
            f"tune.space has {values!r} for {key}: give a list, or {{low: 1, high: 9, log: true}}."
        )

    low = _checked(config, key, values["low"])
    high = _checked(config, key, values["high"])
    takes_fractions = key in SETTINGS and float in alternatives_of(SETTINGS[key].type)
    is_whole = isinstance(low, int) and isinstance(high, int) and not takes_fractions
    kind = IntDistribution if is_whole else FloatDistribution
    try:
        return kind(low, high, log=bool(values.get("log")))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"tune.space has {values!r} for {key}: give two numbers in order, above 0 for a log scale."
        ) from error


def _checked(config: Config, key: str, value: Any) -> Any:
    """A plain Python value, once the config has accepted it."""
    plain = value.item() if isinstance(value, np.generic) else value
    with_choices(config, {key: plain})
    return plain


def with_choices(config: Config, choices: Mapping[str, Any]) -> Config:
    """The config of a trial that chose these values from a space."""
    options = dict(config.model.options)
    settings: dict[str, Any] = {"model.options": options}
    for key, value in choices.items():
        if key.startswith(OPTION_PREFIX):
            options[key.removeprefix(OPTION_PREFIX)] = value
        else:
            settings[key] = value
    return config.with_settings(settings)


def choices_in(config: Config, space: Mapping[str, BaseDistribution]) -> dict[str, Any]:
    """The config's own values for the settings of a space, where the space includes them."""
    values = config.as_settings()
    values.update({OPTION_PREFIX + name: value for name, value in config.model.options.items()})
    return {key: values.get(key) for key in space if _includes(space[key], values.get(key))}


def _includes(distribution: Any, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return value is not None and distribution.low <= value <= distribution.high
