"""The stream decoder with its calendar on, against dense float64 sums of its own intensity."""

import functools
from itertools import pairwise

import jax
import numpy as np
import pandas as pd
import pytest
from test_functional_layer import assert_stays_on_the_device
from textbook import SIGNIFICANCE, marks_p_value, rescaling_p_value
from weekly import CHANGE, ZONE, perturbed_run, shop_data, shop_run, with_the_shop

from tpp_jax import EventSequence, InputError, functional, integrators, tables
from tpp_jax.events.zones import clock_changes
from tpp_jax.models.layers.week import changes_passed
from tpp_jax.process.base import take
from tpp_jax.runs.preparing import untrained
from tpp_jax.training.loop import Trainer

pytestmark = [with_the_shop, pytest.mark.slow]

ORIGIN = CHANGE - pd.Timedelta("4D 1h")
MINUTE = 1 / 1440
# Events on the stroke of a bin, seconds apart, and on both sides of the change of clocks.
TIMES, MARKS = [0.375, 0.375 + 3 / 86400, 1.4, 3.75, 6.3125], ["coffee", "wine", "coffee", "new", "coffee"]
SEQUENCE = EventSequence(TIMES, MARKS, 9.0, origin=ORIGIN)
KEY = jax.random.key(0)


def cells(start, stop, step=MINUTE / 3):
    """Middles and edges of cells that are fine just after `start`, and that no minute's stroke cuts."""
    strokes = np.arange(np.ceil(start / step), stop / step) * step
    edges = np.unique(np.r_[start, start + np.geomspace(1e-8, stop - start, 4000), strokes].clip(start, stop))
    return (edges[1:] + edges[:-1]) / 2, edges


def dense_log_likelihood(run, seq):
    own = run.intensity(seq, seq.times)[np.arange(len(seq)), run.vocabulary.columns(seq.marks)]
    grids = [cells(start, stop) for start, stop in pairwise([0, *seq.times, seq.end])]
    middles, widths = np.concatenate([m for m, _ in grids]), np.concatenate([np.diff(e) for _, e in grids])
    return np.log(own).sum() - run.intensity(seq, middles).sum(1) @ widths


@pytest.mark.parametrize("origin", [ORIGIN, "2024-10-24T22:00Z", "2024-06-03", None])
def test_the_likelihood_is_the_dense_integral_s(origin):
    run, seq = perturbed_run(), EventSequence(TIMES, MARKS, 9.0, origin=origin)
    wanted = dense_log_likelihood(run, seq)
    assert run.log_likelihood([seq])[0] == pytest.approx(wanted, abs=1e-3)
    pure = jax.jit(functools.partial(functional.log_likelihood, run.model))
    assert pure(run.params, take(run.to_arrays([seq]), 0), KEY) == pytest.approx(wanted, abs=1e-3)
    moved = EventSequence(TIMES, MARKS, 9.0, origin=ORIGIN + pd.Timedelta("3h"))
    assert abs(run.log_likelihood([moved])[0] - wanted) > 0.1


@pytest.mark.parametrize(
    "zone", [ZONE, "UTC", "Etc/GMT+5", "Asia/Kathmandu", "Africa/Casablanca", "Asia/Dubai"]
)
def test_changes_of_clocks_are_counted_as_a_search_counts_them(zone):
    changes = clock_changes(zone).minutes
    minutes = np.r_[changes - 1, changes, np.arange(-(10**9), 2**30, 10**6), 2**30 - 1]
    found = jax.jit(jax.vmap(functools.partial(changes_passed, changes)))(minutes)
    np.testing.assert_array_equal(found, np.searchsorted(changes, minutes, "right"))


def test_within_one_gap_the_shop_opens_at_eight_local_time_on_both_sides_of_each_change():
    seq = EventSequence([0.375], ["coffee"], 300.0, origin=ORIGIN)
    for day in ("2024-03-28", "2024-04-02", "2024-10-22", "2024-10-29"):
        opens = (pd.Timestamp(f"{day} 08:00", tz=ZONE) - ORIGIN) / pd.Timedelta("1D")
        before, after = shop_run().intensity(seq, [opens - 5 * MINUTE, opens + 5 * MINUTE]).sum(1)
        assert after > 20 * before


