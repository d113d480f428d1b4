"""Runs, checkpoints and states that a release wrote go on here as they did there."""

import json
import shutil

import numpy as np
import pytest
from interrupted_runs import CUTOFF, RUNS, after_training, after_update, log, train
from saved_runs import HERE

import tpp_jax

every_run = pytest.mark.parametrize(
    ("version", "name"), [(version, name) for version in RUNS for name in RUNS[version]]
)
pytestmark = pytest.mark.filterwarnings("ignore::tpp_jax.InputWarning")


# Two of this user's events differ only in their amounts. The release gave them in one order in an update, and
# in the other in the whole log, which is the order that both have now.
REORDERED = {"stream-grouped": 48}


def assert_as_in_the_release(found, folder, part):
    expected = json.loads((folder / "later.json").read_text())[part]
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        kept = slice(None)
        if part == "update" and folder.name in REORDERED:
            later = log()[log()["time"] >= CUTOFF]
            users = np.sort(later["user"]) if name.endswith("surprise") else np.unique(log()["user"])
            kept = users != REORDERED[folder.name]
        np.testing.assert_allclose(
            np.array(found[name])[kept], np.array(values)[kept], rtol=2e-4, atol=2e-5, err_msg=name
        )


@every_run
def test_saved_states_score_new_events_and_take_them_in(version, name, tmp_path):
    folder = HERE / str(version) / name
    # Saved again, the run has today's format, and must still know its old states.
    tpp_jax.load(folder).save(tmp_path / "run")
    run = tpp_jax.load(tmp_path / "run")
    assert_as_in_the_release(after_update(run, run.load_states(folder / "cutoff.states")), folder, "update")


@pytest.mark.parametrize(
    ("version", "name"),
    [
        pytest.param(version, name, marks=[pytest.mark.slow] * (name in ("stream-grouped", "lognormal-lstm")))
        for version in RUNS
        for name in RUNS[version]
    ],
)
def test_a_training_resumes_in_the_middle_of_an_epoch(version, name, tmp_path):
    folder = HERE / str(version) / name
    run = train(version, name, shutil.copytree(folder, tmp_path / "run"))
    assert run.history[0] == tpp_jax.load(folder).history[0]  # with its seconds, so it did not run again
    assert_as_in_the_release(after_training(run), folder, "training")
    assert tpp_jax.load(tmp_path / "run").digest == run.digest
