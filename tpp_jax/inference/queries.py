"""Questions about many histories at once: padding, batching and compiling for the pure functions."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax import functional
from tpp_jax.data.batching.examples import example_batches
from tpp_jax.data.sequences import EventSequence, Sequences
from tpp_jax.data.slots import Example
from tpp_jax.errors import InputError
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import State, take
from tpp_jax.process.next_event import NextEvent

STATE_ELEMENTS = 2**19  # a batch has at most this many rows × marks


def require_whole(name: str, value: object, least: int) -> None:
    if not (isinstance(value, int | np.integer) and least <= value < 2**31):
        raise InputError(f"`{name}` is {value!r}: give a whole number from {least} to 2**31 - 1.")


class Histories(NamedTuple):
    """The sequences at `index`, each with a row of `references`: newest last, padded in front with -1."""

    sequences: Sequences
    index: Int[np.ndarray, " histories"]  # type: ignore[assignment]
    references: Int[np.ndarray, "histories width"]

    @classmethod
    def of(
        cls, sequences: Sequence[EventSequence], references: Sequence[Sequence[EventSequence]] | None = None
    ) -> "Histories":
        if isinstance(sequences, EventSequence):
            raise InputError("This call takes a list of sequences: write [sequence].")
        references = [()] * len(sequences) if references is None else references
        if len(references) != len(sequences) or any(isinstance(given, EventSequence) for given in references):
            raise InputError(f"`references` must hold one list for each of the {len(sequences)} sequences.")
        everything = [*sequences, *(reference for given in references for reference in given)]
        if not all(isinstance(sequence, EventSequence) for sequence in everything):
            raise InputError("Sequences and references must each be a tpp_jax.EventSequence.")
        counts = np.array([len(given) for given in references], int)
        back = np.arange(-counts.max(initial=1), 0)
        table = np.where(-back <= counts[:, None], len(sequences) + np.cumsum(counts)[:, None] + back, -1)
        return cls(Sequences.from_list(everything), np.arange(len(sequences)), table)

    def batches(self, run: Trained, most: int = 256) -> Iterator[tuple[Int[np.ndarray, " chosen"], Example]]:
        references = self.references if run.model.personalised else self.references[:, :0]
        most = min(most, max(1, STATE_ELEMENTS // run.model.num_marks))
        columns = run.vocabulary.columns(self.sequences.labels)
        return example_batches(self.sequences, columns, self.index, references, most)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def on_batch(
    function: Callable[..., Any],
    model: Model,
    options: tuple[tuple[str, Any], ...],
    params: Params,
    examples: Example,
    seed: Int[Array, ""],
    positions: Int[Array, " rows"],
    *columns: Any,
) -> Any:
    """`function` on each row. A row's key comes from its position in the call, not from its batch."""

    def on_row(example: Example, position: Array, *values: Any) -> Any:
        key = jax.random.fold_in(jax.random.key(seed), position)
        return function(model, params, example, key, *values, **dict(options))

    return jax.vmap(on_row)(examples, positions, *columns)


def for_each(
    function: Callable[..., Any],
    run: Trained,
    histories: Histories,
    *columns: np.ndarray,
    seed: int = 0,
    **options: Any,
) -> Any:
    """`function(model, params, example, key, *values, **options)` for each history, as NumPy arrays."""
    if not len(histories.index):
        raise InputError("The list of sequences is empty: give at least one.")
    require_whole("seed", seed, 0)
    require_whole("draws", options.get("draws", 0), 0)
    results, order = [], []
    for chosen, examples in histories.batches(run):
        padded = np.resize(chosen, len(examples.references))
        values = (column[padded] for column in columns)
        result = on_batch(
            function, run.model, tuple(options.items()), run.params, examples, seed, padded, *values
        )
        results.append(take(jax.device_get(result), slice(len(chosen))))
        order.append(chosen)
    restore = np.argsort(np.concatenate(order))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[restore], *results)


def posterior_mean(
    model: Model, params: Params, example: Example, key: PRNGKeyArray
) -> Float[Array, " latent"]:
    return functional.encode(model, params, example).mean


@full_precision
def initial_state(model: Model, params: Params, example: Example, key: PRNGKeyArray) -> State:
    """The decoder's state at time 0, with z at its posterior mean."""
    network, references = model.bind(params), functional.references_in(model, example)
    return take(network.initial_states(network.posterior(references).mean, references), 0)


@full_precision
def _next_wait(
    model: Model,
    params: Params,
    example: Example,
    key: PRNGKeyArray,
    horizon: Array,
    draws: int,
    samples: int | None,
) -> NextEvent:
    belief_key, sample_key = jax.random.split(key)
    belief = functional.believe(model, params, example, belief_key, draws=draws)
    return functional.predict_from(model, model.bind(params).decoder, belief, horizon, sample_key, samples)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The next event after each history. All but `no_event_prob` is given an event within the horizon."""

    _waits: NextEvent
    _ends: Float[np.ndarray, " histories"]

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
        if np.ndim(q) or not 0 <= q <= 1:
            raise InputError(f"The quantile is {q}: give one number from 0 to 1.")
        return self.quantile_of_each(np.full(len(self._ends), q))

    def quantile_of_each(self, q: Float[np.ndarray, " histories"]) -> Float[np.ndarray, " histories"]:
        count = len(self._ends)
        rows = np.resize(np.arange(count), 4 ** int(np.ceil(np.log2(max(count, 16)) / 2)))
        waits = jax.tree.map(lambda leaf: leaf[rows], self._waits._replace(mark_probs=self._waits.origin))
        return self._ends + np.asarray(_quantile(waits, q[rows].astype(np.float32)))[:count]


_quantile = jax.jit(NextEvent.quantile)


def predict(
    run: Trained,
    histories: Histories,
    ends: Float[np.ndarray, " histories"],
    horizons: Float[np.ndarray, " histories"],
    *,
    draws: int = 8,
    seed: int = 0,
    samples: int | None = None,
) -> Prediction:
    """The next event within each horizon, on clocks that read `ends` when the histories end."""
    if samples is not None:
        require_whole("samples", samples, 2)
    horizons = horizons.astype(np.float32)
    return Prediction(
        for_each(_next_wait, run, histories, horizons, seed=seed, draws=draws, samples=samples), ends
    )
