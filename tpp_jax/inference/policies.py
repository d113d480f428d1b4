"""How the past reaches a sequence: the state is carried into it, or is reset from an encoder's reading.

The decoder decides which policy applies, and `policy_of` is the only place in inference that asks.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from tpp_jax.events import hashing
from tpp_jax.events.batching.batches import Batcher
from tpp_jax.events.batching.examples import stream_examples, window_examples
from tpp_jax.events.dataset import EventData
from tpp_jax.events.segments import ranges, run_starts
from tpp_jax.events.slots import AnyArray, Batch, Example, Slots, map_slots
from tpp_jax.hardware.cores import lean_compilation
from tpp_jax.hardware.devices import Devices
from tpp_jax.inference import filtering
from tpp_jax.inference.batching import map_rows, put, states_held
from tpp_jax.inference.encoding import MEAN, Draws, encode
from tpp_jax.inference.filtering import ChunkShape, filter_to_stops, slots_of
from tpp_jax.inference.histories import Carried, Histories
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.models.references import References
from tpp_jax.process.base import State, take
from tpp_jax.process.filtering import filter_slots
from tpp_jax.process.likelihood import Measure

Index = Int[np.ndarray, " chosen"]

MEASURED_SLOTS = 2**16  # about this many slots of streams are measured at once


class MeasureJob(NamedTuple):
    """A measure of every gap of the sequences at the sorted `index`. `measure_gaps` explains the fields."""

    data: EventData
    index: Int[np.ndarray, " chosen"]  # type: ignore[assignment]
    measure: Measure
    draws: Draws
    share: float  # of the sequences to measure
    newest: int | None
    carried: Carried | None

    def sample(self, count: int) -> Int[np.ndarray, " sampled"]:
        """A seeded share of `range(count)`, in order."""
        shuffled = np.random.default_rng(self.draws.seed).permutation(count)
        return np.sort(shuffled[: max(1, int(self.share * count))])


class Measured(NamedTuple):
    """Whole sequences end to end, with the measure of each slot."""

    sequence: Int[np.ndarray, " slots"]  # positions in the data's sequences
    slots: Slots
    values: Any  # by slot and then by draw of z


@dataclass(frozen=True)
class Policy(ABC):
    run: Trained
    examples: ClassVar[Callable[..., Iterator[Example]]]  # lays out a split for the pure functions

    @abstractmethod
    def opening_states(self, histories: Histories, chosen: Index, draws: Draws) -> State:
        """The states at time 0 of the chosen histories' sequences, by history and draw of z."""

    @abstractmethod
    def measure(self, job: MeasureJob) -> Iterator[Measured]:
        """Measure the job's sequences, some at a time."""


def policy_of(run: Trained) -> Policy:
    return ResetAtWindows(run) if run.model.windowed else CarryState(run)


class ResetAtWindows(Policy):
    """Each sequence opens in a new state. An encoder, if there is one, makes it from the references."""

    examples = staticmethod(window_examples)

    def opening_states(self, histories: Histories, chosen: Index, draws: Draws) -> State:
        if not self.run.model.personalised:
            return take(fresh_states(self.run, len(chosen)), np.s_[:, None])
        numbers = chosen if histories.keys is None else histories.keys[chosen].astype(np.uint32)
        encoded = encode(self.run, histories.sequences, histories.references[chosen], numbers, draws)
        return take(encoded.states, np.s_[:, 0])

    def measure(self, job: MeasureJob) -> Iterator[Measured]:
        return _measure_in_packs(self.run, job)


class CarryState(Policy):
    """A user's sequences form one stream, so each opens in the state in which the one before it ended."""

    examples = staticmethod(stream_examples)

    def opening_states(self, histories: Histories, chosen: Index, draws: Draws) -> State:
        # Histories of one user share a stream, which is read only once.
        earliest, stream = np.unique(histories.earliest[chosen], return_inverse=True)
        initial = histories.carried(earliest) if histories.carried else fresh_states(self.run, len(earliest))
        initial = take(initial, np.s_[:, None])
        opening = take(initial, stream)
        sequences_before = histories.index[chosen] - earliest[stream]
        if not sequences_before.any():
            return opening

        to_read = np.zeros(len(earliest), int)
        np.maximum.at(to_read, stream, sequences_before)
        slots, first_slot = slots_of(self.run, histories.sequences, ranges(earliest, to_read))
        first_slot = np.append(first_slot, len(slots.gap))
        first_sequence = np.cumsum(to_read) - to_read
        begin = first_slot[first_sequence]
        stop = first_slot[first_sequence[stream] + sequences_before]
        for reached, states, _ in filter_to_stops(self.run, initial, slots, begin, stream, stop):
            put(opening, reached, states)
        return opening

    def measure(self, job: MeasureJob) -> Iterator[Measured]:
        # Each run of consecutive sequences of one stream is a row of the filter.
        data, index = job.data, job.index
        heads = np.flatnonzero(run_starts(data.earliest(index), index - np.arange(len(index))))
        sampled = job.sample(len(heads))
        first = index[heads][sampled]
        counts = np.diff(heads, append=len(index))[sampled]
        sizes = data.sequences.offsets[first + counts] - data.sequences.offsets[first] + counts

        no_references = np.zeros((len(first), 0), int)
        histories = Histories(data.sequences, first, no_references, data.earliest(first), job.carried)
        shape = ChunkShape.for_job(len(first), sizes)
        rows = np.arange(len(first))
        starts_part = run_starts(np.cumsum(sizes) // MEASURED_SLOTS, rows // states_held(self.run.model))
        for part in np.split(rows, np.flatnonzero(starts_part)[1:]):
            members = ranges(first[part], counts[part])
            slots, _ = slots_of(self.run, data.sequences, members)
            end = np.cumsum(sizes[part])
            states = self.opening_states(histories, part, MEAN)
            seed = job.draws.seed + int(part[0])
            _, values = filtering.filter(
                self.run, states, slots, end - sizes[part], end, job.measure, seed=seed, shape=shape
            )
            yield Measured(members[slots.sequence], slots, values)


def fresh_states(run: Trained, count: int) -> State:
    """The state of a user of whom nothing has been seen, repeated `count` times as a read-only view."""
    one = map_rows(run, _fresh_state, np.zeros(1), rows=1)
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape[1:])), one)


def _fresh_state(model: Model, params: Params, _: Array) -> State:
    return model.bind(params).fresh_state()


class _Pack(NamedTuple):
    batch: Batch
    number: Int[AnyArray, "..."]  # among all the packs
    identities: UInt32[AnyArray, "... sequences"] | None


def _measure_in_packs(run: Trained, job: MeasureJob) -> Iterator[Measured]:
    """Windows are measured in the packs that train a model, and not one by one through `filter`.

    In a pack, each window is encoded once for all that refer to it, and not up to `data.max_references`
    times. Runs of format 1 also draw z by a window's place in its pack, so their scores depend on the packs.
    """
    data, devices = job.data, Devices()
    batcher = Batcher(data, job.index, personalised=run.model.personalised, shards=devices.shards)
    columns = run.vocabulary.columns(data.sequences.labels)
    params = devices.replicate(run.params)
    measure_packs = _compiled(run.model, job.measure, job.draws)
    identities = _identities(data) if run.model.personalised and run.first_format > 1 else None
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
