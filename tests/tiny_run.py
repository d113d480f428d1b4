"""A training command that takes moments, and ways to disturb it.

As a script, `tiny_run.py SIGNAL STEP ARGUMENTS...` runs a command that gets that signal at that step.
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tpp_jax.cli import main

EPOCHS = 3
SETTINGS = (
    f"--data.window 10 --model.decoder hawkes --model.encoder none --train.epochs {EPOCHS} "
    "--train.batch_size 8 --train.shards 2 --train.warmup_steps 2 --train.checkpoint_seconds 1000"
)


def write_log(path, seed=0):
    rng = np.random.default_rng(seed)
    rows = [
        f"u{user},{10 * window + 10 * rng.random():.3f},{rng.choice(['a', 'b'])}\n"
        for user, window, _ in itertools.product(range(12), range(4), range(3))
    ]
    path.write_text("".join(["user,time,mark\n", *rows]))
    return path


def command(log, out, *flags):
    return ["train", "--data.path", str(log), "--out", str(out), *SETTINGS.split(), *flags]


def status_of(arguments):
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    return 0


def refusal(arguments, capsys):
    """The one line with which a command fails."""
    capsys.readouterr()
    assert status_of(arguments) == 1
    said = capsys.readouterr()
    [line] = said.err.splitlines()
    assert not said.out and len(line) < 500
    return line


@contextlib.contextmanager
def before_steps(action):
    """Call `action(number, batch)` before each training step. It may return another batch."""
    from tpp_jax.training.step import Stepper

    advance, numbers = Stepper.advance, itertools.count(1)

    def disturbed(self, state, batch):
        return advance(self, state, action(next(numbers), batch) or batch)

    with mock.patch.object(Stepper, "advance", disturbed):
        yield


def signal_at(step, number):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts without it
    return before_steps(lambda now, _: signal.raise_signal(number) if now == step else None)


def start(arguments, *, stop=signal.SIGTERM, step=0, **environment):
    script = [sys.executable, __file__, str(int(stop)), str(step), *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(script, env=os.environ | environment, stdout=pipe, stderr=pipe, text=True)


def finish(*processes):
    """The status, output and errors of each."""
    try:
        said = [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, *words) for process, words in zip(processes, said, strict=True)]


def on_two_hosts(arguments, stop_second_at=0):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        job = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{probe.getsockname()[1]}", "JAX_NUM_PROCESSES": "2"}
    hosts = [start(arguments, step=rank * stop_second_at, JAX_PROCESS_ID=str(rank), **job) for rank in (0, 1)]
    return finish(*hosts)


def history_of(folder):
    records = map(json.loads, Path(folder, "history.jsonl").read_text().splitlines())
    return [{key: value for key, value in record.items() if key != "seconds"} for record in records]


def params_of(folder):
    with np.load(Path(folder, "params.npz")) as stored:
        return np.concatenate([stored[name].ravel() for name in sorted(stored)])


def assert_same_run(folder, other):
    np.testing.assert_array_equal(params_of(folder), params_of(other))
    assert history_of(folder) == history_of(other)


def contents(folder):
    return {
        path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"
    }


if __name__ == "__main__":
    import jax

    # A pod orders its devices by the topology and not by the host.
    listed = jax.devices
    jax.devices = lambda *backend: listed(*backend)[::-1]
    with signal_at(int(sys.argv[2]), int(sys.argv[1])):
        main(sys.argv[3:])


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("data") / "log.csv")


@pytest.fixture(scope="session")
def left_alone(log, tmp_path_factory):
    """A finished run that nothing disturbed. Tests only read it."""
    folder = tmp_path_factory.mktemp("left_alone")
    assert status_of(command(log, folder)) == 0
    return folder


@pytest.fixture(scope="session")
def steps(left_alone):
    """In the first epoch."""
    return history_of(left_alone)[0]["steps"]


@pytest.fixture(scope="session")
def stopped_by_ctrl_c(log, steps, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    with signal_at(steps + 2, signal.SIGINT):
        assert status_of(command(log, folder)) == 130
    return folder


@pytest.fixture
def finished(left_alone, tmp_path):
    return shutil.copytree(left_alone, tmp_path / "finished")


@pytest.fixture
def unfinished(stopped_by_ctrl_c, tmp_path):
    """A run that was stopped two steps into its second epoch."""
    return shutil.copytree(stopped_by_ctrl_c, tmp_path / "unfinished")
