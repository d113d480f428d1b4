"""From files or data frames to `EventData`."""

import difflib
import os
from dataclasses import fields, replace
from datetime import date, timedelta
from typing import Any, Literal

import numpy as np

from tpp_jax.data.cache import cached
from tpp_jax.data.config import DataConfig
from tpp_jax.data.events import KINDS, EventData
from tpp_jax.data.reading.logs import read_log
from tpp_jax.data.reading.ready_made import read_sequences
from tpp_jax.data.reading.sources import Source, TextSource, database, find_files, open_sources
from tpp_jax.data.windows import cut_into_windows
from tpp_jax.errors import InputError

_PATHS = ("path", "validation_path", "test_path")


def load_events(source: Any, **settings: Any) -> EventData:
    """Read events and cut them into sequences.

    Args:
        source: A path, a glob, or a pandas, polars or Arrow frame.
        **settings: Any key of the config's `data` section, such as `user`, `time`, `mark` and `window`.
            `validation_path` and `test_path` may be frames too.
    """
    known = [field.name for field in fields(DataConfig) if field.name != "path"]
    for key in settings:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            remedy = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}."
            raise InputError(f"There is no data setting {key!r}: {remedy}")
    sources = [source, *(settings.pop(key, None) for key in _PATHS[1:])]
    return _prepare(DataConfig(**{key: _plain(value) for key, value in settings.items()}), sources)


def prepare(config: DataConfig, source: Any = None) -> EventData:
    """Read the files that `config` names. A `source`, which may be a frame, stands in for `config.path`."""
    return _prepare(
        config, [config.path if source is None else source, config.validation_path, config.test_path]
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
    sources = [os.fspath(source) if isinstance(source, os.PathLike) else source for source in sources]
    paths: list[Any] = [source if isinstance(source, str) else None for source in sources]
    config = replace(config, **dict(zip(_PATHS, paths, strict=True)))
    if any(source is not path for source, path in zip(sources, paths, strict=True)):
        return _read(config, sources)
    files = [[] if path is None else find_files(path) for path in paths]
    return cached(config, files, lambda: _read(config, sources))


def _read(config: DataConfig, inputs: list[Any]) -> EventData:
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
            return read_sequences(connection, sources, kind, config)
        log = read_log(connection, sources, config)
    return cut_into_windows(log)


def _kind(source: Source, config: DataConfig) -> Literal["log", "sequences", "easytpp"]:
    if isinstance(source, TextSource):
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
