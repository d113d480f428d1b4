"""From files or data frames to events: an `EventLog` for a run to read, or `EventData` to train on."""

import difflib
import os
from collections.abc import Callable
from dataclasses import fields, replace
from datetime import date, timedelta
from typing import Any, Literal

import numpy as np

from tpp_jax.errors import InputError, warn
from tpp_jax.events.building import build_data, build_log
from tpp_jax.events.config import SIDE_TABLES, DataConfig
from tpp_jax.events.dataset import KINDS, EventData
from tpp_jax.events.details import Table
from tpp_jax.events.log import EventLog
from tpp_jax.events.report import Report, with_remedy
from tpp_jax.events.rows import Rows
from tpp_jax.io.cache import Loaded, cached
from tpp_jax.io.formats.base import Source
from tpp_jax.io.logs import locate_stamp, read_log
from tpp_jax.io.ready_made import read_sequences
from tpp_jax.io.side_tables import read_calendar, read_users
from tpp_jax.io.sources import database, find_files, open_sources
from tpp_jax.io.times import doubts_about_unit

Inputs = dict[str, Any]  # a path, a frame or None, under each of `_PATHS`

_SPLIT_PATHS = ("path", "validation_path", "test_path")
_FRAME_NAMES = ("The data frame", "The validation frame", "The test frame")  # For messages, by split
_PATHS = (*_SPLIT_PATHS, *SIDE_TABLES)
_NEED_A_FLAT_LOG = (
    "features",
    "user_features",
    "amount",
    "baskets",
    "final_marks",
    "event_id",
    "ignore_users",
)


def load_events(source: Any, **settings: Any) -> EventData:
    """Read events and cut them into sequences.

    Args:
        source: A path, a glob, or a pandas, polars or Arrow frame.
        **settings: Any setting of `DataConfig`, such as `user`, `time`, `mark` and `window`. Each that ends
            in `_path` may be a frame too.

    Returns:
        The prepared data, with its training, validation and test splits.

    Examples:
        >>> orders = log.rename(columns={"user": "customer", "mark": "product"})
        >>> tpp_jax.load_events(orders, user="customer", mark="product", window="28d")
        EventData(20 users, 40 sequences, 600 events, 2 marks)
    """
    data = _load(*_parse(source, settings), build_data)
    _warn_of_doubts(data.report)
    if data.report.strays:
        warn(with_remedy(data.report.strays))
    if data.kind == "log" and not data.clock.dated and "time_format" not in settings:
        for doubt in doubts_about_unit(data.stamps, data.clock):
            warn(doubt)
    return data


def prepare(config: DataConfig, source: Any = None) -> EventData:
    """Read the files that `config` names. A `source`, which may be a frame, stands in for `config.path`."""
    inputs = {key: getattr(config, key) for key in _PATHS}
    if source is not None:
        inputs["path"] = source
    return _load(config, inputs, build_data)


def read_events(source: Any, settings: dict[str, Any]) -> EventLog | EventData:
    """Read a flat log without cutting it, or else ready-made sequences. It does not warn of strays."""
    events = _load(*_parse(source, settings), build_log)
    _warn_of_doubts(events.report)
    return events


def read_rows(source: Any, settings: dict[str, Any]) -> Rows | EventData:
    """Like `read_events`, but a flat log comes as its rows, with their ids. They are never cached."""
    config, inputs = _with_paths(*_parse(source, settings))
    rows = _read(config, inputs, _users_table(config, inputs))
    _warn_of_doubts(rows.report)
    return rows


def locate_row(source: Any, settings: dict[str, Any], stamp: float) -> str:
    """Where a flat log's first row with this stamp is, as in "orders.csv, row 6". It reads the log again."""
    config, inputs = _with_paths(*_parse(source, settings))
    with database() as connection:
        sources = open_sources(connection, inputs["path"], config, _FRAME_NAMES[0])
        return locate_stamp(sources, config, _users_table(config, inputs), stamp)


def _warn_of_doubts(report: Report) -> None:
    for doubt in report.doubts:
        warn(doubt)


