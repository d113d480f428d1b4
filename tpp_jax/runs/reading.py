"""Reading a file, a frame or loaded data for a trained run: into a log with the run's windows and tick."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tpp_jax.errors import InputError, warn
from tpp_jax.events.building import build_log
from tpp_jax.events.clock import DAY
from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import FEATURE, USER_FEATURE, has
from tpp_jax.events.grid import boundary_before
from tpp_jax.events.log import EventLog
from tpp_jax.events.report import EVENTS_BEFORE_START, Report, with_remedy
from tpp_jax.events.rows import Rows
from tpp_jax.events.silences import UsersAndStamps
from tpp_jax.events.ticks import grid_start, tick_after
from tpp_jax.events.ties import with_twins_sorted
from tpp_jax.inference.trained import Trained
from tpp_jax.io.loading import locate_row, read_events, read_rows
from tpp_jax.io.logs import NoEvents
from tpp_jax.io.strays import DAYS_PER_YEAR
from tpp_jax.runs.data_settings import as_history, settings_for_file
from tpp_jax.runs.loaded_data import as_the_run_reads
from tpp_jax.runs.recent_rows import RecentRows, lateness_of, stamps_of


class Late(NamedTuple):
    """What states with a lateness make of a file."""

    log: EventLog  # the events of all the recent rows, held or new
    recent: RecentRows
    fresh: UsersAndStamps  # the rows before `now` that were not held already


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
    return _first_log(run, events, settings, now)


def read_keeping_rows(
    run: Trained, source: Any, settings: dict[str, Any], now: Any, lateness: Any
) -> tuple[EventLog, RecentRows]:
    """The events of a flat log before `now`, and the rows among which a late one may still fall."""
    rows = _open_rows(run, source, settings)
    length = lateness_of(lateness, rows.clock)
    log = _first_log(run, _events_of(run, rows), settings, now)
    start = -np.inf if rows.config.start is None else rows.clock.instant(rows.config.start)
    recent = RecentRows(length, start).at_end_of(log)
    rows.keep(stamps_of(rows) >= recent.since)
    return log, recent.merged_with(rows)[0]


def _first_log(run: Trained, events: EventLog, settings: dict[str, Any], now: Any) -> EventLog:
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


def settings_after(run: Trained, old: EventLog, source: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The settings for a source that follows `old`: those given, and else those that `old` was read with."""
    if "tick" in given:
        raise InputError("data.tick was fixed when the states were first tracked: leave it out.")
    if isinstance(source, EventData):
        return given
    clock = old.clock
    settings: dict[str, Any] = {
        "ties": old.config.ties,
        "tick": clock.spell_duration(old.tick),
        "tick_zone": clock.tick_zone,
    }
    if clock.epoch_unit != run.clock.epoch_unit:
        settings["epoch_unit"] = clock.epoch_unit
    if clock.dated:
        settings |= {"timezone": clock.timezone, "aware_times": clock.aware}
    if old.config.users_path is not None:
        settings["users_path"] = old.config.users_path
    return settings | given


def read_after(run: Trained, old: EventLog, source: Any, settings: dict[str, Any], now: Any) -> EventLog:
    """The events that follow `old`, up to `now`. There may be none. `settings_after` gives the settings."""
    try:
        events = None if source is None else _open(run, source, settings)
    except NoEvents:
        events = None
    if events is None:
        return _no_events(old, now)
    if isinstance(events, EventData):
        raise _not_a_flat_log(events)
    if too_old := np.count_nonzero(events.stamp < old.now):
        spell = old.clock.spell_instant
        raise InputError(
            f"{events.report.files[0]} has {too_old:,} event(s) older than the states' now, "
            f"{spell(old.now)}; the first is at {spell(events.stamp.min())}. If the file was applied "
            "already, there is nothing to do. Otherwise give only later events, or track the log again, with "
            "`lateness` if exports overlap or rows come late."
        )
    return _require_forward(old, _later_log(run, old, events, now), now)


def read_late(
    run: Trained, old: EventLog, recent: RecentRows, source: Any, settings: dict[str, Any], now: Any
) -> Late:
    """Merge a file's rows with the recent ones of `old`. `settings_after` gives the settings."""
    if not isinstance(source, EventData):
        settings = recent.settings | settings
    try:
        rows = _open_rows(run, source, settings)
    except NoEvents:
        log = replace(old.since(recent.since), now=_no_events(old, now).now, report=Report([]))
        return Late(log, recent, UsersAndStamps(old.user[:0], old.stamp[:0]))
    _require_same_clock(run, rows)
    if rows.config.start is not None:  # It is meant for this file, and not for the rows that are held.
        start = rows.clock.instant(rows.config.start, "data.start")
        is_early = stamps_of(rows) < start
        rows.report.drop(EVENTS_BEFORE_START, is_early.sum())
        rows.keep(~is_early)
        rows.config = replace(rows.config, start=None)
    _refuse_too_late(old, recent, rows)

    recent, fresh = recent.merged_with(rows)
    if recent.table is None or not len(recent.table):
        return Late(_no_events(old, now), recent, fresh)
    log = _later_log(run, old, _events_of(run, recent.as_rows(rows)), now)
    if now is None and rows.config.end is None:  # A file of late rows alone does not move time.
        log = replace(log, now=max(log.now, old.now))
    is_known = fresh.stamp < log.now
    fresh = UsersAndStamps(fresh.user[is_known], fresh.stamp[is_known])
    return Late(_require_forward(old, log, now), recent, fresh)


