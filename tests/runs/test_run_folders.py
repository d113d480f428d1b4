"""A run is never overwritten, can be moved, and says when it is damaged."""

import json
import shutil

import numpy as np
import pytest
from tiny_run import command, contents, params_of, refusal, status_of, write_log

import tpp_jax
from tpp_jax.runs import folder as run_folder


@pytest.mark.parametrize("state", ["finished", "unfinished"])
def test_other_settings_or_data_are_refused(state, log, tmp_path, request, capsys):
    folder = request.getfixturevalue(state)
    before = contents(folder)
    assert "train.seed was 0 and is now 1" in refusal(command(log, folder, "--train.seed", "1"), capsys)
    assert "data.split was 'users'" in refusal(command(log, folder, "--data.split", "time"), capsys)
    assert "other data" in refusal(command(write_log(tmp_path / "log.csv", seed=1), folder), capsys)
    assert contents(folder) == before


def test_the_same_data_in_another_place_is_the_same_run(log, finished, tmp_path):
    assert (
        status_of(command(shutil.copy(log, tmp_path / "copy.csv"), finished, "--train.progress", "no")) == 0
    )


def test_a_folder_of_other_files_is_left_alone(log, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt"):
        assert "is not a run" in refusal(command(log, out), capsys)
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]


def test_a_second_writer_is_refused(log, unfinished, capsys):
    before = contents(unfinished)
    with run_folder.claim(unfinished):
        assert "Another process is training" in refusal(command(log, unfinished), capsys)
    assert contents(unfinished) == before


def test_a_moved_run_needs_neither_its_training_file_nor_its_checkpoints(left_alone, finished, tmp_path):
    manifest = json.loads((finished / "run.json").read_text())
    manifest["config"]["data"]["path"] = str(tmp_path / "gone.csv")
    (finished / "run.json").write_text(json.dumps(manifest))
    shutil.rmtree(finished / "checkpoints")
    moved, new = finished.rename(tmp_path / "else where"), write_log(tmp_path / "new.csv", seed=2)
    for number, folder in enumerate((moved, left_alone)):
        assert status_of(["score", folder, new, "--out", tmp_path / f"{number}.csv"]) == 0
    assert (tmp_path / "0.csv").read_text() == (tmp_path / "1.csv").read_text()


def test_lost_parameters_are_rebuilt_from_the_checkpoint(log, finished, left_alone):
    (finished / "params.npz").unlink()
    assert status_of(command(log, finished)) == 0
    np.testing.assert_array_equal(params_of(finished), params_of(left_alone))


def flipped(content):
    return bytes(byte ^ 0xFF if number % 50 == 49 else byte for number, byte in enumerate(content))


@pytest.mark.parametrize("name", ["run.json", "params.npz", "history.jsonl"])
@pytest.mark.parametrize("damage", [lambda content: content[:-9], flipped, lambda _: b"["])
def test_a_damaged_file_is_named(name, damage, log, finished, tmp_path, capsys):
    (finished / name).write_bytes(damage((finished / name).read_bytes()))
    assert f"{name} is damaged" in refusal(["predict", finished, log, "--out", tmp_path / "t.csv"], capsys)
    assert not (tmp_path / "t.csv").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "upgrade tpp-jax"),
        ({"marks": ["a", "<other>"]}, "shapes do not fit"),
        ({"config": {"model": {"decodr": "nhp"}}}, "run.json is damaged"),
        ({"window": None}, "run.json is damaged"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(change, message, finished):
    path = finished / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(tpp_jax.InputError, match=message):
        tpp_jax.load(finished)


@pytest.mark.parametrize("part", ["*/_CHECKPOINT_METADATA", "*/**/d/*"])
def test_a_damaged_checkpoint_is_refused(part, log, unfinished, capsys):
    for path in (unfinished / "checkpoints").glob(part):
        path.write_bytes(flipped(path.read_bytes()))
    assert "delete that folder to train from the start" in refusal(command(log, unfinished), capsys)
