import json
import shutil

import numpy as np
import pytest
from saved_runs import HERE, MODELS, SIZES, TRAINING, WITH_CHECKPOINT, answers, log, scores, training_data

import tpp_jax
from tpp_jax.cli import main
from tpp_jax.models.registry import DECODERS


def assert_as_saved(found, path):
    for name, expected in json.loads(path.read_text()).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=1e-6, err_msg=name)


def test_every_decoder_has_a_saved_run():
    assert {name for models in MODELS.values() for name in models} == set(DECODERS)


@pytest.mark.parametrize(
    ("version", "decoder"), [(version, name) for version in MODELS for name in MODELS[version]]
)
def test_a_run_opens_whole_and_scores_as_it_did(version, decoder):
    run = tpp_jax.load(HERE / str(version) / decoder)
    assert (run.config.model.decoder, run.marks, len(run.history)) == (decoder, ["a", "b", "c", "<other>"], 3)
    assert run.config.data.entry == ("window" if version == 1 else "first_event")
    assert_as_saved(scores(run), run.folder / "expected.json")


@pytest.mark.parametrize(
    ("version", "decoder"),
    [(2, "stream"), *(pytest.param(n, "hazard", marks=pytest.mark.slow) for n in (1, 2))],
)
def test_a_run_and_its_states_give_the_tables_that_they_did(version, decoder):
    run = tpp_jax.load(HERE / str(version) / decoder)
    found = answers(run, version)
    assert_as_saved(found, run.folder / "answers.json")
    if version > 1:
        table = tpp_jax.tables.predict(run, run.load_states(run.folder / "format-1.states"), 2)
        assert_as_saved(found | {"predict": table["event_prob"]}, run.folder / "answers.json")


@pytest.mark.parametrize("version", MODELS)
def test_a_checkpoint_rebuilds_its_parameters(version, tmp_path):
    saved = HERE / str(version) / WITH_CHECKPOINT[version]
    copy = shutil.copytree(saved, tmp_path / "run", ignore=shutil.ignore_patterns("params.npz"))
    stored = tpp_jax.load(saved)
    run = tpp_jax.fit(training_data(version, WITH_CHECKPOINT[version]), stored.config, out=copy)
    assert run.history == stored.history  # with their seconds, so no epoch ran again
    assert_as_saved(scores(run), saved / "expected.json")


def test_the_call_that_made_a_default_run_of_format_1_reopens_it(tmp_path):
    copy = shutil.copytree(HERE / "1" / "hazard", tmp_path / "run")
    run = tpp_jax.fit(training_data(1), out=copy, model=SIZES, train=TRAINING)
    assert (run.config.model.decoder, run.config.data.entry) == ("hazard", "window")
    with pytest.raises(tpp_jax.InputError, match="holds another run"):
        tpp_jax.fit(training_data(1), out=copy, model=SIZES | {"decoder": "stream"}, train=TRAINING)


def test_runs_with_other_rules_of_entry_are_compared_on_the_same_events(tmp_path, capsys):
    old, new = (shutil.copytree(HERE / "1" / "hawkes", tmp_path / name) for name in ("old", "new"))
    manifest = json.loads((new / "run.json").read_text()) | {"format": 2}
    (new / "run.json").write_text(json.dumps(manifest))
    log(1).to_csv(tmp_path / "log.csv", index=False)
    main(["eval", str(old), str(new), "--data.path", str(tmp_path / "log.csv")])
    said = capsys.readouterr()
    rows = {line.split()[0]: line.split()[1:] for line in said.out.splitlines()}
    gains = [rows[name].pop(3) for name in ("old", "new")]  # over the first run
    assert rows["old"] == rows["new"] and gains == ["–", "0.000"]
    assert "22 events" in said.out and "differ in data.entry" in said.err
    assert (new / "metrics.json").exists() and not (old / "metrics.json").exists()


def test_a_run_of_format_1_whose_data_now_reads_differently_names_the_way_on(tmp_path, capsys):
    copy = shutil.copytree(HERE / "1" / "hazard", tmp_path / "run")
    shifted = log(1).assign(time=lambda frame: frame["time"] * 1.01)
    with pytest.raises(tpp_jax.InputError, match=r"format 1.*train\.init_from"):
        tpp_jax.fit(tpp_jax.load_events(shifted, window=10), out=copy, model=SIZES, train=TRAINING)

    shifted.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(SystemExit):
        main(["eval", str(copy), "--data.path", str(tmp_path / "log.csv")])
    assert "train.init_from" in capsys.readouterr().err
