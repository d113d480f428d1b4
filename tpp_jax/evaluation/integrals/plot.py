"""The plot of each rule's error against its cost."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

FLOOR = 1e-9  # an error of exactly zero has no place on a log axis
COSTS = {
    "microseconds_per_sequence": "Microseconds per sequence",
    "points_per_sequence": "Points per sequence",
}


def error_against_cost(table: Any, title: str, tolerance: float, best: int | None) -> Figure:
    """One colour for each rule, with a solid line if it is warped. The row `best` gets a ring."""
    figure = Figure((11, 4.8), layout="constrained")
    figure.suptitle(title)
    table = table.assign(rms_error=table.rms_error.clip(lower=FLOOR))
    colours = {name: f"C{number}" for number, name in enumerate(table.rule.unique())}
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (cost, label) in zip(panels, COSTS.items(), strict=True):
        shown = table[table[cost] > 0]
        for (name, warp), rows in shown.groupby(["rule", "warp"], sort=False):
            axes.plot(
                rows[cost],
                rows.rms_error,
                "o-" if warp else "s--",
                color=colours[name],
                markerfacecolor=None if warp else "white",
                markersize=5,
                label=f"{name}, warped" if warp else name,
            )
        axes.axhline(tolerance, color="grey", linestyle=":", label=f"tolerance {tolerance:g}")
        if best in shown.index:
            ring = shown.loc[best, cost], shown.loc[best, "rms_error"]
            axes.plot(*ring, "ko", markersize=14, fillstyle="none", label="cheapest within tolerance")
        axes.set(xscale="log", yscale="log", xlabel=label)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("RMS error, nats per sequence")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
