"""Telling a simulated future that has run away from one that is only busy.

A model can feed on its own events: each short gap raises the rate, which shortens the next gap. A few such
paths then decide a mean. A path has run away if it has several times as many events as each of these:

- what the user's own past suggests for the horizon;
- what the busiest user of the training data would have in it;
- the user's median path. This counts only up to a point, since all of a user's paths may run away.

A stable time law is exempt. Its rare long paths are those of a user who turns out to be busy, and belong in
the mean.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.errors import NumericalError
from tpp_jax.events.dataset import EventData
from tpp_jax.inference.sampling import MAX_EVENTS
from tpp_jax.models.decoders.factored import FactoredDecoder
from tpp_jax.runs.snapshots import Snapshot

MARGIN = 6  # A path may have this many times the plausible number of events.
ALWAYS_PLAUSIBLE = 25  # events
MOST_TRUST = 10  # The median path raises the plausible number by at most this factor.
HARMLESS_SHARE = 0.02  # Long paths that hold no more of a user's simulated events do not move the mean.
NAMED_USERS = 5  # in the message

PerUser = Float[np.ndarray, " users"]


def busiest_in(data: EventData) -> tuple[float, float]:
    """The most events that a user had in one window of training, and as a mean over all its windows."""
    index = data.indices("train")
    user, events = data.user[index], data.sequences.lengths(index)
    return float(events.max()), float(np.bincount(user, events).max() / np.bincount(user).max())


def plausible_counts(snapshot: Snapshot, horizon: float) -> PerUser:
    """The most events that the data suggests for each user within the horizon."""
    model = snapshot.run.model
    scales = model.scales
    if isinstance(model.decoder, FactoredDecoder) and model.decoder.time_law.IS_STABLE:
        return np.full(len(snapshot.user_ids), float(MAX_EVENTS))
    events, age = snapshot.activity()
    # A user's whole past may have been one burst, which may come again. And n events are extrapolated at
    # most n-fold, since two orders a minute apart say nothing of a rate.
    own = events * np.maximum(horizon / np.maximum(age, horizon / np.maximum(events, 1)), 1)
    if scales.busiest:
        in_one_window, per_window = scales.busiest
        busiest = in_one_window + per_window * horizon / model.window
    else:
        # Older runs did not record it, so the busiest user at hand stands in. So does the mean gap over the
        # median gap, which is large if most of the training events came in bursts.
        busiest = max(own.max(initial=0), scales.mean)
    average = horizon / (scales.mean * scales.unit)
    return np.maximum(own, max(busiest, average, ALWAYS_PLAUSIBLE))


def certain_runaway(plausible: PerUser) -> Int[np.ndarray, " users"]:
    """A path with more events has run away whatever the others do, so the sampler need not finish it."""
    return np.minimum(MARGIN * MOST_TRUST * plausible, MAX_EVENTS).astype(int)


def have_run_away(counts: Int[np.ndarray, "users samples"], plausible: PerUser) -> Int[np.ndarray, " found"]:
    """The users who have a runaway among their paths, given the number of events on each."""
    limit = MARGIN * np.clip(np.median(counts, 1), plausible, MOST_TRUST * plausible)
    on_long_paths = (counts * (counts > limit[:, None])).sum(1)
    return np.flatnonzero(on_long_paths > HARMLESS_SHARE * counts.sum(1))


def refusal(user_ids: Sequence[str], events: int) -> NumericalError:
    names = ", ".join(map(repr, user_ids[:NAMED_USERS]))
    if len(user_ids) > NAMED_USERS:
        names += f" and {len(user_ids) - NAMED_USERS:,} more"
    return NumericalError(
        f"The model runs away for user{'s' * (len(user_ids) > 1)} {names}: a simulated future reached "
        f"{events:,} events, which is not plausible. Train again with the default model, shorten the "
        "horizon, or leave them out."
    )
