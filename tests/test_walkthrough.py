"""The commands of the two walk-throughs print what the pages say, and end in sound forecasts."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tiny_run import status_of

import tpp_jax

DOCS = Path(__file__).parents[1] / "docs" / "tutorials"


def follow(page, config, capsys):
    for language, block in re.findall(
        r"```(\w+)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL
    ):
        if language == "python":
            exec(block, {})
        elif language == "yaml":
            Path(config).write_text(block)
        for typed, shown in re.findall(r"\$ tpp-jax (.*)\n([^$]*)", block):
            assert status_of(shlex.split(typed)) == shown.startswith("tpp-jax")
            assert set(shown.splitlines()) - {"..."} <= set("".join(capsys.readouterr()).splitlines())


@pytest.mark.slow
def test_the_walkthrough_runs_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    follow("first-forecast.md", "orders.yaml", capsys)
    forecast = pd.read_csv("forecast.csv", dtype={"user": str})
    assert forecast["user"].tolist() == [f"{customer:03}" for customer in range(60)]
    assert forecast["expected_count"].sum() == pytest.approx(855 * 14 / 120, rel=0.2)
    assert set(pd.read_parquet("products.parquet")["mark"]) >= {"Café", "Tea", "Cocoa"}


@pytest.mark.slow
def test_orders_become_a_backtested_revenue_forecast(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    follow("revenue.md", "shop.yaml", capsys)
    lines, backtest = pd.read_csv("lines.csv"), pd.read_csv("backtest.csv").set_index("method")
    known = lines["customer"].isin(lines.query("date < '2024-10-07'")["customer"])
    then = lines[known & (lines["date"] >= "2024-10-07")]
    model = backtest.loc["model"]
    assert (model["actual"], model["in_sample"]) == (then.groupby(["customer", "date"]).ngroups, False)
    assert model["actual_amount"] == pytest.approx(then["paid"].sum())
    bias_of_an_order = (1 + model["amount_bias"]) / (1 + model["bias"]) - 1
    assert abs(model["bias"]) < 0.1 and abs(bias_of_an_order) < 0.1 and model["coverage"] > 0.88
    assert model["rmse"] < 1.05 * backtest.loc["bg_nbd", "rmse"] < backtest.loc["last_period", "rmse"]
    assert Path("backtest.png").stat().st_size > 10_000 < Path("revenue.png").stat().st_size
    weeks, customers = pd.read_csv("revenue.csv"), pd.read_csv("customers.csv")
    assert weeks["new_users"].mean() == pytest.approx(7 * 600 / 424, rel=0.2)
    order_value = lines["paid"].sum() / lines.groupby(["customer", "date"]).ngroups
    of_newcomers = (
        weeks.eval("overall_amount - expected_amount").sum()
        / weeks.eval("overall_count - expected_count").sum()
    )
    assert of_newcomers == pytest.approx(order_value, rel=0.15)
    assert customers["user"].tolist() == sorted(lines["customer"].unique())

    # The chance that the next basket holds a mark is how often a sampled one does.
    run, log = tpp_jax.load("runs/shop"), lines[lines["customer"] < 60]
    states, options = run.track(log), {"horizon": "12w"}
    predicted = tpp_jax.tables.predict(run, states, top=6, **options).set_index("user")
    sampled = tpp_jax.tables.sample(run, states, samples=60, **options)
    first = sampled[sampled["time"] == sampled.groupby(["user", "sample"])["time"].transform("min")]
    baskets = first.groupby("user")["sample"].nunique()
    for rank in (1, 3, 6):
        held = (first["mark"] == first["user"].map(predicted[f"mark_{rank}"])).sum()
        expected = (baskets * predicted[f"mark_{rank}_prob"]).sum()
        assert held == pytest.approx(expected, abs=4 * np.sqrt(expected))
    assert first["amount"].sum() == pytest.approx((baskets * predicted["expected_amount"]).sum(), rel=0.04)
    assert np.all(predicted.filter(regex=r"\d_prob").sum(axis=1) > 1)

    # So is the chance that a mark comes before all others, where one in the same basket counts against it.
    wanted = predicted["mark_3"].iloc[0]
    others = [mark for mark in run.marks[:-1] if mark != wanted]
    chances = tpp_jax.tables.chance(run, states, wanted, others, samples=2, **options)["prob"]
    sizes = first.groupby(["user", "sample"])["mark"].transform("size")[first["mark"] == wanted]
    alone, noise = (sizes == 1).sum(), 3 * np.sqrt(60 * chances.sum())
    assert alone == pytest.approx(60 * chances.sum(), abs=noise)
    assert len(sizes) > alone + 2 * noise
