"""Rows of streams carry their states from step to step, through checkpoints and across hosts too."""

import signal

import numpy as np
import pandas as pd
import pytest
from test_many_devices import assert_trained_alike, on_two_hosts
from tiny_run import assert_same_run, before_steps, finish, history_of, signal_at, start, status_of

import tpp_jax
from tpp_jax.events.batching import masking
from tpp_jax.runs.preparing import untrained
from tpp_jax.training.gradient import flatten
from tpp_jax.training.loop import Trainer

pytestmark = [pytest.mark.xdist_group("training streams"), pytest.mark.slow]

SIZES = "hidden_size mark_size time_size latent_size knots"
SETTINGS = [*(f"--model.{name}=4" for name in SIZES.split()), "--model.layers=1", "--data.window=10"]
SETTINGS += ["--train.epochs=2", "--train.batch_size=1", "--train.shards=2", "--train.warmup_steps=2"]


def command(log, out):
    return ["train", "--data.path", str(log), "--out", str(out), *SETTINGS]


@pytest.fixture(scope="module")
def undisturbed(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    assert status_of(command(log, folder)) == 0
    return folder


def test_a_run_stopped_within_a_stream_resumes_to_the_same_parameters(log, undisturbed, tmp_path):
    with signal_at(3, signal.SIGINT):
        assert status_of(command(log, tmp_path)) == 130
    continued = []
    with before_steps(lambda _, batch: continued.append(not batch.slots.first[:, 0].all())):
        assert status_of(command(log, tmp_path)) == 0
    assert continued[0]
    assert_same_run(tmp_path, undisturbed)


def test_two_hosts_finish_what_one_began(log, undisturbed, tmp_path):
    with signal_at(3, signal.SIGINT):
        assert status_of(command(log, tmp_path)) == 130
    (first, figures, errors), (second, *said) = on_two_hosts(command(log, tmp_path))
    assert (first, second) == (0, 0), errors
    assert "Resuming" in errors and "on 2 cpu devices" in errors and "poisson" in figures.lower()
    assert "epoch" not in "".join(said) and "poisson" not in "".join(said).lower()
    assert_trained_alike(tmp_path, undisturbed)


def test_two_devices_forecast_what_one_does(log, undisturbed, tmp_path):
    arguments = ["forecast", str(undisturbed), str(log), "--out", str(tmp_path / "next.parquet")]
    [(status, _, errors)] = finish(start(arguments, JAX_NUM_CPU_DEVICES="2"))
    assert status == 0, errors
    wanted = tpp_jax.tables.forecast(tpp_jax.load(undisturbed), log)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "next.parquet"), wanted, rtol=1e-4)


def test_steps_and_validation_score_what_evaluation_scores(log, undisturbed, monkeypatch):
    run, data = tpp_jax.load(undisturbed), tpp_jax.load_events(log, window=10)
    best = max(record["validation_ll_per_event"] for record in history_of(undisturbed))
    assert best == pytest.approx(
        tpp_jax.evaluate(run, data, split="validation")["likelihood"]["ll_per_event"], abs=1e-5
    )

    # In one row, with no restarts and no learning, the steps of a pass add up to the whole streams.
    monkeypatch.setattr(masking, "RESTARTED", 0.0)
    train = vars(run.config.train) | {"shards": 1, "learning_rate": 1e-30}
    _, watched, statistics = untrained(data, run.config)
    trainer = Trainer(run.model, tpp_jax.TrainConfig(**train), watched, statistics)
    state = trainer.state._replace(params=flatten(run.params))
    for batch in trainer.batcher.batches(statistics.columns, slice(None), np.random.default_rng(0)):
        state = trainer.stepper.advance(state, batch)
    found = state.tally.totals.log_likelihood / state.tally.totals.events - np.log(run.model.scales.unit)
    assert trainer.batcher.carried_rows == 1 and trainer.batcher.steps > 5
    assert found == pytest.approx(
        tpp_jax.evaluate(run, data, split="train")["likelihood"]["ll_per_event"], abs=1e-5
    )
