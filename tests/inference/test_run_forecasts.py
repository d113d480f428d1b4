"""`Run.predict` and `Run.sample`."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from textbook import SIGNIFICANCE, rescaling_p_value
from zoo import REFERENCES, THREE, dense_grid, every_decoder, over, perturbed, trained

from tpp_jax import EventSequence, InputError, NumericalError
from tpp_jax.inference import sampling
from tpp_jax.inference.histories import Histories

NOTHING, ONE = EventSequence([], [], 0.0), EventSequence([0.5], ["1"], 0.5)


def dense_next_event(run, seq, horizon):
    """Cell edges in time since the sequence's end, and each mark's chance of coming first in each cell."""
    middles, edges = dense_grid(0, horizon, 8000)
    steps = run.intensity(seq, seq.end + middles, REFERENCES) * np.diff(edges)[:, None]
    total = steps.sum(1, keepdims=True)
    return edges, steps / total * -np.expm1(-total) * np.exp(total - np.cumsum(total, 0))


@every_decoder
@pytest.mark.parametrize("horizon", [0.5, 10.0, 1000.0])
def test_the_next_event_is_within_a_thousandth_of_a_dense_integral(decoder, horizon):
    run, sequences = perturbed(decoder), [NOTHING, ONE, THREE]
    found = run.predict(sequences, [REFERENCES] * 3, horizon, draws=0)
    for row, seq in enumerate(sequences):
        edges, mass = dense_next_event(run, seq, horizon)
        cdf = np.append(0, mass.sum(1).cumsum())
        mean = mass.sum(1) @ (edges[1:] + edges[:-1]) / 2 / cdf[-1]
        assert found.mean_time[row] - seq.end == pytest.approx(mean, rel=1e-3)
        assert found.no_event_prob[row] == pytest.approx(1 - cdf[-1], rel=1e-3, abs=1e-6)
        np.testing.assert_allclose(found.mark_probs[row], mass.sum(0) / cdf[-1], rtol=1e-3, atol=1e-6)
        for q in 0.1, 0.5, 0.9:
            assert found.quantile(q)[row] - seq.end == pytest.approx(
                np.interp(q * cdf[-1], cdf, edges), rel=1e-3
            )


@over("stream", "hazard", "nhp", "hawkes")
def test_a_loaded_run_samples_what_it_predicts_after_any_history(decoder):
    run, count = trained(decoder), 1000
    for seq in NOTHING, ONE, THREE:
        samples = run.sample(seq, seq.end + 0.5, REFERENCES, num_samples=count)
        assert len(samples) == count
        assert all(
            (s.start, s.end) == (seq.end, seq.end + 0.5) and (s.times > seq.end).all() for s in samples
        )
        # Training leaves little spread in z, so its mean stands for all the draws.
        predicted = run.predict([seq] * 2, [REFERENCES] * 2, 0.5, draws=0)
        firsts = np.array([s.times[0] for s in samples if len(s)])
        assert stats.binomtest(len(firsts), count, 1 - predicted.no_event_prob[0]).pvalue > SIGNIFICANCE
        assert firsts.mean() == pytest.approx(predicted.mean_time[0], abs=4 * stats.sem(firsts))


@over("stream", "nhp")
def test_a_list_of_histories_gets_the_futures_of_each(decoder):
    run, count = trained(decoder), 400
    sequences, references, until = [THREE, NOTHING, ONE], [REFERENCES, [], REFERENCES], [3.0, 0.2, 2.5]
    found = run.sample(sequences, until, references, count)
    alone = run.sample(THREE, until[0], REFERENCES, count)
    np.testing.assert_allclose(*(np.concatenate([s.times for s in each]) for each in (found[0], alone)), 1e-4)
    for samples, seq, earlier, end in zip(found, sequences, references, until, strict=True):
        assert len(samples) == count and {(s.start, s.end) for s in samples} == {(seq.end, end)}
        silent = run.predict([seq] * 2, [earlier] * 2, end - seq.end, draws=0).no_event_prob[0]
        assert stats.binomtest(sum(len(s) == 0 for s in samples), count, silent).pvalue > SIGNIFICANCE
    with pytest.raises(InputError, match="give one, or 3"):
        run.sample(sequences, until[:2])


def with_hawkes_parameters(background, offspring):
    run = trained("hawkes")
    values = {"log_background": np.log(background), "personal.bias": 0, "log_offspring": np.log(offspring)}
    changed = {
        f"decoder.{name}": 0 * run.params[f"decoder.{name}"] + np.float32(v) for name, v in values.items()
    }
    return replace(run, params=run.params | changed)


@over("hawkes")
def test_paths_go_on_past_full_buffers_with_their_state(decoder):
    run = with_hawkes_parameters(background=0.5, offspring=0.25)
    samples = run.sample(THREE, THREE.end + 40 * run.model.scales.unit, num_samples=100)
    assert min(map(len, samples)) > sampling.EVENTS_PER_CALL
    # With this run's decay rates and offspring, each event adds 0.25 (1 − exp(−βₖ s)) for each mark.
    decay = np.exp(np.asarray(run.params["decoder.log_decay"], np.float64)) / run.model.scales.unit
    integrals = []
    for sample in samples:
        clock, past = np.r_[THREE.end, sample.times, sample.end], np.r_[THREE.times, sample.times]
        excited = -0.25 * np.expm1(-decay * (clock[:, None] - past).clip(min=0)[..., None]).sum((1, 2))
        integrals.append(np.diff(1.5 * clock / run.model.scales.unit + excited))
    event = np.concatenate([np.arange(len(sample) + 1) < len(sample) for sample in samples])
    assert rescaling_p_value(np.concatenate(integrals), event) > SIGNIFICANCE
    assert rescaling_p_value(1.1 * np.concatenate(integrals), event) < SIGNIFICANCE


@over("hawkes")
def test_very_long_paths_are_whole(decoder):
    run, expected = with_hawkes_parameters(background=1.0, offspring=1e-9), 1.5 * sampling.LONG_PATH
    counts = np.array([len(s) for s in run.sample(NOTHING, expected / 3 * run.model.scales.unit)])
    assert np.abs(counts - expected).max() < 5 * np.sqrt(expected)
    assert len(set(counts)) > 30


@over("hawkes")
def test_an_explosion_and_a_broken_model_are_errors(decoder):
    with pytest.raises(NumericalError, match="seems to explode"):
        with_hawkes_parameters(background=1.0, offspring=1.0).sample(THREE, 1000.0)
    with pytest.raises(NumericalError, match="not finite"):
        with_hawkes_parameters(background=np.nan, offspring=0.1).sample(THREE, 10.0)


@over("hawkes")
def test_futures_of_many_histories_can_stop_after_some_events(decoder):
    run, horizons = with_hawkes_parameters(background=1.0, offspring=0.1), np.array([1e4, 0.0, 1e4])
    sampler = sampling.Sampler(run, stop_after=40)
    [found] = sampler.after(Histories.of([THREE, ONE, NOTHING]), horizons, sampling.Owners.numbered(3, 0), 50)
    assert (np.bincount(found.events.path, minlength=150).reshape(3, 50) == [[40], [0], [40]]).all()
    assert (found.cut_short.reshape(3, 50) == [[True], [False], [True]]).all()


@over("hawkes")
def test_a_seed_fixes_the_samples(decoder):
    first, again, other = (
        [s.times.tolist() for s in trained(decoder).sample(THREE, 9.0, seed=n)] for n in (1, 1, 2)
    )
    assert first == again != other


@over("hawkes")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.log_likelihood(THREE), "list of sequences"),
        (lambda run: run.log_likelihood([]), "at least one"),
        (lambda run: run.log_likelihood([THREE], [THREE]), "one list for each"),
        (lambda run: run.log_likelihood([[0.1, 0.2]]), "EventSequence"),
        (lambda run: run.log_likelihood([THREE], draws=-1), "`draws`"),
        (lambda run: run.log_likelihood([THREE], seed=0.5), "`seed`"),
        (lambda run: run.intensity(THREE, [-1.0]), "finite times"),
        (lambda run: run.predict([THREE], horizon=0), "above 0"),
        (lambda run: run.predict([THREE], horizon="7d"), "plain numbers"),
        (lambda run: run.predict([THREE] * 2, draws=0).quantile(50), "from 0 to 1"),
        (lambda run: run.sample(THREE, 1.0), "no earlier than"),
        (lambda run: run.sample(THREE, 5.0, num_samples=0), "`num_samples`"),
        (lambda run: run.sample(THREE, 5.0, method="direct"), "no sampler"),
        (lambda run: run.embed(REFERENCES), "no encoder"),
    ],
)
def test_bad_arguments_are_refused(decoder, call, message):
    with pytest.raises(InputError, match=message):
        call(trained(decoder))


@over("hawkes")
def test_lanes_that_are_refilled_give_each_path_its_own_start_and_horizon(decoder):
    """More histories than a queue holds, with horizons so unlike that lanes finish out of turn."""
    run, horizons = with_hawkes_parameters(background=1.0, offspring=1e-9), np.resize([0.0, 0.5, 30.0], 1500)
    sampler, owners = sampling.Sampler(run), sampling.Owners.numbered(1500, 0)
    [found] = sampler.after(Histories.of([ONE] * 1500), horizons * run.model.scales.unit, owners, 2)
    counts = np.bincount(found.events.path, minlength=3000).reshape(500, 3, 2)
    np.testing.assert_allclose(counts.mean((0, 2)), [0, 1.5, 90], atol=1, rtol=0)
    np.testing.assert_allclose(counts.var((0, 2)), [0, 1.5, 90], rtol=0.15)
    shares = found.events.wait / run.model.scales.unit / horizons[found.events.path // 2]
    assert stats.kstest(shares, "uniform").pvalue > SIGNIFICANCE and not found.cut_short.any()
