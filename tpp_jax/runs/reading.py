"""A new file, read as the run's training data was and placed on the run's grid of windows."""

import os
from dataclasses import replace
from glob import glob
from typing import Any, TypeVar

import numpy as np

from tpp_jax.errors import InputError, warn
from tpp_jax.events.config import SIDE_TABLES, DataConfig
from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import AMOUNT, BASKET, FEATURE, USER_FEATURE, rows_of
from tpp_jax.events.entry import watched
from tpp_jax.events.grid import Steps, boundary_before
from tpp_jax.events.labels import folded
from tpp_jax.events.log import EventLog
from tpp_jax.events.report import Report, with_remedy
from tpp_jax.events.ticks import grid_start, tick_after
from tpp_jax.events.vocabulary import among
from tpp_jax.inference.trained import Trained
from tpp_jax.io.loading import load_quietly
from tpp_jax.io.logs import NoEvents
from tpp_jax.io.side_tables import read_calendar
from tpp_jax.io.strays import YEAR

AnyRun = TypeVar("AnyRun", bound=Trained)

# The data settings that describe a file. The others belong to the run.
INHERITED = (
    *("user", "time", "mark", "epoch_unit", "time_format", "decimal", "encoding", "separator", "quote"),
    *("skip_rows", "header", "incomplete_rows", "ties", "timezone", "aware_times", "amount"),
    *("time_of_day", "sheet", "tick_zone"),
)
READING = (*INHERITED, *SIDE_TABLES, "start", "end", "tick", "cache", "use_cache")
MEANING = ("features", "user_features", "baskets", "final_marks")  # what the run takes an event to be


def read(run: Trained, source: Any, settings: dict[str, Any], now: Any = None) -> EventLog | EventData:
    """The events of a flat log before `now`, or ready-made sequences as they are."""
    data = _open(run, source, settings)
    if data.kind != "log":
        if now is not None:
            raise InputError(
                f"{data.report.files[0]} holds ready-made sequences, which share no clock: leave out `now`. "
                "Each user's future starts where their last sequence ends."
            )
        return data
    _refuse_strays(data, now)
    tick = _tick(run, data, settings)
    end = _end(data, tick, now)
    if end <= data.stamps.min():
        first = data.clock.output(data.stamps.min())
        raise InputError(f"`now` is {now}, but the first event is at {first}: give a later time.")
    return _events_before(run, data, tick, end)


def read_after(
    run: Trained, old: EventLog, source: Any, settings: dict[str, Any], now: Any = None
) -> EventLog:
    """The events that follow `old`, up to `now`. There may be none."""
    if "tick" in settings:
        raise InputError("data.tick was fixed when the states were first tracked: leave it out.")
    if not isinstance(source, EventData):  # it is read as the states' own log was
        unit = {"epoch_unit": old.clock.epoch_unit} if old.clock.epoch_unit != run.clock.epoch_unit else {}
        zone = {"timezone": old.clock.timezone, "aware_times": old.clock.aware} if old.clock.dated else {}
        lattice = {"tick": old.clock.spell_duration(old.tick), "tick_zone": old.clock.tick_zone}
        settings = {"ties": old.config.ties} | unit | zone | lattice | settings
    try:
        data = None if source is None else _open(run, source, settings)
    except NoEvents:
        data = None
    if data is None:
        end = old.now if now is None else old.clock.instant(now, "`now`")
        new = replace(old.select(np.zeros(0, int)), now=end, report=Report([]))
    elif data.kind != "log":
        raise InputError(
            f"{data.report.files[0]} holds ready-made sequences, which share no clock: give a flat log."
        )
    elif late := np.count_nonzero(data.stamps < old.now):
        raise InputError(
            f"{data.report.files[0]} has {late:,} event(s) older than the states' now, "
            f"{old.clock.spell_instant(old.now)}; the first is at "
            f"{old.clock.spell_instant(data.stamps.min())}. Give only later events, or track the log again."
        )
    else:
        _refuse_strays(data, now, old)
        new = _events_before(run, data, old.tick, _end(data, old.tick, now))
    if new.now < old.now:
        raise InputError(
            f"`now` is {now}, before the states' now, {old.clock.spell_instant(old.now)}: states cannot go "
            "back, so give a later time or track the log again."
        )
    return new


