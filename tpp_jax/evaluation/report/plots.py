"""Plots of the training history and of the figures in metrics.json, with a line for each run."""

import os
import re
from collections.abc import Iterable

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tpp_jax.errors import InputError
from tpp_jax.evaluation.report.style import WIDTH, line_styles, styled, with_legend
from tpp_jax.evaluation.report.summary import Results, first_run, identification_parts, rows_at
from tpp_jax.evaluation.report.table import FEWEST_CASES, Figures

HEIGHT = 3.3  # inches
GUIDE_COLOUR = "#e2e2e2"
OBSERVED_COLOUR = "#d4d4d4"
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def learning_curves(histories: dict[str, list[Figures]], with_amounts: bool) -> Figure:
    quantity = "Log-likelihood per event" + " with amounts" * with_amounts
    figure = Figure((WIDTH, HEIGHT))
    styles = line_styles(histories)
    for axes, split in zip(figure.subplots(1, 2, sharey=True), ("train", "validation"), strict=True):
        for name, history in histories.items():
            scores = _floats(record[f"{split}_ll_per_event"] for record in history)
            axes.plot([record["epoch"] for record in history], scores, marker=".", **styles[name])
        axes.set(title=f"{quantity}, {split} split", xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return with_legend(figure, styles)


def over_time(results: Results, unit: str) -> Figure:
    """The three parts of the likelihood against time. A run's line has a band of one standard error."""
    figure = Figure((WIDTH, HEIGHT))
    rows = rows_at(results, "over_time")
    styles = line_styles(rows)
    times = first_run(results)["over_time"]["times"]
    titles = {"sce": "SCE (marks)", "pp_plus": "PP+ (rate at events)", "pp_minus": "PP− (mean rate)"}
    for axes, (key, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        for name, figures in rows.items():
            values = _floats(figures[key])
            axes.plot(times, values, **styles[name])
            if name in results:
                errors = _floats(figures[f"{key}_se"])
                colour = styles[name]["color"]
                axes.fill_between(times, values - errors, values + errors, color=colour, alpha=0.13, lw=0)
        axes.set(title=title, xlabel=f"{unit} into the sequence", xlim=(0, None))
    return with_legend(figure, styles)


def save_over_time(results: Results, path: str | os.PathLike[str], unit: str = "days") -> None:
    """Save the counterpart of the paper's Figure C, from the metrics of each run by its name."""
    for name, metrics in results.items():
        if "over_time" not in metrics:
            raise InputError(f"The metrics of {name} have no over_time: evaluate with that task.")
    with styled():
        over_time(results, unit).savefig(path, dpi=130)


def identification(results: Results) -> Figure:
    figure = Figure((0.6 * WIDTH, HEIGHT))
    axes = figure.subplots()
    first = first_run(results)["identification"]
    parts = [part for part in identification_parts(first) if first[part]["sequences"] >= FEWEST_CASES]
    rows_by_part = [rows_at(results, "identification", part) for part in parts]
    styles = line_styles(rows_by_part[0])

    def broken(values: Iterable[float | None]) -> np.ndarray:
        """The last part is the whole sequence, which may have any length, so the line breaks before it."""
        return np.insert(_floats(values), -1, np.nan)

    for name, style in styles.items():
        rates = broken(rows[name]["error_rate"] for rows in rows_by_part)
        errors = broken(rows[name]["error_rate_se"] for rows in rows_by_part)
        axes.errorbar(broken(range(len(parts))), rates, errors, marker="o", ms=4, **style)
    axes.set_xticks(range(len(parts)), [part.removeprefix("first_") for part in parts])
    axes.set(title="Share of sequences attributed to the wrong user", xlabel="events seen", ylim=(0, None))
    return with_legend(figure, styles)


def fit(results: Results) -> Figure:
    """Three plots in which a true model lies on the diagonal."""
    figure = Figure((WIDTH, 3.8))
    gaps, marks, intervals = figure.subplots(1, 3)
    rescaling = rows_at(results, "fit", "rescaling")
    styles = line_styles(rescaling)
    for axes in (gaps, marks, intervals):
        axes.axline((0, 0), slope=1, color=GUIDE_COLOUR, lw=4, zorder=0)

    expected = -np.log1p(-np.array(first_run(rescaling)["levels"]))
    for name, figures in rescaling.items():
        gaps.plot(expected, _floats(figures["quantiles"]), **styles[name])
    right = 1.05 * expected[-1]
    top = np.clip(gaps.get_ylim()[1], right, 2 * right)
    gaps.set(title="Rescaled gaps (QQ)", xlabel="Exp(1) quantile", ylabel="observed quantile")
    gaps.set(xlim=(0, right), ylim=(0, top))

    for name, bins in rows_at(results, "fit", "marks").items():
        confidence, accuracy, counts = (_floats(bins[key]) for key in ("confidence", "accuracy", "counts"))
        sizes = 4 + 60 * np.sqrt(counts / counts.sum())
        marks.plot(confidence, accuracy, **styles[name])
        marks.scatter(confidence, accuracy, sizes, styles[name]["color"], lw=0)
    marks.set(title="Likeliest mark", ylabel="share that were right")

    for name, figures in rows_at(results, "fit", "intervals").items():
        keys = [key for key in figures if re.fullmatch(r"coverage_\d+", key)]
        levels = [int(key.removeprefix("coverage_")) / 100 for key in keys]
        intervals.plot(levels, _floats(figures[key] for key in keys), marker=".", **styles[name])
    intervals.set(title="Interval for the next time", ylabel="share inside")

    for axes in (marks, intervals):
        axes.set(xlabel="predicted probability", xlim=(0, 1.02), ylim=(0, 1.02))
    return with_legend(figure, styles)


def week(weeks: dict[str, Figures]) -> Figure:
    """The events in each hour as a filled area, and each run's expectation as a line."""
    figure = Figure((WIDTH, HEIGHT))
    axes = figure.subplots()
    first = first_run(weeks)
    axes.stairs(first["observed"], fill=True, color=OBSERVED_COLOUR)
    legend = {"observed": {"color": OBSERVED_COLOUR, "lw": 8}}
    for name, style in line_styles(weeks).items():
        # Each run may have measured another sample of the split.
        scale = sum(first["observed"]) / max(sum(weeks[name]["observed"]), 1)
        expected = scale * _floats(weeks[name]["expected"])
        axes.stairs(expected, baseline=None, color=style["color"], ls=style["ls"], lw=1.2)
        legend[f"expected by {name}"] = style
    midnights = 24 * np.arange(len(WEEKDAYS) + 1)
    axes.set_xticks(midnights, [""] * len(midnights))
    axes.set_xticks(midnights[:-1] + 12, WEEKDAYS, minor=True)
    axes.tick_params(axis="x", which="minor", length=0)
    axes.grid(axis="x", color=GUIDE_COLOUR)
    axes.set_title(f"Events in each hour of the week, {first['timezone']}")
    axes.set(xlim=(0, midnights[-1]), ylim=(0, None))
    return with_legend(figure, legend)


def _floats(values: Iterable[float | None]) -> np.ndarray:
    """An array with NaN, which matplotlib skips, in place of `None`."""
    return np.array(list(values), float)
