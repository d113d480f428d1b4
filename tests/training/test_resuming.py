"""However a run is stopped, the same command takes it to the same parameters."""

import errno
import os
import resource
import shutil
import signal
from unittest import mock

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event
from tiny_run import (
    EPOCHS,
    assert_same_run,
    before_steps,
    command,
    contents,
    finish,
    history_of,
    params_of,
    refusal,
    signal_at,
    start,
    status_of,
)

import tpp_jax
from tpp_jax.training.checkpoints import Checkpoints


def test_a_finished_run_succeeds_at_once_and_changes_nothing(log, finished, capsys):
    before = contents(finished)
    with before_steps(lambda *_: pytest.fail("It trained again.")):
        assert status_of(command(log, finished)) == 0
    assert contents(finished) == before and "already finished" in capsys.readouterr().err


def test_signals_save_first_and_no_step_is_repeated(log, unfinished, left_alone, capsys):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with signal_at(1, signal.SIGTERM):
        assert status_of(command(log, unfinished)) == 143
    assert "Resuming after 1 epochs and 2 steps" in capsys.readouterr().err
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    assert np.abs(params_of(unfinished) - params_of(left_alone)).max() > 1e-3

    taken = []
    with before_steps(lambda number, _: taken.append(number)):
        assert status_of(command(log, unfinished)) == 0
    assert len(taken) == sum(record["steps"] for record in history_of(left_alone)[1:]) - 3
    assert_same_run(unfinished, left_alone)


def test_a_killed_process_frees_the_lock_and_loses_nothing(log, unfinished, left_alone, steps):
    [(status, _, _)] = finish(start(command(log, unfinished), stop=signal.SIGKILL, step=steps + 1))
    assert status == -signal.SIGKILL
    assert len(history_of(unfinished)) == 2  # ahead of the checkpoint
    assert status_of(command(log, unfinished)) == 0
    assert_same_run(unfinished, left_alone)


def test_a_kill_within_a_save_loses_nothing(log, unfinished, left_alone, tmp_path):
    """Copies of the folder, taken between the operations of the last save, are what a kill would leave."""
    copies, rename, replace = {}, os.rename, os.replace

    def keep(moment):
        copies[moment] = shutil.copytree(unfinished, tmp_path / moment)

    def renaming(source, target, **options):
        commits = os.path.dirname(target) == str(unfinished / "checkpoints")
        if commits:
            keep("before the commit")
        rename(source, target, **options)
        if commits:
            keep("while the old checkpoint is deleted")

    def replacing(source, target, **options):
        if os.path.basename(target) == "params.npz":
            keep("before the parameters are published")
        replace(source, target, **options)

    with mock.patch("os.rename", renaming), mock.patch("os.replace", replacing):
        assert status_of(command(log, unfinished)) == 0
    assert len(copies) == 3
    old, _ = sorted((copies["while the old checkpoint is deleted"] / "checkpoints").iterdir())
    for path in contents(old):
        path.unlink()

    for copy in copies.values():
        assert status_of(command(log, copy)) == 0
        assert_same_run(copy, left_alone)
        assert not list(copy.glob(".partial*")) and not list(copy.glob("checkpoints/*tmp*"))


def test_a_kill_before_the_first_checkpoint_starts_again(log, unfinished, left_alone):
    shutil.rmtree(unfinished / "checkpoints")
    (unfinished / "params.npz").unlink()
    with pytest.raises(tpp_jax.InputError, match="run its `train` command again"):
        tpp_jax.load(unfinished)
    assert status_of(command(log, unfinished)) == 0
    assert_same_run(unfinished, left_alone)


