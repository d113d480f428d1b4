"""From data to a trained run."""

import contextlib
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tpp_jax.baselines.counting import CountBaseline
from tpp_jax.config import Config, EvalConfig, ModelConfig, TrainConfig
from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.batching.streams import slots_a_step
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.config import SIDE_TABLES
from tpp_jax.events.dataset import EventData
from tpp_jax.events.entry import watched
from tpp_jax.events.report import with_remedy
from tpp_jax.events.statistics import TrainingStatistics
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.hardware.devices import Devices, default_shards, is_first_host, on_any_host
from tpp_jax.inference.shocks import Shocks
from tpp_jax.io.files import local_path
from tpp_jax.models.calendar import FEWEST_DAYS, Calendar, Dates
from tpp_jax.models.mark_groups import MarkGroups
from tpp_jax.models.model import Model, Params, decoder_class, resolved
from tpp_jax.models.scales import Scales
from tpp_jax.runs import continuing
from tpp_jax.runs import folder as run_folder
from tpp_jax.runs.reading import require_prepared, with_calendar
from tpp_jax.runs.run import Run, load

OnEpoch = Callable[[dict[str, Any]], None] | None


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


def with_data(config: Config, data: EventData) -> Config:
    """With the settings by which the data was read, and paths that hold in any folder."""
    require_prepared(data)
    paths: dict[str, Any] = {
        key: (path := getattr(data.config, key)) and os.path.abspath(path)
        for key in ("path", "validation_path", "test_path", *SIDE_TABLES)
    }
    return replace(config, data=replace(data.config, **paths))


def train_or_reopen(
    data: EventData, config: Config, folder: Path | None, introduction: str = "", on_epoch: OnEpoch = None
) -> Run:
    """The `introduction` is shown only once every check has passed and there is training to do."""
    config = with_data(config, data)
    if config.train.init_from is not None:
        origin = os.path.abspath(os.path.expanduser(config.train.init_from))
        if folder is not None and folder.resolve() == Path(origin).resolve():
            raise InputError(f"train.init_from and --out are both {folder}: train into a new folder.")
        config = replace(config, train=replace(config.train, init_from=origin))
        config = continuing.with_model_of(load(origin), config)
    if folder is None:
        return _train(*untrained(data, config), None, introduction, on_epoch)

    fresh = None if (folder / run_folder.MANIFEST).exists() else untrained(data, config)
    on_any_host(False)  # every host has looked before the first one writes
    with run_folder.claim(folder) if is_first_host() else contextlib.nullcontext():
        # Another process may have made the run between that look and the lock.
        if fresh is None or (jax.process_count() == 1 and (folder / run_folder.MANIFEST).exists()):
            stored, finished = run_folder.read_manifest(folder)
            config = run_folder.as_it_was_meant(config, stored, data.kind == "log")
            run_folder.refuse_other_run(folder, stored, config, data.fingerprint, finished)
            raised = any(
                getattr(config.train, k) > getattr(stored.config.train, k) for k in ("epochs", "patience")
            )
            if finished and raised and not run_folder.has_checkpoint(folder):
                raise InputError(
                    f"{folder} has no checkpoint from which to go on: give it as train.init_from, with "
                    "another --out."
                )
            if finished and not raised and run_folder.has_params(folder, stored):
                run = replace(load(folder), config=config)
                if config.train.progress and is_first_host():
                    print(f"The training in {folder} has already finished.", file=sys.stderr)
                return run
            data = watched(data, config.data.entry)
            statistics = TrainingStatistics.of(data, stored.model.windowed, stored.vocabulary)
            fresh = Untrained(Run(**vars(replace(stored, config=config))), data, statistics)
        return _train(*fresh, folder, introduction, on_epoch)


