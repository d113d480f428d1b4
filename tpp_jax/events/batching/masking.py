"""Hiding parts of some training streams, so that the model also learns to do without them.

Each function takes flat slots in which `first` marks the start of each stream, and may change them in place.
"""

import numpy as np
from jaxtyping import Int

from tpp_jax.events.features import UNKNOWN
from tpp_jax.events.segments import rank_in_run
from tpp_jax.events.slots import Instant, Slots, map_slots

RESTARTED = 0.1  # the share of streams whose past is forgotten at a random time
WITHOUT_CLOCK = 0.05  # the share whose instants are unknown
WITHOUT_DETAILS = 0.05  # the share with no features or amounts at all
FEATURES_STOP = 0.3  # the share whose events' features stop at a random event
LATEST_STOP = 64  # that event's number is log-uniform up to this


def restart_some(slots: Slots, span: float, rng: np.random.Generator) -> Slots:
    """Start some streams again from the initial state, which thereby learns what an unknown user does.

    The time of a restart must not depend on the user's events. It is uniform over the `span` of the log.
    """
    gap_ends = np.cumsum(slots.gap)
    firsts = np.flatnonzero(slots.first)
    lasts = np.append(firsts[1:], len(gap_ends)) - 1
    times = gap_ends[lasts] - span * rng.random(len(firsts))
    restarted = (rng.random(len(firsts)) < RESTARTED) & (times > gap_ends[firsts])
    times = times[restarted]

    # The slot that holds each of those times becomes two: a quiet one, and the first of a new stream.
    split = np.searchsorted(gap_ends, times)
    time_left = np.minimum(gap_ends[split] - times, slots.gap[split])
    source = np.insert(np.arange(len(gap_ends)), split, split)
    slots = map_slots(lambda field: field[source], slots)
    before = split + np.arange(len(split))
    after = before + 1
    slots.event[before] = False
    slots.scored[before] = False
    slots.gap[before] -= time_left
    slots.gap[after] = time_left
    slots.first[after] = True
    set_clock_to_end_of_gap(slots, after, before)
    return slots


def set_clock_to_end_of_gap(
    slots: Slots, changed: Int[np.ndarray, " chosen"], source: Int[np.ndarray, " chosen"]
) -> None:
    """Make the slots at `changed` open at the instants at which the gaps at `source` end."""
    if slots.clock is not None:
        end = Instant.of(slots.clock.days[source] + slots.gap[source])
        slots.clock.minute[changed] = end.minute
        slots.clock.fraction[changed] = end.fraction


def hide_some_clocks(slots: Slots, rng: np.random.Generator) -> None:
    """The model then learns to read sequences that come without an origin."""
    if slots.clock is not None:
        stream = np.cumsum(slots.first) - 1
        hidden = rng.random(stream[-1] + 1) < WITHOUT_CLOCK
        slots.clock.fraction[hidden[stream]] = -1


def hide_some_details(slots: Slots, rng: np.random.Generator) -> None:
    """A simulation does not know the features of its events, so in some streams they stop at a random event.

    The model then learns what follows on average. A few streams have no features or amounts at all, like
    the sequences that a user builds by hand.
    """
    if slots.details is None:
        return
    stream = np.cumsum(slots.first) - 1
    kind_draw, stop_draw = rng.random((2, stream[-1] + 1))[:, stream]
    bare = kind_draw < WITHOUT_DETAILS
    past_stop = rank_in_run(slots.first) >= np.floor(LATEST_STOP**stop_draw)
    stopped = (kind_draw > 1 - FEATURES_STOP) & past_stop
    if slots.details.features is not None:
        slots.details.features[bare | stopped] = UNKNOWN
    if slots.details.user_features is not None:
        slots.details.user_features[bare] = UNKNOWN
    if slots.details.amount is not None:
        slots.details.amount[bare] = np.nan


def give_one_event_the_reserved_mark(slots: Slots, reserved: int) -> None:
    """Once in each epoch, for packed slots. Otherwise that mark's rate would fall to zero in a log with no
    rare marks."""
    slot = np.unravel_index(np.argmax(slots.scored), slots.scored.shape)
    slots.mark[slot] = reserved
    if slots.details is not None and slots.details.items is not None:
        items = slots.details.items[slot]
        items[(items <= reserved).sum() - 1] = reserved  # in place of the last, so that they stay in order
