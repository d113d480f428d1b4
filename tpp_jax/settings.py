"""The one check that every section of the config passes."""

import functools
from dataclasses import fields
from typing import Any, Literal, NoReturn, get_args, get_origin

import numpy as np

from tpp_jax.errors import InputError

_WORDS = {str: "text", float: "a number", int: "a whole number", bool: "true or false", dict: "{name: value}"}


def check_settings(config: Any, section: str, at_least: dict[str, int]) -> None:
    """Each value is of its setting's type, and numbers are positive unless `at_least` says otherwise."""
    for key, kind, kinds in _settings_of(type(config)):  # type: ignore[arg-type]
        value = getattr(config, key)
        if value is getattr(type(config), key):  # the default, as most are whenever a config is copied
            continue
        value = value.item() if isinstance(value, np.generic) else value
        if bool in kinds and isinstance(value, int) and value in (0, 1):
            value = bool(value)
        object.__setattr__(config, key, value)
        require_type(config, section, key, kind)
        # A setting that may be text too is a duration or an instant, which has its own reader.
        if value is not None and (int in kinds or float in kinds) and str not in kinds:
            floor = at_least.get(key)
            if not (value > 0 if floor is None else value >= floor):
                limit = "above 0" if floor is None else f"of {floor} or more"
                refuse(config, section, key, f"{_in_words(kind)} {limit}")


def require_type(config: Any, section: str, key: str, kind: Any) -> None:
    if not _fits(getattr(config, key), kind):
        refuse(config, section, key, _in_words(kind))


@functools.cache
def _settings_of(section: type) -> list[tuple[str, Any, tuple]]:
    return [(field.name, field.type, get_args(field.type) or (field.type,)) for field in fields(section)]


def refuse(config: Any, section: str, key: str, wanted: str) -> NoReturn:
    verb = "choose" if wanted.startswith("one of") else "give"
    raise InputError(f"{section}.{key} is {getattr(config, key)!r}: {verb} {wanted}.")


def choices_of(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for option in get_args(kind) for choice in choices_of(option)]


def _fits(value: object, kind: Any) -> bool:
    if type(value) is kind:
        return True
    if get_origin(kind) is tuple:
        return isinstance(value, tuple)
    if get_origin(kind) is Literal:
        return isinstance(value, str) and value in get_args(kind)
    if get_args(kind):
        return any(_fits(value, option) for option in get_args(kind))
    if isinstance(value, bool):
        return kind is bool
    return isinstance(value, (int, float) if kind is float else kind)


def _in_words(kind: Any) -> str:
    if choices := choices_of(kind):
        return "one of " + ", ".join(map(repr, choices))
    if get_args(kind):
        return " or ".join(_in_words(option) for option in get_args(kind) if option is not type(None))
    return _WORDS.get(kind, f"a {kind.__name__}")
