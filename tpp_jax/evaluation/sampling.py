"""Distances between sampled futures and true ones (supplement B.4 and Table C)."""

from typing import Any

import numpy as np
from scipy.stats import wasserstein_distance

from tpp_jax.evaluation.continuations import Future, model_futures, outlook_futures, true_futures
from tpp_jax.evaluation.estimates import means
from tpp_jax.evaluation.panel import Moments, Panel
from tpp_jax.evaluation.subject import Subject

PERCENTS_SEEN = (10, 30, 50)


def measure(subject: Subject) -> dict[str, Any]:
    panel, rng = subject.once(Panel), subject.rng("sampling")
    count = min(len(panel), subject.cap(1000, 2**21))
    member, percent = np.tile(np.arange(count), len(PERCENTS_SEEN)), np.repeat(PERCENTS_SEEN, count)
    position = events_seen(panel, member, percent)
    now, end, tally = panel.now(member, position), panel.ends[member], panel.tally(member, position)
    true = true_futures(panel, member, position)
    sampled = {"model": model_futures(panel, member, position, rng)}
    for name, baseline in subject.baselines.items():
        sampled[name] = outlook_futures(baseline.outlook(tally), now, end, subject.rng(f"sampling {name}"))

    def figures(source: str, seen: int) -> dict[str, float]:
        pairs = [(true[n], sampled[source][n], float(end[n])) for n in np.flatnonzero(percent == seen)]
        events = np.array([len(drawn.times) for _, drawn, _ in pairs])
        return means(
            panel.units[:count],
            jaccard=np.array([jaccard(real, drawn) for real, drawn, _ in pairs]),
            wasserstein=np.array([wasserstein(*pair) for pair in pairs]),
            events=events,
            empty_share=events == 0,
        ) | {"cut_short": sum(drawn.cut_short for _, drawn, _ in pairs)}

    return {"sequences": count, "available": len(panel.eligible)} | {
        f"rho_{seen}": {
            "true_events": (panel.lengths[member] - position)[percent == seen].mean(),
            **figures("model", seen),
            "baselines": {source: figures(source, seen) for source in subject.baselines},
        }
        for seen in PERCENTS_SEEN
    }


def events_seen(panel: Panel, member: Moments, percent: Moments | int) -> Moments:
    """That share of the events, rounded; but all that are given, and never the last."""
    lengths = panel.lengths[member]
    return np.clip((percent * lengths + 50) // 100, panel.given[member], lengths - 1)


def jaccard(true: Future, sampled: Future) -> float:
    """Equation E. The true future is never empty, so an empty sample is at distance 1."""
    real, drawn = set(true.marks.tolist()), set(sampled.marks.tolist())
    return 1 - len(real & drawn) / len(real | drawn)


def wasserstein(true: Future, sampled: Future, end: float) -> float:
    """Equation F. An empty sample puts its next event beyond the window, so it counts as one at the `end`."""
    return float(wasserstein_distance(true.times, sampled.times if len(sampled.times) else [end]))
