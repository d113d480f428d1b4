"""The errors that a user can put right. The command line prints them without a traceback."""


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message names the cause and the remedy."""


class NumericalError(RuntimeError):
    """Training diverged or a simulated process exploded. The message says what to change."""
