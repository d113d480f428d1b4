"""The file that holds users' states: a ZIP of NumPy arrays and one JSON text. docs/states.md describes it."""

import json
import math
import zipfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from tpp_jax.errors import InputError
from tpp_jax.events.clock import Clock
from tpp_jax.events.log import EventLog
from tpp_jax.events.report import Report
from tpp_jax.inference.trained import Trained
from tpp_jax.io.files import replacing
from tpp_jax.runs import migrations
from tpp_jax.runs.data_settings import as_history
from tpp_jax.runs.stored_states import Matrix, StoredStates, state_shapes

FORMAT = 2
HEADER = "states.json"  # the member that holds all but the arrays
DETAILS = "details.arrow"  # the member that holds the events' features, amounts and baskets

_LOG_ARRAYS = ("user", "stamp", "mark", "first_stamp", "oldest")  # fields of the log that are members
_LOG_TIMES = ("start", "now", "window", "tick")  # fields of the log that are in the header
_CSR_PARTS = ("data", "indices", "indptr")  # the members of one sparse matrix

Archive = Any  # what `np.load` opens. It gives an array for a NumPy member, and bytes for any other.


def is_states_file(path: Path) -> bool:
    """Judge by the name first, so that a damaged states file is reported as one, and then by the content."""
    if path.suffix == ".states":
        return True
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return HEADER in archive.namelist()


def write(path: Path, run: Trained, log: EventLog, stored: StoredStates | None) -> None:
    header = {"format": FORMAT, "run": run.digest, "clock": asdict(log.clock), "ties": log.config.ties}
    header |= {name: getattr(log, name) for name in (*_LOG_TIMES, "anchor", "user_ids", "labels")}
    arrays = {name: getattr(log, name) for name in (*_LOG_ARRAYS, "last_stamp")}
    if stored is not None:
        header["state"] = state_shapes(run)
        arrays["made"] = stored.made
        for name, matrix in stored.matrices.items():
            if isinstance(matrix, np.ndarray):
                arrays[f"state.{name}"] = matrix
            else:
                arrays |= {f"state.{name}_{part}": getattr(matrix, part) for part in _CSR_PARTS}

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        with scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        with zipfile.ZipFile(scratch, "a") as archive:
            archive.writestr(HEADER, json.dumps(header))
            if log.details is not None:
                with archive.open(DETAILS, "w") as part, pa.ipc.new_stream(part, log.details.schema) as out:
                    out.write_table(log.details)


def read(path: Path, run: Trained) -> tuple[EventLog, StoredStates | None]:
    """The events that the file holds, and for a stream its states."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path, or make the states with `track`.")
    with path.open("rb") as file:
        try:
            with np.load(file) as archive:
                return _read_archive(path, run, archive)
        except InputError:
            raise
        except Exception as error:  # A damaged archive can raise nearly anything.
            cause = str(error)[:100] if zipfile.is_zipfile(path) else "it is not a whole ZIP archive"
            raise InputError(
                f"{path} is damaged, or is not a states file ({cause}). Restore it from a copy, "
                "or track the log again."
            ) from error


def _read_archive(path: Path, run: Trained, archive: Archive) -> tuple[EventLog, StoredStates | None]:
    if failed := archive.zip.testzip():
        raise ValueError(f"the checksum of {failed} does not match")
    header = json.loads(archive[HEADER])
    if header["format"] > FORMAT:
        raise InputError(f"{path} has format {header['format']}, newer than {FORMAT}: upgrade tpp-jax.")
    if header["run"] not in migrations.digests_of(run):
        raise InputError(
            f"{path} holds states from another run: load it with that run, or track the log again with this "
            "one."
        )
    log = _read_log(run, header, archive)
    if run.model.windowed:
        return log, None

    shapes = state_shapes(run)
    if header["format"] == 1:
        matrices = _read_matrices_of_format_1(path, run, archive, shapes)
    else:
        _require_same_arrays(path, header["state"], shapes)
        matrices = {name: _read_matrix(archive, f"state.{name}", math.prod(shapes[name])) for name in shapes}
    return log, StoredStates(archive["made"], matrices)


def _read_log(run: Trained, header: dict[str, Any], archive: Archive) -> EventLog:
    """The earliest files of format 1 have neither `last_stamp` nor `anchor`."""
    log = EventLog(
        user_ids=tuple(header["user_ids"]),
        labels=tuple(header["labels"]),
        clock=Clock(**header["clock"]),
        config=as_history(run, replace(run.config.data, ties=header["ties"])),
        report=Report([]),
        details=pa.ipc.open_stream(archive[DETAILS]).read_all() if DETAILS in archive else None,
        last_stamp=archive.get("last_stamp", np.full(len(header["user_ids"]), np.inf)),
        **{name: archive[name] for name in _LOG_ARRAYS},
        **{name: header[name] for name in _LOG_TIMES},
    )
    return replace(log, anchor=header["anchor"]) if "anchor" in header else log.with_anchor()


def _read_matrix(archive: Archive, member: str, width: int | None = None) -> Matrix:
    """Without a `width`, a sparse matrix ends at the last column that holds a number."""
    if member in archive:
        return archive[member]
    data, indices, indptr = (archive[f"{member}_{part}"] for part in _CSR_PARTS)
    width = indices.max(initial=0) + 1 if width is None else width
    return csr_array((data, indices, indptr), (len(indptr) - 1, width))


def _read_matrices_of_format_1(
    path: Path, run: Trained, archive: Archive, shapes: dict[str, list[int]]
) -> dict[str, Matrix]:
    """Format 1 numbered the arrays, and did not record the width of a sparse one."""
    count = len({member.split("_")[1] for member in archive if member.startswith("state_")})
    numbered = [_read_matrix(archive, f"state_{number}") for number in range(count)]
    matrices = migrations.state_arrays_of_format_1(run, numbered)
    widths = {name: math.prod(shape) for name, shape in shapes.items()}
    for name, matrix in matrices.items():
        if not isinstance(matrix, np.ndarray) and matrix.shape[1] < widths.get(name, 0):
            matrix.resize(matrix.shape[0], widths[name])
    _require_same_arrays(path, {name: matrix.shape[1] for name, matrix in matrices.items()}, widths)
    return matrices


def _require_same_arrays(path: Path, in_file: dict[str, Any], in_model: dict[str, Any]) -> None:
    """Compare the sizes of the arrays by name. They differ if the code of a user's part has changed."""
    for name in sorted(in_file.keys() | in_model.keys()):
        if in_file.get(name) != in_model.get(name):
            raise InputError(
                f"{path} does not match this model's state: the array {name!r} is "
                f"{in_file.get(name, 'missing')} in the file and {in_model.get(name, 'missing')} in the "
                "model. Track the log again."
            )
