"""The errors that a user can put right. The command line prints them without a traceback."""

import sys
import warnings
from numbers import Integral


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message names the cause and the remedy."""


class NumericalError(RuntimeError):
    """Training diverged or a simulated process exploded. The message says what to change."""


class InputWarning(UserWarning):
    """The result is valid, but depends on something that the user may not expect."""


def warn(message: str) -> None:
    """Issue an `InputWarning` that points at the first line outside this package, which is the user's."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame = frame.f_back
        level += 1
    warnings.warn(message, InputWarning, stacklevel=level)


def require_whole(name: str, value: object, least: int, most: int = 2**31 - 1) -> None:
    """Refuse an argument that is not a whole number from `least` to `most`."""
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"`{name}` is {value!r}: give a whole number from {least} to {most:,}.")