def _parse(source: Any, settings: dict[str, Any]) -> tuple[DataConfig, Inputs]:
    """Check the keywords of a call, and separate the files and frames from the other settings."""
    known = [field.name for field in fields(DataConfig) if field.name != "path"]
    for key in settings:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            remedy = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}."
            raise InputError(f"There is no data setting {key!r}: {remedy}")
    inputs = {key: settings.get(key) for key in _PATHS} | {"path": source}
    others = {key: _plain(value) for key, value in settings.items() if key not in _PATHS}
    if others.get("timezone") == "UTC":  # Naming any zone, even the default, asks for dates that carry it.
        others.setdefault("aware_times", True)
    return DataConfig(**others), inputs


def _plain(value: Any) -> Any:
    """A setting given in Python, as YAML would hold it."""
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, date | np.datetime64 | os.PathLike):
        return str(value)
    return value.item() if isinstance(value, np.generic) else value


def _with_paths(config: DataConfig, inputs: Inputs) -> tuple[DataConfig, Inputs]:
    """The config with the inputs' paths, and only the inputs that were given. A frame has no path."""
    if inputs["path"] is None:
        raise InputError("No data was given: set data.path.")
    paths = {
        key: os.path.expanduser(given)
        for key, given in inputs.items()
        if isinstance(given, str | os.PathLike)
    }
    settings: dict[str, Any] = {key: paths.get(key) for key in _PATHS}
    return replace(config, **settings), {
        key: given for key, given in (inputs | paths).items() if given is not None
    }


def _users_table(config: DataConfig, inputs: Inputs) -> Table | None:
    return read_users(inputs["users_path"], config) if "users_path" in inputs else None


def _load(config: DataConfig, inputs: Inputs, build: Callable[[Rows], Loaded]) -> Loaded | EventData:
    """Read the inputs, through the cache if all are files. `build` is applied to the rows of a flat log."""
    config, inputs = _with_paths(config, inputs)
    users = _users_table(config, inputs)

    def read() -> Loaded | EventData:
        found = _read(config, inputs, users)
        return build(found) if isinstance(found, Rows) else found

    # The calendar table is no part of the events, so it may change without making the cache stale.
    cached_inputs = (*_SPLIT_PATHS, "users_path")
    if all(isinstance(inputs.get(key, ""), str) for key in cached_inputs):
        files = [find_files(inputs[key]) if key in inputs else [] for key in cached_inputs]
        events = cached(config, files, build.__name__, read)
    else:
        events = read()
    side_tables = {} if users is None else {"users_path": users}
    if "calendar_path" in inputs:  # It is read last, with the decimal mark that the log has shown.
        side_tables["calendar_path"] = read_calendar(inputs["calendar_path"], events.config)
    return replace(events, side_tables=side_tables) if isinstance(events, EventData) else events


def _read(config: DataConfig, inputs: Inputs, users: Table | None) -> Rows | EventData:
    """The rows of flat logs, or ready-made sequences."""
    with database() as connection:
        sources = [
            source
            for split, key in enumerate(_SPLIT_PATHS)
            if key in inputs
            for source in open_sources(connection, inputs[key], config, _FRAME_NAMES[split], split)
        ]
        kind = _kind(sources[0], config)
        for source in sources[1:]:
            if (other := _kind(source, config)) != kind:
                raise InputError(
                    f"{sources[0].name} is {KINDS[kind]} but {source.name} is {KINDS[other]}: "
                    "give files of one kind."
                )
        notes = [note for source in sources for note in source.notes]
        report = Report([source.name for source in sources], notes=notes)
        if kind == "log":
            return read_log(sources, config, users, report)
        side_tables = [key for key in SIDE_TABLES if key in inputs]
        if unusable := [*side_tables, *(key for key in _NEED_A_FLAT_LOG if getattr(config, key))]:
            raise InputError(
                f"data.{unusable[0]} needs a flat log, but {sources[0].name} is {KINDS[kind]}: give one "
                "event a row, or leave the setting out."
            )
        return read_sequences(sources, kind, config, report)


def _kind(source: Source, config: DataConfig) -> Literal["log", "sequences", "easytpp"]:
    """What a file holds, judged by its columns."""
    if source.find("times") and source.find("T"):
        if source.untyped:
            raise InputError(
                f"{source.name}: a text table cannot hold lists. Save it as JSON Lines (.jsonl)."
            )
        return "sequences"
    if source.untyped or source.find(config.time or "time"):
        return "log"
    if source.find("time_since_last_event") or source.find("time_since_start"):
        return "easytpp"
    return "sequences" if source.find("times") else "log"