def _refuse_strays(data: EventData, now: Any, old: EventLog | None = None) -> None:
    """A late one would move everyone's `now`. A few new rows are judged beside the states' past too."""
    strays = {side: rows for side, rows in data.report.strays.items() if side == "start" or now is None}
    if old is not None and now is None and data.config.end is None and not strays:
        times, past = np.append(old.now, np.sort(data.stamps)), old.now - old.first_stamp.min()
        if (far := np.diff(times) > (max(past, 15 * YEAR) if old.clock.dated else 1000 * past)).any():
            first, spell = int(far.argmax()), old.clock.spell_instant
            strays["end"] = (
                f"{data.report.files[0]} has {len(far) - first:,} row(s) from {spell(times[first + 1])} on, "
                f"far after all that came before, which ends at {spell(times[first])}."
            )
    if strays:
        raise InputError(with_remedy(strays, for_table=True))


def require_run(run: Any) -> None:
    if not isinstance(run, Trained):
        raise InputError("The first argument must be a run: pass the result of tpp_jax.fit or tpp_jax.load.")


def _open(run: Trained, source: Any, settings: dict[str, Any]) -> EventData:
    settings = {key: value for key, value in settings.items() if key != "calendar_path"}
    data = _as_given(run, source, settings) if isinstance(source, EventData) else _load(run, source, settings)
    if data.kind == "log":
        _require_same_clock(run, data)
        data = replace(data, clock=replace(data.clock, tick_zone=run.clock.tick_zone or data.clock.tick_zone))
    if run.model.codebook:
        # A value that cannot be read is refused before any work starts.
        events = np.arange(len(data.stamps))
        columns = run.vocabulary.columns(data.sequences.labels)
        run.model.codebook.encode(data.sequences, columns, events, events >= 0)
    _warn_of_news(run, data)
    return replace(data, config=as_history(run, data.config))


def _warn_of_news(run: Trained, data: EventData) -> None:
    labels = data.sequences.labels
    if len(unseen := np.flatnonzero(run.vocabulary.columns(labels) == run.vocabulary.reserved)):
        warn(
            f"{len(unseen):,} of {len(labels):,} marks are new to the run and count as {run.marks[-1]}. "
            f"One is {labels[unseen[0]]!r}."
        )
    if data.report.unlisted_users:
        warn(f"{data.report.unlisted_users:,} users are not in the users' table, so lack its features.")


def _as_given(run: Trained, data: EventData, settings: dict[str, Any]) -> EventData:
    if settings:
        raise InputError(
            f"The data is already read, so {next(iter(settings))!r} cannot apply: check the name, or pass "
            "the file or frame."
        )
    if lost := data.report.dropped.get("events in those sequences"):
        warn(f"min_events dropped {lost:,} events from this data. Pass the file or frame to use them all.")
    return as_the_run_reads(run, data)


def in_zone_of(run: Trained, data: EventData) -> EventData:
    """Data that was loaded with no zone takes the run's, though its times stay as they were read."""
    zone = run.clock.timezone
    if not data.clock.dated or data.clock.timezone != "UTC" or zone == "UTC":
        return data
    if data.report.local_times:
        warn(
            f"{data.report.local_times:,} times without a zone were loaded as UTC, but the run's are in "
            f"{zone}. If these are too, pass timezone={zone!r} to load_events."
        )
    # The settings were written for the old zone.
    stated = {key: getattr(data.config, key) for key in ("start", "end")}
    fixed: dict[str, Any] = {
        k: data.clock.spell_instant(data.clock.instant(v)) for k, v in stated.items() if v is not None
    }
    return replace(data, clock=replace(data.clock, timezone=zone), config=replace(data.config, **fixed))


