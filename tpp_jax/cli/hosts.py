"""Which parts of the users this host works on, and the folder into which the hosts write them."""

import contextlib
from pathlib import Path

import jax

from tpp_jax.hardware.devices import is_first_host, on_any_host
from tpp_jax.io.files import with_home
from tpp_jax.io.part_folders import count_parts, part_file, replacing_together
from tpp_jax.runs.parts import Part

STATES = ".states"  # the suffix of a part of saved states


def _is_folder_of_states(source: str | None) -> bool:
    return source is not None and any(with_home(source).glob(f"part-*{STATES}"))


def part_count(*sources: str | None) -> int:
    """A folder of states keeps the parts with which it began. Otherwise each host has one."""
    for source in sources:
        if source is not None and _is_folder_of_states(source):
            return count_parts(with_home(source), STATES)
    return jax.process_count()


def own_parts(count: int) -> list[Part]:
    return [Part(number, count) for number in range(jax.process_index(), count, jax.process_count())]


def source_of(part: Part, source: str | None) -> str | None:
    """The part's own file if the source is a folder of states, and otherwise the source itself."""
    if source is None or not _is_folder_of_states(source):
        return source
    return str(file_of(part, with_home(source), STATES))


def file_of(part: Part, folder: Path, suffix: str) -> Path:
    return part_file(folder, part.number, part.count, suffix)


def shared_folder(out: Path, suffix: str) -> contextlib.AbstractContextManager[Path]:
    """Every host enters it, writes its own parts, and leaves it."""
    return replacing_together(out, suffix, is_first_host(), lambda failed: on_any_host(failed)[0])
