"""The report on one run or on several: one HTML file with its plots inside it."""

import base64
import io
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from tpp_jax import __version__
from tpp_jax.config import SETTINGS
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.report import answer, exhibit_plots, exhibits, plots
from tpp_jax.evaluation.report.backtest_plot import backtests
from tpp_jax.evaluation.report.forecast_plot import forecast_chart
from tpp_jax.evaluation.report.style import styled
from tpp_jax.evaluation.report.summary import Results, first_run, shared_tasks, tables_of
from tpp_jax.evaluation.report.table import FEWEST_CASES, Figures
from tpp_jax.evaluation.sample import SequenceSample
from tpp_jax.events.dataset import EventData
from tpp_jax.inference.trained import Trained
from tpp_jax.io.files import write_text

ALWAYS_SHOWN = ("model.decoder", "model.encoder")


def report_page(held_out: HeldOut, metrics: Figures) -> str:
    """The page of one run, which also shows some of its sequences and users."""
    run = held_out.run
    unit = held_out.data.clock.unit
    sample = held_out.once(SequenceSample)
    showcases = exhibits.showcases(sample)
    users = exhibits.user_map(sample)
    palette = exhibit_plots.Palette(showcases, users, run.marks)
    name = run.folder.resolve().name if run.folder else "model"
    with styled():
        figures = {
            "intensities": exhibit_plots.intensities(showcases, palette, unit),
            "futures": exhibit_plots.futures(showcases, palette, unit),
        }
        if users is not None:
            figures["users"] = exhibit_plots.users(users, palette)
        return _page({name: metrics}, {name: run}, held_out.data, figures)


def write_comparison(folder: Path, evaluated: dict[str, tuple[Figures, Trained]], data: EventData) -> Path:
    """Write report.html for some runs with their metrics, and over_time.png if they all have that task."""
    results = {name: metrics for name, (metrics, _) in evaluated.items()}
    runs = {name: run for name, (_, run) in evaluated.items()}
    folder.mkdir(parents=True, exist_ok=True)
    if "over_time" in shared_tasks(results):
        plots.save_over_time(results, folder / "over_time.png", data.clock.unit)
    with styled():
        write_text(folder / "report.html", _page(results, runs, data, {}))
    return folder / "report.html"


def _page(results: Results, runs: dict[str, Trained], data: EventData, figures: dict[str, Figure]) -> str:
    figures = figures | _task_plots(results, data.clock.unit)
    if any(run.history for run in runs.values()):
        histories = {name: run.history for name, run in runs.items()}
        with_amounts = "amount_ll_per_event" in first_run(results)["likelihood"]
        figures["learning"] = plots.learning_curves(histories, with_amounts)
    subjects = {name: f"The run {name}" if len(results) > 1 else "The model" for name in results}
    has_forecast = "forecast" in shared_tasks(results)
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(template).render(
        runs=runs,
        results=results,
        first=first_run(results),
        tasks=shared_tasks(results),
        tables=tables_of(results, data.clock.unit),
        images={name: _data_url(figure) for name, figure in figures.items()},
        data=data,
        what_was_read=answer.what_was_read(data),
        findings=[answer.findings(metrics, subjects[name]) for name, metrics in results.items()],
        expected=answer.what_is_expected(first_run(results)["forecast"]) if has_forecast else [],
        settings=_description(list(runs.values())),
        percent_seen=exhibits.PERCENT_SEEN,
        fewest_cases=FEWEST_CASES,
        version=__version__,
    )


def _task_plots(results: Results, unit: str) -> dict[str, Figure]:
    tasks = shared_tasks(results)
    first = first_run(results)
    figures = {}
    if "over_time" in tasks:
        figures["over_time"] = plots.over_time(results, unit)
    if "identification" in tasks and first["identification"]["sequences"] >= FEWEST_CASES:
        figures["identification"] = plots.identification(results)
    if "forecast" in tasks and "refused" not in first["forecast"]:
        figures["forecast"] = forecast_chart(first["forecast"])
    if "backtest" in tasks and first["backtest"]["cutoffs"]:
        figures["backtest"] = backtests(first["backtest"]["cutoffs"], unit)
    if "fit" in tasks:
        figures["fit"] = plots.fit(results)
    if "fit" in tasks and "week" in first["fit"]:
        # A run in another time zone has other hours, so it is left out of this plot.
        zone = first["fit"]["week"]["timezone"]
        weeks = {name: metrics["fit"].get("week", {}) for name, metrics in results.items()}
        in_zone = {name: week for name, week in weeks.items() if week.get("timezone") == zone}
        figures["week"] = plots.week(in_zone)
    return figures


def _description(runs: list[Trained]) -> dict[str, list[Any]]:
    """The rows that say what each run is: its model, the settings in which the runs differ, and its size."""
    settings = [run.config.as_settings() for run in runs]
    keys = [key for key in SETTINGS if not key.startswith("eval.") and not key.endswith("path")]
    differing = [key for key in keys if len({values[key] for values in settings}) > 1]
    rows = {key: [values[key] for values in settings] for key in (*ALWAYS_SHOWN, *differing)}
    rows["parameters"] = [f"{sum(array.size for array in run.params.values()):,}" for run in runs]
    rows["epochs"] = [len(run.history) for run in runs]
    return rows


def _data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
