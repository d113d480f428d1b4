"""Forecasts of each sequence's last events, from those before them."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.evaluation.distances import Marked, Scored, temporal_map, transport_distance
from tpp_jax.evaluation.estimates import means
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.sample import Moments, SequenceSample
from tpp_jax.evaluation.tasks.continuations import UNKNOWN, Future, model_futures, true_futures

COSTS = np.array([0.05, 0.5, 1, 1.5, 2, 3, 4])  # of adding or removing an event, as in the published tables
COST_GAPS = 4  # the unit of those costs, in mean training gaps
TOLERANCE_GAPS = 2  # how far a forecast event may be from a true one and still match it, in the same gaps
USUAL = 0.5  # a usual mark has this much of the commonest mark's share; chosen on Taxi's validation split


class Forecast(NamedTuple):
    scored: Scored  # the events, with a score for every mark
    marks: Int[np.ndarray, " events"]  # the one mark that is forecast for each


def measure(held_out: HeldOut) -> dict[str, Any]:
    sample = held_out.once(SequenceSample)
    member = np.arange(min(len(sample), held_out.cap(1000, 2**18)))
    position = np.maximum(sample.lengths[member] - held_out.config.horizon_events, sample.given[member])
    true = [Marked(future.times, future.marks) for future in true_futures(sample, member, position)]
    known = [Marked(times[marks != UNKNOWN], marks[marks != UNKNOWN]) for times, marks in true]
    mean_gap = held_out.statistics.exposure / held_out.statistics.events
    unit = 1.0 if held_out.data.kind == "easytpp" else COST_GAPS * mean_gap
    tolerance = TOLERANCE_GAPS * mean_gap

    def distance(real: Marked, forecast: Forecast) -> float:
        events = Marked(forecast.scored.times, forecast.marks)
        return float(np.mean([transport_distance(real, events, unit * cost) for cost in COSTS])) / unit

    def figures(forecasts: list[Forecast]) -> dict[str, float]:
        distances = np.array(list(map(distance, true, forecasts)))
        precision = temporal_map(known, [forecast.scored for forecast in forecasts], tolerance)
        return means(sample.units[member], otd=distances) | {"t_map": precision}

    return {
        "sequences": len(member),
        "available": len(sample.eligible),
        "events": np.mean(sample.lengths[member] - position),
        "cost_unit": unit,
        "tolerance": tolerance,
        **figures(_by_model(sample, member, position)),
        "baselines": {"usual": figures(_as_usual(sample, member, position))},
    }


def _by_model(sample: SequenceSample, member: Moments, position: Moments) -> list[Forecast]:
    held_out = sample.held_out
    counts = sample.lengths[member] - position
    paths = held_out.config.horizon_paths
    rng = held_out.rng("horizon")
    futures = model_futures(sample, member.repeat(paths), position.repeat(paths), rng, int(counts.max()))
    return [
        merged(futures[n * paths : (n + 1) * paths], now, counts[n], held_out.run.model.num_marks)
        for n, now in enumerate(sample.now(member, position))
    ]


def merged(paths: list[Future], now: float, count: int, marks: int) -> Forecast:
    """Each of `count` steps gets the paths' mean gap and their commonest mark, until half have ended."""
    gaps = np.zeros(count)
    votes = np.zeros((count, marks))
    for path in paths:
        steps = np.arange(min(count, len(path.times)))
        gaps[steps] += np.diff(path.times, prepend=now)[steps]
        votes[steps, path.marks[steps]] += 1
    running = votes.sum(1)
    kept = running > len(paths) / 2
    times = now + np.cumsum(gaps[kept] / running[kept])
    return Forecast(Scored(times, votes[kept] / len(paths)), votes[kept].argmax(1))


def _as_usual(sample: SequenceSample, member: Moments, position: Moments) -> list[Forecast]:
    """Repeat the user's usual gap, and take their usual marks in turn. The counts baseline estimates both."""
    posterior = sample.held_out.baselines["counts"].posterior(sample.tally(member, position))
    gaps = posterior.time / posterior.events
    shares = posterior.weights / posterior.weights.sum(1, keepdims=True)
    counts = sample.lengths[member] - position
    forecasts = []
    for now, gap, own_shares, count in zip(sample.now(member, position), gaps, shares, counts, strict=True):
        scored = Scored(now + gap * np.arange(1, count + 1), np.tile(own_shares, (count, 1)))
        forecasts.append(Forecast(scored, in_turn(own_shares, count)))
    return forecasts


def in_turn(shares: Float[np.ndarray, " marks"], count: int) -> Int[np.ndarray, " count"]:
    """At each step, the usual mark that is furthest behind its share. A rare one would seldom be matched."""
    usual = np.where(shares >= USUAL * shares.max(), shares, 0)
    behind = np.zeros(len(shares))
    marks = np.zeros(count, int)
    for step in range(count):
        behind += usual / usual.sum()
        marks[step] = behind.argmax()
        behind[marks[step]] -= 1
    return marks
