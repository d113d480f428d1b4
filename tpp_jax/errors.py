"""The errors that a user can put right. The command line prints them without a traceback."""

from numbers import Integral


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message names the cause and the remedy."""


class NumericalError(RuntimeError):
    """Training diverged or a simulated process exploded. The message says what to change."""


def require_whole(name: str, value: object, least: int, most: int = 2**31 - 1) -> None:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"`{name}` is {value!r}: give a whole number from {least} to {most:,}.")
