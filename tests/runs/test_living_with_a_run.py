"""Saving a run, training it for longer, and going on from it with newer data."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tiny_run import EPOCHS, assert_same_run, before_steps, command, history_of, refusal, status_of

import tpp_jax
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.inference.trained import Trained
from tpp_jax.runs import continuing


def test_more_epochs_go_on_from_a_finished_run(log, left_alone, tmp_path, capsys):
    assert status_of(command(log, tmp_path, "--train.epochs", "1")) == 0
    taken = []
    with before_steps(lambda number, _: taken.append(number)):
        assert status_of(command(log, tmp_path)) == 0
    assert len(taken) == sum(record["steps"] for record in history_of(left_alone)[1:])
    assert_same_run(tmp_path, left_alone)
    assert f"epochs was {EPOCHS} and is now 1" in refusal(
        command(log, tmp_path, "--train.epochs", "1"), capsys
    )


def test_a_saved_run_loads_whole_and_overwrites_nothing(log, left_alone, tmp_path, capsys):
    run = tpp_jax.load(left_alone)
    for _ in range(2):
        run.save(tmp_path / "copy")
    copy = tpp_jax.load(tmp_path / "copy")
    assert (copy.digest, copy.model, copy.config, copy.history) == (
        run.digest,
        run.model,
        run.config,
        run.history,
    )
    assert (copy.common_factor, copy.trained_until) == (run.common_factor, run.trained_until) != (None, None)
    with pytest.raises(tpp_jax.InputError, match="does not hold this run"):
        tpp_jax.Run.untrained(run.config.model, "ab").save(tmp_path / "copy")
    assert "train.init_from" in refusal(command(log, tmp_path / "copy", "--train.epochs", "9"), capsys)


def test_init_from_keeps_the_old_marks_and_parameters_and_learns_new_marks(log, left_alone, tmp_path, capsys):
    newer = pd.read_csv(log).replace({"a": "0"})
    newer.assign(time=newer["time"] + 40).to_csv(tmp_path / "newer.csv", index=False)
    arguments = ["train", "--data.path", tmp_path / "newer.csv", "--train.init_from", left_alone]
    arguments += [
        "--train.epochs=1",
        "--train.learning_rate=1e-9",
        "--data.test_share=0",
        "--out",
        tmp_path / "run",
    ]
    assert "keeps its run's 'hawkes'" in refusal([*arguments, "--model.decoder=nhp"], capsys)
    assert status_of(arguments) == 0
    assert "The validation split" in capsys.readouterr().out

    old, new = tpp_jax.load(left_alone), tpp_jax.load(tmp_path / "run")
    assert new.marks == ["a", "b", "0", "<other>"] and new.trained_until > old.trained_until + 39
    kept = np.ix_([0, 1, 3], [0, 1, 3])
    np.testing.assert_allclose(
        new.params["decoder.log_offspring"][kept], old.params["decoder.log_offspring"], atol=1e-6
    )
    assert (
        json.loads((tmp_path / "run" / "metrics-validation.json").read_text())["likelihood"][
            "reserved_mark_share"
        ]
        == 0
    )


def test_a_stream_that_gains_marks_keeps_its_weights_on_the_old_ones():
    model = tpp_jax.Model(tpp_jax.ModelConfig(decoder="stream", hidden_size=3, mark_size=3), num_marks=3)
    params = {name: np.random.default_rng(0).normal(size=shape) for name, shape in model.shapes.items()}
    parent, grown = Trained(tpp_jax.Config(), model, params, Vocabulary.of("ab")), replace(model, num_marks=5)
    found = continuing.inherited(
        parent, grown, {name: np.zeros(shape) for name, shape in grown.shapes.items()}
    )
    np.testing.assert_array_equal(
        found["decoder.mark_law.logits.kernel"][:, [0, 1, 4]], params["decoder.mark_law.logits.kernel"]
    )
    assert not found["decoder.embedding.embedding"][2:4].any()
    np.testing.assert_array_equal(found["decoder.mark_hidden.kernel"], params["decoder.mark_hidden.kernel"])
