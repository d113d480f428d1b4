"""The `tpp-jax` command. Each subcommand loads only what it needs."""

import argparse
import ast
import contextlib
import io
import os
import pkgutil
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tpp_jax import __version__
from tpp_jax.cli.parsing import Parser
from tpp_jax.errors import InputError, InputWarning, NumericalError
from tpp_jax.io.interrupts import interruptible

# For each command but the tables: its function in this package, and its summary.
TASKS = {
    "inspect": ("training:inspect", "Show what is read from a file, and what is dropped."),
    "train": ("training:train", "Train a model, or resume it, and check it on held-out data."),
    "tune": ("training:tune", "Search for the settings that score best on the validation split."),
    "eval": ("evaluation:evaluate", "Score a run beside the baselines, or compare several."),
    "integrals": ("integrals:integrals", "Measure the error and the cost of every integrator."),
    "track": ("tables:track", "Save every user's state, or bring saved states up to date."),
}
LONG_TASKS = ("train", "tune")  # may run for hours, so their warnings cannot wait for the end


def _table_summaries() -> dict[str, str]:
    """The first line of each table's docstring. It is read from the source, so that JAX is not imported."""
    summaries = {}
    for path in sorted(Path(__file__).parents[1].glob("tables/*_table.py")):
        name = path.stem.removesuffix("_table")
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.FunctionDef) and node.name == name:
                summaries[name] = (ast.get_docstring(node) or "").partition("\n")[0]
    return summaries


COMMANDS = {name: summary for name, (_, summary) in TASKS.items()} | _table_summaries()


def main(arguments: Sequence[str] | None = None) -> None:
    is_process = arguments is None
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    parser = argparse.ArgumentParser(prog="tpp-jax", description="Personalised neural point processes.")
    parser.add_argument("--version", action="version", version=__version__)
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        choices.add_parser(name, help=summary.replace("%", "%%"))
    name = parser.parse_args(arguments[:1]).command
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _unwinding_on_sigterm(), interruptible(), _warnings_as_notes(at_once=name in LONG_TASKS):
            command(name)(Parser(prog=f"tpp-jax {name}", description=COMMANDS[name]), arguments[1:])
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


def command(name: str) -> Callable[[Parser, list[str]], None]:
    """The function that declares a command's arguments on a parser, and runs it."""
    if name in TASKS:
        return pkgutil.resolve_name(f"{__name__}.{TASKS[name][0]}")
    from tpp_jax.cli.tables import command_of

    return command_of(name)


@contextlib.contextmanager
def _warnings_as_notes(at_once: bool) -> Iterator[None]:
    """Print each distinct `InputWarning` as a plain sentence: at once, or else if the command succeeds."""
    show = warnings.showwarning
    notes: list[str] = []

    def note(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if not issubclass(category, InputWarning):
            show(message, category, *place)
        elif f"{message}\n" not in notes:
            notes.append(f"{message}\n")
            if at_once:
                print(message, file=sys.stderr)

    with warnings.catch_warnings(action="default", category=InputWarning):
        warnings.showwarning = note  # type: ignore[assignment]
        yield
    if not at_once:
        sys.stderr.writelines(notes)


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Exit by an exception, as on Ctrl-C, so that half-written files are removed."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield
