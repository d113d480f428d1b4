"""The plot of a backtest: each total as it grew, against the model's forecast of it."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tpp_jax.evaluation.report.style import COLOURS, WIDTH, LineStyle, with_legend
from tpp_jax.evaluation.report.summary import METHODS
from tpp_jax.evaluation.report.table import Figures

MOST_ACROSS = 4  # panels in a row
# For each kind of total, its name on the axis, and the key of a classical method's forecast of it.
TOTALS = {"count": ("events", "forecast"), "amount": ("amount", "forecast_amount")}
ACTUAL: LineStyle = {"color": "#222222", "lw": 1.6}
MODEL: LineStyle = {"color": COLOURS[0], "lw": 1.6}
INTERVAL: LineStyle = {"color": COLOURS[0], "alpha": 0.15}
METHOD_STYLES: dict[str, LineStyle] = {
    method: {"color": colour, "marker": marker, "ms": 5, "ls": ""}
    for method, colour, marker in zip(METHODS, COLOURS[1:], "s^D", strict=False)
}


def backtests(cutoffs: list[Figures], unit: str) -> Figure:
    """A panel for each cutoff and kind of total. The panels of one cutoff are above one another."""
    kinds = list(cutoffs[0]["curves"])
    across = min(len(cutoffs), MOST_ACROSS)
    down = len(kinds) * math.ceil(len(cutoffs) / across)
    figure = Figure((min(WIDTH, 4 + 3.5 * across), 0.6 + 2.8 * down))
    grid = figure.add_gridspec(down, across)
    for number, figures in enumerate(cutoffs):
        band, column = divmod(number, across)
        for row, kind in enumerate(kinds, start=band * len(kinds)):
            _draw_total(figure.add_subplot(grid[row, column]), figures, kind, unit)
    legend = {"actual": ACTUAL, "model": MODEL, "model's interval": INTERVAL | {"lw": 8}}
    legend |= {METHODS[method]: style for method, style in METHOD_STYLES.items()}
    return with_legend(figure, legend)


def _draw_total(axes: Axes, figures: Figures, kind: str, unit: str) -> None:
    noun, forecast_key = TOTALS[kind]
    curve = {name: [0, *values] for name, values in figures["curves"][kind].items()}
    waits = curve["waits"]
    axes.fill_between(waits, curve["low"], curve["high"], lw=0, **INTERVAL)
    axes.plot(waits, curve["mean"], **MODEL)
    axes.plot(waits, curve["actual"], **ACTUAL)
    # The classical methods forecast only the total at the end of the horizon.
    for method, style in METHOD_STYLES.items():
        axes.plot(waits[-1], figures["baselines"][method][forecast_key], **style)
    title = f"From {figures['local_cutoff']}"
    if figures["in_sample"]:
        title += "\n(within the training dates)"
    axes.set(title=title, xlabel=f"{unit} ahead", ylabel=f"{noun} so far")
    axes.yaxis.set_major_formatter("{x:,.10g}")