@pytest.mark.parametrize("method", ["direct", pytest.param("bound", marks=pytest.mark.slow)])
def test_samples_pass_time_rescaling_across_the_change(method):
    run, seen = shop_run(), EventSequence(TIMES[:3], MARKS[:3], 2.0, origin=ORIGIN)
    futures = run.sample(seen, 9.0, num_samples=400 if method == "direct" else 200, method=method)
    assert futures[0].origin == ORIGIN

    def p_values(origin):
        # The integral up to an event is minus the log-likelihood of the silence before it.
        silences = [
            EventSequence(
                [*seen.times, *future.times[:n]], [*seen.marks, *future.marks[:n]], stop, start, origin
            )
            for future in futures
            for n, (start, stop) in enumerate(pairwise([2.0, *np.nextafter(future.times, np.inf), 9.0]))
        ]
        event = np.concatenate([np.arange(len(future) + 1) < len(future) for future in futures])
        firsts = [future for future in futures if len(future)]
        at_first = run.intensity(
            EventSequence(seen.times, seen.marks, 9.0, origin=origin), [f.times[0] for f in firsts]
        )
        marks = run.vocabulary.columns(future.marks[0] for future in firsts)
        return rescaling_p_value(-run.log_likelihood(silences), event), marks_p_value(at_first, marks)

    assert min(p_values(ORIGIN)) > SIGNIFICANCE
    assert max(p_values(ORIGIN + pd.Timedelta("9h"))) < SIGNIFICANCE


@pytest.mark.parametrize(
    ("horizon", "origin"), [(0.3, ORIGIN), (12.0, ORIGIN), (120.0, ORIGIN), (12.0, None)]
)
def test_the_next_event_is_the_dense_integral_s(horizon, origin):
    run, seq = perturbed_run(), EventSequence(TIMES[:3], MARKS[:3], 2.2, origin=origin)
    found = run.predict([seq], horizon=horizon)
    middles, edges = cells(2.2, 2.2 + horizon, min(horizon / 4, 3) * MINUTE)
    steps = run.intensity(seq, middles) * np.diff(edges)[:, None]
    total = steps.sum(1, keepdims=True)
    mass = steps / total * -np.expm1(-total) * np.exp(total - np.cumsum(total, 0))
    cdf = np.append(0, mass.sum(1).cumsum())
    assert found.no_event_prob[0] == pytest.approx(1 - cdf[-1], abs=2e-4)
    assert found.mean_time[0] - 2.2 == pytest.approx(mass.sum(1) @ middles / cdf[-1] - 2.2, rel=1e-3)
    np.testing.assert_allclose(found.mark_probs[0], mass.sum(0) / cdf[-1], atol=1e-3)
    for q in 0.1, 0.5, 0.9:
        assert np.interp(found.quantile(q)[0], edges, cdf) == pytest.approx(q * cdf[-1], abs=1e-3)


def test_references_are_earlier_history_laid_end_to_end():
    run, whole = perturbed_run(), EventSequence(TIMES, MARKS, 9.0, start=4.0, origin=ORIGIN)
    earlier = [
        EventSequence(TIMES[:3], MARKS[:3], 2.0),
        EventSequence([], [], 1.0),
        EventSequence([0.75], ["new"], 1.0),
    ]
    last = EventSequence([2.3125], ["coffee"], 5.0, origin=ORIGIN + pd.Timedelta("4D"))
    wanted = run.log_likelihood([whole])
    assert run.log_likelihood([last], [earlier], draws=7) == pytest.approx(wanted, abs=1e-4)
    assert abs(run.log_likelihood([last]) - wanted) > 0.01
    np.testing.assert_allclose(
        run.intensity(last, [0.1, 4.0], earlier), run.intensity(whole, [4.1, 8.0]), rtol=1e-4
    )

    example = take(run.to_arrays([last], [earlier]), 0)
    assert jax.jit(functional.log_likelihood, static_argnums=0)(
        run.model, run.params, example, KEY
    ) == pytest.approx(wanted[0], abs=1e-4)
    summary = run.embed([EventSequence(TIMES[:4], MARKS[:4], 4.0, origin=ORIGIN)])
    assert summary.shape == (run.config.model.latent_size,)
    np.testing.assert_allclose(
        jax.jit(functional.encode, static_argnums=0)(run.model, run.params, example).mean, summary, atol=1e-5
    )


