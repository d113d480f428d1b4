"""Errors in the next event's time and mark (supplement B.3 and Table B)."""

from collections import Counter
from typing import Any

import numpy as np

from tpp_jax.evaluation.estimates import means
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.tasks.predictions import Comparison, comparisons

MOST_MARKS = 20  # that get an accuracy of their own


def measure(held_out: HeldOut) -> dict[str, Any]:
    return {
        name: {
            "predictions": len(events.wait),
            "available": events.available,
            **errors(events, "model"),
            "baselines": {source: errors(events, source) for source in held_out.baselines},
            "by_mark": by_mark(events, held_out.run.marks),
        }
        for name, events in held_out.once(comparisons).items()
    }


def errors(events: Comparison, source: str) -> dict[str, float]:
    predicted = events.predicted[source]
    figures = means(
        events.units,
        l1=np.abs(predicted.mean - events.wait),
        l1_median=np.abs(predicted.median - events.wait),
        rmse=(predicted.mean - events.wait) ** 2,
        accuracy=predicted.in_top(1),
        top_5=predicted.in_top(5),
        top_10=predicted.in_top(10),
    )
    has_rank = predicted.as_likely > 0
    ranks = predicted.likelier + (predicted.as_likely + 1) / 2
    figures |= means(events.units[has_rank], mean_rank=ranks[has_rank])
    # So far these are of the squared error. The delta method gives the standard error of the root.
    root = figures["rmse"] ** 0.5
    return figures | {"rmse": root, "rmse_se": figures["rmse_se"] / (2 * root) if root else 0.0}


def by_mark(events: Comparison, labels: list[str]) -> dict[str, Any]:
    """For each of the commonest known marks, how often it was the first choice when it came."""

    def accuracy(source: str, mark: int) -> dict[str, float]:
        came = events.mark == mark
        return means(events.units[came], accuracy=events.predicted[source].in_top(1)[came])

    known = events.mark[events.mark < len(labels) - 1]
    return {
        labels[mark]: {
            "predictions": count,
            **accuracy("model", mark),
            "baselines": {source: accuracy(source, mark) for source in events.predicted if source != "model"},
        }
        for mark, count in Counter(known.tolist()).most_common(MOST_MARKS)
    }
