"""From data to a trained run."""

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax

from tpp_jax.config import Config, EvalConfig, ModelConfig, TrainConfig
from tpp_jax.errors import InputError
from tpp_jax.events.dataset import EventData
from tpp_jax.events.entry import with_entry_rule
from tpp_jax.events.statistics import TrainingStatistics
from tpp_jax.hardware.devices import is_first_host, on_any_host
from tpp_jax.io.files import local_path
from tpp_jax.models.checking import check
from tpp_jax.models.model import Params
from tpp_jax.models.unused import warn_of_unused_settings
from tpp_jax.runs import continuing, migrations, resuming
from tpp_jax.runs import folder as run_folder
from tpp_jax.runs.preparing import Untrained, untrained, with_data
from tpp_jax.runs.run import Run, load

OnEpoch = Callable[[dict[str, Any]], None] | None


def fit(
    data: EventData,
    config: Config | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    model: ModelConfig | dict[str, Any] | None = None,
    train: TrainConfig | dict[str, Any] | None = None,
    eval: EvalConfig | dict[str, Any] | None = None,
    on_epoch: OnEpoch = None,
) -> Run:
    """Train a model, or resume or reopen the same training in `out`.

    It maximises the log-likelihood, `Σᵢ log λ_kᵢ(tᵢ) − ∫ Σₖ λₖ(t) dt`. With an encoder, it maximises
    `E_q[log-likelihood] − β KL(q ‖ prior)`.

    Args:
        data: From `load_events`.
        config: All the settings. Its `data` section is not read.
        out: The run's folder. Without one, nothing is written.
        model: Overrides that section of `config`, as in `{"decoder": "nhp"}`.
        train: Likewise.
        eval: Likewise.
        on_epoch: Is called with each epoch's record. An exception from it ends the training.

    Returns:
        The run, with the parameters of the epoch that scored best on the validation split.

    Examples:
        >>> kept = tpp_jax.fit(data, out="runs/cafe", model=MODEL, train={"epochs": 2})
        >>> [record["epoch"] for record in kept.history]
        [1, 2]
    """
    config = (config or Config()).overridden(model=model, train=train, eval=eval)
    return train_or_reopen(data, config, None if out is None else local_path(out), on_epoch=on_epoch)


def train_or_reopen(
    data: EventData, config: Config, folder: Path | None, introduction: str = "", on_epoch: OnEpoch = None
) -> Run:
    """The `introduction` is shown only once every check has passed and there is training to do."""
    config = _with_parent(with_data(config, data), folder)
    if folder is None:
        return _train(untrained(data, config), None, introduction, on_epoch)

    manifest = folder / run_folder.MANIFEST
    new = None if manifest.exists() else untrained(data, config)
    on_any_host(False)  # every host has looked before the first one writes
    with run_folder.claim(folder) if is_first_host() else contextlib.nullcontext():
        # Another process may have made the run between that look and the lock.
        overtaken = jax.process_count() == 1 and manifest.exists()
        if new is not None and not overtaken:
            return _train(new, folder, introduction, on_epoch)
        return _resume(data, config, folder, introduction, on_epoch)


def _with_parent(config: Config, folder: Path | None) -> Config:
    """With `train.init_from` as an absolute path, and the model of the run that it names."""
    if config.train.init_from is None:
        return config
    parent = os.path.abspath(os.path.expanduser(config.train.init_from))
    if folder is not None and folder.resolve() == Path(parent).resolve():
        raise InputError(f"train.init_from and --out are both {folder}: train into a new folder.")
    config = replace(config, train=replace(config.train, init_from=parent))
    return continuing.with_model_of(load(parent), config)


def _resume(data: EventData, config: Config, folder: Path, introduction: str, on_epoch: OnEpoch) -> Run:
    """Go on with the training in a folder, or open it if nothing is left to do."""
    stored, finished = run_folder.read_manifest(folder)
    config = resuming.completed_config(config, stored, flat_log=data.kind == "log")
    resuming.refuse_other_run(folder, stored, config, data.fingerprint, finished)
    asks_for_more = resuming.asks_for_more(config, stored)
    if finished and asks_for_more and not run_folder.has_checkpoint(folder):
        raise InputError(
            f"{folder} has no checkpoint from which to go on: give it as train.init_from, with another --out."
        )
    if stored.model.own_parts and is_first_host():
        note = f"{folder} holds an earlier training. If you have edited the model's code, use a new folder."
        print(note, file=sys.stderr)
    if finished and not asks_for_more and run_folder.has_params(folder, stored):
        if config.train.progress and is_first_host():
            print(f"The training in {folder} has already finished.", file=sys.stderr)
        return replace(load(folder), config=config)
    data = with_entry_rule(data, config.data.entry)
    statistics = TrainingStatistics.of(data, stored.model.windowed, stored.vocabulary)
    return _train(Untrained(replace(stored, config=config), data, statistics), folder, introduction, on_epoch)


def _train(prepared: Untrained, folder: Path | None, introduction: str, on_epoch: OnEpoch) -> Run:
    # Orbax is slow to import, and only training needs it.
    from tpp_jax.training.checkpoints import Checkpoints
    from tpp_jax.training.loop import Trainer

    run, data, statistics = prepared
    warn_of_unused_settings(run.model)
    if run.model.own_parts:
        check(run.model, run.model.init(jax.random.key(run.config.train.seed)))
    writes_to = folder if is_first_host() else None

    def publish(params: Params) -> None:
        if writes_to:
            run_folder.write_params(writes_to, params)

    def start(fresh: Params) -> Params:
        parent = run.config.train.init_from
        return fresh if parent is None else continuing.inherited(load(parent), run.model, fresh)

    if writes_to:
        run_folder.write_manifest(writes_to, run, finished=False)
    checkpoints = None
    if folder:
        checkpoints = Checkpoints(folder / "checkpoints", partial(migrations.upgraded_checkpoint, run.model))
    trainer = Trainer(run.model, run.config.train, data, statistics, folder, checkpoints, publish, start)
    params, history = trainer.train(introduction, on_epoch)
    if writes_to:
        run_folder.write_manifest(writes_to, run, finished=True)
    return Run(**vars(replace(run, params=jax.device_put(params), history=history, folder=folder)))
