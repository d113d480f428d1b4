"""A new file, read as the run's training data was and cut on the run's grid of windows."""

import math
import warnings
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from tpp_jax.data.clock import DAY, Clock
from tpp_jax.data.events import EventData
from tpp_jax.data.loading import load_events
from tpp_jax.data.reading.logs import Log
from tpp_jax.data.windows import cut_into_windows
from tpp_jax.errors import InputError
from tpp_jax.inference.trained import Trained

# The data settings that describe a file. The others belong to the run.
INHERITED = (
    *("user", "time", "mark", "epoch_unit", "time_format", "decimal", "encoding", "separator", "quote"),
    *("skip_rows", "header", "incomplete_rows", "ties"),
)
READING = (*INHERITED, "start", "end", "tick", "cache", "use_cache")


def read(
    run: Trained, source: Any, settings: dict[str, Any], now: Any = None, *, grid_ends_now: bool = False
) -> EventData:
    """The events before `now`. A flat log is watched until then, and its last window ends there."""
    if not isinstance(run, Trained):
        raise InputError("The first argument must be a run: pass the result of tpp_jax.fit or tpp_jax.load.")
    data = _as_given(source, settings) if isinstance(source, EventData) else _load(run, source, settings)
    own = run.config.data
    # A table looks only backwards, so it needs no split.
    config = replace(data.config, references="earlier", max_references=own.max_references, seed=own.seed)
    data = replace(data, config=config)
    if data.kind == "log":
        _require_same_clock(run, data)
        return _cut_again(run, data, _tick(run, data, settings), now, grid_ends_now)
    if now is not None:
        raise InputError(
            f"{data.report.files[0]} holds ready-made sequences, which share no clock: leave out `now`. "
            "Each user's future starts where their last sequence ends."
        )
    return data


def _as_given(data: EventData, settings: dict[str, Any]) -> EventData:
    if settings:
        raise InputError(
            f"The data is already read, so {next(iter(settings))!r} cannot apply: check the name, or pass "
            "the file or frame."
        )
    if lost := data.report.dropped.get("events in those sequences"):
        warnings.warn(
            f"min_events dropped {lost:,} events from this data. Pass the file or frame to use them all.",
            stacklevel=4,
        )
    return data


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


def _cut_again(run: Trained, data: EventData, tick: float, now: Any, grid_ends_now: bool) -> EventData:
    clock, config, window = data.clock, data.config, run.model.window
    first, end = float(data.stamps.min()), _end(data, now)
    if grid_ends_now:
        # A little past the end, so that rounding cannot leave a sliver of one more window.
        anchor = (float(data.stamps.max()) + tick if end is None else end) + 1e-6 * window
    elif config.start is not None:
        anchor = first = clock.instant(config.start)
    else:
        anchor = first if run.origin is None else run.origin
    config = replace(
        config,
        window=clock.spell_duration(window),
        tick=clock.spell_duration(tick),
        start=clock.spell_instant(_boundary_before(first, anchor, window, clock)),
        end=None if end is None else clock.spell_instant(end),
        min_events=0,
    )
    user = np.repeat(data.user, np.diff(data.sequences.offsets))
    stamp = data.stamps if clock.form == "numbers" else np.rint(data.stamps * DAY)
    marks, labels = data.sequences.marks, data.sequences.labels
    order = np.lexsort((stamp, user) if config.ties == "file_order" else (marks, stamp, user))
    report = replace(data.report, dropped=dict(data.report.dropped), notes=[], ties=0)
    file = np.zeros(len(user), np.int8)
    return cut_into_windows(
        Log(user[order], file, stamp[order], marks[order], data.user_ids, labels, clock, config, report)
    )


def _end(data: EventData, now: Any) -> float | None:
    clock = data.clock
    stated = None if data.config.end is None else clock.instant(data.config.end)
    if now is None:
        return stated
    end = clock.instant(now, "`now`")
    if end <= data.stamps.min():
        raise InputError(
            f"`now` is {now}, but the first event is at {clock.output(data.stamps.min())}: give a later time."
        )
    if stated is not None and end > stated:
        raise InputError(f"`now` is {now}, but nothing is known after data.end: leave out one of the two.")
    return end


def _boundary_before(time: float, anchor: float, window: float, clock: Clock) -> float:
    """The last point at or before `time` of the grid through `anchor`, in exact arithmetic."""

    def exact(value: float) -> Fraction:
        return Fraction(str(value)) if clock.form == "numbers" else Fraction(round(value * DAY), DAY)

    windows = math.floor((exact(time) - exact(anchor)) / exact(window))
    return float(exact(anchor) + windows * exact(window))
