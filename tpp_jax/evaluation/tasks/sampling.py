"""Distances between sampled futures and true ones (supplement B.4 and Table C)."""

from typing import Any

import numpy as np
from scipy.stats import wasserstein_distance

from tpp_jax.evaluation.estimates import means
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.sample import Moments, SequenceSample
from tpp_jax.evaluation.tasks.continuations import Future, baseline_futures, model_futures, true_futures

PERCENTS_SEEN = (10, 30, 50)  # of a sequence's events, before its future is sampled


def measure(held_out: HeldOut) -> dict[str, Any]:
    sample = held_out.once(SequenceSample)
    count = min(len(sample), held_out.cap(1000, 2**21))
    member = np.tile(np.arange(count), len(PERCENTS_SEEN))
    percent = np.repeat(PERCENTS_SEEN, count)
    position = events_seen(sample, member, percent)
    true = true_futures(sample, member, position)
    sampled = {"model": model_futures(sample, member, position, held_out.rng("sampling"))}
    for name, baseline in held_out.baselines.items():
        sampled[name] = baseline_futures(sample, baseline, member, position, held_out.rng(f"sampling {name}"))

    def figures(source: str, seen: int) -> dict[str, float]:
        moments = np.flatnonzero(percent == seen)
        real = [true[moment] for moment in moments]
        drawn = [sampled[source][moment] for moment in moments]
        events = np.array([len(future.times) for future in drawn])
        return means(
            sample.units[:count],
            jaccard=np.array(list(map(jaccard, real, drawn))),
            wasserstein=np.array(list(map(wasserstein, real, drawn, sample.ends[:count]))),
            events=events,
            empty_share=events == 0,
        ) | {"cut_short": sum(future.cut_short for future in drawn)}

    return {"sequences": count, "available": len(sample.eligible)} | {
        f"rho_{seen}": {
            "true_events": (sample.lengths[member] - position)[percent == seen].mean(),
            **figures("model", seen),
            "baselines": {source: figures(source, seen) for source in held_out.baselines},
        }
        for seen in PERCENTS_SEEN
    }


def events_seen(sample: SequenceSample, member: Moments, percent: Moments | int) -> Moments:
    """That percentage of the events, rounded. It includes all that are given, and never the last."""
    lengths = sample.lengths[member]
    return np.clip((percent * lengths + 50) // 100, sample.given[member], lengths - 1)


def jaccard(true: Future, sampled: Future) -> float:
    """Equation E. The true future is never empty, so an empty sample is at distance 1."""
    real, drawn = set(true.marks.tolist()), set(sampled.marks.tolist())
    return 1 - len(real & drawn) / len(real | drawn)


def wasserstein(true: Future, sampled: Future, end: float) -> float:
    """Equation F. An empty sample puts its next event beyond the window, so it counts as one at the `end`."""
    return float(wasserstein_distance(true.times, sampled.times if len(sampled.times) else [end]))
