"""The reserved mark is no prediction, and the marks that `max_marks` cut are not news."""

import warnings

import numpy as np
import pandas as pd
import pytest
from known_process import LABELS, known_run

import tpp_jax
from tpp_jax import InputWarning
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.sample import SequenceSample
from tpp_jax.evaluation.tasks.continuations import true_futures

SHARES = [0.3, 0.2, 0.1, 0.4]  # The reserved mark is the commonest.


@pytest.fixture(scope="module")
def log():
    row = np.arange(100)
    marks = np.resize(np.repeat([*LABELS, ""], [3, 2, 1, 4]), len(row))
    rare = [f"rare {number}" for number in row]
    return pd.DataFrame(
        {"user": row // 10, "time": row % 10 + 0.5, "mark": np.where(marks == "", rare, marks)}
    )


@pytest.fixture(scope="module")
def data(log):
    return tpp_jax.load_events(log, window=10, start=0, end=10, tick=0, entry="start", max_marks=3)


@pytest.fixture(scope="module")
def run(data):
    run = known_run(data, jump=1e-9)
    run.params["decoder.background"] = np.float32(SHARES)
    return run


def test_an_event_of_the_reserved_mark_is_never_predicted(run, data):
    figures = tpp_jax.evaluate(run, data, tasks="next_event")["next_event"]["after_every"]
    for source in (figures, figures["baselines"]["poisson"]):
        assert (source["accuracy"], source["top_5"]) == pytest.approx((0.3, 0.6))
        assert source["mean_rank"] == pytest.approx((3 * 1 + 2 * 2 + 1 * 3) / 6)
    assert tuple(figures["by_mark"]) == LABELS


def test_no_sampled_mark_can_match_a_true_one_that_is_unknown(run, data):
    sample = SequenceSample(HeldOut(run, data, "test", run.config.eval, np.inf))
    [future] = true_futures(sample, np.array([0]), np.array([0]))
    assert future.marks.tolist() == [0, 0, 0, 1, 1, 2, -1, -1, -1, -1]


def test_only_marks_that_the_training_data_lacked_are_reported_as_new(log, run, tmp_path):
    run.save(tmp_path / "run")
    loaded = tpp_jax.load(tmp_path / "run")
    with warnings.catch_warnings(action="error", category=InputWarning):
        loaded.track(log)
    with pytest.warns(InputWarning, match="1 of 44 marks are new.*'novel'"):
        loaded.track(pd.concat([log, log[:1].assign(mark="novel")]))
