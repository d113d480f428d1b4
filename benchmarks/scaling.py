"""Time and memory of a training step against the events of a user, the marks and the batch size.

python benchmarks/scaling.py --plot docs/images/scaling.png
"""

import argparse
import itertools
from pathlib import Path

from matplotlib.figure import Figure
from measure import in_new_process, peak_gigabytes, print_table, simulated, step_rate, trainer_for

BASE = {"length": 16, "marks": 1000, "batch": 64}
SWEEPS = {"length": [16, 256, 4096], "marks": [100, 1000, 5000, 50_000, 1_000_000], "batch": [64, 256, 1024]}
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
    parser.add_argument("--plot", type=Path, default=Path("scaling.png"))
    plot = parser.parse_args().plot
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    panels = figure.subplots(2, 3, sharex="col", sharey="row")
    found = {}
    for (swept, values), (time_axes, memory_axes) in zip(SWEEPS.items(), panels.T, strict=True):
        points = [tuple((BASE | {swept: value}).values()) for value in values]
        found |= {point: in_new_process(measure, *point) for point in points if point not in found}
        costs, memories = zip(*(found[point] for point in points), strict=True)
        time_axes.semilogx(values, costs, "o-")
        memory_axes.semilogx(values, memories, "o-")
        memory_axes.set_xlabel(LABELS[swept])
    for axes, label in zip(panels[:, 0], ("Microseconds an event", "Peak memory, GB"), strict=True):
        axes.set(ylabel=label, ylim=0)
    figure.savefig(plot, dpi=110)
    rows = (
        [*map("{:,}".format, point), f"{cost:.1f}", f"{memory:.2f}"]
        for point, (cost, memory) in found.items()
    )
    print_table([*LABELS.values(), "µs an event", "Peak GB"], rows)


if __name__ == "__main__":
    main()
