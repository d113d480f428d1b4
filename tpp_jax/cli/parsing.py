"""The flags that give settings, and how they combine with config files.

Every value arrives as text, from a flag or a file, and `read_value` reads it by the type of its setting.
"""

import re
from argparse import SUPPRESS
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn

import docstring_parser
import yaml
from jsonargparse import ArgumentError, ArgumentParser, DefaultHelpFormatter, Namespace

from tpp_jax.cli.config_files import Loader, read_yaml
from tpp_jax.config import SECTIONS, SETTINGS, Config
from tpp_jax.errors import InputError
from tpp_jax.events.config import SIDE_TABLES, Names
from tpp_jax.io.files import with_home
from tpp_jax.settings import alternatives_of, choices_of, convert, nearest

BUNDLED = Path(__file__).parents[1] / "bundled"
FLIGHTS = BUNDLED / "flights.csv.gz"

# These settings name a column, and a column may be called `null`.
COLUMNS = ("data.user", "data.time", "data.mark", "data.amount", "data.time_of_day", "data.event_id")
LONGEST_MESSAGE = 400  # characters


class _Help(DefaultHelpFormatter):
    def _get_help_string(self, action: Any) -> str:
        """Say the default in words, without Python's types. None and False only mean "not given"."""
        if action.required and action.option_strings:
            return f"{action.help} Required."
        if action.default is None or action.default is False or action.default == SUPPRESS:
            return action.help or ""
        return f"{action.help} Default: %(default)s."


class Parser(ArgumentParser):
    """The flags of one command. A mistake in them raises an `InputError` of one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False, formatter_class=_Help)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        line = " ".join(message.split())[:LONGEST_MESSAGE].rstrip(".")
        raise InputError(f"{line}. See `{self.prog} --help`.")

    def parse_args(self, args: Any = None, *rest: Any, **options: Any) -> Any:  # type: ignore[override]
        # Look for a misspelt flag first, because its value would be taken for a positional argument.
        known = self._option_string_actions
        for argument in args or ():
            flag = argument.partition("=")[0]
            if re.fullmatch(r"--\S+", flag) and flag not in known:
                raise InputError(f"There is no flag {flag}. Did you mean {nearest(flag, known)}?")
        return super().parse_args(args, *rest, **options)

    def add_settings(self, keys: Collection[str], title: str, *, show_defaults: bool = True) -> None:
        """Add a flag for each `section.key`, with help from its docstring. `settings_in` reads them back."""
        group = self.add_argument_group(title)
        descriptions: dict[str, str] = {}
        for section in {key.partition(".")[0] for key in keys}:
            descriptions |= setting_descriptions(section)
        for key in keys:
            setting = SETTINGS[key]
            description = descriptions.get(key) or ""
            if show_defaults and setting.default not in (None, ()):
                description += f" Default: {setting.default}."
            group.add_argument(f"--{key}", help=description.replace("%", "%%"), **_flag_form(setting.type))

    def add_config(self) -> None:
        """Add `--config`, and a flag for every setting."""
        self.usage = "%(prog)s [--config FILE] [--SECTION.KEY VALUE ...] [options]"
        self.add_argument(
            "--config", action="append", metavar="FILE", help="A YAML file of settings. Flags win over it."
        )
        for section in SECTIONS:
            self.add_settings([key for key in SETTINGS if key.startswith(f"{section}.")], section)

    def parse_config(self, arguments: list[str]) -> tuple[Config, dict[str, Any]]:
        """The config, and every value that the user gave by its key, including the command's own flags.

        Flags win over files, and later files over earlier ones.
        """
        if arguments and not arguments[0].startswith("-"):
            raise InputError(
                f"{arguments[0]} needs a flag before it: --data.path for a log, or --config for settings."
            )
        flags = self.parse_args(arguments)
        given: dict[str, Any] = {}
        for path in flags.config or ():
            given |= values_in_file(Path(path))
        given |= {key: value for key, value in flags.items() if value is not None}
        given |= settings_in(flags)
        return _config_from({key: value for key, value in given.items() if key in SETTINGS}), given


def setting_descriptions(section: str) -> dict[str, str]:
    """What the docstring of a section's class says of each setting, by its `section.key`."""
    entries = docstring_parser.google.parse(SECTIONS[section].__doc__).params
    return {f"{section}.{entry.arg_name}": entry.description or "" for entry in entries}


