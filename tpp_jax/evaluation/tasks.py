"""Evaluating a run on a split of its data."""

from typing import Any

from tpp_jax.config import EvalConfig
from tpp_jax.data.events import EventData
from tpp_jax.data.survey import Survey
from tpp_jax.evaluation.baselines import CountBaseline
from tpp_jax.evaluation.scoring import model_terms
from tpp_jax.evaluation.terms import pool
from tpp_jax.trained import Trained


def evaluate(
    run: Trained, data: EventData, *, split: str = "test", config: EvalConfig | None = None
) -> dict[str, Any]:
    """The content of metrics.json."""
    config, index, reserved = config or run.config.eval, data.indices(split), run.vocabulary.reserved
    likelihood = pool(model_terms(run, data, index, config), data.user, reserved)
    counts = CountBaseline.tune(data, Survey.of(data))
    baselines = {"poisson": counts.prior, "counts": counts}
    return {
        "likelihood": likelihood,
        "baselines": {name: pool(b.terms(data, index), data.user, reserved) for name, b in baselines.items()},
    }
