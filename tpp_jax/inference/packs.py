"""Measures a windowed model's sequences in the packs that train it, and not one by one through `filter`.

In a pack, each window is encoded once for all the windows that refer to it. One by one, it would be encoded
up to `data.max_references` times. Runs of format 1 also draw z by a window's place in its pack, so their
stored scores depend on this layout.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PRNGKeyArray, UInt32

from tpp_jax.events import hashing
from tpp_jax.events.batching.batches import Batcher
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import AnyArray, Batch, map_slots
from tpp_jax.hardware.cores import lean_compilation
from tpp_jax.hardware.devices import Devices
from tpp_jax.inference.encoding import Draws
from tpp_jax.inference.measures import Measured, MeasureJob
from tpp_jax.inference.trained import Trained
from tpp_jax.models.decoders.base import References
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import State, take
from tpp_jax.process.filtering import filter_slots
from tpp_jax.process.likelihood import Measure


class _Pack(NamedTuple):
    batch: Batch
    number: Int[AnyArray, "..."]  # among all the packs
    identities: UInt32[AnyArray, "... sequences"] | None


def measure_in_packs(run: Trained, job: MeasureJob) -> Iterator[Measured]:
    data, devices = job.data, Devices()
    batcher = Batcher(data, job.index, personalised=run.model.personalised, shards=devices.shards)
    columns = run.vocabulary.columns(data.sequences.labels)
    params = devices.replicate(run.params)
    measure_packs = _compiled(run.model, job.measure, job.draws)
    identities = _identities(data) if run.model.personalised and run.format > 1 else None
    sampled = set(job.sample(sum(1 for _ in batcher.plan()))) if job.share < 1 else None

    for number, step in enumerate(batcher.plan()):
        if sampled is not None and number not in sampled:
            continue
        batch, owners = batcher.write(step, columns)
        if job.newest is not None:
            batch.references[..., : max(batcher.width - job.newest, 0)] = -1
        numbers = number * devices.shards + np.arange(devices.shards, dtype=np.int32)
        packs = _Pack(batch, numbers, take(identities, owners))
        results = measure_packs(params, devices.distribute(take(packs, devices.share)))

        # The axes become pack, row, position and draw, so that a sequence's slots are consecutive.
        slots = map_slots(lambda field: field.transpose(0, 2, 1), batch.slots)
        values = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64).swapaxes(1, 3), results)
        pack = np.arange(len(owners))[:, None, None]
        sequence = np.where(slots.sequence >= 0, owners[pack, slots.sequence], -1)
        yield take(Measured(sequence, slots, values), sequence >= 0)


def _identities(data: EventData) -> UInt32[np.ndarray, " sequences"]:
    """A hash of each sequence's user and place in time, so that the rest of the file cannot change its z."""
    if data.kind == "log":
        number = np.rint(data.origin / data.window) + 0.0  # adding zero turns -0.0 into 0.0
    else:
        every = np.arange(len(data.user))
        number = (every - data.earliest(every)).astype(np.float64)
    users = hashing.hash_texts(data.user_ids, 0, "draws")[data.user]
    return (2.0**32 * hashing.uniform(users, number.view(np.uint64))).astype(np.uint32)


@functools.cache
def _compiled(model: Model, measure: Measure, draws: Draws) -> Callable[..., Any]:
    @full_precision
    def measure_pack(params: Params, pack: _Pack) -> Any:
        network, batch = model.bind(params), pack.batch
        references = References(model.rescale(batch.slots), batch.references, len(batch.references))
        by_identity = pack.identities is not None

        # Each pack needs its own key for a random measure. Draws of z use that key only without identities.
        def measure_draw(initial: State, key: PRNGKeyArray) -> Any:
            key = jax.random.fold_in(key, pack.number) if by_identity else key
            return filter_slots(network.decoder, initial, references.slots, key, measure).outputs

        key = jax.random.key(draws.seed)
        key = key if by_identity else jax.random.fold_in(key, pack.number)
        return network.over_draws(measure_draw, references, key, draws.count, pack.identities)

    return jax.jit(Devices().map_over_packs(measure_pack), compiler_options=lean_compilation(model.num_marks))
