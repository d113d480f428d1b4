"""The next event after each history."""

from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events import hashing
from tpp_jax.events.sequences import Sequences
from tpp_jax.inference.batching import concatenate, map_rows, row_key, rows_for, rows_that_fit
from tpp_jax.inference.belief import Belief, predict_from, prediction_nodes
from tpp_jax.inference.encoding import Draws
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.sampling import Events
from tpp_jax.inference.tracking import track
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import take
from tpp_jax.process.next_event import NextEvent

SEGMENT_DRAWS = 8  # values of z for each segment of a horizon
QUANTILES = 3  # per history in one call; a table asks for three, so `quantile` shares its compilation


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The next event after each history. All but `no_event_prob` assume an event within the horizon.

    Attributes:
        no_event_prob: The chance that the horizon passes with no event.
        mean_time: When the event comes, on average.
        mark_probs: The chance of each of `run.marks`.
        mean_amount: Its mean amount, where the run has amounts.
    """

    _run: Trained
    _waits: NextEvent
    _ends: Float[np.ndarray, " histories"]
    mean_amount: Float[np.ndarray, " histories"] | None = None

    @property
    def mean_time(self) -> Float[np.ndarray, " histories"]:
        return self._ends + np.asarray(self._waits.mean_time)

    @property
    def mark_probs(self) -> Float[np.ndarray, "histories marks"]:
        return np.asarray(self._waits.mark_probs)

    @property
    def no_event_prob(self) -> Float[np.ndarray, " histories"]:
        return np.asarray(self._waits.no_event_prob, np.float64)

    def quantile(self, q: float) -> Float[np.ndarray, " histories"]:
        """The time by which the event has come with chance `q`.

        Args:
            q: From 0 to 1.

        Returns:
            A time for each history.

        Examples:
            >>> predicted = run.predict([seq])
            >>> bool(predicted.quantile(0.05) < predicted.quantile(0.95))
            True
        """
        if np.ndim(q) or not 0 <= q <= 1:
            raise InputError(f"The quantile is {q}: give one number from 0 to 1.")
        return self.quantiles_of_each(np.full((len(self._ends), QUANTILES), q))[:, 0]

    def quantiles_of_each(
        self, q: Float[np.ndarray, "histories levels"]
    ) -> Float[np.ndarray, "histories levels"]:
        # The marks' chances may be large and are not needed, so a small array stands in for them.
        waits = self._waits._replace(mark_probs=self._waits.no_event_prob)
        return self._ends[:, None] + map_rows(self._run, _quantiles, waits, q, rows=rows_for(len(q)))


def _quantiles(
    model: Model, params: Params, waits: NextEvent, q: Float[Array, " levels"]
) -> Float[Array, " levels"]:
    return jax.vmap(waits.quantile)(q)


def prediction_rows(model: Model, count: int, draws: Draws, samples: int | None) -> int:
    """The rows per call for a job of `count` predictions."""
    evaluations = prediction_nodes(model, draws.per_history(model), samples)
    rows = rows_that_fit(rows_for(count), evaluations, model.num_marks)
    return rows_that_fit(rows, draws.per_history(model), model.state_size)


def predict(
    run: Trained,
    histories: Histories,
    ends: Float[np.ndarray, " histories"],
    horizons: Float[np.ndarray, " histories"],
    *,
    draws: int,
    seed: int = 0,
    samples: int | None = None,
) -> Prediction:
    """The next event within each horizon. Its times are on clocks that read `ends` when the histories end."""
    if samples is not None:
        require_whole("samples", samples, 2)
    z_draws = Draws(draws, seed, subkey=0)
    parts = []
    for chosen, belief in track(run, histories, z_draws):
        columns = belief.relative(), horizons[chosen], seed, chosen
        rows = prediction_rows(run.model, len(histories), z_draws, samples)
        parts.append(map_rows(run, predict_row, *columns, rows=rows, samples=samples))
    waits, amounts = concatenate(parts)
    return Prediction(run, waits, ends, amounts)


def predict_row(
    model: Model,
    params: Params,
    belief: Belief,
    horizon: Float[Array, ""],
    seed: Int[Array, ""],
    position: Int[Array, ""],
    *,
    samples: int | None,
) -> tuple[NextEvent, Float[Array, ""] | None]:
    """The next event, and its mean amount if the model has amounts."""
    _, key = jax.random.split(row_key(seed, position))  # the first half drew z
    network = model.bind(params)
    event = predict_from(model, network.decoder, belief, horizon, key, samples)
    if not model.has_amounts:
        return event, None
    means = network.stream.mean_amounts(take(belief.states, 0))
    return event, means[0] if len(means) == 1 else means @ event.mark_probs


class PredictionOverSegments:
    """The next event within a horizon that the boundaries of windows cut into segments.

    Until that event every window is empty, so each segment has an exact prediction, and the whole is their
    mixture. Times are waits from now.
    """

    def __init__(
        self, run: Trained, histories: Histories, segments: Float[np.ndarray, " segments"], seed: int
    ) -> None:
        users = len(histories)
        starts = np.repeat((np.cumsum(segments) - segments)[segments > 0], users)
        lengths = np.repeat(segments[segments > 0], users)
        at_starts = _after_silence(run, histories, segments) if len(segments) > 1 else histories
        self._by_segment = predict(run, at_starts, starts, lengths, draws=SEGMENT_DRAWS, seed=seed)

        silent = self._by_segment.no_event_prob.reshape(-1, users)
        silent_so_far = np.cumprod(np.vstack([np.ones(users), silent]), 0)
        # The floor keeps an answer for a user whose chance of an event rounds to zero.
        weights = silent_so_far[:-1] * np.maximum(1 - silent, 1e-30)
        self._weights = weights / weights.sum(0)  # the chance that the event falls in each segment

        self.event_prob = 1 - silent_so_far[-1]
        self.mean_wait = (self._weights * self._by_segment.mean_time.reshape(-1, users)).sum(0)
        mark_probs = self._by_segment.mark_probs.reshape(*weights.shape, -1)
        self.mark_probs = np.einsum("su,suk->uk", self._weights, mark_probs)
        self.mean_amount = self._by_segment.mean_amount  # a model with amounts has only one segment

    def quantiles(self, q: Float[np.ndarray, " levels"]) -> Float[np.ndarray, "users levels"]:
        """A quantile lies in the segment in which the cumulative chance passes its level."""
        segments, users = self._weights.shape
        before = np.cumsum(self._weights, 0) - self._weights
        segment = (before[..., None] < q).sum(0) - 1
        user = np.arange(users)[:, None]
        level_within = np.minimum((q - before[segment, user]) / self._weights[segment, user], 1)
        by_segment = self._by_segment.quantiles_of_each(np.tile(level_within, (segments, 1)))
        return by_segment[segment * users + user, np.arange(len(q))]


def _after_silence(run: Trained, histories: Histories, segments: Float[np.ndarray, " segments"]) -> Histories:
    """The histories at the start of each segment that is not empty, if nothing happens from now on."""
    real = histories.sequences
    limit = run.config.data.max_references
    users, width = histories.references.shape

    # The pool gains each real sequence run on to its boundary, a window just opened, and a whole quiet one.
    pool = real.followed_by(replace(real, tail=real.tail + segments[0]))
    finished_current = len(real) + histories.index
    just_opened = len(pool)
    quiet_window = len(pool) + 1
    pool = pool.followed_by(Sequences.quiet(np.array([0.0, run.model.window]), real.labels))

    # Each user's windows in order of time. A segment's references are the `limit` windows before it.
    padding = np.full((users, limit), -1)
    later = np.full((users, len(segments)), quiet_window)
    timeline = np.column_stack([padding, histories.references, finished_current, later])
    numbers = np.flatnonzero(segments)
    references = np.vstack([timeline[:, width + number : width + number + limit] for number in numbers])
    index = np.where(numbers[:, None] == 0, histories.index, just_opened).ravel()
    keys = None if histories.keys is None else hashing.combined(histories.keys, numbers[:, None]).ravel()
    return Histories(pool, index, references, index, keys=keys)


class FirstOfMarks:
    """The first event with one of some marks, estimated from sampled paths that end at that event.

    It has the members of `PredictionOverSegments`. They are NaN for a user none of whose paths has such an
    event.
    """

    def __init__(self, events: Events, marks: Int[np.ndarray, " marks"], users: int, samples: int) -> None:
        hits = take(events, np.isin(events.mark, marks))
        paths, first = np.unique(hits.path, return_index=True)
        self._waits = np.full((users, samples), np.nan)
        self._waits.flat[paths] = hits.wait[first]
        self._counts = np.bincount(paths // samples, minlength=users)
        divisor = np.where(self._counts, self._counts, np.nan)

        self.event_prob = self._counts / samples
        self.mean_wait = np.nansum(self._waits, 1) / divisor
        by_mark = [np.bincount(hits.path[hits.mark == mark] // samples, minlength=users) for mark in marks]
        self.mark_probs = np.column_stack(by_mark) / divisor[:, None]
        self.mean_amount = None
        if events.amount is not None:
            baskets = events.one_for_each_basket()
            last = np.searchsorted(baskets.path, paths, side="right") - 1
            self.mean_amount = np.bincount(paths // samples, take(baskets, last).amount, users) / divisor

    def quantiles(self, q: Float[np.ndarray, " levels"]) -> Float[np.ndarray, "users levels"]:
        rank = np.maximum(np.ceil(q * self._counts[:, None]).astype(int) - 1, 0)
        return np.take_along_axis(np.sort(self._waits), rank, 1)
