"""How far users' forecasts were from what then came, and how well they ranked the users."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import rankdata

from tpp_jax.baselines.lifetimes import CountForecast

TOP_SHARE = 0.1

PerUser = Float[np.ndarray, " users"]


class Outcome(NamedTuple):
    """One method's forecasts, beside what came."""

    counts: CountForecast
    actual: PerUser
    amounts: PerUser | None = None
    actual_amounts: PerUser | None = None

    @property
    def errors(self) -> PerUser:
        return self.counts.mean - self.actual

    def by_user(self) -> dict[str, np.ndarray]:
        columns = {
            "actual": self.actual.astype(np.int64),
            "forecast": self.counts.mean.astype(float),
            "count_low": np.rint(self.counts.low).astype(np.int64),
            "count_high": np.rint(self.counts.high).astype(np.int64),
        }
        if self.amounts is not None and self.actual_amounts is not None:
            columns |= {"actual_amount": self.actual_amounts, "forecast_amount": self.amounts}
        return columns

    def figures(self) -> dict[str, float]:
        actual, counts = self.actual, self.counts
        figures = {
            "users": len(actual),
            "actual": int(actual.sum()),
            "forecast": float(counts.mean.sum()),
            "bias": _bias(actual, counts.mean),
            "mae": _mean(np.abs(self.errors)),
            "rmse": _mean(self.errors**2) ** 0.5,
            "coverage": _mean((counts.low <= actual) & (actual <= counts.high)),
            "auc": auc(counts.mean, actual > 0),
        }
        if self.amounts is None or self.actual_amounts is None:
            return figures | {"top_decile": top_share(counts.mean, actual)}
        return figures | {
            "top_decile": top_share(self.amounts, self.actual_amounts),
            "actual_amount": float(self.actual_amounts.sum()),
            "forecast_amount": float(self.amounts.sum()),
            "amount_bias": _bias(self.actual_amounts, self.amounts),
            "amount_mae": _mean(np.abs(self.amounts - self.actual_amounts)),
        }


def auc(scores: PerUser, came: Bool[np.ndarray, " users"]) -> float:
    """The chance that a user who came has a higher score than one who did not. A tie counts as half."""
    count = int(came.sum())
    pairs = count * (len(came) - count)
    return float((rankdata(scores)[came].sum() - count * (count + 1) / 2) / pairs) if pairs else np.nan


def top_share(scores: PerUser, brought: PerUser) -> float:
    """The share that the tenth with the highest scores brought. Ties share the places."""
    if not brought.sum():
        return np.nan
    ahead, ahead_or_level = rankdata(-scores, "min") - 1, rankdata(-scores, "max")
    inside = ((TOP_SHARE * len(scores) - ahead) / (ahead_or_level - ahead)).clip(0, 1)
    return float(inside @ brought / brought.sum())


def _mean(values: PerUser) -> float:
    return float(values.mean()) if len(values) else np.nan


def _bias(actual: PerUser, forecast: PerUser) -> float:
    return float(forecast.sum() / actual.sum() - 1) if actual.sum() else np.nan
