"""What it costs to keep states with the default model: of one user, of a very busy one, and of a million.

python benchmarks/states.py
"""

import argparse
import functools
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from measure import in_new_process, load, median_seconds, peak_gigabytes, print_table, seconds

import tpp_jax
from tpp_jax import functional, tables
from tpp_jax.cli.runtime import start_jax

START = pd.Timestamp("2013-01-01", tz="UTC")
YEAR = 365 * 1440  # in minutes


def flights_of(run: tpp_jax.Run, users: int, events: int, first: int = 0, last: int = YEAR) -> pd.DataFrame:
    """A log that the run can read, between two minutes of its year. Each user keeps to a few marks."""
    rng = np.random.default_rng(0)
    user = np.arange(events) % users
    marks = pd.Categorical.from_codes((user + rng.integers(5, size=events)) % 100, run.marks[:100])
    times = START + pd.to_timedelta(rng.integers(first, last, events), "min")
    return pd.DataFrame({"aircraft": user, "departure": times, "destination": marks})


def one_user(folder: Path) -> None:
    """Medians of warm calls."""
    run = tpp_jax.load(folder)
    states = run.track(flights_of(run, 1, 100))
    event = flights_of(run, 1, 1, YEAR, YEAR + 600)
    later = states.update(event)
    state = functional.init(run.model, run.params)

    @jax.jit
    def pure(params: dict, state: object, gap: float, mark: int) -> tuple:
        state = functional.update(run.model, params, state, gap, mark)
        return state, functional.intensity(run.model, params, state, gap)

    calls = {
        "`states.update`, with one event": functools.partial(states.update, event),
        "`tables.predict`, on those states": functools.partial(tables.predict, run, later),
        "`functional.update` and `intensity`, under `jit`": functools.partial(
            pure, run.params, state, 0.5, 3
        ),
    }
    rows = ([name, f"{1000 * median_seconds(call, 501):.2f}"] for name, call in calls.items())
    print_table(["One user", "Milliseconds"], rows)


def busy_user(folder: Path) -> None:
    """`tables.score` on so many events, shared among more or fewer users."""
    run = tpp_jax.load(folder)
    events = 50_000
    rows = []
    for users in (500, 1):
        score = functools.partial(tables.score, run, flights_of(run, users, events))
        rows.append([users, f"{seconds(score):.1f}", f"{1e6 * median_seconds(score, 9) / events:.0f}"])
    print_table([f"Users with {events:,} events in all", "First call, seconds", "Later, µs an event"], rows)


def _keep(folder: Path, users: int) -> list[str]:
    start_jax()
    run = tpp_jax.load(folder)
    past = flights_of(run, users, 3 * users)
    day = flights_of(run, users, users // 10, YEAR, YEAR + 1440)
    found = {}  # Popping the states frees them before the last step.
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "users.states")
        steps = (
            lambda: found.update(states=run.track(past)),
            lambda: found.pop("states").save(path),
            lambda: run.load_states(path).update(day).save(path),
        )
        cells = [f"{seconds(step):.1f}" for step in steps]
        return [f"{users:,}", *cells, f"{path.stat().st_size / 1e9:.2f}", f"{peak_gigabytes():.2f}"]


def many_users(folder: Path) -> None:
    """Three events a user, and then a day on which a tenth of them have one."""
    header = ["Users", "Track, s", "Save, s", "Load, update and save, s", "File, GB", "Peak GB"]
    print_table(header, (in_new_process(_keep, folder, users) for users in (100_000, 1_000_000)))


def main() -> None:
    parts = {part.__name__: part for part in (one_user, busy_user, many_users)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, default=Path("runs/one-epoch"), help="It is trained if need be.")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    start_jax()
    tpp_jax.fit(load("flights"), out=arguments.run, train={"epochs": 1, "progress": False})
    for name in arguments.only:
        parts[name](arguments.run)


if __name__ == "__main__":
    main()
