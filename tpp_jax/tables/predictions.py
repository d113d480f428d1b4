"""Each user's next event. While none comes the windows stay quiet, so every leg has an exact answer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from tpp_jax.data.events import EventData
from tpp_jax.inference import queries
from tpp_jax.inference.queries import Histories
from tpp_jax.inference.trained import Trained
from tpp_jax.tables.columns import interval_ends, require_whole, text
from tpp_jax.tables.present import Outlook, Present, in_blocks, joined, quiet

BLOCK_ROWS, BLOCK_ELEMENTS = 2048, 2**22  # a block holds at most so many legs, and legs × marks


def next_events(
    run: Trained, data: EventData, horizon: Any, interval: float, top: int, seed: int
) -> Iterator[pa.Table]:
    require_whole("top", top, 0)
    require_whole("seed", seed, 0)
    (low, high), outlook = interval_ends(interval), Outlook.of(run, data, horizon)
    legs, rng = np.flatnonzero(outlook.legs), np.random.default_rng(seed)
    share = len(legs) * max(1 / BLOCK_ROWS, run.model.num_marks / BLOCK_ELEMENTS)
    for present in in_blocks(run, data, np.full(len(data.user_ids), share)):
        users = len(present.user)
        starts, lengths = (np.repeat(values[legs], users) for values in (outlook.starts, outlook.legs))
        found = queries.predict(
            run, _quiet_until(run, present, outlook), starts, lengths, seed=int(rng.integers(2**31))
        )
        silent = found.no_event_prob.reshape(-1, users)
        reached = np.cumprod(np.vstack([np.ones(users), silent]), 0)
        # The floor keeps an answer for a user whose chance of an event rounds to zero.
        weights = reached[:-1] * np.maximum(1 - silent, 1e-30)
        weights /= weights.sum(0)

        waits = {
            "mean_time": (weights * found.mean_time.reshape(-1, users)).sum(0),
            "median_time": _mixed_quantile(found, weights, 0.5),
            "time_low": _mixed_quantile(found, weights, low),
            "time_high": _mixed_quantile(found, weights, high),
        }
        columns = {
            "user": text(data.user_ids, present.user),
            "start": data.clock.output(present.now),
            "end": data.clock.output(present.now + outlook.horizon),
            "event_prob": 1 - reached[-1],
            **{name: data.clock.output(present.now + wait) for name, wait in waits.items()},
        }
        probs = np.einsum("lu,luk->uk", weights, found.mark_probs.reshape(*weights.shape, -1))
        for rank, mark in enumerate(np.argsort(-probs, 1, kind="stable").T[:top], 1):
            columns[f"mark_{rank}"] = text(run.vocabulary.labels, mark)
            columns[f"mark_{rank}_prob"] = probs[np.arange(users), mark]
        yield pa.table(columns)


def _quiet_until(run: Trained, present: Present, outlook: Outlook) -> Histories:
    """The history at the start of each leg that is not empty, if nothing has happened since now."""
    old, recent, limit = present.sequences, present.recent, run.config.data.max_references
    users, current = len(recent), recent[:, -1]
    # After the real sequences come the same with their silence run on, an empty one and a quiet window.
    pool = joined(old, replace(old, tail=old.tail + outlook.legs[0]))
    empty, quiet_window = len(pool), len(pool) + 1
    pool = joined(pool, quiet(np.array([0.0, run.model.window]), old.labels))
    timeline = np.column_stack(
        [
            np.full((users, limit), -1),
            recent[:, :-1],
            len(old) + current,
            np.full((users, len(outlook.legs)), quiet_window),
        ]
    )
    legs, first = np.flatnonzero(outlook.legs), recent.shape[1] - 1
    index = np.where(legs[:, None] == 0, current, empty).ravel()
    return Histories(pool, index, np.vstack([timeline[:, first + leg :][:, :limit] for leg in legs]))


def _mixed_quantile(
    found: queries.Prediction, weights: Float[np.ndarray, "legs users"], q: float
) -> Float[np.ndarray, " users"]:
    """The legs follow each other, so the quantile is one of the leg in which the chance passes `q`."""
    before = np.cumsum(weights, 0) - weights
    leg, user = (before < q).sum(0) - 1, np.arange(weights.shape[1])
    within = np.minimum((q - before[leg, user]) / weights[leg, user], 1)
    return found.quantile_of_each(np.tile(within, len(weights))).reshape(weights.shape)[leg, user]
