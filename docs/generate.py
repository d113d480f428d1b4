"""Writes the reference of settings and of commands from the code. A test checks that both are up to date.

python docs/generate.py
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpp_jax import cli
from tpp_jax.cli.parsing import Parser, setting_descriptions
from tpp_jax.config import SECTIONS, SETTINGS
from tpp_jax.settings import choices_of

REFERENCE = Path(__file__).parent / "reference"
NOTE = "<!-- Written by docs/generate.py. Change the docstrings, and run that. -->"


def _shown(default: Any) -> str:
    if default is None or default in ((), {}):
        return ""
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def settings() -> Iterator[str]:
    yield "# Settings\n\nEach is a key of the YAML config and a flag, as in `--model.hidden_size 32`."
    for section in SECTIONS:
        yield f"\n## {section}\n\n| Key | Default | Meaning |\n|---|---|---|"
        for key, description in setting_descriptions(section).items():
            setting = SETTINGS[key]
            if choices := choices_of(setting.type):
                description += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
            yield _row(f"`{setting.name}`", _shown(setting.default), description)


class _Parsed(Exception):
    """Stops a command once it has declared its arguments."""


class _Recorder(Parser):
    def parse_args(self, *arguments: Any, **options: Any) -> Any:
        raise _Parsed


def _arguments_of(name: str) -> list[argparse.Action]:
    """A command's own arguments, without `--help` and the settings."""
    parser = _Recorder()
    try:
        cli.command(name)(parser, [])
    except _Parsed:
        return [action for action in parser._actions if action.dest != "help" and action.dest not in SETTINGS]
    raise AssertionError(f"{name} parsed no arguments")


def commands() -> Iterator[str]:
    yield "# Commands\n\n`inspect`, `train` and `tune` also take every [setting](settings.md) as a flag."
    yield "The other commands take the settings that their `--help` lists."
    yield "Write a list, such as of marks, as `a b` or `a,b`."
    for name, summary in cli.COMMANDS.items():
        # The sort is stable, and puts the positional arguments first.
        arguments = sorted(_arguments_of(name), key=lambda action: bool(action.option_strings))
        yield f"\n## {name}\n\n{summary}\n"
        for action in arguments:
            label = (action.option_strings or [action.metavar])[0]
            text = " ".join((action.help or "").replace("%%", "%").split())
            if action.option_strings and action.required:
                text += " Required."
            default = "" if action.default is False else _shown(action.default)
            yield f"- `{label}`: {text}" + (default and f" Default: {default}.")


def pages() -> dict[Path, str]:
    return {
        REFERENCE / f"{page.__name__}.md": "\n".join([NOTE, "", *page(), ""]) for page in (settings, commands)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
