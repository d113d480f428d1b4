"""The next event after each history."""

from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events.sequences import Sequences
from tpp_jax.inference.batching import Batched, concatenate, key_of, rows_for
from tpp_jax.inference.belief import Belief, predict_from, prediction_nodes
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.sampling import Events
from tpp_jax.inference.tracking import Draws, track
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import take
from tpp_jax.process.next_event import NextEvent

LEG_DRAWS = 8
QUANTILES = 3  # of each history in one call, as a table asks for them


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The next event after each history. All but `no_event_prob` is given an event within the horizon.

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
        waits = self._waits._replace(mark_probs=self._waits.origin)
        return self._ends[:, None] + Batched(self._run, _quantiles, rows_for(len(q)), 1)(waits, q)


def _quantiles(
    model: Model, params: Params, waits: NextEvent, q: Float[Array, " levels"]
) -> Float[Array, " levels"]:
    return jax.vmap(waits.quantile)(q)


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
    """The next event within each horizon, on clocks that read `ends` when the histories end."""
    if samples is not None:
        require_whole("samples", samples, 2)
    chosen_draws, parts = Draws(draws, seed, branch=0), []
    for chosen, belief in track(run, histories, chosen_draws):
        nodes = prediction_nodes(run.model, chosen_draws.of(run.model), samples)
        on_rows = Batched(run, _next_wait, rows_for(len(histories)), nodes, every_mark=True, samples=samples)
        parts.append(on_rows(belief.relative(), horizons[chosen], seed, chosen))
    waits, amounts = concatenate(parts)
    return Prediction(run, waits, ends, amounts)


def _next_wait(
    model: Model,
    params: Params,
    belief: Belief,
    horizon: Float[Array, ""],
    seed: Int[Array, ""],
    position: Int[Array, ""],
    *,
    samples: int | None,
) -> tuple[NextEvent, Float[Array, ""] | None]:
    key = jax.random.split(key_of(seed, position))[1]
    decoder = model.bind(params).decoder
    event = predict_from(model, decoder, belief, horizon, key, samples)
    if not model.has_amounts:
        return event, None
    means = decoder.mean_amounts(take(belief.states, 0))
    return event, means[0] if len(means) == 1 else means @ event.mark_probs


class PredictionOverLegs:
    """The next event within a horizon that is cut into legs at the boundaries of windows.

    While no event comes the windows stay quiet, so every leg has an exact answer. Times are waits from now.
    """

    def __init__(
        self, run: Trained, histories: Histories, legs: Float[np.ndarray, " legs"], seed: int
    ) -> None:
        users, filled = len(histories), np.flatnonzero(legs)
        starts, lengths = (np.repeat(values[filled], users) for values in (np.cumsum(legs) - legs, legs))
        by_leg = _quiet_until(run, histories, legs) if len(legs) > 1 else histories
        self._found = predict(run, by_leg, starts, lengths, draws=LEG_DRAWS, seed=seed)
        silent = self._found.no_event_prob.reshape(-1, users)
        reached = np.cumprod(np.vstack([np.ones(users), silent]), 0)
        # The floor keeps an answer for a user whose chance of an event rounds to zero.
        weights = reached[:-1] * np.maximum(1 - silent, 1e-30)
        self._weights = weights = weights / weights.sum(0)
        self.mean_amount = self._found.mean_amount  # a model with amounts has one leg
        self.event_prob = 1 - reached[-1]
        self.mean_wait = (weights * self._found.mean_time.reshape(-1, users)).sum(0)
        self.mark_probs = np.einsum("lu,luk->uk", weights, self._found.mark_probs.reshape(*weights.shape, -1))

    def quantiles(self, q: Float[np.ndarray, " levels"]) -> Float[np.ndarray, "users levels"]:
        """The legs follow each other, so a quantile lies in the leg in which the chance passes it."""
        weights, (legs, users) = self._weights, self._weights.shape
        before = np.cumsum(weights, 0) - weights
        leg, user = (before[..., None] < q).sum(0) - 1, np.arange(users)[:, None]
        within = np.minimum((q - before[leg, user]) / weights[leg, user], 1)
        return self._found.quantiles_of_each(np.tile(within, (legs, 1)))[
            leg * users + user, np.arange(len(q))
        ]


class FirstOfMarks:
    """The first event with one of some marks, from sampled paths that end there.

    It answers as `PredictionOverLegs` does, with NaN for a user none of whose paths has such an event.
    """

    def __init__(self, events: Events, marks: Int[np.ndarray, " marks"], users: int, samples: int) -> None:
        hits = take(events, np.isin(events.mark, marks))
        paths, first = np.unique(hits.path, return_index=True)
        self._waits = np.full((users, samples), np.nan)
        self._waits.flat[paths] = hits.wait[first]
        self._counts = np.bincount(paths // samples, minlength=users)
        weights = 1 / np.where(self._counts, self._counts, np.nan)

        self.event_prob, self.mean_wait = self._counts / samples, np.nansum(self._waits, 1) * weights
        self.mark_probs = np.column_stack(
            [
                np.bincount(hits.path[hits.mark == mark] // samples, minlength=users) * weights
                for mark in marks
            ]
        )
        self.mean_amount = None
        if events.amount is not None:
            whole = events.one_for_each_basket()
            last = np.searchsorted(whole.path, paths, side="right") - 1
            self.mean_amount = np.bincount(paths // samples, take(whole, last).amount, users) * weights

    def quantiles(self, q: Float[np.ndarray, " levels"]) -> Float[np.ndarray, "users levels"]:
        rank = np.maximum(np.ceil(q * self._counts[:, None]).astype(int) - 1, 0)
        return np.take_along_axis(np.sort(self._waits), rank, 1)


def _quiet_until(run: Trained, histories: Histories, legs: Float[np.ndarray, " legs"]) -> Histories:
    """The history at the start of each leg that is not empty, if nothing has happened since now."""
    old, current, limit = histories.sequences, histories.index, run.config.data.max_references
    # After the real sequences come the same with their silence run on, an empty one and a quiet window.
    pool = old.followed_by(replace(old, tail=old.tail + legs[0]))
    empty, quiet_window = len(pool), len(pool) + 1
    pool = pool.followed_by(Sequences.quiet(np.array([0.0, run.model.window]), old.labels))
    later = np.full((len(current), len(legs)), quiet_window)
    timeline = np.column_stack(
        [np.full((len(current), limit), -1), histories.references, len(old) + current, later]
    )
    filled, first = np.flatnonzero(legs), histories.references.shape[1]
    index = np.where(filled[:, None] == 0, current, empty).ravel()
    return Histories(pool, index, np.vstack([timeline[:, first + leg :][:, :limit] for leg in filled]), index)
