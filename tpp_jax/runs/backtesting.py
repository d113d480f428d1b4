"""Forecasts from earlier instants of a log, by the model and by classical methods, against what then came."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from tpp_jax.baselines.lifetimes import BetaGeometricNBD, CountForecast, GammaPoisson, Pasts, last_period
from tpp_jax.errors import InputError, warn
from tpp_jax.events.details import AMOUNT, has
from tpp_jax.events.log import EventLog
from tpp_jax.runs.forecast_errors import Outcome
from tpp_jax.runs.forecasting import Cells, Edges, Quantiles, Total, Totals, common_factors
from tpp_jax.runs.futures import Simulation, path_sizes
from tpp_jax.runs.observed import (
    SLACK,
    PerEvent,
    PerUser,
    amounts_with_estimates,
    sums_between,
    usual_amounts,
)
from tpp_jax.runs.snapshots import Snapshot, Users, snapshot_of

DEFAULT_CUTOFFS = 3  # how many there are if none are given
CURVE_POINTS = 28  # along the horizon, in the plot of a total
# The noise of sampling counts against the model, so by default a small log gets more samples.
SAMPLED_EVENTS = 3e6  # The default number of samples aims at this many simulated events,
DEFAULT_SAMPLES = (100, 1000)  # and stays within these bounds.

FITTED_METHODS = {"gamma_poisson": GammaPoisson, "bg_nbd": BetaGeometricNBD}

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
    in_sample: bool | None  # None if the run does not record when its training data ended
    users: Users  # who were known and open then
    outcomes: dict[str, Outcome]  # by method
    curves: dict[str, Curve]  # of the "count", and of the "amount" if the run has amounts


class _ModelForecast(NamedTuple):
    counts: CountForecast
    amounts: PerUser
    totals: dict[str, Total]  # over all users, with a row for each period


def backtests(
    snapshot: Snapshot, cutoffs: Any, horizon: Any, quantiles: Quantiles, samples: int | None, seed: int
) -> list[Backtest]:
    """A backtest from each of the cutoffs that a user gave, or from the default ones."""
    times = _cutoff_times(snapshot.log, cutoffs, snapshot.stated_duration(horizon))
    results = [backtest(snapshot, time, horizon, quantiles, samples, seed) for time in times]
    log = snapshot.log
    if has(log.details, AMOUNT) and (unknown := np.isnan(log.details[AMOUNT].to_numpy()).sum()):
        warn(
            f"{unknown:,} of {len(log.stamp):,} events have an unknown amount. Each counts as its user's "
            "usual amount, in `actual_amount` too. If such events bring nothing, give them the amount 0."
        )
    if in_sample := [result.cutoff for result in results if result.in_sample]:
        spell = snapshot.log.clock.spell_instant
        warn(
            f"The cutoff {spell(max(in_sample))} lies inside the training data, which ends at "
            f"{spell(snapshot.run.trained_until or 0.0)}, so the model's figures are optimistic. For fair "
            "ones, train with data.end at the first cutoff."
        )
    return results


def _cutoff_times(log: EventLog, given: Any, length: float) -> list[float]:
    """The cutoffs on the log's clock. Each must have events before it, and a whole horizon after it."""
    first = float(log.first_stamp.min())
    spell = log.clock.spell_instant
    if given is None:
        starts = [log.clock.later(log.now, length, -back) for back in range(DEFAULT_CUTOFFS, 0, -1)]
        # Prefer those that have a whole horizon before them too, which `last_period` needs.
        cutoffs = [start for start in starts if log.clock.later(start, length, -1) >= first] or starts[-1:]
    else:
        several = given if np.iterable(given) and not isinstance(given, str) else [given]
        cutoffs = [log.clock.instant(cutoff, "The cutoff") for cutoff in several]
    if not cutoffs:
        raise InputError("`cutoffs` is empty: give at least one, or leave it out.")
    for cutoff in cutoffs:
        if cutoff <= first:
            raise InputError(
                f"The cutoff {spell(cutoff)} is not after the first event, at {spell(first)}: give a "
                "later one, or a shorter horizon."
            )
        if given is not None and not ends_within(log, cutoff, length):
            raise InputError(
                f"The horizon from {spell(cutoff)} runs past the end of the log, {spell(log.now)}: give an "
                "earlier cutoff or a shorter horizon; or data.end, if the log was quiet until later."
            )
    return cutoffs


def ends_within(log: EventLog, cutoff: float, length: float) -> bool:
    """Whether the log holds the whole of a horizon from this cutoff."""
    return log.clock.later(cutoff, length) <= log.now + SLACK * log.window


