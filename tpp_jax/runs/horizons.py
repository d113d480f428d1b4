"""How far ahead a table may look."""

import math
from typing import Any

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.inference.trained import Trained
from tpp_jax.io.strays import DAYS_PER_YEAR


def require_within_reach(length: float, run: Trained, given: Any, name: str) -> None:
    """Refuse a duration of 0, or one longer than a horizon may be. `given` and `name` are for the message."""
    if length == 0:
        raise InputError(f"{name} is {given!r}: give a duration above 0.")
    if run.clock.dated:
        longest: float = math.ceil(limits.MAX_HORIZON_YEARS * DAYS_PER_YEAR)
        limit = f"{limits.MAX_HORIZON_YEARS} years"
    else:
        longest = limits.MAX_HORIZON_WINDOWS * run.model.window
        limit = f"{limits.MAX_HORIZON_WINDOWS:,} of the run's windows"
    if length > longest:
        raise InputError(f"{name} is {given!r}, above the limit of {limit}: give a shorter one.")
