"""The default time law: what its fit recovers from small worlds, and that no parameters make it run away."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import tpp_jax
from tpp_jax import InputWarning, ModelConfig, Run, tables
from tpp_jax.events.slots import Instant
from tpp_jax.models.time_laws.visits import MOST_HASTE
from tpp_jax.process.sampling import sample
from tpp_jax.process.visits import LONGEST_BURSTS
from tpp_jax.runs import runaways
from tpp_jax.runs.states import snapshot_at

pytestmark = pytest.mark.xdist_group("visits")

START = pd.Timestamp("2021-01-04")
FIRST_DAY = (START - pd.Timestamp(0)).days
SMALL = ModelConfig(hidden_size=4, mark_size=2, time_size=2, latent_size=2, knots=24, layers=1)
SPAN, HORIZON = 730, 91
CLOSED = range(400, 410)
BURST_SIZE, LIFETIME = 0.3, 700
BUSY_RATE = 3.0


def shared_factor(day):
    return (1 + 0.6 * np.cos(2 * np.pi * (day - 90) / 365.25)) * np.exp(0.3 * day / 365.25)


def visits(rng, rates, factor):
    """Each user's Poisson visits over the span, at their rate times a factor of up to 3."""
    users = np.repeat(np.arange(len(rates)), rng.poisson(3 * rates * SPAN))
    days = rng.uniform(0, SPAN, len(users))
    kept = 3 * rng.random(len(days)) < factor(days)
    return users[kept], days[kept]


def fitted_before_training(users, days):
    log = pd.DataFrame({"user": users, "time": START + pd.to_timedelta(np.round(days * 86400), "s")})
    data = tpp_jax.load_events(log, end=str(START + pd.Timedelta(days=SPAN)))
    return Run.untrained(SMALL, data=data), log


@functools.cache
def shop():
    """A season, growth, a closure, bursts, users who join and leave, and one who is 60 times as busy."""
    rng = np.random.default_rng(0)
    rates = np.append(BUSY_RATE, rng.gamma(3, 1 / 60, 1500))
    joins = np.append(0, rng.uniform(-100, SPAN, 1500))
    leaves = joins + np.append(np.inf, rng.exponential(LIFETIME, 1500))
    users, days = visits(rng, rates, shared_factor)
    kept = (joins[users] < days) & (days < leaves[users]) & ~np.isin(days.astype(int), CLOSED)
    sizes = rng.geometric(1 / (1 + BURST_SIZE), kept.sum())
    users, days = np.repeat(users[kept], sizes), np.repeat(days[kept], sizes)
    with pytest.warns(InputWarning, match="2022-02-08"):
        run, log = fitted_before_training(users, days + rng.uniform(0, 0.002, len(days)))

    ahead = np.arange(HORIZON) + 0.5
    exposure = np.where(np.arange(len(rates)), shared_factor(SPAN + ahead) @ np.exp(-ahead / LIFETIME), 0)
    exposure[0] = shared_factor(SPAN + ahead).sum()
    return run, log, (leaves > SPAN) * rates * (1 + BURST_SIZE) * exposure


def test_the_fit_recovers_the_season_the_trend_and_the_bursts():
    model = shop()[0].model
    days = np.arange(SPAN + HORIZON)
    is_open = ~np.isin(days, CLOSED)
    factors = model.calendar.season.factors(FIRST_DAY + days)
    errors = np.log(factors / shared_factor(days))[is_open]
    assert errors.std() < 0.08 < 0.4 < np.log(shared_factor(days)).std()
    assert factors[~is_open].max() < 0.01
    assert model.scales.population.burst_size == pytest.approx(BURST_SIZE, rel=0.1)


