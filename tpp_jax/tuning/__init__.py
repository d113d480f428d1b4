"""Searching for the best settings. Optuna is an extra, so it is imported only once a search begins."""

import importlib.util
import os
from dataclasses import dataclass
from typing import Any

from tpp_jax.config import Config, ModelConfig, TrainConfig
from tpp_jax.errors import InputError, require_whole
from tpp_jax.events.dataset import EventData
from tpp_jax.io.files import local_path
from tpp_jax.runs.preparing import with_data


@dataclass(frozen=True, eq=False)
class Tuned:
    """What `tune` found.

    Attributes:
        config: The settings of the best trial, which `fit` takes.
        score: Its validation log-likelihood, in nats per event.
        trials: A pandas frame with a row for each trial: its `state`, `score`, `epochs` and settings.
    """

    config: Config
    score: float
    trials: Any


def tune(
    data: EventData,
    config: Config | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    trials: int = 30,
    space: dict[str, Any] | None = None,
    model: ModelConfig | dict[str, Any] | None = None,
    train: TrainConfig | dict[str, Any] | None = None,
) -> Tuned:
    """Search for the settings that score best on the validation split. The test split is not used.

    Args:
        data: From `load_events`.
        config: The settings from which the search starts. Those that are not at their defaults stay fixed.
        out: The study's folder, from which a later call resumes. Without one, nothing is written.
        trials: The total number of trials, counting those already in `out`.
        space: Adds to or overrides the decoder's usual space. Each `section.key` has a list of values, or
            a range such as `{"low": 0.001, "high": 0.1, "log": True}`.
        model: Overrides that section of `config`. The settings that a dict names stay fixed.
        train: Likewise.

    Returns:
        The best `config`, its `score`, and a frame of the `trials`.

    Examples:
        >>> space = {"train.learning_rate": [0.003, 0.03]}
        >>> found = tpp_jax.tune(data, trials=1, space=space, model=MODEL, train={"epochs": 2})
        >>> found.config.train.learning_rate
        0.003
    """
    if importlib.util.find_spec("optuna") is None:
        raise InputError('Tuning needs Optuna: in the clone, run pip install ".[tune]".')
    from tpp_jax.tuning.study import search

    require_whole("trials", trials, 1)
    sections = {"model": model, "train": train}
    config = with_data((config or Config()).overridden(**sections), data)
    named = [f"{name}.{key}" for name, given in sections.items() if isinstance(given, dict) for key in given]
    folder = None if out is None else local_path(out)
    results = search(data, config, named, space or {}, trials, folder)
    return Tuned(results.config, results.score, results.trials)
