"""Prepared arrays are reused, and never when they would be wrong."""

import errno
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tpp_jax import InputError, InputWarning, load
from tpp_jax.cli import runtime
from tpp_jax.io import cache
from tpp_jax.io.loading import load_events, read_events


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SMALLEST_CACHED", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    path = tmp_path / "log.csv"
    path.write_text(
        "user,time,mark\n" + "".join(f"u{n % 5},2024-01-{n + 1:02},m{n % 3}\n" for n in range(30))
    )
    return path


def entries(path):
    return [entry for entry in path.parent.glob("home/tpp-jax/data/*") if entry.is_dir()]


def test_a_second_load_maps_the_arrays_and_reads_no_table(path, monkeypatch):
    fresh = load_events(path, use_cache=False)
    assert not entries(path)
    load_events(path)
    monkeypatch.setitem(sys.modules, "duckdb", None)
    again = load_events(path)
    assert isinstance(again.sequences.gaps.base, np.memmap)
    assert (again.summary(), again.fingerprint, again.clock) == (
        fresh.summary(),
        fresh.fingerprint,
        fresh.clock,
    )
    assert (again.config.window, again.config.user) == (fresh.config.window, "user")
    np.testing.assert_equal(again.arrays(), fresh.arrays())
    assert len(load_events(path, max_marks=1).vocabulary) == 2


def test_a_log_is_cached_without_windows(path, monkeypatch):
    fresh = read_events(path, {"use_cache": False, "baskets": True})
    read_events(path, {"baskets": True})
    monkeypatch.setitem(sys.modules, "duckdb", None)
    again = read_events(path, {"baskets": True})
    assert isinstance(again.stamp.base, np.memmap) and not list(entries(path)[0].glob("*gaps*"))
    assert replace(again.config, use_cache=False) == fresh.config and again.details == fresh.details
    for name in vars(fresh).keys() - {"config", "details"}:
        np.testing.assert_equal(getattr(again, name), getattr(fresh, name), name)


def test_an_edit_replaces_the_entry_and_other_settings_get_their_own(path):
    old, before = load_events(path), path.stat()
    gaps = old.sequences.gaps.copy()
    path.write_text(path.read_text().replace("m0", "m9"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "m9" in load_events(path).sequences.labels and len(entries(path)) == 1
    np.testing.assert_array_equal(old.sequences.gaps, gaps)
    assert load_events(path, window="2d").window == 2 and len(entries(path)) == 2


@pytest.mark.parametrize(
    "name", ["events.sequences.gaps.npy", "events.log.user.npy", "fields.json", "seal.json"]
)
def test_a_damaged_entry_is_rebuilt(name, path):
    summary = load_events(path).summary()
    damaged = entries(path)[0] / name
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:-8] + b"\xff" * 8)
    assert load_events(path).summary() == summary and damaged.read_bytes() == whole


def test_a_folder_that_cannot_be_written_costs_only_a_note(path):
    summary = load_events(path, cache=path / "below a file").summary()
    assert summary["events"] == 30 and "data.cache" in summary["notes"][-1]


def test_two_processes_share_one_entry(path):
    code = (
        "import sys; from tpp_jax.io import cache, loading; cache.SMALLEST_CACHED = 0;"
        "print(loading.load_events(sys.argv[1]).fingerprint)"
    )
    command = [sys.executable, "-c", code, path]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert {process.communicate()[0].strip() for process in processes} == {load_events(path).fingerprint}
    assert len(entries(path)) == 1


def test_a_file_system_without_locks_still_caches(path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", no_locks)
    assert isinstance(load_events(path).sequences.gaps.base, np.memmap)


def test_the_entries_used_longest_ago_make_room(path, monkeypatch):
    load_events(path, seed=1)
    (first,) = entries(path)
    load_events(path, seed=2)
    (second,) = set(entries(path)) - {first}
    (notes := first.with_name("notes")).mkdir()
    (notes / "mine").write_text("x" * 10_000)
    load_events(path, seed=1)
    for file in [*second.iterdir(), *notes.iterdir()]:
        os.utime(file, (0, 0))
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * sum(file.stat().st_size for file in first.iterdir()))
    load_events(path, seed=3)
    assert first.exists() and notes.exists() and not second.exists()


def test_a_relative_cache_home_is_ignored(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(path.parent / "me"))
    load_events(path)
    assert (path.parent / "me/.cache/tpp-jax/data").is_dir() and not (path.parent / "relative").exists()


def test_without_a_home_folder_nothing_is_cached(path, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert "lack of a home folder" in load_events(path).summary()["notes"][-1]
    with pytest.warns(InputWarning, match="set XDG_CACHE_HOME"):
        runtime._cache_compiled_programs()
    with pytest.raises(InputError, match="home folder that does not exist"):
        load("~/run")


def test_newer_rules_for_zones_rebuild_an_entry(path, monkeypatch):
    load_events(path)
    monkeypatch.setattr("tzdata.IANA_VERSION", "2999a")
    load_events(path)
    assert "2999a" in (entries(path)[0] / "seal.json").read_text()
