"""The tables of docs/explanation/accuracy.md. Runs are kept in --runs and reused.

python benchmarks/accuracy.py TABLE --data DATA
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from experiments import EMBEDDINGS, PAPER, SEEDS, STREAMS, WINDOWED, Experiments, spread
from matplotlib.figure import Figure
from measure import print_table

import tpp_jax
from tpp_jax.cli.runtime import start_jax
from tpp_jax.evaluation.estimates import pool, sums_by_unit
from tpp_jax.evaluation.report.plots import save_over_time
from tpp_jax.inference.scoring import gap_scores

TWO_LOGS = {"flights": "Flights", "collegemsg": "CollegeMsg"}
LOGS = TWO_LOGS | {"cdnow": "CDNOW", "helpdesk": "Help desk", "retail": "Online Retail"}
BASELINES = {"counts": "Counts", "poisson": "Poisson"}
REFERENCES = [0, 1, 2, 4, 8, 16]


def _likelihoods(
    runs: Experiments, data: str, seeds: dict[str, range], keys: list[str]
) -> Iterator[list[str]]:
    for name in seeds:
        found = [runs.metrics(data, name, seed) for seed in seeds[name]]
        yield [name, *(spread([metrics["likelihood"][key] for metrics in found]) for key in keys)]
    for name, label in BASELINES.items():
        yield [label, *(f"{found[0]['baselines'][name][key]:.3f}" for key in keys)]


def paper(runs: Experiments, images: Path) -> None:
    """The paper's models on flights, with every time embedding."""
    seeds = dict.fromkeys(PAPER | EMBEDDINGS, range(1))
    rows = _likelihoods(runs, "flights", seeds, ["ll_per_event", "sce", "pp_plus", "pp_minus"])
    print_table(["Flights", "Log-likelihood", "SCE", "PP+", "PP−"], rows)


def _after_first_events(runs: Experiments, name: str, model: str) -> tuple[float, float]:
    """The test users' log-likelihood and SCE after each one's first event, under any rule of entry."""
    run, data = runs.run(name, model), runs.data(name)
    test = data.take(data.indices("test"))
    windows, events = (
        tpp_jax.tables.score(run, test, by=by, now=data.clock.spell_instant(data.end))
        for by in ("window", "event")
    )
    is_later = events.duplicated("user")
    total = windows["log_likelihood"].sum() + events["surprise"][~is_later].sum()
    return total / is_later.sum(), events["mark_surprise"][is_later].mean()


def default(runs: Experiments, images: Path) -> None:
    """The default model against the best windowed one and the baselines, on the same events."""
    shown = BASELINES | {"previous_mark": "Previous mark"}

    def row(name: str, label: str) -> list[str]:
        stream, hazard = (_after_first_events(runs, name, model) for model in ("Stream", "Hazard"))
        baselines = runs.metrics(name, "Stream")["baselines"]
        cells = [f"{stream[0]:.3f}", f"{hazard[0]:.3f}", f"{stream[0] - hazard[0]:+.2f}"]
        cells += [f"{baselines[key]['ll_per_event']:.3f}" for key in shown]
        return [label, *cells, f"{stream[1]:.3f}", f"{hazard[1]:.3f}"]

    header = ["Log", "Stream", "Hazard", "Gain", *shown.values(), "SCE, stream", "SCE, hazard"]
    print_table(header, (row(name, label) for name, label in LOGS.items()))


def windowed(runs: Experiments, images: Path) -> None:
    """The hazard decoder against the paper's models and the baselines, on whole windows."""
    for data, label in TWO_LOGS.items():
        seeds = {"Hazard": SEEDS} | dict.fromkeys(PAPER, range(1))
        print_table(
            [label, "Log-likelihood", "SCE"], _likelihoods(runs, data, seeds, ["ll_per_event", "sce"])
        )


def _on_validation(runs: Experiments, names: Iterable[str]) -> None:
    def cells(name: str) -> Iterator[str]:
        for data in TWO_LOGS:
            figures = runs.metrics(data, name, split="validation")["likelihood"]
            yield from (f"{figures[key]:.3f}" for key in ("ll_per_event", "sce"))

    header = [f"{label}, {figure}" for label in TWO_LOGS.values() for figure in ("log-likelihood", "SCE")]
    print_table(["Model", *header], ([name, *cells(name)] for name in names))


def ablation(runs: Experiments, images: Path) -> None:
    """The default with one part changed, on the validation split."""
    _on_validation(runs, STREAMS)


