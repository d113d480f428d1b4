"""Forecasts from earlier instants of a log, by the model and by classical methods, against what then came."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from tpp_jax.baselines.lifetimes import BetaGeometricNBD, CountForecast, GammaPoisson, Pasts, last_period
from tpp_jax.errors import InputError
from tpp_jax.events.details import AMOUNT, has
from tpp_jax.events.log import EventLog
from tpp_jax.runs.futures import Totals, futures, path_sizes, shared_factors, summarise
from tpp_jax.runs.states import States

DEFAULT_CUTOFFS = 3
CURVE_POINTS = 28
# The noise of sampling counts against the model, so by default a small log gets more samples.
SAMPLES, SAMPLED_ENTRIES = (100, 1000), 3e6
SLACK = 1e-6  # of a window; times that differ by less are one

Users = Float[np.ndarray, " users"]
Points = Float[np.ndarray, " points"]


class Curve(NamedTuple):
    """A total over users, from the cutoff to each of some times: what came, and the model's forecast."""

    waits: Points
    actual: Points
    mean: Points
    low: Points
    high: Points


class Backtest(NamedTuple):
    cutoff: float
    in_sample: bool | None  # None where the run does not say when its training data ended
    figures: dict[str, dict[str, float]]  # by method
    curves: dict[str, Curve]  # of the count, and of the amount


def cutoffs_in(unread: States, horizon: Any, given: Any) -> list[float]:
    """The given instants, each with a past and a whole horizon. By default the last few horizons' starts."""
    if not isinstance(log := unread.recent, EventLog):
        raise InputError("Ready-made sequences share no clock, so have no cutoffs: give a flat log.")
    length, first, spell = unread.duration(horizon), float(log.first_stamp.min()), log.clock.spell_instant
    if given is None:
        cutoffs = [log.now - n * length for n in range(DEFAULT_CUTOFFS, 0, -1)]
        return [cutoff for cutoff in cutoffs if cutoff >= first + length] or cutoffs_in(
            unread, horizon, spell(cutoffs[-1])
        )
    several = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not several:
        raise InputError("`cutoffs` is empty: give at least one, or leave it out.")
    cutoffs = [log.clock.instant(cutoff, "The cutoff") for cutoff in several]
    for cutoff in cutoffs:
        if cutoff <= first:
            raise InputError(
                f"The cutoff {spell(cutoff)} is not after the first event, at {spell(first)}: give a "
                "later one, or a shorter horizon."
            )
        if cutoff + length > log.now + SLACK * log.window:
            raise InputError(
                f"The horizon from {spell(cutoff)} runs past the end of the log, {spell(log.now)}: give an "
                "earlier cutoff or a shorter horizon; or data.end, if the log was quiet until later."
            )
    return cutoffs


