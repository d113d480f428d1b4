"""Plots of single sequences and users, in which each common mark has a colour."""

import numpy as np
from jaxtyping import Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from tpp_jax.evaluation.report.exhibits import Showcase, UserMap
from tpp_jax.evaluation.report.style import COLOURS, LONGEST_LABEL, WIDTH
from tpp_jax.evaluation.report.table import printable

Marks = Int[np.ndarray, " events"]

OTHERS_COLOUR = "#b4b4b4"
TIGHT_LEGEND: dict = {"labelspacing": 0.2, "handletextpad": 0.1, "borderaxespad": 0.2, "borderpad": 0}


class Palette:
    """One colour for each of the commonest marks of the exhibits, throughout the page."""

    def __init__(self, showcases: list[Showcase], users: UserMap | None, labels: list[str]) -> None:
        exhibits = [shown.events.marks for shown in showcases]
        if users is not None:
            exhibits.append(users.favourite)
        shares = np.zeros(len(labels))
        for marks in exhibits:
            shares += np.bincount(marks, minlength=len(labels)) / len(marks)
        commonest = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        self.colours = dict(zip(commonest.tolist(), COLOURS, strict=False))
        self.labels = labels

    def colours_of(self, marks: Marks) -> list[str]:
        return [self.colours.get(mark, OTHERS_COLOUR) for mark in marks]

    def add_legend(self, axes: Axes, marks: Marks) -> None:
        """Name the colours of the marks that a panel shows, beside that panel."""
        names = {colour: self.labels[mark] for mark, colour in self.colours.items() if mark in marks}
        if len(names) < len(np.unique(marks)):
            names[OTHERS_COLOUR] = "others"
        axes.legend(
            [Line2D([], [], color=colour, marker="o", ls="") for colour in names],
            [printable(name, LONGEST_LABEL) for name in names.values()],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize=8.5,
            **TIGHT_LEGEND,
        )


def intensities(showcases: list[Showcase], palette: Palette, unit: str) -> Figure:
    figure = _panel_for_each(showcases, unit)
    for axes, shown in zip(figure.axes, showcases, strict=True):
        axes.plot(shown.times, np.maximum(shown.intensity, 1e-30), color="#333333", lw=0.9)
        axes.set(yscale="log", ylabel="total intensity")
        decades = np.ptp(np.log10(axes.get_ylim()))
        axes.yaxis.set_major_formatter("{x:g}")  # the default writes mathtext, which is switched off
        axes.yaxis.set_minor_formatter("{x:g}" if decades < 1 else NullFormatter())
        colours = palette.colours_of(shown.events.marks)
        axes.vlines(shown.events.times, 0, 1, colours, lw=1.2, transform=axes.get_xaxis_transform(), zorder=0)
        palette.add_legend(axes, shown.events.marks)
    return figure


def futures(showcases: list[Showcase], palette: Palette, unit: str) -> Figure:
    """In each panel, the true sequence in the top row, and a sampled future in each row below it."""
    figure = _panel_for_each(showcases, unit)
    for axes, shown in zip(figure.axes, showcases, strict=True):
        rows = [shown.events, *shown.futures]
        axes.axvspan(0, shown.cut, color="#f0f0f0", lw=0, zorder=0)
        axes.hlines(0, 0, shown.end, "#777777", lw=0.8)
        axes.hlines(range(1, len(rows)), shown.cut, shown.end, "#dddddd", lw=0.8)
        for number, row in enumerate(rows):
            heights = np.full(len(row.times), number)
            colours = palette.colours_of(row.marks)
            axes.scatter(row.times, heights, 30, colours, edgecolors="white", lw=0.5, zorder=3)
        axes.set_yticks(range(len(rows)), ["true", *(f"sample {n}" for n in range(1, len(rows)))])
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.tick_params(left=False)
        axes.spines.left.set_visible(False)
        palette.add_legend(axes, np.concatenate([row.marks for row in rows]))
    return figure


def users(user_map: UserMap, palette: Palette) -> Figure:
    figure = Figure((0.8 * WIDTH, 5.5))
    axes = figure.subplots()
    x, y = user_map.places.T
    sizes = 8 + 70 * np.sqrt(user_map.events / user_map.events.max())
    axes.scatter(x, y, sizes, palette.colours_of(user_map.favourite), alpha=0.75, lw=0)
    axes.set(xlabel="first principal component", ylabel="second principal component")
    palette.add_legend(axes, user_map.favourite)
    return figure


def _panel_for_each(showcases: list[Showcase], unit: str) -> Figure:
    figure = Figure((WIDTH, 0.4 + 2.0 * len(showcases)))
    figure.subplots(len(showcases))
    for axes, shown in zip(figure.axes, showcases, strict=True):
        span = shown.end or 1.0
        axes.set(title=f"User {printable(shown.user, LONGEST_LABEL)}", xlim=(-0.01 * span, 1.01 * span))
    figure.axes[-1].set_xlabel(f"{unit} into the sequence")
    return figure
