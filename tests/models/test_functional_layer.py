"""The pure functions under `jit` and `vmap`, the number of traces, and lowering for accelerators."""

import functools
import warnings
from dataclasses import replace

import jax
import numpy as np
import pytest
from zoo import (
    ENCODER_OF,
    REFERENCES,
    THREE,
    hawkes_data,
    marks_of,
    over,
    perturbed,
    trained,
    with_junk_padding,
)

from tpp_jax import EventSequence, InputError, functional
from tpp_jax.events.batching.batches import Batcher
from tpp_jax.extend import Status
from tpp_jax.hardware.devices import Devices
from tpp_jax.integrators import GaussLegendre
from tpp_jax.process.base import take
from tpp_jax.training.step import Stepper

KEYS = jax.random.split(jax.random.key(0), 400)


def batched(function, run, **options):
    return jax.jit(jax.vmap(functools.partial(function, run.model, run.params, **options)))


@over("hazard")
def test_next_event_under_vmap_agrees_with_the_run_and_ignores_padding(decoder):
    run, sequences = perturbed(decoder), [THREE, EventSequence([], [], 1.0)]
    examples = with_junk_padding(run.to_arrays(sequences, [REFERENCES, []]))
    found = batched(functional.next_event, run, horizon=4.0, draws=0)(examples, KEYS[:2])
    wanted = run.predict(sequences, [REFERENCES, []], 4.0, draws=0)
    for name in "mean_time", "mark_probs", "no_event_prob":
        np.testing.assert_allclose(getattr(found, name), getattr(wanted, name), rtol=1e-4)
    np.testing.assert_allclose(
        jax.jit(lambda found: found.quantile(0.3))(found), wanted.quantile(0.3), rtol=1e-4
    )


@over("rmtpp")
def test_the_mean_time_has_a_gradient(decoder):
    run, name = perturbed(decoder), "decoder.bias"
    example = take(run.to_arrays([THREE]), 0)

    @jax.jit
    @jax.value_and_grad
    def mean_time(shift):
        params = run.params | {name: run.params[name] + shift}
        return functional.next_event(run.model, params, example, KEYS[0], horizon=4.0).mean_time

    (_, slope), (up, _), (down, _) = jax.device_get([mean_time(shift) for shift in (0.0, 0.02, -0.02)])
    assert slope == pytest.approx((up - down) / 0.04, rel=0.01)


@over("nhp")
def test_sample_under_vmap_agrees_with_next_event_and_ignores_padding(decoder):
    run, burst = perturbed(decoder), EventSequence(np.arange(1, 9) / 2, "11111111", 4.2)
    examples, sample = (
        run.to_arrays([burst] * len(KEYS)),
        batched(functional.sample, run, horizon=1.0, max_events=4),
    )
    paths = jax.device_get(sample(examples, KEYS))
    jax.tree.map(np.testing.assert_array_equal, paths, sample(with_junk_padding(examples), KEYS))
    assert np.array_equal(paths.status, np.where(paths.count == 4, Status.FULL, Status.DONE))
    assert paths.waits.sum(1).max() <= 1

    quiet = run.predict([burst], horizon=1.0, draws=256).no_event_prob[0]
    tolerance = 4 * np.sqrt(quiet * (1 - quiet) / len(KEYS))
    assert (paths.count == 0).mean() == pytest.approx(quiet, abs=tolerance)
    assert np.mean([not len(s) for s in run.sample(burst, 5.2, num_samples=400)]) == pytest.approx(
        quiet, abs=tolerance
    )


@over("hawkes")
def test_a_batch_without_vmap_is_refused(decoder):
    run = perturbed(decoder)
    with pytest.raises(InputError, match=r"jax\.vmap"):
        functional.log_likelihood(run.model, run.params, run.to_arrays([THREE] * 2), KEYS[0])


@over("hawkes")
def test_sequences_of_many_lengths_cause_few_traces(decoder):
    run, traces = perturbed(decoder), []

    class Counting(GaussLegendre):
        def nodes(self, gaps, key):
            traces.append(gaps.lower.shape)
            return super().nodes(gaps, key)

    found = []
    for events in range(60):
        seq = EventSequence(np.arange(events) / 10, "0" * events, 6.0)
        run = replace(run, model=replace(run.model))
        found.append(
            run.log_likelihood([THREE, *[seq] * (1 + events % 9)], seed=events, integrator=Counting())[0]
        )
    assert len(traces) == 2
    np.testing.assert_allclose(found, found[0], rtol=1e-5)


def assert_stays_on_the_device(function, *arguments):
    # While x64 is off, JAX turns a request for float64 into float32, and only warns.
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*float64")
        text = jax.export.export(function, platforms=["cuda", "tpu"])(*arguments).mlir_module()
    assert "stablehlo.exponential" in text
    assert "python_cpu_callback" not in text and "python_gpu_callback" not in text
    assert "stablehlo.send" not in text and "stablehlo.outfeed" not in text


def test_the_export_check_finds_float64_and_callbacks():
    with pytest.raises(UserWarning, match="float64"):
        assert_stays_on_the_device(jax.jit(lambda x: jax.numpy.exp(x).astype(np.float64)), np.ones(2))
    with pytest.raises((NotImplementedError, ValueError), match="callback"):
        assert_stays_on_the_device(jax.jit(lambda x: jax.pure_callback(np.exp, jax.typeof(x), x)), np.ones(2))


@over("hazard", "nhp", "rmtpp", "ssm")
def test_the_training_step_lowers_for_cuda_and_tpu(decoder):
    run, data = trained(decoder), hawkes_data()
    batcher = Batcher(data, data.indices("train"), personalised=ENCODER_OF[decoder] != "none", batch_size=32)
    batch, _ = batcher.write(next(batcher.plan()), run.vocabulary.columns(data.sequences.labels))
    stepper = Stepper(run.model, run.config.train, Devices(1), batcher.steps, batcher.slots_per_step)
    assert_stays_on_the_device(stepper.on_devices, stepper.initial_state(run.params), batch)


@pytest.mark.parametrize(
    ("decoder", "method"),
    [
        pytest.param(decoder, method, marks=marks_of(decoder))
        for decoder, method in [
            ("stream", "direct"),
            ("hazard", "bound"),
            ("nhp", "bound"),
            ("lognormal", "direct"),
            ("ssm", "checked"),
        ]
    ],
)
def test_the_samplers_lower_for_cuda_and_tpu(decoder, method):
    run = trained(decoder)
    assert_stays_on_the_device(
        batched(functional.sample, run, method=method), run.to_arrays([THREE] * 2), KEYS[:2]
    )