def locate(run: Trained, source: Any, settings: dict[str, Any], stamp: float) -> str:
    """Where the first row with this stamp is, for an error. The source is read again to find it."""
    if isinstance(source, EventData):
        return source.report.files[0]
    try:
        return locate_row(source, settings_for_file(run, _of_events(settings)), stamp)
    except InputError:  # An Arrow stream can be read only once.
        return "the data"


def _no_events(old: EventLog, now: Any) -> EventLog:
    end = old.now if now is None else old.clock.instant(now, "`now`")
    return _require_forward(old, replace(old.select(np.zeros(0, int)), now=end, report=Report([])), now)


def _later_log(run: Trained, old: EventLog, events: EventLog, now: Any) -> EventLog:
    _refuse_strays(events, now)
    if now is None and events.config.end is None:
        _refuse_leap(old, events)
    return _until_now(run, events, old.tick, now)


def _require_forward(old: EventLog, new: EventLog, now: Any) -> EventLog:
    if new.now < old.now:
        raise InputError(
            f"`now` is {now}, before the states' now, {old.clock.spell_instant(old.now)}: states cannot go "
            "back, so give a later time or track the log again."
        )
    return new


def _refuse_too_late(old: EventLog, recent: RecentRows, rows: Rows) -> None:
    """The states have read what came before their recent rows, and cannot tell whether it had such a row."""
    stamps = stamps_of(rows)
    if too_old := np.count_nonzero(stamps < recent.since):
        spell = old.clock.spell_instant
        raise InputError(
            f"{rows.report.files[0]} has {too_old:,} row(s) older than the states' `lateness` allows, which "
            f"is {spell(recent.since)}; the first is at {spell(stamps.min())}. Track the log again with a "
            "longer `lateness`; or if they only repeat earlier rows, leave them out with data.start."
        )


def _not_a_flat_log(data: EventData) -> InputError:
    return InputError(
        f"{data.report.files[0]} holds ready-made sequences, which share no clock: give a flat log."
    )


def _of_events(settings: dict[str, Any]) -> dict[str, Any]:
    """The calendar table is no part of the events. `with_calendar` deals with it."""
    return {key: value for key, value in settings.items() if key != "calendar_path"}


def _open(run: Trained, source: Any, settings: dict[str, Any]) -> EventLog | EventData:
    """The whole log or the ready-made sequences of a source, checked against the run."""
    settings = _of_events(settings)
    if not isinstance(source, EventData):
        events = read_events(source, settings_for_file(run, settings))
    else:
        data = _loaded(run, source, settings)
        events = data.log or data
    if isinstance(events, EventData):
        _warn_of_new_marks(run, events.sequences.labels)
        return replace(events, config=as_history(run, events.config))
    return _checked(run, events)


def _open_rows(run: Trained, source: Any, settings: dict[str, Any]) -> Rows:
    """The rows of a flat log, before any of them are joined or dropped."""
    settings = _of_events(settings)
    if not isinstance(source, EventData):
        found = read_rows(source, settings_for_file(run, settings))
        if isinstance(found, EventData):
            raise _not_a_flat_log(found)
        return found
    data = _loaded(run, source, settings)
    if (log := data.log) is None:
        raise _not_a_flat_log(data)
    if log.config.baskets or log.config.event_id is not None:
        raise InputError(
            "Loaded events have lost the lines of their baskets and the ids of their rows, which `lateness` "
            "needs: give the file or frame."
        )
    return Rows(
        user=log.user,
        file=np.zeros(len(log.user), np.int8),
        stamp=np.rint(log.stamp * DAY) if log.clock.dated else log.stamp,
        mark=log.mark,
        user_ids=log.user_ids,
        labels=log.labels,
        clock=log.clock,
        config=log.config,
        report=copy.deepcopy(log.report),
        details=log.details,
    )


def _events_of(run: Trained, rows: Rows) -> EventLog:
    """The log of some rows, which stay as they are."""
    doubts_so_far = len(rows.report.doubts)  # Reading has warned of those.
    log = build_log(copy.copy(rows))
    for doubt in log.report.doubts[doubts_so_far:]:
        warn(doubt)
    return _checked(run, log)


def _loaded(run: Trained, data: EventData, settings: dict[str, Any]) -> EventData:
    if settings:
        raise InputError(
            f"The data is already read, so {next(iter(settings))!r} cannot apply: check the name, or pass "
            "the file or frame."
        )
    return as_the_run_reads(run, data)


def _checked(run: Trained, events: EventLog) -> EventLog:
    """Refuse a log that the run cannot read, and give it the run's settings for a user's past."""
    _require_same_clock(run, events)
    _require_readable_features(run, events)
    _warn_of_new_marks(run, events.labels)
    if unlisted := events.report.unlisted_users:
        warn(f"{unlisted:,} users are not in the users' table, so their features are missing.")
    clock = replace(events.clock, tick_zone=run.clock.tick_zone or events.clock.tick_zone)
    return replace(with_twins_sorted(events), clock=clock, config=as_history(run, events.config))


def _require_same_clock(run: Trained, log: EventLog | Rows) -> None:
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