def backtest(
    unread: States, cutoff: float, horizon: Any, ends: tuple[float, float], samples: int | None, seed: int
) -> Backtest:
    """For the users who are known and open at the cutoff. Every method sees only the events before it."""
    log, run, length = unread.log, unread.run, unread.duration(horizon)
    states = States.of(run, log.before(cutoff)).settled()
    if samples is None:
        samples = int(np.clip(SAMPLED_ENTRIES / path_sizes(states, horizon).sum(), *SAMPLES))
    known = np.flatnonzero(log.first_stamp < cutoff)
    users = known[states.open]
    amounts = (
        np.nan_to_num(log.details[AMOUNT].to_numpy()) if log.details and has(log.details, AMOUNT) else None
    )

    def between(start: float, end: float, values: Users | None = None) -> Users:
        slack = SLACK * min(log.tick, log.window)
        inside = (start - slack <= log.stamp) & (log.stamp < end - slack)
        return np.bincount(log.user, inside * (1.0 if values is None else values), len(log.user_ids))

    edges = np.linspace(0, length, CURVE_POINTS + 1)
    if log.tick and length / log.tick < 50 * CURVE_POINTS:  # so that no point falls within a tick
        edges = np.unique(np.append(np.floor(edges / log.tick) * log.tick, length).round(9))
    factors, spent = shared_factors(run, edges, samples, seed), {}
    counts, spent["model"], totals = _by_model(states, horizon, ends, samples, seed, edges)
    curves = {}
    for (name, total), values in zip(totals.items(), (None, amounts), strict=False):
        draws = np.cumsum(total.shaken(np.arange(len(edges) - 1), factors), 0)
        actual = np.array([between(cutoff, cutoff + edge, values)[users].sum() for edge in edges[1:]])
        curves[name] = Curve(
            edges[1:], actual, np.cumsum(total.sums.sum(1)) / samples, *np.quantile(draws, ends, 1)
        )

    pasts, earlier = pasts_in(log.before(cutoff)), between(cutoff - length, cutoff)[users]
    of_open = Pasts(*(column[states.open] for column in pasts))
    forecasts = {"model": counts, "last_period": last_period(earlier, ends)}
    for name, method in (("gamma_poisson", GammaPoisson), ("bg_nbd", BetaGeometricNBD)):
        forecasts[name] = method.fit(pasts).forecast(of_open, length, ends) if len(users) else counts
    figures = {
        name: _errors(between(cutoff, cutoff + length)[users], found) for name, found in forecasts.items()
    }
    if amounts is not None:
        events, paid = between(-np.inf, cutoff), between(-np.inf, cutoff, amounts)
        usual = ((paid + paid.sum() / events.sum()) / (events + 1))[users]
        spent |= {name: forecasts[name].mean * usual for name in ("gamma_poisson", "bg_nbd")}
        spent["last_period"] = between(cutoff - length, cutoff, amounts)[users]
        for name, found in spent.items():
            figures[name] |= _amount_errors(between(cutoff, cutoff + length, amounts)[users], found)
    until = run.trained_until
    return Backtest(
        cutoff, None if until is None else bool(cutoff < until - SLACK * log.window), figures, curves
    )


def _by_model(
    states: States, horizon: Any, ends: tuple[float, float], samples: int, seed: int, edges: Points
) -> tuple[CountForecast, Users, dict[str, Totals]]:
    names = ("count", "amount")[: 1 + states.run.model.has_amounts]
    totals, parts = {name: Totals(edges, samples) for name in names}, [np.zeros((4, 0))]
    for block, events in futures(states, horizon, samples, seed):
        events = events.one_for_each_basket()
        user, sample = np.divmod(events.path, samples)
        for total, values in zip(totals.values(), (None, events.amount), strict=False):
            total.add(events, values)
        spent = np.bincount(user, events.amount, len(block.user)) / samples
        parts.append(np.vstack([*summarise(user, sample, None, len(block.user), samples, ends)[:3], spent]))
    *counts, spent = np.hstack(parts)
    return CountForecast(*counts), spent, totals


def pasts_in(log: EventLog) -> Pasts:
    """A stamp stands for its whole tick, so a user could have repeated only until one tick before now."""
    last = np.full(len(log.user_ids), -np.inf)
    np.maximum.at(last, log.user, log.stamp)
    end = np.maximum(np.minimum(log.now - log.tick, log.last_stamp), last)
    return Pasts(np.bincount(log.user) - 1.0, last - log.first_stamp, end - log.first_stamp)


def _mean(values: Users) -> float:
    return float(values.mean()) if len(values) else np.nan


def _bias(actual: Users, forecast: Users) -> float:
    return float(forecast.sum() / actual.sum() - 1) if actual.sum() else np.nan


def _errors(actual: Users, forecast: CountForecast) -> dict[str, float]:
    return {
        "users": len(actual),
        "actual": int(actual.sum()),
        "forecast": float(forecast.mean.sum()),
        "bias": _bias(actual, forecast.mean),
        "mae": _mean(np.abs(forecast.mean - actual)),
        "rmse": _mean((forecast.mean - actual) ** 2) ** 0.5,
        "coverage": _mean((forecast.low <= actual) & (actual <= forecast.high)),
    }


def _amount_errors(actual: Users, forecast: Users) -> dict[str, float]:
    return {
        "actual_amount": float(actual.sum()),
        "forecast_amount": float(forecast.sum()),
        "amount_bias": _bias(actual, forecast),
        "amount_mae": _mean(np.abs(forecast - actual)),
    }
