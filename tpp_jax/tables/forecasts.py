"""The tables made from simulated futures."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from tpp_jax.errors import InputError
from tpp_jax.events.log import EventLog
from tpp_jax.inference.sampling import Events
from tpp_jax.runs.futures import (
    Edges,
    Summary,
    Totals,
    futures,
    period_edges,
    period_of,
    shared_factors,
    summarise,
)
from tpp_jax.runs.states import States
from tpp_jax.tables.columns import even_without_rows, interval_ends, text


@even_without_rows
def sampled_events(states: States, horizon: Any, samples: int, seed: int) -> Iterator[pa.Table]:
    for block, events in futures(states, horizon, samples, seed):
        user, sample = np.divmod(events.path, samples)
        columns = {
            "user": text(states.recent.user_ids, block.user[user]),
            "sample": sample,
            "time": states.stamps(block.now[user] + events.wait, horizon),
            "mark": text(states.run.vocabulary.labels, events.mark),
        }
        yield pa.table(columns | ({} if events.amount is None else {"amount": events.amount}))


def counts(
    states: States,
    horizon: Any,
    by_mark: bool,
    interval: float,
    samples: int,
    seed: int,
    every: Any,
    total: bool,
) -> Iterator[pa.Table]:
    edges, ends = period_edges(states, horizon, every), interval_ends(interval)
    return (_of_everyone if total else _of_each_user)(states, horizon, edges, by_mark, ends, samples, seed)


@even_without_rows
def _of_each_user(
    states: States,
    horizon: Any,
    edges: Edges,
    by_mark: bool,
    ends: tuple[float, float],
    samples: int,
    seed: int,
) -> Iterator[pa.Table]:
    periods, marks = len(edges) - 1, states.run.model.num_marks
    for block, events in futures(states, horizon, samples, seed, rows_a_user=periods):
        events = _counted(events, by_mark)
        user, sample = np.divmod(events.path, samples)
        row, cells, mark = (
            user * periods + period_of(events.wait, edges),
            np.arange(len(block.user) * periods),
            None,
        )
        if by_mark:
            pairs, row = np.unique(row * marks + events.mark, return_inverse=True)
            cells, mark = np.divmod(pairs, marks)
        user, period = np.divmod(cells, periods)
        sums = [summarise(row, sample, values, len(cells), samples, ends) for values in _values(events)]
        columns = _columns(states, mark, block.now[user] + edges[[period, period + 1]], *sums)
        yield pa.table({"user": text(states.recent.user_ids, block.user[user])} | columns)


def _of_everyone(
    states: States,
    horizon: Any,
    edges: Edges,
    by_mark: bool,
    ends: tuple[float, float],
    samples: int,
    seed: int,
) -> Iterator[pa.Table]:
    if not isinstance(states.recent, EventLog):
        raise InputError("Ready-made sequences share no clock, so have no total: give a flat log.")
    model = states.run.model
    kinds, with_amounts = (
        model.num_marks if by_mark else 1,
        model.has_amounts and not (by_mark and model.has_baskets),
    )
    blocks = futures(states, horizon, samples, seed)
    totals = [Totals(edges, samples, kinds) for _ in range(1 + with_amounts)]
    for _, events in blocks:
        events = _counted(events, by_mark)
        for total, values in zip(totals, _values(events), strict=True):
            total.add(events, values, events.mark * by_mark)
    rows = np.flatnonzero(totals[0].sums.sum(1)) if by_mark else np.arange(len(edges) - 1)
    factors, (period, mark) = shared_factors(states.run, edges, samples, seed), np.divmod(rows, kinds)
    sums = [total.summarise(rows, factors, ends) for total in totals]
    yield pa.table(
        _columns(states, mark if by_mark else None, states.recent.now + edges[[period, period + 1]], *sums)
    )


def _counted(events: Events, by_mark: bool) -> Events:
    """An entry for each thing that is counted. A basket's amount is not split among its marks."""
    if not by_mark:
        return events.one_for_each_basket()
    return events if events.joins is None else events._replace(amount=None)


def _values(events: Events) -> list[Any]:
    return [None] if events.amount is None else [None, events.amount]


def _columns(
    states: States,
    mark: Int[np.ndarray, " rows"] | None,
    spans: np.ndarray,
    count: Summary,
    amount: Summary | None = None,
) -> dict[str, Any]:
    columns = {} if mark is None else {"mark": text(states.run.vocabulary.labels, mark)}
    columns |= {
        "start": states.recent.clock.column(spans[0]),
        "end": states.recent.clock.column(spans[1]),
        "expected_count": count.mean,
        "count_low": np.rint(count.low).astype(np.int64),
        "count_high": np.rint(count.high).astype(np.int64),
        "event_prob": count.nonzero,
    }
    if amount is not None:
        columns |= {
            "expected_amount": amount.mean,
            "amount_low": 1.0 * amount.low,
            "amount_high": 1.0 * amount.high,
        }
    return columns
