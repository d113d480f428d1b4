"""The tables made from simulated futures."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from tpp_jax.data.events import EventData
from tpp_jax.inference.trained import Trained
from tpp_jax.tables.columns import interval_ends, require_whole, text
from tpp_jax.tables.present import Outlook
from tpp_jax.tables.simulation import simulate

MAX_SAMPLES = 100_000


def sampled_events(
    run: Trained, data: EventData, horizon: Any, samples: int, seed: int
) -> Iterator[pa.Table]:
    require_whole("samples", samples, 1, MAX_SAMPLES)
    require_whole("seed", seed, 0)
    for present, events in simulate(run, data, Outlook.of(run, data, horizon), samples, seed):
        user, sample = np.divmod(events.path, samples)
        yield pa.table(
            {
                "user": text(data.user_ids, present.user[user]),
                "sample": sample,
                "time": data.clock.output(present.now[user] + events.wait),
                "mark": text(run.vocabulary.labels, events.mark),
            }
        )


def counts(
    run: Trained, data: EventData, horizon: Any, by_mark: bool, interval: float, samples: int, seed: int
) -> Iterator[pa.Table]:
    require_whole("samples", samples, 1, MAX_SAMPLES)
    require_whole("seed", seed, 0)
    ends, outlook, marks = interval_ends(interval), Outlook.of(run, data, horizon), run.model.num_marks
    for present, events in simulate(run, data, outlook, samples, seed):
        row, sample = np.divmod(events.path, samples)
        user, named = np.arange(len(present.user)), {}
        if by_mark:
            pairs, row = np.unique(row * marks + events.mark, return_inverse=True)
            user, named = pairs // marks, {"mark": text(run.vocabulary.labels, pairs % marks)}
        yield pa.table(
            {
                "user": text(data.user_ids, present.user[user]),
                **named,
                "start": data.clock.output(present.now[user]),
                "end": data.clock.output(present.now[user] + outlook.horizon),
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
