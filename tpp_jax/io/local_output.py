"""Showing a table's dates on the clocks by which they were read.

Arrow and pandas turn an instant into a local time by the system's rules for zones, which may be out of date.
A midnight would then show as 23:00 on the day before.
"""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpp_jax.events.zones import MINUTE, to_local, zone_named

if TYPE_CHECKING:
    from pandas import DataFrame


def to_frame(table: pa.Table) -> "DataFrame":
    """The table as a pandas frame."""
    frame = table.to_pandas()
    for name, zone in _zones_of_columns(table).items():
        shown = pa.chunked_array([pa.array(frame[name].dt.tz_localize(None))])
        # Our own object for a zone cannot be pickled, so it is used only where pandas would be wrong.
        if not shown.equals(_local_times(table[name], zone)):
            frame[name] = frame[name].dt.tz_convert(zone_named(zone))
    return frame


def with_dates_as_text(table: pa.Table) -> pa.Table:
    """Spell each date that has a zone as Arrow would, as in `2024-01-31 09:30:00.000000+0100`."""
    for name, zone in _zones_of_columns(table).items():
        local = _local_times(table[name], zone)
        offsets = pc.subtract(local.cast(pa.int64()), table[name].cast(pa.int64())).combine_chunks()
        distinct = pc.unique(offsets).drop_null()
        spelled = pa.array([_spell_offset(offset) for offset in distinct.to_pylist()], pa.string())
        endings = spelled.take(pc.index_in(offsets, distinct))
        text = pc.binary_join_element_wise(local.cast(pa.string()), endings, "")
        table = table.set_column(table.column_names.index(name), name, text)
    return table


def _zones_of_columns(table: pa.Table) -> dict[str, str]:
    dates = (field for field in table.schema if pa.types.is_timestamp(field.type))
    return {field.name: field.type.tz for field in dates if field.type.tz not in (None, "UTC")}


def _local_times(column: pa.ChunkedArray, zone: str) -> pa.ChunkedArray:
    local = to_local(column.cast(pa.int64()).fill_null(0).to_numpy(), zone)
    return pa.chunked_array([pa.array(local, pa.timestamp("us"), mask=np.asarray(column.is_null()))])


def _spell_offset(microseconds: int) -> str:
    hours, minutes = divmod(abs(microseconds) // MINUTE, 60)
    return f"{'-' if microseconds < 0 else '+'}{hours:02}{minutes:02}"
