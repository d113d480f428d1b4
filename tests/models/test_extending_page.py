import inspect
import re
import sys
import types
import typing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tpp_jax
from tpp_jax import InputError, extend, tables
from tpp_jax.extend import Status
from tpp_jax.integrators import GaussLegendre
from tpp_jax.io import formats

PAGES = [Path(__file__).parents[2] / "docs" / name for name in ("tutorials/research.md", "how-to/extend.md")]


pytestmark = [pytest.mark.xdist_group("extending"), pytest.mark.slow]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    page = types.ModuleType("extending_page")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, page.__name__, page)
        patch.setitem(formats.FORMATS, ".feather", "")  # so that the page's own format is removed again
        patch.chdir(tmp_path_factory.mktemp("extending"))
        text = "".join(path.read_text(encoding="utf-8") for path in PAGES)
        for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(example, vars(page))
        yield page


def test_a_decoder_and_an_integrator_give_what_the_page_says(page):
    background = page.echo.intensity(page.sequences[1], [0.5]).sum()
    assert page.scores[1] == pytest.approx(-background, rel=1e-5)
    np.testing.assert_allclose(page.by_midpoints, page.log_likelihoods, atol=1e-4)
    assert page.messages == [Status.DONE.message] * 2
    assert page.comparison.table.rule.tolist() == ["gauss_legendre", "Midpoint"]
    assert page.comparison.cheapest(0.01) == GaussLegendre(24)


def test_a_loop_of_ones_own_learns_and_its_run_is_like_any_other(page):
    baselines = page.metrics["baselines"]
    assert page.metrics["likelihood"]["ll_per_event"] > baselines["counts"]["ll_per_event"] + 1
    loaded = tpp_jax.load("runs/own")
    assert loaded.digest == page.trained.digest != page.own.digest and loaded.clock == page.data.clock
    assert page.next_events["start"].iloc[0] > page.log["time"].max() and len(page.next_events) == 40


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda params: dict(list(params.items())[1:]), "and this one None"),
        (lambda params: params | {"extra": np.zeros(2)}, "extra has the shape None"),
        (lambda params: {name: value[:1] for name, value in params.items()}, "has the shape"),
        (lambda params: {name: value * np.nan for name, value in params.items()}, "not finite"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(page, change, words):
    with pytest.raises(InputError, match=words):
        page.own.with_params(change(page.own.params))


def test_a_decoders_own_setting_acts_and_is_stored(page):
    page.echo.save("runs/echo")
    quiet, *after = tpp_jax.load("runs/echo").intensity(page.sequences[0], [0.1, 2.0, 3.0])
    np.testing.assert_allclose((after[1] - quiet) / (after[0] - quiet), np.exp(-0.5), rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"options": {"decoy": 1}}, "no setting model.options.decoy. Did you mean model.options.decay"),
        ({"options": {"decay": "fast"}}, "model.options.decay is 'fast': give a number"),
        ({"options": {"decay": [1]}}, "one number, text or truth value"),
        ({"options": {"decay": 1}, "decoder": "nhp"}, "nhp has no `Settings`"),
        (
            {"cell": "extending_page:Echo", "decoder": "rmtpp", "options": {}},
            "subclass tpp_jax.extend.History",
        ),
    ],
)
def test_settings_that_do_not_fit_are_refused(page, settings, words):
    with pytest.raises(InputError, match=words):
        tpp_jax.Run.untrained(replace(page.echo.config.model, **settings), ["a"])


def test_three_parts_of_ones_own_are_trained_in_the_default_model(page):
    run = page.custom
    assert (run.config.model.decoder, run.model.timed) == ("stream", True)
    own = {"backbone.history.project.kernel", "time_law.layer.kernel", "mark_law.follows"}
    assert all(np.abs(run.params[f"decoder.{name}"]).max() > 0.1 for name in own)
    assert not any("gates" in name or "prior" in name for name in run.params)
    # Each user had 20 events in 8 weeks.
    assert page.forecast["expected_count"].mean() == pytest.approx(2.5, rel=0.4)


def test_parts_of_ones_own_serve_saved_states_and_every_table(page, tmp_path):
    page.custom.save(tmp_path / "run")
    run, log = tpp_jax.load(tmp_path / "run"), page.log
    early = log["time"] < "2024-02-01"
    run.track(log[early], now="2024-02-01").save(tmp_path / "users.states")
    states = run.load_states(tmp_path / "users.states").update(log[~early])

    predicted = tables.predict(run, states, "1d")
    pd.testing.assert_frame_equal(
        predicted.select_dtypes("number"), tables.predict(run, log, "1d").select_dtypes("number"), rtol=1e-3
    )
    simulated = tables.sample(run, states, "1d", samples=100).groupby(["user", "sample"]).ngroups
    assert simulated / 100 == pytest.approx(predicted["event_prob"].sum(), rel=0.1)
    either = tables.chance(run, states, marks=run.marks[:-1], horizon="1d")
    np.testing.assert_allclose(either["prob"], predicted["event_prob"], rtol=0.05)
    by_event = tables.score(run, log, by="event")
    assert by_event.loc[by_event["mark"] == "b", "mark_surprise"].median() < 0.2
    assert tables.embed(run, states).shape == (40, 33)
    with pytest.warns(tpp_jax.InputWarning, match="inside the training data"):
        assert np.isfinite(tables.backtest(run, log, "7d", cutoffs="2024-02-12", samples=100)["rmse"]).all()


def test_extend_has_every_type_that_its_contract_names():
    def named(kind):
        yield kind
        for part in typing.get_args(kind):
            yield from named(part)

    owners = (
        extend.Decoder,
        extend.History,
        extend.TimeLaw,
        extend.MarkLaw,
        extend.AmountLaw,
        extend.Blueprint,
        extend.Event,
        extend.References,
    )
    members = [getattr(m, "fget", m) for owner in owners for n, m in inspect.getmembers(owner) if n[0] != "_"]
    kinds = {
        found
        for thing in (*owners, *filter(inspect.isfunction, members))
        for kind in inspect.get_annotations(thing).values()
        for found in named(kind)
        if inspect.isclass(found) and found.__module__.startswith("tpp_jax")
    }
    assert len(kinds) > 9 and kinds <= {getattr(extend, name) for name in extend.__all__}


def test_held_out_sequences_give_the_score_of_evaluate(page):
    assert page.per_event == pytest.approx(page.metrics["likelihood"]["ll_per_event"], rel=1e-4)
    assert len(page.futures) == 3
    with pytest.raises(InputError, match="list of sequences"):
        page.trained.log_likelihood(page.data)
