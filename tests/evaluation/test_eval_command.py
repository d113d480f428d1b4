"""`tpp-jax eval`: its files, its refusals and its page."""

import base64
import json
import re
import shutil
from dataclasses import replace
from unittest import mock
from xml.etree import ElementTree

import pytest
from known_process import LABELS, known_run, write_windows

import tpp_jax
from tpp_jax.cli import main
from tpp_jax.cli.evaluation import data_of, report_on
from tpp_jax.cli.parsing import FLIGHTS
from tpp_jax.evaluation import stored
from tpp_jax.evaluation.names import PLAIN, TASKS
from tpp_jax.runs import folder as run_folder


def save(run, folder):
    folder.mkdir(exist_ok=True)
    run_folder.write_manifest(folder, run, finished=True)
    run_folder.write_params(folder, run.params)
    record = {"epoch": 1, "train_ll_per_event": None, "validation_ll_per_event": -1.5}
    (folder / "history.jsonl").write_text(json.dumps(record) + "\n")
    return folder


def command(*arguments):
    main(["eval", *map(str, arguments)])


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        command(*arguments)
    assert stopped.value.code == 1
    return capsys.readouterr().err


def metrics_in(folder, name="metrics.json"):
    return json.loads((folder / name).read_text(), parse_constant=pytest.fail)


def plotted_text(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    return [set(ElementTree.fromstring(base64.b64decode(image)).itertext()) for image in images]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tpp_jax.load_events(
        write_windows(tmp_path_factory.mktemp("few") / "few.jsonl", 10, 4), test_share=0.6
    )


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory, data):
    folder = save(known_run(data), tmp_path_factory.mktemp("runs") / "true")
    command(folder, "--tasks", "all")
    return folder


@pytest.fixture
def folder(evaluated, tmp_path):
    return shutil.copytree(evaluated, tmp_path / "true")


def test_the_file_holds_what_evaluate_returns(evaluated, data):
    assert metrics_in(evaluated) == tpp_jax.evaluate(tpp_jax.load(evaluated), data, tasks="all")


def test_the_page_stands_alone_and_keeps_labels_as_text(evaluated):
    page = (evaluated / "report.html").read_text(encoding="utf-8")
    assert not re.search(r'(src|href)="(?!data:)|<script|<link', page)
    assert f"{metrics_in(evaluated)['likelihood']['ll_per_event']:.3f}" in page
    texts = plotted_text(page)
    assert len(texts) == 6
    for text in texts[3:5]:
        assert set(LABELS) <= text
        assert any(re.fullmatch(r"User <i>\$\d\^\$", line) for line in text)


def test_results_stay_only_while_they_are_valid(folder, data, capsys):
    before = metrics_in(folder)
    command(folder)
    assert metrics_in(folder) == before
    printed = capsys.readouterr().out
    assert f"{before['likelihood']['sce']:.3f}" in printed
    assert "Poisson baseline" in printed

    command(folder, "--split", "validation")
    assert metrics_in(folder) == before
    assert metrics_in(folder, "metrics-validation.json")["likelihood"]["split"] == "validation"

    save(known_run(data, jump=0.5), folder)
    report_on(tpp_jax.load(folder), data)
    assert tuple(metrics_in(folder)) == PLAIN
    assert metrics_in(folder)["likelihood"]["ll_per_event"] < before["likelihood"]["ll_per_event"]
    assert "earlier evaluation" in capsys.readouterr().err


def test_a_repeated_train_reuses_valid_figures_and_replaces_damaged_ones(folder, data, monkeypatch):
    asked, run_tasks = [], stored.run_tasks
    monkeypatch.setattr(
        stored, "run_tasks", lambda s, tasks, **kw: asked.append(tasks) or run_tasks(s, tasks, **kw)
    )
    report_on(tpp_jax.load(folder), data)
    assert tuple(metrics_in(folder)) == TASKS
    (folder / "metrics.json").write_text("{")
    report_on(tpp_jax.load(folder), data)
    assert asked == [(), PLAIN]
    assert tuple(metrics_in(folder)) == PLAIN


