"""The time and the peak memory of whole commands, beside those of another checkout.

git worktree add ../release 31d13c1 && python benchmarks/release.py ../release

Every command is a new process. Each checkout has its own caches, which start empty, and the two take turns,
since a machine's speed drifts.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

USERS = 30_000
EVENTS = 600_000
MARKS = 50
DAYS = 360
SMALL_USERS = 50
WARM_REPEATS = 3


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


class Checkout(NamedTuple):
    """A version of the package, and the folder that holds its runs and its caches."""

    source: Path
    folder: Path

    def run(self, command: str) -> Cost:
        environment = os.environ | {"PYTHONPATH": str(self.source), "XDG_CACHE_HOME": f"{self.folder}/cache"}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        words = [sys.executable, "-m", "tpp_jax", *command.split()]
        log = self.folder / "output.txt"
        start = time.perf_counter()
        with log.open("w") as output:
            process = subprocess.Popen(words, cwd=self.folder, env=environment, stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"`{command}` failed in {self.source}:\n{log.read_text()}")
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024
        return Cost(time.perf_counter() - start, usage.ru_maxrss * bytes_per_unit / 1e9)


def write_log(path: Path, users: int) -> None:
    """Users of unequal rates, each of whom prefers a few marks. Times are seconds since 1970."""
    rng = np.random.default_rng(0)
    events = EVENTS * users // USERS
    rates = rng.gamma(2.0, size=users)
    user = rng.choice(users, events, p=rates / rates.sum())
    seconds = 1_700_000_000 + rng.integers(DAYS * 86_400, size=events)
    mark = (user + rng.geometric(0.4, events)) % MARKS
    rows = np.column_stack([user, seconds, mark])
    np.savetxt(path, rows, "%d", ",", header="user,time,mark", comments="")


def compare(name: str, command: str, checkouts: list[Checkout], repeats: int = 1) -> str:
    """A row of the table, from the median time and the largest memory of each checkout."""
    turns = [[checkout.run(command) for checkout in checkouts] for _ in range(repeats)]
    ours, theirs = (
        Cost(statistics.median(cost.seconds for cost in costs), max(cost.gigabytes for cost in costs))
        for costs in zip(*turns, strict=True)
    )
    seconds = f"{ours.seconds:.1f} | {theirs.seconds:.1f} | {ours.seconds / theirs.seconds:.2f}"
    memory = f"{ours.gigabytes:.2f} | {theirs.gigabytes:.2f} | {ours.gigabytes / theirs.gigabytes:.2f}"
    return f"| {name} | {seconds} | {memory} |"


def rows(parts: list[str], checkouts: list[Checkout], flights_epochs: int | None) -> Iterator[str]:
    def from_empty_caches(name: str, command: str) -> str:
        for checkout in checkouts:
            shutil.rmtree(checkout.folder / "cache", ignore_errors=True)
        return compare(name, command, checkouts)

    if "flights" in parts:
        command = "train" if flights_epochs is None else f"train --train.epochs {flights_epochs}"
        yield from_empty_caches(f"`{command}`, on the flights", command)

    train = "train --data.path ../large.csv --data.epoch_unit s --data.window 28d --train.epochs 3"
    if "train" in parts:
        yield from_empty_caches(f"`train`, {EVENTS:,} events for 3 epochs", train)
    elif "forecast" in parts or "small" in parts:
        ours, theirs = checkouts
        theirs.run(train)
        shutil.copytree(theirs.folder / "runs/large", ours.folder / "runs/large")

    if "forecast" in parts:
        forecast = "forecast runs/large ../large.csv --horizon 14d --out forecast.csv"
        yield from_empty_caches(f"`forecast`, {USERS:,} users", forecast)
        yield compare("The same again", forecast, checkouts)
    if "small" in parts:
        predict = "predict runs/large ../small.csv --out next.csv"
        yield from_empty_caches(f"`predict`, {SMALL_USERS} users", predict)
        yield compare("The same again", predict, checkouts, WARM_REPEATS)


def main() -> None:
    parts = ["flights", "train", "forecast", "small"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="The root of the checkout to compare with.")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="By default, all of them.")
    parser.add_argument("--flights-epochs", type=int, help="By default, the flights train to the end.")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_log(folder / "large.csv", USERS)
        write_log(folder / "small.csv", SMALL_USERS)
        checkouts = [
            Checkout(Path(__file__).resolve().parents[1], folder / "ours"),
            Checkout(arguments.other.resolve(), folder / "theirs"),
        ]
        for checkout in checkouts:
            checkout.folder.mkdir()
        print("| Command | Seconds | The other's | Ratio | Peak GB | The other's | Ratio |")
        print("|---" * 7 + "|")
        for row in rows(arguments.parts, checkouts, arguments.flights_epochs):
            print(row, flush=True)


if __name__ == "__main__":
    main()