def windowed_ablation(runs: Experiments, images: Path) -> None:
    """Likewise the hazard decoder."""
    _on_validation(runs, WINDOWED)


def tasks(runs: Experiments, images: Path) -> None:
    """The counterparts of Tables B and C and of Figure C."""
    columns = [("next_event", "after_10", key) for key in ("l1", "accuracy")]
    columns += [("sampling", f"rho_{n}", key) for key in ("jaccard", "wasserstein") for n in (10, 30, 50)]
    header = ["L1, days", "Accuracy", *(f"{key} {n}%" for key in ("JD", "WD") for n in (10, 30, 50))]
    for data, label in TWO_LOGS.items():
        found = {name: runs.metrics(data, name, tasks="over_time,next_event,sampling") for name in PAPER}
        rows = [[name, *(f"{found[name][a][b][key]:.3f}" for a, b, key in columns)] for name in PAPER]
        for name, shown in BASELINES.items():
            rows.append(
                [shown, *(f"{found['NHP'][a][b]['baselines'][name][key]:.3f}" for a, b, key in columns)]
            )
        errors = (max(found[name][a][b][f"{key}_se"] for name in PAPER) for a, b, key in columns)
        print_table([label, *header], [*rows, ["Largest standard error", *(f"{se:.3f}" for se in errors)]])
        save_over_time(found, images / f"over-time-{data}.png")


def references(runs: Experiments, images: Path) -> None:
    """The test log-likelihood when only the newest few references are read."""
    figure, rows = Figure(figsize=(9, 3.4), layout="constrained"), []
    for axes, (name, label) in zip(figure.subplots(1, 2), TWO_LOGS.items(), strict=True):
        data = runs.data(name)
        for model in ("Hazard", "Hazard, mixture encoder"):
            run, scores = runs.run(name, model), []
            for count in REFERENCES:
                terms = gap_scores(run, data, data.indices("test"), run.config.eval, newest=count)
                scores.append(pool(sums_by_unit(terms, data.user, run.vocabulary.reserved))["ll_per_event"])
            axes.plot(list(map(str, REFERENCES)), scores, "o-", label=model)
            rows.append([label, model, *(f"{score:.3f}" for score in scores)])
        without = runs.metrics(name, "Hazard, no references")["likelihood"]["ll_per_event"]
        rows.append([label, "Trained without references", f"{without:.3f}", *[""] * (len(REFERENCES) - 1)])
        axes.axhline(without, color="grey", linestyle="--", label="Trained without references")
        axes.set(title=label, xlabel="References, at most", ylabel="Log-likelihood, nats per event")
    axes.legend()
    figure.savefig(images / "references.png", dpi=110)
    print_table(["Log", "Model", *map(str, REFERENCES)], rows)


def forecast(runs: Experiments, images: Path) -> None:
    """Each aircraft's departures in the 28 days that follow the training and validation windows."""
    run, data = runs.run("flights", "Stream", split="time"), runs.data("flights", split="time")
    test = data.indices("test")
    now = data.origin[test].min()
    first = test[data.origin[test] == now]
    happened = dict(
        zip(np.array(data.user_ids)[data.user[first]], data.sequences.lengths(first), strict=True)
    )
    table = tpp_jax.tables.forecast(run, data, horizon="28d", now=data.clock.spell_instant(now))
    true = table["user"].map(happened).to_numpy()
    covered = (table["count_low"] <= true) & (true <= table["count_high"])
    expected = table["expected_count"].sum()
    cells = [data.clock.spell_instant(now), f"{len(table):,}", f"{expected:,.0f}", f"{true.sum():,}"]
    cells += [f"{expected / true.sum() - 1:+.1%}", f"{covered.mean():.1%}"]
    hours = (
        tpp_jax.tables.sample(run, data, "28d", data.clock.spell_instant(now))["time"]
        .dt.tz_convert("UTC")
        .dt.hour
    )
    cells.append(f"{hours.between(5, 8).mean():.2%}")
    print_table(
        ["From", "Aircraft", "Forecast", "Happened", "Error", "Inside the 90% interval", "At night"], [cells]
    )


def main() -> None:
    tables = {
        f.__name__: f
        for f in (
            default,
            ablation,
            windowed,
            windowed_ablation,
            paper,
            tasks,
            references,
            forecast,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--data", type=Path, help="The folder of public data sets.")
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"))
    parser.add_argument("--images", type=Path, default=Path("docs/images"))
    arguments = parser.parse_args()
    start_jax()
    for name in arguments.tables:
        tables[name](Experiments(arguments.data, arguments.runs), arguments.images)


if __name__ == "__main__":
    main()
