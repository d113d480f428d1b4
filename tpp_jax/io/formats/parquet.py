"""Parquet files, which may be the parts of a set that is partitioned by folders named `key=value`."""

from pathlib import Path
from urllib.parse import unquote

from tpp_jax.events.labels import folded
from tpp_jax.io.formats.base import InputFile, Source, scan_source

# DuckDB's own partitioning is off, because it lets a folder's name override the file's own column.
_SCAN = "read_parquet($path, hive_partitioning = false)"
_NULL_FOLDERS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # How a folder's name spells a missing value


def open_parquet(file: InputFile) -> Source:
    """A folder named `key=value` gives the column `key` to a file that lacks it."""
    source = scan_source(file, _SCAN, path=file.duckdb_path)
    own_columns = set(map(folded, source.columns))
    folders = Path(file.path).absolute().parent.parts
    partitions = dict(unquote(folder).split("=", 1) for folder in folders if "=" in folder)
    for n, (key, value) in enumerate(partitions.items()):
        if folded(key) not in own_columns:
            source.scan = f"(SELECT *, $folder_{n}::VARCHAR FROM {source.scan})"
            source.parameters[f"folder_{n}"] = None if value in _NULL_FOLDERS else value
            source.columns.append(key)
            source.folder_columns.append(key)
    return source
