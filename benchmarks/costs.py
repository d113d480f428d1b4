"""Where training's time and memory go.

python benchmarks/costs.py --data DATA
"""

import argparse
import math
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from measure import (
    in_new_process,
    load,
    median_seconds,
    peak_gigabytes,
    print_table,
    step_rate,
    trainer_for,
)

import tpp_jax
from tpp_jax.hardware.cores import map_on_cores, thread_count
from tpp_jax.training.loop import Trainer

NHP = {"decoder": "nhp", "encoder": "none"}
MIXTURE = NHP | {"encoder": "mixture"}
POINTS = 2


def matrix_rate() -> float:
    """Floating-point operations a second in large float32 products, on all cores."""
    product = jax.jit(jnp.matmul)
    matrix = jnp.ones((1024, 1024))
    calls = [(matrix, matrix)] * 8 * thread_count()
    return len(calls) * 2 * 1024**3 / median_seconds(lambda: list(map_on_cores(product, calls)), 5)


def floor(data_folder: Path | None) -> None:
    """An epoch of NHP, against its matrix products at the machine's best rate."""
    for data in (load("flights", min_events=3, entry="window"), load("taxi", data_folder)):
        # A slot needs the recurrent product, and the output layer at each point.
        _floor("NHP", trainer_for(data, NHP, {}), 64 * (7 * 64 + POINTS * len(data.vocabulary)))


def default_floor(data_folder: Path | None) -> None:
    """The same for the default model on the flights. A slot meets each of its layers' matrices once."""
    trainer = trainer_for(load("flights"), {}, {})
    kernels = [shape for name, shape in trainer.model.shapes.items() if name.endswith(".kernel")]
    _floor("Default", trainer, sum(map(math.prod, kernels)))


def _floor(name: str, trainer: Trainer, terms_per_slot: int) -> None:
    trainer.run_epoch()
    batches = list(trainer.batches(1))
    slots = sum(batch.slots.gap.size for batch in batches)
    events = sum(int(batch.slots.scored.sum()) for batch in batches)
    # The gradient adds twice the work of the forward pass, and each term of a product is two operations.
    operations = slots * 3 * 2 * terms_per_slot
    rate = matrix_rate()
    least = operations / rate
    epoch = median_seconds(trainer.run_epoch, 3)
    steps = events / step_rate(trainer, batches)
    stepper = trainer.stepper
    results = [
        stepper.on_core(*stepper.arguments_of_pack(trainer.state, batches[0], 0))
    ] * trainer.devices.shards

    def updates() -> jax.Array:
        for _ in batches:
            trainer.state = stepper.apply_packs(trainer.state, results)
        return trainer.state.step

    updating = median_seconds(updates, 3)
    parts = {
        f"Floor: {operations / 1e9:.0f} GFLOP at {rate / 1e9:.0f} GFLOP/s": least,
        "The rest of the gradient": steps - updating - least,
        "The optimiser and averaging": updating,
        "Packing": median_seconds(lambda: list(trainer.batches(1)), 3),
        "Validation": median_seconds(lambda: trainer.validate(trainer.state.average), 3),
        "The whole epoch": epoch,
    }
    rows = ([part, f"{taken:.3f}", f"{taken / least:.1f}"] for part, taken in parts.items())
    print_table([f"{name}, {events:,} events in {slots:,} slots", "Seconds", "Floors"], rows)


def personalisation(data_folder: Path | None) -> None:
    """The training step on flights with up to 8 references, against the same decoder with none."""
    data = load("flights", max_references=8, entry="window")

    def rate_and_fill(decoder: str, encoder: str) -> tuple[float, float]:
        trainer = trainer_for(data, {"decoder": decoder, "encoder": encoder}, {})
        batches = list(trainer.batches(1))
        filled = sum((batch.slots.sequence >= 0).sum() for batch in batches)
        return step_rate(trainer, batches[:300]), filled / sum(batch.slots.gap.size for batch in batches)

    rows = []
    for decoder, encoder in (("nhp", "mixture"), ("rmtpp", "mixture"), ("hazard", "pooled")):
        plain, _ = rate_and_fill(decoder, "none")
        personal, fill = rate_and_fill(decoder, encoder)
        rates = [f"{plain:,.0f}", f"{personal:,.0f}", f"{plain / personal:.2f}"]
        rows.append([decoder, encoder, *rates, f"{fill:.0%}"])
    print_table(["Decoder", "Encoder", "Plain, events/s", "Personalised", "Cost", "Slots filled"], rows)


def _peak(data_folder: Path | None, model: dict) -> str:
    data = load("collegemsg", data_folder)
    with tempfile.TemporaryDirectory() as folder:
        tpp_jax.evaluate(
            tpp_jax.fit(data, out=folder, model=model, train={"epochs": 2, "progress": False}), data
        )
    return f"{peak_gigabytes():.2f}"


def memory(data_folder: Path | None) -> None:
    """The peak of a process that compiles, trains on CollegeMsg for two epochs and scores the test split."""
    models = {"NHP": NHP, "MoE-NHP": MIXTURE}
    rows = ([name, in_new_process(_peak, data_folder, model)] for name, model in models.items())
    print_table(["CollegeMsg", "Peak GB"], rows)


def main() -> None:
    # Memory comes first, since a new process starts from its parent's peak.
    parts = {part.__name__: part for part in (memory, floor, default_floor, personalisation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder that holds collegemsg.txt and taxi/.")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
