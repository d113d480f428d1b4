"""A model's likelihood terms on packed batches."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from tpp_jax.config import EvalConfig
from tpp_jax.data.batches import Batcher
from tpp_jax.data.events import EventData
from tpp_jax.data.pieces import sum_before
from tpp_jax.devices import Devices
from tpp_jax.evaluation.terms import Terms
from tpp_jax.models.decoder import References
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import State
from tpp_jax.process.likelihood import Scores, named_integrator, score
from tpp_jax.slots import Batch, Slots
from tpp_jax.trained import Trained


@functools.cache
def _scorer(model: Model, config: EvalConfig) -> Callable[..., Scores]:
    @full_precision
    def on_pack(params: Params, pack: tuple[Batch, Int[Array, ""]]) -> Scores:
        batch, number = pack
        network, slots = model.bind(params), model.rescale(batch.slots)
        rule = named_integrator(
            network.decoder, config.integrator, config.points, config.warp, "gauss_legendre"
        )

        def scores(initial: State, key: PRNGKeyArray) -> Scores:
            return score(network.decoder, initial, slots, key, rule)[1]

        references = References(slots, batch.references, len(batch.references))
        return network.over_draws(
            scores, references, jax.random.fold_in(jax.random.key(config.seed), number), config.draws
        )

    return jax.jit(Devices().map_over_packs(on_pack))


def model_terms(
    run: Trained, data: EventData, index: Int[np.ndarray, " chosen"], config: EvalConfig
) -> Iterator[Terms]:
    """The terms of the sequences at the sorted `index`, a step at a time and in no set order."""
    devices, scorer = Devices(), _scorer(run.model, config)
    batcher = Batcher(data, index, personalised=run.model.personalised, shards=devices.shards)
    columns, params = run.vocabulary.columns(data.sequences.labels), devices.replicate(run.params)
    for number, step in enumerate(batcher.plan()):
        batch, owners = batcher.write(step, columns)
        packs = batch, number * devices.shards + np.arange(devices.shards, dtype=np.int32)
        scores = scorer(params, devices.distribute(jax.tree.map(lambda leaf: leaf[devices.share], packs)))

        slots = Slots(*(field.transpose(0, 2, 1) for field in batch.slots))
        sequence = np.where(
            slots.sequence >= 0, owners[np.arange(len(owners))[:, None, None], slots.sequence], -1
        )
        kept = sequence >= 0
        by_draw = (np.asarray(term, np.float64).transpose(1, 0, 3, 2)[:, kept] for term in scores)
        yield _predictive(
            sequence[kept], Slots(*(field[kept] for field in slots)), *by_draw, run.model.scales.unit
        )


def _predictive(
    sequence: np.ndarray, slots: Slots, own: np.ndarray, total: np.ndarray, integral: np.ndarray, unit: float
) -> Terms:
    """Average over z, weighting each draw by the likelihood of the sequence so far."""
    before = sum_before(own - integral, slots.first)
    began, survived, fired, marked = (
        np.logaddexp.reduce(before + term, 0) for term in (0, -integral, total - integral, own - integral)
    )
    shift = slots.scored * np.log(unit)
    gap, skip = slots.gap.astype(np.float64), slots.skip.astype(np.float64)
    terms = marked - fired, fired - survived - shift, began - survived, (own - integral).mean(0) - shift
    return Terms(sequence, slots.first, gap, skip, slots.scored, slots.mark, *terms)
