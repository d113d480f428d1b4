"""`score`, `predict`, `forecast`, `sample` and `embed`."""

import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tpp_jax import tables
from tpp_jax.cli.parsing import Parser, settings_in
from tpp_jax.cli.runtime import start_jax
from tpp_jax.data.events import EventData
from tpp_jax.errors import InputError
from tpp_jax.runs.reading import READING, read
from tpp_jax.runs.run import Run, load
from tpp_jax.tables import forecasts, predictions, scores, vectors
from tpp_jax.tables.writing import require_table_name, write_table

OPTIONS: dict[str, dict[str, Any]] = {
    "by": {"choices": ["window", "event"], "help": "What a row is."},
    "horizon": {"metavar": "DURATION", "help": "How far to look ahead, such as 7d. By default one window."},
    "by_mark": {"action": "store_true", "help": "A row for each user and mark."},
    "interval": {"type": float, "help": "The chance that the interval should cover."},
    "top": {"type": int, "help": "How many marks to list."},
    "samples": {"type": int, "help": "Simulated futures for each user."},
    "seed": {"type": int, "help": "Seeds the random draws."},
}


def score(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.score, scores.scores)


def predict(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.predict, predictions.next_events)


def forecast(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.forecast, forecasts.counts)


def sample(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.sample, forecasts.sampled_events)


def embed(parser: Parser, arguments: list[str]) -> None:
    _write(parser, arguments, tables.embed, vectors.vectors)


def _write(
    parser: Parser, arguments: list[str], function: Callable[..., Any], parts: Callable[..., Iterable[Any]]
) -> None:
    """Write the `parts` of a table, with the options and defaults of the `function` that returns it whole."""
    parser.add_argument("run", metavar="RUN", help="A folder that `train` wrote.")
    parser.add_argument("file", metavar="FILE", help="A file or quoted glob, like the training one.")
    parser.add_argument("--out", required=True, metavar="TABLE", help="A .csv, .csv.gz or .parquet file.")
    parser.add_argument("--now", metavar="TIME", help="Ignore events from then on. By default the log's end.")
    options = {
        name: p.default for name, p in inspect.signature(function).parameters.items() if name in OPTIONS
    }
    for name, default in options.items():
        parser.add_argument(f"--{name}", default=default, **OPTIONS[name])
    parser.add_settings(
        [f"data.{key}" for key in READING], "reading, by default as in the run", show_defaults=False
    )
    flags = parser.parse_args(arguments)
    out = Path(flags.out)
    require_table_name(out)
    if out.resolve() == Path(flags.file).resolve():
        raise InputError(f"--out is {out}, the file to be read: choose another name.")

    start_jax(join_hosts=False)
    run = load(flags.run)
    reading = {key.removeprefix("data."): value for key, value in settings_in(flags).items()}
    data = read(run, flags.file, reading, flags.now, grid_ends_now=function is tables.embed)
    rows = write_table(out, parts(run, data, **{name: flags[name] for name in options}))
    print(*_notes(run, data), f"Wrote {rows:,} rows to {out}", sep="\n", file=sys.stderr)


def _notes(run: Run, data: EventData) -> list[str]:
    notes = [
        f"Left out {count:,} {reason.replace('data.end', 'the end')}."
        for reason, count in data.report.dropped.items()
    ]
    unseen = run.vocabulary.columns(data.sequences.labels) == run.vocabulary.reserved
    if unseen.any():
        notes.append(
            f"{unseen.sum():,} of {len(unseen):,} marks are new to the run and count as {run.marks[-1]}."
        )
    return notes
