"""The one route from a history to a state.

A sequence opens in a state that its past decides: an encoder's reading of its references, or the end of
the stream before it. From there every model is advanced along the sequence's own slots.
"""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events.batching import examples
from tpp_jax.events.batching.pieces import flat_slots
from tpp_jax.events.sequences import Sequences, ranges
from tpp_jax.events.slots import Slots
from tpp_jax.events.ties import rank_in_run, run_starts
from tpp_jax.inference.batching import FEW_ROWS, Batched, concatenate, key_of, rows_for, states_held
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.trained import Trained
from tpp_jax.inference.walking import Walker, put
from tpp_jax.models.decoders.base import References
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import State, take
from tpp_jax.process.likelihood import AnyIntegrator, Likelihood

Index = Int[np.ndarray, " n"]

ENCODED_SLOTS = 2**17  # in the padded rows that are held at once

_FRESH: WeakKeyDictionary[Trained, State] = WeakKeyDictionary()


class Draws(NamedTuple):
    """How many values of z each history gets, where 0 stands for the posterior mean, and from which seed."""

    count: int = 0  # type: ignore[assignment]
    seed: int = 0
    branch: int | None = None  # of each history's key, for a caller that uses another branch itself

    def of(self, model: Model) -> int:
        """The states that a history then has."""
        return max(self.count, 1) if model.personalised else 1


MEAN = Draws()


def track(run: Trained, histories: Histories, draws: Draws = MEAN) -> Iterator[tuple[Index, Belief]]:
    """The belief at the end of each history, for some histories at a time and in order."""
    weighs = draws.of(run.model) > 1
    for chosen in groups(run, histories, draws):
        slots, begin = slots_of(run, histories.sequences, histories.index[chosen])
        last = begin + histories.sequences.lengths(histories.index[chosen])
        walker = Walker(run, len(chosen), last - begin, Likelihood() if weighs else None)
        states, of_events = walker(opening_states(run, histories, chosen, draws), slots, begin, last)
        weights = _sums(of_events, last - begin, draws.of(run.model))
        if weighs:  # the silence since the last event is evidence too
            weights += walker(states, slots, last, last + 1)[1].log_likelihood
        yield chosen, _belief(run, states, weights, slots, last, slots.gap[last])


