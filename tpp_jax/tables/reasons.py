"""A line for each user, with the facts of their past on which the model's answer rests."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from tpp_jax.events.clock import Clock
from tpp_jax.runs.snapshots import Snapshot, Users


class Facts(NamedTuple):
    events: Float[np.ndarray, " users"]
    visits: Float[np.ndarray, " users"]  # a burst of events is one visit
    usual_gap: Float[np.ndarray, " users"]  # between visits
    silence: Float[np.ndarray, " users"]
    is_open: Bool[np.ndarray, " users"]


def reasons(snapshot: Snapshot, users: Users, facts: Facts) -> list[str]:
    model, clock = snapshot.run.model, snapshot.clock
    noun = "order" if model.has_baskets else "event"

    def counted(events: float) -> str:
        return f"{events:,.0f} {noun}{'s' * (round(events) != 1)}"

    if model.windowed:  # It reads only the windows that the snapshot holds, so older facts are no reason.
        held, span = (column[users] for column in snapshot.activity())
        pasts = [
            f"{counted(events)} in the last {_spelled(time, clock)}"
            for events, time in zip(held, span, strict=True)
        ]
    else:
        pasts = []
        for events, visits, gap, silence, _ in zip(*facts, strict=True):
            if np.isnan(gap):
                pace = " in one visit" if events > 1 else ""
            else:
                in_visits = f" in {visits:,.0f} visits" if visits < events else ""
                pace = f"{in_visits}, about every {_spelled(gap, clock)}"
            is_known = not np.isnan(events)
            pasts.append(
                f"{counted(events)}{pace}; silent for {_spelled(silence, clock)}" if is_known else ""
            )
    return [
        past if is_open else "Ended with a final mark"
        for past, is_open in zip(pasts, facts.is_open, strict=True)
    ]


def _spelled(duration: float, clock: Clock) -> str:
    """In the largest unit of which it is at least one."""
    if not clock.dated:
        return f"{duration:,.3g} {clock.unit}" if duration < 100 else f"{duration:,.0f} {clock.unit}"
    units = {"day": duration, "hour": 24 * duration, "minute": 1440 * duration}
    unit = next((unit for unit, amount in units.items() if amount >= 1 - 1e-9), "minute")
    count = round(units[unit])
    return f"{count:,} {unit}{'s' * (count != 1)}"
