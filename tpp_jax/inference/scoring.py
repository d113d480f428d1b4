"""A measure of every gap of some sequences of a data set: above all, the terms of the likelihood."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from tpp_jax.config import EvalConfig
from tpp_jax.events import hashing
from tpp_jax.events.batching.batches import Batcher
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.dataset import EventData
from tpp_jax.events.sequences import ranges
from tpp_jax.events.slots import Batch, Slots, map_slots
from tpp_jax.events.ties import run_starts
from tpp_jax.hardware.devices import Devices
from tpp_jax.inference.batching import states_held
from tpp_jax.inference.histories import Carried, Histories
from tpp_jax.inference.tracking import MEAN, Draws, opening_states, slots_of
from tpp_jax.inference.trained import Trained
from tpp_jax.inference.walking import Walker
from tpp_jax.models.decoders.base import References
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import State, take
from tpp_jax.process.gap_scores import GapScores
from tpp_jax.process.likelihood import Likelihood, Measure, Scores, along, named_integrator

Index = Int[np.ndarray, " chosen"]

STREAM_SLOTS = 2**16  # about this many are walked at once


class Measured(NamedTuple):
    """Whole sequences end to end."""

    sequence: Int[np.ndarray, " slots"]  # positions in the data's sequences
    slots: Slots
    values: Any  # what the measure gives, by slot and then by draw


def gap_scores(
    run: Trained, data: EventData, index: Index, config: EvalConfig, *, ranks: bool = False, **options: Any
) -> Iterator[GapScores]:
    """The likelihood of the sequences at the sorted `index`, with the options of `measure_gaps`."""
    decoder = run.model.decoder
    rule = named_integrator(decoder, config.integrator, config.points, config.warp, "gauss_legendre")
    draws = Draws(config.draws, config.seed)
    for sequence, slots, scores in measure_gaps(run, data, index, Likelihood(rule, ranks), draws, **options):
        yield _predictive(sequence, slots, scores, run.model.scales.unit)


def measure_gaps(
    run: Trained,
    data: EventData,
    index: Index,
    measure: Measure,
    draws: Draws = MEAN,
    *,
    most_slots: int | None = None,
    newest: int | None = None,
    carried: Carried | None = None,
) -> Iterator[Measured]:
    """Measure the sequences at the sorted `index`, some at a time. The order depends on the data alone.

    Args:
        most_slots: Take only a seeded sample of the sequences, with about this many slots.
        newest: An encoder reads no more than this many references.
        carried: The states in which streams begin.
    """
    share = 1.0 if most_slots is None else most_slots / (data.sequences.lengths(index) + 1).sum()
    if run.model.windowed:
        return _in_packs(run, data, index, measure, draws, share, newest)
    return _along_streams(run, data, index, measure, draws.seed, share, carried)


def _sample(count: int, share: float, seed: int) -> Index:
    return np.sort(np.random.default_rng(seed).permutation(count)[: max(1, int(share * count))])


def _along_streams(
    run: Trained,
    data: EventData,
    index: Index,
    measure: Measure,
    seed: int,
    share: float,
    carried: Carried | None,
) -> Iterator[Measured]:
    heads = np.flatnonzero(run_starts(data.earliest(index), index - np.arange(len(index))))
    first, counts = take((index[heads], np.diff(heads, append=len(index))), _sample(len(heads), share, seed))
    sizes = data.sequences.offsets[first + counts] - data.sequences.offsets[first] + counts
    histories = Histories(
        data.sequences, first, np.zeros((len(first), 0), int), data.earliest(first), carried
    )
    walker, streams = Walker(run, len(first), sizes, measure, seed=seed), np.arange(len(first))
    parts = run_starts(np.cumsum(sizes) // STREAM_SLOTS, streams // states_held(run.model))
    for chosen in np.split(streams, np.flatnonzero(parts)[1:]):
        members, ends = ranges(first[chosen], counts[chosen]), np.cumsum(sizes[chosen])
        slots, _ = slots_of(run, data.sequences, members)
        _, values = walker(opening_states(run, histories, chosen, MEAN), slots, ends - sizes[chosen], ends)
        yield Measured(members[slots.sequence], slots, values)


def _in_packs(
    run: Trained,
    data: EventData,
    index: Index,
    measure: Measure,
    draws: Draws,
    share: float,
    newest: int | None,
) -> Iterator[Measured]:
    """Windows go in the packs that train a model, where each is encoded once for all that refer to it."""
    devices, compiled = Devices(), _compiled(run.model, measure, draws)
    batcher = Batcher(data, index, personalised=run.model.personalised, shards=devices.shards)
    columns, params = run.vocabulary.columns(data.sequences.labels), devices.replicate(run.params)
    sampled = set(_sample(sum(1 for _ in batcher.plan()), share, draws.seed)) if share < 1 else None
    # A run of format 1 keeps its numbers, whose draws of z went by the place in the pack.
    identities = _identities(data) if run.model.personalised and run.format > 1 else None
    for number, step in enumerate(batcher.plan()):
        if sampled is not None and number not in sampled:
            continue
        batch, owners = batcher.write(step, columns)
        if newest is not None:
            batch.references[..., : max(batcher.width - newest, 0)] = -1
        packs = (
            batch,
            number * devices.shards + np.arange(devices.shards, dtype=np.int32),
            take(identities, owners),
        )
        results = compiled(params, devices.distribute(take(packs, devices.share)))

        slots = map_slots(lambda field: field.transpose(0, 2, 1), batch.slots)
        sequence = np.where(
            slots.sequence >= 0, owners[np.arange(len(owners))[:, None, None], slots.sequence], -1
        )
        by_slot = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64).swapaxes(1, 3), results)
        yield take(Measured(sequence, slots, by_slot), sequence >= 0)


def _identities(data: EventData) -> UInt32[np.ndarray, " sequences"]:
    """A number for each sequence that stays the same whatever else is in the file."""
    every = np.arange(len(data.user))
    number = (
        np.rint(data.origin / data.window) if data.kind == "log" else 1.0 * (every - data.earliest(every))
    )
    users = hashing.hash_texts(data.user_ids, 0, "draws")[data.user]
    return (2.0**32 * hashing.uniform(users, (number + 0.0).view(np.uint64))).astype(np.uint32)


@functools.cache
def _compiled(model: Model, measure: Measure, draws: Draws) -> Callable[..., Any]:
    @full_precision
    def on_pack(
        params: Params, pack: tuple[Batch, Int[Array, ""], UInt32[Array, " sequences"] | None]
    ) -> Any:
        (batch, number, identities), network = pack, model.bind(params)
        references = References(model.rescale(batch.slots), batch.references, len(batch.references))

        def given_z(initial: State, key: PRNGKeyArray) -> Any:
            key = key if identities is None else jax.random.fold_in(key, number)
            return along(network.decoder, initial, references.slots, key, measure)[1]

        key = jax.random.key(draws.seed)
        key = jax.random.fold_in(key, number) if identities is None else key
        return network.over_draws(given_z, references, key, draws.count, identities)

    return jax.jit(Devices().map_over_packs(on_pack))


def _predictive(sequence: Index, slots: Slots, scores: Scores, unit: float) -> GapScores:
    """Average over z, weighting each draw by the likelihood of the sequence so far."""
    own, total, integral = (np.transpose(term) for term in scores[:3])
    before = sum_before(own - integral, slots.first)
    began, survived, fired, marked = (
        np.logaddexp.reduce(before + term, 0) for term in (0, -integral, total - integral, own - integral)
    )
    shift = slots.scored * np.log(unit)
    gap, skip = slots.gap.astype(np.float64), slots.skip.astype(np.float64)
    terms = marked - fired, fired - survived - shift, began - survived, (own - integral).mean(0) - shift
    amount, rank = None if scores.log_amount is None else scores.log_amount[:, 0], scores.mark_rank
    if rank is not None:
        rank = np.einsum("ds,sdn->sn", np.exp(before + total - integral - fired), rank)
    return GapScores(sequence, slots.first, gap, skip, slots.scored, slots.mark, *terms, amount, rank)