def track_moments(
    run: Trained,
    histories: Histories,
    history: Index,
    position: Index,
    draws: Draws = MEAN,
    *,
    measure: Likelihood | None = None,
    lender: Index | None = None,
) -> Iterator[tuple[Index, Belief]]:
    """The belief once `position` slots of each `history` have passed, in blocks and in no set order.

    With a `measure`, the weights are the log-likelihood so far. A `lender` is a history whose past stands in
    for the history's own. Past a sequence's last slot only the weights mean anything.
    """
    pairs, lane = np.unique(
        history * len(histories) + (history if lender is None else lender), return_inverse=True
    )
    most = states_held(run.model, draws.of(run.model))
    for first in range(0, len(pairs), most):
        own, lenders = np.divmod(pairs[first : first + most], len(histories))
        asked = np.flatnonzero(lane // most == first // most)
        slots, begin = slots_of(run, histories.sequences, histories.index[own])
        lenders, repeated = np.unique(lenders, return_inverse=True)
        states = take(opening_states(run, histories, lenders, draws), repeated)
        stops = begin[lane[asked] - first] + position[asked]
        for which, states_there, weights in _at_stops(
            run, states, slots, begin, lane[asked] - first, stops, measure
        ):
            slot = np.minimum(stops[which], len(slots.gap) - 1)
            yield asked[which], _belief(run, states_there, weights, slots, slot, slots.skip[slot])


def log_likelihoods(
    run: Trained, histories: Histories, draws: Draws, integrator: AnyIntegrator = None
) -> Float[np.ndarray, " histories"]:
    """Of each sequence given its past: the log of the mean likelihood over the draws."""
    found = []
    for chosen in groups(run, histories, draws):
        slots, begin = slots_of(run, histories.sequences, histories.index[chosen])
        sizes = np.diff(begin, append=len(slots.gap))
        walker = Walker(
            run,
            len(chosen),
            sizes,
            Likelihood(integrator),
            seed=draws.seed + int(chosen[0]),
            whole=integrator is not None,
        )
        _, scores = walker(opening_states(run, histories, chosen, draws), slots, begin, begin + sizes)
        by_draw = _sums(scores, sizes, draws.of(run.model))
        shift = np.add.reduceat(1.0 * slots.scored, begin) * np.log(run.model.scales.unit)
        found.append(np.logaddexp.reduce(by_draw, 1) - np.log(by_draw.shape[1]) - shift)
    return np.concatenate(found)


def embed(run: Trained, histories: Histories) -> Float[np.ndarray, "histories latent"]:
    """The posterior mean of z given the references; for a stream, the summary of its state at the end."""
    require_user_vectors(run.model)
    if run.model.windowed:
        chosen = groups(run, histories, MEAN)
        return np.concatenate(
            [encode(run, histories.sequences, histories.references[c], c)[1][:, 0] for c in chosen]
        )
    summary = Batched(run, _summary, rows_for(len(histories)), 1)
    return np.concatenate(
        [summary(take(belief.states, (slice(None), 0))) for _, belief in track(run, histories)]
    )


def require_user_vectors(model: Model) -> None:
    if not model.remembers:
        raise InputError(
            "This run has no encoder, so it has no user vectors: train with model.encoder pooled."
        )


def groups(run: Trained, histories: Histories, draws: Draws) -> list[Index]:
    """Consecutive histories whose states fit in memory together."""
    if not len(histories):
        raise InputError("The list of sequences is empty: give at least one.")
    require_whole("seed", draws.seed, 0)
    require_whole("draws", draws.count, 0)
    most = states_held(run.model, draws.of(run.model))
    return np.split(np.arange(len(histories)), np.arange(most, len(histories), most))


def slots_of(run: Trained, sequences: Sequences, index: Index) -> tuple[Slots, Index]:
    """Some sequences end to end in the run's marks, and the first slot of each."""
    slots = flat_slots(
        sequences, run.vocabulary.columns(sequences.labels), index, run.model.timed, run.model.codebook
    )
    return slots, np.flatnonzero(slots.first)


def fresh_states(run: Trained, count: int) -> State:
    """The state of a user of whom nothing has been seen, `count` times."""
    if run not in _FRESH:
        _FRESH[run] = Batched(run, _fresh, 1, 1)(np.zeros(1))
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape[1:])), _FRESH[run])


def opening_states(run: Trained, histories: Histories, chosen: Index, draws: Draws) -> State:
    """The states, one for each draw, at time 0 of the chosen histories' sequences."""
    if run.model.personalised:
        return take(
            encode(run, histories.sequences, histories.references[chosen], chosen, draws)[0], (slice(None), 0)
        )
    if run.model.windowed:
        return take(fresh_states(run, len(chosen)), (slice(None), None))
    earliest, stream = np.unique(histories.earliest[chosen], return_inverse=True)
    states = histories.carried(earliest) if histories.carried else fresh_states(run, len(earliest))
    states, before = take(states, (slice(None), None)), histories.index[chosen] - earliest[stream]
    if not before.any():
        return take(states, stream)
    counts = np.zeros(len(earliest), int)
    np.maximum.at(counts, stream, before)
    slots, firsts = slots_of(run, histories.sequences, ranges(earliest, counts))
    firsts, heads = np.append(firsts, len(slots.gap)), np.cumsum(counts) - counts
    found = take(states, stream)
    for which, there, _ in _at_stops(
        run, states, slots, firsts[heads], stream, firsts[heads[stream] + before], None
    ):
        put(found, which, there)
    return found


