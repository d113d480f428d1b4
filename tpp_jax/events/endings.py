"""Lives that end at a final mark, as a ticket's does at `Closed`."""

import numpy as np
from jaxtyping import Bool

from tpp_jax.events.dataset import EventData
from tpp_jax.events.rows import Rows
from tpp_jax.events.ties import run_starts
from tpp_jax.events.vocabulary import among

AFTER_THE_END = "events after a final mark"


def drop_events_after_the_end(log: Rows) -> None:
    """Other events with the stamp of a user's first final mark are kept, and come before it."""
    is_final = among(log.labels, log.config.final_marks)[log.mark]
    stream = np.cumsum(run_starts(log.user, log.file)) - 1
    ended, first = np.unique(stream[is_final], return_index=True)
    last = np.flatnonzero(is_final)[first]
    end = np.full(stream[-1] + 1, np.inf)
    end[ended] = log.stamp[last]
    kept = (log.stamp <= end[stream]) & ~is_final
    kept[last] = True
    log.report.drop(AFTER_THE_END, (~kept).sum())
    log.keep(kept)
    if absent := [mark for mark in log.config.final_marks if mark not in log.labels]:
        log.report.notes.append(f"No event has the final mark {absent[0]!r}.")


def after_the_end(data: EventData) -> Bool[np.ndarray, " sequences"]:
    """The windows that follow the one in which their user's life ended."""
    closed, opens = data.sequences.closed(np.arange(len(data.user))), run_starts(data.user, data.file)
    before = np.cumsum(closed) - closed
    return before > np.maximum.accumulate(before * opens)


def without_windows_after_the_end(data: EventData) -> EventData:
    return data.take(np.flatnonzero(~after_the_end(data)))
