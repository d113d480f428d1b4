"""A study: trials that train with one choice of settings each, kept in a folder so that it can go on."""

import contextlib
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import yaml
from filelock import Timeout
from optuna.storages import journal
from optuna.trial import TrialState

from tpp_jax.config import Config
from tpp_jax.errors import InputError, NumericalError, warn
from tpp_jax.events.dataset import EventData
from tpp_jax.io.files import locked, write_text
from tpp_jax.runs.fitting import fit
from tpp_jax.runs.folder import INCIDENTAL, LOCK
from tpp_jax.tuning.spaces import Space, distributions, value_of, with_settings

JOURNAL, BEST, TRIALS = "journal.log", "best.yaml", "trials.csv"
RANDOM_TRIALS, UNPRUNED_TRIALS = 8, 3


def search(
    data: EventData, config: Config, named: list[str], space: Space, trials: int, folder: Path | None
) -> tuple[Config, float, pd.DataFrame]:
    """The best config, its score and every trial. Settings that are `named` or changed stay as they are."""
    fixed = named + [f"{name}.{key}" for name, section in _changed(config).items() for key in section]
    resolved = replace(config, model=config.model.resolved(data.kind == "log"))
    varied = distributions(resolved, fixed, space)
    finished = (TrialState.COMPLETE, TrialState.PRUNED)

    with _opened(folder, _identity(config, data, varied)) as study:
        _queue_what_comes_first(study, config, varied)
        for done in range(len(study.get_trials(states=finished)), trials):
            _run_trial(study, data, config, varied, done)
            _write_results(study, config, folder)
        if not _write_results(study, config, folder):
            if refusal := study.trials[-1].user_attrs.get("refusal"):
                raise InputError(refusal)
            raise NumericalError("Every trial diverged: search a lower train.learning_rate.")
        return with_settings(config, study.best_params), study.best_value, _table(study)


def _write_results(study: optuna.Study, config: Config, folder: Path | None) -> bool:
    """Whether there are any."""
    complete = bool(study.get_trials(states=[TrialState.COMPLETE]))
    if complete and folder:
        best = _changed(with_settings(config, study.best_params))
        write_text(folder / BEST, yaml.safe_dump(best, sort_keys=False, allow_unicode=True))
        write_text(folder / TRIALS, _table(study).to_csv(index=False))
    return complete


def _run_trial(
    study: optuna.Study, data: EventData, config: Config, varied: dict[str, Any], done: int
) -> None:
    # A seed for each trial gives a resumed study the trials of one that never stopped.
    seed = int(np.random.default_rng([config.train.seed, done]).integers(2**31))
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
    trial, scores, state = study.ask(varied), [], TrialState.COMPLETE

    def on_epoch(record: dict[str, Any]) -> None:
        if (score := record["validation_ll_per_event"]) is not None:
            scores.append(score)
            trial.report(max(scores), record["epoch"])
            if record["epoch"] < own.train.epochs and trial.should_prune():
                raise optuna.TrialPruned

    try:
        own = with_settings(config, trial.params)
        # Under a falling learning rate, early scores say little of the last.
        warmup = own.train.epochs // 2 if own.train.schedule == "cosine" else 2
        study.pruner = optuna.pruners.MedianPruner(UNPRUNED_TRIALS, warmup)
        fit(data, own, train={"progress": False}, on_epoch=on_epoch)
    except (optuna.TrialPruned, NumericalError):
        state = TrialState.PRUNED
    except InputError as error:  # settings that do not go together, or too little memory for them
        state = TrialState.PRUNED
        trial.set_user_attr("refusal", str(error))
        warn(f"Trial {done + 1} counts as pruned. {error}")
    study.tell(trial, max(scores) if state == TrialState.COMPLETE else None, state)
    if config.train.progress:
        outcome = f"validation {max(scores):.4f} after {len(scores)} epochs" if scores else "no score"
        settings = "  ".join(
            f"{key.partition('.')[2]} {_brief(value)}" for key, value in trial.params.items()
        )
        print(f"trial {done + 1:3}  {state.name.lower():8}  {outcome}  {settings}", file=sys.stderr)


def _brief(value: Any) -> str:
    return f"{value:.2g}" if isinstance(value, float) else str(value)


def _queue_what_comes_first(study: optuna.Study, config: Config, varied: dict[str, Any]) -> None:
    """The settings as they were given, so that the best is no worse; or a trial that was cut off."""
    if not study.trials:
        own = {key: value_of(config, key) for key in varied}
        study.enqueue_trial({key: value for key, value in own.items() if _holds(varied[key], value)})
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.enqueue_trial(trial.params)
        study.tell(trial.number, state=TrialState.FAIL)


def _holds(distribution: Any, value: Any) -> bool:
    if hasattr(distribution, "choices"):
        return value in distribution.choices
    return value is not None and distribution.low <= value <= distribution.high


def _changed(config: Config) -> dict[str, dict[str, Any]]:
    """The settings that are not at their defaults, as plain data."""
    defaults = asdict(Config())
    found = {
        name: {key: value for key, value in section.items() if value != defaults[name][key]}
        for name, section in asdict(config).items()
    }
    return json.loads(json.dumps({name: section for name, section in found.items() if section}))


def _identity(config: Config, data: EventData, varied: dict[str, Any]) -> dict[str, Any]:
    """All that must stay the same for trials to compare."""
    settings = {
        f"{name}.{key}": value
        for name, section in _changed(config).items()
        for key, value in section.items()
        if name != "eval" and key not in INCIDENTAL.get(name, ())
    }
    return settings | {"the data": data.fingerprint, "tune.space": repr(varied)}


@contextlib.contextmanager
def _opened(folder: Path | None, identity: dict[str, Any]) -> Iterator[optuna.Study]:
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        storage = None
        if folder:
            if not (folder / JOURNAL).exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
                raise InputError(
                    f"{folder} exists and is not a study: choose a new or empty folder for --out."
                )
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(locked(folder / LOCK, blocking=False))
            except Timeout:
                raise InputError(f"Another process is tuning in {folder}: wait for it to end.") from None
            path = str(folder / JOURNAL)
            storage = journal.JournalStorage(
                journal.JournalFileBackend(path, journal.JournalFileOpenLock(path))
            )
        study = optuna.create_study(
            storage=storage, study_name="tpp-jax", direction="maximize", load_if_exists=True
        )
        stored = study.user_attrs.get("identity", identity)
        if changed := sorted(key for key in stored | identity if stored.get(key) != identity.get(key)):
            raise InputError(f"{folder} holds another study: {changed[0]} has changed. Choose another --out.")
        study.set_user_attr("identity", identity)
        yield study


def _table(study: optuna.Study) -> pd.DataFrame:
    ended = [trial for trial in study.trials if trial.state.name in ("COMPLETE", "PRUNED")]
    return pd.DataFrame(
        {
            "trial": number,
            "state": trial.state.name.lower(),
            "score": trial.value,
            "epochs": trial.last_step or 0,
        }
        | trial.params
        for number, trial in enumerate(ended, 1)
    )
