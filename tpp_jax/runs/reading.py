"""Reading a file, a frame or loaded data for a trained run: into a log with the run's windows and tick."""

from dataclasses import replace
from typing import Any

import numpy as np

from tpp_jax.errors import InputError, warn
from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import FEATURE, USER_FEATURE, has
from tpp_jax.events.grid import boundary_before
from tpp_jax.events.log import EventLog
from tpp_jax.events.report import Report, with_remedy
from tpp_jax.events.ticks import grid_start, tick_after
from tpp_jax.events.ties import with_duplicates_shuffled
from tpp_jax.inference.trained import Trained
from tpp_jax.io.loading import read_events
from tpp_jax.io.logs import NoEvents
from tpp_jax.io.strays import DAYS_PER_YEAR
from tpp_jax.runs.data_settings import as_history, settings_for_file
from tpp_jax.runs.loaded_data import as_the_run_reads

# isort: split


def read(run: Trained, source: Any, settings: dict[str, Any], now: Any = None) -> EventLog | EventData:
    """The events of a flat log before `now`, or ready-made sequences as they are."""
    events = _open(run, source, settings)
    if isinstance(events, EventData):
        if now is not None:
            raise InputError(
                f"{events.report.files[0]} holds ready-made sequences, which share no clock: leave out "
                "`now`. Each user's future starts where their last sequence ends."
            )
        return events
    _refuse_strays(events, now)
    # The run's tick is preferred, since a small file may not show the resolution of its clock.
    if "tick" in settings or run.config.data.tick is None:
        tick = events.clock.duration(events.config.tick)
    else:
        tick = run.clock.duration(run.config.data.tick)
    log = _until_now(run, events, tick, now)
    if not log.user_ids:
        first = events.clock.output(events.stamp.min())
        raise InputError(f"`now` is {now}, but the first event is at {first}: give a later time.")
    return log


def read_after(
    run: Trained, old: EventLog, source: Any, settings: dict[str, Any], now: Any = None
) -> EventLog:
    """The events that follow `old`, up to `now`. There may be none."""
    if "tick" in settings:
        raise InputError("data.tick was fixed when the states were first tracked: leave it out.")
    if not isinstance(source, EventData):
        settings = _settings_of(run, old) | settings
    try:
        events = None if source is None else _open(run, source, settings)
    except NoEvents:
        events = None
    spell = old.clock.spell_instant
    if events is None:
        end = old.now if now is None else old.clock.instant(now, "`now`")
        new = replace(old.select(np.zeros(0, int)), now=end, report=Report([]))
    elif isinstance(events, EventData):
        raise InputError(
            f"{events.report.files[0]} holds ready-made sequences, which share no clock: give a flat log."
        )
    elif too_old := np.count_nonzero(events.stamp < old.now):
        raise InputError(
            f"{events.report.files[0]} has {too_old:,} event(s) older than the states' now, "
            f"{spell(old.now)}; the first is at {spell(events.stamp.min())}. Give only later events, or "
            "track the log again."
        )
    else:
        _refuse_strays(events, now)
        if now is None and events.config.end is None:
            _refuse_leap(old, events)
        new = _until_now(run, events, old.tick, now)
    if new.now < old.now:
        raise InputError(
            f"`now` is {now}, before the states' now, {spell(old.now)}: states cannot go back, so give a "
            "later time or track the log again."
        )
    return new


def _settings_of(run: Trained, log: EventLog) -> dict[str, Any]:
    """The settings with which a log was read, where they may differ from the run's."""
    clock = log.clock
    settings: dict[str, Any] = {
        "ties": log.config.ties,
        "tick": clock.spell_duration(log.tick),
        "tick_zone": clock.tick_zone,
    }
    if clock.epoch_unit != run.clock.epoch_unit:
        settings["epoch_unit"] = clock.epoch_unit
    if clock.dated:
        settings |= {"timezone": clock.timezone, "aware_times": clock.aware}
    return settings


