"""The `tpp-jax` command. Each subcommand loads only what it needs."""

import argparse
import contextlib
import io
import os
import pkgutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from tpp_jax import __version__
from tpp_jax.cli.parsing import Parser
from tpp_jax.errors import InputError, InputWarning, NumericalError

COMMANDS = {
    "inspect": ("training:inspect", "Show what is read from a file, and what is dropped."),
    "train": ("training:train", "Train a model, or resume it, and score it on held-out data."),
    "tune": ("training:tune", "Search for the settings that score best on the validation split."),
    "eval": ("evaluation:evaluate", "Score a run beside the baselines, or compare several."),
    "track": ("tables:track", "Save every user's state, or bring saved states up to date."),
    "score": ("tables:score", "How likely each window is, and how surprising each event."),
    "predict": ("tables:predict", "Each user's next time and likeliest marks."),
    "forecast": ("tables:forecast", "How many events each user will have."),
    "chance": ("tables:chance", "Each user's chance of one of some marks, before any of some others."),
    "backtest": ("tables:backtest", "Forecasts from earlier cutoffs, beside classical ones and what came."),
    "sample": ("tables:sample", "Simulated futures."),
    "embed": ("tables:embed", "A vector for each user."),
    "integrals": ("integrals:integrals", "The error and cost of every integrator."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    is_process = arguments is None
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    parser = argparse.ArgumentParser(prog="tpp-jax", description="Personalised neural point processes.")
    parser.add_argument("--version", action="version", version=__version__)
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        choices.add_parser(name, help=summary)
    name = parser.parse_args(arguments[:1]).command
    home, summary = COMMANDS[name]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _unwinding_on_sigterm(), _warnings_as_notes():
            command = pkgutil.resolve_name(f"{__name__}.{home}")
            command(Parser(prog=f"tpp-jax {name}", description=summary), arguments[1:])
    except (InputError, NumericalError, OSError) as error:
        print(f"tpp-jax {name}: {error}", file=sys.stderr)
        sys.exit(1)
    except (KeyboardInterrupt, SystemExit) as stop:
        status = stop.code if isinstance(stop, SystemExit) else 128 + signal.SIGINT
        if is_process and status in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            # Other threads may still be compiling, and would crash as the interpreter frees what they use.
            sys.stdout.flush()
            os._exit(int(status))
        sys.exit(status)


@contextlib.contextmanager
def _warnings_as_notes() -> Iterator[None]:
    """What Python would show with a file and a line is one plain sentence here. A refusal stands alone."""
    show, notes = warnings.showwarning, []

    def note(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if issubclass(category, InputWarning):
            notes.append(f"{message}\n")
        else:
            show(message, category, *place)

    with warnings.catch_warnings(action="default", category=InputWarning):
        warnings.showwarning = note  # type: ignore[assignment]
        yield
    sys.stderr.writelines(notes)


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Exit by an exception, as on Ctrl-C, so that half-written files are removed."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield
