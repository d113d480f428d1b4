"""How little a forecast depends on chance and on the other users, and that a runaway never enters it."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from club import DAYS, club_log, club_run, with_the_club
from club import date as club_date
from jax import random
from known_forecast import UNIT, Known, date, known_run, log_of
from scipy import stats

from tpp_jax import InputWarning, NumericalError, tables
from tpp_jax.runs import futures, runaways
from tpp_jax.runs.states import snapshot_at

# A day into a window of ten, in which these users have had no event yet.
NOW, HORIZON, SILENT_DAYS, HORIZON_DAYS = date(11), "8d", 1, 8
ALIKE = log_of({f"u{user}": [1] for user in range(400)})
SHAPE, PRIOR_DAYS, LEAVING = 0.8, 3.0, 0.2


class Leaving(Known):
    """BG/NBD: a Gamma rate, and a chance of leaving after each event. The state is the events and the age."""

    SAMPLERS = ("direct",)

    def initial_state(self, z):
        return jnp.zeros(2)

    def update(self, state, gap, mark):
        return state + jnp.array([1, gap])

    def sample_gap(self, state, elapsed, key):
        return self.invert(state, elapsed, random.exponential(key))

    def _terms(self, state):
        return SHAPE + state[0], PRIOR_DAYS / UNIT + state[1], jnp.where(state[0] > 0, LEAVING, 0)

    def _survival(self, state, elapsed):
        shape, time, left = self._terms(state)
        return left + (1 - left) * (1 + elapsed / time) ** -shape

    def total_intensity(self, state, elapsed):
        shape, time, left = self._terms(state)
        return shape / (time + elapsed) * (1 - left / self._survival(state, elapsed))

    def integral(self, state, lower, upper):
        return jnp.log(self._survival(state, lower) / self._survival(state, upper))

    def invert(self, state, lower, integral):
        shape, time, left = self._terms(state)
        survival = self._survival(state, lower) * jnp.exp(-integral)
        return time * ((jnp.maximum(survival - left, 1e-30) / (1 - left)) ** (-1 / shape) - 1)


def true_chances():
    """Of 0 to 99 events under `Leaving`: a negative binomial, cut short where the user leaves."""
    count, known_days = np.arange(100), PRIOR_DAYS + SILENT_DAYS
    at_least = stats.nbinom(SHAPE, known_days / (known_days + HORIZON_DAYS)).sf(count - 1)
    return -np.diff(at_least * (1 - LEAVING) ** np.maximum(count - 1, 0), append=0)


class Feeding(Known):
    """Each short gap raises the rate and a long one resets it, until it sticks at 500 events a day."""

    def update(self, state, gap, mark):
        goes_on = (self.integral(state, 0, gap) < 0.5) | (state[1] == 500)
        return state.at[1].set(jnp.where(goes_on, jnp.minimum(4 * state[1] + 4, 500), 0))

    def total_intensity(self, state, elapsed):
        return UNIT * (state[0] + state[1]) + 0 * elapsed

    def integral(self, state, lower, upper):
        return self.total_intensity(state, lower) * (upper - lower)


def run_of(decoder, **scales):
    run = known_run("none")
    config = replace(run.config.model, decoder=f"{decoder.__module__}:{decoder.__name__}")
    return replace(run, model=replace(run.model, config=config, scales=replace(run.model.scales, **scales)))


def test_forced_paths_give_the_true_mean_with_little_noise_and_a_calibrated_error():
    table, chances = tables.forecast(run_of(Leaving), ALIKE, HORIZON, NOW, samples=100), true_chances()
    mean = chances @ np.arange(100)
    plain_error = np.sqrt(chances @ (np.arange(100) - mean) ** 2 / 100)
    errors = table["expected_count"] - mean
    assert abs(errors.mean()) < 3 * stats.sem(errors) and errors.std() < 0.015 * mean < plain_error / 8
    assert np.sqrt((table["count_standard_error"] ** 2).mean()) == pytest.approx(errors.std(), rel=0.12)
    np.testing.assert_allclose(table["event_prob"], 1 - chances[0], rtol=1e-5)

    # The interval is that of ordinary futures. That of the forced events would start at 1.
    assert table["count_high"].median() == np.searchsorted(chances.cumsum(), 0.95)
    assert not table["count_low"].any()


def test_periods_and_totals_of_forced_paths_are_those_of_ordinary_futures():
    run, chances = run_of(Leaving), true_chances()
    arguments = run, ALIKE, HORIZON, NOW
    sampled = tables.sample(*arguments, samples=100)
    later = sampled[sampled["time"] >= date(15)].groupby(["user", "sample"]).size()
    second_half = tables.forecast(*arguments, every="4d", samples=100).iloc[1::2]
    assert second_half["expected_count"].mean() == pytest.approx(later.sum() / 40_000, rel=0.04)
    assert second_half["event_prob"].mean() == pytest.approx(len(later) / 40_000, rel=0.03)
    assert second_half["event_prob"].std() < 0.02  # counting would give 0.04

    with pytest.warns(InputWarning, match="independent"):
        [total] = tables.forecast(*arguments, total=True, samples=56).itertuples()
    mean = chances @ np.arange(100)
    deviation = np.sqrt(400 * chances @ (np.arange(100) - mean) ** 2)
    assert total.expected_count == pytest.approx(400 * mean, abs=3.5 * total.count_standard_error)
    assert total.count_standard_error < 2e-3 * total.expected_count
    ends = stats.norm(400 * mean, deviation).interval(0.9)
    assert (total.count_low, total.count_high) == pytest.approx(ends, abs=0.3 * deviation)


@pytest.mark.parametrize(("horizon", "samples"), [("1d", 56), ("3d", 112), ("8d", 224)])
def test_a_longer_horizon_gets_more_samples(horizon, samples):
    snapshot = snapshot_at(run_of(Leaving, largest=7.0), ALIKE[:1], NOW, {})
    assert futures.default_samples(snapshot, horizon) == samples


@with_the_club
def test_a_stream_s_errors_are_calibrated_and_its_chance_is_that_of_predict():
    arguments = club_run(), club_run().track(club_log().query("user < 250"), now=club_date(DAYS)), "14d"
    one, other = (tables.forecast(*arguments, seed=seed) for seed in (0, 1))
    for quantity in ("count", "amount"):
        moved = one[f"expected_{quantity}"] - other[f"expected_{quantity}"]
        error = np.hypot(one[f"{quantity}_standard_error"], other[f"{quantity}_standard_error"])
        assert 0.85 < (moved / error).std() < 1.3
    np.testing.assert_allclose(one["event_prob"], tables.predict(*arguments)["event_prob"], atol=1e-4)


def assert_same_alone(table, run, log, user, *arguments, **options):
    together, alone = (table(run, rows, *arguments, **options) for rows in (log, log[log["user"] == user]))
    theirs = together[together["user"] == str(user)].reset_index(drop=True)
    assert len(alone) and not alone.equals(
        table(run, log[log["user"] == user], *arguments, **options, seed=1)
    )
    for name in alone.select_dtypes("datetime").columns.union(alone.select_dtypes("datetimetz").columns):
        assert (theirs.pop(name) - alone.pop(name)).abs().max() < pd.Timedelta("5s")
    pd.testing.assert_frame_equal(theirs, alone, rtol=1e-3)


@with_the_club
@pytest.mark.slow
def test_a_stream_s_user_gets_the_same_answer_alone():
    log = club_log().query("user < 40")
    user = log.groupby("user")["mark"].last().loc[lambda marks: marks != "quit"].index[-1]
    for table in (tables.forecast, tables.sample):
        assert_same_alone(table, club_run(), log, user, "14d", club_date(DAYS))


@pytest.mark.parametrize("table", [tables.forecast, tables.sample])
def test_a_windowed_model_s_user_gets_the_same_answer_alone(table):
    log = log_of({"a": [1, 2, 22, 31], "b": [4, 5, 13], "c": [3, 32, 35]})
    assert_same_alone(table, known_run(), log, "c", "22d", date(36), samples=100)


@pytest.mark.parametrize("horizon", ["1d", HORIZON], ids=["hundreds of events", "too many to finish"])
def test_a_runaway_is_refused_by_name(horizon):
    run, log = run_of(Feeding, busiest=(5, 1)), ALIKE[:40]
    with pytest.raises(NumericalError, match=r"runs away for users? 'u\d+'.*Train again") as refusal:
        tables.forecast(run, log, horizon, NOW)
    # Its paths can still be looked at, and they are what they were said to be.
    user = str(refusal.value).split("'")[1]
    counts = tables.sample(run, log[log["user"] == user], horizon, NOW, samples=100).groupby("sample").size()
    assert counts.max() > 100


@pytest.mark.parametrize(
    ("past", "busiest", "usual", "longest", "is_runaway"),
    [
        ([10.5, 10.51], 30, 1, 687, True),
        ([10.5, 10.51], 0, 1, 687, True),  # a run that did not record its busiest user
        ([10.5, 10.51], 30, 5000, 5000, True),  # every path
        ([10.5, 10.51], 3, 1, 60, False),  # a few bursts of a dozen
        ([10.5, 10.51], 300, 1, 687, False),  # the training data had bursts of hundreds
        (np.linspace(10, 10.01, 300), 30, 1, 687, False),  # the user has had one
        (np.linspace(10, 10.99, 100), 30, 800, 3000, False),  # a hundred a day
        ([10.5, 10.51], 30, 300, 687, False),  # the other paths are busy too
    ],
)
def test_what_counts_as_a_runaway(past, busiest, usual, longest, is_runaway):
    snapshot = snapshot_at(
        run_of(Known, busiest=(busiest, 2) if busiest else ()), log_of({"u": past}), NOW, {}
    )
    counts = np.append(np.full(99, usual), longest)[None]
    found = runaways.have_run_away(counts, runaways.plausible_counts(snapshot, HORIZON_DAYS))
    assert len(found) == is_runaway
