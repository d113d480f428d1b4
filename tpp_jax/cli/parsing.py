"""Flags and YAML configs. Every value arrives as text and is read by the type of its setting.

YAML's own guesses would make `1e-3` text, and a column called `007` or `no` a number or a truth value.
"""

import contextlib
import difflib
import re
from collections.abc import Collection, Iterator
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, NoReturn, get_args

import yaml
from jsonargparse import ArgumentParser, DefaultHelpFormatter

from tpp_jax.config import Config
from tpp_jax.errors import InputError
from tpp_jax.events.config import SIDE_TABLES, Names
from tpp_jax.settings import choices_of

BUNDLED = Path(__file__).parents[1] / "bundled"
FLIGHTS = BUNDLED / "flights.csv.gz"

SECTIONS: dict[str, Any] = {section.name: section.type for section in fields(Config)}
SETTINGS: dict[str, Field] = {f"{name}.{s.name}": s for name, kind in SECTIONS.items() for s in fields(kind)}
COLUMNS = ("data.user", "data.time", "data.mark", "data.amount", "data.time_of_day")
OF_TUNE = ("tune.trials", "tune.space")
TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class _Help(DefaultHelpFormatter):
    def _get_help_string(self, action: Any) -> str:
        """A flag that is not given is null, whatever its setting's default, so that is not shown."""
        return (action.help or "") if action.default is None else super()._get_help_string(action)


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False, formatter_class=_Help)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(f"{' '.join(message.split())[:400].rstrip('.')}. See `{self.prog} --help`.")

    def parse_args(self, args: Any = None, *rest: Any, **options: Any) -> Any:  # type: ignore[override]
        # A misspelt flag is named first, or its value would be taken for a positional argument.
        for argument in args or ():
            flag = argument.partition("=")[0]
            if re.fullmatch(r"--\S+", flag) and flag not in self._option_string_actions:
                nearest = _nearest(flag, self._option_string_actions)
                raise InputError(f"There is no flag {flag}. Did you mean {nearest}?")
        return super().parse_args(args, *rest, **options)

    def add_settings(self, keys: Collection[str], title: str, *, show_defaults: bool = True) -> None:
        """A flag for each of the settings, which `settings_in` reads back."""
        group = self.add_argument_group(title)
        for key in keys:
            section, name = key.split(".")
            setting = SETTINGS[key]
            purpose = re.search(rf"^\s+{name}: (.*)", SECTIONS[section].__doc__ or "", re.MULTILINE)
            words = [purpose[1]] if purpose else []
            if show_defaults and setting.default not in (None, ()):
                words.append(f"Default: {setting.default}.")
            switch: dict[str, Any] = {"nargs": "?", "const": "true"} if setting.type is bool else {}
            metavar = "|".join(choices_of(setting.type)) or ("true|false" if switch else "VALUE")
            if setting.type == Names:
                switch, metavar = {"nargs": "+", "action": "extend"}, "NAME"
            group.add_argument(f"--{key}", metavar=metavar, help=" ".join(words).replace("%", "%%"), **switch)

    def add_config(self) -> None:
        """Every setting as a flag, and `--config`."""
        self.usage = "%(prog)s [--config FILE] [--SECTION.KEY VALUE ...] [options]"
        self.add_argument(
            "--config", action="append", metavar="FILE", help="A YAML file of settings. Flags win over it."
        )
        for section in SECTIONS:
            self.add_settings([key for key in SETTINGS if key.startswith(f"{section}.")], section)

    def parse_config(self, arguments: list[str]) -> tuple[Config, Any]:
        """The settings, with the bundled flights if they name no file; and all the parsed flags."""
        flags = self.parse_args(arguments)
        given = {key: value for path in flags.config or () for key, value in read_yaml(Path(path)).items()}
        given |= settings_in(flags)
        flags["out"] = flags.get("out") or given.get("out")
        flags["given"] = list(given.items())
        if given.get("data.timezone") == "UTC":
            given.setdefault("data.aware_times", True)
        if given.get("train.init_from") and given.get("data.path"):
            given = _reading_of(Path(given["train.init_from"]).expanduser()) | given
        if given.get("data.path") is None:
            given = read_yaml(BUNDLED / "flights.yaml") | given | {"data.path": str(FLIGHTS)}
        sections: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
        for key in given.keys() & SETTINGS.keys():
            section, name = key.split(".")
            sections[section][name] = given[key]
        return Config.from_dict(sections), flags


def settings_in(flags: Any) -> dict[str, Any]:
    """The settings that were given as flags. An empty value unsets one, as does `null` but for a column."""
    found: dict[str, Any] = {}
    for key in SETTINGS:
        if (text := flags.get(key)) is not None and SETTINGS[key].type == Names:
            found[key] = names_in_flag(text)
        elif text is not None:
            unset = text == "" or (text == "null" and key not in COLUMNS)
            found[key] = None if unset and SETTINGS[key].default is None else _read(key, text)
    return found


