"""The commands that write tables."""

import csv
import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from known_forecast import date, known_run, log_of

import tpp_jax
from tpp_jax import tables
from tpp_jax.cli import main
from tpp_jax.runs import folder as run_folder
from tpp_jax.tables import score_table
from tpp_jax.tables.writing import write_table

LOG = log_of({"007": [13, 14, 27.5], "=1+1": [24], 'naïve, "名"': [21]}).assign(
    mark=["a", "b", "@x", "a", "a"]
)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    run_folder.write_manifest(tmp_path / "run", known_run(), finished=True)
    run_folder.write_params(tmp_path / "run", known_run().params)
    LOG.to_csv("log.csv", index=False)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("score", {}),
        ("score", {"by": "event"}),
        ("predict", {"horizon": "3d", "top": 1, "interval": 0.5}),
        ("forecast", {"now": "2024-02-05", "seed": 3}),
        ("forecast", {"every": "4d", "total": True, "by_mark": True}),
        ("backtest", {"horizon": "2d", "cutoffs": "2024-01-24", "samples": 20}),
        ("chance", {"marks": "b", "before": "a", "horizon": "3d"}),
        ("sample", {"samples": 30}),
        ("sample", {"horizon": "1ms"}),  # no rows
        ("embed", {}),
        ("users", {"horizon": "3d", "discount": 0.1}),
    ],
)
@pytest.mark.filterwarnings("ignore::tpp_jax.InputWarning")
def test_a_command_writes_what_its_function_returns(name, options):
    flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
    main([name, "run", "log.csv", "--out", "new/table.parquet", *flags])
    expected = getattr(tables, name)(known_run(), LOG, **options)
    pd.testing.assert_frame_equal(pd.read_parquet("new/table.parquet"), expected)


def python(*arguments):
    """Run a real process, which can import the test's decoder, and prefers a package in its own folder."""
    path = os.pathsep.join([str(Path(__file__).parent), str(Path(tpp_jax.__file__).parents[1])])
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )


def command(words):
    return python("-m", "tpp_jax", *words.split())


def test_real_processes_track_a_log_and_forecast_from_its_states():
    tracked = command("track run log.csv --now 2024-01-26 --out users.states")
    assert (tracked.returncode, tracked.stdout) == (0, "")
    assert tracked.stderr.splitlines()[:2] == [
        "Left out 1 event at or after the end.",
        "Wrote 3 users at 2024-01-26 00:00:00 to users.states",
    ]
    forecast = command("forecast run users.states --horizon 3d --by_mark --out t.parquet")
    expected = tables.forecast(known_run(), LOG[LOG["mark"] != "@x"], "3d", date(25), by_mark=True)
    assert (forecast.returncode, forecast.stderr) == (0, f"Wrote {len(expected)} rows to t.parquet\n")
    pd.testing.assert_frame_equal(pd.read_parquet("t.parquet"), expected)


@pytest.mark.slow
def test_a_real_process_prints_and_plots_a_backtest():
    done = command(
        "backtest run log.csv --horizon 2d --cutoffs 2024-01-23 2024-01-24 --out t.csv --plot t.svg"
    )
    assert done.returncode == 0, done.stderr
    methods = 2 * ["model", "last_period", "gamma_poisson", "bg_nbd"]
    assert [line.split()[1] for line in done.stdout.splitlines()[1:]] == methods
    assert pd.read_csv("t.csv")["method"].tolist() == methods and "<svg" in Path("t.svg").read_text("utf-8")


def test_a_real_process_refuses_in_one_line():
    done = command("chance run log.csv --marks bb --out t.csv")
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and line.startswith("tpp-jax chance: `marks` names 'bb'")
    assert not done.stdout and not Path("t.csv").exists()


TOY_TABLE = '''
import pyarrow as pa

from tpp_jax.runs.states import snapshot_at
from tpp_jax.tables.definition import LogOrStates, Rows, Time, table


@table
def age(run, data: LogOrStates, now: Time = None, *, unit: float = 1.0, **reading) -> Rows:
    """How long ago each user's first event was.

    Args:
        unit: The days in one unit.
    """
    snapshot = snapshot_at(run, data, now, reading)
    ages = (snapshot.log.now - snapshot.log.first_stamp) / unit
    return Rows(snapshot, [pa.table({"user": snapshot.user_ids, "age": ages})])
'''

