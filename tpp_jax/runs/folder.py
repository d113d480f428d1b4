"""The files of a run. docs/runs.md describes the format."""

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
from tpp_jax.events.codebook import Codebook, hashable
from tpp_jax.events.config import SIDE_TABLES
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.inference.shocks import Shocks
from tpp_jax.inference.trained import FORMAT, Trained
from tpp_jax.io.files import HISTORY, SCRATCH, locked, replacing, write_history, write_json
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.model import Model, Params, resolved
from tpp_jax.models.scales import Scales

MANIFEST, PARAMS, LOCK = "run.json", "params.npz", ".lock"

# Settings that cannot change what training makes of the same data.
INCIDENTAL = {
    "data": {
        "path",
        "validation_path",
        "test_path",
        "users_path",
        "calendar_path",
        "aware_times",
        "cache",
        "use_cache",
    },
    "train": {"checkpoint_seconds", "tensorboard", "progress"},
}

# The settings that format 1 lacks, with the values that its runs behave by.
SINCE_FORMAT_2: dict[str, dict[str, Any]] = {
    "data": {"timezone": "UTC", "entry": "window", "aware_times": None, "baskets": False, "amount": None}
    | dict.fromkeys((*SIDE_TABLES, "time_of_day", "sheet", "tick_zone"))
    | dict.fromkeys(("features", "user_features", "final_marks"), ()),
    "model": {"calendar": True, "common_marks": 1024, "heads": 2, "context": 64, "options": {}},
    "train": {"init_from": None},
    "eval": {"horizon_events": 20, "horizon_paths": 5},
}
_UNCHECKED = ("model", "train", "eval")
# Raising one of these lets a training go on.
RAISABLE = ("train.epochs", "train.patience")
# These may change in an unfinished run, which may have run out of memory.
SIZES_OF_A_STEP = ("train.batch_size", "train.max_length", "train.shards")


def write_manifest(folder: Path, run: Trained, finished: bool) -> None:
    manifest: dict[str, Any] = {
        "format": run.format,
        "finished": finished,
        "config": asdict(run.config),
        "fingerprint": run.fingerprint,
        "clock": asdict(run.clock),
        "window": run.model.window,
        "origin": run.origin,
        "scales": asdict(run.model.scales),
        "marks": run.marks,
    }
    parts = {"calendar": run.model.calendar, "codebook": run.model.codebook, "shocks": run.shocks}
    if run.format == 1:  # a resumed run stays readable by the release that began it
        for section, added in SINCE_FORMAT_2.items():
            manifest["config"][section] = {
                k: v for k, v in manifest["config"][section].items() if k not in added
            }
        del manifest["clock"]["timezone"], manifest["clock"]["aware"], manifest["clock"]["tick_zone"]
        for name in ("events", "gamma_shape", "step_factors", "leaving"):
            del manifest["scales"][name]
    else:
        manifest |= {name: part and asdict(part) for name, part in parts.items()}
        manifest |= {"trained_until": run.trained_until, "side_tables": list(run.side_tables)}
    for key, table in run.side_tables.items():
        with replacing(_copy_of(folder, key)) as scratch, pa.ipc.new_file(scratch, table.schema) as file:
            file.write_table(table)
    write_json(folder / MANIFEST, manifest)


def _copy_of(folder: Path, key: str) -> Path:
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
        settings = manifest["config"]
        settings["data"].pop("legacy_reading", None)
        if version == 1:
            settings |= {section: added | settings[section] for section, added in SINCE_FORMAT_2.items()}
            settings |= {section: _as_they_acted(section, settings[section]) for section in _UNCHECKED}
        config, vocabulary = Config.from_dict(settings), Vocabulary(tuple(manifest["marks"]))
        calendar = Calendar.from_json(manifest["calendar"]) if manifest.get("calendar") else None
        codebook = Codebook.from_json(manifest["codebook"]) if manifest.get("codebook") else None
        scales, window = Scales(**hashable(manifest["scales"])), float(manifest["window"])
        final_marks = vocabulary.known(config.data.final_marks)
        run = Trained(
            config,
            Model(config.model, len(vocabulary), scales, window, calendar, codebook, final_marks),
            {},
            vocabulary,
            Clock(**manifest["clock"]),
            manifest["fingerprint"],
            folder=folder,
            origin=manifest.get("origin"),
            format=version,
            trained_until=manifest.get("trained_until"),
            shocks=Shocks(**manifest["shocks"]) if manifest.get("shocks") else None,
        )
        finished, tables = manifest["finished"], manifest.get("side_tables", ())
    for key in tables:
        with _reading(_copy_of(folder, key)) as path:
            run.side_tables[key] = pa.ipc.open_file(path.read_bytes()).read_all()
    return run, finished


def _as_they_acted(section: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 took any value for a switch, and a truth value for a number."""
    defaults = vars(getattr(Config(), section))
    return {
        key: bool(value)
        if isinstance(defaults.get(key), bool)
        else +value
        if isinstance(value, bool)
        else value
        for key, value in settings.items()
    }


def read_params(folder: Path, model: Model) -> Params:
    if not (folder / PARAMS).exists():
        raise InputError(f"{folder} has no {PARAMS}: run its `train` command again, to finish or rebuild it.")
    shapes = model.shapes
    with _reading(folder / PARAMS) as path, path.open("rb") as file, np.load(file) as stored:
        params = {name: stored[name] for name in shapes}
        if {name: value.shape for name, value in params.items()} != shapes:
            raise ValueError(f"its shapes do not fit {MANIFEST}")
    return jax.device_put(params)


def has_checkpoint(folder: Path) -> bool:
    return any(path.name.isdigit() for path in folder.glob("checkpoints/*"))


def has_params(folder: Path, run: Trained) -> bool:
    """Whether the results of its training can be read. Damage is an error only if nothing can mend it."""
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


def as_it_was_meant(config: Config, stored: Trained, flat_log: bool) -> Config:
    """Fill in what a command leaves open. The command that made a run of format 1 must still resume it."""
    config = replace(
        config, train=replace(config.train, shards=config.train.shards or stored.config.train.shards)
    )
    if stored.format > 1:
        return replace(config, model=resolved(config.model, flat_log))
    # Such a run has no calendar, so a zone that changed its times would show in the fingerprint.
    entry = "window" if config.data.entry == "first_event" else config.data.entry
    data = replace(config.data, timezone="UTC", entry=entry, tick_zone=None)
    return replace(config, data=data, model=resolved(config.model))


def refuse_other_run(folder: Path, stored: Trained, config: Config, fingerprint: str, finished: bool) -> None:
    old, new = asdict(stored.config), asdict(config)
    changes = [
        f"{section}.{key} was {old[section][key]!r} and is now {value!r}"
        for section in ("data", "model", "train")
        for key, value in new[section].items()
        if value != old[section][key]
        and key not in INCIDENTAL.get(section, ())
        and not (f"{section}.{key}" in RAISABLE and value > old[section][key])
        and (finished or f"{section}.{key}" not in SIZES_OF_A_STEP)
    ]
    if changes or fingerprint != stored.fingerprint:
        cause = "; ".join(changes[:3]) or "it was trained on other data"
        raise InputError(f"{folder} holds another run: {cause}. Choose another --out, or delete that folder.")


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
        for name in (MANIFEST, PARAMS, HISTORY):
            for left_by_a_crash in folder.glob(f"{SCRATCH}*-{name}"):
                left_by_a_crash.unlink()
        yield
