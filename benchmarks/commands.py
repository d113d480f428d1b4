"""Whole commands with default settings, beside those of version 0.1, which is taken from git.

python benchmarks/commands.py --data DATA

Each version starts from an empty compilation cache, and the two take turns, since a machine's speed drifts.
Without --data, the retail rows are left out.
"""

import argparse
import json
import statistics
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from measure import command_cost, print_table

from tpp_jax.cli.parsing import FLIGHTS

RELEASE = "41e314a"  # version 0.1
CUSTOMERS = 665  # sampled from the retail log
RETAIL = "--data.user CustomerID --data.time InvoiceDate --data.mark StockCode --data.window 28d"
ONE_EPOCH = "train --train.epochs 1"
NIGHTLY = "track runs/flights ../day.csv --states year.states --out today.states"

# What each row shows, its command, how often that runs, and whether the release has it too.
ON_FLIGHTS = [
    ("`train`", "train", 1, True),
    ("`predict`, 1,000 rows", "predict runs/flights ../small.csv --out table.csv", 12, True),
    ("`forecast`, 4,043 aircraft", "forecast runs/flights ../year.csv --out table.csv", 2, True),
    ("`eval --tasks all`", "eval runs/flights --tasks all", 1, False),
    ("`track`, the year", "track runs/flights ../year.csv --out year.states", 1, False),
    ("`track --states`, one more day", NIGHTLY, 2, False),
    ("`predict`, from those states", "predict runs/flights today.states --out table.csv", 2, False),
]


def write_files(folder: Path, data: Path | None) -> None:
    flights = pd.read_csv(FLIGHTS)
    last_day = flights["departure"] >= "2013-12-31T05"
    files = {"small": flights.head(1000), "year": flights[~last_day], "day": flights[last_day]}
    if data:
        lines = pd.read_csv(data / "online_retail.csv.gz")
        chosen = lines["CustomerID"].drop_duplicates().sample(CUSTOMERS, random_state=0)
        files["retail"] = lines[lines["CustomerID"].isin(chosen)]
    for name, table in files.items():
        table.to_csv(folder / f"{name}.csv", index=False)


def checked_out(folder: Path) -> Path:
    archive = subprocess.Popen(
        ["git", "archive", RELEASE], cwd=Path(__file__).parents[1], stdout=subprocess.PIPE
    )
    with tarfile.open(fileobj=archive.stdout, mode="r|") as files:
        files.extractall(folder / "source", filter="data")
    return folder / "source"


def cells(costs: Sequence[tuple[float, float]]) -> list[str]:
    """The first run, the median of the later ones, and the peak memory."""
    (first, *later), peaks = zip(*costs, strict=True)
    return [f"{first:.1f}", f"{statistics.median(later):.2f}" if later else "", f"{max(peaks):.2f}"]


def score_of(run: Path) -> str:
    return f"{json.loads((run / 'metrics.json').read_text())['likelihood']['ll_per_event']:.2f}"


def rows(folder: Path, data: Path | None) -> Iterator[list[str]]:
    write_files(folder, data)
    sides = {folder / "now": None, folder / "release": checked_out(folder)}
    brief = [folder / f"brief-{number}" for number in range(3)]
    for place in (*sides, *brief):
        place.mkdir()

    def row(name: str, command: str, repeats: int, in_release: bool) -> list[str]:
        turns = list(sides.items())[: 2 if in_release else 1]
        costs = [[command_cost(command, *side) for side in turns] for _ in range(repeats)]
        found = [cells(of_one_side) for of_one_side in zip(*costs, strict=True)]
        return [name, *found[0], *(found[1] if in_release else [""] * 3)]

    # One epoch is timed on either side of the long trainings, each time from an empty cache.
    epochs = [command_cost(ONE_EPOCH, brief[0])]
    yield row(*ON_FLIGHTS[0])
    epochs += [command_cost(ONE_EPOCH, place) for place in brief[1:]]
    yield [f"`{ONE_EPOCH}`", *cells([tuple(pd.DataFrame(epochs).median())]), *[""] * 3]
    yield from (row(*work) for work in ON_FLIGHTS[1:])
    if data:
        for side in sides.items():
            command_cost(f"train --data.path ../retail.csv {RETAIL} --train.epochs 2", *side)
        marks = len(json.loads((folder / "now/runs/retail/run.json").read_text())["marks"])
        name = f"`predict`, {CUSTOMERS} retail customers, {marks:,} marks"
        yield row(name, "predict runs/retail ../retail.csv --out table.csv", 2, True)
    print({place.name: score_of(place / "runs/flights") for place in (*sides, brief[0])}, "test nats")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder that holds online_retail.csv.gz.")
    arguments = parser.parse_args()
    figures = ["First, s", "Again, s", "Peak GB"]
    with tempfile.TemporaryDirectory() as folder:
        found = rows(Path(folder), arguments.data)
        print_table(["Command", *figures, *(f"0.1: {name}" for name in figures)], found)


if __name__ == "__main__":
    main()
