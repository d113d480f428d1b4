"""A study's folder: Optuna's journal, from which a later call resumes it, and its results so far."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
import yaml
from filelock import Timeout
from optuna.storages import journal

from tpp_jax.config import SETTINGS, Config
from tpp_jax.errors import InputError
from tpp_jax.io.files import locked, write_text
from tpp_jax.runs.folder import LOCK

JOURNAL = "journal.log"
BEST_CONFIG = "best.yaml"
TRIALS_TABLE = "trials.csv"


@contextlib.contextmanager
def open_study(folder: Path | None, identity: dict[str, Any]) -> Iterator[optuna.Study]:
    """The study in a folder, or a new one in memory. A stored study with another `identity` is refused."""
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        storage = _locked_journal(folder, stack) if folder else None
        study = optuna.create_study(
            storage=storage, study_name="tpp-jax", direction="maximize", load_if_exists=True
        )
        stored = study.user_attrs.get("identity", identity)
        if changed := sorted(key for key in stored | identity if stored.get(key) != identity.get(key)):
            raise InputError(f"{folder} holds another study: {changed[0]} has changed. Choose another --out.")
        study.set_user_attr("identity", identity)
        yield study


def _locked_journal(folder: Path, stack: contextlib.ExitStack) -> journal.JournalStorage:
    is_occupied = folder.is_file() or any(folder.glob("[!.]*"))
    if is_occupied and not (folder / JOURNAL).exists():
        raise InputError(f"{folder} exists and is not a study: choose a new or empty folder for --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(locked(folder / LOCK, blocking=False))
    except Timeout:
        raise InputError(f"Another process is tuning in {folder}: wait for it to end.") from None
    path = str(folder / JOURNAL)
    _drop_torn_end(Path(path))
    # No other process is here, so a lock on the journal was left by a crash. Optuna would wait for it.
    Path(f"{path}.lock").unlink(missing_ok=True)
    return journal.JournalStorage(journal.JournalFileBackend(path, journal.JournalFileOpenLock(path)))


def _drop_torn_end(path: Path) -> None:
    """Remove the record that a crash cut short. Optuna would append to it, and then fail to read it."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    is_whole = list(map(_is_whole_record, lines))
    if all(is_whole):
        return
    first_torn = is_whole.index(False)
    if any(is_whole[first_torn:]):
        raise InputError(
            f"{path} is damaged in line {first_torn + 1}: delete that line and all after it, which loses the "
            "trials since, or choose another --out."
        )
    os.truncate(path, sum(map(len, lines[:first_torn])))


def _is_whole_record(line: bytes) -> bool:
    try:
        record = json.loads(line)
    except ValueError:
        return False
    return line.endswith(b"\n") and isinstance(record, dict) and "op_code" in record


def write_results(folder: Path, best: Config, trials: pd.DataFrame) -> None:
    sections: dict[str, dict[str, Any]] = {}
    for key, value in changed_settings(best).items():
        section, _, name = key.partition(".")
        sections.setdefault(section, {})[name] = value
    write_text(folder / BEST_CONFIG, yaml.safe_dump(sections, sort_keys=False, allow_unicode=True))
    write_text(folder / TRIALS_TABLE, trials.to_csv(index=False))


def changed_settings(config: Config) -> dict[str, Any]:
    """The settings that are not at their defaults, by `section.key`, as JSON would give them back."""
    changed = {key: value for key, value in config.as_settings().items() if value != SETTINGS[key].default}
    return json.loads(json.dumps(changed))
