"""The file that holds users' states: a ZIP of NumPy arrays and one JSON text. See docs/reference/files.md."""

import hashlib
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
from tpp_jax.events.silences import Visits
from tpp_jax.inference.trained import Trained
from tpp_jax.io.files import replacing
from tpp_jax.runs import migrations
from tpp_jax.runs.data_settings import as_history
from tpp_jax.runs.parts import EVERYONE, Part
from tpp_jax.runs.recent_rows import RecentRows
from tpp_jax.runs.snapshots import StreamSnapshot, snapshot_of
from tpp_jax.runs.stored_states import Matrix, StoredStates, state_shapes
from tpp_jax.runs.tallies import Tallies
from tpp_jax.runs.tracked import ID_BYTES, Tracked

FORMAT = 2
HEADER = "states.json"  # the member that holds all but the arrays
DETAILS = "details.arrow"  # the member that holds the events' features, amounts and baskets
RECENT = "recent.arrow"  # the member that holds the recent rows of states with a lateness
LINEAGE = "lineage.npy"  # the member that holds the ids of the states, and of all that led to them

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


def write(path: Path, tracked: Tracked, overwrite: bool) -> None:
    """Unless told to `overwrite`, it replaces only states from which these descend, or the very same."""
    header, arrays, tables = _members(tracked)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        with scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        with zipfile.ZipFile(scratch, "a") as archive:
            archive.writestr(HEADER, json.dumps(header))
            for name, table in tables.items():
                # The size is not known in advance, and without ZIP64 a member ends at 2 GiB.
                with (
                    archive.open(name, "w", force_zip64=True) as part,
                    pa.ipc.new_stream(part, table.schema) as stream,
                ):
                    stream.write_table(table)
        # `replacing` holds the file's lock, so no other job can write between this check and the replacement.
        if not overwrite and path.exists() and path.stat().st_size:
            _require_descent(path, scratch, tracked)


def _members(tracked: Tracked) -> tuple[dict[str, Any], dict[str, Any], dict[str, pa.Table]]:
    """The header, the arrays and the Arrow tables."""
    snapshot = tracked.snapshot
    run, log = snapshot.run, snapshot.log
    header = {"format": FORMAT, "run": run.digest, "clock": asdict(log.clock), "ties": log.config.ties}
    header |= {name: getattr(log, name) for name in (*_LOG_TIMES, "anchor", "user_ids", "labels")}
    header |= {"users_path": log.config.users_path, "checked_until": tracked.checked_until}
    header["part"] = asdict(tracked.part)
    arrays = {name: getattr(log, name) for name in (*_LOG_ARRAYS, "last_stamp")}
    arrays["lineage"] = np.frombuffer(tracked.lineage, np.uint8)
    tables = {DETAILS: log.details}
    if (forgotten := snapshot.forgotten) is not None:
        arrays |= {"forgotten_events": forgotten.events, "forgotten_latest": forgotten.latest}
        arrays |= {f"forgotten_marks_{part}": getattr(forgotten.marks, part) for part in _CSR_PARTS}
    if isinstance(snapshot, StreamSnapshot):
        header["state"] = state_shapes(run)
        arrays["made"] = snapshot.stored.made
        for name, matrix in snapshot.stored.matrices.items():
            if isinstance(matrix, np.ndarray):
                arrays[f"state.{name}"] = matrix
            else:
                arrays |= {f"state.{name}_{part}": getattr(matrix, part) for part in _CSR_PARTS}
    if (recent := tracked.recent) is not None:
        header["recent"] = {"lateness": recent.lateness, "since": recent.since, **recent.settings}
        tables[RECENT] = recent.table
    if (visits := tracked.visits) is not None:
        header["visit_width"] = visits.width
        arrays |= {"visit_bins": visits.bins, "visit_counts": visits.counts}
    if (calendar := tracked.calendar) is not None:
        header["calendar_first"] = calendar.first
        arrays["calendar"] = np.array(calendar.places)
    return header, arrays, {name: table for name, table in tables.items() if table is not None}


