"""Finding the few rows whose times lie far from all the others, such as 1970 for a missing date.

Strays are at either end of a log, beyond a long silence. They are at most three distinct times, or 1% of the
distinct times if that is more, and they meet one of these rules:

| Times | Share of the rows, at most | The silence is longer than |
|---|---|---|
| Dates | 25% | 15 years, and the span of the rest |
| Dates, if at most three distinct ones or 0.01% of them | 1% | A year, and 2,000 mean gaps |
| Plain numbers | 1% | 20 times the span of the rest |
"""

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.clock import DAY, Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.io.staging import Staging

DAYS_PER_YEAR = 365.25
_ROWS_NAMED = 3  # A message names at most this many strays.


def find_strays(
    staging: Staging, stamps: Float[np.ndarray, " events"], clock: Clock, config: DataConfig
) -> dict[str, str]:
    """A sentence on the early strays under `start`, and on the late ones under `end`, unless that is set.

    The rows are looked up in the database's table `events`.
    """
    scale = DAY if clock.dated else 1  # Stamps in one unit of the clock
    start = -np.inf if config.start is None else clock.instant(config.start, "data.start") * scale
    end = np.inf if config.end is None else clock.instant(config.end, "data.end") * scale
    times = np.sort(stamps)
    times = times[np.searchsorted(times, start) : np.searchsorted(times, end)]
    if not len(times):
        return {}
    first, last = _span_without_strays(times, clock.dated)

    def spell(stamp: float) -> float | str:
        return clock.spell_instant(stamp / scale)

    def describe(side: str, condition: str, edge: float) -> str:
        query = f"SELECT row, stamp, count(*) OVER () FROM events WHERE {condition} ORDER BY row"
        rows = staging.execute(f"{query} LIMIT {_ROWS_NAMED}", {"edge": edge}).fetchall()
        _, _, count = rows[0]
        named = "; ".join(f"{staging.locate(row)}, at {spell(stamp)}" for row, stamp, _ in rows)
        span = f"{spell(first)} to {spell(last)}"
        return f"{count:,} row(s) lie far {side} the rest, which run from {span}: {named}."

    strays = {}
    if config.start is None and first > times[0]:
        strays["start"] = describe("before", "stamp < $edge", first)
    if config.end is None and last < times[-1]:
        strays["end"] = describe("after", "stamp > $edge", last)
    return strays


def _span_without_strays(times: Float[np.ndarray, " events"], dated: bool) -> tuple[float, float]:
    """The first and last of the sorted times that are not strays.

    Strays lie beyond a long silence near one end. The fewer they are, the shorter that silence may be.
    """
    distinct = times[np.append(True, times[1:] != times[:-1])]
    num_distinct = len(distinct)
    max_strays = min(max(3, num_distinct // 100), (num_distinct - 1) // 3)  # Distinct times, at each end
    core_span = distinct[-1 - max_strays] - distinct[max_strays]

    def first_kept(inward: Float[np.ndarray, " gaps+1"], rows_beyond: Int[np.ndarray, " gaps"]) -> float:
        """`inward` runs from one end of the times inwards. `rows_beyond` counts the rows past each gap."""
        gaps = np.abs(np.diff(inward))
        few_rows = rows_beyond <= len(times) / 100
        if dated:
            years = DAYS_PER_YEAR * DAY
            few_times = np.arange(max_strays) < max(3, num_distinct // 10_000)
            huge = (rows_beyond <= len(times) / 4) & (gaps > max(core_span, 15 * years))
            large = few_rows & few_times & (gaps > max(2000 * core_span / num_distinct, years))
            silences = np.flatnonzero(huge | large)
        else:
            silences = np.flatnonzero(few_rows & (gaps > 20 * core_span))
        return float(inward[silences[-1] + 1] if len(silences) else inward[0])

    earliest = distinct[: max_strays + 1]
    latest = distinct[::-1][: max_strays + 1]
    first = first_kept(earliest, np.searchsorted(times, earliest[1:]))
    last = first_kept(latest, len(times) - np.searchsorted(times, latest[1:], side="right"))
    return first, last
