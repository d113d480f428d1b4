"""Evaluating a run on a split of its data."""

import math
import pkgutil
import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from tpp_jax.config import EvalConfig
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.names import PLAIN, chosen_tasks
from tpp_jax.events.dataset import EventData
from tpp_jax.inference.trained import Trained


def evaluate(
    run: Trained,
    data: EventData,
    *,
    tasks: str | Iterable[str] = PLAIN,
    split: str = "test",
    config: EvalConfig | dict[str, Any] | None = None,
    effort: float = 1.0,
) -> dict[str, Any]:
    """Score a run on held-out data, beside the baselines.

    Args:
        run: From `fit` or `load`.
        data: From `load_events`.
        tasks: `all`, or the names of some. `likelihood` and `baselines` always run.
        split: `test`, `validation` or `train`.
        config: Replaces the run's `eval` settings; a dict overrides only those that it names.
        effort: Multiplies the sizes of the samples that tasks take. With `math.inf` they use everything.

    Returns:
        The content of metrics.json. It has an object for each task, and `None` where there is nothing to
        measure.

    Examples:
        >>> metrics = tpp_jax.evaluate(run, data, split="validation")
        >>> metrics["likelihood"]["split"], list(metrics["baselines"])
        ('validation', ['poisson', 'counts', 'previous_mark'])
    """
    held_out = HeldOut(run, data, split, run.config.overridden(eval=config).eval, effort)
    return run_tasks(held_out, chosen_tasks(tasks))


def run_tasks(held_out: HeldOut, tasks: Iterable[str], progress: bool = False) -> dict[str, Any]:
    metrics = {}
    for task in tasks:
        began = time.monotonic()
        # A task is imported only when it is asked for, so that `train` does not wait for SciPy.
        function = "likelihood:measure_baselines" if task == "baselines" else f"{task}:measure"
        measure = pkgutil.resolve_name(f"{__package__}.tasks.{function}")
        metrics[task] = _as_json(measure(held_out))
        if progress:
            print(f"{held_out.run.folder}: {task} took {time.monotonic() - began:.1f} s", file=sys.stderr)
    return metrics


def _as_json(value: Any) -> Any:
    """The value in types that strict JSON allows: lists for arrays, and `None` for NaN and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
