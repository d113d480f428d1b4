"""What the benchmarks share: data, timing, peak memory and tables."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import tpp_jax
from tpp_jax.cli.parsing import FLIGHTS
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import Batch
from tpp_jax.runs.preparing import untrained
from tpp_jax.training.loop import Trainer

LOGS = {
    "flights": dict(
        user="aircraft", time="departure", mark="destination", window="28d", timezone="America/New_York"
    ),
    "collegemsg": dict(user="src", time="time", mark="dst", epoch_unit="s", window="7d"),
    "retail": dict(user="CustomerID", time="InvoiceDate", mark="StockCode", window="28d"),
    "cdnow": dict(user="customer", time="date"),
    "helpdesk": dict(user="case", time="time", mark="activity"),
}
FILES = {
    "collegemsg": "collegemsg.txt",
    "retail": "online_retail.csv.gz",
    "cdnow": "cdnow_full.csv.gz",
    "helpdesk": "helpdesk.csv.gz",
}


def load(name: str, folder: Path | None = None, **settings: Any) -> EventData:
    """A public data set. All but the flights lie in `folder`, as docs/explanation/accuracy.md lists them."""
    if name == "flights":
        return tpp_jax.load_events(FLIGHTS, **LOGS[name] | settings)
    if folder is None:
        sys.exit(f"{name} is not bundled: give its folder with --data.")
    if name in LOGS:
        return tpp_jax.load_events(folder / FILES[name], **LOGS[name] | settings)
    train, dev, test = (folder / name / f"{split}.jsonl" for split in ("train", "dev", "test"))
    return tpp_jax.load_events(train, validation_path=dev, test_path=test, **settings)


def simulated(users: int, windows: int, length: int, marks: int, dated: bool = False) -> EventData:
    """Users with `length` events a window on average, who together use every mark."""
    rng = np.random.default_rng(0)
    events = users * windows * length
    columns = {"user": rng.integers(users, size=events), "time": rng.uniform(0, windows, events)}
    log = pd.DataFrame(columns | {"mark": np.arange(events) % marks})
    if dated:  # A window is then a week, and the default model has a calendar.
        log["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * log["time"], "D")
        return tpp_jax.load_events(log, window="7d", max_references=8)
    return tpp_jax.load_events(log, window=1, start=0, end=windows, max_references=8)


def trainer_for(data: EventData, model: dict, train: dict, folder: Path | None = None) -> Trainer:
    config = tpp_jax.Config.from_dict(
        {"data": data.config, "model": model, "train": {"progress": False} | train}
    )
    run, data, statistics = untrained(data, config)
    return Trainer(run.model, run.config.train, data, statistics, folder)


def step_rate(trainer: Trainer, batches: list[Batch], repeats: int = 3) -> float:
    """Scored events a second in the training step alone, once it is compiled."""

    def steps() -> None:
        for batch in batches:
            trainer.state = trainer.stepper.advance(trainer.state, batch)
        jax.block_until_ready(trainer.state)

    steps()
    return sum(batch.slots.scored.sum() for batch in batches) / median_seconds(steps, repeats)


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def median_seconds(function: Callable[[], Any], repeats: int) -> float:
    return statistics.median(seconds(function) for _ in range(repeats))


def peak_gigabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e9 * (1 if sys.platform == "darwin" else 1024)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Peak memory never falls, so each measurement gets a process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_table(header: list[str], rows: Iterable[Iterable[object]]) -> None:
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
