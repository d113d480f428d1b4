"""Time and memory of a training step on baskets, against the size of the catalogue.

taskset -c 0 python benchmarks/baskets.py
"""

import argparse
import itertools

import numpy as np
import pandas as pd
from measure import in_new_process, peak_gigabytes, print_table, step_rate, trainer_for

import tpp_jax

USERS, BASKETS, MEAN_SIZE = 8000, 60_000, 8
TIMED_STEPS = 8


def shop(products: int) -> pd.DataFrame:
    """Half of the lines are a user's own favourites, and the others run through the whole catalogue."""
    rng = np.random.default_rng(0)
    sizes = rng.geometric(1 / MEAN_SIZE, BASKETS)
    user = np.repeat(rng.integers(USERS, size=BASKETS), sizes)
    minutes = np.repeat(rng.integers(365 * 24 * 60, size=BASKETS), sizes)
    favourites = (products * rng.random((USERS, 20)) ** 3).astype(int)
    mark = favourites[user, rng.integers(20, size=len(user))]
    mark[::2] = np.arange(len(mark[::2])) % products
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min")
    return pd.DataFrame({"user": user, "time": time, "mark": mark})


def measure(products: int, mark_law: str) -> list[str]:
    data = tpp_jax.load_events(shop(products), baskets=True, test_share=0)
    trainer = trainer_for(data, {"mark_law": mark_law}, {})
    batches = list(itertools.islice(trainer.batches(1), TIMED_STEPS))
    cost = 1e6 / step_rate(trainer, batches)
    return [mark_law, f"{trainer.model.num_marks - 1:,}", f"{cost:,.0f}", f"{peak_gigabytes():.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--products", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--laws", nargs="+", default=["repurchase"], help="`baskets` is the dense law.")
    arguments = parser.parse_args()
    jobs = itertools.product(arguments.products, arguments.laws)
    print_table(
        ["Mark law", "Products", "µs a basket", "Peak GB"], (in_new_process(measure, *job) for job in jobs)
    )


if __name__ == "__main__":
    main()
