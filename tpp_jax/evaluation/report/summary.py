"""The tables of each task, with a row for each run and each baseline.

In each builder, `first` is the first run's results for the task. They give the sizes of the samples.
"""

import functools
from typing import Any

from tpp_jax.evaluation.report.table import FEWEST_CASES, Column, Figures, Rows, Table, printable

Results = dict[str, Figures]  # the content of each run's metrics.json, by the run's name

# What the baselines and the classical forecasts are called in a row or a legend.
BASELINES = {
    "counts": "counts baseline",
    "previous_mark": "previous-mark baseline",
    "poisson": "Poisson baseline",
    "usual": "usual gap and marks",
}
METHODS = {"last_period": "last period", "gamma_poisson": "Gamma-Poisson", "bg_nbd": "BG/NBD"}

MARKS_SHOWN = 6  # columns in the table of accuracy by mark
LONGEST_MARK = 22  # characters of a mark in a heading
ONE_MARK_SCE = 0.005  # with less, all events are of one kind, and the column would show only rounding
MOSTLY_TIES = 0.5  # above this share of tied events, the likelihood gets a note


def tables_of(results: Results, unit: str) -> dict[str, list[Table]]:
    """The tables of each task that all the runs have. `unit` is that of time."""
    builders: dict[str, Any] = {
        "likelihood": _likelihood,
        "next_event": functools.partial(_next_event, unit=unit),
        "sampling": functools.partial(_sampling, unit=unit),
        "horizon": _horizon,
        "identification": _identification,
        "fit": _fit,
        "backtest": _backtest,
    }
    tasks = [task for task in shared_tasks(results) if task in builders]
    return {task: builders[task](results, first_run(results)[task]) for task in tasks}


def first_run(results: Results) -> Figures:
    return next(iter(results.values()))


def shared_tasks(results: Results) -> list[str]:
    return [task for task in first_run(results) if all(task in metrics for metrics in results.values())]


def rows_at(results: Results, *path: str | int) -> Rows:
    """The figures at a path into metrics.json: those of each run, then those of the first run's baselines."""
    rows: dict[str, Any] = results
    for key in path:
        rows = {name: figures[key] for name, figures in rows.items()}
    # The likelihood's baselines are a task of their own. Every other task holds its baselines.
    baselines = first_run(results if path == ("likelihood",) else rows)["baselines"]
    for name, label in (BASELINES | METHODS).items():
        if name in baselines:
            rows[f"{label} (not a run)" if label in results else label] = baselines[name]
    return rows


def _sample_size(figures: Figures, things: str) -> str:
    used = figures[things]
    available = figures["available"]
    return f"{used:,} {things}" if used == available else f"a sample of {used:,} of {available:,} {things}"


def _likelihood(results: Results, first: Figures) -> list[Table]:
    rows = rows_at(results, "likelihood")
    events = first["events"]
    columns = [
        Column("log-likelihood per event", rows, "ll_per_event", events, best=max),
        Column("SCE", rows, "sce", events),
        Column("PP+", rows, "pp_plus", events),
        Column("PP-", rows, "pp_minus", events),
    ]
    if (first_run(results)["baselines"]["poisson"]["sce"] or 0) < ONE_MARK_SCE:
        del columns[1]
    if "amount_ll_per_event" in first:
        columns.append(Column("amounts", rows, "amount_ll_per_event", events, best=max))
        columns.append(Column("with amounts", rows, "ll_with_amounts_per_event", events, best=max))
    note = (
        "A higher log-likelihood is better. Lower is better for the error in the times (PP+ and PP-, read "
        "together), and for that in any marks (SCE). Each ± is one standard error."
    )
    if len(results) > 1:
        columns.insert(1, Column(f"gain over {next(iter(results))}", rows, "gain_over_first", events, None))
        note += " Compare runs by the gain, which is measured user by user and so has a smaller error."
    if (tied := first.get("tied_share") or 0) > MOSTLY_TIES:
        note += (
            f" {tied:.0%} of the events have the same time as the one before, so the likelihood mostly "
            "measures how such ties were spread out. Judge by SCE, or set data.baskets."
        )
    title = f"The {first['split']} split: {events:,} events in {first['sequences']:,} sequences"
    return [Table.of(title, columns, note)]


