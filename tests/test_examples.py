"""Each script of `examples/` gives a sound result at a small size."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module


@pytest.mark.slow
def test_the_papers_models_are_tabled_and_drawn(example, tmp_path):
    table = example("paper_models").main(tmp_path, aircraft=30, epochs=1)
    assert table.shape == (4, 5) and table.notna().all(axis=None)
    assert table["log-likelihood"].between(-8, -3).all() and table["log-likelihood"].is_unique
    assert (tmp_path / "over-time.png").stat().st_size > 10_000


def test_a_loop_recovers_the_rates_of_a_poisson_process(example):
    script = example("log_likelihood")
    assert script.main(sequences=128, steps=100) == pytest.approx(script.TRUE_RATES, rel=0.2)


def test_quadrature_beats_monte_carlo_and_both_samplers_agree(example):
    comparison, mean_counts = example("integrals_and_thinning").main(sequences=8, futures=250)
    uniform, _, quadrature = comparison.table["rms_error"]
    assert quadrature < uniform / 100
    assert mean_counts["checked"] == pytest.approx(mean_counts["bound"], rel=0.15)


def test_a_time_law_of_ones_own_recovers_its_shape(example):
    script = example("own_time_law")
    assert script.main(users=100, epochs=6) == pytest.approx(script.TRUE_SHAPE, abs=0.3)


@pytest.mark.slow
def test_a_shop_gets_its_forecast_its_customers_and_its_update(example, tmp_path):
    found = example("shop").main(tmp_path / "run", customers=200, epochs=3)
    lines = found["lines"]
    last_weeks = lines["time"] > lines["time"].max() - 8 * found["weeks"]["start"].diff().iloc[1]
    assert found["weeks"]["overall_amount"].sum() == pytest.approx(lines["paid"][last_weeks].sum(), rel=0.3)
    assert (found["best"]["active_prob"] > 0.5).all()
    assert len(found["next_orders"]) == lines["user"].nunique()
