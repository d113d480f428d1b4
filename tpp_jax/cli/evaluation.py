"""The command `eval`, and the held-out figures that `train` ends with.

Modules that import JAX are imported late, so that `--help` and a mistake in a flag do not wait for it.
"""

import sys
from dataclasses import replace
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tpp_jax.cli.parsing import FLIGHTS, Parser, settings_in
from tpp_jax.cli.runtime import start_jax
from tpp_jax.config import SETTINGS
from tpp_jax.errors import InputError
from tpp_jax.evaluation.names import PLAIN, TASKS, chosen_tasks
from tpp_jax.events.config import DataConfig
from tpp_jax.events.dataset import EventData
from tpp_jax.io.files import local_path
from tpp_jax.io.loading import prepare

if TYPE_CHECKING:
    from tpp_jax.evaluation.held_out import HeldOut
    from tpp_jax.inference.trained import Trained

# The settings under `data` that `eval` takes as flags, with their help.
PATHS = {
    "path": "Where the training file has moved to.",
    "validation_path": "Where the validation file has moved to.",
    "test_path": "Where the test file has moved to, or a new file to test on.",
    "users_path": "Where the users' table has moved to.",
    "calendar_path": "Where the calendar has moved to.",
}


def evaluate(parser: Parser, arguments: list[str]) -> None:
    flags = _parse(parser, arguments)
    tasks = chosen_tasks(flags.tasks)
    out = local_path(flags.out or "comparison")
    if not flags.effort > 0:
        raise InputError(f"--effort is {flags.effort}: give a number above 0, or inf.")

    start_jax()
    from tpp_jax.evaluation import stored
    from tpp_jax.evaluation.estimates import paired_gain
    from tpp_jax.evaluation.tasks.likelihood import likelihood_sums
    from tpp_jax.hardware.devices import is_first_host

    evaluations = _open_all(flags)
    data = next(iter(evaluations.values())).data
    comparing = len(evaluations) > 1
    evaluated: dict[str, tuple[dict[str, Any], Trained]] = {}
    sums = []
    for name in list(evaluations):
        held_out = evaluations.pop(name)  # so that what its tasks share is freed before the next run's
        metrics = stored.bring_up_to_date(held_out, tasks, reuse=comparing, progress=True)
        if comparing:
            sums.append(held_out.once(likelihood_sums))
        if len(sums) > 1:
            gain, error = paired_gain(sums[-1], sums[0])
            metrics["likelihood"] |= {
                "gain_over_first": gain,
                "gain_over_first_se": float(np.nan_to_num(error)),
            }
        evaluated[name] = metrics, held_out.run

    wants_page = flags.out or (comparing and tasks != PLAIN)
    if wants_page and is_first_host():
        from tpp_jax.evaluation.report.page import write_comparison

        print(f"Wrote {write_comparison(out, evaluated, data)}", file=sys.stderr)
    _print_tables({name: metrics for name, (metrics, _) in evaluated.items()}, data, tasks)
    if "backtest" in tasks and not comparing and is_first_host():
        from tpp_jax.evaluation.report.answer import findings

        print("", *findings(metrics, "The model"), sep="\n")


def report_on(run: "Trained", data: EventData) -> None:
    """Print a run's held-out figures and the verdict. Write metrics.json unless a valid one is there."""
    from tpp_jax.evaluation.held_out import HeldOut
    from tpp_jax.evaluation.stored import bring_up_to_date
    from tpp_jax.evaluation.verdict import verdict
    from tpp_jax.hardware.devices import is_first_host

    held_out = HeldOut(run, data, _default_split(run.config.data), run.config.eval)
    metrics = bring_up_to_date(held_out, PLAIN, reuse=True)
    _print_tables({"model": metrics}, held_out.data, PLAIN)
    sentences = verdict(held_out, metrics)  # every host takes part, because the backtest runs the model
    if is_first_host():
        print("", *sentences, sep="\n")


def _parse(parser: Parser, arguments: list[str]) -> Any:
    def number(text: str) -> float:
        return float(text)  # jsonargparse's own `float` refuses "inf"

    parser.add_argument("runs", nargs="+", metavar="RUN", help="Folders that `train` wrote.")
    parser.add_argument(
        "--tasks",
        default=",".join(PLAIN),
        help=f"all, or some of these, joined by commas: {', '.join(TASKS)}.",
    )
    parser.add_argument(
        "--split",
        choices=["test", "validation", "train"],
        help="The split to score. By default test, if there is one.",
    )
    parser.add_argument(
        "--effort", type=number, default=1.0, help="Multiplies the size of each sample that a task takes."
    )
    parser.add_argument("--out", metavar="DIR", help="The folder for a comparison. By default comparison/.")
    for key, description in PATHS.items():
        parser.add_argument(f"--data.{key}", metavar="FILE", help=description)
    eval_keys = [key for key in SETTINGS if key.startswith("eval.")]
    parser.add_settings(eval_keys, "eval, by default as in the run", show_defaults=False)
    return parser.parse_args(arguments)


