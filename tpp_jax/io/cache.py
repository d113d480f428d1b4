"""Prepared arrays on disk, memory-mapped by later runs.

An entry is a folder named after the paths and settings. It records the size and times of the files,
and a checksum of all that it holds, so one that is stale or damaged is built again in its place.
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
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from tpp_jax.events.clock import Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.dataset import DATA_ARRAYS, SEQUENCE_ARRAYS, EventData
from tpp_jax.events.report import Report
from tpp_jax.events.sequences import Sequences
from tpp_jax.io.files import evict, locked, user_cache

VERSION = 3  # Raise it whenever the same file and settings would give other arrays.
SMALLEST_CACHED = 8_000_000  # bytes of input
MOST_BYTES = 20_000_000_000  # in the folder, though the newest entry always stays

_INFERRED = (
    *("user", "time", "mark", "time_of_day", "time_format", "user_features"),
    *("window", "tick", "tick_zone"),
)
_APPLIED_LATER = (
    *("split", "validation_share", "test_share", "entry"),
    *("max_marks", "references", "max_references"),
)
_PLACES = ("path", "validation_path", "test_path", "users_path", "calendar_path", "cache", "use_cache")
_ENTRY = r"[0-9a-f]{32}(\.\w*draft)?"
_DETAILS = "details.arrow"
_FACTS = ("end", "kind", "window", "fingerprint")


def cached(config: DataConfig, files: list[list[str]], build: Callable[[], EventData]) -> EventData:
    """The entry for each split's `files`, built first if need be."""
    stats = [os.stat(file) for group in files for file in group]
    if not config.use_cache or sum(stat.st_size for stat in stats) < SMALLEST_CACHED:
        return build()
    # The change time also catches an edit that keeps the size and restores the modification time.
    state = [VERSION, *([stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for stat in stats)]
    settings = {key: value for key, value in asdict(config).items() if key not in _APPLIED_LATER + _PLACES}
    paths = [[os.path.realpath(file) for file in group] for group in files]
    entry = _folder(config) / hashlib.sha256(json.dumps([paths, settings]).encode()).hexdigest()[:32]
    data = None
    try:
        entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with locked(entry.with_suffix(".lock")):
            if not _is_current(entry, state):
                data = build()
                _write(entry, data, state)
                # The folder may hold other things than entries and their drafts.
                others = (path for path in entry.parent.iterdir() if re.fullmatch(_ENTRY, path.name))
                evict(others, MOST_BYTES)
            with contextlib.suppress(OSError):
                (entry / "seal.json").touch()
            return _open(entry, config)
    except OSError as error:
        data = data or build()
        data.report.notes.append(
            f"The arrays are not cached in {entry.parent} ({error.strerror}): set data.cache."
        )
        return data


def _folder(config: DataConfig) -> Path:
    return Path(config.cache).expanduser() if config.cache else user_cache() / "data"


def _checksum(entry: Path) -> int:
    checksum = 0
    names = ["facts.json", *(f"{array}.npy" for array in DATA_ARRAYS + SEQUENCE_ARRAYS)]
    for name in names + [_DETAILS] * (entry / _DETAILS).exists():
        with open(entry / name, "rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
    return checksum


def _is_current(entry: Path, state: list[Any]) -> bool:
    try:
        seal = json.loads((entry / "seal.json").read_bytes())
        return seal["state"] == state and seal["checksum"] == _checksum(entry)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _write(entry: Path, data: EventData, state: list[Any]) -> None:
    import pyarrow as pa

    draft = entry.with_suffix(f".{uuid.uuid4().hex}draft")  # without locks, two processes may write at once
    # Unlinking leaves the old arrays whole for any process that has them mapped.
    shutil.rmtree(entry, ignore_errors=True)
    try:
        draft.mkdir()
        for name, array in data.arrays().items():
            np.save(draft / f"{name}.npy", array)
        if (details := data.sequences.details) is not None:
            with pa.ipc.new_file(draft / _DETAILS, details.schema) as file:
                file.write_table(details)
        facts = {name: getattr(data, name) for name in _FACTS} | {
            "user_ids": data.user_ids,
            "labels": data.sequences.labels,
            "clock": asdict(data.clock),
            "report": asdict(data.report),
            "inferred": {key: getattr(data.config, key) for key in _INFERRED},
        }
        (draft / "facts.json").write_text(json.dumps(facts))
        (draft / "seal.json").write_text(json.dumps({"state": state, "checksum": _checksum(draft)}))
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _open(entry: Path, config: DataConfig) -> EventData:
    import pyarrow as pa

    def mapped(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: np.asarray(np.load(entry / f"{name}.npy", mmap_mode="r")) for name in names}

    facts = json.loads((entry / "facts.json").read_bytes())
    clock, arrays = Clock(**facts["clock"]), mapped(DATA_ARRAYS)
    origin = arrays["origin"] if clock.dated else None
    file = entry / _DETAILS
    details = pa.ipc.open_file(pa.memory_map(str(file))).read_all() if file.exists() else None
    sequences = Sequences(**mapped(SEQUENCE_ARRAYS), labels=tuple(facts["labels"]), origin=origin)
    return EventData(
        sequences=replace(sequences, details=details, final_marks=config.final_marks),
        user_ids=tuple(facts["user_ids"]),
        clock=clock,
        config=replace(config, **facts["inferred"]),
        report=Report(**facts["report"]),
        **arrays,
        **{name: facts[name] for name in _FACTS},
    )
