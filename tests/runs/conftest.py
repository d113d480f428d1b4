import shutil
import signal

import pytest
from tiny_run import command, history_of, signal_at, status_of, write_log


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
