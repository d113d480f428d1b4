"""A model's likelihood terms on packed batches."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.config import EvalConfig
from tpp_jax.data.batching.batches import Batcher
from tpp_jax.data.batching.pieces import sum_before
from tpp_jax.data.events import EventData
from tpp_jax.data.slots import Batch, Slots
from tpp_jax.hardware.devices import Devices
from tpp_jax.inference.gap_scores import FRACTIONS, Accrued, GapScores
from tpp_jax.inference.trained import Trained
from tpp_jax.models.decoders.base import References
from tpp_jax.models.model import Model, Network, Params, full_precision
from tpp_jax.process.base import State, take
from tpp_jax.process.blocks import scan_in_chunks
from tpp_jax.process.integrators import ClosedForm, GaussLegendre
from tpp_jax.process.likelihood import Scores, integrate, named_integrator, score

Index = Int[np.ndarray, " chosen"]


def _scores(network: Network, references: References, key: PRNGKeyArray, config: EvalConfig) -> Scores:
    rule = named_integrator(network.decoder, config.integrator, config.points, config.warp, "gauss_legendre")

    def scores(initial: State, key: PRNGKeyArray) -> Scores:
        return score(network.decoder, initial, references.slots, key, rule)[1]

    return network.over_draws(scores, references, key, config.draws)


def _partial_integrals(
    network: Network, references: References, key: PRNGKeyArray, config: EvalConfig
) -> tuple[Float[Array, "parts length rows"]]:
    """Each gap's integral between neighbouring `FRACTIONS` of it, with z at its posterior mean."""
    decoder, slots = network.decoder, references.slots
    initial = network.initial_states(network.posterior(references).mean, references)
    rule = ClosedForm() if decoder.has("integral") else GaussLegendre(2)

    def on_chunk(rows: State, chunk: Slots) -> tuple[State, Float[Array, "length rows parts"]]:
        rows, states = decoder.scan(rows, initial, chunk)
        states, flat = jax.tree.map(
            lambda leaf: leaf.reshape(chunk.gap.size, *leaf.shape[2:]), (states, chunk)
        )

        def between(fractions: Float[Array, " 2"]) -> Float[Array, "length rows"]:
            lower, upper = flat.skip + fractions[:, None] * (flat.gap - flat.skip)
            return integrate(decoder, states, lower, upper, key, integrator=rule).reshape(chunk.gap.shape)

        return rows, jnp.moveaxis(jax.lax.map(between, jnp.stack([FRACTIONS[:-1], FRACTIONS[1:]], 1)), 0, -1)

    return (jnp.moveaxis(scan_in_chunks(on_chunk, take(initial, slots.sequence[0]), slots)[1], -1, 0),)


@functools.cache
def _compiled(function: Callable[..., Any], model: Model, config: EvalConfig) -> Callable[..., Any]:
    @full_precision
    def on_pack(params: Params, pack: tuple[Batch, Int[Array, ""]]) -> Any:
        batch, number = pack
        references = References(model.rescale(batch.slots), batch.references, len(batch.references))
        key = jax.random.fold_in(jax.random.key(config.seed), number)
        return function(model.bind(params), references, key, config)

    return jax.jit(Devices().map_over_packs(on_pack))


def _on_steps(
    function: Callable[..., Any],
    run: Trained,
    data: EventData,
    index: Index,
    config: EvalConfig,
    most_slots: int | None = None,
    newest: int | None = None,
) -> Iterator[tuple[np.ndarray, Slots, list[np.ndarray]]]:
    """For each step, the sequence that owns each of its scored slots, those slots, and their results."""
    devices, compiled = Devices(), _compiled(function, run.model, config)
    batcher = Batcher(data, index, personalised=run.model.personalised, shards=devices.shards)
    columns, params = run.vocabulary.columns(data.sequences.labels), devices.replicate(run.params)
    sampled = None
    if most_slots is not None:
        steps = sum(1 for _ in batcher.plan())
        share = most_slots / (data.sequences.lengths(index) + 1).sum()
        sampled = set(np.random.default_rng(config.seed).permutation(steps)[: max(1, int(share * steps))])
    for number, step in enumerate(batcher.plan()):
        if sampled is not None and number not in sampled:
            continue
        batch, owners = batcher.write(step, columns)
        if newest is not None:
            batch.references[..., : max(batcher.width - newest, 0)] = -1
        packs = batch, number * devices.shards + np.arange(devices.shards, dtype=np.int32)
        results = compiled(params, devices.distribute(jax.tree.map(lambda leaf: leaf[devices.share], packs)))

        slots = Slots(*(field.transpose(0, 2, 1) for field in batch.slots))
        pack = np.arange(len(owners))[:, None, None]
        sequence = np.where(slots.sequence >= 0, owners[pack, slots.sequence], -1)
        kept = sequence >= 0
        by_slot = [np.asarray(result, np.float64).transpose(1, 0, 3, 2)[:, kept] for result in results]
        yield sequence[kept], Slots(*(field[kept] for field in slots)), by_slot


def model_terms(
    run: Trained,
    data: EventData,
    index: Index,
    config: EvalConfig,
    most_slots: int | None = None,
    newest: int | None = None,
) -> Iterator[GapScores]:
    """The terms of the sequences at the sorted `index`, a step at a time and in no set order.

    With `most_slots`, only those of a seeded sample of the steps, with about that many slots. With
    `newest`, each sequence reads no more than that many references.
    """
    steps = _on_steps(_scores, run, data, index, config, most_slots, newest)
    for sequence, slots, (own, total, integral) in steps:
        yield _predictive(sequence, slots, own, total, integral, run.model.scales.unit)


def model_accrued(run: Trained, data: EventData, index: Index) -> Iterator[Accrued]:
    """How the integrals of `model_terms` build up within their gaps, step for step."""
    for _, _, [parts] in _on_steps(_partial_integrals, run, data, index, EvalConfig()):
        running = np.cumsum(parts.T.clip(min=1e-300), 1)
        yield np.pad(running / running[:, -1:], [(0, 0), (1, 0)])


def _predictive(
    sequence: np.ndarray, slots: Slots, own: np.ndarray, total: np.ndarray, integral: np.ndarray, unit: float
) -> GapScores:
    """Average over z, weighting each draw by the likelihood of the sequence so far."""
    before = sum_before(own - integral, slots.first)
    began, survived, fired, marked = (
        np.logaddexp.reduce(before + term, 0) for term in (0, -integral, total - integral, own - integral)
    )
    shift = slots.scored * np.log(unit)
    gap, skip = slots.gap.astype(np.float64), slots.skip.astype(np.float64)
    terms = marked - fired, fired - survived - shift, began - survived, (own - integral).mean(0) - shift
    return GapScores(sequence, slots.first, gap, skip, slots.scored, slots.mark, *terms)
