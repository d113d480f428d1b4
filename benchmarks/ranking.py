"""What comes next, beside published recommenders and simple rules.

python benchmarks/ranking.py [movielens] [movielens-large] [tafeng] [retail] --data DATA [--validation]
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml
from measure import print_table

import tpp_jax
from tpp_jax.cli.runtime import start_jax

TOP = 10
LARGE_CONFIG = Path(__file__).parents[1] / "configs/benchmarks/movielens-large.yaml"


class Task(NamedTuple):
    """Rank marks for each user of `truth`, from the `past`. Both have the columns user, time and mark."""

    past: pd.DataFrame
    truth: pd.DataFrame  # the user's next mark or basket
    now: Any
    horizon: Any
    baskets: bool  # if not, marks that the user has had are left out


def leave_last_out(path: Path, baskets: bool, validation: bool) -> Task:
    """These files have steps for times. They are shifted so that every user's last step is 0."""
    log = pd.read_csv(path, header=0, names=["user", "time", "mark"], dtype={"user": str, "mark": str})
    log["time"] -= log.groupby("user")["time"].transform("max")
    now = -1 if validation else 0
    return Task(log[log["time"] < now], log[log["time"] == now], now, 1, baskets)


def next_order(path: Path, validation: bool) -> Task:
    """The first order in the 28 days from a cutoff, of each customer who had ordered before it."""
    columns = {"customer": "user", "time": "time", "product": "mark"}
    log = pd.read_csv(path, usecols=list(columns), dtype=str).rename(columns=columns)
    log["time"] = pd.to_datetime(log["time"])
    now, horizon = pd.Timestamp("2011-09-01" if validation else "2011-10-01"), pd.Timedelta(days=28)
    past = log[log["time"] < now]
    later = log[log["time"].between(now, now + horizon, "left") & log["user"].isin(past["user"])]
    first = later[later["time"] == later.groupby("user")["time"].transform("min")]
    return Task(past, first, now, "28d", baskets=True)


def ranked_by_model(task: Task, settings: dict[str, Any], on_epoch: Callable | None = None) -> pd.Series:
    # The test is each user's next event, so no users are held out for one.
    data = tpp_jax.load_events(task.past, end=task.now, baskets=task.baskets, test_share=0)
    config = tpp_jax.Config.from_dict(settings)
    run = tpp_jax.fit(data, config, train={"progress": False}, on_epoch=on_epoch)
    table = tpp_jax.tables.predict(run, task.past, task.horizon, task.now, top=TOP, unseen=not task.baskets)
    ranks = table[[f"mark_{rank}" for rank in range(1, TOP + 1)]]
    return pd.Series(ranks.to_numpy().tolist(), index=table["user"])


def ranked_by_rule(task: Task, own_first: bool) -> pd.Series:
    """The most popular marks, perhaps after the user's own commonest ones, whose ties go to the popular."""
    past = task.past.drop_duplicates()
    popularity = past["mark"].value_counts()
    own = past.groupby(["user", "mark"]).size().reset_index(name="count")
    own["popularity"] = own["mark"].map(popularity)
    own = own.sort_values(["count", "popularity"], ascending=False, kind="stable")
    popular = popularity.index.tolist()

    def top(marks: pd.Series) -> list[str]:
        order = [*marks[:TOP], *popular[:TOP]] if own_first else popular[: TOP + len(marks)]
        barred = set() if task.baskets else set(marks)
        return [mark for mark in dict.fromkeys(order) if mark not in barred][:TOP]

    return own.groupby("user")["mark"].agg(top)


def recall_and_ndcg(ranked: pd.Series, truth: pd.DataFrame) -> tuple[float, float]:
    """Means over the users. With one true mark, the recall is the hit rate."""
    gains = 1 / np.log2(np.arange(TOP) + 2)
    scores = []
    for user, marks in truth.groupby("user")["mark"].agg(set).items():
        hits = np.array([mark in marks for mark in ranked[user]])
        scores.append([hits.sum() / len(marks), gains[hits].sum() / gains[: len(marks)].sum()])
    return tuple(np.mean(scores, 0))


def task_named(name: str, folder: Path, validation: bool) -> Task:
    if name == "retail":
        return next_order(folder / "retail_orders.csv.gz", validation)
    log = name.removesuffix("-large")
    return leave_last_out(folder / f"{log}.csv.gz", log == "tafeng", validation)


PUBLISHED = {
    "movielens": "BERT4Rec 0.284, gSASRec 0.300",
    "movielens-large": "SASRec with a full softmax 0.316, HSTU-large 0.329",
    "tafeng": "TIFU-KNN 0.125, DNNTSP 0.153",
    "retail": "",
}


def _show_epoch(record: dict[str, Any]) -> None:
    print(f"Epoch {record['epoch']}: {record['validation_ll_per_event']:.4f}", file=sys.stderr)


def row(name: str, folder: Path, validation: bool) -> list[str]:
    task = task_named(name, folder, validation)
    settings = yaml.safe_load(LARGE_CONFIG.read_text()) if name.endswith("-large") else {}
    start = time.perf_counter()
    recall, ndcg = recall_and_ndcg(ranked_by_model(task, settings, _show_epoch), task.truth)
    minutes = (time.perf_counter() - start) / 60
    popular, _ = recall_and_ndcg(ranked_by_rule(task, own_first=False), task.truth)
    own = (
        f"{recall_and_ndcg(ranked_by_rule(task, own_first=True), task.truth)[0]:.3f}" if task.baskets else ""
    )
    return [name, f"{recall:.3f}", f"{ndcg:.3f}", f"{minutes:.1f}", f"{popular:.3f}", own, PUBLISHED[name]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(PUBLISHED))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--validation", action="store_true", help="an earlier cutoff, for choosing settings")
    arguments = parser.parse_args()
    start_jax()
    warnings.simplefilter("ignore")
    header = ["Task", "Recall", "NDCG", "Minutes", "Most popular", "Own commonest", "Published recall"]
    print_table(header, (row(name, arguments.data, arguments.validation) for name in arguments.tasks))


if __name__ == "__main__":
    main()
