"""Analysts' jobs beside simple rules: purchases, baskets and cases. Runs are kept in --runs and reused.

python benchmarks/analyst.py TABLE --data DATA
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measure import print_table
from scipy import stats

import tpp_jax
from tpp_jax import tables
from tpp_jax.baselines.lifetimes import BetaGeometricNBD
from tpp_jax.cli.runtime import start_jax
from tpp_jax.evaluation.tasks.predictions import predict_every_event
from tpp_jax.runs.backtesting import pasts_in
from tpp_jax.runs.snapshots import read_snapshot

CDNOW = {"user": "customer", "time": "date", "baskets": True}
CDNOW_CUTOFF = "1997-10-01"  # the end of the 39 weeks of training data
RETAIL = {"user": "customer", "mark": "product", "amount": "amount", "baskets": True}
HELP_DESK = {"user": "case", "mark": "activity", "final_marks": ["Closed"]}
HELP_DESK_FEATURES = ["resource", "seriousness", "product", "workgroup"]


def purchases(data: Path, runs: Path) -> None:
    """CDNOW's purchase days over the 39 weeks that follow the training data."""
    cutoff = CDNOW_CUTOFF
    rows = []
    for name in ("cdnow", "cdnow_full"):
        path = data / f"{name}.csv.gz"
        run = tpp_jax.fit(tpp_jax.load_events(path, end=cutoff, **CDNOW), out=runs / name)
        for found in tables.backtest(run, path, "39w", [cutoff]).itertuples():
            errors = f"{found.bias:+.1%}", f"{found.mae:.3f}", f"{found.rmse:.3f}", f"{found.coverage:.1%}"
            rows.append([name, found.method, f"{found.actual:,}", f"{found.forecast:,.0f}", *errors])
        fitted = BetaGeometricNBD.fit(pasts_in(read_snapshot(run, path, cutoff, {}).log))
        print(name, replace(fitted, alpha=fitted.alpha / 7), "with alpha in weeks")
    print_table(["Log", "Method", "Actual", "Forecast", "Bias", "MAE", "RMSE", "In the 90% interval"], rows)


def baskets(data: Path, runs: Path) -> None:
    """Who orders in the 28 days after the training data, and what their next basket holds."""
    path = data / "retail_orders.csv.gz"
    cutoff = pd.Timestamp("2011-10-01")
    run = tpp_jax.fit(tpp_jax.load_events(path, end=cutoff, **RETAIL), out=runs / "retail_orders")
    predicted = tables.predict(run, path, "28d", cutoff, top=10).set_index("user")
    lines = pd.read_csv(path, dtype={"customer": str, "product": str}, parse_dates=["time"])
    past = lines[lines["time"] < cutoff]
    future = lines[lines["time"].between(cutoff, cutoff + pd.Timedelta(days=28), inclusive="left")]
    ordered = predicted.index.isin(future["customer"])
    times = past.groupby("customer")["time"]
    first = future[future["time"] == future.groupby("customer")["time"].transform("min")]
    next_basket = first.groupby("customer")["product"].agg(set)[predicted.index[ordered]]

    def auc(scores: pd.Series) -> str:
        scores = scores[predicted.index]
        pairs = stats.mannwhitneyu(scores[ordered], scores[~ordered]).statistic
        return f"{pairs / ordered.sum() / (~ordered).sum():.3f}"

    def recall(top: pd.Series) -> str:
        shares = [len(basket & set(top[user])) / len(basket) for user, basket in next_basket.items()]
        return f"{np.mean(shares):.3f}"

    bought = past.groupby(["customer", "product"])["time"].nunique().rename("baskets").reset_index()
    bought["popularity"] = bought["product"].map(past["product"].value_counts())

    def most_frequent(*keys: str) -> pd.Series:
        ranked = bought.sample(frac=1, random_state=0).sort_values(list(keys), ascending=False, kind="stable")
        return ranked.groupby("customer")["product"].agg(lambda products: list(products[:10]))

    rate = times.nunique() / (cutoff - times.min()).dt.total_seconds()
    rows = [
        [
            "Model",
            auc(predicted["event_prob"]),
            recall(predicted.filter(regex=r"^mark_\d+$").agg(list, axis=1)),
        ],
        [
            "Each customer's order rate, and most frequent products",
            auc(rate),
            recall(most_frequent("baskets")),
        ],
        [
            "Their number of orders; ties among products go to the popular",
            auc(times.nunique()),
            recall(most_frequent("baskets", "popularity")),
        ],
    ]
    print_table([f"{len(predicted):,} customers", "AUC", "Recall in the top 10"], rows)


