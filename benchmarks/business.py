"""Weekly totals with new users: on a real shop beside the year before, and on simulated businesses.

python benchmarks/business.py [shop] [simulated] --data DATA
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_table

import tpp_jax
from tpp_jax.cli.runtime import start_jax

WEEKS = 13
CUTOFFS = ("2011-03-01", "2011-09-01")
START = pd.Timestamp("2012-01-02")
MEAN_GAP, LIFETIME, SHAPE = 25, 400, 2  # of the simulated users, in days; and of their Gamma rates
# For each business: the days of its log, its users at the start, and its arrivals a day.
BUSINESSES: dict[str, tuple[int, int, Callable[[np.ndarray], np.ndarray]]] = {
    "Steady arrivals": (546, 1000, lambda day: np.full_like(day, 5.0)),
    "Arrivals that grow by 4% a month": (546, 500, lambda day: 3 * 1.04 ** (day / 30.44)),
    "Eleven years of slow growth": (4018, 100, lambda day: 0.3 + day / 6000),
}


def weekly_forecast(past: pd.DataFrame, cutoff: pd.Timestamp) -> pd.DataFrame:
    run = tpp_jax.fit(tpp_jax.load_events(past, end=cutoff), train={"progress": False})
    return tpp_jax.tables.forecast(run, past, f"{WEEKS}w", cutoff, every="1w", total=True, samples=14)


def weekly_counts(times: pd.Series, start: pd.Timestamp) -> np.ndarray:
    week = (times - start).dt.days // 7
    return np.bincount(week[week.between(0, WEEKS - 1)], minlength=WEEKS)


def shop(folder: Path) -> None:
    lines = pd.read_csv(folder / "retail_two_years.csv.gz", parse_dates=["time"])
    orders = lines[["customer", "time"]].rename(columns={"customer": "user"})
    rows = []
    for cutoff in map(pd.Timestamp, CUTOFFS):
        table = weekly_forecast(orders[orders["time"] < cutoff], cutoff)
        actual = weekly_counts(orders["time"], cutoff)
        year_before = weekly_counts(orders["time"], cutoff - pd.Timedelta(weeks=52))
        mean, low, high = (table[f"overall_count{end}"] for end in ("", "_low", "_high"))
        errors = [f"{np.abs(forecast - actual).sum() / actual.sum():.1%}" for forecast in (mean, year_before)]
        inside = f"{((low <= actual) & (actual <= high)).sum()} of {WEEKS}"
        rows.append([str(cutoff.date()), *errors, inside, f"±{((high - low) / 2 / mean).mean():.0%}"])
    print_table(["From", "Error", "Error of the year before", "Weeks inside the interval", "Its width"], rows)


def simulated(seed: int) -> None:
    """Users are Poisson processes who leave at a steady rate. An arrival is a user's first event."""
    rows = []
    for name, (span, old_users, arrivals) in BUSINESSES.items():
        rng = np.random.default_rng(seed)
        days = np.arange(span, dtype=float)
        arrived = np.repeat(days, rng.poisson(arrivals(days + 0.5)))
        joins = np.append(arrived + rng.random(len(arrived)), np.zeros(old_users))
        rates = rng.gamma(SHAPE, 1 / (SHAPE * MEAN_GAP), len(joins))
        leaves = joins + rng.exponential(LIFETIME, len(joins))
        ends = np.minimum(leaves, span)
        user = np.repeat(np.arange(len(joins)), rng.poisson(rates * (ends - joins)))
        day = np.append(joins[: len(arrived)], rng.uniform(joins[user], ends[user]))
        user = np.append(np.arange(len(arrived)), user)
        past = pd.DataFrame({"user": user, "time": START + pd.to_timedelta((day * 86400).astype(int), "s")})
        table = weekly_forecast(past, START + pd.Timedelta(days=span))

        def days_alive(horizon: np.ndarray) -> np.ndarray:
            return -LIFETIME * np.expm1(-horizon / LIFETIME)

        ahead = np.arange(7 * WEEKS) + 0.5
        new_users = arrivals(span + ahead)
        events = rates[leaves > span].sum() * days_alive(np.array(7 * WEEKS))
        events += new_users @ (1 + days_alive(7 * WEEKS - ahead) / MEAN_GAP)
        errors = table["new_users"].sum() / new_users.sum() - 1, table["overall_count"].sum() / events - 1
        rows.append([name, *(f"{error:+.1%}" for error in errors)])
    print_table(["Business", "Error of `new_users`", "Error of `overall_count`"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=["shop", "simulated"])
    parser.add_argument("--data", type=Path, help="The folder of public data sets, for `shop`.")
    parser.add_argument("--seed", type=int, default=0, help="Of the simulations.")
    arguments = parser.parse_args()
    start_jax()
    warnings.simplefilter("ignore", tpp_jax.InputWarning)
    if "shop" in arguments.tables:
        shop(arguments.data)
    if "simulated" in arguments.tables:
        simulated(arguments.seed)


if __name__ == "__main__":
    main()
