"""The file that holds users' states: a ZIP of NumPy arrays and one JSON text. docs/states.md describes it."""

import json
import zipfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tpp_jax.errors import InputError
from tpp_jax.events.clock import Clock
from tpp_jax.events.log import EventLog
from tpp_jax.events.report import Report
from tpp_jax.inference.trained import Trained
from tpp_jax.io.files import replacing
from tpp_jax.runs.reading import as_history
from tpp_jax.runs.stored_states import StoredStates

FORMAT = 1
FACTS, DETAILS = "states.json", "details.arrow"

_ARRAYS = ("user", "stamp", "mark", "first_stamp", "oldest")
_TIMES = ("start", "now", "window", "tick")
_SPARSE_PARTS = ("data", "indices", "indptr")


def is_states_file(path: Path) -> bool:
    """By its name, so that a damaged one is refused as such, or by its content."""
    if path.suffix == ".states" or not zipfile.is_zipfile(path):
        return path.suffix == ".states"
    with zipfile.ZipFile(path) as archive:
        return FACTS in archive.namelist()


def write(path: Path, run: Trained, recent: EventLog, stored: StoredStates | None) -> None:
    arrays = {name: getattr(recent, name) for name in _ARRAYS}
    arrays["last_stamp"] = recent.last_stamp
    if stored is not None:
        arrays["made"] = stored.made
        for number, matrix in enumerate(stored.matrices):
            parts = (
                {"": matrix}
                if isinstance(matrix, np.ndarray)
                else {f"_{n}": getattr(matrix, n) for n in _SPARSE_PARTS}
            )
            arrays |= {f"state_{number}{suffix}": values for suffix, values in parts.items()}
    facts = {"format": FORMAT, "run": run.digest, "clock": asdict(recent.clock), "ties": recent.config.ties}
    facts |= {name: getattr(recent, name) for name in (*_TIMES, "anchor", "user_ids", "labels")}
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        with scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        with zipfile.ZipFile(scratch, "a") as archive:
            archive.writestr(FACTS, json.dumps(facts))
            if recent.details is not None:
                with (
                    archive.open(DETAILS, "w") as part,
                    pa.ipc.new_stream(part, recent.details.schema) as stream,
                ):
                    stream.write_table(recent.details)


def read(path: Path, run: Trained) -> tuple[EventLog, StoredStates | None]:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path, or make the states with `track`.")
    with path.open("rb") as file:
        try:
            with np.load(file) as archive:
                if failed := archive.zip.testzip():
                    raise ValueError(f"the checksum of {failed} does not match")
                facts = json.loads(archive[FACTS])
                version, digest = int(facts["format"]), facts.get("run")
                if version <= FORMAT and digest == run.digest:
                    return _recent(run, facts, archive), None if run.model.windowed else _stored(run, archive)
        except Exception as error:  # a damaged archive can raise nearly anything
            cause = "it is not a whole ZIP archive" if not zipfile.is_zipfile(path) else str(error)[:100]
            raise InputError(
                f"{path} is damaged, or is not a states file ({cause}). Restore it from a copy, "
                "or track the log again."
            ) from error
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, newer than {FORMAT}: upgrade tpp-jax.")
    raise InputError(
        f"{path} holds states from another run: load it with that run, or track the log again with this one."
    )


def _recent(run: Trained, facts: dict[str, Any], archive: Any) -> EventLog:
    recent = EventLog(
        user_ids=tuple(facts["user_ids"]),
        labels=tuple(facts["labels"]),
        clock=Clock(**facts["clock"]),
        config=as_history(run, replace(run.config.data, ties=facts["ties"])),
        report=Report([]),
        details=pa.ipc.open_stream(archive[DETAILS]).read_all() if DETAILS in archive else None,
        last_stamp=archive.get("last_stamp", np.full(len(facts["user_ids"]), np.inf)),
        **{name: archive[name] for name in _ARRAYS},
        **{name: facts[name] for name in _TIMES},
    )
    return replace(recent, anchor=facts["anchor"]) if "anchor" in facts else recent.anchored()


def _stored(run: Trained, archive: Any) -> StoredStates:
    made = archive["made"]

    def matrix(name: str, like: Any) -> Any:
        if name in archive:
            return archive[name].reshape(len(made), like.shape[1])
        from scipy.sparse import csr_array

        return csr_array(
            tuple(archive[f"{name}_{part}"] for part in _SPARSE_PARTS), (len(made), like.shape[1])
        )

    return StoredStates(
        made, [matrix(f"state_{n}", like) for n, like in enumerate(StoredStates.fresh(run, 1).matrices)]
    )