def encode(
    run: Trained,
    sequences: Sequences,
    table: Int[np.ndarray, "rows width"],
    positions: Index,
    draws: Draws = MEAN,
    targets: Int[np.ndarray, "targets references"] | None = None,
) -> tuple[State, Float[np.ndarray, "rows targets latent"]]:
    """For each row of references, initial states by target and draw, and the posterior mean of z.

    By default a row has one target, which reads all of it. Several `targets` share one reading of the row,
    and each names its references as columns, counted from the end.
    """
    table, columns = examples.widened(table), run.vocabulary.columns(sequences.labels)
    targets = np.arange(-table.shape[1], 0)[None] if targets is None else targets
    sizes = examples.slot_counts(sequences, table).sum(1)
    waiting, order, parts = np.argsort(-sizes, kind="stable"), [], []
    while len(waiting):
        length = examples.round_up(sizes[waiting[0]], examples.FEWEST_REFERENCE_SLOTS)
        # A shape that is already compiled serves until it is sixteen times too large.
        count = np.count_nonzero(sizes[waiting] > length // 16) if length > 256 else len(waiting)
        most = max(1, ENCODED_SLOTS // length)
        rows = min(rows_for(len(table)), FEW_ROWS, most)
        read = Batched(
            run, _encode, rows, max(length // 4, len(targets)), count=draws.count, branch=draws.branch
        )
        for part in np.split(waiting[:count], np.arange(most, count, most)):
            slots = examples.in_rows(sequences, columns, table[part], length, False)
            every = np.broadcast_to(targets, (len(part), *targets.shape))
            parts.append(read(slots, examples.owners_of(table[part]), every, draws.seed, positions[part]))
            order.append(part)
        waiting = waiting[count:]
    return take(concatenate(parts), np.argsort(np.concatenate(order)))


def _at_stops(
    run: Trained,
    states: State,
    slots: Slots,
    begin: Index,
    lane: Index,
    stop: Index,
    measure: Likelihood | None,
) -> Iterator[tuple[Index, State, Float[np.ndarray, "stops draws"]]]:
    """Walk each lane past its stops in turn, so that no slot is read twice. Yields blocks of the stops."""
    order = np.lexsort((stop, lane))
    opening = run_starts(lane[order])
    distance = stop[order] - np.where(opening, begin[lane[order]], np.roll(stop[order], 1))
    walker, rank = Walker(run, len(begin), distance, measure), rank_in_run(opening)
    states = jax.tree.map(np.array, states)
    so_far = np.zeros(jax.tree.leaves(states)[0].shape[:2])
    ready, count, most = [], 0, states_held(run.model, 4 * so_far.shape[1])
    for step in np.split(np.argsort(rank, kind="stable"), np.cumsum(np.bincount(rank))[:-1]):
        which = order[step]
        there, scores = walker(take(states, lane[which]), slots, stop[which] - distance[step], stop[which])
        put(states, lane[which], there)
        so_far[lane[which]] += _sums(scores, distance[step], so_far.shape[1])
        ready.append((which, there, so_far[lane[which]]))
        count += len(which)
        if count >= most:
            yield concatenate(ready)
            ready, count = [], 0
    if count:
        yield concatenate(ready)


def _sums(scores: State, sizes: Index, draws: int) -> Float[np.ndarray, "lanes draws"]:
    """The log-likelihood of each lane's stretch, or zeros if it was not measured."""
    sums = np.zeros((len(sizes), draws))
    if scores is not None:
        sums[sizes > 0] = np.add.reduceat(scores.log_likelihood, (np.cumsum(sizes) - sizes)[sizes > 0])
    return sums


def _belief(
    run: Trained, states: State, weights: np.ndarray, slots: Slots, slot: Index, elapsed: np.ndarray
) -> Belief:
    """States that are in force during a slot, with its clock, which the host knows in float64."""
    if slots.clock is not None:
        states = run.model.decoder.at_instant(states, take(slots.clock, (slot, None)))
    return Belief(states, weights, elapsed / run.model.scales.unit)


def _fresh(model: Model, params: Params, _: Array) -> State:
    return model.bind(params).fresh_state()


def _summary(model: Model, params: Params, state: State) -> Float[Array, " latent"]:
    return model.bind(params).decoder.summary(state)


def _encode(
    model: Model,
    params: Params,
    slots: Slots,
    owners: Int[Array, " width"],
    targets: Int[Array, "targets references"],
    seed: Int[Array, ""],
    position: Int[Array, ""],
    *,
    count: int,
    branch: int | None,
) -> tuple[State, Float[Array, "targets latent"]]:
    network, chosen = model.bind(params), jnp.take(owners, targets, mode="fill", fill_value=-1)
    references = References(take(model.rescale(slots), (slice(None), None)), chosen, len(owners))
    key = key_of(seed, position) if branch is None else jax.random.split(key_of(seed, position))[branch]
    states = network.over_draws(lambda initial, _: initial, references, key, count)
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), states), network.posterior(references).mean
