"""The tables made from simulated futures."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from tpp_jax.errors import require_whole
from tpp_jax.inference.sampling import Events
from tpp_jax.inference.simulation import simulate
from tpp_jax.runs.states import States
from tpp_jax.tables.blocks import Block, in_blocks
from tpp_jax.tables.columns import interval_ends, text

MAX_SAMPLES = 100_000
BLOCK_EVENTS = 2**19  # about this many sampled events are held at once


def _futures(states: States, horizon: Any, samples: int, seed: int) -> Iterator[tuple[Block, Events]]:
    """`samples` futures of every user, a block of users at a time."""
    require_whole("samples", samples, 1, MAX_SAMPLES)
    require_whole("seed", seed, 0)
    run, data, legs, rng = states.run, states.windows, states.legs(horizon), np.random.default_rng(seed)
    # A stream's events are gone, so everyone's rate stands in where it is the higher.
    own = np.bincount(data.user, np.diff(data.sequences.offsets)) / np.bincount(data.user) / run.model.window
    rate = np.maximum(own, 1 / (run.model.scales.mean * run.model.scales.unit))
    a_path = len(legs) + rate * (legs.sum() + run.model.window * run.model.windowed)
    for block in in_blocks(states, samples * a_path / BLOCK_EVENTS):
        yield block, simulate(run, block.histories, legs, samples, rng)


def sampled_events(states: States, horizon: Any, samples: int, seed: int) -> Iterator[pa.Table]:
    for block, events in _futures(states, horizon, samples, seed):
        user, sample = np.divmod(events.path, samples)
        yield pa.table(
            {
                "user": text(states.recent.user_ids, block.user[user]),
                "sample": sample,
                "time": states.recent.clock.column(block.now[user] + events.wait),
                "mark": text(states.run.vocabulary.labels, events.mark),
            }
        )


def counts(
    states: States, horizon: Any, by_mark: bool, interval: float, samples: int, seed: int
) -> Iterator[pa.Table]:
    ends, labels = interval_ends(interval), states.run.vocabulary.labels
    for block, events in _futures(states, horizon, samples, seed):
        row, sample = np.divmod(events.path, samples)
        user, named = np.arange(len(block.user)), {}
        if by_mark:
            pairs, row = np.unique(row * len(labels) + events.mark, return_inverse=True)
            user, named = pairs // len(labels), {"mark": text(labels, pairs % len(labels))}
        yield pa.table(
            {
                "user": text(states.recent.user_ids, block.user[user]),
                **named,
                "start": states.recent.clock.column(block.now[user]),
                "end": states.recent.clock.column(block.now[user] + states.duration(horizon)),
                **_summary(row, sample, len(user), samples, ends),
            }
        )


def _summary(
    row: Int[np.ndarray, " events"],
    sample: Int[np.ndarray, " events"],
    rows: int,
    samples: int,
    ends: tuple[float, float],
) -> dict[str, np.ndarray]:
    """Each row's counts over the samples. Zeros are not stored, as most paths lack most marks."""
    cells, count = np.unique(row * samples + sample, return_counts=True)
    ascending = np.append(count[np.lexsort((count, cells // samples))], 0)
    nonzero = np.bincount(cells // samples, minlength=rows)

    def quantile(q: float) -> np.ndarray:
        from_top = samples + 1 - max(int(np.ceil(round(q * samples, 6))), 1)
        return ascending[np.where(from_top <= nonzero, np.cumsum(nonzero) - from_top, -1)]

    return {
        "expected_count": np.bincount(row, minlength=rows) / samples,
        "count_low": quantile(ends[0]),
        "count_high": quantile(ends[1]),
        "event_prob": nonzero / samples,
    }
