"""Several hosts share the users, and together give the rows and the states of one host."""

import shutil

import numpy as np
import pandas as pd
import pytest
from tiny_run import contents, on_two_hosts, refusal, status_of

import tpp_jax
from tpp_jax import InputError
from tpp_jax.io.part_folders import part_file, replacing_together

pytestmark = pytest.mark.xdist_group("parts of users")


def rows_of(path):
    table = pd.read_parquet(path)
    return table.sort_values("user", kind="stable", ignore_index=True)


def assert_same_rows(found, wanted):
    pd.testing.assert_frame_equal(rows_of(found), rows_of(wanted), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def job(log, left_alone, tmp_path_factory):
    """States that two hosts tracked until time 30, and an export that overlaps them and has a new user."""
    folder = tmp_path_factory.mktemp("job")
    events = pd.concat([pd.read_csv(log), pd.DataFrame({"user": ["new"], "time": [35.0], "mark": ["a"]})])
    events[events["time"] > 26].to_csv(folder / "later.csv", index=False)
    tracking = ["track", str(left_alone), str(log), "--now", "30", "--lateness", "5", "--out"]
    results = on_two_hosts([*tracking, str(folder / "parts.states")])
    assert [status for status, *_ in results] == [0, 0], results
    assert status_of([*tracking, folder / "whole.states"]) == 0
    return folder


def test_two_hosts_write_the_rows_of_one(log, left_alone, tmp_path):
    command = ["forecast", str(left_alone), str(log), "--horizon", "5", "--samples", "20", "--out"]
    results = on_two_hosts([*command, str(tmp_path / "two.parquet")])
    assert [status for status, *_ in results] == [0, 0], results
    assert status_of([*command, tmp_path / "one.parquet"]) == 0
    assert_same_rows(tmp_path / "two.parquet", tmp_path / "one.parquet")
    sizes = [len(pd.read_parquet(part)) for part in (tmp_path / "two.parquet").iterdir()]
    assert len(sizes) == 2 and min(sizes) > 0


def test_states_in_parts_are_scored_and_updated_as_whole_ones_are(job, left_alone, tmp_path):
    folder = shutil.copytree(job, tmp_path / "job")
    for name in ("parts", "whole"):
        states = folder / f"{name}.states"
        later = [left_alone, folder / "later.csv", "--states", states]
        assert status_of(["score", *later, "--by", "event", "--out", folder / f"{name}-scores.parquet"]) == 0
        assert status_of(["track", *later, "--out", states]) == 0
        assert status_of(["predict", left_alone, states, "--out", folder / f"{name}-next.parquet"]) == 0
    for table in ("scores", "next"):
        assert_same_rows(folder / f"parts-{table}.parquet", folder / f"whole-{table}.parquet")

    # A part that is opened alone still takes only its own users from a file of everyone's.
    run = tpp_jax.load(left_alone)
    parts = [run.load_states(part).update(job / "later.csv") for part in (job / "parts.states").iterdir()]
    assert (
        sorted(np.concatenate([part.users for part in parts]))
        == rows_of(folder / "whole-next.parquet")["user"].tolist()
    )


def test_what_parts_cannot_give_is_refused(job, left_alone, tmp_path, capsys):
    states = shutil.copytree(job / "parts.states", tmp_path / "parts.states")
    forecast = ["forecast", left_alone, states, "--out"]
    assert "on one host" in refusal([*forecast, tmp_path / "all.parquet", "--total"], capsys)
    assert "end it in .parquet" in refusal([*forecast, tmp_path / "all.csv"], capsys)
    part_file(states, 1, 2, ".states").unlink()
    assert "missing parts" in refusal([*forecast, tmp_path / "all.parquet"], capsys)


def test_older_states_do_not_replace_a_folder_of_newer_ones(job, left_alone, tmp_path, capsys):
    update = [
        "track",
        left_alone,
        job / "later.csv",
        "--states",
        job / "parts.states",
        "--out",
        tmp_path / "s",
    ]
    assert status_of([*update, "--now", "38"]) == 0
    before = contents(tmp_path)
    capsys.readouterr()
    assert status_of([*update, "--now", "36"]) == 1 and "did not come from them" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_folder_stays_as_it_was_if_another_host_fails_or_it_holds_other_files(tmp_path):
    folder = tmp_path / "rows.parquet"

    def write(text, failures):
        with replacing_together(folder, ".parquet", True, lambda failed: next(failures)) as scratch:
            part_file(scratch, 0, 1, ".parquet").write_text(text)

    write("old", iter([False] * 3))
    before = contents(tmp_path)
    with pytest.raises(InputError, match="Another host failed"):
        write("new", iter([False, True]))
    assert contents(tmp_path) == before and list(before.values()) == [b"old"]
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        write("new", iter([False] * 3))
    assert (folder / "notes.txt").exists()