@pytest.mark.parametrize("clock", ["at the start", "with each event", "never"])
def test_the_pure_state_gives_the_run_s_intensity_under_jit_and_vmap(clock):
    run, elapsed = perturbed_run(), np.array([0.0, 0.1, 1.0, 2.5])
    init, update, intensity = (
        jax.jit(functools.partial(function, run.model, run.params))
        for function in (functional.init, functional.update, functional.intensity)
    )
    state = init(clock=run.instant(ORIGIN) if clock == "at the start" else None)
    for time, gap, mark in zip(TIMES, np.diff(TIMES, prepend=0), run.vocabulary.columns(MARKS), strict=True):
        instant = run.instant(ORIGIN + pd.Timedelta(days=time)) if clock == "with each event" else None
        state = update(state, gap, mark, clock=instant)
    seq = EventSequence(TIMES, MARKS, 9.0, origin=None if clock == "never" else ORIGIN)
    wanted = run.intensity(seq, np.nextafter(TIMES[-1] + elapsed, np.inf))
    np.testing.assert_allclose(jax.vmap(intensity, (None, 0))(state, elapsed), wanted, rtol=1e-4)


def test_a_table_scores_a_user_from_their_first_event_as_a_sequence_does():
    run, times = perturbed_run(), ORIGIN + pd.to_timedelta([0.375, 1.5, 9.25, 30.0], unit="D")
    log, end = pd.DataFrame({"user": "u", "time": times, "mark": MARKS[:4]}), ORIGIN + pd.Timedelta("33D")
    windows, events = (tables.score(run, log, by=by, now=end, tick=0) for by in ("window", "event"))
    since = (times - times[0]) / pd.Timedelta("1D")

    def up_to(count, stop):
        return run.log_likelihood([EventSequence(since[:count], MARKS[:count], stop, 1e-12, times[0])])[0]

    assert windows["start"][0] == times[0] and windows["events"].sum() == 3
    assert windows["log_likelihood"].sum() == pytest.approx(up_to(4, 32.625), abs=1e-3)
    wanted = [np.nan, *-np.diff([0, *(up_to(n + 1, since[n]) for n in (1, 2, 3))])]
    np.testing.assert_allclose(events["surprise"], wanted, atol=1e-3)


def test_the_next_event_has_a_gradient_through_the_calendar():
    run, name = perturbed_run(), "decoder.time_law.shape.bias"
    example = take(run.to_arrays([SEQUENCE]), 0)

    @jax.jit
    @jax.value_and_grad
    def mean_time(shift):
        params = run.params | {name: run.params[name] + shift}
        return functional.next_event(run.model, params, example, KEY, horizon=20.0).mean_time

    (_, slope), (up, _), (down, _) = jax.device_get([mean_time(shift) for shift in (0.0, 0.02, -0.02)])
    assert slope == pytest.approx((up - down) / 0.04, rel=0.01)


def test_integrators_are_measured_against_the_calendar_s_closed_form_in_float64():
    rules = [integrators.ClosedForm(), integrators.GaussLegendre(4)]
    exact, coarse = integrators.compare(shop_run(), shop_data(), rules=rules, sequences=40).table["max_error"]
    assert exact < 1e-4 < 0.01 < coarse


def test_the_training_step_lowers_for_cuda_and_tpu():
    run, data, statistics = untrained(shop_data(), shop_run().config)
    trainer = Trainer(run.model, run.config.train, data, statistics)
    assert_stays_on_the_device(
        trainer.stepper.on_devices, jax.device_get(trainer.state), next(trainer.batches(1))
    )


def test_an_origin_must_be_a_time():
    with pytest.raises(InputError, match="`origin` is 'soon'"):
        EventSequence([], [], 1.0, origin="soon")
