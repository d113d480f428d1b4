import json
import shutil

import numpy as np
import pytest
from saved_runs import HERE, WITH_CHECKPOINT, scores, training_data

import tpp_jax
from tpp_jax.models.model import DECODERS


def assert_scores_as_expected(run, folder):
    found = scores(run)
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4)


@pytest.mark.parametrize("decoder", [name for name in DECODERS if name != "stream"])
def test_format_1_opens_whole_and_scores_as_it_did(decoder):
    run = tpp_jax.load(HERE / "1" / decoder)
    assert (run.config.model.decoder, run.marks, len(run.history)) == (decoder, ["a", "b", "c", "<other>"], 3)
    assert_scores_as_expected(run, run.folder)


def test_a_checkpoint_of_format_1_rebuilds_its_parameters(tmp_path):
    saved = HERE / "1" / WITH_CHECKPOINT
    copy = shutil.copytree(saved, tmp_path / "run", ignore=shutil.ignore_patterns("params.npz"))
    stored = tpp_jax.load(saved)
    run = tpp_jax.fit(training_data(), stored.config, out=copy)
    assert run.history == stored.history  # with their seconds, so no epoch ran again
    assert_scores_as_expected(run, saved)