def untrained(data: EventData, config: Config) -> Untrained:
    """A run without parameters, with all that is fitted before training."""
    if data.report.strays:
        raise InputError(with_remedy(data.report.strays))
    settings, data = resolved(config.model, data.kind == "log"), watched(data, config.data.entry)
    parent = None if config.train.init_from is None else load(config.train.init_from)
    windowed, lengths = (
        decoder_class(settings.decoder).WINDOWED,
        data.sequences.lengths(data.indices("train")),
    )
    if parent is None:
        grouped = MarkGroups.of(settings, len(data.vocabulary), data.config.baskets)
        vocabulary = data.vocabulary_by_frequency() if grouped else data.vocabulary
        statistics = TrainingStatistics.of(data, windowed, vocabulary)
        model = _model_for(data, settings, statistics, vocabulary)
    else:
        model, vocabulary = continuing.grown(parent, data)
        statistics = TrainingStatistics.of(data, windowed, vocabulary)
    if model.mark_entries > limits.MAX_UNGROUPED_MARKS + 1:
        raise InputError(
            f"This model would have parameters for {model.mark_entries - 1:,} marks, above the limit of "
            f"{limits.MAX_UNGROUPED_MARKS:,}: set data.max_marks, or use the stream decoder without "
            "baskets and with fewer model.common_marks."
        )
    model = replace(model, final_marks=vocabulary.known(config.data.final_marks))
    if len(model.final_marks) < len(config.data.final_marks):
        absent = next(mark for mark in config.data.final_marks if not vocabulary.known([mark]))
        raise InputError(
            f"The final mark {absent!r} is not among the training marks, such as "
            f"{', '.join(map(repr, vocabulary.labels[:-1][:5]))}: check data.final_marks."
        )

    if windowed:
        slots = (np.minimum(lengths, config.train.max_length) + 1).mean() * min(
            config.train.batch_size, len(lengths)
        )
    else:
        slots = slots_a_step(int(lengths.sum()), config.train.batch_size)
    shards = config.train.shards or default_shards(slots)
    config = replace(config, model=settings, train=replace(config.train, shards=shards))
    _ = model.shapes, Devices(shards)  # what cannot be built fails here, before anything is written
    run = Run(config, model, {}, vocabulary, data.clock, data.fingerprint, origin=data.report.start)
    if data.kind == "log":
        run = with_calendar(replace(run, side_tables=data.side_tables), data, {})
        run.model.require_calendar_until(data.end)
        until = max(data.fitted_until, (parent and parent.trained_until) or -np.inf)
        run = replace(run, trained_until=until, shocks=Shocks.of(data, run.model.calendar))
    return Untrained(run, data, statistics)


def _model_for(
    data: EventData, settings: ModelConfig, statistics: TrainingStatistics, vocabulary: Vocabulary
) -> Model:
    decoder, gaps, dates = (
        decoder_class(settings.decoder),
        statistics.gaps,
        data.side_tables.get("calendar_path"),
    )
    if not decoder.READS_DETAILS and (data.sequences.details is not None or dates is not None):
        raise InputError(
            f"The {settings.decoder} decoder reads no features, amounts, baskets or calendar table: use "
            "model.decoder stream, or leave those settings out."
        )
    remembers = settings.encoder != "none" or not decoder.WINDOWED
    with ThreadPoolExecutor(1) as spare:
        counts = spare.submit(CountBaseline.tune, data, statistics, "train", personalised=remembers)
        scales, calendar = Scales.of(gaps.length, gaps.ended, settings.knots), None
        if not decoder.WINDOWED:
            events = int(data.sequences.lengths(data.indices("train")).sum())
            scales = replace(scales.with_prior(gaps), events=events)
            calendar = Calendar.of(data, gaps) if settings.calendar else None
    scales = replace(scales, smoothing=counts.result().smoothing)
    if dates is not None:
        if calendar is None:
            raise InputError(
                f"data.calendar_path needs model.calendar, and a log of dates that spans {FEWEST_DAYS} days "
                "and tells one day from the next: give such a log, or leave the table out."
            )
        calendar = replace(calendar, dates=Dates.of(dates, (data.origin.min(), data.fitted_until)))
    codebook = Codebook.of(data, vocabulary, settings.common_marks)
    return Model(settings, len(vocabulary), scales, data.window, calendar, codebook)


def _train(
    run: Run,
    data: EventData,
    statistics: TrainingStatistics,
    folder: Path | None,
    introduction: str,
    on_epoch: OnEpoch,
) -> Run:
    # Orbax is slow to import, and only training needs it.
    from tpp_jax.training.checkpoints import Checkpoints
    from tpp_jax.training.loop import Trainer

    written = folder if is_first_host() else None

    def publish(params: Params) -> None:
        if written:
            run_folder.write_params(written, params)

    def start(fresh: Params) -> Params:
        parent = run.config.train.init_from
        return fresh if parent is None else continuing.inherited(load(parent), run.model, fresh)

    if written:
        run_folder.write_manifest(written, run, finished=False)
    checkpoints = Checkpoints(folder / "checkpoints") if folder else None
    trainer = Trainer(run.model, run.config.train, data, statistics, folder, checkpoints, publish, start)
    params, history = trainer.train(introduction, on_epoch)
    if written:
        run_folder.write_manifest(written, run, finished=True)
    return replace(run, params=jax.device_put(params), history=history, folder=folder)
