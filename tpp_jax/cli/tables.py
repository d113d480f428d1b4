"""`track`, and the tables `score`, `predict`, `forecast`, `sample` and `embed`."""

import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tpp_jax import tables
from tpp_jax.cli.parsing import Parser, settings_in
from tpp_jax.cli.runtime import start_jax
from tpp_jax.data.recent import RecentEvents
from tpp_jax.errors import InputError
from tpp_jax.runs.reading import READING
from tpp_jax.runs.run import Run, load
from tpp_jax.runs.states import States
from tpp_jax.tables import forecasts, predictions, scores, vectors
from tpp_jax.tables.sources import is_states, states_at, with_events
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
    parser.add_argument("--out", required=True, metavar="TABLE", help="A .csv, .csv.gz or .parquet file.")
    if scoring:
        parser.add_argument("--states", metavar="OLD", help="Saved states, which the file's events follow.")
    options = {
        name: p.default for name, p in inspect.signature(function).parameters.items() if name in OPTIONS
    }
    for name, default in options.items():
        parser.add_argument(f"--{name}", default=default, **OPTIONS[name])
    flags = parser.parse_args(arguments)
    require_table_name(Path(flags.out))
    out = _out(flags)

    run, reading = _open(flags)
    if not scoring and is_states(flags.file):
        given, notes = [states_at(run, flags.file, reading, flags.now)], []
    else:
        unread, old = with_events(run, flags.file, flags.get("states"), reading, flags.now)
        given, notes = [unread, old] if scoring else [unread.settled()], _notes(unread)  # type: ignore[list-item]
    rows = write_table(out, parts(*given, **{name: flags[name] for name in options}))
    print(*notes, f"Wrote {rows:,} rows to {out}", sep="\n", file=sys.stderr)


def _add_input(parser: Parser, file: str) -> None:
    parser.add_argument("run", metavar="RUN", help="A folder that `train` wrote.")
    parser.add_argument("file", metavar="FILE", help=file)
    parser.add_argument("--now", metavar="TIME", help="Ignore events from then on. By default the log's end.")
    parser.add_settings(
        [f"data.{key}" for key in READING], "reading, by default as in the run", show_defaults=False
    )


def _out(flags: Any) -> Path:
    out = Path(flags.out)
    if out.resolve() == Path(flags.file).resolve():
        raise InputError(f"--out is {out}, the file to be read: choose another name.")
    return out


def _open(flags: Any) -> tuple[Run, dict[str, Any]]:
    """The run, and the settings with which to read the file."""
    start_jax(join_hosts=False)
    return load(flags.run), {key.removeprefix("data."): value for key, value in settings_in(flags).items()}


def _notes(unread: States) -> list[str]:
    run, events = unread.run, unread.recent
    notes = [
        f"Left out {count:,} {reason.replace('data.end', 'the end')}."
        for reason, count in events.report.dropped.items()
    ]
    labels = events.labels if isinstance(events, RecentEvents) else events.sequences.labels
    unseen = run.vocabulary.columns(labels) == run.vocabulary.reserved
    if unseen.any():
        notes.append(
            f"{unseen.sum():,} of {len(unseen):,} marks are new to the run and count as {run.marks[-1]}."
        )
    return notes
