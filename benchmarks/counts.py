"""Each customer's number of orders in the 91 days after a cutoff: the default model, LightGBM and BG/NBD.

python benchmarks/counts.py --data DATA [--jobs JOB ...] [--seeds 3] [--methods METHOD ...]
"""

import argparse
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from measure import print_table
from scipy import stats

import tpp_jax
from tpp_jax.baselines.lifetimes import BetaGeometricNBD, Pasts
from tpp_jax.cli.runtime import start_jax

HORIZON = 91  # days
PAST_PERIODS = (14, 30, 91, 182)  # LightGBM sees each customer's orders in the last so many days
EARLIER_CUTOFFS = 24  # from which LightGBM learns, if the log is long enough
CUTOFF_SPACING = 14  # days
TREES = 250
LIGHTGBM = {"objective": "poisson", "num_leaves": 8, "learning_rate": 0.03, "verbose": -1, "num_threads": 1}
METHODS = ("model", "lightgbm", "bg_nbd")


class Job(NamedTuple):
    log: str
    time: str  # the name of the column
    cutoff: str


JOBS = {
    f"{job.log}-{job.cutoff}": job
    for job in (
        Job("retail_orders", "time", "2011-06-01"),
        Job("retail_orders", "time", "2011-09-01"),
        Job("retail_two_years", "time", "2011-03-01"),
        Job("retail_two_years", "time", "2011-09-01"),
        Job("cdnow_full", "date", "1997-10-01"),
    )
}


class Score(NamedTuple):
    rmse: float
    auc: float  # the chance that a customer who orders is ranked above one who does not
    bias: float  # of the total


def read_orders(folder: Path, job: Job) -> pd.DataFrame:
    """A row for each distinct customer and time. `day` counts from the cutoff, so the past is negative."""
    lines = pd.read_csv(folder / f"{job.log}.csv.gz", dtype={"customer": str}, parse_dates=[job.time])
    orders = pd.DataFrame({"user": lines["customer"], "time": lines[job.time]}).drop_duplicates()
    return orders.assign(day=(orders["time"] - pd.Timestamp(job.cutoff)) / pd.Timedelta(days=1))


def counts_between(orders: pd.DataFrame, start: float, end: float, users: pd.Index) -> pd.Series:
    inside = orders["day"].between(start, end, inclusive="left")
    return orders["user"][inside].value_counts().reindex(users, fill_value=0)


def features_at(orders: pd.DataFrame, day: float) -> pd.DataFrame:
    """What an analyst would compute of each customer who is known on a day."""
    days = orders[orders["day"] < day].groupby("user")["day"]
    features = pd.DataFrame({"recency": day - days.max(), "age": day - days.min(), "count": days.size()})
    features["rate"] = features["count"] / (features["age"] + 1)
    for period in PAST_PERIODS:
        features[f"last_{period}"] = counts_between(orders, day - period, day, features.index)
    return features


def by_lightgbm(past: pd.DataFrame) -> pd.Series:
    """Learn from earlier cutoffs whose whole horizon lies in the past."""
    cutoffs = -HORIZON - CUTOFF_SPACING * np.arange(EARLIER_CUTOFFS)
    inputs, targets = [], []
    for cutoff in cutoffs[cutoffs > past["day"].min() + CUTOFF_SPACING]:
        inputs.append(features_at(past, cutoff))
        targets.append(counts_between(past, cutoff, cutoff + HORIZON, inputs[-1].index))
    booster = lightgbm.train(LIGHTGBM, lightgbm.Dataset(pd.concat(inputs), pd.concat(targets)), TREES)
    features = features_at(past, 0)
    return pd.Series(booster.predict(features), features.index)


def by_bg_nbd(past: pd.DataFrame) -> pd.Series:
    features = features_at(past, 0)
    count, age, recency = features[["count", "age", "recency"]].to_numpy(float).T
    pasts = Pasts(repeats=count - 1, last=age - recency, age=age)
    return pd.Series(BetaGeometricNBD.fit(pasts).forecast(pasts, HORIZON, (0.05, 0.95)).mean, features.index)


