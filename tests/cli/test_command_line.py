"""Flags, configs, and the messages for mistakes in them."""

import json
import math
import os
import re
import subprocess
import sys
from unittest import mock

import pytest
from tiny_run import refusal, status_of

from tpp_jax import Config
from tpp_jax.cli import COMMANDS
from tpp_jax.cli.parsing import Parser
from tpp_jax.config import SETTINGS
from tpp_jax.errors import warn


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse(*arguments, yaml=""):
    with open("config.yaml", "w") as file:
        file.write(yaml)
    parser = Parser(prog="train")
    parser.add_config()
    return parser.parse_config(list(arguments))[0]


@pytest.mark.parametrize(
    "arguments", ["--config config.yaml --train.epochs 7", "--train.epochs=7 --config=config.yaml"]
)
def test_flags_beat_the_config_wherever_they_stand(arguments):
    train = parse(*arguments.split(), yaml="train: {epochs: 2, patience: 9}").train
    assert (train.epochs, train.patience) == (7, 9)


def test_yaml_values_are_read_by_the_type_of_their_setting():
    text = """
        data: {path: log.csv, user: 007, time: no, mark: "null", start: 2024-01-31, end: null, header: no}
        model:
        train.learning_rate: 1e-3
    """
    config = parse("--config", "config.yaml", yaml=text)
    assert config.train.learning_rate == 0.001 and config.data.header is False
    assert (config.data.user, config.data.time, config.data.mark) == ("007", "no", "null")
    assert (config.data.start, config.data.end) == ("2024-01-31", None)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        *(("separator", text, text) for text in ("|", ";", "\t", " ", "#", ":", "-")),
        *(("user", text, text) for text in ("007", "null", "1e3", "true", "a: b", "[id]", "Order #")),
        ("decimal", ",", ","),
        ("quote", "", ""),
        ("time_format", "%d/%m/%Y", "%d/%m/%Y"),
        ("start", "20240131", 20240131),
        ("start", "-5.5", -5.5),
        ("start", "1:30", "1:30"),
        ("window", "7d", "7d"),
        ("window", "10", 10),
        ("window", "1e-3", 0.001),
        ("features", "007,no", ("007", "no")),
        ("features", "['a,b', null]", ("a,b", "null")),
        ("max_marks", "null", None),
        ("mark", "", None),
    ],
)
def test_odd_flag_values_arrive_as_typed(key, text, value):
    yaml = "data: {path: log.csv, max_marks: 3, mark: kind}"
    found = getattr(parse(f"--data.{key}", text, "--config", "config.yaml", yaml=yaml).data, key)
    assert found == value and type(found) is type(value)


def test_names_in_yaml_stay_as_they_were_written():
    text = "data: {path: log.csv, final_marks: [1.50, null, 007], features: 'a,b', user_features: null}"
    data = parse("--config", "config.yaml", yaml=text).data
    assert (data.final_marks, data.features, data.user_features) == (("1.50", "null", "007"), ("a", "b"), ())


def test_switches_infinity_and_options_as_flags():
    flags = ["--train.tensorboard", "--train.warp=off", "--train.clip_norm=inf", "--model.options={a: 1e-3}"]
    config = parse(*flags)
    assert (config.train.tensorboard, config.train.warp, config.train.clip_norm) == (True, False, math.inf)
    assert config.model.options == {"a": 0.001}


def test_help_has_the_whole_description_of_every_setting(capsys):
    assert status_of(["train", "--help"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "window that holds their first event. Default: first_event." in text
    for key in SETTINGS:
        assert re.search(rf"--{key} (\S+|NAME \[NAME \.\.\.\]) (?!--|Default|NAME)[A-Za-z`]", text), key


def test_every_setting_is_a_flag_that_reads_its_own_default():
    flags = [f"--{key}={'' if s.default in (None, ()) else s.default}" for key, s in SETTINGS.items()]
    assert parse(*flags, "--data.path=log.csv") == Config.from_dict({"data": {"path": "log.csv"}})


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("train:\n  epocs: 3", "config.yaml: there is no setting train.epocs. Did you mean train.epochs?"),
        ("trian: {epochs: 3}", "Did you mean train?"),
        ("epochs: 3", "Did you mean train.epochs?"),
        ("model: {batch_size: 3}", "Did you mean train.batch_size?"),
        ("train: {epochs: 3}\ntrain: {epochs: 4}", "line 2 is not valid YAML (train is set twice)"),
        ("train: {epochs: 3, epochs: 4}", "epochs is set twice"),
        ("train: {epochs: 3}\ntrain.epochs: 4", "train.epochs is set twice"),
        ("train: 3", "train is a section"),
        ("train: {epochs: null}", "train.epochs is None: give a whole number"),
        ("model: {options: 3}", "model.options is 3"),
        ("train: {epochs: [3]}", "takes one value"),
        ("train: {epochs: 2.5}", "whole number"),
        ("train: {epochs: 3", "not valid YAML"),
        ("- train", "write sections"),
    ],
)
def test_a_mistake_in_a_config_gets_one_line(yaml, message, tmp_path, capsys):
    (tmp_path / "config.yaml").write_text(yaml)
    assert message in refusal(["train", "--config", "config.yaml"], capsys)
    assert os.listdir() == ["config.yaml"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train.epocs 3", "Did you mean --train.epochs?"),
        ("--epochs=3", "Did you mean --train.epochs?"),
        ("--train.epochs many", "whole number"),
        ("--train.epochs", "expected one argument"),
        ("--train.tensorboard maybe", "true or false"),
        ("--model.encoder pool", "choose one of"),
        ("--model.decoder nph", "choose one of"),
        ("--config gone.yaml", "gone.yaml cannot be read"),
        ("--data.path gone.csv", "gone.csv"),
        ("--data.time when", "when"),
        ("--data.split time --data.window 30", "too few to split"),
    ],
)
def test_a_mistake_in_a_flag_gets_one_line_and_no_folder(flags, message, log, capsys):
    assert message in refusal(["train", "--data.path", log, *flags.split()], capsys)
    assert not os.listdir()


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    assert status_of([name, "--help"]) == 0
    assert f"tpp-jax {name}" in capsys.readouterr().out


def test_inspect_prints_one_object_and_nothing_else_without_loading_jax(log):
    script = "import sys; from tpp_jax.cli import main; main(); sys.exit('jax' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, "inspect", "--data.path", log, "--data.window", "10", "--json"],
        capture_output=True,
        check=True,
    )
    summary = json.loads(done.stdout)
    assert [summary[key] for key in ("users", "sequences", "events", "marks")] == [12, 48, 144, 2]
    assert not done.stderr


def test_train_shows_a_warning_once_and_before_it_goes_on(log, capsys):
    def warn_and_stop(*_):
        warn("A setting is not used.")
        warn("A setting is not used.")
        assert capsys.readouterr().err == "A setting is not used.\n"
        sys.exit(3)

    with mock.patch("tpp_jax.runs.fitting.train_or_reopen", warn_and_stop):
        assert status_of(["train", "--data.path", log, "--data.window", "10"]) == 3


def test_a_program_that_has_used_jax_keeps_its_choices():
    script = """
import jax
from tpp_jax.cli.runtime import start_jax

chosen = {"jax_compilation_cache_dir": "mine", "jax_persistent_cache_min_compile_time_secs": 5.0}
for name, value in chosen.items():
    jax.config.update(name, value)
jax.devices()
start_jax()
assert {name: jax.config.values[name] for name in chosen} == chosen
"""
    subprocess.run([sys.executable, "-c", script], check=True)
