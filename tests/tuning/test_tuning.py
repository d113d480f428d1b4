"""The search, mostly over a stand-in for training whose best setting is known."""

import contextlib
import json
import signal
from dataclasses import dataclass
from unittest import mock

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from tiny_run import SETTINGS, history_of, refusal, signal_at, status_of

import tpp_jax
from tpp_jax.cli.config_files import read_yaml
from tpp_jax.models.model import resolved
from tpp_jax.models.network import decoder_class
from tpp_jax.models.registry import DECODERS
from tpp_jax.tuning.spaces import DECODER_SPACES, choices_in, distributions

RATE = "train.learning_rate"


class OwnDecoder(decoder_class("hawkes")):
    @dataclass(frozen=True)
    class Settings:
        decay: float
        name: str
        unit: str
        on: bool
        depth: int = 1


@pytest.fixture(scope="module")
def data(log):
    return tpp_jax.load_events(log, window=10)


def training(stop_at=None):
    """Its score peaks at a learning rate of 0.01, and above 0.025 it diverges."""
    calls = []

    def fit(data, config, train, on_epoch):
        calls.append(resolved(config.model))  # it refuses settings that do not go together
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        if config.train.learning_rate > 0.025:
            raise tpp_jax.NumericalError("diverged")
        for epoch in range(1, 7):
            score = -abs(np.log(config.train.learning_rate / 0.01)) - 1 / epoch
            on_epoch({"epoch": epoch, "validation_ll_per_event": score})

    return mock.patch("tpp_jax.tuning.study.fit", fit)


def test_it_finds_the_peak_prunes_poor_trials_and_goes_on_as_if_it_had_never_stopped(data, tmp_path):
    options = {"model": {"decoder": "hawkes", "encoder": "none"}, "train": {"weight_decay": 0.01}}
    with training():
        whole = tpp_jax.tune(data, trials=25, **options)
    assert whole.config.train.learning_rate == pytest.approx(0.01, rel=0.15)
    assert whole.trials.columns.tolist() == ["trial", "state", "score", "epochs", RATE]
    assert whole.trials[RATE][0] == 0.003 and whole.score == whole.trials["score"].max()
    assert whole.trials[RATE].is_unique
    assert {0, 2} <= set(whole.trials.query("state == 'pruned'")["epochs"])

    with training(stop_at=12), pytest.raises(KeyboardInterrupt):
        tpp_jax.tune(data, trials=20, out=tmp_path, **options)
    assert len(pd.read_csv(tmp_path / "trials.csv")) == 11
    with training():
        pd.testing.assert_frame_equal(
            tpp_jax.tune(data, trials=25, out=tmp_path, **options).trials, whole.trials
        )
    with pytest.raises(tpp_jax.InputError, match=r"another study: train\.epochs has changed"):
        tpp_jax.tune(data, out=tmp_path, model=options["model"], train={"weight_decay": 0.01, "epochs": 9})


