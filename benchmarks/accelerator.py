"""Training speed against batch size on the default device, on the bundled flights and a simulated log.

python benchmarks/accelerator.py
"""

import argparse
import itertools
from collections.abc import Iterator

import jax
from measure import load, print_table, seconds, simulated, step_rate, trainer_for

MIXTURE_NHP = {"decoder": "nhp", "encoder": "mixture"}


def rows(batch_sizes: list[int], precisions: list[str], users: int) -> Iterator[list[object]]:
    flights, many_marks = load("flights"), simulated(users, windows=9, length=32, marks=1000)
    jobs = [
        ("MoE-NHP, 1,000 marks", many_marks, MIXTURE_NHP),
        ("State-space, 1,000 marks", many_marks, {"decoder": "ssm", "encoder": "none"}),
        ("Default, flights", flights, {}),
    ]
    for (name, data, model), size, precision in itertools.product(jobs, batch_sizes, precisions):
        trainer = trainer_for(data, model, {"batch_size": size, "precision": precision})
        trainer.run_epoch()
        events = data.sequences.lengths(data.indices("train")).sum()
        whole = events / seconds(trainer.run_epoch)
        steps = step_rate(trainer, list(itertools.islice(trainer.batches(1), 10)))
        yield [name, size, precision, f"{steps:,.0f}", f"{whole:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[64, 1024, 4096])
    parser.add_argument("--precisions", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--users", type=int, default=5000, help="Of the simulated log.")
    arguments = parser.parse_args()
    print(f"{jax.device_count()} × {jax.devices()[0].device_kind}, jax {jax.__version__}")
    header = ["Model", "Batch", "Precision", "Steps alone, events/s", "Whole epoch, events/s"]
    print_table(header, rows(arguments.batch_sizes, arguments.precisions, arguments.users))


if __name__ == "__main__":
    main()
