"""What training optimises, when it stops, which epoch it keeps, and the configs that ship."""

import functools
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from tiny_run import assert_same_run, command, finish, history_of, params_of, signal_at, start, status_of

import tpp_jax
from tpp_jax.cli.parsing import Parser
from tpp_jax.models.references import References
from tpp_jax.process.base import take
from tpp_jax.runs.preparing import untrained
from tpp_jax.training.gradient import Pack, Shared, unflatten
from tpp_jax.training.loop import Trainer
from tpp_jax.training.stopping import still_improving
from tpp_jax.training.validation import Validator

CONFIGS = sorted((Path(__file__).parents[2] / "configs").rglob("*.yaml"))
TINY = {"hidden_size": 3, "mark_size": 2, "time_size": 2, "encoder_size": 2, "latent_size": 2}
TINY |= {"knots": 4, "components": 2, "state_size": 2, "layers": 1}
PERSONAL = ["--model.decoder=rmtpp", "--model.encoder=pooled", *(f"--model.{k}={v}" for k, v in TINY.items())]


def test_training_stops_when_gains_end_and_keeps_the_best_epoch(log, tmp_path):
    scores, seen = iter([-3.0, -1.0, -2.0, -0.5, -0.6, -0.7, -0.1]), []

    def scripted(self, params):
        seen.append(np.array(params))
        return next(scores)

    with mock.patch.object(Validator, "__call__", scripted):
        assert status_of(command(log, tmp_path, "--train.epochs=50", "--train.patience=2")) == 0
    assert len(history_of(tmp_path)) == 6
    assert [np.array_equal(params_of(tmp_path), params) for params in seen] == [n == 3 for n in range(6)]


@pytest.mark.parametrize(
    ("scores", "steps", "impatience", "improving"),
    [
        ([-3.0], 100, 0, True),
        ([None, None], 100, 0, False),
        ([None, -3.0, -2.0, -2.0], 100, 24, True),
        # Two epochs of 100 steps must gain 0.02, or with impatience 24 times as much for the nat gained.
        ([-3.0, -2.0, -1.97, None], 100, 0, True),
        ([-3.0, -2.0, -1.99, -2.1], 100, 0, False),
        ([-3.0, -2.0, -1.6, -1.6], 100, 24, False),
        ([-3.0, -2.0, -1.5, -1.6], 100, 24, True),
        # No more than 5,000 steps count.
        ([-3.0, -2.0, -1.4, -1.6], 10**6, 0, True),
    ],
)
def test_a_gain_counts_if_it_exceeds_the_tolerance(scores, steps, impatience, improving):
    history = [{"validation_ll_per_event": score, "steps": steps} for score in scores]
    config = tpp_jax.TrainConfig(patience=2, tolerance=0.1)
    assert still_improving(history, config, impatience) == improving


def trainer_for(log, model, **train):
    data = tpp_jax.load_events(log, window=10)
    sections = {"data": data.config, "model": TINY | model, "train": {"shards": 1, "progress": False} | train}
    run, data, statistics = untrained(data, tpp_jax.Config.from_dict(sections))
    return Trainer(run.model, run.config.train, data, statistics)


def test_the_kl_term_is_the_gaussians_and_enters_the_gradient_by_beta(log):
    trainer = trainer_for(
        log, {"decoder": "hawkes", "encoder": "pooled"}, beta=2.0, draws=64, reference_dropout=0
    )
    stepper, batch, flat = trainer.stepper, next(trainer.batches(1)), trainer.state.params
    pack, cycle = take(batch, 0), trainer.config.beta_cycle * trainer.batcher.steps

    @jax.jit
    @jax.value_and_grad
    def closed_form(flat):
        slots, model = stepper.model.rescale(pack.slots), stepper.model
        q = model.bind(unflatten(model, flat)).posterior(
            References(slots, pack.references, len(pack.references))
        )
        each = ((q.means**2 + jax.numpy.exp(2 * q.log_scales) - 1) / 2 - q.log_scales).sum((1, 2))
        return each[np.unique(pack.slots.sequence[pack.slots.gap > pack.slots.skip])].sum()

    def gradient(beta, step):
        run = jax.jit(replace(stepper.gradient, peak_beta=beta))
        return [run(Shared(flat, np.int32(at)), Pack(pack, np.uint32(0), None))[0] for at in step]

    kl, slope = closed_form(flat)
    steps = [0, 0.25 * cycle, 0.75 * cycle]
    for share, (on, sums), (off, _) in zip(
        [0, 0.5, 1], gradient(2.0, steps), gradient(0.0, steps), strict=True
    ):
        assert sums.kl == pytest.approx(float(kl), rel=0.05)
        assert (on - off) @ slope / (slope @ slope) * trainer.batcher.slots_per_step == pytest.approx(
            2 * share, abs=0.15
        )


@pytest.mark.parametrize(
    ("precision", "lowered"), [("float32", "HIGHEST"), ("tensorfloat32", "HIGH"), ("bfloat16", "DEFAULT")]
)
def test_the_precision_reaches_every_product_of_the_step(precision, lowered, log):
    trainer = trainer_for(log, {"decoder": "hawkes", "encoder": "pooled"}, precision=precision)
    text = trainer.stepper.on_core.lower(
        *trainer.stepper.arguments_of_pack(trainer.state, next(trainer.batches(1)), 0)
    ).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all(f"precision = [{lowered}, {lowered}]" in line for line in products)


def test_fits_share_their_programs_only_where_those_would_be_the_same(log):
    model = {"decoder": "hawkes", "encoder": "pooled"}
    others = dict(seed=7, epochs=9, patience=2, learning_rate=0.5, warmup_steps=3, schedule="cosine")
    first, second, third = (trainer_for(log, model, **train) for train in ({}, others, {"beta": 2.0}))
    assert first.stepper.on_core is second.stepper.on_core is not third.stepper.on_core
    assert first.validate.program is second.validate.program


@pytest.mark.slow
def test_a_run_with_an_encoder_resumes_to_the_same_parameters_on_other_devices_too(log, tmp_path):
    arguments = functools.partial(command, log)
    assert status_of(arguments(tmp_path / "alone", *PERSONAL)) == 0
    with signal_at(3, signal.SIGINT):
        assert status_of(arguments(tmp_path / "stopped", *PERSONAL)) == 130
    moved = shutil.copytree(tmp_path / "stopped", tmp_path / "moved")
    assert status_of(arguments(tmp_path / "stopped", *PERSONAL)) == 0
    assert_same_run(tmp_path / "stopped", tmp_path / "alone")
    [(status, _, errors)] = finish(start(arguments(moved, *PERSONAL), JAX_NUM_CPU_DEVICES="2"))
    assert status == 0, errors
    np.testing.assert_allclose(params_of(moved), params_of(tmp_path / "alone"), atol=1e-4)


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_a_shipped_config_loads_and_its_model_builds(path):
    parser = Parser()
    parser.add_config()
    config, _ = parser.parse_config(["--config", str(path)])
    assert len(CONFIGS) >= 8 and config.model != tpp_jax.ModelConfig()
    assert tpp_jax.Model(config.model, num_marks=3).shapes
