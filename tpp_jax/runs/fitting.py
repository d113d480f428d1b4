"""From data to a trained run."""

import contextlib
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tpp_jax.config import Config, EvalConfig, ModelConfig, TrainConfig
from tpp_jax.data.batching.streams import slots_a_step
from tpp_jax.data.entry import watched
from tpp_jax.data.events import EventData
from tpp_jax.data.statistics import TrainingStatistics
from tpp_jax.errors import InputError
from tpp_jax.hardware.devices import Devices, default_shards, is_first_host, on_any_host
from tpp_jax.inference.baselines import CountBaseline
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.model import Model, Params, decoder_class
from tpp_jax.models.scales import Scales
from tpp_jax.runs import folder as run_folder
from tpp_jax.runs.run import Run, load


class Untrained(NamedTuple):
    run: Run
    data: EventData  # under the run's rule of entry
    statistics: TrainingStatistics


def fit(
    data: EventData,
    config: Config | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    model: ModelConfig | dict[str, Any] | None = None,
    train: TrainConfig | dict[str, Any] | None = None,
    eval: EvalConfig | dict[str, Any] | None = None,
) -> Run:
    """Train a model, or resume or reopen the same training in `out`. With no `out`, nothing is written.

    `model`, `train` and `eval` override those sections of `config`, as in `model={"decoder": "nhp"}`.
    """
    if not isinstance(data, EventData):
        raise InputError("`fit` takes prepared data: pass the result of tpp_jax.load_events.")
    sections: dict[str, Any] = dict(vars(config or Config()))
    for name, given in {"model": model, "train": train, "eval": eval}.items():
        sections[name] = vars(sections[name]) | given if isinstance(given, dict) else given or sections[name]
    return train_or_reopen(data, Config.from_dict(sections), None if out is None else Path(out))


def train_or_reopen(data: EventData, config: Config, folder: Path | None, introduction: str = "") -> Run:
    """The `introduction` is shown only once every check has passed and there is training to do."""
    paths: dict[str, Any] = {
        key: getattr(data.config, key) for key in ("path", "validation_path", "test_path")
    }
    config = replace(
        config, data=replace(data.config, **{k: v and os.path.abspath(v) for k, v in paths.items()})
    )
    if folder is None:
        return _train(*untrained(data, config), None, introduction)

    fresh = None if (folder / run_folder.MANIFEST).exists() else untrained(data, config)
    on_any_host(False)  # every host has looked before the first one writes
    with run_folder.claim(folder) if is_first_host() else contextlib.nullcontext():
        # Another process may have made the run between that look and the lock.
        if fresh is None or (jax.process_count() == 1 and (folder / run_folder.MANIFEST).exists()):
            stored, finished = run_folder.read_manifest(folder)
            config = run_folder.as_it_was_meant(config, stored, data.kind == "log")
            run_folder.refuse_other_run(folder, stored, config, data.fingerprint)
            if finished and (folder / run_folder.PARAMS).exists():
                run = replace(load(folder), config=config)
                if config.train.progress and is_first_host():
                    print(f"The training in {folder} has already finished.", file=sys.stderr)
                return run
            data = watched(data, config.data.entry)
            statistics = TrainingStatistics.of(data, stored.model.windowed)
            fresh = Untrained(Run(**vars(replace(stored, config=config))), data, statistics)
        return _train(*fresh, folder, introduction)


def untrained(data: EventData, config: Config) -> Untrained:
    """A run without parameters, with all that is fitted before training."""
    settings, data = config.model.resolved(data.kind == "log"), watched(data, config.data.entry)
    windowed = decoder_class(settings.decoder).WINDOWED
    statistics = TrainingStatistics.of(data, windowed)
    gaps, remembers = statistics.gaps, settings.encoder != "none" or not windowed
    smoothing = CountBaseline.tune(data, statistics, "train", personalised=remembers).smoothing
    scales = replace(Scales.of(gaps.length, gaps.ended, settings.knots), smoothing=smoothing)
    lengths, calendar = data.sequences.lengths(data.indices("train")), None
    if windowed:
        slots = (np.minimum(lengths, config.train.max_length) + 1).mean() * min(
            config.train.batch_size, len(lengths)
        )
    else:
        scales = replace(scales, events=int(lengths.sum()))
        slots = slots_a_step(scales.events, config.train.batch_size)
        scales, calendar = (
            scales.with_gamma_poisson(gaps),
            Calendar.of(data, gaps) if settings.calendar else None,
        )
    model = Model(settings, len(data.vocabulary), scales, data.window, calendar)
    shards = config.train.shards or default_shards(slots)
    config = replace(config, model=settings, train=replace(config.train, shards=shards))
    _ = model.shapes, Devices(shards)  # what cannot be built fails here, before anything is written
    run = Run(config, model, {}, data.vocabulary, data.clock, data.fingerprint, origin=data.report.start)
    return Untrained(run, data, statistics)


def _train(
    run: Run, data: EventData, statistics: TrainingStatistics, folder: Path | None, introduction: str
) -> Run:
    from tpp_jax.training.loop import Trainer  # Orbax is slow to import, and only training needs it

    written = folder if is_first_host() else None

    def publish(params: Params) -> None:
        if written:
            run_folder.write_params(written, params)

    if written:
        run_folder.write_manifest(written, run, finished=False)
    params, history = Trainer(run.model, run.config.train, data, statistics, folder, publish).train(
        introduction
    )
    if written:
        run_folder.write_manifest(written, run, finished=True)
    return replace(run, params=jax.device_put(params), history=history, folder=folder)
