"""The sentences that `train` ends with, for models that are known to be right or wrong."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from known_process import BACKGROUND, LABELS, known_run, write_windows

import tpp_jax
from tpp_jax.cli.evaluation import report_on
from tpp_jax.errors import NumericalError
from tpp_jax.evaluation.tasks import backtest as backtest_task

END, LAST_QUARTER = 24, 18


def log_of(users=300, early_spread=0.0):
    """Poisson events at the background rates. Before the last quarter, users' rates may differ."""
    rng = np.random.default_rng(0)
    rows = []
    for user, factor in enumerate(rng.lognormal(0, early_spread, users)):
        for start, end, rate in ((0, LAST_QUARTER, factor), (LAST_QUARTER, END, 1)):
            times = rng.uniform(start, end, rng.poisson(rate * BACKGROUND.sum() * (end - start)))
            rows += [(user, time) for time in times]
    marks = rng.choice(LABELS, len(rows), p=BACKGROUND / BACKGROUND.sum())
    return pd.DataFrame(rows, columns=["user", "time"]).assign(mark=marks)


@pytest.fixture
def report(capsys):
    def printed(log, rate=1.0, **settings):
        data = tpp_jax.load_events(log, **{"window": 3, "start": 0, "end": END, "tick": 0} | settings)
        run = known_run(data, background=rate * BACKGROUND, jump=0.0)
        report_on(replace(run, trained_until=data.fitted_until), data)
        return capsys.readouterr().out

    return printed


def test_a_model_whose_rates_are_too_high_is_called_worse_and_its_total_is_given(report):
    said = report(log_of(), rate=1.6)
    assert "The model is worse than counting" in said
    assert "60 users over 6 time units from 18, the model is worse than BG/NBD" in said
    percent, forecast, came = re.search(r"was (.*)% too high \((\d+) events forecast, (\d+)", said).groups()
    assert int(forecast) == pytest.approx(60 * 6 * 1.6 * BACKGROUND.sum(), rel=0.03)
    assert float(percent) == pytest.approx(100 * (int(forecast) / int(came) - 1), abs=0.3)
    assert "fitted to other users' events of that same period" in said


def test_a_difference_within_the_noise_is_not_claimed(report):
    said = report(log_of())
    assert "not clearly better or worse than BG/NBD" in said
    assert "no better than counting" in said


def test_under_a_split_by_time_the_backtest_is_a_true_forecast_of_the_test_split(report):
    log = log_of(100, early_spread=0.7)
    said = report(log, split="time", test_share=0.25)
    assert "from 18, the model is better than BG/NBD" in said
    assert f"{(log['time'] >= LAST_QUARTER).sum()} came" in said
    assert "same period" not in said and "counting" not in said


def test_a_late_end_does_not_leave_the_backtest_without_events(report):
    assert "15 time units from 9," in report(log_of(), end=60)


def test_a_runaway_forecast_is_a_sentence_and_not_a_failure(report):
    with mock.patch("tpp_jax.runs.backtesting.backtest", side_effect=NumericalError("It ran away.")):
        assert "refused in a backtest, so do not rely on it. It ran away." in report(log_of())


def test_it_says_why_there_is_no_backtest(report, tmp_path, capsys):
    assert "There is no backtest. It needs 20 held-out users" in report(log_of(50))
    assert "use a shorter data.window" in report(log_of(), window=20)
    data = tpp_jax.load_events(write_windows(tmp_path / "few.jsonl", 10, 4), test_share=0.6)
    report_on(known_run(data), data)
    assert "There is no backtest. Ready-made sequences share no clock." in capsys.readouterr().out


def test_the_backtest_task_records_a_runaway_forecast_too():
    data = tpp_jax.load_events(log_of(), window=3, start=0, end=END, tick=0)
    runaway = mock.patch.object(backtest_task, "backtest", side_effect=NumericalError("It ran."))
    with runaway, pytest.warns(tpp_jax.InputWarning, match="refused in the backtest. It ran."):
        metrics = tpp_jax.evaluate(known_run(data), data, tasks="backtest")
    assert metrics["backtest"] == {"cutoffs": [], "refused": "It ran."}
