"""The paper's four models on the bundled flights, with its tables and its figure.

python examples/paper_models.py

Boyd et al. (2020) personalise two neural point processes, NHP and RMTPP, with an encoder that reads each
user's other sequences. They call those versions MoE, for "mixture of experts".
"""

from importlib.resources import files
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import tpp_jax

MODELS = {
    "MoE-NHP": {"decoder": "nhp", "encoder": "mixture"},
    "NHP": {"decoder": "nhp", "encoder": "none"},
    "MoE-RMTPP": {"decoder": "rmtpp", "encoder": "mixture"},
    "RMTPP": {"decoder": "rmtpp", "encoder": "none"},
}
# The three parts of the log-likelihood. Lower is better in each.
PARTS = {"sce": "Cross entropy of marks", "pp_plus": "−log rate at events", "pp_minus": "Mean rate"}


def main(out: Path = Path("runs/paper"), aircraft: int | None = None, epochs: int = 100) -> pd.DataFrame:
    flights = pd.read_csv(files("tpp_jax") / "bundled/flights.csv.gz")
    flights = flights[flights["aircraft"].isin(flights["aircraft"].unique()[:aircraft])]
    # As in the paper, a sequence is one user's events in one whole window.
    data = tpp_jax.load_events(
        flights, user="aircraft", time="departure", mark="destination", window="28d", entry="window"
    )

    rows = {}
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    panels = figure.subplots(1, len(PARTS))
    for name, model in MODELS.items():
        run = tpp_jax.fit(data, out=out / name, model=model, train={"epochs": epochs})
        metrics = tpp_jax.evaluate(run, data, tasks="over_time,next_event,sampling")
        next_event, sampling = metrics["next_event"]["after_10"], metrics["sampling"]["rho_30"]
        rows[name] = {
            "log-likelihood": metrics["likelihood"]["ll_per_event"],
            "next time, L1": next_event["l1"],  # the supplement's Table B
            "next mark, accuracy": next_event["accuracy"],
            "sampled marks, Jaccard": sampling["jaccard"],  # its Table C
            "sampled times, Wasserstein": sampling["wasserstein"],
        }
        for axes, (key, title) in zip(panels, PARTS.items(), strict=True):  # its Figure C
            axes.plot(metrics["over_time"]["times"], metrics["over_time"][key], label=name)
            axes.set(title=title, xlabel="Days into the sequence")

    panels[0].legend()
    figure.savefig(out / "over-time.png")
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string(), f"The figure is {out / 'over-time.png'}", sep="\n")
    return table


if __name__ == "__main__":
    main()
