"""From histories to beliefs: open each sequence by the model's policy, and filter its slots."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events.segments import run_starts
from tpp_jax.events.slots import Slots
from tpp_jax.inference import filtering
from tpp_jax.inference.batching import map_rows, rows_for, rows_that_fit, states_held
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.encoding import MEAN, Draws, encode
from tpp_jax.inference.filtering import ChunkShape, filter_to_stops, slots_of, summed_log_likelihoods
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.policies import policy_of
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import HasClock, State, take
from tpp_jax.process.likelihood import AnyIntegrator, Likelihood

Index = Int[np.ndarray, " n"]

BLOCK_EVENTS = 2**20  # about this many events are laid out as slots at once
WHOLE_CHUNKS = (filtering.USUAL_CHUNK, 64, filtering.LONG_CHUNK)  # for a sequence that should not be split


def track(run: Trained, histories: Histories, draws: Draws = MEAN) -> Iterator[tuple[Index, Belief]]:
    """The belief at the end of each history, for consecutive blocks of histories.

    Its states are those just after the last event, and its `elapsed` is the silence since then.
    """
    count = draws.per_history(run.model)
    measure = Likelihood() if count > 1 else None  # a single draw needs no weight
    for chosen in _blocks(run, histories, draws):
        slots, begin = slots_of(run, histories.sequences, histories.index[chosen])
        events = histories.sequences.lengths(histories.index[chosen])
        tail = begin + events
        shape = ChunkShape.for_job(len(histories), events)
        states = opening_states(run, histories, chosen, draws)
        states, scores = filtering.filter(run, states, slots, begin, tail, measure, shape=shape)
        log_weights = summed_log_likelihoods(scores, events, count)
        if measure is not None:  # the silence since the last event is evidence too
            _, silence = filtering.filter(run, states, slots, tail, tail + 1, measure, shape=shape)
            log_weights += silence.log_likelihood
        yield chosen, _belief(run, states, log_weights, slots, tail, slots.gap[tail])


def track_moments(
    run: Trained,
    histories: Histories,
    history: Index,
    position: Index,
    draws: Draws = MEAN,
    *,
    measure: Likelihood | None = None,
    past_of: Index | None = None,
) -> Iterator[tuple[Index, Belief]]:
    """The belief at each moment, which is a `history` and the number of its slots that have passed.

    Args:
        position: Past the sequence's last slot, only the weights of a belief mean anything.
        measure: With it, the weights are the log-likelihood so far.
        past_of: For each moment, the history whose past opens the sequence. By default it is its own.

    Yields:
        The numbers of some moments and their beliefs, in no set order.
    """
    # A row of the filter is a distinct pair of a sequence and a past.
    past_of = history if past_of is None else past_of
    pairs, row = np.unique(history * len(histories) + past_of, return_inverse=True)
    block_size = states_held(run.model, draws.per_history(run.model))
    for first in range(0, len(pairs), block_size):
        own, past = np.divmod(pairs[first : first + block_size], len(histories))
        slots, begin = slots_of(run, histories.sequences, histories.index[own])
        distinct_pasts, repeated = np.unique(past, return_inverse=True)
        opening = take(opening_states(run, histories, distinct_pasts, draws), repeated)

        moments = np.flatnonzero((first <= row) & (row < first + block_size))
        rows = row[moments] - first
        stops = begin[rows] + position[moments]
        for reached, states, log_weights in filter_to_stops(run, opening, slots, begin, rows, stops, measure):
            slot = np.minimum(stops[reached], len(slots.gap) - 1)
            yield moments[reached], _belief(run, states, log_weights, slots, slot, slots.skip[slot])


def log_likelihoods(
    run: Trained, histories: Histories, draws: Draws, integrator: AnyIntegrator = None
) -> Float[np.ndarray, " histories"]:
    """The log of each sequence's likelihood given its past, where the likelihood is averaged over z."""
    count = draws.per_history(run.model)
    parts = []
    for chosen in _blocks(run, histories, draws):
        slots, begin = slots_of(run, histories.sequences, histories.index[chosen])
        sizes = np.diff(begin, append=len(slots.gap))
        shape = None
        if integrator is not None:  # some rules spread their points over a whole sequence
            length = next((size for size in WHOLE_CHUNKS if size >= sizes.max()), WHOLE_CHUNKS[-1])
            shape = ChunkShape(rows_for(len(chosen)), length)
        states = opening_states(run, histories, chosen, draws)
        seed = draws.seed + int(chosen[0])
        _, scores = filtering.filter(
            run, states, slots, begin, begin + sizes, Likelihood(integrator), seed=seed, shape=shape
        )
        log_mean = np.logaddexp.reduce(summed_log_likelihoods(scores, sizes, count), 1) - np.log(count)
        scored_events = np.add.reduceat(slots.scored, begin, dtype=int)
        parts.append(log_mean - scored_events * np.log(run.model.scales.unit))  # in the user's unit of time
    return np.concatenate(parts)


def embed(run: Trained, histories: Histories) -> Float[np.ndarray, "histories latent"]:
    """The posterior mean of z given the references or, without an encoder, the summary of the last state."""
    require_user_vectors(run.model)
    if run.model.personalised:
        vectors = [
            encode(run, histories.sequences, histories.references[chosen], chosen).mean[:, 0]
            for chosen in _blocks(run, histories, MEAN)
        ]
    else:
        rows = rows_that_fit(rows_for(len(histories)), 1, run.model.mark_width)
        vectors = [map_rows(run, _summary, belief.states, rows=rows) for _, belief in track(run, histories)]
    return np.concatenate(vectors)


def _summary(model: Model, params: Params, states: State) -> Float[Array, " latent"]:
    return model.bind(params).stream.user_vector(take(states, 0))


def require_user_vectors(model: Model) -> None:
    if not model.remembers:
        raise InputError(
            "This run has no encoder, so it has no user vectors: train with model.encoder pooled."
        )


def opening_states(run: Trained, histories: Histories, chosen: Index, draws: Draws = MEAN) -> State:
    """The states at time 0 of the chosen histories' sequences, by history and draw of z."""
    return policy_of(run).opening_states(histories, chosen, draws)


def _blocks(run: Trained, histories: Histories, draws: Draws) -> list[Index]:
    """Consecutive histories whose states and events fit in memory together."""
    if not len(histories):
        raise InputError("The list of sequences is empty: give at least one.")
    require_whole("seed", draws.seed, 0)
    require_whole("draws", draws.count, 0)
    every = np.arange(len(histories))
    by_states = every // states_held(run.model, draws.per_history(run.model))
    by_events = np.cumsum(histories.sequences.lengths(histories.index)) // BLOCK_EVENTS
    return np.split(every, np.flatnonzero(run_starts(by_states, by_events))[1:])


def _belief(
    run: Trained,
    states: State,
    log_weights: Float[np.ndarray, "n draws"],
    slots: Slots,
    slot: Index,
    elapsed: Float[np.ndarray, " n"],
) -> Belief:
    """The belief during a slot. States take the slot's clock, which the host has computed in float64."""
    decoder = run.model.decoder
    if slots.clock is not None and isinstance(decoder, HasClock):
        states = decoder.at_instant(states, take(slots.clock, np.s_[slot, None]))
    return Belief(states, log_weights, elapsed / run.model.scales.unit)