def _require_descent(path: Path, scratch: Path, tracked: Tracked) -> None:
    try:
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(scratch) as new:
            if tracked.descends_from(_lineage(old)) or _checksums(old) == _checksums(new):
                return
            header = json.loads(old.read(HEADER))
        now = Clock(**header["clock"]).spell_instant(header["now"])
        content = f"{len(header['user_ids']):,} users at {now}"
    except Exception as error:  # A damaged archive can raise nearly anything.
        raise InputError(
            f"{path} exists, and is damaged or not a states file: choose another name, or give `overwrite` "
            "(--overwrite)."
        ) from error
    raise InputError(
        f"{path} holds the states of {content}, and these did not come from them, so their events would be "
        "lost. Another job may have just written it. Update that file (--states), or give `overwrite` "
        "(--overwrite)."
    )


def _lineage(archive: zipfile.ZipFile) -> bytes:
    """A file of format 1 has none, so its content gives it an id."""
    if LINEAGE in archive.namelist():
        with archive.open(LINEAGE) as member:
            return np.load(member).tobytes()
    return hashlib.sha256(json.dumps(_checksums(archive)).encode()).digest()[:ID_BYTES]


def _checksums(archive: zipfile.ZipFile) -> dict[str, int]:
    return {member.filename: member.CRC for member in archive.infolist() if member.filename != LINEAGE}


def read(path: Path, run: Trained) -> Tracked:
    if path.is_dir():
        raise InputError(f"{path} is a folder: load each part that it holds, or give it to a command.")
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


def _read_archive(path: Path, run: Trained, archive: Archive) -> Tracked:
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
    stored = None if run.model.windowed else _read_stored(path, run, header, archive)
    recent = visits = calendar = None
    if "recent" in header:
        recent = RecentRows(**header["recent"], table=_read_table(archive, RECENT))
    if "visit_width" in header:
        visits = Visits(header["visit_width"], archive["visit_bins"], archive["visit_counts"])
    if "calendar_first" in header and run.model.calendar and run.model.calendar.dates:
        places = tuple(map(tuple, archive["calendar"].tolist()))
        calendar = replace(run.model.calendar.dates, first=header["calendar_first"], places=places)
    return Tracked(
        snapshot=replace(snapshot_of(run, log, stored), forgotten=_read_tallies(run, header, archive)),
        recent=recent,
        visits=visits,
        checked_until=header.get("checked_until"),
        calendar=calendar,
        lineage=_lineage(archive.zip),
        part=Part(**header["part"]) if "part" in header else EVERYONE,
    )


def _read_tallies(run: Trained, header: dict[str, Any], archive: Archive) -> Tallies:
    """Format 1 has none."""
    if "forgotten_events" not in archive:
        return Tallies.unknown(len(header["user_ids"]), run.vocabulary)
    marks = _read_matrix(archive, "forgotten_marks", len(run.vocabulary))
    return Tallies(archive["forgotten_events"], archive["forgotten_latest"], marks)


def _read_stored(path: Path, run: Trained, header: dict[str, Any], archive: Archive) -> StoredStates:
    shapes = state_shapes(run)
    if header["format"] == 1:
        matrices = _read_matrices_of_format_1(path, run, archive, shapes)
    else:
        _require_same_arrays(path, header["state"], shapes)
        matrices = {name: _read_matrix(archive, f"state.{name}", math.prod(shapes[name])) for name in shapes}
    return StoredStates(archive["made"], matrices)


def _read_table(archive: Archive, member: str) -> pa.Table | None:
    return pa.ipc.open_stream(archive[member]).read_all() if member in archive else None


def _read_log(run: Trained, header: dict[str, Any], archive: Archive) -> EventLog:
    """The earliest files of format 1 have neither `last_stamp` nor `anchor`."""
    users_path = header.get("users_path", run.config.data.users_path)
    log = EventLog(
        user_ids=tuple(header["user_ids"]),
        labels=tuple(header["labels"]),
        clock=Clock(**header["clock"]),
        config=as_history(run, replace(run.config.data, ties=header["ties"], users_path=users_path)),
        report=Report([]),
        details=_read_table(archive, DETAILS),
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
