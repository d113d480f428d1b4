"""The command `integrals`."""

import math

from tpp_jax.cli.evaluation import data_of
from tpp_jax.cli.parsing import Parser
from tpp_jax.cli.runtime import start_jax
from tpp_jax.errors import InputError
from tpp_jax.io.files import local_path


def integrals(parser: Parser, arguments: list[str]) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="A folder that `train` wrote.")
    parser.add_argument("--process", help="In place of a run: hawkes, the default, or self_correcting.")
    parser.add_argument(
        "--tolerance", type=float, default=0.01, help="The largest RMS error, in nats per sequence."
    )
    parser.add_argument("--sequences", type=int, default=128, help="The most sequences to measure on.")
    parser.add_argument("--repeats", type=int, default=8, help="How often to repeat each random rule.")
    parser.add_argument("--seed", type=int, default=0, help="Seeds the sequences and the random rules.")
    parser.add_argument("--data.path", metavar="FILE", help="Where the run's training file has moved to.")
    parser.add_argument(
        "--out", metavar="DIR", help="Where to write. By default the run's folder, or integrals/."
    )
    flags = parser.parse_args(arguments)
    out = local_path(flags.out or flags.run or "integrals")
    if not 0 < flags.tolerance < math.inf:
        raise InputError(f"--tolerance is {flags.tolerance}: give a finite number above 0.")
    if flags.run and flags.process:
        raise InputError("Both a run and --process are given: choose one.")
    if flags.data.path and not flags.run:
        raise InputError("--data.path belongs to a run: give the run's folder too.")

    start_jax()
    from tpp_jax.evaluation.integrals.comparison import compare
    from tpp_jax.runs.run import load

    options = {name: flags[name] for name in ("sequences", "repeats", "seed")}
    if flags.run:
        run = load(flags.run)
        moved = {"path": flags.data.path} if flags.data.path else {}
        comparison = compare(run, data_of(run, moved, "test"), progress=True, **options)
    else:
        comparison = compare(flags.process or "hawkes", progress=True, **options)

    print(comparison, end="\n\n")
    if comparison.uncertainty:
        print(f"The float64 reference moved by at most {comparison.uncertainty:.1g} when its nodes doubled.")
    if best := comparison.cheapest(flags.tolerance):
        print(f"The cheapest rule within {flags.tolerance:g} nats per sequence is {best}.")
    else:
        closest = comparison.rules[comparison.table.rms_error.idxmin()]
        print(f"No rule is within {flags.tolerance:g} nats per sequence. The closest is {closest}.")
    table, plot = comparison.save(out, flags.tolerance)
    print(f"Wrote {table} and {plot}")
