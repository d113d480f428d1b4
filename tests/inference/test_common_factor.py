"""What users share is recovered from a log, and is not invented where they share nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tpp_jax import load_events
from tpp_jax.inference.common_factor import CommonFactor
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.season import Season

DAYS = 300
WEEKENDS = np.where(np.arange(DAYS) % 7 < 5, 1.0, 0.3)
FIRST = 19723  # 2024-01-01, in days since 1970
YEARLY = tuple(0.7 * np.sin(np.linspace(0, 2 * np.pi, 26, endpoint=False)))


def factor_of(factors, calendar=None, window="7d"):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(3, 0.1, (400, 1)) * factors)
    user, day = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(factors))
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(day + rng.random(len(day)), "D").floor("s")
    return CommonFactor.of(load_events(pd.DataFrame({"user": user, "time": times}), window=window), calendar)


def factor_with(season):
    """Of a log that follows the model's season."""
    return factor_of(season.factors(np.arange(season.first, season.last + 1)), Calendar(season=season))


def spread(common_factor, days):
    return common_factor.factors(np.array([0.0, days]), 4000, np.random.default_rng(0)).std()


def test_independent_users_share_next_to_nothing_but_weekdays_that_the_model_lacks():
    assert spread(factor_of(WEEKENDS, Calendar()), 1) < 0.06
    assert spread(factor_of(WEEKENDS), 1) > 0.3


@pytest.mark.parametrize("lasts", [1, 10])
def test_a_common_factor_is_recovered_with_how_long_it_lasts(lasts):
    factors = np.repeat(np.random.default_rng(1).lognormal(0, 0.3, DAYS // lasts), lasts)
    found = factor_of(factors, Calendar())
    assert spread(found, 1) == pytest.approx(factors.std() / factors.mean(), rel=0.25)
    # Ten days in a row hold ten factors, or on average parts of two.
    assert spread(found, 10) / spread(found, 1) == pytest.approx(np.sqrt({1: 0.1, 10: 0.67}[lasts]), rel=0.25)


def test_factors_have_a_mean_of_one_and_add_up_over_periods():
    common_factor, rngs = (
        CommonFactor(1.0, 0.3, 0.2, 0.1, 0.9, 0.1),
        [np.random.default_rng(0) for _ in range(2)],
    )
    parts = common_factor.factors(np.array([0, 0.25, 3.5, 10]), 20_000, rngs[0])
    np.testing.assert_allclose(parts.mean(0), 1, atol=0.01)
    np.testing.assert_allclose(
        parts @ [0.25, 3.25, 6.5], 10 * common_factor.factors(np.array([0.0, 10]), 20_000, rngs[1])[:, 0]
    )


def test_the_drift_is_a_random_walk():
    walk = CommonFactor(1.0, 0.0, 0.0, 0.0, 0.0, drift=0.01)
    # The mean of a random walk over n steps has a third of the variance of its end, in wider bins too.
    for days in (300, 2000):
        assert spread(walk, days) == pytest.approx(0.01 * np.sqrt(days / 3), rel=0.06)


def test_a_season_a_trend_and_closed_days_that_the_model_knows_are_not_taken_for_noise():
    season = Season(
        FIRST, FIRST + 599, closed=tuple(range(FIRST + 400, FIRST + 410)), yearly=YEARLY, slope=0.2
    )
    unknown = factor_of(season.factors(np.arange(FIRST, FIRST + 600)), Calendar())
    assert spread(factor_with(season), 28) < 0.06 < 0.3 < spread(unknown, 28)


def test_a_season_that_the_totals_do_not_follow_is_not_taken_for_noise_either():
    calendar = Calendar(season=Season(FIRST, FIRST + 599, yearly=YEARLY))
    assert spread(factor_of(np.ones(600), calendar), 28) < 0.06


def test_a_forecast_is_less_sure_the_more_the_level_has_moved():
    steady = Season(FIRST, FIRST + DAYS - 1)
    wandering = replace(steady, drift=(0.1, 0.0) * 16)
    usual = spread(factor_with(steady), 365)
    assert usual < 0.05
    assert spread(factor_with(replace(steady, slope=0.6)), 365) > 2 * usual
    assert spread(factor_with(wandering), 365) > 3 * usual


def test_a_time_of_year_that_was_seen_seldom_or_never_widens_a_total():
    def spread_after(days):
        measured = CommonFactor(1.0, passing=0.0, lasting=0.2, level=0.0, memory=0.9)
        season = Season(FIRST, FIRST + days)
        return spread(
            measured._with_doubt_about(replace(season, yearly=YEARLY) if days > 420 else season), 365
        )

    assert spread_after(120) > 1.2 * spread_after(730) > 2 * spread_after(3650)


def test_a_calendar_needs_no_bins_of_whole_days():
    assert factor_of(np.ones(13), Calendar(), window="1d").width < 1
