"""Time and memory of a training step against the events of a user, the marks and the batch size.

python benchmarks/scaling.py [length] [marks] [batch]
"""

import argparse
import itertools

from measure import in_new_process, peak_gigabytes, print_table, simulated, step_rate, trainer_for

BASE = {"length": 16, "marks": 1000, "batch": 64}
SWEEPS = {"length": [16, 256, 4096], "marks": [1000, 20_000, 1_000_000], "batch": [64, 256, 1024]}
LABELS = {"length": "Events of a user", "marks": "Marks", "batch": "train.batch_size"}
FEWEST_EVENTS = 700_000  # a smaller log would get smaller steps
TIMED_EVENTS = 2**16


def measure(length: int, marks: int, batch: int) -> tuple[float, float]:
    """Microseconds an event for the default model, and the peak gigabytes of the whole process."""
    data = simulated(max(FEWEST_EVENTS, 4 * marks) // length, 1, length, marks)
    trainer = trainer_for(data, {}, {"batch_size": batch})
    batches = list(itertools.islice(trainer.batches(1), TIMED_EVENTS // trainer.batcher.slots_per_step))
    return 1e6 / step_rate(trainer, batches), peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="*", default=list(SWEEPS))
    sweeps = parser.parse_args().sweeps
    points = dict.fromkeys(
        tuple((BASE | {swept: value}).values()) for swept in sweeps for value in SWEEPS[swept]
    )

    def row(point: tuple[int, ...]) -> list[str]:
        cost, memory = in_new_process(measure, *point)
        return [*map("{:,}".format, point), f"{cost:.1f}", f"{memory:.2f}"]

    print_table([*LABELS.values(), "µs an event", "Peak GB"], map(row, points))


if __name__ == "__main__":
    main()