USING_THE_TOY = """
import contextlib, sys
import tpp_jax
from tpp_jax.cli import main

with contextlib.suppress(SystemExit):
    main(["--help"])
assert "jax" not in sys.modules
with contextlib.suppress(SystemExit):
    main(["age", "--help"])
main("age run log.csv --now 2024-01-30 --unit 2 --out ages.csv".split())
assert "age" in tpp_jax.tables.__all__
print(tpp_jax.tables.age(tpp_jax.load("run"), "log.csv", "2024-01-30")["age"].tolist())
"""


def test_a_new_table_is_one_file_and_one_line():
    package = shutil.copytree(Path(tpp_jax.__file__).parent, Path("tpp_jax"))
    (package / "tables/age_table.py").write_text(TOY_TABLE)
    registry = package / "tables/__init__.py"
    registry.write_text("from tpp_jax.tables.age_table import age as age\n" + registry.read_text())

    done = python("-c", USING_THE_TOY)
    assert done.returncode == 0, done.stderr
    said = " ".join(done.stdout.split())
    assert "age How long ago each user's first event was." in said
    assert "--unit UNIT The days in one unit." in said and said.endswith("[16.0, 5.0, 8.0]")
    assert pd.read_csv("ages.csv")["age"].tolist() == [8, 2.5, 4]


def test_a_csv_keeps_ids_marks_and_dates_and_says_what_was_left_out(capsys):
    LOG.rename(columns={"user": "null"}).to_csv("other.csv", index=False, sep="|")
    reading = ["--data.user", "null", "--data.separator", "|", "--data.start", "2024-01-15"]
    main(["score", "run", "other.csv", "--by", "event", "--out", "events.csv.gz", *reading])
    table = pd.read_csv("events.csv.gz", dtype={"user": str}, parse_dates=["time"])
    assert table["user"].tolist() == ["007", "007", "'=1+1", 'naïve, "名"']
    assert table["mark"].tolist() == ["b", "'@x", "a", "a"]
    assert table["time"].tolist() == [date(day) for day in (14, 27.5, 24, 21)]
    said = capsys.readouterr()
    assert not said.out and "Left out 1 event before data.start" in said.err and "1 of 3 marks" in said.err


def test_formulas_are_escaped_in_every_part(tmp_path):
    risky, safe = (
        ["=A1", "+1", "-1+A1", "@SUM(A1)", "\tx", "\r=1", " =1", "'=A1", "''+1"],
        ["-5", "'tis", "a=b", "x\n=1", "007"],
    )
    write_table(tmp_path / "t.csv", (pa.table({"id": [text], "n": [-1]}) for text in risky + safe))
    with open(tmp_path / "t.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "n"]
    assert rows == [[text, "-1"] for text in [f"'{text}" for text in risky] + safe]


def full_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("mishap", "status"),
    [(full_disk, 1), (lambda: signal.raise_signal(signal.SIGTERM), 143)],
    ids=["full disk", "SIGTERM"],
)
def test_a_job_that_stops_halfway_leaves_the_old_table(mishap, status, monkeypatch, tmp_path):
    def halfway(*_, **__):
        yield np.arange(1)
        assert len(list(tmp_path.glob(".*t.csv"))) == 1  # the first part is already being written
        mishap()

    monkeypatch.setattr(score_table, "in_chunks", halfway)
    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(SystemExit) as stop:
        main(["score", "run", "log.csv", "--out", "t.csv"])
    assert stop.value.code == status and (tmp_path / "t.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["log.csv", "run", "t.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run log.csv", "out"),
        ("run log.csv --out t.xlsx", ".csv, .csv.gz or .parquet"),
        ("run log.csv --out log.csv", "the file to be read"),
        ("run log.csv --out log.csv/t.csv --horizon 1ms", "log.csv"),
        ("run gone.csv --out t.csv", "gone.csv"),
        ("log.csv run --out t.csv", "is not a run"),
        ("--horizn 7d run log.csv --out t.csv", "Did you mean --horizon?"),
        ("run log.csv --out t.csv --horizon soon", "as in 7d"),
        ("run log.csv --out t.csv --samples many", "samples"),
        ("run log.csv --out t.csv --samples 0", "`samples` is 0"),
        ("run log.csv --out t.csv --data.window 3d", "no flag --data.window"),
    ],
)
def test_a_mistake_gets_one_line_and_no_table(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["forecast", *arguments.split()])
    [line] = capsys.readouterr().err.splitlines()
    assert stop.value.code == 1 and message in line
    assert sorted(os.listdir()) == ["log.csv", "run"]
