"""Writing files so that a crash leaves either the old one or the new one, and locking and trimming caches."""

import contextlib
import errno
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tpp_jax.errors import InputError

HISTORY = "history.jsonl"  # The file of a run's training metrics
SCRATCH = ".partial-"  # Begins the name of the folder in which a file is still being written


def user_cache() -> Path:
    """Our folder in the user's cache. Raises `OSError` if they have no home folder to hold that."""
    # The XDG standard says to ignore a relative path, which would move with the working folder.
    for folder in (os.environ.get("XDG_CACHE_HOME", ""), "~/.cache"):
        if os.path.isabs(expanded := os.path.expanduser(folder)):
            return Path(expanded, "tpp-jax")
    raise OSError("There is no home folder to keep a cache in: set XDG_CACHE_HOME.")


def with_home(given: str | os.PathLike[str]) -> Path:
    """A path in which a first `~` or `~name` is replaced by that home folder."""
    try:
        return Path(given).expanduser()
    except RuntimeError:
        raise InputError(
            f"{given} begins with a home folder that does not exist: give the full path."
        ) from None


def local_path(given: str | os.PathLike[str]) -> Path:
    """A path to write to. A URL is refused, since `Path` would take gs://bucket for a folder called `gs:`."""
    if scheme := re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:(?=/)", os.fspath(given)):
        raise InputError(
            f"{given} is not on this machine's file system, and {scheme[0]}// cannot be written to: give a "
            "local folder and copy it afterwards, or mount the storage."
        )
    return with_home(given)


def evict(entries: Iterable[Path], most_bytes: int) -> None:
    """Remove a cache's least recently used files or folders until the rest fit. The newest always stays."""
    usage = []
    for entry in entries:
        with contextlib.suppress(OSError, ValueError):  # Another process may be writing or removing it.
            stats = [file.stat() for file in (entry.iterdir() if entry.is_dir() else [entry])]
            last_used = max(max(stat.st_atime, stat.st_mtime) for stat in stats)
            usage.append((last_used, sum(stat.st_size for stat in stats), entry))
    total = sum(size for _, size, _ in usage)
    for _, size, entry in sorted(usage)[:-1]:
        if total <= most_bytes:
            break
        total -= size
        _remove(entry)


def _remove(path: Path) -> None:
    """Remove a file or a folder, if that is possible."""
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


@contextlib.contextmanager
def locked(path: Path, *, blocking: bool = True) -> Iterator[bool]:
    """Hold a lock on `path`. On a file system without locks, go on without one and yield False."""
    from filelock import FileLock

    with contextlib.ExitStack() as stack:
        held = None
        try:
            held = stack.enter_context(FileLock(path).acquire(blocking=blocking))
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
        yield held is not None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to, which replaces `path` in one step if the block succeeds.

    Other writers of the file wait until the block ends, so the block may check what it is about to replace.
    The file keeps its permissions, and a symbolic link stays a link to it.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is a folder or a device, so it cannot be replaced: give a file's name.")
    folder = target.with_name(f"{SCRATCH}{os.getpid()}-{target.name}")
    try:
        with _as_only_writer(target), contextlib.ExitStack() as cleanup:
            _remove_abandoned(target)
            cleanup.callback(_remove, folder)
            folder.mkdir(mode=0o700)  # Nobody else can read the content before it has its permissions.
            scratch = folder / path.name
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            if target.exists():
                _copy_permissions(target, scratch)
            scratch.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        remedy = "free some space" if error.errno == errno.ENOSPC else "check its folder"
        raise OSError(f"{path} could not be written ({os.strerror(error.errno)}): {remedy}.") from error


@contextlib.contextmanager
def _as_only_writer(target: Path, *, blocking: bool = True) -> Iterator[bool]:
    """Hold the lock that every writer of a file takes, and leave no lock file behind."""
    lock = target.with_name(f".{target.name}.lock")
    with locked(lock, blocking=blocking) as has_lock:
        try:
            yield has_lock
        finally:
            # This is safe while the lock is held: filelock tries again if the file that it locked has gone.
            _remove(lock)


def _remove_abandoned(own_target: Path) -> None:
    """Remove what killed writers left in the folder. A writer that is alive holds its file's lock."""
    for scratch in own_target.parent.glob(f"{SCRATCH}[0-9]*-?*"):
        target = scratch.with_name(scratch.name.removeprefix(SCRATCH).partition("-")[2])
        if target == own_target:
            _remove(scratch)
        else:
            with contextlib.suppress(OSError), _as_only_writer(target, blocking=False) as has_lock:
                if has_lock:
                    _remove(scratch)


def _copy_permissions(old: Path, new: Path) -> None:
    """The mode and the access lists; and the group and the owner, as far as this process may set them."""
    if os.name == "posix":
        status = old.stat()
        with contextlib.suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    with contextlib.suppress(PermissionError):  # Some mounted file systems fix the modes of all files.
        shutil.copystat(old, new)
        os.utime(new)  # `copystat` also copied the old file's times.


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


def write_history(folder: Path, history: list[dict[str, Any]]) -> None:
    write_text(folder / HISTORY, "".join(json.dumps(record) + "\n" for record in history))