def test_the_best_config_trains_to_its_score_and_the_test_split_has_no_say(
    log, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    space = "tune:\n  trials: 2\n  space:\n    train.learning_rate: {low: 3e-3, high: 1e-1, log: true}\n"
    (tmp_path / "a.yaml").write_text(space)
    events = pd.read_csv(log)
    events.assign(user="v" + events["user"]).to_csv("test.csv", index=False)
    command = [
        "tune",
        "--config",
        "a.yaml",
        "--data.path",
        log,
        "--data.test_path",
        "test.csv",
        *SETTINGS.split(),
    ]
    with signal_at(2, signal.SIGINT):
        assert status_of(command) == 130
    assert status_of(command) == 0 and "--config studies/log/best.yaml" in capsys.readouterr().out
    trials = pd.read_csv("studies/log/trials.csv")
    assert trials["score"].nunique() == 2 and trials[RATE][0] == 0.003
    assert status_of(["train", "--config", "studies/log/best.yaml"]) == 0
    scores = [record["validation_ll_per_event"] for record in history_of("runs/log")]
    assert max(scores) == pytest.approx(trials["score"].max(), abs=1e-9)

    events.assign(user="v" + events["user"], mark="a").to_csv("test.csv", index=False)
    assert "the data has changed" in refusal(command, capsys)
    assert status_of([*command, "--out", "other", "--trials", "1"]) == 0
    assert pd.read_csv("other/trials.csv")["score"].tolist() == [trials["score"][0]]


def test_a_trial_that_is_refused_does_not_hold_up_the_study(data, tmp_path):
    model = {"decoder": "hazard", "encoder": "none"}
    space = {"model.encoder": ["none", "pooled"], "model.decoder": ["stream"]}
    with training(), pytest.warns(UserWarning, match="counts as pruned"):
        found = tpp_jax.tune(data, trials=8, out=tmp_path, model=model, space=space)
    refused = found.trials.query("`model.encoder` == 'pooled'")
    assert len(found.trials) == 8 and set(refused["state"]) == {"pruned"}

    always = mock.patch("tpp_jax.tuning.study.fit", side_effect=tpp_jax.InputError("out of memory"))
    with always, pytest.warns(UserWarning), pytest.raises(tpp_jax.InputError, match="out of memory"):
        tpp_jax.tune(data, trials=2)


def test_ranges_follow_the_type_of_their_setting_and_seeds_share_no_trial(data, tmp_path):
    space = {"train.reference_dropout": {"low": 0, "high": 1}, "model.hidden_size": list(np.array([16, 32]))}
    with training():
        studies = [
            tpp_jax.tune(data, trials=4, out=tmp_path / str(seed), space=space, train={"seed": seed}).trials
            for seed in (0, 1)
        ]
    assert pd.concat(studies)["train.reference_dropout"].nunique() == 8


@pytest.mark.parametrize("decoder", DECODERS)
def test_every_decoder_has_a_space_that_holds_its_defaults(decoder):
    config = tpp_jax.Config(model=resolved(tpp_jax.ModelConfig(decoder=decoder)))
    found = distributions(config, [], {})
    assert found.keys() >= DECODER_SPACES[decoder].keys()
    assert choices_in(config, found).keys() == found.keys()


def test_the_usual_space_follows_the_parts():
    def varied(**model):
        config = tpp_jax.Config(model=resolved(tpp_jax.ModelConfig(decoder="stream", **model)))
        return distributions(config, [], {}).keys() & {"model.knots", "model.layers", "model.components"}

    assert varied() == {"model.knots", "model.layers"}
    assert varied(cell="gru", time_law="lognormal") == {"model.components"}


def test_a_search_over_a_setting_that_the_model_ignores_is_warned_of(data):
    model = {"decoder": "hawkes", "encoder": "none"}
    stop = mock.patch("tpp_jax.training.loop.Trainer", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt), pytest.warns(UserWarning, match="not use model.heads"):
        tpp_jax.tune(data, trials=1, model=model, space={"model.heads": [1, 4]})


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ({"data.window": [1, 2]}, "would not compare"),
        ({"model.hiden_size": [1]}, "Did you mean model.hidden_size"),
        ({"model.hidden_size": 8}, "give a list"),
        ({"model.hidden_size": [8, -1]}, "model.hidden_size is -1"),
        ({RATE: {"low": 0.1, "high": 0.01}}, "two numbers in order"),
        ({"train.weight_decay": {"low": 0, "high": 1, "log": True}}, "above 0 for a log scale"),
        ([RATE], "not a mapping"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_written(data, tmp_path, space, words):
    with pytest.raises(tpp_jax.InputError, match=words):
        tpp_jax.tune(data, space=space, out=tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_a_decoders_own_settings_keep_their_types_through_a_study(data, tmp_path):
    (tmp_path / "a.yaml").write_text("model:\n  options: {decay: 1e-3, name: '007', unit: no, on: true}\n")
    options = read_yaml(tmp_path / "a.yaml")["model.options"]
    assert json.dumps(options) == '{"decay": 0.001, "name": "007", "unit": "no", "on": true}'
    with training():
        space = {"model.options.depth": {"low": 3, "high": 3}}
        model = {"decoder": f"{__name__}:OwnDecoder", "options": options}
        tpp_jax.tune(data, trials=1, out=tmp_path / "s", space=space, model=model)
    assert read_yaml(tmp_path / "s" / "best.yaml")["model.options"] == options | {"depth": 3}


def test_the_first_trial_has_the_cell_that_auto_stands_for_and_best_yaml_keeps_the_laws(data, tmp_path):
    model = {"decoder": "hazard", "mark_law": "softmax"}
    with training():
        found = tpp_jax.tune(data, trials=1, out=tmp_path, model=model)
    assert found.trials["model.cell"].tolist() == ["gru"]
    assert read_yaml(tmp_path / "best.yaml")["model.mark_law"] == "softmax"


@pytest.mark.parametrize(
    ("model", "stored", "resumes"),
    [
        ({"decoder": "hazard", "cell": "gru"}, {"model.decoder": "hazard"}, True),
        ({"decoder": "hazard", "cell": "lstm"}, {"model.decoder": "hazard", "model.cell": "lstm"}, True),
        ({"cell": "lstm"}, {"model.cell": "lstm"}, False),  # its trials ignored the cell
    ],
)
def test_a_study_of_version_0_3_resumes_if_its_cell_means_the_same(data, tmp_path, model, stored, resumes):
    with training():
        tpp_jax.tune(data, trials=1, out=tmp_path, model=model)
    journal = JournalStorage(JournalFileBackend(str(tmp_path / "journal.log")))
    study = optuna.load_study(study_name="tpp-jax", storage=journal)
    others = {key: value for key, value in study.user_attrs["identity"].items() if "model." not in key}
    study.set_user_attr("identity", others | stored)
    refused = pytest.raises(tpp_jax.InputError, match=r"the meaning of model\.cell has changed")
    with training(), contextlib.nullcontext() if resumes else refused:
        assert len(tpp_jax.tune(data, trials=2, out=tmp_path, model=model).trials) == 2


def test_a_study_goes_on_after_a_crash_in_the_middle_of_a_record(data, tmp_path):
    journal = tmp_path / "journal.log"
    with training():
        tpp_jax.tune(data, trials=2, out=tmp_path)
        journal.write_bytes(journal.read_bytes()[:-20])
        (tmp_path / "journal.log.lock").touch()
        assert len(tpp_jax.tune(data, trials=3, out=tmp_path).trials) == 3
    first, second, *rest = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([first, second[:20], *rest]))
    with pytest.raises(tpp_jax.InputError, match="damaged in line 2"):
        tpp_jax.tune(data, trials=3, out=tmp_path)
