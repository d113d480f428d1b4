"""Checking settings against the dataclasses that declare them.

jsonargparse decides whether a value has a type, and reads text as a type. This module adds lower limits,
and one-line messages that name the setting.
"""

import difflib
import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import MISSING, fields
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from jsonargparse import ArgumentError, ArgumentParser

from tpp_jax.errors import InputError

Settings = TypeVar("Settings")

TYPE_NAMES = {
    str: "text",
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    dict: "{name: value}",
}


def build(kind: type[Settings], values: Mapping[str, Any], prefix: str) -> Settings:
    """Fill in a user's dataclass, and refuse a value that is unknown, missing or of the wrong type.

    The `prefix`, such as `model.options.`, goes before each name in a message.
    """
    declared = {setting.name: setting for setting in fields(kind)}  # type: ignore[arg-type]
    refuse_unknown(values, declared, prefix)
    types = get_type_hints(kind)
    for name, setting in declared.items():
        if name in values:
            _require_type(prefix + name, values[name], types[name])
        elif setting.default is MISSING and setting.default_factory is MISSING:
            raise InputError(f"The setting {prefix}{name} has no default: give it a value.")
    return kind(**values)


def check_settings(config: Any, section: str, at_least: Mapping[str, int]) -> None:
    """Check one section of the config, and replace its NumPy values by plain ones.

    Each value must have the type of its setting. A number must be above 0, unless `at_least` has another
    limit for it.
    """
    for setting in fields(config):
        value = getattr(config, setting.name)
        if value is setting.default:  # most are, so copying a config is cheap
            continue
        key = f"{section}.{setting.name}"
        types = alternatives_of(setting.type)
        if isinstance(value, np.generic):
            value = value.item()
        if bool in types and isinstance(value, int) and value in (0, 1):
            value = bool(value)
        _require_type(key, value, setting.type)
        object.__setattr__(config, setting.name, value)

        # A number that may also be text is a duration or an instant, which is checked when it is read.
        if type(value) in (int, float) and str not in types:
            limit = at_least.get(setting.name)
            if limit is None and not value > 0:
                refuse(key, value, f"{_describe(setting.type)} above 0")
            if limit is not None and not value >= limit:
                refuse(key, value, f"{_describe(setting.type)} of {limit} or more")


def refuse(key: str, value: object, wanted: str) -> NoReturn:
    verb = "choose" if wanted.startswith("one of") else "give"
    raise InputError(f"{key} is {value!r}: {verb} {wanted}.")


def refuse_unknown(given: Iterable[str], known: Collection[str], prefix: str = "") -> None:
    for name in given:
        if name not in known:
            remedy = f"Did you mean {prefix}{nearest(str(name), known)}?" if known else "Leave it out."
            raise InputError(f"There is no setting {prefix}{name}. {remedy}")


def nearest(name: str, known: Collection[str]) -> str:
    """The known setting or flag that was probably meant. The same key in another section comes first."""
    key = name.lstrip("-").rpartition(".")[2]
    same_key = [other for other in known if other.endswith(f".{key}")]
    return difflib.get_close_matches(name, same_key or known, n=1, cutoff=0)[0]


@functools.lru_cache(maxsize=1024, typed=True)
def convert(value: Any, kind: Any) -> Any:
    """A hashable value as jsonargparse reads it for a type. One that does not fit raises `ArgumentError`."""
    parser = ArgumentParser(exit_on_error=False)
    # The value goes in a list, because a bare `None` would count as not given and escape the check.
    parser.add_argument("--checked", type=list[kind])
    return parser.parse_object({"checked": [value]}).checked[0]


def alternatives_of(kind: Any) -> tuple[Any, ...]:
    """The members of a union, or else the type alone."""
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def choices_of(kind: Any) -> list[str]:
    """The names that a `Literal` type allows."""
    literals = [member for member in alternatives_of(kind) if get_origin(member) is Literal]
    return [choice for literal in literals for choice in get_args(literal)]


def _require_type(key: str, value: Any, kind: Any) -> None:
    # An exact match needs no parser, which would misread the text "null" and empty a subclass of dict.
    if type(value) in alternatives_of(kind) or (kind is dict and isinstance(value, dict)):
        return
    try:
        # jsonargparse would also take the text "3" for a number, which from Python is a mistake.
        fits = convert(value, kind) == value
    except (ArgumentError, TypeError):  # the second is for a value that cannot be hashed, such as a list
        fits = False
    if not fits:
        refuse(key, value, _describe(kind))


def _describe(kind: Any) -> str:
    """A type in a few words. The messages of jsonargparse take several lines and show Python's classes."""
    if choices := choices_of(kind):
        return "one of " + ", ".join(map(repr, choices))
    members = [member for member in alternatives_of(kind) if member is not NoneType]
    return " or ".join(TYPE_NAMES.get(member, f"a {member.__name__}") for member in members)
