"""What the report's plots share. Nothing here touches pyplot or leaves a matplotlib setting changed."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tpp_jax.evaluation.report.summary import BASELINES
from tpp_jax.evaluation.report.table import printable

LineStyle = dict[str, Any]  # keywords of `Axes.plot`

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b")
WIDTH = 10.5  # of a figure that fills the page, in inches
LONGEST_LABEL = 32  # characters
BASELINE_STYLES: dict[str, LineStyle] = {
    BASELINES["counts"]: {"color": "#333333", "ls": "--", "lw": 1.1},
    BASELINES["previous_mark"]: {"color": "#666666", "ls": "-.", "lw": 1.1},
    BASELINES["poisson"]: {"color": "#888888", "ls": ":", "lw": 1.3},
}
RC_PARAMS: Any = {
    "text.parse_math": False,  # ids and marks may hold a dollar sign
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser has glyphs for more scripts than matplotlib has
    "svg.hashsalt": "report",
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Figures must be both drawn and saved inside this context."""
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def line_styles(names: Iterable[str]) -> dict[str, LineStyle]:
    """A style for each run or baseline. Runs are in colour, and baselines in grey."""
    styles = {}
    for number, name in enumerate(names):
        dashes = "-" if number < len(COLOURS) else "-."
        in_colour = {"color": COLOURS[number % len(COLOURS)], "ls": dashes, "lw": 1.6}
        styles[name] = BASELINE_STYLES.get(name, in_colour)
    return styles


def with_legend(figure: Figure, styles: dict[str, LineStyle]) -> Figure:
    """Put one legend below all the panels, in as many columns as fit."""
    handles = [Line2D([], [], **style) for style in styles.values()]
    labels = [printable(name, LONGEST_LABEL) for name in styles]
    characters_across = int(12 * figure.get_figwidth())
    characters_per_entry = max(map(len, labels)) + 6
    columns = max(1, characters_across // characters_per_entry)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)
    return figure
