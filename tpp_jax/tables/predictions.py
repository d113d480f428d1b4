"""Each user's next event."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tpp_jax.errors import require_whole
from tpp_jax.inference.prediction import PredictionOverLegs
from tpp_jax.runs.states import States
from tpp_jax.tables.blocks import in_blocks
from tpp_jax.tables.columns import interval_ends, text

BLOCK_ROWS, BLOCK_ELEMENTS = 2048, 2**22  # a block holds at most so many legs, and legs × marks


def next_events(states: States, horizon: Any, interval: float, top: int, seed: int) -> Iterator[pa.Table]:
    require_whole("top", top, 0)
    require_whole("seed", seed, 0)
    run, times, rng = states.run, states.recent.clock.column, np.random.default_rng(seed)
    (low, high), legs = interval_ends(interval), states.legs(horizon)
    share = np.count_nonzero(legs) * max(1 / BLOCK_ROWS, run.model.num_marks / BLOCK_ELEMENTS)
    for user, histories, now in in_blocks(states, np.full(len(states), share)):
        found = PredictionOverLegs(run, histories, legs, int(rng.integers(2**31)))
        columns = {
            "user": text(states.recent.user_ids, user),
            "start": times(now),
            "end": times(now + states.duration(horizon)),
            "event_prob": found.event_prob,
            "mean_time": times(now + found.mean_wait),
            "median_time": times(now + found.quantile(0.5)),
            "time_low": times(now + found.quantile(low)),
            "time_high": times(now + found.quantile(high)),
        }
        for rank, mark in enumerate(np.argsort(-found.mark_probs, 1, kind="stable").T[:top], 1):
            columns[f"mark_{rank}"] = text(run.vocabulary.labels, mark)
            columns[f"mark_{rank}_prob"] = found.mark_probs[np.arange(len(user)), mark]
        yield pa.table(columns)
