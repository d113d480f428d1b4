"""Loop trips, operations and peak memory of the programs that a GPU or TPU would get. It needs no device.

python benchmarks/lowered.py

Each program is traced with an accelerator's sizes. Operations are JAX's, before XLA fuses them into
kernels, and each counts once for every trip of its loops. Memory is that of the CPU's compiler.
"""

import argparse
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr
from measure import print_table, simulated, trainer_for

from tpp_jax.hardware import sizes
from tpp_jax.inference import prediction, sampling
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.encoding import Draws
from tpp_jax.process.base import take
from tpp_jax.process.lanes import Lanes, Queue, Randomness, Starts
from tpp_jax.process.sampling import sampler_named
from tpp_jax.training.gradient import unflatten

MODELS = {
    "Default": {},
    "MoE-NHP": {"decoder": "nhp", "encoder": "mixture"},
    "THP": {"decoder": "thp", "encoder": "none"},
}


class Counts(NamedTuple):
    trips: int = 0
    open_loops: int = 0  # whose trips depend on the data; each counts as one trip
    operations: int = 0


def count(program: Jaxpr) -> np.ndarray:
    total = np.array(Counts())
    for equation in program.eqns:
        inner = [count(part) for part in jaxprs_in_params(equation.params)]
        name, within = equation.primitive.name, sum(inner) if inner else np.array(Counts(operations=1))
        trips = equation.params["length"] if name == "scan" else 1
        total += within * [trips, 1, trips] + Counts(trips * (name in ("scan", "while")), name == "while")
    return total


def programs(model: dict, batch_size: int, marks: int) -> Iterator[tuple[str, Any]]:
    data = simulated(users=4 * batch_size, windows=9, length=16, marks=marks, dated=True)
    trainer = trainer_for(data, model, {"batch_size": batch_size, "shards": 1})
    stepper, batch, pack = trainer.stepper, next(trainer.batches(1)), next(trainer.validate.batches())

    def slots(batch: Any) -> str:
        return " × ".join(f"{size:,}" for size in batch.slots.gap.shape[1:])

    yield f"training step, {slots(batch)} slots", stepper.on_devices.trace(trainer.state, batch)
    yield f"scoring, {slots(pack)} slots", trainer.validate.program.trace(trainer.state.params, pack)

    params = unflatten(stepper.model, trainer.best)
    network = stepper.model.bind(params)
    draws = Draws(prediction.SEGMENT_DRAWS)
    rows = prediction.prediction_rows(stepper.model, 10**6, draws, None)
    by_draw = np.zeros((rows, draws.per_history(stepper.model)), np.int32)
    ones, zeros = np.ones(rows, np.float32), np.zeros(rows, np.int32)
    belief = Belief(take(take(network.fresh_state(), None), by_draw), np.float32(by_draw), ones)
    predict = functools.partial(prediction.predict_row, stepper.model, samples=None)
    traced = jax.jit(jax.vmap(predict, (None, 0, 0, 0, 0))).trace(params, belief, ones, zeros, zeros)
    yield f"predicting for {rows:,} users", traced

    width = sampling.lane_count(stepper.model, paths=10**6)
    whole = np.zeros(width, np.int32)
    starts = Starts(take(take(network.fresh_state(), None), whole), *np.ones((2, width), np.float32))
    options = {"method": sampler_named(network.decoder, "auto"), "buffer": 1, "final": (), "query": None}
    advance = functools.partial(
        sampling.sample_pool, stepper.model, rounds=sampling.EVENTS_PER_CALL, **options
    )
    keys = Randomness(np.zeros((width, 2), np.uint32))
    given = Lanes(whole, whole, starts, keys), Queue(whole, whole, keys, starts, True), 1
    yield f"sampling, an event on each of {width:,} lanes", jax.jit(advance).trace(params, *given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=4096)
    parser.add_argument("--marks", type=int, default=1000)
    parser.add_argument(
        "--memory", type=float, default=60, help="The gigabytes that the device lets JAX use."
    )
    arguments = parser.parse_args()

    def rows() -> Iterator[list[str]]:
        for name, model in MODELS.items():
            for work, traced in programs(model, arguments.batch_size, arguments.marks):
                for platform in ("cuda", "tpu"):
                    traced.lower(lowering_platforms=(platform,))
                live, _ = dce_jaxpr(traced.jaxpr.jaxpr, True)
                memory = traced.lower().compile().memory_analysis()
                held = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
                yield [f"{name}, {work}", *(f"{n:,}" for n in count(live)), f"{held / 1e9:.2f}"]

    with mock.patch.object(sizes, "CPU", sizes.Sizes.of_accelerator(int(arguments.memory * 2**30))):
        print_table(["Program", "Loop trips", "Open loops", "Operations", "Peak GB"], rows())


if __name__ == "__main__":
    main()
