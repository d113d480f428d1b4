"""Refusing a column of Unix times in several units, as when an app moved from seconds to milliseconds."""

from itertools import pairwise
from typing import NamedTuple

from tpp_jax.errors import InputError
from tpp_jax.events.clock import MICROSECONDS
from tpp_jax.events.config import DataConfig
from tpp_jax.io.staging import Staging
from tpp_jax.io.time_formats import number_sql

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_USUAL_MICROSECONDS = (1e14, 4e15)  # From 1973 to 2096. In this span, a time's size tells its unit.
# A log that really runs on from 1970 has no such jump from one time to the next.
_SMALLEST_JUMP = 100


class _Group(NamedTuple):
    """The times of about one size."""

    unit: str | None  # In which they are usual times, if there is one
    smallest: float
    largest: float
    num_rows: int
    first_row: int


def refuse_mixed_units(staging: Staging, config: DataConfig) -> None:
    for low, high in pairwise(_groups(staging, config)):
        if not (low.unit and high.unit and high.smallest > _SMALLEST_JUMP * low.largest):
            continue
        rarer, commoner = sorted((low, high), key=lambda group: (group.num_rows, -group.first_row))
        _, example = staging.first(f"rowid = {rarer.first_row}")
        remedy = "Convert them all to one unit, and give that as data.epoch_unit"
        if config.epoch_unit is None:
            remedy += "; or set data.time_format to number, if they are plain numbers"
        raise InputError(
            f"{staging.locate(rarer.first_row)}: {rarer.num_rows:,} time(s) such as {example[:40]} are Unix "
            f"time in {rarer.unit}, but {commoner.num_rows:,} are in {commoner.unit}. {remedy}."
        )


def _groups(staging: Staging, config: DataConfig) -> list[_Group]:
    """The usual times in each unit, and the other times between those, from the smallest to the largest."""
    edges = [time / MICROSECONDS[unit] for unit in _UNITS for time in _USUAL_MICROSECONDS]
    edges_passed = " + ".join(f"(number >= {edge!r})::INTEGER" for edge in edges)
    query = f"""
        SELECT {edges_passed} AS edges_passed, min(number), max(number), count(*), min(row)
        FROM (SELECT {number_sql("time", config.decimal)} AS number, rowid AS row FROM rows)
        WHERE number IS NOT NULL GROUP BY edges_passed ORDER BY edges_passed"""
    units = {2 * position + 1: name for position, name in enumerate(_UNITS.values())}
    return [_Group(units.get(passed), *figures) for passed, *figures in staging.execute(query).fetchall()]
