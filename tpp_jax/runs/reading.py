"""A new file, read as the run's training data was and placed on the run's grid of windows."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from tpp_jax.data.config import DataConfig
from tpp_jax.data.events import EventData
from tpp_jax.data.grid import Steps, boundary_before, grid_start, tick_after
from tpp_jax.data.loading import load_events
from tpp_jax.data.reading.logs import NoEvents
from tpp_jax.data.reading.report import Report
from tpp_jax.data.recent import RecentEvents
from tpp_jax.errors import InputError
from tpp_jax.inference.trained import Trained

# The data settings that describe a file. The others belong to the run.
INHERITED = (
    *("user", "time", "mark", "epoch_unit", "time_format", "decimal", "encoding", "separator", "quote"),
    *("skip_rows", "header", "incomplete_rows", "ties", "timezone"),
)
READING = (*INHERITED, "start", "end", "tick", "cache", "use_cache")


def read(run: Trained, source: Any, settings: dict[str, Any], now: Any = None) -> RecentEvents | EventData:
    """The events of a flat log before `now`, or ready-made sequences as they are."""
    data = _open(run, source, settings)
    if data.kind != "log":
        if now is not None:
            raise InputError(
                f"{data.report.files[0]} holds ready-made sequences, which share no clock: leave out `now`. "
                "Each user's future starts where their last sequence ends."
            )
        return data
    tick = _tick(run, data, settings)
    end = _end(data, tick, now)
    if end <= data.stamps.min():
        first = data.clock.output(data.stamps.min())
        raise InputError(f"`now` is {now}, but the first event is at {first}: give a later time.")
    return _events_before(run, data, tick, end)


def read_after(
    run: Trained, old: RecentEvents, source: Any, settings: dict[str, Any], now: Any = None
) -> RecentEvents:
    """The events that follow `old`, up to `now`. There may be none."""
    if "tick" in settings:
        raise InputError("data.tick was fixed when the states were first tracked: leave it out.")
    if not isinstance(source, EventData):  # it is read as the states' own log was
        unit = {"epoch_unit": old.clock.epoch_unit} if old.clock.epoch_unit != run.clock.epoch_unit else {}
        zone = {"timezone": old.clock.timezone} if old.clock.dated else {}
        settings = {"ties": old.config.ties} | unit | zone | settings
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
        new = _events_before(run, data, old.tick, _end(data, old.tick, now))
    if new.now < old.now:
        raise InputError(
            f"`now` is {now}, before the states' now, {old.clock.spell_instant(old.now)}: states cannot go "
            "back, so give a later time or track the log again."
        )
    return new


def _open(run: Trained, source: Any, settings: dict[str, Any]) -> EventData:
    if not isinstance(run, Trained):
        raise InputError("The first argument must be a run: pass the result of tpp_jax.fit or tpp_jax.load.")
    data = _as_given(run, source, settings) if isinstance(source, EventData) else _load(run, source, settings)
    if data.kind == "log":
        _require_same_clock(run, data)
    return replace(data, config=as_history(run, data.config))


def _as_given(run: Trained, data: EventData, settings: dict[str, Any]) -> EventData:
    if settings:
        raise InputError(
            f"The data is already read, so {next(iter(settings))!r} cannot apply: check the name, or pass "
            "the file or frame."
        )
    if lost := data.report.dropped.get("events in those sequences"):
        warnings.warn(
            f"min_events dropped {lost:,} events from this data. Pass the file or frame to use them all.",
            stacklevel=6,
        )
    return in_zone_of(run, data)


def in_zone_of(run: Trained, data: EventData) -> EventData:
    """Data that was loaded with no zone takes the run's, though its times stay as they were read."""
    zone = run.clock.timezone
    if not data.clock.dated or data.clock.timezone != "UTC" or zone == "UTC":
        return data
    if data.report.local_times:
        warnings.warn(
            f"{data.report.local_times:,} times without a zone were loaded as UTC, but the run's are in "
            f"{zone}. If these are too, pass timezone={zone!r} to load_events.",
            stacklevel=2,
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
    return load_events(source, **({"use_cache": run.config.data.use_cache} | inherited | settings))


def _require_same_clock(run: Trained, data: EventData) -> None:
    name = data.report.files[0]
    if data.clock.form == "numbers" and run.clock.form != "numbers":
        raise InputError(
            f"{name} has plain numbers for times, but the run was trained on dates: give dates, or set "
            "data.epoch_unit if they are Unix time."
        )
    if data.clock.form != "numbers" and run.clock.form == "numbers":
        raise InputError(
            f"{name} has dates for times, but the run was trained on plain numbers: give such numbers."
        )


def _tick(run: Trained, data: EventData, settings: dict[str, Any]) -> float:
    """The run's, since a small file does not show the resolution of its clock."""
    if "tick" in settings or run.config.data.tick is None:
        return data.clock.duration(data.config.tick)
    return run.clock.duration(run.config.data.tick)


def _events_before(run: Trained, data: EventData, tick: float, now: float) -> RecentEvents:
    """The events before `now`, on the run's grid of windows."""
    clock, config = data.clock, data.config
    user, kept = np.repeat(data.user, np.diff(data.sequences.offsets)), data.stamps < now
    stamp, mark = data.stamps[kept], data.sequences.marks[kept]
    order = np.lexsort((stamp, user[kept]) if config.ties == "file_order" else (mark, stamp, user[kept]))
    users, heads, user = np.unique(user[kept][order], return_index=True, return_inverse=True)
    report = replace(data.report, dropped=dict(data.report.dropped), notes=[])
    report.drop(
        "events at or after data.end", (~kept).sum() + report.dropped.get("events at or after data.end", 0)
    )
    report.drop("users left with no sequence", len(data.user_ids) - len(users))

    first = float(data.stamps.min())
    if config.start is not None or run.origin is None:
        steps = Steps.of(data.stamps, clock)
        start = first if config.start is None else clock.instant(config.start)
        start = grid_start(steps(start), steps(tick), clock) / steps.scale
    else:
        start = boundary_before(first, run.origin, run.model.window, clock)
        start = min(start, run.origin) if config.entry == "start" else start
    used, mark = np.unique(mark[order], return_inverse=True)
    names = tuple(data.user_ids[n] for n in users), tuple(data.sequences.labels[n] for n in used)
    events = user.astype(np.int32), stamp[order], mark.astype(np.int32)
    grid = start, now, run.model.window, tick
    return RecentEvents(*names, *events, stamp[order][heads], 0 * users, *grid, clock, config, report)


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