@pytest.mark.slow
def test_forecasts_match_the_known_future_of_the_busy_user_and_of_the_rest():
    run, log, truth = shop()
    now = str(START + pd.Timedelta(days=SPAN))

    def share_of_the_truth(run, users):
        table = tables.forecast(run, log[log["user"].isin(users)], f"{HORIZON}d", now, samples=14)
        return table["expected_count"].sum() / truth[table["user"].astype(int)].sum()

    rest = range(1, 500)
    assert share_of_the_truth(run, [0]) == pytest.approx(1, abs=0.1)
    assert share_of_the_truth(run, rest) == pytest.approx(1, abs=0.1)
    nobody_leaves = run.params | {"decoder.time_law.leanings.bias": jnp.array([0.0, -20.0])}
    assert share_of_the_truth(replace(run, params=nobody_leaves), rest) > 1.2


def test_a_user_who_may_turn_out_to_be_very_busy_is_not_taken_for_a_runaway():
    run, log, _ = shop()
    now = START + pd.Timedelta(days=SPAN)
    snapshot = snapshot_at(run, log[log["user"].isin(range(1, 500))], str(now), {})
    counts = np.tile([3] * 13 + [20_000], (len(snapshot.user_ids), 1))
    assert not len(runaways.have_run_away(counts, runaways.plausible_counts(snapshot, HORIZON)))
    other_law = replace(run, model=replace(run.model, config=replace(run.model.config, time_law="steps")))
    assert len(
        runaways.have_run_away(counts, runaways.plausible_counts(replace(snapshot, run=other_law), HORIZON))
    )


def test_a_steady_log_gets_no_season_no_trend_and_no_departures():
    rng = np.random.default_rng(0)
    run, _ = fitted_before_training(*visits(rng, rng.gamma(2, 1 / 60, 700), np.ones_like))
    factors = run.model.calendar.season.factors(FIRST_DAY + np.arange(2 * SPAN))
    assert np.ptp(factors) < 0.03 and run.model.scales.population.leaving_logit < -6


def test_a_cohort_that_dwindles_gets_no_season_and_no_trend():
    """Users join early and most soon leave. Their rates never change, so the true factor is 1 every day."""
    rng = np.random.default_rng(0)
    cohort = np.arange(5000)
    joins, rates = rng.uniform(0, 84, len(cohort)), rng.gamma(0.5, 1 / 30, len(cohort))
    stays = np.minimum(80 * rng.pareto(0.6, len(cohort)), SPAN - joins)
    users = np.repeat(cohort, rng.poisson(rates * stays))
    days = joins[users] + rng.uniform(0, stays[users])
    run, _ = fitted_before_training(np.append(cohort, users), np.append(joins, days))
    factors = run.model.calendar.season.factors(FIRST_DAY + np.arange(SPAN + 365))
    assert np.abs(np.log(factors)).max() < 0.1


@pytest.mark.parametrize(("law", "runs_away"), [("visits", False), ("steps", True)])
def test_no_parameters_make_the_default_run_away(law, runs_away):
    """The most that the network can do is to hasten every return and lengthen every burst to their limits."""
    usual_visits = np.mean(shared_factor(SPAN + np.arange(365))) * 365 * 4 / 60
    most = int(usual_visits * MOST_HASTE * (1 + LONGEST_BURSTS * (1 + BURST_SIZE)))
    model = shop()[0].model
    model = replace(model, config=replace(model.config, time_law=law))

    @jax.jit
    def counts(params):
        network = model.bind(params)
        decoder = network.decoder
        now = jax.tree.map(jnp.asarray, Instant.of(np.float64(FIRST_DAY + SPAN)))
        state = decoder.at_instant(network.fresh_state(), now)
        state = decoder.update(state, jnp.zeros(()), jnp.array(0))
        year = 365 / model.scales.unit
        return jax.vmap(lambda key: sample(decoder, state, 0.0, year, key, max_events=most))(
            jax.random.split(jax.random.key(0), 4)
        ).count

    rng = np.random.default_rng(0)
    random_params = (
        {name: np.float32(scale * rng.normal(size=shape)) for name, shape in model.shapes.items()}
        for scale in np.repeat([0.3, 1, 3, 10], 10)
    )
    assert any(counts(params).max() == most for params in random_params) == runs_away
