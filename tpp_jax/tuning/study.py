"""A study: a series of trials, each of which trains a model with one choice of settings."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution
from optuna.trial import TrialState

from tpp_jax.config import Config
from tpp_jax.errors import InputError, NumericalError, warn
from tpp_jax.events.dataset import EventData
from tpp_jax.models.model import resolved
from tpp_jax.runs.fitting import fit
from tpp_jax.runs.resuming import INCIDENTAL
from tpp_jax.tuning.folder import changed_settings, open_study, write_results
from tpp_jax.tuning.spaces import Space, choices_in, distributions, with_choices

Distributions = dict[str, BaseDistribution]

RANDOM_TRIALS = 8  # the sampler starts to use the scores after this many trials
UNPRUNED_TRIALS = 3  # pruning starts once this many trials are complete
UNPRUNED_EPOCHS = 2  # a trial can be pruned from this epoch on
ENDED = (TrialState.COMPLETE, TrialState.PRUNED)


class Results(NamedTuple):
    config: Config  # of the best trial
    score: float
    trials: pd.DataFrame


def search(
    data: EventData, config: Config, named: list[str], space: Space, trials: int, folder: Path | None
) -> Results:
    """Run trials until the study has `trials` of them. Settings that are `named` or changed stay fixed."""
    explicit = replace(config, model=resolved(config.model, data.kind == "log"))  # without `auto`
    varied = distributions(explicit, [*named, *changed_settings(config)], space)

    with open_study(folder, _identity(config, data, varied)) as study:
        if not study.trials:
            # The first trial has the user's own settings, so that the best one is no worse than those.
            study.enqueue_trial(choices_in(explicit, varied) | choices_in(config, varied))
        for interrupted in study.get_trials(states=[TrialState.RUNNING]):
            study.enqueue_trial(interrupted.params)
            study.tell(interrupted.number, state=TrialState.FAIL)

        results = _save_results(study, config, folder)
        for number in range(len(study.get_trials(states=ENDED)), trials):
            _run_trial(study, data, config, varied, number)
            results = _save_results(study, config, folder)
        if results is not None:
            return results
        if refusal := study.trials[-1].user_attrs.get("refusal"):
            raise InputError(refusal)
        raise NumericalError("Every trial diverged: search a lower train.learning_rate.")


def _identity(config: Config, data: EventData, varied: Distributions) -> dict[str, Any]:
    """Everything that must stay the same for the scores of trials to be comparable."""
    incidental = {f"{section}.{key}" for section, keys in INCIDENTAL.items() for key in keys}
    identity = {
        key: value
        for key, value in changed_settings(config).items()
        if key not in incidental and not key.startswith("eval.")
    }
    # Up to version 0.3, `model.cell` was gru by default and the stream decoder ignored it.
    usual = resolved(replace(config.model, cell="auto"), data.kind == "log")
    if config.model.cell == usual.cell:
        identity.pop("model.cell", None)
    if usual.decoder == "stream" and ("model.cell" in identity or "model.cell" in varied):
        identity["the meaning of model.cell"] = "the stream decoder's history"
    return identity | {"the data": data.fingerprint, "tune.space": repr(varied)}


def _run_trial(
    study: optuna.Study, data: EventData, config: Config, varied: Distributions, number: int
) -> None:
    # Each trial has its own seed, so that a resumed study has the same trials as one that never stopped.
    seed = int(np.random.default_rng([config.train.seed, number]).integers(2**31))
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
    trial = study.ask(varied)
    scores: list[float] = []

    def on_epoch(record: dict[str, Any]) -> None:
        if (score := record["validation_ll_per_event"]) is not None:
            scores.append(score)
            trial.report(max(scores), record["epoch"])
            if record["epoch"] < chosen.train.epochs and trial.should_prune():
                raise optuna.TrialPruned

    try:
        chosen = with_choices(config, trial.params)
        # Under a falling learning rate, early scores say little about the final one.
        warmup = chosen.train.epochs // 2 if chosen.train.schedule == "cosine" else UNPRUNED_EPOCHS
        study.pruner = optuna.pruners.MedianPruner(UNPRUNED_TRIALS, warmup)
        fit(data, chosen, train={"progress": False}, on_epoch=on_epoch)
    except (optuna.TrialPruned, NumericalError):
        ended = study.tell(trial, state=TrialState.PRUNED)
    except InputError as error:  # the settings do not go together, or need too much memory
        trial.set_user_attr("refusal", str(error))
        warn(f"Trial {number + 1} counts as pruned. {error}")
        ended = study.tell(trial, state=TrialState.PRUNED)
    else:
        ended = study.tell(trial, max(scores))
    if config.train.progress:
        _print_trial(number, ended, scores)


def _print_trial(number: int, trial: optuna.trial.FrozenTrial, scores: list[float]) -> None:
    outcome = f"validation {max(scores):.4f} after {len(scores)} epochs" if scores else "no score"
    words = [f"trial {number + 1:3}", f"{trial.state.name.lower():8}", outcome]
    for key, value in trial.params.items():
        shown = f"{value:.2g}" if isinstance(value, float) else value
        words.append(f"{key.partition('.')[2]} {shown}")
    print(*words, sep="  ", file=sys.stderr)


def _save_results(study: optuna.Study, config: Config, folder: Path | None) -> Results | None:
    """The results so far, which are also written to the folder. There are none until a trial completes."""
    if not study.get_trials(states=[TrialState.COMPLETE]):
        return None
    rows = [
        {
            "trial": number,
            "state": trial.state.name.lower(),
            "score": trial.value,
            "epochs": trial.last_step or 0,
            **trial.params,
        }
        for number, trial in enumerate(study.get_trials(states=ENDED), 1)
    ]
    results = Results(with_choices(config, study.best_params), study.best_value, pd.DataFrame(rows))
    if folder:
        write_results(folder, results.config, results.trials)
    return results
