"""How likely each window is, and how surprising each event."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from tpp_jax.data.batching.pieces import in_chunks
from tpp_jax.data.events import EventData
from tpp_jax.data.ties import rank_in_run
from tpp_jax.errors import InputError
from tpp_jax.inference.scoring import model_terms
from tpp_jax.inference.trained import Trained
from tpp_jax.tables.columns import require_whole, text
from tpp_jax.tables.present import durations, progress


class Scores(NamedTuple):
    """GapScores arrive in no set order, so these few numbers are gathered before any row is written."""

    log_likelihood: Float[np.ndarray, " sequences"]
    integral: Float[np.ndarray, " sequences"]
    of_events: Float[np.ndarray, "3 events"]  # surprise of the time and of the mark, and the wait's quantile


def scores(run: Trained, data: EventData, by: str, seed: int) -> Iterator[pa.Table]:
    require_whole("seed", seed, 0)
    if by not in ("window", "event"):
        raise InputError(f"`by` is {by!r}: choose window or event.")
    found = _gather(run, data, seed)
    for index in in_chunks(data.sequences, np.arange(len(data.sequences))):
        yield (_windows if by == "window" else _events)(data, found, index)


def _gather(run: Trained, data: EventData, seed: int) -> Scores:
    count = len(data.sequences)
    found = Scores(np.zeros(count), np.zeros(count), np.full((3, len(data.stamps)), np.nan))
    with progress(count, "window") as bar:
        for terms in model_terms(run, data, np.arange(count), replace(run.config.eval, seed=seed)):
            np.add.at(found.log_likelihood, terms.sequence, terms.log_likelihood)
            np.add.at(found.integral, terms.sequence, terms.integral)
            event = data.sequences.offsets[terms.sequence] + rank_in_run(terms.first)
            values = np.stack([terms.integral - terms.log_rate, -terms.log_mark, -np.expm1(-terms.integral)])
            found.of_events[:, event[terms.scored]] = values[:, terms.scored]
            bar.update(int(terms.first.sum()))
    return found


def _windows(data: EventData, found: Scores, index: np.ndarray) -> pa.Table:
    sequences, user = data.sequences, data.user[index]
    owner = np.repeat(np.arange(len(index)), sequences.lengths(index))
    largest = np.full(len(index), np.nan)
    np.fmax.at(largest, owner, found.of_events[:2, sequences.event_index(index)].sum(0))
    origin = data.origin[index]
    end = origin + durations(sequences, index) if data.end is None else _window_ends(data, index)
    return pa.table(
        {
            "user": text(data.user_ids, user),
            "window": index - np.searchsorted(data.user, user),
            "start": data.clock.output(origin),
            "end": data.clock.output(end),
            "events": sequences.lengths(index) - sequences.given[index],
            "expected_events": found.integral[index],
            "log_likelihood": found.log_likelihood[index],
            "max_surprise": _blank_if_unscored(largest),
        }
    )


def _window_ends(data: EventData, index: np.ndarray) -> Float[np.ndarray, " windows"]:
    """Each is the next one's start, to the last digit."""
    following = np.minimum(index + 1, len(data.user) - 1)
    is_last = (following == index) | (data.user[following] != data.user[index])
    return np.where(is_last, data.end or 0.0, data.origin[following])


def _events(data: EventData, found: Scores, index: np.ndarray) -> pa.Table:
    sequences, events = data.sequences, data.sequences.event_index(index)
    owner = np.repeat(index, sequences.lengths(index))
    of_time, of_mark, quantile = found.of_events[:, events]
    return pa.table(
        {
            "user": text(data.user_ids, data.user[owner]),
            "window": owner - np.searchsorted(data.user, data.user[owner]),
            "time": data.clock.output(data.stamps[events]),
            "mark": text(sequences.labels, sequences.marks[events]),
            "surprise": _blank_if_unscored(of_time + of_mark),
            "time_surprise": _blank_if_unscored(of_time),
            "mark_surprise": _blank_if_unscored(of_mark),
            "wait_quantile": _blank_if_unscored(quantile),
        }
    )


def _blank_if_unscored(values: Float[np.ndarray, " rows"]) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