def names_in_flag(words: list[str]) -> list[str]:
    """`a b`, `a,b` or `[a, b]`. A name that holds a comma goes in quotes within the brackets."""
    if not (text := " ".join(words)).startswith("["):
        return [name.strip() for word in words for name in word.split(",") if name.strip()]
    try:
        return [str(name) for name in yaml.load(text, yaml.BaseLoader)]
    except yaml.YAMLError:
        raise InputError(f"{text} is not a list: write a,b or [a, b].") from None


def _reading_of(folder: Path) -> dict[str, Any]:
    """The settings by which a run read its log, so that `train.init_from` needs only the new file."""
    from tpp_jax.runs.folder import read_manifest
    from tpp_jax.runs.reading import INHERITED, MEANING

    config = read_manifest(folder)[0].config.data
    return {
        f"data.{key}": getattr(config, key) for key in (*INHERITED, *MEANING, *SIDE_TABLES, "window", "tick")
    }


def read_yaml(path: Path) -> dict[str, Any]:
    """A config file as `{"section.key": value}`. It may also have `out`, and a section for `tune`."""
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): check --config.") from error
    except yaml.YAMLError as error:
        place = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        problem = getattr(error, "problem", "it is not UTF-8 text")
        raise InputError(f"{path}{place} is not valid YAML ({problem}): correct it.") from error
    found: dict[str, Any] = {}
    for key, node in _entries(root, "", path):
        place = f"{path}, line {node.start_mark.line + 1}"
        if key not in (*SETTINGS, *OF_TUNE, "out"):
            is_section = "." not in key and isinstance(node, yaml.MappingNode)
            known = (*SECTIONS, "tune") if is_section else (*SETTINGS, *OF_TUNE)
            raise InputError(f"{place}: there is no setting {key}. Did you mean {_nearest(key, known)}?")
        if key in found:
            raise InputError(f"{place}: {key} is set twice. Keep one.")
        if key in (*OF_TUNE, "model.options"):
            found[key] = _untyped(node)
            continue
        if key != "out" and SETTINGS[key].type == Names and isinstance(node, yaml.SequenceNode):
            found[key] = [str(name.value) for name in node.value]
            continue
        if not isinstance(node, yaml.ScalarNode):
            raise InputError(f"{place}: {key} takes one value. If that is text, put it in quotes.")
        found[key] = None if _is_null(node) else node.value if key == "out" else _read(key, node.value)
    return found


def _entries(node: yaml.Node | None, prefix: str, path: Path) -> Iterator[tuple[str, yaml.Node]]:
    if node is None or _is_null(node):
        return
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f"{path}, line {node.start_mark.line + 1}: write sections that hold `key: value`.")
    for name, value in node.value:
        if not prefix and str(name.value) in (*SECTIONS, "tune"):
            yield from _entries(value, f"{name.value}.", path)
        else:
            yield f"{prefix}{name.value}", value


def _untyped(node: yaml.Node) -> Any:
    """What has no type to be read by: a number if it can be one, `true`, `false`, or text."""
    if isinstance(node, yaml.MappingNode):
        return {str(name.value): _untyped(value) for name, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return list(map(_untyped, node.value))
    if getattr(node, "style", None):  # in quotes
        return node.value
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(node.value)
    return None if _is_null(node) else {"true": True, "false": False}.get(node.value.lower(), node.value)


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _read(key: str, text: str) -> Any:
    """Text that does not fit its setting stays text, for the config to refuse in its own words."""
    if SETTINGS[key].type == Names:
        return names_in_flag([text])
    if SETTINGS[key].type is dict:
        with contextlib.suppress(yaml.YAMLError):
            return _untyped(node) if (node := yaml.compose(text, yaml.SafeLoader)) else {}
    kinds = get_args(SETTINGS[key].type) or (SETTINGS[key].type,)
    if bool in kinds:
        if text.lower() not in TRUTHS:
            raise InputError(f"{key} is {text!r}: give true or false.")
        return TRUTHS[text.lower()]
    if int in kinds or float in kinds:
        for number in (float,) if float in kinds and str not in kinds else (int, float):
            with contextlib.suppress(ValueError):
                return number(text)
    return text


def _nearest(name: str, known: Collection[str]) -> str:
    """The likeliest meaning, which is the same key in another section if there is one."""
    key = name.lstrip("-").rpartition(".")[2]
    same_key = [other for other in known if other.endswith(f".{key}")]
    return difflib.get_close_matches(name, same_key or known, n=1, cutoff=0)[0]
