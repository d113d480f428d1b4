"""What the report shows of single sequences and users, beyond the figures of metrics.json."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.evaluation.sample import SequenceSample
from tpp_jax.evaluation.tasks.continuations import Future, model_futures, true_futures
from tpp_jax.evaluation.tasks.sampling import events_seen
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.intensities import intensities
from tpp_jax.inference.tracking import embed

SEQUENCES = 3  # that the report shows
FUTURES = 6  # sampled for each of them
PERCENT_SEEN = 30  # of a sequence's events, before its futures begin
LEGIBLE_EVENTS = 10, 30  # the fewest and the most events that make a clear plot
MAPPED_USERS = 1500
GAP_POINTS = 64  # at which the intensity is plotted in each gap


class Showcase(NamedTuple):
    """A real sequence, the total intensity along it, and futures sampled from `cut` on."""

    user: str
    events: Future
    end: float
    times: Float[np.ndarray, " points"]
    intensity: Float[np.ndarray, " points"]
    cut: float
    futures: list[Future]


class UserMap(NamedTuple):
    places: Float[np.ndarray, "users 2"]
    favourite: Int[np.ndarray, " users"]  # the most frequent mark
    events: Float[np.ndarray, " users"]


def showcases(sample: SequenceSample) -> list[Showcase]:
    """The first few users of the sample that have a sequence of a legible length."""
    data = sample.held_out.data
    order = np.argsort(np.abs(sample.lengths - sample.lengths.clip(*LEGIBLE_EVENTS)), kind="stable")
    members = _first_of_each_user(sample, order)[:SEQUENCES]
    seen = events_seen(sample, members, PERCENT_SEEN)
    rng = sample.held_out.rng("showcases")
    futures = model_futures(sample, np.repeat(members, FUTURES), np.repeat(seen, FUTURES), rng)
    events = true_futures(sample, members, np.zeros_like(members))
    cuts = sample.now(members, seen)
    return [
        Showcase(
            data.user_ids[data.user[sample.index[member]]],
            events[n],
            float(sample.ends[member]),
            *intensity_along(sample, member),
            float(cuts[n]),
            futures[n * FUTURES : (n + 1) * FUTURES],
        )
        for n, member in enumerate(members.tolist())
    ]


def _first_of_each_user(
    sample: SequenceSample, members: Int[np.ndarray, " members"]
) -> Int[np.ndarray, " users"]:
    _, first = np.unique(sample.held_out.data.user[sample.index[members]], return_index=True)
    return members[np.sort(first)]


def intensity_along(
    sample: SequenceSample, member: int
) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]:
    """Times in every scored gap, and the total intensity there, averaged over the draws of z."""
    position = np.arange(sample.given[member], sample.lengths[member] + 1)
    position = position[sample.slots.gap[sample.first[member] + position] > 0]
    slot = sample.first[member] + position
    elapsed = sample.slots.gap[slot, None] * np.linspace(0, 1, GAP_POINTS) ** 2  # dense after the event
    at = np.repeat(position, GAP_POINTS), elapsed.ravel()
    total = intensities(sample.held_out.run, sample.histories, member, *at, sample.draws, total=True)
    return (sample.opens[slot, None] + elapsed).ravel(), total[:, 0]


def user_map(sample: SequenceSample) -> UserMap | None:
    """The first two principal components of the users' vectors, or else of their shares of the marks."""
    run = sample.held_out.run
    newest_first = np.argsort(-sample.index)
    members = np.sort(_first_of_each_user(sample, newest_first))
    if run.model.personalised:
        members = members[(sample.references[members] >= 0).any(1)]
    members = members[:MAPPED_USERS]
    if len(members) < 3:
        return None
    counts = sample.tally(members, sample.lengths[members]).counts
    events = counts.sum(1)
    histories = Histories.in_data(sample.held_out.data, sample.index[members])
    vectors = embed(run, histories) if run.model.remembers else np.sqrt(counts / events[:, None])
    left, spread, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    places = np.pad(left * spread, [(0, 0), (0, 1)])[:, :2]  # vectors may have only one dimension
    return UserMap(places.astype(np.float64), counts.argmax(1), events)
