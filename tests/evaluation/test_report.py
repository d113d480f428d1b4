"""The report's tables and plots, from made-up figures."""

import numpy as np
import pytest

from tpp_jax.evaluation.report.exhibit_plots import Palette, futures
from tpp_jax.evaluation.report.exhibits import Showcase, UserMap
from tpp_jax.evaluation.report.style import styled
from tpp_jax.evaluation.report.summary import tables_of
from tpp_jax.evaluation.tasks.continuations import Future


def likelihood_table(name, score, baseline_score, events=500, tied=0.0):
    figures = {"split": "test", "events": events, "sequences": 3, "tied_share": tied, "sce": 1.0}
    metrics = {
        "likelihood": figures | {"ll_per_event": score},
        "baselines": {"poisson": figures | {"ll_per_event": baseline_score}},
    }
    [table] = tables_of({name: metrics}, "days")["likelihood"]
    return table


@pytest.mark.parametrize(
    ("events", "tied", "shown"), [(500, 0.95, "ties were spread"), (7, 0.0, "too little")]
)
def test_a_table_warns_of_ties_and_hides_a_score_from_a_handful_of_cases(events, tied, shown):
    text = likelihood_table("run", -1.234, -2.0, events, tied).as_text()
    assert shown in text and ("-1.234" in text) == (events == 500)


@pytest.mark.parametrize("name", ["run", "Poisson baseline"])
def test_only_a_figure_that_beats_another_is_marked_best(name):
    run, baseline = likelihood_table(name, -1.0, -2.0).rows.values()
    assert [str(cell) for cell in run] == ["-1.000", "1.000", "–", "–"]
    assert [cell.best for cell in run + baseline] == [True] + [False] * 7


def test_a_mark_has_one_colour_in_every_panel():
    def showcase(marks):
        events = Future(np.arange(3.0), np.array(marks))
        return Showcase("u", events, 3.0, events.times, events.times, 1.0, [events])

    showcases = [showcase([0, 0, 1]), showcase([2, 1, 1])]
    palette = Palette(showcases, UserMap(np.zeros((2, 2)), np.array([2, 2]), np.ones(2)), list("abc"))
    with styled():
        legends = [axes.get_legend() for axes in futures(showcases, palette, "days").axes]
    seen = {
        (t.get_text(), h.get_color())
        for box in legends
        for t, h in zip(box.texts, box.legend_handles, strict=True)
    }
    assert len(seen) == len(dict(seen)) == len({colour for _, colour in seen}) == 3
