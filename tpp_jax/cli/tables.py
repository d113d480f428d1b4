"""`track`, and the command of each table, which is made from the table's definition."""

import functools
import inspect
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import docstring_parser
import jax

from tpp_jax import tables
from tpp_jax.cli import hosts
from tpp_jax.cli.parsing import Parser, names_in_flag, settings_in
from tpp_jax.cli.runtime import start_jax
from tpp_jax.errors import InputError
from tpp_jax.events.report import counted
from tpp_jax.io.files import local_path, replacing
from tpp_jax.io.local_output import to_frame
from tpp_jax.io.part_folders import count_parts
from tpp_jax.runs.data_settings import READING
from tpp_jax.runs.parts import EVERYONE, Part, PartOf
from tpp_jax.runs.run import Run, load
from tpp_jax.runs.snapshots import Snapshot
from tpp_jax.runs.states import States, is_states, require_events, tracked_in
from tpp_jax.runs.tracked import Tracked
from tpp_jax.tables.definition import Log, Rows
from tpp_jax.tables.writing import PARQUET_SUFFIXES, require_table_name, write_table

PLOT_DPI = 150  # enough for a slide

Definition = Callable[..., Rows]


def command_of(name: str) -> Callable[[Parser, list[str]], None]:
    """The command that writes a table."""
    command = {"forecast": _forecast, "backtest": _backtest}.get(name, _table)
    return functools.partial(command, inspect.unwrap(getattr(tables, name)))


def track(parser: Parser, arguments: list[str]) -> None:
    _add_inputs(parser, Log)
    parser.add_argument(
        "--now", metavar="TIME", help="Events from this time on are ignored. By default the end of the log."
    )
    parser.add_argument("--states", metavar="OLD", help="Saved states to update with the file's events.")
    parser.add_argument(
        "--out",
        required=True,
        metavar="STATES",
        help="The file to write. It may be the one given as --states.",
    )
    parser.add_argument(
        "--lateness",
        metavar="DURATION",
        help="How late a row of a later file may be, such as 3d. By default the states keep theirs.",
    )
    parser.add_argument(
        "--allow_silence",
        action="store_true",
        help="Accept a span in which nobody has an event, although many were expected.",
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="Replace --out even if the new states do not come from it.",
    )
    flags = parser.parse_args(arguments)
    out = _out(flags)
    if out.is_file() and not is_states(out):
        raise InputError(f"--out is {out}, which exists and is not a states file: choose another name.")
    require_events(flags.file)

    run = _run(flags)
    count = hosts.part_count(flags.states)
    if count == 1 and jax.process_count() == 1:
        _track_part(run, flags, EVERYONE, out)
        return
    with hosts.shared_folder(out, hosts.STATES) as scratch:
        if not flags.overwrite and any(out.glob("[!.]*")) and count_parts(out, hosts.STATES) != count:
            raise InputError(f"{out} holds other states, in another number of parts: give --overwrite.")
        for part in hosts.own_parts(count):
            old, new = (hosts.file_of(part, folder, hosts.STATES) for folder in (out, scratch))
            if old.exists():  # Saving checks that the new states come from those that they replace.
                shutil.copy(old, new)
            _track_part(run, flags, part, new)


def _track_part(run: Run, flags: Any, part: Part, out: Path) -> None:
    options = flags.now, _reading(flags), flags.lateness, flags.allow_silence
    if flags.states is None:
        tracked = Tracked.of(run, flags.file, *options, part)
    else:
        tracked = (
            tracked_in(run, hosts.source_of(part, flags.states)).for_part(part).updated(flags.file, *options)
        )
    states = States(tracked)
    states.save(out, overwrite=flags.overwrite)
    _report(tracked.snapshot, f"Wrote {len(states):,} users at {states.now} to {_out(flags)}")


def _table(definition: Definition, parser: Parser, arguments: list[str]) -> None:
    _write(definition, _parse(definition, parser, arguments))


def _forecast(definition: Definition, parser: Parser, arguments: list[str]) -> None:
    flags = _parse_with_plot(definition, parser, arguments)
    rows: Any = _write(definition, flags)
    if flags.plot:
        from tpp_jax.evaluation.report.forecast_plot import forecast_chart

        _save_plot(functools.partial(forecast_chart, rows.chart()), flags.plot)


def _backtest(definition: Definition, parser: Parser, arguments: list[str]) -> None:
    """Each method's errors are few, so they are also printed."""
    flags = _parse_with_plot(definition, parser, arguments)
    rows: Any = _write(definition, flags)
    from tpp_jax.evaluation.report.answer import against_rival
    from tpp_jax.evaluation.report.table import FEWEST_CASES
    from tpp_jax.evaluation.tasks.backtest import SAMPLES, as_figures, pooled

    def rounded(value: float) -> str:
        return f"{value:,.3f}" if abs(value) < 100 else f"{value:,.0f}"

    print(to_frame(rows.by_method).to_string(index=False, float_format=rounded))
    overall = pooled(rows.results, flags.samples or SAMPLES)
    if overall and overall["users"] >= FEWEST_CASES:
        print(against_rival(overall, "The model"))
    if flags.plot:
        from tpp_jax.evaluation.report.backtest_plot import backtests

        clock = rows.snapshot.clock
        cutoffs = [as_figures(result, clock) for result in rows.results]
        _save_plot(functools.partial(backtests, cutoffs, clock.unit), flags.plot)


