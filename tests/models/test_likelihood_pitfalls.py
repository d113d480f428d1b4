"""Faults that other libraries have had in their likelihoods, over every decoder."""

import functools
from dataclasses import replace
from itertools import pairwise

import jax
import numpy as np
import pandas as pd
import pytest
from textbook import hawkes_log_likelihood
from zoo import (
    ENCODER_OF,
    REFERENCES,
    THREE,
    dense_grid,
    every_decoder,
    hawkes_data,
    histories,
    log_likelihoods,
    over,
    perturbed,
    trained,
    value_and_gradient,
    with_junk_padding,
)

import tpp_jax
from tpp_jax import EventSequence
from tpp_jax.models.registry import DECODERS
from tpp_jax.models.scales import Scales


def by_definition(run, seq, references=REFERENCES):
    """The log-likelihood of one sequence from its intensities alone, on a dense float64 grid."""
    scored = seq.times >= seq.start
    own = run.intensity(seq, seq.times, references)[np.arange(len(seq)), run.vocabulary.columns(seq.marks)]
    total = np.log(own[scored]).sum()
    for start, stop in pairwise([seq.start, *seq.times[scored], seq.end]):
        middles, edges = dense_grid(start, stop)
        total -= run.intensity(seq, middles, references).sum(1) @ np.diff(edges)
    return total


def examples_of(run, *sequences):
    """Four rows, with all the references, some and none."""
    return run.to_arrays(list(sequences * 4)[:4], [REFERENCES, REFERENCES[:1], [], REFERENCES[1:]])


def test_the_zoo_holds_every_decoder():
    assert set(ENCODER_OF) == set(DECODERS)


@every_decoder
def test_fitted_to_hawkes_data_it_nears_the_truth_and_beats_poisson(decoder):
    data = hawkes_data()
    sequences, references = histories(data, data.indices("test"))
    marks = [np.array(seq.marks, int) for seq in sequences]
    truth = sum(
        hawkes_log_likelihood(seq.times, own, seq.end) for seq, own in zip(sequences, marks, strict=True)
    )
    counts = np.bincount(np.concatenate(marks))
    poisson = (counts * (np.log(counts / sum(seq.end for seq in sequences)) - 1)).sum()
    gained = (log_likelihoods(trained(decoder), sequences, references).sum() - poisson) / (truth - poisson)
    # The logits of RMTPP and THP are linear in time, so their intensities cannot fall to a background rate.
    assert {"rmtpp": 0.4, "thp": 0.3}.get(decoder, 0.85) < gained < 1.03


@every_decoder
def test_an_event_is_not_scored_from_a_state_that_has_read_it(decoder):
    run, at = perturbed(decoder), [0.0, 0.3, 0.4, 0.45, 0.46]
    original = run.intensity(THREE, at, REFERENCES)
    for times, marks in ([0.3, 0.45, 1.7], "000"), ([0.3, 0.45, 0.455], "011"), ([0.3], "0"):
        changed = run.intensity(EventSequence(times, marks, 2.5), at, REFERENCES)
        np.testing.assert_allclose(changed[:-1], original[:-1], rtol=1e-6)
        assert not np.allclose(changed[-1], original[-1], rtol=1e-3)


@every_decoder
def test_a_ragged_batch_matches_the_definition_one_sequence_at_a_time(decoder):
    sequences = [
        THREE,
        EventSequence([], [], 3.0),
        EventSequence([0.5], ["unseen"], 0.5),
        EventSequence(THREE.times, THREE.marks, 2.5, start=0.4),
        EventSequence(THREE.times, THREE.marks, 9.0, start=2.0),
        EventSequence(np.arange(1, 16) ** 2 / 50, "011" * 5, 5.0),
    ]
    references = [REFERENCES, REFERENCES, [], REFERENCES[:1], REFERENCES[1:], REFERENCES * 3]
    run = perturbed(decoder)
    wanted = [by_definition(run, *history) for history in zip(sequences, references, strict=True)]
    np.testing.assert_allclose(log_likelihoods(run, sequences, references), wanted, rtol=1e-4, atol=1e-4)
    assert wanted[1] < 0


@every_decoder
def test_padding_reaches_neither_the_loss_nor_its_gradient(decoder):
    run = perturbed(decoder)
    examples = examples_of(run, THREE, EventSequence([], [], 1.0))
    clean, dirty = (
        value_and_gradient(run.model, run.params, e) for e in (examples, with_junk_padding(examples))
    )
    assert np.isfinite(clean[0])
    jax.tree.map(np.testing.assert_array_equal, clean, dirty)


def in_another_unit(run, factor):
    scales = replace(run.model.scales, unit=run.model.scales.unit * factor)
    return replace(run, model=replace(run.model, scales=scales, window=run.model.window * factor))


