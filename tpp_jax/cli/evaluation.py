"""`eval`."""

import json

from tpp_jax.data.events import EventData
from tpp_jax.trained import Trained


def report_on(run: Trained, data: EventData) -> None:
    """Score a run on its test split, write metrics.json and print the figures."""
    from tpp_jax.evaluation.tasks import evaluate

    print(json.dumps(evaluate(run, data), indent=1))