def _load(run: Trained, source: Any, settings: dict[str, Any]) -> EventData:
    for key in settings:
        if key in vars(run.config.data) and key not in READING:
            raise InputError(f"data.{key} belongs to the run and cannot change here: leave it out.")
    inherited = {key: getattr(run.config.data, key) for key in INHERITED}
    if "epoch_unit" in settings:
        inherited["time_format"] = None
    if "timezone" in settings:
        del inherited["aware_times"]
    elif inherited["aware_times"] is None:
        inherited["aware_times"] = inherited["timezone"] != "UTC"
    inherited |= {key: getattr(run.config.data, key) for key in (*MEANING, "use_cache")}
    return load_quietly(source, inherited | {"users_path": _side_table(run, "users_path")} | settings)


def _side_table(run: Trained, key: str) -> Any:
    """It is read anew from its file. The run's copy stands in for a frame, or for a file that has gone."""
    path = getattr(run.config.data, key)
    return path if path and (os.path.exists(path) or glob(path, recursive=True)) else run.side_tables.get(key)


def with_calendar(run: AnyRun, source: Any, settings: dict[str, Any]) -> AnyRun:
    """The run with the latest calendar table: that of the settings, of loaded data, or its own."""
    require_run(run)
    calendar, given = run.model.calendar, settings.get("calendar_path")
    if calendar is None or calendar.dates is None:
        if given is not None:
            raise InputError("The run was trained without a calendar table: leave out data.calendar_path.")
        return run
    if given is None and isinstance(source, EventData) and "calendar_path" in source.side_tables:
        path, table = (
            source.config.calendar_path and os.path.abspath(source.config.calendar_path),
            source.side_tables["calendar_path"],
        )
    else:
        given = _side_table(run, "calendar_path") if given is None else given
        path = os.path.expanduser(given) if isinstance(given, str | os.PathLike) else None
        table = read_calendar(given if path is None else path, run.config.data)
    spelt = {folded(feature.name): feature.name for feature in calendar.dates.features}
    table = table.rename_columns([spelt.get(folded(name), name) for name in table.column_names])
    return replace(
        run,
        model=replace(run.model, calendar=replace(calendar, dates=calendar.dates.filled_from(table))),
        config=replace(run.config, data=replace(run.config.data, calendar_path=path)),
        side_tables=run.side_tables | {"calendar_path": table},
    )


def as_the_run_reads(run: Trained, data: EventData) -> EventData:
    """Loaded data, which must hold the events that the run knows, with only the details that it reads."""
    own, given, details = run.config.data, data.config, data.sequences.details
    lacking = [
        f"{key}={list(getattr(own, key))}"
        for key in ("features", "user_features")
        if not set(getattr(own, key)) <= set(getattr(given, key))
    ]
    lacking += [f"amount={own.amount!r}"] * (own.amount is not None and given.amount is None)
    lacking += [f"baskets={own.baskets}"] * (own.baskets != given.baskets)
    lacking += [f"final_marks={list(own.final_marks)}"] * (set(own.final_marks) != set(given.final_marks))
    if lacking:
        raise InputError(f"The run was trained with {' and '.join(lacking)}: load the data with that too.")
    read = {*(FEATURE + name for name in own.features), *(USER_FEATURE + name for name in own.user_features)}
    read |= {BASKET, *[AMOUNT] * (own.amount is not None)}
    kept = [name for name in details.column_names if name in read] if details is not None else []
    sequences = replace(
        data.sequences, details=details.select(kept) if details is not None and kept else None
    )
    return in_zone_of(run, replace(data, sequences=sequences))


