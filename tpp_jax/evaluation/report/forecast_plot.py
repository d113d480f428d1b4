"""The chart of a business: its past, and the forecast for known and new users, with its interval."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from tpp_jax.evaluation.report.style import COLOURS, WIDTH, LineStyle, with_legend
from tpp_jax.evaluation.report.table import Figures, rounded

PAST: LineStyle = {"color": "#222222", "lw": 1.6}
EVERYONE: LineStyle = {"color": COLOURS[0], "lw": 2.2}
KNOWN: LineStyle = {"color": COLOURS[1], "lw": 1.6, "ls": "--"}
INTERVAL: LineStyle = {"color": COLOURS[0], "alpha": 0.15}
NOW: LineStyle = {"color": "#bbbbbb", "lw": 1, "zorder": 0}


def forecast_chart(outlook: Figures) -> Figure:
    """A panel for the counts, and one for the amounts if there are any. `runs.outlook` makes the figures."""
    quantities = outlook["quantities"]
    figure = Figure((WIDTH, 5.9 if len(quantities) > 1 else 4.6))
    panels = figure.subplots(len(quantities), sharex=True, squeeze=False)[:, 0]
    for axes, quantity in zip(panels, quantities, strict=True):
        _draw(axes, outlook, quantity)

    counts = quantities["count"]
    legend = {} if counts["past"] is None else {"actual": PAST}
    if counts["overall"]:
        legend |= {"known and new users": EVERYONE, "known users only": KNOWN}
    else:
        legend |= {"known users": EVERYONE}
    return with_legend(figure, legend | {f"{outlook['interval']:.0%} interval": INTERVAL | {"lw": 8}})


def _draw(axes: Axes, outlook: Figures, quantity: str) -> None:
    series = outlook["quantities"][quantity]
    forecast = series["overall"] or series["known"]
    edges = _times(outlook["edges"])
    if series["past"] is not None and len(series["past"]):
        axes.plot(_middles(_times(outlook["past_edges"])), series["past"], **PAST)
        axes.axvline(edges[0], **NOW)

    # The lines run to both ends of the horizon, so that even a single period shows.
    times = np.concatenate([edges[:1], _middles(edges), edges[-1:]])
    mean, low, high = (np.pad(forecast[name], 1, "edge") for name in ("mean", "low", "high"))
    axes.fill_between(times, low, high, lw=0, **INTERVAL)
    axes.plot(times, mean, **EVERYONE)
    if series["overall"]:
        axes.plot(times, np.pad(series["known"]["mean"], 1, "edge"), **KNOWN)

    noun = f"{outlook['event'].capitalize()}s" if quantity == "count" else "Amount"
    expected = f"{rounded(forecast['total'])} expected in the next {outlook['horizon']}"
    axes.set_title(f"{noun} per {outlook['period']}: {expected}", fontsize=13)
    axes.set_ylim(bottom=min(axes.dataLim.y0, 0))
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.tick_params(labelsize=11)
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    if edges.dtype.kind == "M":
        locator = AutoDateLocator()
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))


def _times(edges: list[Any]) -> np.ndarray:
    return np.array(edges, "datetime64[s]" if isinstance(edges[0], str) else float)


def _middles(edges: np.ndarray) -> np.ndarray:
    return edges[:-1] + np.diff(edges) / 2
