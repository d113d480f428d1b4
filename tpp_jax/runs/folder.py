"""The files of a run. docs/reference/files.md describes the format."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from tpp_jax.config import Config
from tpp_jax.errors import InputError, warn
from tpp_jax.events.clock import Clock
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.first_events import FirstEvents
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.inference.common_factor import CommonFactor
from tpp_jax.inference.trained import FORMAT, Trained
from tpp_jax.io.files import HISTORY, locked, replacing, write_history, write_json
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.model import Model, Params
from tpp_jax.models.scales import Scales
from tpp_jax.runs import migrations

MANIFEST = "run.json"
PARAMS = "params.npz"
FIRST_EVENTS = "first_events"
LOCK = ".lock"


def write_manifest(folder: Path, run: Trained, finished: bool) -> None:
    model = run.model
    manifest = {
        "format": FORMAT,
        "first_format": run.first_format,
        "finished": finished,
        "config": asdict(run.config),
        "fingerprint": run.fingerprint,
        "clock": asdict(run.clock),
        "window": model.window,
        "origin": run.origin,
        "scales": asdict(model.scales),
        "marks": run.marks,
        "cut_marks": run.vocabulary.cut,
        "calendar": model.calendar and asdict(model.calendar),
        "codebook": model.codebook and asdict(model.codebook),
        "common_factor": run.common_factor and asdict(run.common_factor),
        "trained_until": run.trained_until,
        "side_tables": list(run.side_tables),
        "first_events": run.first_events is not None,
    }
    first_events = {FIRST_EVENTS: run.first_events.as_table()} if run.first_events else {}
    for key, table in (run.side_tables | first_events).items():
        with replacing(_copy_of(folder, key)) as scratch, pa.ipc.new_file(scratch, table.schema) as file:
            file.write_table(table)
    write_json(folder / MANIFEST, manifest)


def _copy_of(folder: Path, key: str) -> Path:
    """Where the run keeps its copy of the side table that a setting names, or its first events."""
    return folder / f"{key.removesuffix('_path')}.arrow"


def save(folder: Path, run: Trained) -> None:
    """Write a whole run, but for its checkpoints, to a folder that holds nothing else."""
    if (folder / MANIFEST).exists() and (folder / PARAMS).exists():
        stored, _ = read_manifest(folder)
        if replace(stored, params=read_params(folder, stored.model)).digest == run.digest:
            return
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise InputError(f"{folder} is not empty, and does not hold this run: choose a new or empty folder.")
    with claim(folder):
        write_manifest(folder, run, finished=True)
        write_params(folder, run.params)
        write_history(folder, run.history)


def write_params(folder: Path, params: Params) -> None:
    with replacing(folder / PARAMS) as scratch:
        np.savez(scratch, **params)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Path]:
    """Report any failure in the block as damage to this file."""
    remedy = "Restore the run from a copy, or train again into a new folder"
    if path.name in (PARAMS, HISTORY) and has_checkpoint(path.parent):
        remedy = "Run its `train` command again, which rebuilds it from the checkpoint"
    try:
        yield path
    except Exception as error:  # a damaged archive can raise nearly anything
        raise InputError(
            f"{path} is damaged ({type(error).__name__}: {str(error)[:100]}). {remedy}."
        ) from error


def read_manifest(folder: Path) -> tuple[Trained, bool]:
    """The run without its parameters and history, and whether its training finished."""
    if not (folder / MANIFEST).is_file():
        raise InputError(
            f"{folder} is not a run, as it has no {MANIFEST}: give the folder that `train` wrote."
        )
    with _reading(folder / MANIFEST) as path:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        version = int(manifest["format"])
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, newer than {FORMAT}: upgrade tpp-jax.")
    with _reading(path):
        manifest = migrations.upgraded_manifest(manifest)
        config = Config.from_dict(manifest["config"])
        vocabulary = Vocabulary(tuple(manifest["marks"]), manifest.get("cut_marks", ""))
        model_parts: dict[str, Any] = {
            "num_marks": len(vocabulary),
            "scales": Scales.from_json(manifest["scales"]),
            "window": float(manifest["window"]),
            "calendar": manifest["calendar"] and Calendar.from_json(manifest["calendar"]),
            "codebook": manifest["codebook"] and Codebook.from_json(manifest["codebook"]),
            "final_marks": vocabulary.known(config.data.final_marks),
        }
        run_parts = {
            "clock": Clock(**manifest["clock"]),
            "fingerprint": manifest["fingerprint"],
            "origin": manifest["origin"],
            "first_format": manifest["first_format"],
            "trained_until": manifest["trained_until"],
            "common_factor": manifest["common_factor"] and CommonFactor(**manifest["common_factor"]),
        }
        finished, table_keys = manifest["finished"], manifest["side_tables"]
        has_first_events = manifest["first_events"]
    side_tables = {}
    for key in table_keys:
        with _reading(_copy_of(folder, key)) as path:
            side_tables[key] = pa.ipc.open_file(path.read_bytes()).read_all()
    if has_first_events:
        with _reading(_copy_of(folder, FIRST_EVENTS)) as path:
            run_parts["first_events"] = FirstEvents.from_table(pa.ipc.open_file(path.read_bytes()).read_all())
    # This imports a user's own parts. A failure there is not damage, and has a message of its own.
    model = Model(config.model, **model_parts)
    config = replace(config, model=model.config)
    return Trained(
        config, model, {}, vocabulary, folder=folder, side_tables=side_tables, **run_parts
    ), finished


def read_run(folder: Path) -> Trained:
    run, _ = read_manifest(folder)
    return replace(run, params=read_params(folder, run.model), history=read_history(folder))


def read_params(folder: Path, model: Model) -> Params:
    if not (folder / PARAMS).exists():
        raise InputError(f"{folder} has no {PARAMS}: run its `train` command again, to finish or rebuild it.")
    shapes = model.shapes
    with _reading(folder / PARAMS) as path, path.open("rb") as file, np.load(file) as stored:
        params = migrations.stored_parameters(model, stored)
        if {name: value.shape for name, value in params.items()} != shapes:
            raise ValueError(f"its shapes do not fit {MANIFEST}")
    return jax.device_put(params)


def has_checkpoint(folder: Path) -> bool:
    return any(path.name.isdigit() for path in folder.glob("checkpoints/*"))


def has_params(folder: Path, run: Trained) -> bool:
    """Whether the results of its training can be read. Damage is an error only without a checkpoint."""
    try:
        read_params(folder, run.model), read_history(folder)
    except InputError:
        if (folder / PARAMS).exists() and not has_checkpoint(folder):
            raise
        return False
    return True


def read_history(folder: Path) -> list[dict[str, Any]]:
    with _reading(folder / HISTORY) as path:
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold a folder for writing. The system lets go of the lock if the process dies."""
    from filelock import Timeout

    if not (folder / MANIFEST).exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} exists and is not a run: choose a new or empty folder for --out.")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            has_locks = stack.enter_context(locked(folder / LOCK, blocking=False))
        except Timeout:
            raise InputError(
                f"Another process is training in {folder}: wait for it, or choose another --out."
            ) from None
        if not has_locks:
            warn(f"The file system of {folder} has no locks, so another process could train there too.")
        yield
