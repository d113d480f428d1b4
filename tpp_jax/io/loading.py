"""From files or data frames to `EventData`."""

import difflib
import os
from dataclasses import fields, replace
from datetime import date, timedelta
from typing import Any, Literal

import numpy as np

from tpp_jax.errors import InputError, warn
from tpp_jax.events.config import SIDE_TABLES, DataConfig
from tpp_jax.events.dataset import KINDS, EventData
from tpp_jax.events.details import Table
from tpp_jax.events.report import with_remedy
from tpp_jax.events.windows import cut_into_windows
from tpp_jax.io.cache import cached
from tpp_jax.io.logs import read_log
from tpp_jax.io.ready_made import read_sequences
from tpp_jax.io.side_tables import read_calendar, read_users
from tpp_jax.io.sources import Source, database, find_files, open_sources
from tpp_jax.io.times import doubts_about_unit

_PATHS = ("path", "validation_path", "test_path", *SIDE_TABLES)
_OF_FLAT_LOGS = ("features", "user_features", "amount", "baskets", "final_marks")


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
    data = load_quietly(source, settings)
    if data.report.strays:
        warn(with_remedy(data.report.strays))
    if data.kind == "log" and not data.clock.dated and "time_format" not in settings:
        for doubt in doubts_about_unit(data.stamps, data.clock):
            warn(doubt)
    return data


def load_quietly(source: Any, settings: dict[str, Any]) -> EventData:
    """`load_events`, for a caller that deals with stray times itself."""
    known = [field.name for field in fields(DataConfig) if field.name != "path"]
    for key in settings:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            remedy = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}."
            raise InputError(f"There is no data setting {key!r}: {remedy}")
    sources = [source, *(settings.pop(key, None) for key in _PATHS[1:])]
    if settings.get("timezone") == "UTC":
        settings.setdefault("aware_times", True)
    return _prepare(DataConfig(**{key: _plain(value) for key, value in settings.items()}), sources)


def prepare(config: DataConfig, source: Any = None) -> EventData:
    """Read the files that `config` names. A `source`, which may be a frame, stands in for `config.path`."""
    return _prepare(
        config, [config.path if source is None else source, *(getattr(config, key) for key in _PATHS[1:])]
    )


def _plain(value: Any) -> Any:
    """A setting given in Python, as YAML would hold it."""
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, date | np.datetime64 | os.PathLike):
        return str(value)
    return value.item() if isinstance(value, np.generic) else value


def _prepare(config: DataConfig, sources: list[Any]) -> EventData:
    if sources[0] is None:
        raise InputError("No data was given: set data.path.")
    sources = [
        os.path.expanduser(source) if isinstance(source, str | os.PathLike) else source for source in sources
    ]
    paths: list[Any] = [source if isinstance(source, str) else None for source in sources]
    config = replace(config, **dict(zip(_PATHS, paths, strict=True)))
    *logs, users, calendar = sources
    tables = {} if users is None else {"users_path": read_users(users, config)}
    tables |= {} if calendar is None else {"calendar_path": read_calendar(calendar, config)}

    def read() -> EventData:
        return _read(config, logs, tables)

    # The calendar is no part of the events, so it may change without making them stale.
    inputs = logs if users is None else [*logs, users]
    if all(given is None or isinstance(given, str) for given in inputs):
        data = cached(config, [[] if path is None else find_files(path) for path in inputs], read)
    else:
        data = read()
    return replace(data, side_tables=tables)


def _read(config: DataConfig, inputs: list[Any], tables: dict[str, Table]) -> EventData:
    with database() as connection:
        sources = [
            source
            for split, given in enumerate(inputs)
            if given is not None
            for source in open_sources(connection, given, split, config)
        ]
        kind = _kind(sources[0], config)
        for source in sources[1:]:
            if (other := _kind(source, config)) != kind:
                raise InputError(
                    f"{sources[0].name} is {KINDS[kind]} but {source.name} is {KINDS[other]}: "
                    "give files of one kind."
                )
        if kind != "log":
            for key in (*tables, *(key for key in _OF_FLAT_LOGS if getattr(config, key))):
                raise InputError(
                    f"data.{key} needs a flat log, but {sources[0].name} is {KINDS[kind]}: give one event a "
                    "row, or leave the setting out."
                )
            return read_sequences(connection, sources, kind, config)
        log = read_log(connection, sources, config, tables.get("users_path"))
    return cut_into_windows(log)


def _kind(source: Source, config: DataConfig) -> Literal["log", "sequences", "easytpp"]:
    if source.untyped:
        if source.find("times") and source.find("T"):
            raise InputError(
                f"{source.name}: a text table cannot hold lists. Save it as JSON Lines (.jsonl)."
            )
        return "log"
    if source.find("times") and source.find("T"):
        return "sequences"
    if source.find(config.time or "time"):
        return "log"
    if source.find("time_since_last_event") or source.find("time_since_start"):
        return "easytpp"
    return "sequences" if source.find("times") else "log"