def cases(data: Path, runs: Path) -> None:
    """The next activity of unseen tickets, without knowing its time."""
    rows = []
    for name, features in {"Model, with features": HELP_DESK_FEATURES, "Model": []}.items():
        events = tpp_jax.load_events(data / "helpdesk.csv.gz", features=features, **HELP_DESK)
        run = tpp_jax.fit(events, out=runs / f"helpdesk-{len(features)}-features")
        hits = predict_every_event(run, events)[1].in_top(1)
        rows.append([name, f"{len(hits):,}", f"{hits.mean():.1%}"])

    def of_events(values: np.ndarray) -> np.ndarray:
        return np.repeat(values, np.diff(events.sequences.offsets))

    steps = pd.DataFrame(
        {"case": of_events(events.user), "split": of_events(events.split), "mark": events.sequences.marks}
    )
    steps = steps.assign(**{f"before_{n}": steps.groupby("case")["mark"].shift(n).fillna(-1) for n in (1, 2)})
    train, test = (steps[(steps["split"] == split) & (steps["before_1"] >= 0)] for split in (0, 2))
    guess = pd.Series(np.nan, test.index)
    for name, keys in {
        "last activity": ["before_1"],
        "last two activities": ["before_1", "before_2"],
    }.items():
        commonest = train.groupby(keys)["mark"].agg(lambda marks: marks.mode()[0]).rename("guess")
        guess = test.join(commonest, keys)["guess"].fillna(guess)
        rows.append([f"Table of the {name}", f"{len(test):,}", f"{(guess == test['mark']).mean():.1%}"])
    print_table(["Help desk", "Events", "Accuracy"], rows)


def noise(data: Path, runs: Path) -> None:
    """What a column of pure noise costs, on the test users."""

    def row(name: str, settings: dict[str, Any]) -> list[str]:
        log = pd.read_csv(data / f"{name}.csv.gz")
        rng = np.random.default_rng(0)
        log = log.assign(
            number=rng.normal(size=len(log)), text=[f"v{n}" for n in rng.integers(50, size=len(log))]
        )
        scores = []
        for features in ([], ["number"], ["text"]):
            events = tpp_jax.load_events(log, features=features, **settings)
            run = tpp_jax.fit(events, out=runs / "-".join([name, "noise", *features]))
            scores.append(tpp_jax.evaluate(run, events)["likelihood"]["ll_per_event"])
        return [name, f"{scores[0]:.3f}", *(f"{scores[0] - score:+.3f}" for score in scores[1:])]

    found = [row("cdnow", CDNOW), row("helpdesk", HELP_DESK)]
    print_table(["Log", "Log-likelihood", "Cost of a number", "Cost of a text with 50 values"], found)


def totals(data: Path, runs: Path) -> None:
    """How often a week's total lies inside its 90% interval, over the 39 weeks after the training data."""
    path = data / "cdnow_full.csv.gz"
    cutoff = CDNOW_CUTOFF
    run = tpp_jax.fit(tpp_jax.load_events(path, end=cutoff, **CDNOW), out=runs / "cdnow_full")
    days = pd.read_csv(path, parse_dates=["date"])[["customer", "date"]].drop_duplicates()
    rows = []
    for name, variant in {
        "With the common factor": run,
        "As if independent": replace(run, common_factor=None),
    }.items():
        table = tables.forecast(variant, path, "39w", cutoff, every="1w", total=True, samples=20)
        actual = np.diff(days["date"].sort_values().searchsorted([*table["start"], table["end"].max()]))
        inside = (table["count_low"] <= actual) & (actual <= table["count_high"])
        width = (table["count_high"] - table["count_low"]) / table["expected_count"] / 2
        rows.append([name, f"{inside.sum()} of {len(table)}", f"±{width.mean():.0%}"])
    print_table(["CDNOW, weekly totals", "Inside", "Mean width"], rows)


def main() -> None:
    named = {table.__name__: table for table in (purchases, baskets, cases, noise, totals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=named)
    parser.add_argument("--data", type=Path, required=True, help="The folder of public data sets.")
    parser.add_argument("--runs", type=Path, default=Path("runs/analyst"))
    arguments = parser.parse_args()
    start_jax()
    warnings.simplefilter("ignore", tpp_jax.InputWarning)
    for name in arguments.tables:
        named[name](arguments.data, arguments.runs)


if __name__ == "__main__":
    main()