def _parse_with_plot(definition: Definition, parser: Parser, arguments: list[str]) -> Any:
    parser.add_argument("--plot", metavar="IMAGE", help="Also draw the totals, in a .png, .svg or .pdf file.")
    flags = _parse(definition, parser, arguments)
    if flags.plot and local_path(flags.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot is {flags.plot}: give a file whose name ends in .png, .svg or .pdf.")
    return flags


def _save_plot(draw: Callable[[], Any], name: str) -> None:
    from tpp_jax.evaluation.report.style import styled

    path = local_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with styled(), replacing(path) as scratch:
        draw().savefig(scratch, dpi=PLOT_DPI)
    print(f"Wrote {name}", file=sys.stderr)


def _options_of(definition: Definition) -> list[inspect.Parameter]:
    """The parameters that become flags, which are all but `run`, `data` and `**reading`."""
    parameters = inspect.signature(definition).parameters.values()
    return [parameter for parameter in parameters if parameter.name not in ("run", "data", "reading")]


def _parse(definition: Definition, parser: Parser, arguments: list[str]) -> Any:
    _add_inputs(parser, definition.__annotations__["data"])
    parser.add_argument("--out", required=True, metavar="TABLE", help="A .csv, .csv.gz or .parquet file.")
    described = docstring_parser.parse(definition.__doc__ or "", docstring_parser.DocstringStyle.GOOGLE)
    descriptions = {argument.arg_name: argument.description or "" for argument in described.params}
    for option in _options_of(definition):
        settings: dict[str, Any] = {"help": descriptions.get(option.name, "").replace("%", "%%")}
        settings |= _argparse_settings(option.annotation)
        if option.default is option.empty:
            parser.add_argument(f"--{option.name}", required=True, **settings)
        else:
            parser.add_argument(f"--{option.name}", default=option.default, **settings)
    flags = parser.parse_args(arguments)
    require_table_name(_out(flags))
    return flags


def _argparse_settings(annotation: Any) -> dict[str, Any]:
    if get_origin(annotation) is Annotated:  # The value stays text, for the table to read.
        return get_args(annotation)[1]
    return {"action": "store_true"} if annotation is bool else {"type": annotation}


def _write(definition: Definition, flags: Any) -> Rows | None:
    """The rows, unless the users are in several parts."""
    options: dict[str, Any] = {}
    for option in _options_of(definition):
        value = flags[option.name]
        options[option.name] = names_in_flag(value) if isinstance(value, list) else value
    run, out = _run(flags), _out(flags)
    count = hosts.part_count(flags.file, options.get("states"))
    if count == 1 and jax.process_count() == 1:
        rows = definition(run, flags.file, **options, **_reading(flags))
        _report(rows.snapshot, f"Wrote {write_table(out, rows.parts):,} rows to {out}")
        return rows

    if definition.__name__ == "backtest" or options.get("total") or flags.get("plot"):
        raise InputError(
            "Totals and backtests need all the users together: compute them on one host, from the log."
        )
    if out.suffix.lower() not in PARQUET_SUFFIXES:
        raise InputError(f"--out is {out}, but users in parts give a Parquet folder: end it in .parquet.")
    with hosts.shared_folder(out, ".parquet") as scratch:
        for part in hosts.own_parts(count):
            states = {"states": hosts.source_of(part, options["states"])} if "states" in options else {}
            data = PartOf(hosts.source_of(part, flags.file), part)
            rows = definition(run, data, **options | states, **_reading(flags))
            written = write_table(hosts.file_of(part, scratch, ".parquet"), rows.parts)
            _report(rows.snapshot, f"Wrote {written:,} rows to {out}")
    return None


def _add_inputs(parser: Parser, kind_of_data: Any) -> None:
    parser.usage = "%(prog)s RUN FILE --out OUT [options] [--data.KEY VALUE ...]"
    parser.add_argument("run", metavar="RUN", help="A folder that `train` wrote.")
    parser.add_argument("file", metavar="FILE", **_argparse_settings(kind_of_data))
    keys = [f"data.{key}" for key in READING]
    parser.add_settings(keys, "reading, by default as in the run", show_defaults=False)


def _out(flags: Any) -> Path:
    out = local_path(flags.out)
    if out.resolve() == Path(flags.file).resolve():
        raise InputError(f"--out is {out}, the file to be read: choose another name.")
    return out


def _run(flags: Any) -> Run:
    start_jax()
    return load(flags.run)


def _reading(flags: Any) -> dict[str, Any]:
    """The settings with which to read the file, where they differ from the run's."""
    return {key.removeprefix("data."): value for key, value in settings_in(flags).items()}


def _report(snapshot: Snapshot, result: str) -> None:
    """Say what was left out of the file, and then what was written."""
    for reason, count in snapshot.events.report.dropped.items():
        print(f"Left out {counted(count, reason.replace('data.end', 'the end'))}.", file=sys.stderr)
    print(result, file=sys.stderr)
