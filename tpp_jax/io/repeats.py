"""Rows that are in a log twice: by `data.event_id`, or whole, because exports overlap.

Equal rows alone prove nothing, since a shop may ring up one product twice. So without an id, a row is left
out only where a whole stretch of time is repeated.
"""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.labels import folded
from tpp_jax.events.report import Report
from tpp_jax.events.segments import rank_in_run, run_starts
from tpp_jax.io.formats.base import Source, register_view
from tpp_jax.io.ids import clean_ids, missing_sql
from tpp_jax.io.staging import Staging

_RECORDS = "order|invoice|transaction|receipt"
_THINGS = f"{_RECORDS}|event|row|record|line|lineitem|orderline|txn|payment|booking|message|insert|request"
_ID_NAME = rf"\$?(({_THINGS})?(id|uuid|guid)|({_THINGS})(no\.?|nr|number|key|#)|{_RECORDS})"  # When folded
_MOST_ID_COLUMNS = 3


def drop_repeated_ids(staging: Staging, name: str, compared: list[str], report: Report) -> None:
    """Of the staged rows with one `event_id`, keep the first. The others should equal it in `compared`."""
    clean_ids(staging, "event_id", name)
    is_missing = f"time IS NOT NULL AND {missing_sql(staging, 'event_id')}"
    if without_id := staging.execute(f"UPDATE rows SET event_id = NULL WHERE {is_missing}").fetchone()[0]:
        report.notes.append(f"{without_id:,} rows have no id in column {name!r}, so each of them counts.")
    content = f"hash({', '.join(compared)})"
    staging.execute(f"""
        CREATE TABLE copies AS
        WITH originals AS (
            SELECT event_id, min(rowid) AS original, arg_min({content}, rowid) AS content FROM rows
            WHERE time IS NOT NULL AND event_id IS NOT NULL GROUP BY event_id HAVING count(*) > 1)
        SELECT rows.rowid AS row, event_id, {content} <> content AS differs
        FROM rows JOIN originals USING (event_id) WHERE time IS NOT NULL AND rows.rowid > original""")
    query = "SELECT count(*), min(row), arg_min(event_id, row) FROM copies WHERE differs"
    count, row, event_id = staging.execute(query).fetchone()
    if count:
        report.doubts.append(
            f"{count:,} rows were left out that have the id of an earlier row, but differ from it; one is "
            f"{staging.name_row(row)}, with {event_id!r}. If {name!r} does not identify a single row, change "
            "data.event_id."
        )
    report.drop("duplicate rows, by data.event_id", staging.leave_out("rowid IN (SELECT row FROM copies)"))


def id_columns(source: Source, used: set[str | None]) -> list[str]:
    """The unused columns whose names suggest that they identify a row."""
    names = [name for name in source.columns if name not in used and re.fullmatch(_ID_NAME, folded(name))]
    return names[:_MOST_ID_COLUMNS]


class _Rows(NamedTuple):
    """The events of one split, in the order of the files."""

    row: Int[np.ndarray, " rows"]  # The `rowid` in the staging table
    user: Int[np.ndarray, " rows"]
    stamp: Float[np.ndarray, " rows"]
    original: Int[np.ndarray, " rows"]  # The position of the first row that equals this one

    @property
    def is_repeat(self) -> Bool[np.ndarray, " rows"]:
        return self.original != np.arange(len(self.row))


def drop_overlaps(
    staging: Staging, export_starts: list[int], id_names: list[str], config: DataConfig, report: Report
) -> None:
    """Delete from the table `events` the rows that overlapping exports repeat, and report on other repeats.

    Args:
        export_starts: The `rowid` of each file's first row and of each repeated header.
        id_names: The columns that may identify a row. `events` has their hashes as id0, id1, ...
    """
    import pyarrow as pa

    repeated = _repeated_hashes(staging)
    if not len(repeated):
        return
    for split in sorted({source.file.split for source in staging.sources}):
        rows = _rows_of_split(staging, split, repeated)
        starts = np.union1d(np.searchsorted(rows.row, export_starts), _replay_starts(rows))
        has_several_exports = (starts > 0).any()
        # Rows that say neither who nor how much may be those of several people who keep one timetable.
        may_overlap = has_several_exports and (config.user or config.amount)
        is_copy = _copies(rows, starts) if may_overlap else np.zeros(len(rows.row), bool)
        if is_copy.any():
            view = register_view(staging.connection, pa.table({"row": rows.row[is_copy]}))
            staging.execute(f"DELETE FROM events WHERE row IN (SELECT row FROM {view})")
            report.drop("duplicate rows of overlapping exports", is_copy.sum())
            report.doubts.append(
                f"{_describe(staging, rows, is_copy)} They were left out, since exports seem to overlap. If "
                "they are events of their own, add a column that numbers the rows."
            )
        if (is_kept_repeat := rows.is_repeat & ~is_copy).any():
            _report_repeats(staging, _describe(staging, rows, is_kept_repeat), id_names, config, report)


def _repeated_hashes(staging: Staging) -> UInt64[np.ndarray, " repeated"]:
    hashes = np.sort(staging.execute("SELECT content FROM events").fetchnumpy()["content"])
    return hashes[~run_starts(hashes)]