def _next_event(results: Results, first: Figures, unit: str) -> list[Table]:
    tables = []
    for key, when in {"after_10": "10 events", "after_every": "every event"}.items():
        rows = rows_at(results, "next_event", key)
        cases = first[key]["predictions"]
        columns = [
            Column("L1", rows, "l1", cases),
            Column("L1 of median", rows, "l1_median", cases),
            Column("RMSE", rows, "rmse", cases),
            Column("accuracy", rows, "accuracy", cases, best=max),
            Column("top 5", rows, "top_5", cases, best=max),
            Column("mean rank", rows, "mean_rank", cases),
        ]
        title = f"Next event after {when}, in {unit}: {_sample_size(first[key], 'predictions')}"
        tables.append(Table.of(title, columns))

    # Runs with other seeds may have sampled other marks.
    sampled = [metrics["next_event"]["after_every"].get("by_mark", {}) for metrics in results.values()]
    columns = []
    for mark, figures in sampled[0].items():
        cases = figures["predictions"]
        if cases >= FEWEST_CASES and all(mark in marks for marks in sampled):
            rows = rows_at(results, "next_event", "after_every", "by_mark", mark)
            heading = f"{printable(mark, LONGEST_MARK)} ({cases:,})"
            columns.append(Column(heading, rows, "accuracy", cases, best=max))
    if len(columns) > 1:
        tables.append(Table.of("Accuracy by true mark, for the commonest marks", columns[:MARKS_SHOWN]))
    return tables


def _sampling(results: Results, first: Figures, unit: str) -> list[Table]:
    rows_by_heading = {
        f"{key.removeprefix('rho_')}% seen": rows_at(results, "sampling", key)
        for key in first
        if key.startswith("rho_")
    }

    def table(title: str, key: str, best: Any) -> Table:
        cases = first["sequences"]
        columns = [Column(heading, rows, key, cases, best) for heading, rows in rows_by_heading.items()]
        return Table.of(f"{title}: {_sample_size(first, 'sequences')}", columns)

    return [
        table("Jaccard distance of sampled marks", "jaccard", best=min),
        table(f"Wasserstein distance in {unit}", "wasserstein", best=min),
        table("Share of samples that are empty", "empty_share", best=None),
    ]


def _horizon(results: Results, first: Figures) -> list[Table]:
    rows = rows_at(results, "horizon")
    cases = first["sequences"]
    columns = [Column("OTD", rows, "otd", cases), Column("T-mAP", rows, "t_map", cases, best=max)]
    title = f"Forecasts of the last {first['events']:.3g} events, on average"
    return [Table.of(f"{title}: {_sample_size(first, 'sequences')}", columns)]


def identification_parts(first: Figures) -> list[str]:
    """The keys for the parts of a sequence that were scored: `first_1`, `first_2`, ..., `whole`."""
    return [key for key in first if key.startswith("first_") or key == "whole"]


def _identification(results: Results, first: Figures) -> list[Table]:
    columns = []
    for part in identification_parts(first):
        rows = rows_at(results, "identification", part)
        columns.append(Column(part.replace("_", " "), rows, "error_rate", first[part]["sequences"]))
    title = f"Share of sequences attributed to the wrong user: {_sample_size(first, 'sequences')}"
    return [Table.of(title, columns)]


def _fit(results: Results, first: Figures) -> list[Table]:
    rescaling = rows_at(results, "fit", "rescaling")
    intervals = rows_at(results, "fit", "intervals")
    gaps = first["rescaling"]["gaps"]
    predictions = first["marks"]["predictions"]
    columns = [
        Column("KS", rescaling, "ks", gaps),
        Column("p-value", rescaling, "p_value", gaps, best=None),
        Column("mark calibration", rows_at(results, "fit", "marks"), "calibration_error", predictions),
        Column("in 50% interval", intervals, "coverage_50", predictions, best=None),
        Column("in 90% interval", intervals, "coverage_90", predictions, best=None),
    ]
    title = f"Goodness of fit: {gaps:,} rescaled gaps, and {_sample_size(first['marks'], 'predictions')}"
    return [Table.of(title, columns)]


def _backtest(results: Results, first: Figures) -> list[Table]:
    if any(len(metrics["backtest"]["cutoffs"]) != len(first["cutoffs"]) for metrics in results.values()):
        return []
    tables = []
    for number, figures in enumerate(first["cutoffs"]):
        rows = rows_at(results, "backtest", "cutoffs", number)
        events = figures["actual"]
        columns = [
            Column("forecast", rows, "forecast", events, best=None),
            Column("bias", rows, "bias", events, best=None),
            Column("MAE", rows, "mae", events),
            Column("RMSE", rows, "rmse", events),
            Column("in 90% interval", rows, "coverage", events, best=None),
            Column("AUC", rows, "auc", events, best=max),
            Column("top tenth", rows, "top_decile", events, best=max),
        ]
        if "amount_mae" in figures:
            columns.append(Column("bias of amount", rows, "amount_bias", events, best=None))
            columns.append(Column("MAE of amount", rows, "amount_mae", events))
        if not figures["in_sample"]:
            note = ""
        elif first["unseen_users"]:
            note = "The model was trained on this period, but not on these users."
        else:
            note = "The model was trained on this period, so its figures are optimistic."
        size = f"{events:,} events of {figures['users']:,} users"
        title = f"Backtest of {first['horizon']} from {figures['local_cutoff']}: {size}"
        tables.append(Table.of(title, columns, note))
    return tables