def ready_for(run: AnyRun, data: EventData) -> tuple[AnyRun, EventData]:
    """Loaded data with its splits, as the run would have trained on it; and the run with its calendar."""
    require_prepared(data)
    if data.clock.unit != run.clock.unit:
        raise InputError(
            f"The run measures time in {run.clock.unit} but the data in {data.clock.unit}: "
            "load the data with the settings that it was trained with."
        )
    data = watched(as_the_run_reads(run, data), run.config.data.entry)
    run = with_calendar(run, data, {})
    run.model.require_calendar_until(data.end)
    return run, data


def require_prepared(data: Any) -> None:
    if not isinstance(data, EventData):
        raise InputError("This call takes prepared data: pass the result of tpp_jax.load_events.")


def _require_same_clock(run: Trained, data: EventData) -> None:
    name = data.report.files[0]
    if run.clock.dated and not data.clock.dated:
        raise InputError(
            f"{name} has plain numbers for times, but the run was trained on dates: give dates, or set "
            "data.epoch_unit if they are Unix time."
        )
    if data.clock.dated and not run.clock.dated:
        raise InputError(
            f"{name} has dates for times, but the run was trained on plain numbers: give such numbers."
        )


def _tick(run: Trained, data: EventData, settings: dict[str, Any]) -> float:
    """The run's, since a small file does not show the resolution of its clock."""
    if "tick" in settings or run.config.data.tick is None:
        return data.clock.duration(data.config.tick)
    return run.clock.duration(run.config.data.tick)


def _events_before(run: Trained, data: EventData, tick: float, now: float) -> EventLog:
    """The events before `now`, on the run's grid of windows."""
    clock, config, labels = data.clock, data.config, data.sequences.labels
    user, stamp, mark = (
        np.repeat(data.user, np.diff(data.sequences.offsets)),
        data.stamps,
        data.sequences.marks,
    )
    order = np.lexsort((stamp, user) if config.ties == "file_order" else (mark, stamp, user))
    user, stamp, mark = user[order].astype(np.int32), stamp[order], mark[order]
    first_stamp, last_stamp = np.full((2, len(data.user_ids)), np.inf)
    np.minimum.at(first_stamp, user, stamp)
    is_final = among(labels, config.final_marks)[mark]
    last_stamp[user[is_final]] = stamp[is_final]

    first = float(stamp.min())
    if config.start is not None or run.origin is None:
        steps = Steps.of(stamp, clock)
        start = first if config.start is None else clock.instant(config.start)
        start = grid_start(steps(start), steps(tick), clock) / steps.scale
    else:
        start = boundary_before(first, run.origin, run.model.window, clock)
        start = min(start, run.origin) if config.entry == "start" else start
    events = data.user_ids, labels, user, stamp, mark, first_stamp, np.zeros(len(first_stamp), int)
    grid, report = (start, np.inf, run.model.window, tick), replace(data.report, notes=[])
    details = rows_of(data.sequences.details, order)
    return EventLog(*events, *grid, clock, config, report, details, last_stamp).before(now).anchored()


def _end(data: EventData, tick: float, now: Any) -> float:
    """`now`, or else `data.end`, or else one tick after the last event."""
    clock = data.clock
    stated = None if data.config.end is None else clock.instant(data.config.end)
    if now is None and stated is None:
        steps = Steps.of(data.stamps, clock)
        last = float(data.stamps.max())
        return max(
            tick_after(steps(last), steps(tick), clock) / steps.scale, float(np.nextafter(last, np.inf))
        )
    end = stated if now is None and stated is not None else clock.instant(now, "`now`")
    if stated is not None and end > stated:
        raise InputError(f"`now` is {now}, but nothing is known after data.end: leave out one of the two.")
    return end


def as_history(run: Trained, config: DataConfig) -> DataConfig:
    """A state looks only backwards, so it needs no split."""
    own = run.config.data
    kept: dict[str, Any] = {key: getattr(own, key) for key in ("max_references", "seed", "entry")}
    return replace(config, references="earlier", window=run.clock.spell_duration(run.model.window), **kept)