def stretched(seq, factor):
    return EventSequence(seq.times * factor, seq.marks, seq.end * factor, seq.start * factor)


def test_the_unit_of_time_changes_one_field_of_the_scales():
    gaps = np.random.default_rng(0).lognormal(size=500)
    days, seconds = (Scales.of(gaps * factor, np.arange(500) % 9 > 0, 16) for factor in (1, 86400))
    assert seconds.unit == pytest.approx(86400 * days.unit)
    for name, value in vars(days).items():
        if name != "unit" and value is not None:
            np.testing.assert_allclose(getattr(seconds, name), value, rtol=1e-6)


@every_decoder
def test_the_unit_of_time_shifts_the_likelihood_by_its_log_for_each_event(decoder):
    run, references = perturbed(decoder), [stretched(seq, 86400) for seq in REFERENCES]
    in_seconds = log_likelihoods(in_another_unit(run, 86400), [stretched(THREE, 86400)], [references])
    assert in_seconds == pytest.approx(log_likelihoods(run, [THREE]) - 3 * np.log(86400), abs=1e-4)


@over("hawkes")
def test_intensities_predictions_and_samples_follow_the_unit_of_time(decoder):
    run, long = perturbed(decoder), stretched(THREE, 1024)
    other = in_another_unit(run, 1024)
    np.testing.assert_allclose(1024 * other.intensity(long, [1024.0]), run.intensity(THREE, [1.0]), rtol=1e-5)
    slow, fast = other.predict([long] * 2, draws=0), run.predict([THREE] * 2, draws=0)
    np.testing.assert_allclose(slow.mean_time, 1024 * fast.mean_time, rtol=1e-5)
    np.testing.assert_allclose(slow.quantile(0.9), 1024 * fast.quantile(0.9), rtol=1e-5)
    slow, fast = (
        np.concatenate([s.times for s in r.sample(x, 2 * x.end)]) for r, x in [(other, long), (run, THREE)]
    )
    np.testing.assert_allclose(slow, 1024 * fast, rtol=1e-5)


@functools.cache
def first_window(offset):
    times = offset + np.array([0.25, 0.25 + 2**-6, 1.5, 3.75])
    log = pd.DataFrame({"user": "a", "time": times, "mark": list("0110")})
    return tpp_jax.load_events(log, window=4, start=offset, end=offset + 4, tick=1e-6).sequences[0]


@every_decoder
def test_large_timestamps_keep_their_gaps(decoder):
    small, large = log_likelihoods(perturbed(decoder), [first_window(0), first_window(1.7e9)])
    assert len(first_window(1.7e9)) == 4
    assert large == pytest.approx(small, abs=1e-3)


@every_decoder
def test_extreme_gaps_give_finite_values_and_gradients(decoder):
    run, extreme = perturbed(decoder), EventSequence(np.cumsum([0, 0, 1e-6, 1e6, 1e-6, 0]), "010110", 2e6)
    examples = run.to_arrays(
        [extreme, THREE, EventSequence([], [], 0), extreme], [[], [extreme], [], [extreme]]
    )
    assert all(
        np.isfinite(leaf).all()
        for leaf in jax.tree.leaves(value_and_gradient(run.model, run.params, examples))
    )


@every_decoder
def test_tied_events_are_scored_in_order_at_a_gap_of_zero(decoder):
    run = perturbed(decoder)
    tied, close = EventSequence([1, 1, 1, 2], "0110", 3), EventSequence([1, 1 + 1e-9, 1 + 2e-9, 2], "0110", 3)
    assert log_likelihoods(run, [tied]) == pytest.approx(by_definition(run, close), abs=1e-3)


@every_decoder
def test_every_parameter_gets_a_gradient(decoder):
    run = perturbed(decoder)
    _, gradient = value_and_gradient(run.model, run.params, examples_of(run, THREE))
    assert [name for name, value in gradient.items() if not np.any(value)] == []


@every_decoder
def test_the_gradient_of_each_parameter_matches_finite_differences(decoder):
    run, step = perturbed(decoder), 3e-3
    examples = examples_of(run, THREE)
    _, gradient = jax.device_get(value_and_gradient(run.model, run.params, examples))
    for name, slope in gradient.items():
        move = step * slope / np.linalg.norm(slope)
        up, down = (
            float(value_and_gradient(run.model, run.params | {name: jax.device_put(value)}, examples)[0])
            for value in (np.asarray(run.params[name]) + move, np.asarray(run.params[name]) - move)
        )
        assert (up - down) / (2 * step) == pytest.approx(np.linalg.norm(slope), rel=0.02, abs=5e-3), name