def _rows_of_split(staging: Staging, split: int, repeated: UInt64[np.ndarray, " repeated"]) -> _Rows:
    import pyarrow as pa
    import pyarrow.compute as pc

    query = f'SELECT row, "user", stamp, content FROM events WHERE file = {split} ORDER BY row'
    columns = staging.execute(query).fetchnumpy()
    # Most rows equal no other row. Leaving them out of the sort saves much memory on a large log.
    with_twin = np.flatnonzero(pc.is_in(columns["content"], pa.array(repeated)))
    _, first, kind = np.unique(columns["content"][with_twin], return_index=True, return_inverse=True)
    original = np.arange(len(columns["row"]))
    original[with_twin] = with_twin[first[kind]]
    return _Rows(columns["row"], columns["user"], columns["stamp"], original)


def _replay_starts(rows: _Rows) -> Int[np.ndarray, " starts"]:
    """Where a file starts to repeat earlier rows in their order, as it does if exports were joined."""
    repeats = np.flatnonzero(rows.is_repeat)
    original, stamp, user = rows.original[repeats], rows.stamp[repeats], rows.user[repeats]
    # Repeats that are next to each other in the file form a run, along which this difference is constant.
    opens_run = run_starts(repeats - np.arange(len(repeats)))
    run = np.cumsum(opens_run) - 1
    rank_among_originals = original - np.searchsorted(repeats, original)
    step = np.diff(rank_among_originals, prepend=0)  # From one original to the next
    follows = ~opens_run & ((step == 0) | (step == 1))
    to_other_time = np.bincount(run, follows & run_starts(stamp))
    to_other_event = np.bincount(run, follows & run_starts(stamp, user))
    # One user's lines at one time may repeat in order, and so may a few users' rows of one day.
    is_long = ((to_other_event >= 2) & (to_other_time >= 1)) | (to_other_event >= 10)
    is_replay = is_long & (2 * np.bincount(run, follows) >= np.bincount(run))
    # The run may open with a true repeat from the earlier export, so the start is its earliest original.
    replayed = np.flatnonzero(is_replay[run])
    replayed = replayed[np.lexsort((original[replayed], run[replayed]))]
    return repeats[replayed[run_starts(run[replayed])]]


def _copies(rows: _Rows, starts: Int[np.ndarray, " exports"]) -> Bool[np.ndarray, " rows"]:
    """The rows that an export repeats of earlier ones, if the two agree on the time that both cover.

    A row then counts as often as in the export that has it most often, so true repeats stay.
    """
    is_copy = np.zeros(len(rows.row), bool)
    times_kept = np.zeros(len(rows.row), int)  # For each original
    distinct_stamps = np.sort(rows.stamp[~rows.is_repeat])
    earliest, latest = np.inf, -np.inf  # Of the exports so far
    for start, stop in pairwise(np.union1d(starts, [0, len(rows.row)])):
        order = start + np.argsort(rows.original[start:stop], kind="stable")
        originals, counts = np.unique(rows.original[order], return_counts=True)
        stamps = rows.stamp[originals]
        low, high = max(earliest, stamps.min()), min(latest, stamps.max())

        # Count the distinct rows of the shared time: in both, in this export, and in the others.
        in_both = np.count_nonzero(counts == times_kept[originals])
        is_shared = (low <= stamps) & (stamps <= high)
        only_here = np.count_nonzero(is_shared & (times_kept[originals] == 0))
        in_any = np.searchsorted(distinct_stamps, high, "right") - np.searchsorted(distinct_stamps, low)
        # Either may hold more than the other: this one has late rows, or the earlier one ended in mid-day.
        if in_both and 2 * in_both > min(np.count_nonzero(is_shared), in_any - only_here):
            occurrence = rank_in_run(run_starts(rows.original[order]))
            is_copy[order] = occurrence < times_kept[rows.original[order]]
            times_kept[originals] = np.maximum(times_kept[originals], counts)
        else:
            times_kept[originals] += counts
        earliest, latest = min(earliest, stamps.min()), max(latest, stamps.max())
    return is_copy


def _describe(staging: Staging, rows: _Rows, chosen: Bool[np.ndarray, " rows"]) -> str:
    return (
        f"{chosen.sum():,} rows duplicate an earlier row in every column; one is "
        f"{staging.name_row(int(rows.row[chosen.argmax()]))}."
    )


def _report_repeats(
    staging: Staging, finding: str, id_names: list[str], config: DataConfig, report: Report
) -> None:
    """Repeats that no overlap explains count. They are suspect if a column identifies all the other rows."""
    for n, name in enumerate(id_names):
        query = f"SELECT count(DISTINCT id{n}) = count(DISTINCT content) FROM events"
        if not staging.execute(query).fetchone()[0]:
            continue
        finding += (
            f" They repeat its {name!r} too, which no other rows share. To count each once, set "
            f"data.event_id to {name!r}. If they are events of their own, add a column that numbers "
            "the rows."
        )
        if not config.baskets:
            raise InputError(finding)
        report.doubts.append(finding)  # An order may well consist of one product, twice.
        return
    report.notes.append(f"{finding} Each counts. If they are copies, remove them or set data.event_id.")
