"""All that is fitted to the data before training: the marks, the scales, the calendar and the codebook."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tpp_jax.baselines.counting import CountBaseline
from tpp_jax.config import Config, ModelConfig
from tpp_jax.errors import InputError, warn
from tpp_jax.events import limits
from tpp_jax.events.batching.streams import slots_per_step
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.config import SIDE_TABLES
from tpp_jax.events.dataset import EventData
from tpp_jax.events.entry import with_entry_rule
from tpp_jax.events.first_events import FirstEvents
from tpp_jax.events.report import with_remedy
from tpp_jax.events.statistics import TrainingStatistics
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.hardware.devices import Devices, default_shards
from tpp_jax.inference.common_factor import CommonFactor
from tpp_jax.inference.trained import Trained
from tpp_jax.models.calendar import FEWEST_DAYS, Calendar, Dates
from tpp_jax.models.closed_days import closed_days, closed_days_note
from tpp_jax.models.model import Model, mark_law_of, resolved
from tpp_jax.models.network import decoder_class
from tpp_jax.models.population.gaps import sampled_slots, share_told_by_marks
from tpp_jax.models.scales import Scales
from tpp_jax.models.time_laws.visits import Visits
from tpp_jax.runs import continuing
from tpp_jax.runs.folder import read_run
from tpp_jax.runs.loaded_data import require_prepared
from tpp_jax.runs.runaways import busiest_in
from tpp_jax.runs.side_tables import with_calendar

LARGE_LOG = 100_000  # training events


class Untrained(NamedTuple):
    run: Trained  # without parameters
    data: EventData  # under the run's rule of entry
    statistics: TrainingStatistics


def with_data(config: Config, data: EventData) -> Config:
    """The config with the settings by which the data was read, and with absolute paths."""
    require_prepared(data)
    paths: dict[str, Any] = {}
    for setting in ("path", "validation_path", "test_path", *SIDE_TABLES):
        path = getattr(data.config, setting)
        paths[setting] = path and os.path.abspath(path)
    return replace(config, data=replace(data.config, **paths))


def untrained(data: EventData, config: Config) -> Untrained:
    """A run that lacks only its parameters. What cannot be built fails here, before anything is written."""
    if data.report.strays:
        raise InputError(with_remedy(data.report.strays))
    settings = _settings_for(data, config.model)
    windowed = decoder_class(settings.decoder).WINDOWED
    data = with_entry_rule(data, config.data.entry)

    parent = None if config.train.init_from is None else read_run(Path(config.train.init_from))
    if parent is None:
        sorts_marks = mark_law_of(settings, len(data.vocabulary), data.config.baskets).SORTS_MARKS
        vocabulary = data.vocabulary_by_frequency() if sorts_marks else data.vocabulary
        statistics = TrainingStatistics.of(data, windowed, vocabulary)
        model = _model_for(data, settings, statistics, vocabulary)
    else:
        model, vocabulary = continuing.grown(parent, data)
        season = model.calendar and model.calendar.season
        # A shorter log, such as the latest month alone, would lose the time of year.
        if season and data.fitted_until - data.origin.min() >= season.last - season.first:
            model = _with_population(model, data)
        statistics = TrainingStatistics.of(data, windowed, vocabulary)
    model = replace(model, final_marks=_final_marks(config, vocabulary))
    _require_buildable(model)

    slot_size = max(1, config.train.points * model.decoder.POINT_SIZE)
    shards = config.train.shards or default_shards(slot_size * _slots_in_a_step(data, config, windowed))
    Devices(shards)  # refuses a number that the hosts cannot share
    config = replace(config, model=model.config, train=replace(config.train, shards=shards))
    run = Trained(config, model, {}, vocabulary, data.clock, data.fingerprint, origin=data.report.start)
    if data.kind == "log":
        run = _placed_in_time(run, data, parent)
    return Untrained(run, data, statistics)


def _settings_for(data: EventData, given: ModelConfig) -> ModelConfig:
    """The settings with `auto` filled in. A stream gets the deeper history if there is enough data for it."""
    settings = resolved(given, flat_log=data.kind == "log")
    events = data.sequences.lengths(data.indices("train")).sum()
    if settings.decoder == "stream" and given.cell == "auto" and events >= LARGE_LOG:
        return replace(settings, cell="residual")
    return settings


def _model_for(
    data: EventData, settings: ModelConfig, statistics: TrainingStatistics, vocabulary: Vocabulary
) -> Model:
    windowed = decoder_class(settings.decoder).WINDOWED
    date_table = data.side_tables.get("calendar_path")
    if windowed and (data.sequences.details is not None or date_table is not None):
        raise InputError(
            f"The {settings.decoder} decoder reads no features, amounts, baskets or calendar table: use "
            "model.decoder stream, or leave those settings out."
        )

    gaps = statistics.gaps
    remembers = settings.encoder != "none" or not windowed
    counting = CountBaseline.tune(data, statistics, "train", personalised=remembers)
    scales = replace(Scales.of(gaps.length, gaps.ended, settings.knots), smoothing=counting.smoothing)
    scales = replace(scales, busiest=busiest_in(data))
    calendar = None
    if not windowed:
        events = int(data.sequences.lengths(data.indices("train")).sum())
        scales = replace(scales.with_prior(gaps), events=events)
        scales = replace(scales, told_by_marks=share_told_by_marks(sampled_slots(data)))
        calendar = Calendar.of(data, gaps) if settings.calendar else None
    if date_table is not None:
        if calendar is None:
            raise InputError(
                f"data.calendar_path needs model.calendar, and a log of dates that spans {FEWEST_DAYS} days "
                "and tells one day from the next: give such a log, or leave the table out."
            )
        calendar = replace(calendar, dates=Dates.of(date_table, (data.origin.min(), data.fitted_until)))
    codebook = Codebook.of(data, vocabulary, settings.common_marks)
    return _with_population(Model(settings, len(vocabulary), scales, data.window, calendar, codebook), data)


def _with_population(model: Model, data: EventData) -> Model:
    """If the time law is `visits`, fit what all users have in common, and the season."""
    if model.windowed or not any(issubclass(part, Visits) for part in model.classes):
        return model
    from tpp_jax.models.population.fitting import fit_population  # SciPy's optimisers are slow to import.

    calendar = model.calendar
    closed = () if calendar is None else closed_days(data, calendar)
    if closed:
        warn(closed_days_note(closed))
    population, season = fit_population(data, model.scales, calendar, closed)
    calendar = calendar and replace(calendar, season=season)
    return replace(model, scales=replace(model.scales, population=population), calendar=calendar)


def _final_marks(config: Config, vocabulary: Vocabulary) -> tuple[int, ...]:
    for label in config.data.final_marks:
        if not vocabulary.known([label]):
            examples = ", ".join(map(repr, vocabulary.labels[:-1][:5]))
            raise InputError(
                f"The final mark {label!r} is not among the training marks, such as {examples}: "
                "check data.final_marks."
            )
    return vocabulary.known(config.data.final_marks)


def _require_buildable(model: Model) -> None:
    if model.mark_entries - 1 > limits.MAX_UNGROUPED_MARKS:
        raise InputError(
            f"This model would have parameters for {model.mark_entries - 1:,} marks, above the limit of "
            f"{limits.MAX_UNGROUPED_MARKS:,}: set data.max_marks, or use the stream decoder without "
            "baskets and with model.mark_law grouped."
        )
    _ = model.shapes  # builds the network, whose parts refuse what does not suit them


def _slots_in_a_step(data: EventData, config: Config, windowed: bool) -> float:
    lengths = data.sequences.lengths(data.indices("train"))
    if not windowed:
        return slots_per_step(int(lengths.sum()), config.train.batch_size)
    mean_slots = (np.minimum(lengths, config.train.max_length) + 1).mean()
    return mean_slots * min(config.train.batch_size, len(lengths))


def _placed_in_time(run: Trained, data: EventData, parent: Trained | None) -> Trained:
    """Add what only a flat log has: side tables, the end of training, and what a total needs."""
    run = with_calendar(replace(run, side_tables=data.side_tables), data, {})
    run.model.require_calendar_until(data.end)
    until = data.fitted_until
    if parent is not None and parent.trained_until is not None:
        until = max(until, parent.trained_until)
    first_events = FirstEvents.of(data)
    # In a shorter log, such as the latest month alone, most users' first events are not their first.
    if parent and parent.first_events and parent.first_events.span > first_events.span:
        first_events = parent.first_events
    common_factor = CommonFactor.of(data, run.model.calendar)
    return replace(run, trained_until=until, common_factor=common_factor, first_events=first_events)
