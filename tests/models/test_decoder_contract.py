"""Each decoder's fast methods against its plain ones, and its sampler against its intensity."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
from textbook import SIGNIFICANCE, marks_p_value, rescaling_p_value
from zoo import (
    REFERENCES,
    THREE,
    as_data,
    every_decoder,
    histories,
    log_likelihoods,
    over,
    perturbed,
    trained,
)

from tpp_jax import EventSequence
from tpp_jax.events.batching.batches import Batcher
from tpp_jax.events.slots import Slots
from tpp_jax.extend import Status
from tpp_jax.hardware import sizes
from tpp_jax.inference.encoding import MEAN
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.tracking import opening_states
from tpp_jax.models.references import References
from tpp_jax.process import blocks, sampling
from tpp_jax.process.base import HasBound, take, unroll
from tpp_jax.process.filtering import filter_slots
from tpp_jax.process.integrators import GaussLegendre
from tpp_jax.process.likelihood import Likelihood, integrate

KEY = jax.random.key(0)
LENGTH, ROWS, STARTS = blocks.CHUNK_LENGTH + 61, 6, 3
PATHS, BUFFER, ELAPSED, HORIZON = 300, 13, 0.4, 12.0


def initial_states(run):
    """For a user with all the references, one with a few and one with none."""
    users = Histories.of([THREE] * STARTS, [REFERENCES, REFERENCES[:1], []])
    return take(opening_states(run, users, np.arange(STARTS), MEAN), (slice(None), 0))


def as_rows(gap, skip, mark, event, first, owner):
    """A flat run of slots, as rows that are longer than a chunk."""
    fields = np.float32(gap), np.float32(skip), np.int32(mark), event, event, first, np.int32(owner)
    return Slots(*(field.reshape(ROWS, LENGTH).T for field in fields))


def random_slots():
    """One row is a single long stream, and the others hold sequences of all lengths, empty ones too."""
    rng, position = np.random.default_rng(0), np.arange(ROWS * LENGTH)
    first = (position % LENGTH == 0) | (rng.random(len(position)) < 0.3 * (position // LENGTH / ROWS) ** 2)
    gap = rng.lognormal(-1, 1.5, len(position)) * (rng.random(len(position)) > 0.05)
    skip = gap * rng.random(len(position)) * (rng.random(len(position)) < 0.2)
    event = ~np.roll(first, -1)
    return as_rows(
        gap, skip, rng.integers(3, size=len(position)) * event, event, first, np.cumsum(first) % STARTS
    )


@functools.partial(jax.jit, static_argnums=0)
def step_by_step(model, params, initial, slots):
    """What `update`, `log_intensities` and the optional methods say of each slot."""
    decoder = model.bind(params).decoder
    last, states = unroll(decoder, take(initial, slots.sequence[0]), initial, slots, lambda states, _: states)
    states, flat = jax.tree.map(lambda leaf: jax.lax.collapse(leaf.swapaxes(0, 1), 0, 2), (states, slots))

    def headroom(state, lower, upper):
        times = jnp.linspace(lower, upper, 17)
        totals = jax.vmap(decoder.total_intensity, (None, 0))(state, times)
        return decoder.bound(state, times[::8]) / jnp.stack([totals[:9].max(), totals[8:].max()])

    return {
        "last": last,
        "log_intensities": jax.vmap(decoder.log_intensities)(states, flat.gap),
        "integral": integrate(decoder, states, flat.skip, flat.gap, KEY),
        "quadrature": integrate(decoder, states, flat.skip, flat.gap, KEY, integrator=GaussLegendre(96)),
        "headroom": jax.vmap(headroom)(states, flat.skip, flat.gap)
        if isinstance(decoder, HasBound)
        else None,
    }


@functools.cache
def on_random_slots(decoder):
    run = perturbed(decoder)
    return jax.device_get(step_by_step(run.model, run.params, initial_states(run), random_slots()))


@every_decoder
def test_packed_rows_scanned_in_chunks_equal_one_update_at_a_time(decoder):
    run, slots, wanted = perturbed(decoder), random_slots(), on_random_slots(decoder)
    scanned = jax.jit(lambda params, *rest: filter_slots(run.model.bind(params).decoder, *rest, Likelihood()))
    last, scores = jax.device_get(scanned(run.params, initial_states(run), slots, KEY))
    event, mark, logs = slots.event.T.ravel(), slots.mark.T.ravel(), wanted["log_intensities"]
    close = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-3)
    close(scores.log_intensity.T.ravel(), logs[np.arange(len(mark)), mark] * event)
    # For a decoder that copies, this says that its marks' probabilities add up to one.
    tolerance = 1e-3 if decoder == "attnhp" else 1e-4  # its waves read a long float32 sum of gaps
    close(scores.log_total.T.ravel(), np.logaddexp.reduce(logs, 1) * event, rtol=tolerance, atol=tolerance)
    close(scores.integral.T.ravel(), wanted["integral"])
    jax.tree.map(close, last, wanted["last"])


@every_decoder
def test_the_default_integral_agrees_with_fine_quadrature(decoder):
    found = on_random_slots(decoder)
    # Quadrature converges slowly across the kinks of `hazard`, and more slowly across the steps of `stream`.
    tolerance = {"hazard": 1e-2, "stream": 5e-2}.get(decoder, 1e-3)
    np.testing.assert_allclose(found["integral"], found["quadrature"], rtol=tolerance, atol=1e-5)


@over("stream", "hazard", "nhp", "rmtpp", "thp", "hawkes")
def test_the_bound_is_never_below_the_intensity(decoder):
    assert on_random_slots(decoder)["headroom"].min() > 1 - 1e-4


@over("hazard", "nhp")
def test_a_packed_batch_with_shared_references_equals_padded_examples(decoder):
    rng, run = np.random.default_rng(0), perturbed(decoder)
    sizes = rng.integers(1, 9, (12, 4))
    data = as_data(
        [[(np.cumsum(rng.exponential(size=n)), rng.integers(2, size=n)) for n in row] for row in sizes]
    )
    batcher = Batcher(data, data.indices("train"), personalised=True)
    batch, targets = take(
        batcher.write(next(batcher.plan()), run.vocabulary.columns(data.sequences.labels)), 0
    )

    @jax.jit
    def terms(params, batch):
        network, slots = run.model.bind(params), run.model.rescale(batch.slots)
        references = References(slots, batch.references, len(batch.references))
        initial = network.initial_states(network.posterior(references).mean, references)
        scores = filter_slots(network.decoder, initial, slots, KEY, Likelihood()).outputs
        return scores.log_likelihood - slots.scored * np.log(run.model.scales.unit)

    places, found = np.flatnonzero(targets >= 0), np.asarray(terms(run.params, batch))
    assert len(places) > 16
    wanted = log_likelihoods(run, *histories(data, targets[places]))
    np.testing.assert_allclose(
        [found[batch.slots.sequence == n].sum() for n in places], wanted, rtol=1e-4, atol=1e-4
    )


@over("stream", "hazard", "lognormal")
def test_a_mark_is_copied_from_the_past_and_never_from_itself(decoder):
    run = perturbed(decoder)
    endings = [EventSequence([0.3, 0.45, 1.7], ["0", "1", mark], 1.7) for mark in run.marks]
    before = log_likelihoods(run, [EventSequence([0.3, 0.45], "01", 1.7)])
    # A leak would lift each ending's own mark, and so their sum above the total intensity.
    intensities = np.exp(log_likelihoods(run, endings) - before)
    np.testing.assert_allclose(intensities, run.intensity(THREE, [1.7], REFERENCES)[0], rtol=1e-4)

    def share_of_unseen(seq, references):
        intensities = trained(decoder).intensity(seq, [seq.end + 1], references)[0]
        return intensities[-1] / intensities.sum()

    unseen = EventSequence([1, 2, 3], ["unseen"] * 3, 3)
    assert share_of_unseen(unseen, []) > 3 * share_of_unseen(THREE, [])
    assert share_of_unseen(THREE, [unseen]) > 3 * share_of_unseen(THREE, [THREE])


def p_values(run, paths, stretch=1.0):
    """Of the times and the marks of paths, under the run's own intensity."""
    waits, marks = (np.pad(field, [(0, 0), (0, 1)]) for field in (paths.waits, paths.marks))
    position = np.arange(BUFFER + 1)
    waits[np.arange(PATHS), paths.count] = (HORIZON - waits.sum(1)).clip(min=0) * (paths.count < BUFFER)
    skip, event = np.broadcast_to(ELAPSED * (position == 0), waits.shape), position < paths.count[:, None]
    owner = np.arange(PATHS)[:, None] % STARTS + 0 * position
    fields = stretch * waits + skip, skip, marks, event, skip > 0, owner
    # Each row takes a whole number of paths, and then empty slots.
    by_row = [field.reshape(ROWS, -1) for field in fields]
    slots = as_rows(*(np.pad(field, [(0, 0), (0, LENGTH - field.shape[1])]) for field in by_row))
    found = jax.device_get(step_by_step(run.model, run.params, initial_states(run), slots))
    event, marks = slots.event.T.ravel(), slots.mark.T.ravel()
    intensities = np.exp(found["log_intensities"][event], dtype=np.float64)
    return rescaling_p_value(found["integral"].astype(np.float64), event), marks_p_value(
        intensities, marks[event]
    )


