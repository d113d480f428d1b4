"""Reading a YAML config.

PyYAML guesses each value's type by the rules of YAML 1.1, which make `1e-3` text, and a column called `007`
or `no` a number or a truth value. So a setting's value is kept as it was written, to be read like a flag's.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import yaml

from tpp_jax.config import SECTIONS, SETTINGS
from tpp_jax.errors import InputError
from tpp_jax.events.config import Names
from tpp_jax.settings import nearest

FILE_SECTIONS = (*SECTIONS, "tune")
# These keys have no declared type to read their values by, so `Loader` guesses.
UNTYPED_KEYS = ("model.options", "tune.trials", "tune.space")
FILE_KEYS = (*SETTINGS, *UNTYPED_KEYS, "out")

GUESSES = {
    "null": r"|~|null",
    "bool": r"true|false",
    "int": r"[-+]?(0|[1-9]\d*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+|\.?inf)",
}


class Loader(yaml.SafeLoader):
    """Guesses only the types in `GUESSES`, keeps names as text, and refuses a name that is repeated."""

    yaml_implicit_resolvers: ClassVar[dict] = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"({text})$", re.I)) for tag, text in GUESSES.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for name_node, value_node in node.value:
            name = str(name_node.value)
            if name in mapping:
                raise yaml.MarkedYAMLError(problem=f"{name} is set twice", problem_mark=name_node.start_mark)
            mapping[name] = self.construct_object(value_node, deep)
        return mapping


def read_yaml(path: Path) -> dict[str, Any]:
    """A config file's values by `section.key`. A setting's value is text, a list of names, or `None`."""
    try:
        content = path.read_bytes()
        guessed = yaml.load(content, Loader)
        written = yaml.load(content, yaml.BaseLoader)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): check --config.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML ({error.problem}): correct it.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML (it is not UTF-8 text): correct it.") from error
    if guessed is None:
        return {}
    if not isinstance(guessed, dict):
        raise InputError(f"{path} is not a config: write sections that hold `key: value`.")

    texts = dict(_dotted(written))
    values: dict[str, Any] = {}
    for key, value in _dotted(guessed):
        if key in FILE_SECTIONS and value is None:  # an empty section
            continue
        if key in values:
            raise InputError(f"{path}: {key} is set twice. Keep one.")
        _check_entry(path, key, value)
        values[key] = value if key in UNTYPED_KEYS or value is None else texts[key]
    return values


def _dotted(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The entries of a file, with `train: {epochs: 3}` spelt as `train.epochs: 3`."""
    for name, value in document.items():
        if name in FILE_SECTIONS and isinstance(value, dict):
            yield from ((f"{name}.{key}", item) for key, item in value.items())
        else:
            yield name, value


def _check_entry(path: Path, key: str, value: Any) -> None:
    if key in FILE_SECTIONS:
        raise InputError(f"{path}: {key} is a section, so write `key: value` under it.")
    if key not in FILE_KEYS:
        looks_like_section = "." not in key and isinstance(value, dict)
        meant = nearest(key, FILE_SECTIONS if looks_like_section else FILE_KEYS)
        raise InputError(f"{path}: there is no setting {key}. Did you mean {meant}?")
    is_list_of_names = isinstance(value, list) and key in SETTINGS and SETTINGS[key].type == Names
    if isinstance(value, list | dict) and key not in UNTYPED_KEYS and not is_list_of_names:
        raise InputError(f"{path}: {key} takes one value. If that is text, put it in quotes.")
