"""Time and memory of a training step against sequence length, marks and batch size, on simulated logs.

python benchmarks/scaling.py --plot docs/images/scaling.png
"""

import argparse
import itertools
from pathlib import Path

from matplotlib.figure import Figure
from measure import in_new_process, peak_gigabytes, print_table, simulated, step_rate, trainer_for

BASE = {"length": 16, "marks": 100, "batch": 64}
SWEEPS = {"length": [16, 256, 4096], "marks": [15, 100, 5000, 50_000], "batch": [16, 64, 1024]}
LABELS = {"length": "Events in a sequence", "marks": "Marks", "batch": "Sequences in a step"}
MODELS = {"NHP": {"decoder": "nhp", "encoder": "none"}, "stream": {}}


def measure(model: dict, length: int, marks: int, batch: int) -> tuple[float, float]:
    """Microseconds an event, and the peak gigabytes of the whole process."""
    sequences = max(4 * batch, 4 * marks // length, 1_000_000 // length**2)
    data = simulated(sequences // 4, 4, length, marks)
    trainer = trainer_for(data, model, {"batch_size": batch})
    steps = max(1, 2**21 // (length * batch * max(marks, 64)))
    batches = list(itertools.islice(trainer.batches(1), steps))
    return 1e6 / step_rate(trainer, batches), peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("scaling.png"))
    plot = parser.parse_args().plot
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    panels, found = figure.subplots(2, 3, sharex="col", sharey="row"), {}
    for (swept, values), (time_axes, memory_axes) in zip(SWEEPS.items(), panels.T, strict=True):
        for name, model in MODELS.items():
            points = [(name, *(BASE | {swept: value}).values()) for value in values]
            found |= {
                point: in_new_process(measure, model, *point[1:]) for point in points if point not in found
            }
            time_axes.loglog(values, [found[point][0] for point in points], "o-", label=name)
            memory_axes.semilogx(values, [found[point][1] for point in points], "o-")
        memory_axes.set_xlabel(LABELS[swept])
    panels[0, 0].set_ylabel("Microseconds an event")
    panels[1, 0].set(ylabel="Peak memory, GB", ylim=(0, 1.1 * max(memory for _, memory in found.values())))
    panels[0, 0].legend()
    figure.savefig(plot, dpi=110)
    rows = ([*point, f"{cost:.1f}", f"{memory:.2f}"] for point, (cost, memory) in found.items())
    print_table(["Model", *LABELS.values(), "µs an event", "Peak GB"], rows)


if __name__ == "__main__":
    main()
