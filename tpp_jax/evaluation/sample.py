"""A seeded sample of a split's sequences, and what the model and the baselines know at any moment of them.

A moment is a member of the sample and a position: the number of its slots that have passed. The model is
advanced one event at a time for many members at once, so no history is read twice.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.data.batching.batches import Batcher
from tpp_jax.data.batching.pieces import flat_slots, sum_before
from tpp_jax.data.batching.references import references_of
from tpp_jax.data.slots import Slots
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.inference.baselines import Tally
from tpp_jax.inference.batching import Rows, concatenate
from tpp_jax.models.decoders.base import Decoder, References
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import State, take
from tpp_jax.process.integrators import ClosedForm, GaussLegendre
from tpp_jax.process.likelihood import integrate

Moments = Int[np.ndarray, " moments"]

MOST_EVENTS = 200_000
ENCODED_AT_ONCE = 128
POINTS = 8  # a gap, for the likelihoods that weigh draws of z and that identification compares


class Beliefs(NamedTuple):
    """The model at some of the moments asked for."""

    which: Int[np.ndarray, " some"]
    states: State  # for each draw of z
    log_likelihood: Float[np.ndarray, "some draws"]  # so far, up to a constant; zero without an encoder


class SequenceSample:
    """Sequences that have an event to score, in a random order, so that any first few are a sample too."""

    def __init__(self, held_out: HeldOut) -> None:
        self.held_out, sequences, index = held_out, held_out.data.sequences, held_out.index
        self.eligible = index[sequences.lengths(index) > sequences.given[index]]
        order = held_out.rng("panel").permutation(self.eligible)[: held_out.cap(4000, 2**21)]
        lengths = sequences.lengths(order)
        self.index = order[np.cumsum(lengths) - lengths < MOST_EVENTS * held_out.effort]
        self.lengths, self.given = sequences.lengths(self.index), sequences.given[self.index]
        self.units, self.references = held_out.units[self.index], references_of(held_out.data, self.index)
        self.slots = flat_slots(sequences, held_out.columns, self.index)
        self.first = np.flatnonzero(self.slots.first)  # each member's first slot
        self.opens = sum_before(self.slots.gap, self.slots.first)  # the time at which each gap opens
        self.ends = (self.opens + self.slots.gap)[self.first + self.lengths]
        self.rows = Rows(held_out.run)

    def __len__(self) -> int:
        return len(self.index)

    def now(self, member: Moments, position: Moments) -> Float[np.ndarray, " moments"]:
        """The time of each moment: that of the last event, or the later one at which scoring starts."""
        slot = self.first[member] + position
        return self.opens[slot] + self.slots.skip[slot]

    @functools.cached_property
    def recalled(self) -> Tally:
        """What each member's references hold."""
        held_out = self.held_out
        tally = Tally(np.zeros((len(self), held_out.run.model.num_marks)), np.zeros(len(self)))
        for column in self.references.T:
            if len(members := np.flatnonzero(column >= 0)):
                slots = flat_slots(held_out.data.sequences, held_out.columns, column[members])
                np.add.at(tally.counts, (members[slots.sequence], slots.mark), 1.0 * slots.event)
                np.add.at(tally.time, members[slots.sequence], slots.gap)
        return tally

    def tally(self, member: Moments, position: Moments) -> Tally:
        """What the references and the sequence so far hold."""
        slots, size = self.slots, len(self.slots.gap)
        keys = np.sort((slots.mark.astype(int) * size + np.arange(size))[slots.event])
        first = np.arange(self.held_out.run.model.num_marks) * size + self.first[member, None]
        own = np.searchsorted(keys, first + position[:, None]) - np.searchsorted(keys, first)
        return Tally(
            self.recalled.counts[member] + own, self.recalled.time[member] + self.now(member, position)
        )

    @functools.cached_property
    def encoded(self) -> tuple[State, Float[np.ndarray, "members latent"]]:
        """Each member's initial state for each draw of z, and the posterior mean of z."""
        held_out, model = self.held_out, self.held_out.run.model
        # With their references among them, a user's members share a pack and one encoding.
        index = np.union1d(self.index, np.intersect1d(self.references, held_out.index))
        batcher = Batcher(
            held_out.data, index if model.personalised else self.index, personalised=model.personalised
        )
        rng, by_sequence, encoded = held_out.rng("draws"), np.argsort(self.index), None
        for step in batcher.plan():
            batch, [owners] = batcher.write(step, held_out.columns)
            slots, references = take(batch, 0)
            wanted = np.flatnonzero(np.isin(owners, self.index))
            for start in range(0, len(wanted), ENCODED_AT_ONCE):
                part = wanted[start : start + ENCODED_AT_ONCE]
                chosen, static = (
                    references[np.resize(part, ENCODED_AT_ONCE)],
                    (held_out.config.draws, len(owners)),
                )
                found = _encode(model, *static, held_out.run.params, slots, chosen, rng.integers(2**31))
                if encoded is None:
                    encoded = jax.tree.map(
                        lambda leaf: np.empty((len(self), *leaf.shape[1:]), leaf.dtype), found
                    )
                members = by_sequence[np.searchsorted(self.index, owners[part], sorter=by_sequence)]
                _write(encoded, members, take(jax.device_get(found), slice(len(part))))
        assert encoded is not None
        return encoded

    def beliefs(self, member: Moments, position: Moments, lender: Moments | None = None) -> Iterator[Beliefs]:
        """The model at each moment, in whole blocks and in no set order. A `lender` lends its references."""
        waiting, count = [], 0
        for found in self._walk(member, position, member if lender is None else lender):
            waiting.append(found)
            count += len(found.which)
            if count >= 4 * self.rows.block:
                joined, ready = concatenate(waiting), count - count % self.rows.block
                yield take(joined, slice(ready))
                waiting, count = [take(joined, slice(ready, None))], count - ready
        if count:
            yield concatenate(waiting)

    def _walk(self, member: Moments, position: Moments, lender: Moments) -> Iterator[Beliefs]:
        pairs, lane = np.unique(member * len(self) + lender, return_inverse=True)
        depth = np.zeros(len(pairs), int)
        np.maximum.at(depth, lane, position)
        deepest_first, width = np.argsort(-depth, kind="stable"), 8 * self.rows.block
        rank = np.argsort(deepest_first)[lane]
        for start in range(0, len(pairs), width):
            lanes = deepest_first[start : start + width]
            members, lenders = np.divmod(pairs[lanes], len(self))
            states = take(self.encoded[0], lenders)
            so_far = np.zeros(jax.tree.leaves(states)[0].shape[:2])
            asked = np.flatnonzero(rank // width == start // width)
            asked = asked[np.argsort(position[asked], kind="stable")]
            steps = np.arange(1, depth[lanes[0]] + 1)
            for step, which in enumerate(np.split(asked, np.searchsorted(position[asked], steps))):
                if len(which):
                    yield Beliefs(which, take(states, rank[which] - start), so_far[rank[which] - start])
                if going := np.count_nonzero(depth[lanes] > step):
                    slots = take(self.slots, self.first[members[:going]] + step)
                    states, terms = self.rows(
                        _advance, take(states, slice(going)), slots, nodes=POINTS * so_far.shape[1]
                    )
                    so_far = so_far[:going] + terms


def _write(tree: State, rows: Int[np.ndarray, " rows"], values: State) -> None:
    for leaf, value in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[rows] = value


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
@full_precision
def _encode(
    model: Model,
    draws: int,
    total: int,
    params: Params,
    slots: Slots,
    chosen: Int[Array, "targets references"],
    seed: Int[Array, ""],
) -> tuple[State, Float[Array, "targets latent"]]:
    network, references = model.bind(params), References(model.rescale(slots), chosen, total)
    states = network.over_draws(lambda initial, _: initial, references, jax.random.key(seed), draws)
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), states), network.posterior(references).mean


def _advance(
    model: Model, decoder: Decoder, states: State, slot: Slots
) -> tuple[State, Float[Array, " draws"]]:
    """The states after a slot, and its log-likelihood under each."""
    slot, draws = model.rescale(slot), len(jax.tree.leaves(states)[0])

    after = jax.vmap(decoder.update, (0, None, None))(states, slot.gap, slot.mark)
    if not model.personalised:
        return after, jnp.zeros(draws)
    rule = ClosedForm() if decoder.has("integral") else GaussLegendre(POINTS)
    lower, upper = jnp.full(draws, slot.skip), jnp.full(draws, slot.gap)
    at_event = jax.vmap(decoder.log_intensity, (0, None, None))(states, slot.gap, slot.mark)
    integral = integrate(decoder, states, lower, upper, jax.random.key(0), integrator=rule)
    return after, jnp.where(slot.scored, at_event, 0) - integral
