"""Flags, configs, and the messages for mistakes in them."""

import json
import os
import subprocess
import sys

import pytest
from tiny_run import refusal, status_of

from tpp_jax import Config
from tpp_jax.cli import COMMANDS
from tpp_jax.cli.parsing import SETTINGS, Parser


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
        ("window", "7d", "7d"),
        ("max_marks", "null", None),
        ("mark", "", None),
    ],
)
def test_odd_flag_values_arrive_as_typed(key, text, value):
    yaml = "data: {path: log.csv, max_marks: 3, mark: kind}"
    found = getattr(parse(f"--data.{key}", text, "--config", "config.yaml", yaml=yaml).data, key)
    assert found == value and type(found) is type(value)


def test_every_setting_is_a_flag_that_reads_its_own_default():
    flags = [f"--{key}={'' if s.default in (None, ()) else s.default}" for key, s in SETTINGS.items()]
    assert parse(*flags, "--data.path=log.csv") == Config.from_dict({"data": {"path": "log.csv"}})


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("train:\n  epocs: 3", "line 2: there is no setting train.epocs. Did you mean train.epochs?"),
        ("trian: {epochs: 3}", "Did you mean train?"),
        ("epochs: 3", "Did you mean train.epochs?"),
        ("model: {batch_size: 3}", "Did you mean train.batch_size?"),
        ("train: {epochs: 3}\ntrain: {epochs: 4}", "set twice"),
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
