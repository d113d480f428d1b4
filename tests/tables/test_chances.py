"""`chance`, against closed forms and against counting simulations."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from club import DAYS, club_log, club_run, with_the_club
from club import date as club_date
from known_forecast import ALPHA, BASE, BETA, SHARES, UNIT, Known, background, date, known_run, log_of

from tpp_jax import InputError, tables
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.extend import Decoder

LOG = log_of({"busy": [1, 2, 13, 14, 14.5], "quiet": [3]})
RATES = np.array([0.5, 0.2, 0.0001, 1e-9])  # a day


class Poisson(Known):
    def total_intensity(self, state, elapsed):
        return UNIT * RATES.sum() + 0 * elapsed

    def log_intensities(self, state, elapsed):
        return jnp.log(UNIT * RATES)

    def integral(self, state, lower, upper):
        return UNIT * RATES.sum() * (upper - lower)


class RareThird(Known):
    """A Hawkes process whose third mark is rare."""

    def log_intensities(self, state, elapsed):
        return jnp.log(np.array([0.7, 0.2997, 0.0003, 1e-9]) * self.total_intensity(state, elapsed))


class Personal(RareThird):
    def initial_state(self, z):
        return jnp.array([BASE * (1 + 0.5 * jnp.sin(10 * z[0])), 0.0])


class Rising(Decoder):
    """A renewal process whose rate climbs from nothing after each event. It offers no bound."""

    def initial_state(self, z):
        return jnp.zeros(1)

    def update(self, state, gap, mark):
        return state

    def log_intensities(self, state, elapsed):
        return jnp.log(np.array([0.9, 0.1, 1e-9, 1e-9]) * UNIT * (1e-4 + (UNIT * elapsed) ** 3))


def run_of(decoder, encoder="none"):
    run = known_run(encoder)
    config = replace(run.config.model, decoder=f"{__name__}:{decoder.__name__}")
    return replace(run, model=replace(run.model, config=config, num_marks=4), vocabulary=Vocabulary.of("abc"))


@pytest.mark.parametrize(("marks", "before", "horizon"), [("c", None, 3), (["b", "c"], "a", 27)])
def test_a_poisson_process_gets_its_closed_form_on_every_path(marks, before, horizon):
    table = tables.chance(run_of(Poisson), LOG, marks, before, f"{horizon}d", date(15), samples=5)
    wanted = RATES[["abc".index(mark) for mark in marks]].sum()
    either = wanted + RATES[0] * bool(before)
    assert table.columns.tolist() == ["user", "prob", "standard_error"]
    np.testing.assert_allclose(table["prob"], wanted / either * -np.expm1(-either * horizon), rtol=1e-5)
    assert (table["standard_error"] < 1e-5 * table["prob"]).all()


def test_forbidden_events_excite_nothing():
    """With every mark forbidden, all that is left of the Hawkes process is the decay of its past."""
    table = tables.chance(run_of(RareThird), LOG[:5], "b", ["a", "c"], "4d", date(15))
    excited = ALPHA * np.exp(-BETA * np.array([2, 1, 0.5])).sum() * -np.expm1(-BETA * 4)
    assert table["prob"][0] == pytest.approx(0.2997 * -np.expm1(-4 * BASE - excited), rel=1e-5)


def simulated_hits(rng, paths, horizon=25.0):
    """How often b comes for the busy user from day 15 on, by thinning in NumPy."""
    hits = 0
    for _ in range(paths):
        now, counts, excitation = 15.0, [2, 3], ALPHA * BETA * np.exp(-BETA * np.array([2, 1, 0.5])).sum()
        while now < 15 + horizon:
            mu, boundary = background(counts[:-1]), 10 * len(counts)
            wait = rng.exponential(1 / (mu + excitation))
            if now + wait >= boundary:
                now, excitation, counts = boundary, 0.0, [*counts, 0]
                continue
            now, ceiling, excitation = now + wait, mu + excitation, excitation * np.exp(-BETA * wait)
            if rng.random() * ceiling < mu + excitation:
                if rng.random() < SHARES[1]:
                    hits += 1
                    break
                counts[-1], excitation = counts[-1] + 1, excitation + ALPHA * BETA
    return hits / paths


def test_across_windows_it_agrees_with_counting_simulations():
    table = tables.chance(known_run(), LOG[:5], "b", horizon="25d", now=date(15), samples=400)
    counted = simulated_hits(np.random.default_rng(0), 6000)
    assert table["prob"][0] == pytest.approx(counted, abs=0.025)
    # Were all events thinned away, and not only the forbidden ones, nothing would excite the process.
    unexcited = -np.expm1(
        -0.29 * (25 * background([2]) + ALPHA * np.exp(-BETA * np.array([2, 1, 0.5])).sum())
    )
    assert abs(unexcited - table["prob"][0]) > 0.06 > 5 * table["standard_error"][0] > 0


def test_a_chance_near_a_thousandth_needs_a_hundredth_of_the_samples_that_counting_would():
    [(_, prob, error)] = tables.chance(run_of(RareThird), LOG[:5], "c", None, "28d", date(15)).to_numpy()
    assert 0.0005 < prob < 0.002 and prob > 0.0003 * 28 * BASE
    assert 100 * (100 * error**2) < prob * (1 - prob)


def test_checked_thinning_does_not_favour_short_waits_where_the_rate_rises():
    table = tables.chance(run_of(Rising), log_of({"u": [15]}), "b", None, "4d", date(15.001), samples=300)
    waits = (4 * np.random.default_rng(0).exponential(size=(100_000, 12))) ** 0.25
    counts = (waits.cumsum(1) < 4).sum(1)
    assert table["prob"][0] == pytest.approx(1 - np.mean(0.9**counts), abs=4 * table["standard_error"][0])


def test_the_standard_error_counts_the_draws_of_z_that_paths_share():
    run = run_of(Personal, "pooled")
    found = [tables.chance(run, LOG[5:], "b", "a", "4d", date(15), samples=2000, seed=n) for n in range(16)]
    probs, errors = np.transpose([table.iloc[0, 1:].astype(float) for table in found])
    # Taken as independent, 2,000 paths on 256 draws would seem over twice as exact.
    assert probs.std(ddof=1) == pytest.approx(errors.mean(), rel=0.4)


@with_the_club
@pytest.mark.slow
def test_a_stream_with_a_calendar_agrees_with_its_own_samples():
    states = club_run().track(club_log().query("user < 120"), now=club_date(DAYS))
    barring = "meal"
    table = tables.chance(club_run(), states, "quit", barring, "14d")
    events = tables.sample(club_run(), states, "14d", samples=100)
    firsts = events[events["mark"].isin(["quit", barring])].groupby(["user", "sample"])["mark"].first()
    counted, paths = (firsts == "quit").sum(), 100 * len(table)
    assert table["prob"].mean() * paths == pytest.approx(counted, abs=4 * np.sqrt(counted))
    assert (events["mark"] == "quit").sum() > counted + 8 * np.sqrt(counted)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"marks": ["a", "bb"]}, "`marks` names 'bb', which the run does not know. Did you mean 'b'"),
        ({"marks": "a", "before": "<other>"}, "`before` names '<other>'"),
        ({"marks": ["a", "b"], "before": ["b"]}, "'b' is in both"),
        ({"marks": []}, "`marks` is empty"),
        ({"marks": "a", "samples": 1}, "from 2"),
    ],
)
def test_bad_questions_are_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        tables.chance(known_run(), LOG, **arguments)
