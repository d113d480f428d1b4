"""What users share is recovered from a log, and is not invented where they share nothing."""

import numpy as np
import pandas as pd
import pytest

from tpp_jax import load_events
from tpp_jax.inference.common_factor import CommonFactor
from tpp_jax.models.calendar import Calendar

DAYS = 300
WEEKENDS = np.where(np.arange(DAYS) % 7 < 5, 1.0, 0.3)


def factor_of(factors, calendar=None):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(3, 0.1, (400, 1)) * factors)
    user, day = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), DAYS)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(day + rng.random(len(day)), "D").floor("s")
    return CommonFactor.of(load_events(pd.DataFrame({"user": user, "time": times}), window="7d"), calendar)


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
    common_factor, rngs = CommonFactor(1.0, 0.3, 0.2, 0.1, 0.9), [np.random.default_rng(0) for _ in range(2)]
    parts = common_factor.factors(np.array([0, 0.25, 3.5, 10]), 20_000, rngs[0])
    np.testing.assert_allclose(parts.mean(0), 1, atol=0.01)
    np.testing.assert_allclose(
        parts @ [0.25, 3.25, 6.5], 10 * common_factor.factors(np.array([0.0, 10]), 20_000, rngs[1])[:, 0]
    )
