"""A folder that several hosts write together, with one file for each part of the users."""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from tpp_jax.errors import InputError
from tpp_jax.io.files import locked

PART_NAME = re.compile(r"part-\d{5}-of-(\d{5})\.\w+")

# Every host calls this with whether it has failed. It waits for them all, and says whether any has.
AnyFailed = Callable[[bool], bool]


def part_file(folder: Path, number: int, count: int, suffix: str) -> Path:
    return folder / f"part-{number:05}-of-{count:05}{suffix}"


def count_parts(folder: Path, suffix: str) -> int:
    """How many parts a folder holds. It must hold all of them, and nothing else but hidden files."""
    files = sorted(folder.glob("[!.]*"))
    name = PART_NAME.fullmatch(files[0].name) if files else None
    count = int(name[1]) if name else 1
    if files != [part_file(folder, number, count, suffix) for number in range(count)]:
        raise InputError(
            f"{folder} is a folder, but not one whole set of {suffix} parts: restore its missing parts, "
            "remove its other files, or give another name."
        )
    return count


@contextlib.contextmanager
def replacing_together(folder: Path, suffix: str, is_first: bool, any_failed: AnyFailed) -> Iterator[Path]:
    """Yield a scratch folder for the parts. It replaces `folder` only if the block succeeds on every host."""
    folder = folder.resolve()
    scratch, old, lock = (folder.with_name(f".{folder.name}.{end}") for end in ("partial", "old", "lock"))

    with contextlib.ExitStack() as stack:
        with _on_all_hosts(folder, any_failed):
            if folder.is_file():
                raise InputError(
                    f"{folder} is a file, but parts need a folder: remove it, or choose another."
                )
            if any(folder.glob("[!.]*")):
                count_parts(folder, suffix)  # so that nothing else is deleted with it
            if is_first:
                folder.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(lock))
                stack.callback(lock.unlink, missing_ok=True)
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                if folder.exists():
                    shutil.copymode(folder, scratch)

        with _on_all_hosts(folder, any_failed):
            if not scratch.is_dir():
                raise InputError(f"The hosts do not share {folder.parent}: write to a shared file system.")
            yield scratch

        with _on_all_hosts(folder, any_failed):
            if is_first:
                if folder.exists():
                    shutil.rmtree(old, ignore_errors=True)
                    folder.rename(old)
                scratch.rename(folder)
                shutil.rmtree(old, ignore_errors=True)


@contextlib.contextmanager
def _on_all_hosts(folder: Path, any_failed: AnyFailed) -> Iterator[None]:
    """The hosts wait for each other at the end of the block, and all fail if one has."""
    try:
        yield
    except Exception:
        any_failed(True)
        raise
    if any_failed(False):
        raise InputError(f"Another host failed, so {folder} was not written: see that host's message.")
