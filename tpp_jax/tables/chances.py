"""Each user's chance of one of some marks, before any of some others."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.config import names_in
from tpp_jax.events.ties import run_starts
from tpp_jax.process.forbidding import Query
from tpp_jax.runs.futures import MAX_SAMPLES, futures
from tpp_jax.runs.states import States
from tpp_jax.tables.columns import even_without_rows, marks_named, text


@even_without_rows
def chances(
    states: States, marks: Any, before: Any, horizon: Any, samples: int, seed: int
) -> Iterator[pa.Table]:
    require_whole("samples", samples, 2, MAX_SAMPLES)
    vocabulary = states.run.vocabulary
    query = Query(
        marks_named(vocabulary, marks, "marks"),
        marks_named(vocabulary, before, "before") if names_in(before) else (),
    )
    if both := set(query.marks) & set(query.before):
        raise InputError(
            f"{vocabulary.labels[min(both)]!r} is in both `marks` and `before`, and cannot precede itself: "
            "take it out of one."
        )
    for block, events in futures(states, horizon, samples, seed, query=query):
        assert events.risk is not None and events.draw is not None
        (answered, exposure), firsts = events.risk.T, run_starts(events.path)
        answered = answered * np.exp(-sum_before(exposure, firsts))
        by_path = np.bincount(events.path, answered, len(block.user) * samples).reshape(-1, samples)
        draws = np.zeros(by_path.shape, int)
        draws.flat[events.path[firsts]] = events.draw[firsts]
        yield pa.table(
            {
                "user": text(states.recent.user_ids, block.user),
                "prob": by_path.mean(1).clip(max=1),  # rounding may pass 1
                "standard_error": _standard_error(by_path, draws),
            }
        )


def _standard_error(
    values: Float[np.ndarray, "users samples"], draws: Int[np.ndarray, "users samples"]
) -> Float[np.ndarray, " users"]:
    """Of each mean. Paths that share a draw of z err together, so their residuals add before squaring."""
    (users, samples), residuals = values.shape, values - values.mean(1, keepdims=True)
    by_draw = np.zeros((users, draws.max() + 1))
    np.add.at(by_draw, (np.arange(users)[:, None], draws), residuals)
    squares = np.maximum((residuals**2).sum(1), (by_draw**2).sum(1))
    return np.sqrt(squares / (samples * (samples - 1)))
