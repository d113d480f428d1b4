"""Opening paths, globs and data frames as sources of rows in a DuckDB database."""

import glob
import os
import pkgutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.io.formats import DEFAULT_FORMAT, FORMATS
from tpp_jax.io.formats.base import COMPRESSIONS, Connection, InputFile, Source
from tpp_jax.io.formats.frames import open_frame
from tpp_jax.io.interrupts import interruptible

_ARCHIVES = (".zip", ".xz", ".tar", ".7z")  # These are refused, rather than taken for text.


@contextmanager
def database() -> Iterator[Connection]:
    """A private DuckDB that downloads nothing, keeps time in UTC and spills to a temporary folder."""
    import duckdb

    with interruptible(), tempfile.TemporaryDirectory(prefix="tpp-jax-") as spill:
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": spill}
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
            connection.execute("SET enable_progress_bar = false")
            # Look at every value of a pandas column of objects. A sample could miss one of another type.
            connection.execute(f"SET GLOBAL pandas_analyze_sample = {1 << 40}")
            yield connection


def find_files(pattern: str) -> list[str]:
    """The file at a path, or the files that match a glob, in the order of their names."""
    path = os.path.expanduser(pattern)
    if os.path.isdir(path):
        example = os.path.join(pattern, "*.csv")
        raise InputError(f"{pattern} is a folder: name a file in it, or a glob such as {example}.")
    matches = [path] if os.path.isfile(path) else sorted(glob.glob(path, recursive=True))
    files = list(filter(os.path.isfile, matches))
    if not files:
        raise InputError(f"{pattern}: no such file. Check the path.")
    return files


def open_sources(
    connection: Connection, given: Any, config: DataConfig, frame_name: str, split: int = 0
) -> list[Source]:
    """Open each file of a path or glob, or a data frame, which messages then call `frame_name`."""
    if isinstance(given, str):
        return [_open_file(InputFile(path, split, config, connection)) for path in find_files(given)]
    return [open_frame(InputFile(frame_name, split, config, connection), given)]


def _open_file(file: InputFile) -> Source:
    if not os.access(file.path, os.R_OK):
        raise InputError(f"{file.path} cannot be read: check its permissions.")
    if not os.path.getsize(file.path):
        raise InputError(f"{file.path} is empty: give a file with events in it.")
    stem, suffix = os.path.splitext(file.path.lower())
    if suffix in COMPRESSIONS:
        suffix = os.path.splitext(stem)[1]
    if suffix in _ARCHIVES and suffix not in FORMATS:
        raise InputError(f"{file.path}: {suffix} files are not read. Save it as CSV, which may be gzipped.")
    open_format = pkgutil.resolve_name(FORMATS.get(suffix, DEFAULT_FORMAT))
    return open_format(file)
