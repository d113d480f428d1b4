"""EasyTPP's splits of Taxi and Taobao, beside the published figures. Runs are kept in --runs and reused.

python benchmarks/published.py taxi taobao chances --data DATA
"""

import argparse
import json
from itertools import starmap
from pathlib import Path

import numpy as np
from experiments import SEEDS, Experiments, spread
from measure import print_table

import tpp_jax
from tpp_jax.cli.runtime import start_jax
from tpp_jax.models.registry import DECODERS

# Table 2 of Chang, Boyd et al. (2025). Their log-normal mixture is IFTPP, and their state-space model S2P2.
PUBLISHED_ON_TAXI = {"rmtpp": 0.346, "nhp": 0.514, "lognormal": 0.453, "attnhp": 0.493, "ssm": 0.522}
OWN_RECIPES = ["taxi-rmtpp", "taxi-nhp", "taxi-best", "taxi-lognormal"]
TAOBAO_LATTICE = 1e-4
SAMPLES = 100


def taxi(runs: Experiments) -> None:
    """Every decoder under one recipe, and then the configs that have their own."""

    def ahead(next_event: dict, horizon: dict) -> list[str]:
        figures = f"{next_event['rmse']:.3f}", f"{next_event['accuracy']:.1%}"
        return [*figures, f"{horizon['otd']:.2f}", f"{horizon['t_map']:.3f}"]

    def row(label: str, name: str) -> list[str]:
        scores = [runs.metrics("taxi", name, seed)["likelihood"]["ll_per_event"] for seed in SEEDS]
        found = runs.metrics("taxi", name, tasks="next_event,horizon")
        published = PUBLISHED_ON_TAXI.get(runs.run("taxi", name).config.model.decoder, "")
        return [
            label,
            spread(scores),
            published,
            *ahead(found["next_event"]["after_every"], found["horizon"]),
        ]

    rows = [row(f"`{decoder}`", f"taxi-best, {decoder}") for decoder in DECODERS]
    rows += [row(f"`{name}.yaml`", name) for name in OWN_RECIPES]
    best = runs.metrics("taxi", "taxi-best", tasks="next_event,horizon")
    simple = (
        best["next_event"]["after_every"]["baselines"]["previous_mark"],
        best["horizon"]["baselines"]["usual"],
    )
    score = runs.metrics("taxi", "taxi-best")["baselines"]["previous_mark"]["ll_per_event"]
    rows.append(["Simple rules", f"{score:.3f}", "", *ahead(*simple)])
    print_table(["Model", "Log-likelihood", "Published", "RMSE", "Accuracy", "OTD", "T-mAP"], rows)


def taobao(runs: Experiments) -> None:
    """Trained and scored on the gaps as they are, and on gaps that are spread over their lattice."""
    moved = Experiments(_off_the_lattice(runs), runs.runs_folder / "spread")

    def row(name: str, gaps: str, trained: Experiments, seeds: range) -> list[str]:
        def score(scored: Experiments, split: str) -> str:
            found = (
                tpp_jax.evaluate(trained.run("taobao", name, seed), scored.data("taobao"), split=split)
                for seed in seeds
            )
            return spread([metrics["likelihood"]["ll_per_event"] for metrics in found])

        return [f"`{name}.yaml`", gaps, score(moved, "validation"), score(runs, "test"), score(moved, "test")]

    header = ["Config", "Training gaps", "Validation, spread", "Test", "Test, spread"]
    rows = [
        ("taobao", "As they are", runs, SEEDS),
        ("taobao-best", "Spread", moved, SEEDS),
        ("taobao-best", "As they are", runs, SEEDS[:1]),
    ]
    print_table(header, starmap(row, rows))


def _off_the_lattice(runs: Experiments) -> Path:
    """A folder with a copy of Taobao, in which each gap is moved at random within its cell of the lattice."""
    folder = runs.runs_folder / "spread" / "taobao"
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for file in ("train.jsonl", "dev.jsonl", "test.jsonl"):
        lines = [json.loads(line) for line in (runs.data_folder / "taobao" / file).read_text().splitlines()]
        for line in lines:
            gaps = np.array(line["time_since_last_event"])
            gaps[1:] = np.abs(gaps[1:] + TAOBAO_LATTICE * rng.uniform(-0.5, 0.5, len(gaps) - 1))
            times = line["time_since_start"][0] + gaps.cumsum()
            line |= {"time_since_last_event": gaps.tolist(), "time_since_start": times.tolist()}
        (folder / file).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return folder.parent


def chances(runs: Experiments) -> None:
    """The saving is the variance of counting n simulations, p (1 − p) / n, over that of `chance`."""
    run = runs.run("taxi", "taxi-best")
    test = runs.data_folder / "taxi" / "test.jsonl"

    def row(mark: str, hours: float) -> list[str]:
        table = tpp_jax.tables.chance(run, test, mark, horizon=hours, samples=SAMPLES)
        prob, variance = table["prob"], SAMPLES * table["standard_error"] ** 2
        saving = prob * (1 - prob) / variance
        return [mark, hours, f"{prob.median():.2%}", *(f"{saving.quantile(q):,.0f}" for q in (0.5, 0.1))]

    header = ["Mark", "Hours", "Chance, median", "Saving, median", "Lowest tenth"]
    print_table(header, (row(mark, hours) for mark in ("7", "2", "6") for hours in (1, 4)))


def main() -> None:
    tables = {table.__name__: table for table in (taxi, taobao, chances)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--data", type=Path, required=True, help="A folder that holds taxi/ and taobao/.")
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"))
    arguments = parser.parse_args()
    start_jax()
    for name in arguments.tables:
        tables[name](Experiments(arguments.data, arguments.runs))


if __name__ == "__main__":
    main()
