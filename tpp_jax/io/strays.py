"""The few rows whose times lie far from all the others, such as 1970 for a missing date."""

from typing import Any

import numpy as np
from jaxtyping import Float

from tpp_jax.events.clock import DAY, Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.io.sources import RowNames

YEAR = 365.25
_NAMED = 3


def find_strays(
    connection: Any, stamps: Float[np.ndarray, " events"], clock: Clock, config: DataConfig, names: RowNames
) -> dict[str, str]:
    """Under `start` and `end`, where that setting is not given, a sentence on the strays at that side."""
    scale = DAY if clock.dated else 1
    start = -np.inf if config.start is None else clock.instant(config.start, "data.start") * scale
    end = np.inf if config.end is None else clock.instant(config.end, "data.end") * scale
    times = np.sort(stamps)
    times = times[np.searchsorted(times, start) : np.searchsorted(times, end)]
    if not len(times):
        return {}
    first, last = bulk(times, clock)
    span = f"{clock.spell_instant(first / scale)} to {clock.spell_instant(last / scale)}"
    found = {}
    for side, test, edge, word in (("start", "<", first, "before"), ("end", ">", last, "after")):
        if getattr(config, side) is None and edge != times[0 if side == "start" else -1]:
            query = f"SELECT row, stamp, count(*) OVER () FROM events WHERE stamp {test} ? ORDER BY row"
            rows = connection.execute(f"{query} LIMIT {_NAMED}", [edge]).fetchall()
            named = "; ".join(f"{names(row)}, at {clock.spell_instant(at / scale)}" for row, at, _ in rows)
            found[side] = f"{rows[0][2]:,} row(s) lie far {word} the rest, which run from {span}: {named}."
    return found


def bulk(times: Float[np.ndarray, " events"], clock: Clock) -> tuple[float, float]:
    """The first and last of the sorted times that are not strays.

    The fewer the rows beyond a silence, the shorter it need be. A quiet spell has many rows on both sides.
    """
    distinct = times[np.append(True, times[1:] != times[:-1])]
    count = len(distinct)
    most = min(max(3, count // 100), (count - 1) // 3)
    if not most:
        return float(times[0]), float(times[-1])
    span, year = distinct[-1 - most] - distinct[most], YEAR * DAY

    def beyond(inward: Float[np.ndarray, " ends"], rows: np.ndarray) -> float:
        gaps, few = np.abs(np.diff(inward)), rows <= len(times) / 100
        if not clock.dated:
            far = few & (gaps > 20 * span)
        else:
            far = (rows <= len(times) / 4) & (gaps > max(span, 15 * year))
            lone = np.arange(most) < max(3, count // 10_000)
            far |= few & lone & (gaps > max(2000 * span / count, year))
        return float(inward[np.flatnonzero(far).max(initial=-1) + 1])

    early, late = distinct[: most + 1], distinct[::-1][: most + 1]
    return (
        beyond(early, np.searchsorted(times, early[1:])),
        beyond(late, len(times) - np.searchsorted(times, late[1:], side="right")),
    )
