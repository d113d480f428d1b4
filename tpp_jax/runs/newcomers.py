"""The events of users who have yet to arrive.

A few hundred newcomers are simulated, each from a first event like those of the training log. Their times of
arrival are spread evenly over the expected arrivals of each period, and each stands for its share of those.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int
from scipy.sparse import coo_array, csr_array

from tpp_jax.errors import InputError
from tpp_jax.events.details import BASKET, codes_among, has
from tpp_jax.events.first_events import MARK, FirstEvents
from tpp_jax.events.log import EventLog
from tpp_jax.events.vocabulary import among
from tpp_jax.inference.sampling import Events
from tpp_jax.process.base import take
from tpp_jax.process.sampling import Weights
from tpp_jax.runs.first_sightings import ExpectedArrivals, expected_arrivals
from tpp_jax.runs.forecasting import Cells, Edges, Total, Totals
from tpp_jax.runs.futures import Simulation, UserFutures
from tpp_jax.runs.snapshots import Block, Snapshot, StreamSnapshot, Users, snapshot_of

SAMPLES = 14  # futures of each newcomer
SIMULATED_EVENTS = 100_000  # As many newcomers are simulated as are expected, up to this many events,
NEWCOMERS = (64, 1024)  # and within these bounds, unless there are more periods than that.
JUST_BEFORE = 1e-7  # of a window; a first event must lie before `now`

PerNewcomer = Float[np.ndarray, " newcomers"]


class NewcomerTotals(NamedTuple):
    users: Float[np.ndarray, " periods"]  # who are expected to arrive
    sums: dict[str, Total]  # of their events, with the rows and the quantities of `Totals.sums`


class _Cohort(NamedTuple):
    """The simulated newcomers."""

    period: Int[np.ndarray, " newcomers"]  # in which each arrives
    wait: PerNewcomer  # until then
    weight: PerNewcomer  # the number of users for whom each stands
    first_events: pa.Table


def newcomer_totals(simulation: Simulation, edges: Edges, known: Totals) -> NewcomerTotals:
    """What newcomers add to the totals of the known users. An `InputError` says why that cannot be told."""
    snapshot = simulation.snapshot
    first = snapshot.run.first_events
    if first is None:
        raise InputError(
            "This run keeps no first events from which to simulate new users. Train a new one on a flat log, "
            "with this one as train.init_from."
        )
    if snapshot.run.config.data.user is None:
        raise InputError("The log has no column of users.")
    expected = expected_arrivals(snapshot.run, snapshot.log, first, edges[-1])
    users = np.diff(np.interp(edges, expected.waits, expected.so_far))
    outcomes = known.sums["count"].outcomes.shape[1]
    sums = {quantity: Total(known.rows, outcomes) for quantity in known.sums}
    if not users.any():
        return NewcomerTotals(users, sums)
    for quantity, means in _means_of_a_first_event(snapshot, first, known).items():
        sums[quantity].mean += np.outer(users, means).ravel()

    rng = np.random.default_rng([simulation.seed, 2])
    factors = _doubt(expected, users, outcomes, rng)
    cohort = _cohort(snapshot, first, expected, edges)
    arrived = replace(simulation, snapshot=_on_arrival(snapshot, cohort), samples=SAMPLES)
    for futures in arrived.futures_for_means(np.arange(len(cohort.wait)), rows_per_user=len(users)):
        own = futures.block.users
        lives = _whole_lives(arrived, futures, cohort, first, edges[-1])
        cells = Cells(arrived, lives, edges, known.by_mark)
        row, path_weight = known.row_of(cells), np.repeat(cohort.weight[own] / lives.samples, lives.samples)
        # In one outcome, each simulated life occurs a Poisson number of times.
        occurrences = rng.poisson(
            path_weight[:, None] * factors[np.repeat(cohort.period[own], lives.samples)]
        )
        for quantity, total in sums.items():
            np.add.at(total.mean, row, cohort.weight[own][cells.user] * cells.estimate(quantity).mean)
            by_cell = cells.outcomes(quantity)
            path = cells.user[by_cell.row] * lives.samples + by_cell.col
            by_path = coo_array((by_cell.data, (row[by_cell.row], path)), (known.rows, len(path_weight)))
            total.outcomes += by_path @ csr_array(occurrences)
    return NewcomerTotals(users, sums)


def _cohort(snapshot: Snapshot, first: FirstEvents, expected: ExpectedArrivals, edges: Edges) -> _Cohort:
    scales = snapshot.run.model.scales
    events_of_a_path = 2 + edges[-1] / (scales.mean * scales.unit)
    periods = len(edges) - 1
    count = min(expected.so_far[-1], SIMULATED_EVENTS / (SAMPLES * events_of_a_path))
    per_period = max(int(np.clip(count, *NEWCOMERS)) // periods, 1)

    period, rank = np.divmod(np.arange(periods * per_period), per_period)
    at_edges = np.interp(edges, expected.waits, expected.so_far)
    weight = np.diff(at_edges)[period] / per_period
    wait = np.interp(at_edges[period] + (rank + 0.5) * weight, expected.so_far, expected.waits)
    wait = wait.clip(edges[period], np.nextafter(edges[period + 1], 0))
    return _Cohort(period, wait, weight, first.events.take(np.arange(len(wait)) % len(first.events)))


def _doubt(
    expected: ExpectedArrivals, users: Float[np.ndarray, " periods"], outcomes: int, rng: np.random.Generator
) -> Float[np.ndarray, "periods outcomes"]:
    """Factors of mean 1 on the arrivals: an error of the whole forecast, times noise in each period."""

    def gamma(variance: np.ndarray) -> np.ndarray:
        variance = variance.clip(1e-9, 1)
        return rng.gamma(1 / variance, variance, (len(variance), outcomes))

    arrivals = expected.arrivals
    beyond_poisson = (arrivals.dispersion - 1) / np.maximum(users[:, None], 1e-9)
    return gamma(np.array([[arrivals.error**2]])) * gamma(beyond_poisson)


def _on_arrival(snapshot: Snapshot, cohort: _Cohort) -> Snapshot:
    """The newcomers just after their first events, as if all of those came now.

    A calendar must see each one's true date, so a stream's clock is moved. Other models have no clock.
    """
    log, count = snapshot.log, len(cohort.wait)
    marks = cohort.first_events[MARK]
    details = cohort.first_events.drop_columns(MARK)
    in_baskets = details[BASKET].combine_chunks().flatten().to_pylist() if has(details, BASKET) else []
    labels = tuple(sorted({*marks.to_pylist(), *in_baskets}))
    stamp = np.full(count, log.now - JUST_BEFORE * log.window)
    first_events: EventLog = replace(
        log,
        user_ids=tuple(f"<newcomer {number + 1}>" for number in range(count)),
        labels=labels,
        user=np.arange(count, dtype=np.int32),
        stamp=stamp,
        mark=codes_among(marks, labels),
        details=details if details.num_columns else None,
        first_stamp=stamp,
        last_stamp=np.full(count, np.inf),
        oldest=np.zeros(count, int),
        tick=0.0,
    )
    arrived = snapshot_of(snapshot.run, first_events)
    if isinstance(arrived, StreamSnapshot):
        return _ArrivingLater(**vars(arrived), delays=cohort.wait)
    return arrived


@dataclass(frozen=True, eq=False, repr=False)
class _ArrivingLater(StreamSnapshot):
    delays: PerNewcomer

    def block(self, users: Users) -> Block:
        block = super().block(users)
        sequences = block.histories.sequences
        if sequences.origin is None:
            return block
        later = replace(sequences, origin=sequences.origin + self.delays[users])
        return block._replace(histories=replace(block.histories, sequences=later))


def _whole_lives(
    arrived: Simulation, futures: UserFutures, cohort: _Cohort, first: FirstEvents, horizon: float
) -> UserFutures:
    """Each path with a first event, moved to its newcomer's time of arrival, and cut at the horizon.

    The first events serve only the intervals, and have no weight in a mean. Each path takes another of
    them, so that a period with few newcomers still has many.
    """
    log, own, samples = arrived.snapshot.log, futures.block.users, futures.samples
    paths = own[0] * samples + np.arange(len(own) * samples)
    opening = _entries(arrived.snapshot, first, paths % len(first.events))
    later = futures.events
    if later.weights is None:
        ones = np.ones(len(later.path))
        later = later._replace(weights=Weights(ones, ones > 0, later.amount))
    ends_at_once = among(log.labels, log.config.final_marks)[log.mark[own]]
    events = Events.merged([opening, take(later, ~ends_at_once[later.path // samples])])
    events = events._replace(wait=events.wait + cohort.wait[own][events.path // samples])
    return futures._replace(events=take(events, events.wait < horizon))


def _entries(snapshot: Snapshot, first: FirstEvents, chosen: Int[np.ndarray, " paths"]) -> Events:
    """A path for each of the chosen first events, with an entry of no weight for each mark of a basket."""
    events = first.events.take(chosen)
    path, labels, joins = np.arange(len(chosen)), events[MARK], None
    if has(events, BASKET):
        baskets = events[BASKET].combine_chunks()
        path, labels = np.asarray(baskets.value_parent_indices()), baskets.flatten()
        joins = np.diff(path, prepend=-1) == 0
    mark = snapshot.run.vocabulary.columns(labels.to_pylist())
    amount = None if first.mean_amount is None else first.amounts()[chosen[path]]
    zeros = np.zeros(len(path))
    return Events(path, zeros, mark, amount, joins, weights=Weights(zeros, zeros == 0, amount))


def _means_of_a_first_event(snapshot: Snapshot, first: FirstEvents, known: Totals) -> dict[str, np.ndarray]:
    """Its count and its amount: for each mark if the totals are by mark, and otherwise for all together."""
    count = len(first.events)
    entries = _entries(snapshot, first, np.arange(count))
    if not known.by_mark:
        entries = entries.one_for_each_basket()
    _, marks = known.shape
    column = entries.mark * known.by_mark
    values = {"count": None, "amount": entries.amount}
    return {quantity: np.bincount(column, values[quantity], marks) / count for quantity in known.sums}