def _flag_form(kind: Any) -> dict[str, Any]:
    """How many words the flag of a setting takes, and what stands for them in the help."""
    if kind is bool:
        return {"nargs": "?", "const": "true", "metavar": "true|false"}
    if kind == Names:
        return {"nargs": "+", "action": "extend", "metavar": "NAME"}
    return {"metavar": "|".join(choices_of(kind)) or "VALUE"}


def _config_from(settings: dict[str, Any]) -> Config:
    """The given settings over those that they imply. If they name no data, it is the bundled flights."""
    implied = {}
    if settings.get("data.path") is None:
        settings["data.path"] = str(FLIGHTS)
        implied = values_in_file(BUNDLED / "flights.yaml")
    elif settings.get("train.init_from"):
        implied = _reading_of(with_home(settings["train.init_from"]))
    if settings.get("data.timezone") == "UTC":
        implied["data.aware_times"] = True
    return Config().with_settings(implied | settings)


def _reading_of(folder: Path) -> dict[str, Any]:
    """The settings by which a run read its log, so that `train.init_from` needs only the new file."""
    from tpp_jax.runs.data_settings import INHERITED, MEANING
    from tpp_jax.runs.folder import read_manifest

    run, _ = read_manifest(folder)
    keys = (*INHERITED, *MEANING, *SIDE_TABLES, "window", "tick")
    return {f"data.{key}": getattr(run.config.data, key) for key in keys}


def values_in_file(path: Path) -> dict[str, Any]:
    """What a config file gives, by `section.key`, with each setting read by its type."""
    values = read_yaml(path)
    for key in values.keys() & SETTINGS.keys():
        if isinstance(values[key], str):
            values[key] = read_value(values[key], SETTINGS[key].type)
    return values


def settings_in(flags: Namespace) -> dict[str, Any]:
    """The settings that were given as flags. An empty value or `null` unsets one."""
    values: dict[str, Any] = {}
    for key, setting in SETTINGS.items():
        text = flags.get(key)
        if text is None:
            continue
        unsets = text == "" or (text == "null" and key not in COLUMNS)
        if unsets and setting.default is None:
            values[key] = None
        elif setting.type == Names:
            values[key] = names_in_flag(text)
        else:
            values[key] = read_value(text, setting.type)
    return values


def read_value(text: str, kind: Any) -> Any:
    """Read text as a type. Text that does not fit stays text, so that the config refuses it by name."""
    types = alternatives_of(kind)
    try:
        if kind == Names:
            return names_in_flag([text])
        if kind is dict:
            return yaml.load(text, Loader) or {}
        if str in types and float in types:
            # This is a duration or an instant. YAML would read 1:30 as a number in base 60.
            return text if ":" in text else convert(text, int | float | str)
        if str in types or choices_of(kind):
            return text
        return convert(".inf" if text == "inf" and float in types else text, kind)
    except (ArgumentError, yaml.YAMLError):
        return text


def names_in_flag(words: list[str]) -> list[str]:
    """Names written as `a b`, `a,b` or `[a, b]`. A name that holds a comma goes in quotes, in brackets."""
    text = " ".join(words)
    if not text.startswith("["):
        return [name.strip() for word in words for name in word.split(",") if name.strip()]
    try:
        return [str(name) for name in yaml.load(text, yaml.BaseLoader)]
    except yaml.YAMLError:
        raise InputError(f"{text} is not a list: write a,b or [a, b].") from None
