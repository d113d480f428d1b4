"""Replacing a file keeps its permissions and links, and leaves nothing behind."""

import os
import signal
import stat
import subprocess
import sys

import pytest

from tpp_jax import InputError
from tpp_jax.io.files import replacing, write_text

KILLED_WRITER = """
import os, pathlib, signal, sys
from tpp_jax.io.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_file_keeps_its_mode_and_is_private_while_it_is_written(mode, tmp_path):
    path = tmp_path / "table.csv"
    write_text(path, "old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    with replacing(path) as scratch:
        scratch.write_text("new")
        assert mode_of(scratch.parent) == 0o700
    assert (path.read_text(), mode_of(path)) == ("new", mode) and path.stat().st_mtime > 0
    assert os.listdir(tmp_path) == [path.name]


def test_a_link_stays_a_link_even_before_its_file_exists(tmp_path):
    link, target = tmp_path / "table.csv", tmp_path / "store" / "latest"
    target.parent.mkdir()
    link.symlink_to(target)
    for text in ("old", "new"):
        write_text(link, text)
        assert link.is_symlink() and target.read_text() == text


def test_what_is_not_a_file_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(InputError, match="a folder or a device"):
        write_text(tmp_path / "pipe.csv", "rows")


def test_the_next_write_removes_what_a_killed_one_left_and_spares_one_that_is_alive(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "monday.csv"])
    assert killed.returncode == -signal.SIGKILL and os.listdir(tmp_path)
    (tmp_path / ".partial-1-tuesday.csv").write_text("as earlier releases left it")
    with replacing(tmp_path / "tuesday.csv") as scratch:
        scratch.write_text("whole")
        write_text(tmp_path / "wednesday.csv", "whole")
    assert sorted(os.listdir(tmp_path)) == ["tuesday.csv", "wednesday.csv"]