def _open_all(flags: Any) -> dict[str, "HeldOut"]:
    """Open every run and its data before any work starts, so that a mistake shows at once."""
    from tpp_jax.evaluation.held_out import HeldOut
    from tpp_jax.runs.run import load

    folders = [Path(folder) for folder in flags.runs]
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("A run is named twice: give each folder once.")
    names = [folder.resolve().name for folder in folders]
    paths = {key: flags.data[key] for key in PATHS if flags.data[key] is not None}
    overrides = {key: value for key, value in settings_in(flags).items() if key.startswith("eval.")}
    runs: list[Trained] = [load(folder) for folder in folders]
    entries_differ = len({run.config.data.entry for run in runs}) > 1
    if entries_differ:
        note = "These runs differ in data.entry, so all are scored from each user's first event."
        print(note, file=sys.stderr)

    evaluations: dict[str, HeldOut] = {}
    for folder, name, run in zip(folders, names, runs, strict=True):
        if entries_differ and run.config.data.entry != "first_event":
            # Without its folder, the run does not store figures under a rule that is not its own.
            run = replace(run, folder=None, config=run.config.with_settings({"data.entry": "first_event"}))
        split = flags.split or _default_split(replace(run.config.data, **paths))
        data = data_of(replace(run, folder=folder), paths, split)
        held_out = HeldOut(run, data, split, run.config.with_settings(overrides).eval, flags.effort)
        if evaluations and not held_out.compares_with(next(iter(evaluations.values()))):
            raise InputError(
                f"{folder} and {folders[0]} differ in their data, split or marks, so their figures do not "
                "compare: evaluate each on its own."
            )
        evaluations[name if names.count(name) == 1 else str(folder)] = held_out
    return evaluations


def _default_split(config: DataConfig) -> str:
    return "test" if config.test_share or config.test_path else "validation"


def data_of(run: "Trained", paths: dict[str, Any], split: str) -> EventData:
    """A run's training data. `paths` says where files have moved to, or names a new test file."""
    config = replace(run.config.data, **paths)
    if config.path is None:
        raise InputError(
            f"{run.folder} was trained on a data frame: give a file of it as --data.path, or call "
            "tpp_jax.evaluate(run, data)."
        )
    # The bundled flights move with the package.
    if "path" not in paths and Path(config.path).parts[-3:] == FLIGHTS.parts[-3:]:
        config = replace(config, path=str(FLIGHTS))
    for key in PATHS:
        if key not in paths and _is_gone(getattr(config, key)):
            raise InputError(f"{getattr(config, key)} is no longer there: give its place as --data.{key}.")

    data = prepare(config)
    if data.fingerprint == run.fingerprint:
        return data
    if "test_path" in paths and split == "test" and _differs_only_in_test_file(run, config, data):
        return data
    message = (
        f"{run.folder} was trained on other data than is now in {', '.join(data.report.files[:3])}. Give the "
        "original as --data.path. To score new events, give them as --data.test_path, with --split test."
    )
    if run.first_format == 1:
        message += (
            " This run began under format 1, whose rules read the times of some files differently. If this "
            "is the original, train a new run on it with --train.init_from."
        )
    raise InputError(message)


def _differs_only_in_test_file(run: "Trained", config: DataConfig, data: EventData) -> bool:
    original = replace(config, test_path=run.config.data.test_path)
    if original == config or _is_gone(original.test_path):
        # The fingerprint cannot be rebuilt without the old test file, so compare the training marks.
        return set(data.vocabulary.labels) == set(run.marks)
    return prepare(original).fingerprint == run.fingerprint


def _is_gone(path: str | None) -> bool:
    return path is not None and not Path(path).exists() and not glob(path, recursive=True)


def _print_tables(results: dict[str, dict[str, Any]], data: EventData, tasks: tuple[str, ...]) -> None:
    from tpp_jax.evaluation.report.summary import tables_of
    from tpp_jax.hardware.devices import is_first_host

    if is_first_host():
        tables = tables_of(results, data.clock.unit)
        print("\n\n".join(table.as_text() for task in tasks for table in tables.get(task, ())))
