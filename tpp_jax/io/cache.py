"""Events that were read from large files, kept on disk and memory-mapped by later runs.

An entry is a folder that is named after the paths and settings. It holds an `EventLog`, or an `EventData`
with its log: a file for each array and table, and the other fields as JSON. Its seal records the size and
times of the input files and a checksum of the entry, so that a stale or damaged one is built again.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tzdata

from tpp_jax.events.clock import Clock
from tpp_jax.events.config import SIDE_TABLES, DataConfig
from tpp_jax.events.dataset import EventData
from tpp_jax.events.log import EventLog
from tpp_jax.events.report import Report
from tpp_jax.events.sequences import Sequences
from tpp_jax.io.files import evict, locked, user_cache, with_home

Loaded = TypeVar("Loaded", bound=EventLog | EventData)
Description = tuple[str, Any]  # the kind of a stored value, and its content or the name of its file

VERSION = 5  # Raise it whenever the same file and settings would give other arrays.
SMALLEST_CACHED = 8_000_000  # bytes of input
MOST_BYTES = 20_000_000_000  # in the folder, though the newest entry always stays

# The settings that reading fills in. An entry stores them, and the caller's config gives the rest.
_INFERRED = (
    *("user", "time", "mark", "time_of_day", "time_format", "user_features"),
    *("window", "tick", "tick_zone", "decimal", "amount_of"),
)
# The settings that do not change an entry's content, and so are no part of its name.
_IRRELEVANT = (
    *("split", "validation_share", "test_share", "entry", "max_marks", "references", "max_references"),
    *("path", "validation_path", "test_path", *SIDE_TABLES, "cache", "use_cache"),
)
_CLASSES = {cls.__name__: cls for cls in (EventData, EventLog, Sequences, Clock, Report)}
_ENTRY_OR_DRAFT = r"[0-9a-f]{32}(\.\w*draft)?"
_FIELDS = "fields.json"
_SEAL = "seal.json"


def cached(config: DataConfig, files: list[list[str]], purpose: str, build: Callable[[], Loaded]) -> Loaded:
    """What `build` gives, from the cache if the files are large.

    Args:
        files: All that `build` reads: a list for each split, and one for the users' table.
        purpose: Tells apart entries that are built in different ways from the same files and settings.
    """
    stats = [os.stat(file) for group in files for file in group]
    if not config.use_cache or sum(stat.st_size for stat in stats) < SMALLEST_CACHED:
        return build()
    # The change time also catches an edit that keeps the size and restores the modification time.
    sizes_and_times = [[stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for stat in stats]
    inputs = [VERSION, tzdata.IANA_VERSION, *sizes_and_times]
    settings = {key: value for key, value in asdict(config).items() if key not in _IRRELEVANT}
    paths = [[os.path.realpath(file) for file in group] for group in files]
    name = hashlib.sha256(json.dumps([purpose, paths, settings]).encode()).hexdigest()[:32]
    folder = events = None
    try:
        folder = with_home(config.cache) if config.cache else user_cache() / "data"
        entry = folder / name
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with locked(entry.with_suffix(".lock")):
            if not _is_current(entry, inputs):
                events = build()
                _write(entry, events, inputs)
                # The user's folder may hold other things too, which must stay.
                ours = [path for path in folder.iterdir() if re.fullmatch(_ENTRY_OR_DRAFT, path.name)]
                evict(ours, MOST_BYTES)
            with contextlib.suppress(OSError):
                (entry / _SEAL).touch()  # so that eviction sees that the entry is in use
            return _load(json.loads((entry / _FIELDS).read_bytes()), entry, config)
    except OSError as error:
        events = events or build()
        cause = f"in {folder} ({error.strerror})" if folder else "for lack of a home folder"
        events.report.notes.append(f"The arrays are not cached {cause}: set data.cache.")
        return events


def _is_current(entry: Path, inputs: list[Any]) -> bool:
    try:
        seal = json.loads((entry / _SEAL).read_bytes())
        return seal["inputs"] == inputs and seal["checksum"] == _checksum(entry)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _checksum(entry: Path) -> int:
    checksum = 0
    for path in [entry / _FIELDS, *sorted(entry.glob("events.*"))]:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
    return checksum


def _write(entry: Path, events: EventLog | EventData, inputs: list[Any]) -> None:
    # Where the file system has no locks, two processes may write at once. So each has a draft of its own.
    draft = entry.with_suffix(f".{uuid.uuid4().hex}draft")
    # Removing the old files, unlike overwriting them, leaves them whole for a process that has them mapped.
    shutil.rmtree(entry, ignore_errors=True)
    try:
        draft.mkdir()
        (draft / _FIELDS).write_text(json.dumps(_save(events, "events", draft, {})))
        (draft / _SEAL).write_text(json.dumps({"inputs": inputs, "checksum": _checksum(draft)}))
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _save(value: Any, name: str, folder: Path, saved: dict[int, Description]) -> Description:
    """Write a value's arrays and tables to files, and describe the value for `_load`.

    `saved` holds the arrays and tables written so far, by identity, so that a shared one is written once.
    """
    import pyarrow as pa

    if id(value) in saved:
        return saved[id(value)]
    if isinstance(value, np.ndarray):
        np.save(folder / f"{name}.npy", value)
        return saved.setdefault(id(value), ("array", f"{name}.npy"))
    if isinstance(value, pa.Table):
        with pa.ipc.new_file(folder / f"{name}.arrow", value.schema) as file:
            file.write_table(value)
        return saved.setdefault(id(value), ("table", f"{name}.arrow"))
    if isinstance(value, DataConfig):
        return "config", {key: getattr(value, key) for key in _INFERRED}
    if type(value) in _CLASSES.values():
        names = [field.name for field in fields(value)]
        content = {key: _save(getattr(value, key), f"{name}.{key}", folder, saved) for key in names}
        return type(value).__name__, content
    return "tuple" if isinstance(value, tuple) else "plain", value


def _load(description: Description, folder: Path, config: DataConfig) -> Any:
    """The inverse of `_save`. Arrays and tables are mapped into memory, not read."""
    import pyarrow as pa

    kind, content = description
    if kind == "array":
        return np.asarray(np.load(folder / content, mmap_mode="r"))
    if kind == "table":
        return pa.ipc.open_file(pa.memory_map(str(folder / content))).read_all()
    if kind == "config":
        return replace(config, **content)
    if kind in _CLASSES:
        return _CLASSES[kind](**{key: _load(value, folder, config) for key, value in content.items()})
    return tuple(content) if kind == "tuple" else content
