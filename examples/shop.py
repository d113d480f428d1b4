"""A shop: from order lines to a forecast, a list of customers and a nightly update.

python examples/shop.py
"""

from pathlib import Path

import numpy as np
import pandas as pd

import tpp_jax
from tpp_jax import tables

PRICES = pd.Series({"beans": 14.0, "filters": 4.0, "mug": 9.0, "syrup": 7.0, "tea": 6.0})
OPENED, DAYS = pd.Timestamp("2024-01-01"), 300


def order_lines(customers: int) -> pd.DataFrame:
    """Customers arrive through the year, order at their own pace, and some leave."""
    rng, lines = np.random.default_rng(0), []
    for customer in range(customers):
        tastes = rng.dirichlet(np.ones(len(PRICES)))
        gaps = rng.exponential(15 / rng.gamma(2, 0.5), rng.geometric(0.04))
        days = rng.uniform(-30, DAYS) + gaps.cumsum()
        for day in np.unique(days[(days >= 0) & (days < DAYS)].astype(int)):
            for product in set(rng.choice(PRICES.index, 1 + rng.poisson(1), p=tastes)):
                lines.append((customer, OPENED + pd.Timedelta(days=day), product, PRICES[product]))
    return pd.DataFrame(lines, columns=["user", "time", "mark", "paid"])


def main(out: Path = Path("runs/shop"), customers: int = 600, epochs: int = 100) -> dict[str, pd.DataFrame]:
    lines = order_lines(customers)
    today = lines["time"].max()
    past, new = lines[lines["time"] < today], lines[lines["time"] == today]

    # With `baskets`, a customer's lines of one date are one order.
    data = tpp_jax.load_events(past, amount="paid", baskets=True, window="28d")
    run = tpp_jax.fit(data, out=out, train={"epochs": epochs})
    states = run.track(past, now=today)
    states.save(out / "users.states", overwrite=True)

    weeks = tables.forecast(run, states, "8w", every="1w", total=True, samples=14)
    print(weeks[["start", "overall_amount", "overall_amount_low", "overall_amount_high", "new_users"]])
    best = tables.users(run, states, "8w", discount=0.1, samples=14).nlargest(10, "value")
    print(best[["user", "active_prob", "value", "mark_1", "reason"]])

    # Each night, only that day's orders are read.
    states = run.load_states(out / "users.states").update(new, now=today + pd.Timedelta(days=1))
    states.save(out / "users.states")
    next_orders = tables.predict(run, states, "7d")
    print(next_orders.nlargest(5, "event_prob")[["user", "event_prob", "median_time", "mark_1"]])
    return {"lines": lines, "weeks": weeks, "best": best, "next_orders": next_orders}


if __name__ == "__main__":
    main()