def test_runs_are_compared_side_by_side(folder, data, tmp_path, capsys):
    other = save(known_run(data, jump=0.5), tmp_path / "<b>$weak$")
    command(folder, other, "--tasks", "over_time", "--out", tmp_path / "both")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    rows = [line[:2] for line in lines]
    _, _, _, own_error, gain, _, paired_error, *_ = next(line for line in lines if line[:1] == [other.name])
    true, weak = (metrics_in(run)["likelihood"]["ll_per_event"] for run in (folder, other))
    assert float(gain) == pytest.approx(weak - true, abs=1e-3) and 0 < float(paired_error) < float(own_error)
    for run in (folder, other):
        assert [run.name, f"{metrics_in(run)['likelihood']['ll_per_event']:.3f}"] in rows
    page = (tmp_path / "both" / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$weak$" in page
    assert other.name not in page
    assert [{"true", other.name} <= text for text in plotted_text(page)] == [True, True]
    assert (tmp_path / "both" / "over_time.png").read_bytes().startswith(b"\x89PNG")


def test_moved_changed_and_new_files(folder, data, tmp_path, capsys):
    before, gone = metrics_in(folder), str(tmp_path / "gone.jsonl")
    save(known_run(replace(data, config=replace(data.config, path=gone))), folder)
    assert "--data.path" in refusal(capsys, folder)
    command(folder, "--data.path", data.config.path)
    assert metrics_in(folder) == before

    new = write_windows(tmp_path / "new.jsonl", 4, 3, seed=1)
    assert "other data" in refusal(capsys, folder, "--data.path", new)
    assert "other data" in refusal(capsys, folder, "--data.path", new, "--data.test_path", data.config.path)
    command(folder, "--data.path", data.config.path, "--data.test_path", new)
    assert metrics_in(folder)["likelihood"]["sequences"] == 12


def test_the_bundled_flights_are_found_after_the_package_moves(data):
    flights = tpp_jax.load_events(
        FLIGHTS, user="aircraft", time="departure", mark="destination", window="28d"
    )
    moved = tpp_jax.Config(data=replace(flights.config, path="/elsewhere/tpp_jax/bundled/flights.csv.gz"))
    run = replace(known_run(data), config=moved, fingerprint=flights.fingerprint)
    assert data_of(run, {}, "test").fingerprint == flights.fingerprint


def test_an_infinite_effort_and_other_eval_settings_are_taken(folder):
    with mock.patch.object(stored, "bring_up_to_date", return_value=metrics_in(folder)) as update:
        command(folder, "--effort", "inf", "--eval.points", "7", "--eval.warp", "false")
    held_out = update.call_args.args[0]
    assert (held_out.effort, held_out.config.points, held_out.config.warp) == (float("inf"), 7, False)


def test_mistakes_are_refused_in_a_line(folder, data, tmp_path, capsys):
    resplit = save(known_run(replace(data, config=replace(data.config, seed=1))), tmp_path / "resplit")
    assert "do not compare" in refusal(capsys, folder, resplit)
    assert "named twice" in refusal(capsys, folder, folder)
    assert "no task 'fits'" in refusal(capsys, folder, "--tasks", "fits")
    assert "eval.draws is -1" in refusal(capsys, folder, "--eval.draws=-1")
    assert "not a run" in refusal(capsys, tmp_path)


def test_a_tiny_log_has_nothing_to_measure_in_some_tasks(tmp_path):
    rows = [
        f"{user},{time},{mark}" for user in "xyz" for time, mark in zip((0.5, 1, 2.5), LABELS, strict=True)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["user,time,mark", *rows]))
    data = tpp_jax.load_events(tmp_path / "log.csv", window=3, start=0, end=3, entry="window")
    folder = save(known_run(data), tmp_path / "tiny")
    command(folder, "--tasks", "all")
    metrics = metrics_in(folder)
    assert metrics["likelihood"]["events"] == metrics["next_event"]["after_every"]["predictions"] == 3
    assert metrics["likelihood"]["ll_per_event_se"] is None
    assert metrics["next_event"]["after_10"]["l1"] is None
    assert metrics["identification"]["whole"]["error_rate"] is None
    assert (folder / "report.html").read_text(encoding="utf-8").count("too little to measure") == 9