def backtest(
    snapshot: Snapshot, cutoff: float, horizon: Any, quantiles: Quantiles, samples: int | None, seed: int
) -> Backtest:
    """Forecast the users who are known and open at the cutoff. Every method sees only the events before it.

    The snapshot must not have been compacted, because its log has to hold every event.
    """
    run, log = snapshot.run, snapshot.log
    past = log.before(cutoff)
    at_cutoff = snapshot_of(run, past).compacted()
    users = np.flatnonzero(log.first_stamp < cutoff)[at_cutoff.open_users]  # as the whole log numbers them
    length = at_cutoff.duration(horizon)
    one_horizon_back = log.clock.wait(cutoff, snapshot.stated_duration(horizon), -1)

    if samples is None:
        samples = int(np.clip(SAMPLED_EVENTS / path_sizes(at_cutoff, horizon).sum(), *DEFAULT_SAMPLES))
    simulation = Simulation(at_cutoff, horizon, samples, seed)
    edges = _curve_edges(at_cutoff, length)
    factors = common_factors(simulation, edges)
    model = _model_forecast(simulation, edges, quantiles)

    def observed(start: float, end: float, values: PerEvent | None = None) -> PerUser:
        """Each of those users' events between two waits from the cutoff: their number, or their sum."""
        return sums_between(log, cutoff + start, cutoff + end, values)[users]

    def curve(total: Total, values: PerEvent | None = None) -> Curve:
        actual = np.array([observed(0, edge, values).sum() for edge in edges[1:]])
        draws = np.cumsum(total.draws(np.arange(len(actual)), factors), 0)
        return Curve(edges[1:], actual, np.cumsum(total.mean), *np.quantile(draws, quantiles, 1))

    counts = {"model": model.counts, "last_period": last_period(observed(one_horizon_back, 0), quantiles)}
    counts |= _fitted_forecasts(past, at_cutoff.open_users, length, quantiles)
    outcomes = {name: Outcome(forecast, observed(0, length)) for name, forecast in counts.items()}
    curves = {"count": curve(model.totals["count"])}

    if run.model.has_amounts:
        paid = amounts_with_estimates(log, cutoff)
        amounts = {"model": model.amounts, "last_period": observed(one_horizon_back, 0, paid)}
        usual = usual_amounts(log, cutoff)[users]
        amounts |= {name: counts[name].mean * usual for name in FITTED_METHODS}
        for name, forecast in amounts.items():
            outcomes[name] = outcomes[name]._replace(
                amounts=forecast, actual_amounts=observed(0, length, paid)
            )
        curves["amount"] = curve(model.totals["amount"], paid)

    in_sample = None if run.trained_until is None else bool(cutoff < run.trained_until - SLACK * log.window)
    return Backtest(cutoff, in_sample, users, outcomes, curves)


def _model_forecast(simulation: Simulation, edges: Edges, quantiles: Quantiles) -> _ModelForecast:
    open_users = simulation.snapshot.open_users
    mean, low, high, amounts = np.zeros((4, len(simulation.snapshot.user_ids)))
    totals = Totals(simulation, edges)
    for futures in simulation.futures_for_means(open_users, rows_per_user=len(edges) - 1):
        users = futures.block.users
        totals.add_sums(Cells(simulation, futures, edges))
        summaries = Cells(simulation, futures, edges[[0, -1]]).summaries(quantiles)
        mean[users] = summaries["count"].mean
        low[users] = summaries["count"].low
        high[users] = summaries["count"].high
        if "amount" in summaries:
            amounts[users] = summaries["amount"].mean
    forecast = CountForecast(mean[open_users], low[open_users], high[open_users])
    return _ModelForecast(forecast, amounts[open_users], totals.sums)


def _fitted_forecasts(
    past: EventLog, users: Users, length: float, quantiles: Quantiles
) -> dict[str, CountForecast]:
    """Fit each classical method to everyone's past, and forecast the given users."""
    if not len(users):
        return dict.fromkeys(FITTED_METHODS, CountForecast(*np.zeros((3, 0))))
    everyone = pasts_in(past)
    chosen = Pasts(*(column[users] for column in everyone))
    return {
        name: method.fit(everyone).forecast(chosen, length, quantiles)  # type: ignore[attr-defined]
        for name, method in FITTED_METHODS.items()
    }


def pasts_in(log: EventLog) -> Pasts:
    """Each user's frequency, recency and age."""
    last = np.full(len(log.user_ids), -np.inf)
    np.maximum.at(last, log.user, log.stamp)
    # A stamp stands for its whole tick, so the last stamp that a repeat could have is one tick before now.
    end = np.maximum(np.minimum(log.now - log.tick, log.last_stamp), last)
    return Pasts(np.bincount(log.user) - 1.0, last - log.first_stamp, end - log.first_stamp)


def _curve_edges(at_cutoff: Snapshot, length: float) -> Edges:
    edges = np.linspace(0, length, CURVE_POINTS + 1)
    tick = at_cutoff.log.tick
    # Where ticks are coarse enough to show, a point within one would count all of its events too early.
    if tick and length / tick < 50 * CURVE_POINTS:
        whole_ticks = at_cutoff.waits(tick, np.floor(edges / tick).astype(int))
        return np.unique(np.append(whole_ticks.clip(max=length), length).round(9))
    return edges
