"""The files of a run. docs/runs.md describes the format."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tpp_jax.config import Config
from tpp_jax.data.clock import Clock
from tpp_jax.data.files import HISTORY, SCRATCH, replacing, write_json
from tpp_jax.data.vocabulary import Vocabulary
from tpp_jax.errors import InputError
from tpp_jax.inference.trained import FORMAT, Trained
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.model import Model, Params
from tpp_jax.models.scales import Scales

MANIFEST, PARAMS, LOCK = "run.json", "params.npz", ".lock"

# Settings that cannot change what training makes of the same data.
INCIDENTAL = {
    "data": {"path", "validation_path", "test_path", "cache", "use_cache"},
    "train": {"checkpoint_seconds", "tensorboard", "progress"},
}

# The settings that format 1 lacks, with the values that its runs behave by.
SINCE_FORMAT_2: dict[str, dict[str, Any]] = {
    "data": {"timezone": "UTC", "entry": "window"},
    "model": {"calendar": True},
}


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
        "calendar": run.model.calendar and asdict(run.model.calendar),
        "marks": run.marks,
    }
    if run.format == 1:  # a resumed run stays readable by the release that began it
        for section, added in SINCE_FORMAT_2.items():
            manifest["config"][section] = {
                k: v for k, v in manifest["config"][section].items() if k not in added
            }
        del manifest["calendar"], manifest["clock"]["timezone"]
        for name in ("events", "gamma_shape", "step_factors"):
            del manifest["scales"][name]
    write_json(folder / MANIFEST, manifest)


def write_params(folder: Path, params: Params) -> None:
    with replacing(folder / PARAMS) as scratch:
        np.savez(scratch, **params)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except Exception as error:  # a damaged archive can raise nearly anything
        raise InputError(
            f"{path} is damaged ({type(error).__name__}: {str(error)[:100]}). Restore the run from a copy, "
            "or train again into a new folder."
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
        if version == 1:
            settings |= {section: added | settings[section] for section, added in SINCE_FORMAT_2.items()}
        config, vocabulary = Config.from_dict(settings), Vocabulary(tuple(manifest["marks"]))
        calendar = Calendar(**_hashable(manifest["calendar"])) if manifest.get("calendar") else None
        scales, window = Scales(**_hashable(manifest["scales"])), float(manifest["window"])
        model = Model(config.model, len(vocabulary), scales, window, calendar)
        clock, origin = Clock(**manifest["clock"]), manifest.get("origin")
        run = Trained(
            config, model, {}, vocabulary, clock, manifest["fingerprint"], [], folder, origin, version
        )
        return run, manifest["finished"]


def _hashable(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def read_params(folder: Path, model: Model) -> Params:
    if not (folder / PARAMS).exists():
        raise InputError(f"{folder} has no {PARAMS}: run its `train` command again, to finish or rebuild it.")
    shapes = model.shapes
    with _reading(folder / PARAMS) as path, path.open("rb") as file, np.load(file) as stored:
        params = {name: stored[name] for name in shapes}
        if {name: value.shape for name, value in params.items()} != shapes:
            raise ValueError(f"its shapes do not fit {MANIFEST}")
    return jax.device_put(params)


def read_history(folder: Path) -> list[dict[str, Any]]:
    with _reading(folder / HISTORY) as path:
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def as_it_was_meant(config: Config, stored: Trained, flat_log: bool) -> Config:
    """Fill in what a command leaves open. The command that made a run of format 1 must still resume it."""
    config = replace(
        config, train=replace(config.train, shards=config.train.shards or stored.config.train.shards)
    )
    if stored.format > 1:
        return replace(config, model=config.model.resolved(flat_log))
    # Such a run has no calendar, so a zone that changed its times would show in the fingerprint.
    entry = "window" if config.data.entry == "first_event" else config.data.entry
    return replace(
        config, data=replace(config.data, timezone="UTC", entry=entry), model=config.model.resolved()
    )


def refuse_other_run(folder: Path, stored: Trained, config: Config, fingerprint: str) -> None:
    old, new = asdict(stored.config), asdict(config)
    changes = [
        f"{section}.{key} was {old[section][key]!r} and is now {value!r}"
        for section in ("data", "model", "train")
        for key, value in new[section].items()
        if value != old[section][key] and key not in INCIDENTAL.get(section, ())
    ]
    if changes or fingerprint != stored.fingerprint:
        cause = "; ".join(changes[:3]) or "it was trained on other data"
        raise InputError(f"{folder} holds another run: {cause}. Choose another --out, or delete that folder.")


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold a folder for writing. The system lets go of the lock if the process dies."""
    from filelock import FileLock, Timeout

    if not (folder / MANIFEST).exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} exists and is not a run: choose a new or empty folder for --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is training in {folder}: wait for it, or choose another --out."
        ) from None
    with lock:
        for name in (MANIFEST, PARAMS, HISTORY):
            for left_by_a_crash in folder.glob(f"{SCRATCH}*-{name}"):
                left_by_a_crash.unlink()
        yield