def _open(run: Trained, source: Any, settings: dict[str, Any]) -> EventLog | EventData:
    """The whole log or the ready-made sequences of a source, checked against the run."""
    # The calendar table is no part of the events. `with_calendar` deals with it.
    settings = {key: value for key, value in settings.items() if key != "calendar_path"}
    if not isinstance(source, EventData):
        events = read_events(source, settings_for_file(run, settings))
    elif settings:
        raise InputError(
            f"The data is already read, so {next(iter(settings))!r} cannot apply: check the name, or pass "
            "the file or frame."
        )
    else:
        data = as_the_run_reads(run, source)
        events = data.log or data

    if isinstance(events, EventData):
        _warn_of_new_marks(run, events.sequences.labels)
        return replace(events, config=as_history(run, events.config))
    _require_same_clock(run, events)
    _require_readable_features(run, events)
    _warn_of_new_marks(run, events.labels)
    if unlisted := events.report.unlisted_users:
        warn(f"{unlisted:,} users are not in the users' table, so lack its features.")
    clock = replace(events.clock, tick_zone=run.clock.tick_zone or events.clock.tick_zone)
    return replace(with_duplicates_shuffled(events), clock=clock, config=as_history(run, events.config))


def _require_same_clock(run: Trained, log: EventLog) -> None:
    name = log.report.files[0]
    if run.clock.dated and not log.clock.dated:
        raise InputError(
            f"{name} has plain numbers for times, but the run was trained on dates: give dates, or set "
            "data.epoch_unit if they are Unix time."
        )
    if log.clock.dated and not run.clock.dated:
        raise InputError(
            f"{name} has dates for times, but the run was trained on plain numbers: give such numbers."
        )


def _require_readable_features(run: Trained, log: EventLog) -> None:
    """Encode each feature once, so that a value which cannot be read is refused before any work starts."""
    codebook = run.model.codebook
    if codebook is None:
        return
    for kind, features in ((FEATURE, codebook.features), (USER_FEATURE, codebook.user_features)):
        for feature in features:
            if has(log.details, kind + feature.name):
                feature.places(log.details[kind + feature.name], codebook.decimal)


def _warn_of_new_marks(run: Trained, labels: tuple[str, ...]) -> None:
    if unseen := run.vocabulary.new_among(labels):
        warn(
            f"{len(unseen):,} of {len(labels):,} marks are new to the run and count as {run.marks[-1]}. "
            f"One is {unseen[0]!r}."
        )


def _refuse_strays(log: EventLog, now: Any) -> None:
    """An early stray row would add empty windows, and a late one would move everyone's default `now`."""
    strays = {side: rows for side, rows in log.report.strays.items() if side == "start" or now is None}
    if strays:
        raise InputError(with_remedy(strays, for_table=True))


def _refuse_leap(old: EventLog, new: EventLog) -> None:
    """A few new rows cannot show which of them are strays, so they are judged against the old log's span."""
    span = old.now - old.first_stamp.min()
    longest_silence = max(span, 15 * DAYS_PER_YEAR) if old.clock.dated else 1000 * span
    times = np.append(old.now, np.sort(new.stamp))
    leaps = np.flatnonzero(np.diff(times) > longest_silence)
    if len(leaps):
        leap = leaps[0]
        spell = old.clock.spell_instant
        finding = (
            f"{new.report.files[0]} has {len(new.stamp) - leap:,} row(s) from {spell(times[leap + 1])} on, "
            f"far after all that came before, which ends at {spell(times[leap])}."
        )
        raise InputError(with_remedy({"end": finding}, for_table=True))


def _until_now(run: Trained, log: EventLog, tick: float, now: Any) -> EventLog:
    """The events before `now`, on the run's grid of windows."""
    log = replace(log, tick=tick, window=run.model.window)
    return replace(log, start=_start(run, log)).before(_end(log, now)).with_anchor()


def _start(run: Trained, log: EventLog) -> float:
    """Where the windows begin: at `data.start`, or else on the grid that the run was trained on."""
    first = float(log.stamp.min())
    if log.config.start is None and run.origin is not None:
        start = boundary_before(first, run.origin, log.window, log.clock)
        return min(start, run.origin) if log.config.entry == "start" else start
    start = first if log.config.start is None else log.clock.instant(log.config.start)
    fixed = log.fixed_point
    return grid_start(fixed.of(start), fixed.of(log.tick), log.clock) / fixed.scale


def _end(log: EventLog, now: Any) -> float:
    """`now`, or else `data.end`, or else one tick after the last event."""
    stated = None if log.config.end is None else log.clock.instant(log.config.end)
    if now is not None:
        end = log.clock.instant(now, "`now`")
        if stated is not None and end > stated:
            raise InputError(
                f"`now` is {now}, but nothing is known after data.end: leave out one of the two."
            )
        return end
    if stated is not None:
        return stated
    last = float(log.stamp.max())
    fixed = log.fixed_point
    end = tick_after(fixed.of(last), fixed.of(log.tick), log.clock) / fixed.scale
    return max(end, float(np.nextafter(last, np.inf)))
