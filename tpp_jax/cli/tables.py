"""`track`, and the tables `score`, `predict`, `forecast`, `chance`, `backtest`, `sample` and `embed`."""

import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tpp_jax import tables
from tpp_jax.cli.parsing import Parser, names_in_flag, settings_in
from tpp_jax.cli.runtime import start_jax
from tpp_jax.errors import InputError
from tpp_jax.io.files import local_path
from tpp_jax.runs.reading import READING
from tpp_jax.runs.run import Run, load
from tpp_jax.runs.states import States
from tpp_jax.tables import chances, forecasts, predictions, scores, vectors
from tpp_jax.tables.sources import is_states, states_at, whole_log, with_events
from tpp_jax.tables.writing import require_table_name, write_table

OPTIONS: dict[str, dict[str, Any]] = {
    "by": {"choices": ["window", "event"], "help": "What a row is."},
    "horizon": {"metavar": "DURATION", "help": "How far to look ahead, such as 7d. By default one window."},
    "every": {"metavar": "DURATION", "help": "A row for each such period of the horizon, such as 1d."},
    "total": {"action": "store_true", "help": "Sum over the users."},
    "until": {"nargs": "+", "metavar": "MARK", "help": "Predict the first event with one of these marks."},
    "marks": {"nargs": "+", "metavar": "MARK", "required": True, "help": "One of these marks should come."},
    "before": {"nargs": "+", "metavar": "MARK", "help": "It should come before any of these."},
    "cutoffs": {"nargs": "+", "metavar": "TIME", "help": "By default the starts of the last three horizons."},
    "by_mark": {"action": "store_true", "help": "A row for each user and mark."},
    "interval": {"type": float, "help": "The chance that the interval should cover."},
    "top": {"type": int, "help": "How many marks to list."},
    "samples": {"type": int, "help": "Simulated futures for each user."},
    "seed": {"type": int, "help": "Seeds the random draws."},
}


def track(parser: Parser, arguments: list[str]) -> None:
    _add_input(parser, "A file or quoted glob, like the training one.")
    parser.add_argument("--states", metavar="OLD", help="Saved states, which the file's events follow.")
    parser.add_argument("--out", required=True, metavar="STATES", help="The file to write. It may be OLD.")
    flags = parser.parse_args(arguments)
    out = _out(flags)
    if out.exists() and not is_states(out):
        raise InputError(f"--out is {out}, which exists and is not a states file: choose another name.")

    run, reading = _open(flags)
    unread, _ = with_events(run, flags.file, flags.states, reading, flags.now)
    states = unread.settled()
    states.save(out)
    print(*_notes(unread), f"Wrote {len(states):,} users at {states.now} to {out}", sep="\n", file=sys.stderr)


def score(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.score, scores.scores)


def predict(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.predict, predictions.next_events)


def forecast(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.forecast, forecasts.counts)


def chance(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.chance, chances.chances)


def backtest(parser: Parser, arguments: list[str]) -> None:
    from tpp_jax.tables import backtests

    _add_input(parser, "A file or quoted glob, like the training one.", now=False)
    parser.add_argument("--plot", metavar="IMAGE", help="Also draw the totals, in a .png, .svg or .pdf file.")
    flags, options = _parse_table(parser, arguments, tables.backtest)
    if flags.plot and local_path(flags.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot is {flags.plot}: give a file whose name ends in .png, .svg or .pdf.")
    run, reading = _open(flags)
    unread = whole_log(run, flags.file, reading)
    found = backtests.trials(unread, **options)
    table = backtests.table_of(unread, found)
    _finish(flags, unread, [table])
    print(
        table.to_pandas().to_string(
            index=False, float_format=lambda value: f"{value:,.{3 if abs(value) < 100 else 0}f}"
        )
    )
    if flags.plot:
        from tpp_jax.evaluation.report.backtest_plot import save_backtests
        from tpp_jax.evaluation.tasks.backtest import as_figures

        save_backtests(
            [as_figures(trial, unread.log.clock) for trial in found],
            local_path(flags.plot),
            unread.log.clock.unit,
        )
        print(f"Wrote {flags.plot}", file=sys.stderr)


def sample(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.sample, forecasts.sampled_events)


def embed(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.embed, vectors.vectors)


def _write(
    parser: Parser, arguments: list[str], function: Callable[..., Any], parts: Callable[..., Iterable[Any]]
) -> None:
    """Write the `parts` of a table, with the options and defaults of the `function` that returns it whole."""
    scoring = function is tables.score
    _add_input(
        parser, "A file or quoted glob, like the training one" + ("." if scoring else "; or saved states.")
    )
    if scoring:
        parser.add_argument("--states", metavar="OLD", help="Saved states, which the file's events follow.")
    flags, options = _parse_table(parser, arguments, function)
    run, reading = _open(flags)
    if scoring:
        states, old = with_events(run, flags.file, flags.states, reading, flags.now)
        _finish(flags, states, parts(states, old, **options))
    else:
        states = states_at(run, flags.file, reading, flags.now)
        _finish(flags, states, parts(states, **options))


def _parse_table(
    parser: Parser, arguments: list[str], function: Callable[..., Any]
) -> tuple[Any, dict[str, Any]]:
    """The flags, and those among them that are the function's options."""
    parser.add_argument("--out", required=True, metavar="TABLE", help="A .csv, .csv.gz or .parquet file.")
    defaults = {
        name: p.default for name, p in inspect.signature(function).parameters.items() if name in OPTIONS
    }
    for name, default in defaults.items():
        parser.add_argument(
            f"--{name}", default=None if default is inspect.Parameter.empty else default, **OPTIONS[name]
        )
    flags = parser.parse_args(arguments)
    require_table_name(_out(flags))
    return flags, {
        name: names_in_flag(flags[name]) if isinstance(flags[name], list) else flags[name]
        for name in defaults
    }


def _finish(flags: Any, states: States, parts: Iterable[Any]) -> None:
    rows = write_table(_out(flags), parts)
    print(*_notes(states), f"Wrote {rows:,} rows to {_out(flags)}", sep="\n", file=sys.stderr)


def _add_input(parser: Parser, file: str, now: bool = True) -> None:
    parser.add_argument("run", metavar="RUN", help="A folder that `train` wrote.")
    parser.add_argument("file", metavar="FILE", help=file)
    if now:
        parser.add_argument(
            "--now", metavar="TIME", help="Ignore events from then on. By default the log's end."
        )
    parser.add_settings(
        [f"data.{key}" for key in READING], "reading, by default as in the run", show_defaults=False
    )


def _out(flags: Any) -> Path:
    out = local_path(flags.out)
    if out.resolve() == Path(flags.file).resolve():
        raise InputError(f"--out is {out}, the file to be read: choose another name.")
    return out


def _open(flags: Any) -> tuple[Run, dict[str, Any]]:
    """The run, and the settings with which to read the file."""
    start_jax(join_hosts=False)
    return load(flags.run), {key.removeprefix("data."): value for key, value in settings_in(flags).items()}


def _notes(states: States) -> list[str]:
    dropped = states.recent.report.dropped
    return [
        f"Left out {count:,} {reason.replace('data.end', 'the end')}." for reason, count in dropped.items()
    ]
