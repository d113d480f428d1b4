"""What is known of every user at one instant."""

from typing import Any

from tpp_jax.inference.trained import Trained
from tpp_jax.runs.states import States


def read_snapshot(run: Trained, source: Any, now: Any, reading: dict[str, Any]) -> States:
    """The users of a file at `now`, with all their events."""
    return States.unread(run, source, reading, now)