def by_model(past: pd.DataFrame, cutoff: str, seed: int) -> pd.Series:
    log = past[["user", "time"]]
    run = tpp_jax.fit(tpp_jax.load_events(log, end=cutoff), train={"seed": seed, "progress": False})
    return tpp_jax.tables.forecast(run, log, f"{HORIZON}d", now=cutoff).set_index("user")["expected_count"]


def score(forecast: pd.Series, orders: pd.DataFrame) -> Score:
    """Over every customer who is known at the cutoff."""
    users = features_at(orders, 0).index
    actual = counts_between(orders, 0, HORIZON, users)
    forecast = forecast.loc[users]
    ordered = actual > 0
    pairs_in_order = stats.mannwhitneyu(forecast[ordered], forecast[~ordered]).statistic
    return Score(
        rmse=((forecast - actual) ** 2).mean() ** 0.5,
        auc=pairs_in_order / ordered.sum() / (~ordered).sum(),
        bias=forecast.sum() / actual.sum() - 1,
    )


def scores_on(folder: Path, name: str, methods: list[str], seeds: int) -> list[dict[str, Any]]:
    """A row for each method, and for the model one for each training seed."""
    orders = read_orders(folder, JOBS[name])
    past = orders[orders["day"] < 0]
    rows = []
    for method in methods:
        for seed in range(seeds if method == "model" else 1):
            if method == "model":
                forecast = by_model(past, JOBS[name].cutoff, seed)
            else:
                forecast = by_lightgbm(past) if method == "lightgbm" else by_bg_nbd(past)
            found = score(forecast, orders)
            print(f"{name}, {method}, seed {seed}:", *(f"{value:.3f}" for value in found), flush=True)
            rows.append({"job": name, "method": method, "seed": seed, **found._asdict()})
    return rows


def print_tables(scores: pd.DataFrame) -> None:
    """The first two tables are of seed 0."""
    first = scores[scores["seed"] == 0]
    lightgbm_rmse = first[first["method"] == "lightgbm"].set_index("job")["rmse"]
    first = first.assign(share=first["rmse"] / first["job"].map(lightgbm_rmse))
    print_table(
        ["Job", "Method", "RMSE", "As a share of LightGBM's", "AUC", "Bias of the total"],
        (
            [row.job, row.method, f"{row.rmse:.3f}", f"{row.share:.2f}", f"{row.auc:.3f}", f"{row.bias:+.1%}"]
            for row in first.itertuples()
        ),
    )
    print_table(
        ["Method", "Geometric mean of the shares", "Largest share", "Mean AUC"],
        (
            [method, *(f"{value:.3f}" for value in (stats.gmean(own.share), own.share.max(), own.auc.mean()))]
            for method, own in first.groupby("method", sort=False)
        ),
    )
    if scores["seed"].any():
        rows = []
        for name, biases in scores[scores["method"] == "model"].groupby("job", sort=False)["bias"]:
            spread = (1 + biases.max()) / (1 + biases.min()) - 1
            rows.append([name, ", ".join(f"{bias:+.1%}" for bias in biases), f"{spread:.1%}"])
        print_table(["Job", "Bias of the total, by seed", "Largest total over the smallest"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="The folder of public data sets.")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--seeds", type=int, default=1, help="How many times to train the model.")
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=METHODS, help="LightGBM always runs."
    )
    arguments = parser.parse_args()
    start_jax()
    warnings.simplefilter("ignore", tpp_jax.InputWarning)
    methods = [method for method in METHODS if method in (*arguments.methods, "lightgbm")]
    rows = [row for job in arguments.jobs for row in scores_on(arguments.data, job, methods, arguments.seeds)]
    print_tables(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
