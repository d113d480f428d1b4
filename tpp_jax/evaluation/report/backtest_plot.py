"""The plot of a backtest: each total as it grew, against the model's forecast of it."""

from pathlib import Path

from matplotlib.figure import Figure

from tpp_jax.evaluation.report.plots import COLOURS, WIDTH, styled, with_legend
from tpp_jax.evaluation.report.summary import METHODS, Figures
from tpp_jax.io.files import replacing

MOST_ACROSS = 4
TITLES = {"count": ("events", "forecast"), "amount": ("amount", "forecast_amount")}
MARKERS = dict(zip(METHODS, "s^D", strict=True))


def backtests(cutoffs: list[Figures], unit: str) -> Figure:
    """A panel for each cutoff and total. The classical methods forecast only the end of the horizon."""
    kinds, across = list(cutoffs[0]["curves"]), min(len(cutoffs), MOST_ACROSS)
    down = len(kinds) * -(-len(cutoffs) // across)
    figure = Figure((min(WIDTH, 4 + 3.5 * across), 0.6 + 2.8 * down))
    for number, found in enumerate(cutoffs):
        for row, kind in enumerate(kinds):
            place = (number // across * len(kinds) + row) * across + number % across
            axes, curve, (noun, key) = (
                figure.add_subplot(down, across, place + 1),
                found["curves"][kind],
                TITLES[kind],
            )
            waits, actual, mean, low, high = (
                [0, *curve[name]] for name in ("waits", "actual", "mean", "low", "high")
            )
            axes.fill_between(waits, low, high, color=COLOURS[0], alpha=0.15, lw=0)
            axes.plot(waits, mean, color=COLOURS[0], lw=1.6)
            axes.plot(waits, actual, color="#222222", lw=1.6)
            for colour, (method, marker) in zip(COLOURS[1:], MARKERS.items(), strict=False):
                axes.plot(waits[-1], found["baselines"][method][key], marker, color=colour, ms=5)
            cutoff = str(found["cutoff"]).removesuffix("T00:00:00Z")
            axes.set(title=f"From {cutoff}" + ", in sample" * bool(found["in_sample"]))
            axes.set(xlabel=f"{unit} ahead", ylabel=f"{noun} so far")
            axes.yaxis.set_major_formatter("{x:,.10g}")
    looks: list[Figures] = [
        {"color": "#222222"},
        {"color": COLOURS[0]},
        {"color": COLOURS[0], "alpha": 0.15, "lw": 8},
    ]
    looks += [
        {"color": c, "marker": m, "ls": ""} for c, m in zip(COLOURS[1:], MARKERS.values(), strict=False)
    ]
    return with_legend(figure, ["actual", "model", "its interval", *METHODS.values()], looks)


def save_backtests(cutoffs: list[Figures], path: Path, unit: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with styled(), replacing(path) as scratch:
        backtests(cutoffs, unit).savefig(scratch, dpi=110)