def check_sampler(decoder, method):
    run = trained(decoder)

    @jax.jit
    def sample(params, states):
        one = functools.partial(
            sampling.sample, run.model.bind(params).decoder, method=method, max_events=BUFFER
        )
        return jax.vmap(one, (0, None, None, 0))(states, ELAPSED, HORIZON, jax.random.split(KEY, PATHS))

    paths = jax.device_get(sample(run.params, take(initial_states(run), np.arange(PATHS) % STARTS)))
    assert (paths.status <= Status.FULL).all()
    assert min(p_values(run, paths)) > SIGNIFICANCE
    assert p_values(run, paths, stretch=3)[0] < SIGNIFICANCE
    assert p_values(run, paths._replace(marks=np.roll(paths.marks, 1, 0) % 2))[1] < SIGNIFICANCE
    return paths


@every_decoder
def test_a_trained_model_s_best_sampler_passes_the_tests_of_times_and_marks(decoder):
    paths = check_sampler(decoder, "auto")
    if decoder != "ssm":  # which has only the checked sampler
        assert paths.proposals.sum() <= 2 * paths.count.sum()


@over("hazard", "nhp")
def test_a_trained_model_s_checked_sampler_passes_them_too(decoder):
    assert (check_sampler(decoder, "checked").redraws > 0).mean() < 0.02


@over("stream")
def test_with_an_accelerator_s_sizes_a_row_is_scored_alike_and_with_one_loop(decoder, monkeypatch):
    run, slots, wanted = perturbed(decoder), take(random_slots(), slice(40)), on_random_slots(decoder)
    given = run.params, initial_states(run), slots, KEY
    monkeypatch.setattr(sizes, "CPU", sizes.Sizes.of_accelerator(2**34))
    traced = jax.jit(
        lambda params, *rest: filter_slots(run.model.bind(params).decoder, *rest, Likelihood())[1]
    ).trace(*given)
    assert len(re.findall(r"\b(scan|while)\[", str(traced.jaxpr))) == 1  # over the time law's own state
    found = traced.lower().compile()(*given).integral
    np.testing.assert_allclose(found, wanted["integral"].reshape(ROWS, -1).T[:40], rtol=1e-3, atol=1e-3)
