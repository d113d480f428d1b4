"""`eval`, and the held-out figures that `train` ends with."""

import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpp_jax.cli.parsing import FLIGHTS, Parser
from tpp_jax.cli.runtime import start_jax
from tpp_jax.config import EvalConfig
from tpp_jax.errors import InputError
from tpp_jax.evaluation.names import PLAIN, TASKS, chosen_tasks
from tpp_jax.events.config import DataConfig
from tpp_jax.events.dataset import EventData
from tpp_jax.io.files import local_path
from tpp_jax.io.loading import prepare

if TYPE_CHECKING:
    from tpp_jax.evaluation.held_out import HeldOut
    from tpp_jax.inference.trained import Trained
else:
    HeldOut = Trained = Any  # They import JAX, which `--help` should not wait for.

PATHS = {
    "path": "Where the training file has moved to.",
    "validation_path": "Where the validation file has moved to.",
    "test_path": "Where the test file has moved to, or a new file to test on.",
    "users_path": "Where the users' table has moved to.",
    "calendar_path": "Where the calendar has moved to.",
}


def report_on(run: Trained, data: EventData) -> None:
    """Print a run's held-out figures, and write metrics.json unless a valid one is there."""
    from tpp_jax.evaluation.held_out import HeldOut
    from tpp_jax.evaluation.stored import bring_up_to_date

    held_out = HeldOut(run, data, _held_out_split(run.config.data), run.config.eval)
    _show({"model": bring_up_to_date(held_out, PLAIN, reuse=True)}, held_out, PLAIN)


def _held_out_split(config: DataConfig) -> str:
    return "test" if config.test_share or config.test_path else "validation"


def evaluate(parser: Parser, arguments: list[str]) -> None:
    flags = _parse(parser, arguments)
    tasks, out = chosen_tasks(flags.tasks), local_path(flags.out or "comparison")
    if not flags.effort > 0:
        raise InputError(f"--effort is {flags.effort}: give a number above 0, or inf.")

    start_jax()
    from tpp_jax.evaluation import stored
    from tpp_jax.hardware.devices import is_first_host

    evaluations, results = _evaluations(flags), {}
    first, several = next(iter(evaluations.values())), len(evaluations) > 1
    for name in list(evaluations):
        held_out = evaluations.pop(name)  # frees the states that each run's tasks share
        results[name] = stored.bring_up_to_date(held_out, tasks, reuse=several, progress=True), held_out.run
    if (flags.out or (several and tasks != PLAIN)) and is_first_host():
        from tpp_jax.evaluation.report.page import write_comparison

        page = write_comparison(out, results, first.data)
        print(f"Wrote {page}", file=sys.stderr)
    _show({name: metrics for name, (metrics, _) in results.items()}, first, tasks)


def _parse(parser: Parser, arguments: list[str]) -> Any:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="Folders that `train` wrote.")
    parser.add_argument("--tasks", default=",".join(PLAIN), help=f"all, or some of {','.join(TASKS)}.")
    parser.add_argument(
        "--split", choices=["test", "validation", "train"], help="By default test, if there is one."
    )
    parser.add_argument(
        "--effort", type=float, default=1.0, help="Multiplies the sizes of the samples that tasks take."
    )
    parser.add_argument("--out", metavar="DIR", help="The folder for a comparison. By default comparison/.")
    for key, purpose in PATHS.items():
        parser.add_argument(f"--data.{key}", metavar="FILE", help=purpose)
    for setting in fields(EvalConfig):
        kind: Any = setting.type
        parser.add_argument(f"--eval.{setting.name}", type=kind | None, help="By default, as in the run.")
    return parser.parse_args(arguments)


def _evaluations(flags: Any) -> dict[str, HeldOut]:
    """Open every run and its data before any work starts, so that a mistake shows at once."""
    from tpp_jax.evaluation.held_out import HeldOut
    from tpp_jax.runs.run import load

    folders = [Path(folder) for folder in flags.runs]
    names = [folder.resolve().name for folder in folders]
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("A run is named twice: give each folder once.")
    paths, settings = (
        {key: value for key, value in flags[section].as_dict().items() if value is not None}
        for section in ("data", "eval")
    )
    evaluations: dict[str, HeldOut] = {}
    for folder, name, run in zip(folders, names, _under_one_entry(list(map(load, folders))), strict=True):
        split = flags.split or _held_out_split(replace(run.config.data, **paths))
        data, config = (
            data_of(replace(run, folder=folder), paths, split),
            replace(run.config.eval, **settings),
        )
        held_out = HeldOut(run, data, split, config, flags.effort)
        if evaluations and not held_out.compares_with(next(iter(evaluations.values()))):
            raise InputError(
                f"{folder} and {folders[0]} differ in their data, split or marks, so their figures do not "
                "compare: evaluate each on its own."
            )
        evaluations[name if names.count(name) == 1 else str(folder)] = held_out
    return evaluations


def _under_one_entry(runs: Sequence[Trained]) -> Sequence[Trained]:
    """Runs compare only on the same events. Figures under a rule that is not a run's own are not stored."""
    if len({run.config.data.entry for run in runs}) == 1:
        return runs
    print("These runs differ in data.entry, so all are scored from each user's first event.", file=sys.stderr)
    return [
        run
        if run.config.data.entry == "first_event"
        else replace(
            run, folder=None, config=replace(run.config, data=replace(run.config.data, entry="first_event"))
        )
        for run in runs
    ]


def data_of(run: Trained, given: dict[str, str], split: str) -> EventData:
    """The data that a run was trained on, or the same with a new test file."""
    config = replace(run.config.data, **given)  # type: ignore[arg-type]
    if config.path is None:
        raise InputError(
            f"{run.folder} was trained on a data frame: give a file of it as --data.path, or call "
            "tpp_jax.evaluate(run, data)."
        )
    if "path" not in given and Path(config.path).parts[-3:] == FLIGHTS.parts[-3:]:
        config = replace(config, path=str(FLIGHTS))
    for key in PATHS:
        if key not in given and _is_gone(getattr(config, key)):
            raise InputError(f"{getattr(config, key)} is no longer there: give its place as --data.{key}.")
    data = prepare(config)
    if data.fingerprint == run.fingerprint:
        return data
    if "test_path" in given and split == "test":
        original = replace(config, test_path=run.config.data.test_path)
        # Without the old test file there is no fingerprint to match, only the training marks.
        if _is_gone(original.test_path) or original == config:
            if set(data.vocabulary.labels) == set(run.marks):
                return data
        elif prepare(original).fingerprint == run.fingerprint:
            return data
    raise InputError(
        f"{run.folder} was trained on other data than is now in {', '.join(data.report.files[:3])}. Give the "
        "original as --data.path. To score new events, give them as --data.test_path, with --split test."
    )


def _is_gone(path: str | None) -> bool:
    return path is not None and not Path(path).exists() and not glob(path, recursive=True)


def _show(results: dict[str, dict[str, Any]], held_out: HeldOut, tasks: tuple[str, ...]) -> None:
    from tpp_jax.evaluation.report.summary import tables_of
    from tpp_jax.hardware.devices import is_first_host

    if is_first_host():
        tables = tables_of(results, held_out.data.clock.unit)
        print("\n\n".join(table.as_text() for task in tasks for table in tables.get(task, ())))
