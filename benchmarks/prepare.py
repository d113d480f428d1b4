"""Seconds and peak memory to prepare a simulated log, and to open it again from the cache.

python benchmarks/prepare.py --events 2000000 20000000
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from tpp_jax.data.loading import load_events

WINDOW = "28d"
_EVENTS_A_USER, _ROWS_AT_ONCE = 200, 1_000_000


def write_log(path: str | Path, events: int, marks: int = 5000, seed: int = 0) -> None:
    """A year of `user,time,mark` rows in random order, with ISO 8601 times to the second.

    Users differ in activity and in their favourite marks.
    """
    import pyarrow
    import pyarrow.csv

    rng = np.random.default_rng(seed)
    activity = rng.lognormal(size=max(events // _EVENTS_A_USER, 1))
    favourite = rng.integers(marks, size=len(activity))
    schema = pyarrow.schema(
        {"user": pyarrow.int64(), "time": pyarrow.timestamp("s"), "mark": pyarrow.int64()}
    )
    with pyarrow.csv.CSVWriter(str(path), schema) as writer:
        for first in range(0, events, _ROWS_AT_ONCE):
            rows = min(_ROWS_AT_ONCE, events - first)
            user = rng.choice(len(activity), rows, p=activity / activity.sum())
            moment = np.datetime64("2024-01-01T00:00:00") + rng.integers(365 * 86_400, size=rows)
            mark = (favourite[user] + rng.zipf(1.5, rows)) % marks
            writer.write_table(pyarrow.table([user, moment, mark], schema))


def _measure(path: Path, cache: Path) -> tuple[float, float]:
    start = time.perf_counter()
    data = load_events(path, window=WINDOW, cache=cache)
    seconds = time.perf_counter() - start
    assert not data.summary()["dropped"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / 1e9 * (1 if sys.platform == "darwin" else 1024)


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Peak memory never falls, so each step gets a process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--marks", type=int, default=5000)
    arguments = parser.parse_args()
    print("| Events | CSV | Preparing | Peak memory | Reopening | Peak memory |\n" + "|---" * 6 + "|")
    for events in arguments.events:
        with tempfile.TemporaryDirectory() as folder:
            path, cache = Path(folder, "log.csv"), Path(folder, "cache")
            _in_new_process(write_log, path, events, arguments.marks)
            cells = ["{:.1f} s | {:.2f} GB".format(*_in_new_process(_measure, path, cache)) for _ in range(2)]
            print(f"| {events:,} | {path.stat().st_size / 1e6:.0f} MB | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