def test_a_full_disk_leaves_the_last_checkpoint_whole(log, unfinished, left_alone, capfd, caplog):
    save, limits = Checkpoints.save, resource.getrlimit(resource.RLIMIT_FSIZE)

    def save_without_room(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            save(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    before = params_of(unfinished)
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    for failure in (
        mock.patch.object(Checkpoints, "save", save_without_room),
        mock.patch("os.rename", side_effect=full),  # at Orbax's commit
        mock.patch("os.fsync", side_effect=full),  # in the run's own files
    ):
        with failure:
            assert status_of(command(log, unfinished, "--train.progress", "false")) == 1
        [line] = capfd.readouterr().err.splitlines()
        assert "free some space" in line and not caplog.records
    np.testing.assert_array_equal(params_of(unfinished), before)

    assert status_of(command(log, unfinished)) == 0
    assert "Resuming after 1 epochs and 2 steps" in capfd.readouterr().err
    assert_same_run(unfinished, left_alone)


def spoiling(numbers):
    def spoil(number, batch):
        if number in numbers:
            return batch._replace(slots=batch.slots._replace(gap=batch.slots.gap * np.nan))

    return before_steps(spoil)


def test_a_step_that_is_not_finite_is_skipped_and_counted(log, unfinished):
    with spoiling({1}):
        assert status_of(command(log, unfinished)) == 0
    assert [record["skipped_steps"] for record in history_of(unfinished)] == [0, 1, 0]
    assert np.isfinite(params_of(unfinished)).all()


def test_many_in_a_row_stop_the_run_and_the_best_epoch_survives(log, unfinished, capsys):
    with spoiling(range(1000)):
        assert status_of(command(log, unfinished)) == 1
    assert "lower train.learning_rate" in capsys.readouterr().err.splitlines()[-1]
    run = tpp_jax.load(unfinished)
    assert len(run.history) < EPOCHS and np.isfinite(params_of(unfinished)).all()


def test_tensorboard_gets_every_epoch_once(log, unfinished):
    assert not (unfinished / "tensorboard").exists()
    with signal_at(1, signal.SIGINT):
        assert status_of(command(log, unfinished, "--train.tensorboard", "true")) == 130
    assert status_of(command(log, unfinished, "--train.tensorboard")) == 0
    found = []
    for records in contents(unfinished / "tensorboard").values():
        while records:  # each is a length, its checksum, an event and its checksum
            end = 12 + int.from_bytes(records[:8], "little")
            event, records = Event.FromString(records[12:end]), records[end + 4 :]
            found += [(event.step, v.simple_value) for v in event.summary.value if v.tag.startswith("valid")]
    expected = [(record["epoch"], record["validation_ll_per_event"]) for record in history_of(unfinished)]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_folder_with_brackets_on_a_file_system_without_locks_resumes(
    log, left_alone, steps, tmp_path, capsys
):
    folder = tmp_path / "runs [old]" / "run[1]"
    with mock.patch("fcntl.flock", side_effect=OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))):
        with signal_at(steps + 2, signal.SIGINT):
            assert status_of(command(log, folder)) == 130
        assert status_of(command(log, folder)) == 0
    said = capsys.readouterr().err
    assert "Resuming after 1 epochs and 2 steps" in said and "has no locks" in said
    assert_same_run(folder, left_alone)


def test_after_running_out_of_memory_it_goes_on_with_a_smaller_batch(log, unfinished, left_alone, capsys):
    def exhaust(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    with before_steps(exhaust):
        assert status_of(command(log, unfinished)) == 1
    assert "smaller train.batch_size" in capsys.readouterr().err
    assert status_of(command(log, unfinished, "--train.batch_size", "4")) == 0
    assert "Resuming after 1 epochs and 0 steps" in capsys.readouterr().err
    first, second, _ = history_of(unfinished)
    assert first == history_of(left_alone)[0] and second["steps"] > first["steps"]


def test_damaged_parameters_are_rebuilt_from_the_checkpoint(log, finished, left_alone):
    (finished / "params.npz").write_bytes(b"PK")
    with pytest.raises(tpp_jax.InputError, match="rebuilds it from the checkpoint"):
        tpp_jax.load(finished)
    with before_steps(lambda *_: pytest.fail("It trained again.")):
        assert status_of(command(log, finished)) == 0
    assert_same_run(finished, left_alone)


@pytest.mark.parametrize("out", ["gs://bucket/run", "s3://bucket/run"])
def test_remote_storage_is_refused_and_no_local_folder_is_made(
    out, log, left_alone, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for arguments in (command(log, out), ["predict", left_alone, log, "--out", f"{out}.csv"]):
        assert "cannot be written to" in refusal(arguments, capsys)
    with pytest.raises(tpp_jax.InputError, match="cannot be written to"):
        tpp_jax.load(left_alone).save(out)
    assert not os.listdir()
