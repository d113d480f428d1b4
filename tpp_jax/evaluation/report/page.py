"""One page, with its figures inside it, on one run or on several."""

import base64
import io
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from tpp_jax import __version__
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.report import exhibits, plots
from tpp_jax.evaluation.report.backtest_plot import backtests
from tpp_jax.evaluation.report.summary import FEWEST_CASES, Figures, shared_tasks, tables_of
from tpp_jax.evaluation.sample import SequenceSample
from tpp_jax.events.dataset import EventData
from tpp_jax.inference.trained import Trained
from tpp_jax.io.files import write_text

Evaluated = dict[str, tuple[Figures, Trained]]  # the metrics of each run, and the run, by its name


def report_page(held_out: HeldOut, metrics: Figures) -> str:
    """The page of one run, which also shows some of its sequences and users."""
    run, unit, sample = held_out.run, held_out.data.clock.unit, held_out.once(SequenceSample)
    showcases, users = exhibits.showcases(sample), exhibits.user_map(sample)
    palette = plots.Palette(showcases, users, run.marks)
    with plots.styled():
        images = {
            "intensities": _embedded(plots.intensities(showcases, palette, unit)),
            "futures": _embedded(plots.futures(showcases, palette, unit)),
        }
        if users is not None:
            images["users"] = _embedded(plots.users(users, palette))
    name = run.folder.resolve().name if run.folder else "model"
    return _page({name: (metrics, run)}, held_out.data, images)


def write_comparison(folder: Path, evaluated: Evaluated, data: EventData) -> Path:
    """Write report.html and, if every run has that task, over_time.png."""
    results = {name: metrics for name, (metrics, _) in evaluated.items()}
    folder.mkdir(parents=True, exist_ok=True)
    if "over_time" in shared_tasks(results):
        plots.save_over_time(results, folder / "over_time.png", data.clock.unit)
    write_text(folder / "report.html", _page(evaluated, data, {}))
    return folder / "report.html"


def _page(evaluated: Evaluated, data: EventData, images: dict[str, str]) -> str:
    results = {name: metrics for name, (metrics, _) in evaluated.items()}
    runs = {name: run for name, (_, run) in evaluated.items()}
    tasks, unit, first = shared_tasks(results), data.clock.unit, next(iter(results.values()))
    with plots.styled():
        figures = {}
        if any(run.history for run in runs.values()):
            figures["learning"] = plots.learning_curves({name: run.history for name, run in runs.items()})
        if "over_time" in tasks:
            figures["over_time"] = plots.over_time(results, unit)
        if "identification" in tasks and first["identification"]["sequences"] >= FEWEST_CASES:
            figures["identification"] = plots.identification(results)
        if "backtest" in tasks and first["backtest"]["cutoffs"]:
            figures["backtest"] = backtests(first["backtest"]["cutoffs"], unit)
        if "fit" in tasks:
            figures["fit"] = plots.fit(results)
            # Runs in other zones have other hours, so they do not share the first one's plot.
            zones = {
                name: metrics["fit"].get("week", {}).get("timezone") for name, metrics in results.items()
            }
            if zone := next(iter(zones.values())):
                figures["week"] = plots.week({name: results[name] for name in zones if zones[name] == zone})
        images = images | {name: _embedded(figure) for name, figure in figures.items()}
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(template).render(
        runs=runs,
        results=results,
        first=first,
        tasks=tasks,
        tables=tables_of(results, unit),
        images=images,
        data=data,
        files=[Path(file).name for file in data.report.files],
        settings=_settings(runs),
        percent_seen=exhibits.PERCENT_SEEN,
        fewest_cases=FEWEST_CASES,
        version=__version__,
    )


def _settings(runs: dict[str, Trained]) -> dict[str, list[Any]]:
    """What each run is, and every other setting in which they differ."""
    configs = [asdict(run.config) for run in runs.values()]
    rows = {
        f"{section}.{key}": [config[section][key] for config in configs]
        for section in ("model", "train", "data")
        for key in configs[0][section]
        if not key.endswith("path")
    }
    return {
        key: values
        for key, values in rows.items()
        if key in ("model.decoder", "model.encoder") or len(set(values)) > 1
    } | {
        "parameters": [f"{sum(value.size for value in run.params.values()):,}" for run in runs.values()],
        "epochs": [len(run.history) for run in runs.values()],
    }


def _embedded(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
