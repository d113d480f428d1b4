"""Time and peak memory on large simulated logs, and on one very long sequence.

python benchmarks/size.py
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
from measure import in_new_process, peak_gigabytes, print_table, trainer_for

import tpp_jax

STEPS = 300
WINDOW = "28d"
_EVENTS_PER_USER = 200
_ROWS_AT_ONCE = 1_000_000


def write_log(path: str | Path, events: int, marks: int = 5000, seed: int = 0) -> None:
    """A year of `user,time,mark` rows in random order, with ISO 8601 times to the second.

    Users differ in activity and in their favourite marks.
    """
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(size=max(events // _EVENTS_PER_USER, 1))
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


def _prepare(path: Path, cache: Path) -> str:
    start = time.perf_counter()
    data = tpp_jax.load_events(path, window=WINDOW, cache=cache)
    elapsed = time.perf_counter() - start
    assert not data.summary()["dropped"]
    return f"{elapsed:.1f} s, {peak_gigabytes():.2f} GB"


def _train(path: Path, cache: Path) -> str:
    trainer = trainer_for(tpp_jax.load_events(path, window=WINDOW, cache=cache), {"decoder": "hazard"}, {})
    for batch in itertools.islice(trainer.batches(1), STEPS):
        trainer.state = trainer.stepper.advance(trainer.state, batch)
    return f"{peak_gigabytes():.2f} GB"


def _long_sequence(events: int) -> list[str]:
    """Train for an epoch on one Poisson sequence, then score it against a float64 recursion."""
    rng = np.random.default_rng(0)

    def table(events: int) -> pyarrow.Table:
        times, marks = np.cumsum(rng.exponential(size=events)), rng.integers(5, size=events)
        return pyarrow.table({"user": ["one"], "T": [times[-1] + 1], "times": [times], "marks": [marks]})

    data = tpp_jax.load_events(table(events), validation_path=table(1000), test_path=table(1000))
    start = time.perf_counter()
    run = tpp_jax.fit(
        data, model={"decoder": "hawkes", "encoder": "none"}, train={"epochs": 1, "progress": False}
    )
    trained = time.perf_counter()
    sequence = data.sequences[data.indices("train")[0]]
    [score] = run.log_likelihood([sequence])
    scored = time.perf_counter()
    error = abs(score - _hawkes_log_likelihood(run, sequence)) / events
    cells = (
        f"{trained - start:.0f} s",
        f"{scored - trained:.0f} s",
        f"{error:.0e}",
        f"{peak_gigabytes():.2f} GB",
    )
    return [f"{events:,}", *cells]


def _hawkes_log_likelihood(run: tpp_jax.Run, sequence: tpp_jax.EventSequence) -> float:
    values = {
        name.removeprefix("decoder."): np.asarray(value, np.float64) for name, value in run.params.items()
    }
    background = np.exp(values["log_background"] + values["personal.bias"]) / run.model.scales.unit
    decay = np.exp(values["log_decay"]) / run.model.scales.unit
    offspring = np.exp(values["log_offspring"])
    marks = run.vocabulary.columns(sequence.marks)
    excitation = np.zeros_like(decay)
    total = 0.0
    for gap, mark in zip(np.diff(sequence.times, prepend=0), marks, strict=True):
        excitation *= np.exp(-decay * gap)
        total += np.log(background[mark] + excitation[mark])
        excitation += offspring[mark] * decay
    born = offspring[marks] * -np.expm1(-decay * (sequence.end - sequence.times)[:, None])
    return total - background.sum() * sequence.end - born.sum()


def _rows(sizes: list[int], marks: int) -> Iterator[list[str]]:
    for events in sizes:
        with tempfile.TemporaryDirectory() as folder:
            path, cache = Path(folder, "log.csv"), Path(folder, "cache")
            in_new_process(write_log, path, events, marks)
            cells = [in_new_process(step, path, cache) for step in (_prepare, _prepare, _train)]
            yield [f"{events:,}", f"{path.stat().st_size / 1e6:.0f} MB", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--marks", type=int, default=5000)
    parser.add_argument("--long", type=int, default=1_000_000, help="Events in the one long sequence.")
    arguments = parser.parse_args()
    print_table(
        ["Events", "CSV", "Preparing", "Reopening", "Training"], _rows(arguments.events, arguments.marks)
    )
    header = ["Events in one sequence", "An epoch", "Scoring", "Error, nats an event", "Peak memory"]
    print_table(header, [in_new_process(_long_sequence, arguments.long)])


if __name__ == "__main__":
    main()
