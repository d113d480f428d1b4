"""`integrals`."""

from tpp_jax.cli.parsing import Parser
from tpp_jax.cli.runtime import start_jax
from tpp_jax.errors import InputError
from tpp_jax.io.files import local_path


def integrals(parser: Parser, arguments: list[str]) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="A folder that `train` wrote.")
    parser.add_argument("--process", help="In place of a run: hawkes, the default, or self_correcting.")
    parser.add_argument("--tolerance", type=float, default=0.01, help="RMS error, in nats a sequence.")
    parser.add_argument("--sequences", type=int, default=128, help="The most sequences to measure on.")
    parser.add_argument("--repeats", type=int, default=8, help="Draws of each random rule.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data.path", metavar="FILE", help="Where the run's training file has moved to.")
    parser.add_argument("--out", metavar="DIR", help="By default the run's folder, or else integrals/.")
    flags = parser.parse_args(arguments)
    out = local_path(flags.out or flags.run or "integrals")
    if not 0 < flags.tolerance < float("inf"):
        raise InputError(f"--tolerance is {flags.tolerance}: give a finite number above 0.")
    if flags.run and flags.process:
        raise InputError("Both a run and --process are given: choose one.")
    if flags.data.path and not flags.run:
        raise InputError("--data.path belongs to a run: give the run's folder too.")

    start_jax()
    from tpp_jax.cli.evaluation import data_of
    from tpp_jax.evaluation.integrals.comparison import compare
    from tpp_jax.runs.run import load

    run = load(flags.run) if flags.run else None
    data = data_of(run, {"path": flags.data.path} if flags.data.path else {}, "test") if run else None
    sizes = {name: flags[name] for name in ("sequences", "repeats", "seed")}
    comparison = compare(run or flags.process or "hawkes", data, progress=True, **sizes)

    print(comparison, end="\n\n")
    if comparison.uncertainty:
        print(f"Doubling the float64 nodes last moved a sequence by {comparison.uncertainty:.1g} at most.")
    if best := comparison.cheapest(flags.tolerance):
        print(f"The cheapest rule within {flags.tolerance:g} nats a sequence is {best}.")
    else:
        closest = comparison.rules[comparison.table.rms_error.idxmin()]
        print(f"No rule is within {flags.tolerance:g} nats a sequence. The closest is {closest}.")
    print("Wrote {} and {}".format(*comparison.save(out, flags.tolerance)))
