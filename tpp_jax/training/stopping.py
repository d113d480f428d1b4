"""When training stops early: once it no longer improves, or when a signal asks it to."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from tpp_jax.config import TrainConfig

TOLERANCE_STEPS = 1000  # `train.tolerance` is a gain over this many steps
MOST_COUNTED_STEPS = 5000  # without this cap, a large log with its many steps would stop while it still gains


def still_improving(history: list[dict[str, Any]], config: TrainConfig, impatience: float) -> bool:
    """Whether the last `patience` epochs beat the earlier ones by more than the tolerance.

    The tolerance is multiplied by `impatience` times the nats gained so far, if that is above 1.
    """
    if len(history) < config.patience:
        return True
    scores = [record["validation_ll_per_event"] for record in history]
    scores = [-np.inf if score is None else score for score in scores]
    best_recent = max(scores[-config.patience :])
    best_earlier = max(scores[: -config.patience], default=-np.inf)

    recent_steps = sum(record["steps"] for record in history[-config.patience :])
    wanted_gain = config.tolerance * min(recent_steps, MOST_COUNTED_STEPS) / TOLERANCE_STEPS
    if np.isfinite([scores[0], best_earlier]).all():
        wanted_gain *= max(1, impatience * (best_earlier - scores[0]))
    return best_recent > best_earlier + wanted_gain


@contextlib.contextmanager
def deferring_signals(received: list[int]) -> Iterator[None]:
    """Add Ctrl-C and SIGTERM to `received`, so that the loop can save between two steps and then stop."""
    # Only the main thread may set handlers.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
