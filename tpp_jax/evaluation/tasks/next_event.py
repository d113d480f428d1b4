"""Errors in the next event's time and mark (supplement B.3 and Table B)."""

from typing import Any

import numpy as np

from tpp_jax.evaluation.estimates import means
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.tasks.predictions import Trial, trials


def measure(held_out: HeldOut) -> dict[str, Any]:
    return {
        name: {
            "predictions": len(trial.wait),
            "available": trial.available,
            **errors(trial, "model"),
            "baselines": {source: errors(trial, source) for source in held_out.baselines},
        }
        for name, trial in held_out.once(trials).items()
    }


def errors(trial: Trial, source: str) -> dict[str, float]:
    predicted = trial.predicted[source]
    figures = means(
        trial.units,
        l1=np.abs(predicted.mean - trial.wait),
        l1_median=np.abs(predicted.median - trial.wait),
        rmse=(predicted.mean - trial.wait) ** 2,
        accuracy=predicted.in_top(1),
        top_5=predicted.in_top(5),
        top_10=predicted.in_top(10),
        mean_rank=predicted.likelier + (predicted.as_likely + 1) / 2,
    )
    root = figures["rmse"] ** 0.5
    return figures | {"rmse": root, "rmse_se": figures["rmse_se"] / (2 * root) if root else 0.0}
