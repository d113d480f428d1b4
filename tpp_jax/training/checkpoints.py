"""Orbax checkpoints of the latest training state and the best parameters."""

import contextlib
import hashlib
import logging
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from orbax.checkpoint import v1 as ocp

from tpp_jax.errors import InputError
from tpp_jax.io.files import user_cache
from tpp_jax.training.step import TrainState

FORMAT = 3  # that of the run folder; earlier checkpoints do not state theirs
SPARE_BYTES = 2**18  # of room for Orbax's own files

Vector = Float[np.ndarray, " parameters"]


@dataclass
class Position:
    """How far training has come."""

    history: list[dict[str, Any]] = field(default_factory=list)  # a record for each finished epoch
    steps: int = 0  # done in the current epoch
    best_epoch: int = 0  # 0 until an epoch has a finite validation score
    layout: list[int] | None = None  # the settings by which the epoch is cut into steps


class Checkpoints:
    """The latest state and the best parameters go into one checkpoint, so they always agree.

    Args:
        folder: It keeps only the newest checkpoint, which Orbax commits by a rename.
        upgrade: Brings the arrays of an earlier format up to date.
    """

    def __init__(self, folder: Path, upgrade: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        self.upgrade = upgrade
        self.folder = folder.resolve()
        self.folder.mkdir(exist_ok=True, parents=True)
        with self._reading():
            self._orbax = ocp.training.Checkpointer(
                _without_brackets(self.folder),
                preservation_policy=ocp.training.preservation_policies.LatestN(1),
                cleanup_tmp_directories=True,
            )

    def save(self, state: TrainState, best: Vector, position: Position) -> None:
        latest = self._orbax.latest
        number = 0 if latest is None else latest.step + 1
        content = {"latest": _named(jax.device_get(state)), "best": best}
        facts = {"format": FORMAT, "position": asdict(position), "checksum": _checksum(content)}
        try:
            # TensorStore's threads print tracebacks when a write fails, so the room is tried first.
            with tempfile.TemporaryFile(dir=self.folder) as trial:
                trial.write(bytes(sum(leaf.nbytes for leaf in jax.tree.leaves(content)) + SPARE_BYTES))
            with _without_logs():
                self._orbax.save(number, content, force=True, custom_metadata=facts)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            raise OSError(
                f"A checkpoint could not be written to {self.folder} ({_first_line(error)}). The last one is "
                "whole: free some space, and run the same command again."
            ) from error

    def restore(self, like: TrainState) -> tuple[TrainState, Vector, Position] | None:
        """The latest checkpoint, on the host, so that it suits any number of devices. Shapes may differ."""
        if self._orbax.latest is None:
            return None
        with self._reading():
            content: Any = self._orbax.load(None)
            facts: Any = self._orbax.metadata().custom_metadata
            if facts["checksum"] != _checksum(content):
                raise ValueError("its checksum does not match")
            if "format" not in facts:
                content = self.upgrade(content)
            position = Position(**facts["position"])
            leaves = [content["latest"][name] for name in _named(like)]
        return jax.tree.unflatten(jax.tree.structure(like), leaves), content["best"], position

    def close(self) -> None:
        # Saves are waited for, so this can only repeat a failure that has been reported.
        with _without_logs(), contextlib.suppress(OSError, ValueError):
            self._orbax.close()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with _without_logs():
                yield
        except Exception as error:  # Orbax has no one type for damage
            raise InputError(
                f"The checkpoint in {self.folder} is damaged ({_first_line(error)}). Restore it from a copy, "
                "or delete that folder to train from the start."
            ) from error


def _without_brackets(folder: Path) -> Path:
    """Orbax takes its folder's name for a glob, so one with `[` is reached through a link."""
    if "[" not in str(folder):
        return folder
    link = user_cache() / "links" / hashlib.sha256(bytes(folder)).hexdigest()[:32]
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder)
    return link


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """Orbax logs pages of traceback for each error that it then raises."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _checksum(content: Any) -> int:
    return zlib.crc32(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(content)))


def _named(state: TrainState) -> dict[str, np.ndarray]:
    paths = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="_"): np.asarray(leaf) for path, leaf in paths}


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:120]
