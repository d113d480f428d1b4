"""What the report shows of single sequences and users, beyond the figures of metrics.json."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.evaluation.sample import SequenceSample
from tpp_jax.evaluation.tasks.continuations import Future, model_futures, true_futures
from tpp_jax.evaluation.tasks.sampling import events_seen
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.model import Model
from tpp_jax.process.base import State

SEQUENCES, FUTURES, PERCENT_SEEN = 3, 6, 30
LEGIBLE_EVENTS = 10, 30
MAPPED_USERS = 1500
GAP_POINTS = 64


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
    _, firsts = np.unique(data.user[sample.index[order]], return_index=True)
    members = order[np.sort(firsts)[:SEQUENCES]]
    seen, rng = events_seen(sample, members, PERCENT_SEEN), sample.held_out.rng("showcases")
    futures = model_futures(sample, np.repeat(members, FUTURES), np.repeat(seen, FUTURES), rng)
    events, cuts = true_futures(sample, members, 0 * members), sample.now(members, seen)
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


def intensity_along(
    sample: SequenceSample, member: int
) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]:
    """Times in every scored gap, and the total intensity there, averaged over the draws of z."""
    position, unit = (
        np.arange(sample.given[member], sample.lengths[member] + 1),
        sample.rows.model.scales.unit,
    )
    slot = sample.first[member] + position
    elapsed = sample.slots.gap[slot, None] * np.linspace(0, 1, GAP_POINTS) ** 2
    intensity = np.empty(elapsed.shape)
    for which, states, so_far in sample.beliefs(np.full(len(slot), member), position):
        log_weights, nodes = so_far - so_far.max(1, keepdims=True), GAP_POINTS * so_far.shape[1]
        intensity[which] = sample.rows(_intensity, states, log_weights, elapsed[which] / unit, nodes=nodes)
    kept = sample.slots.gap[slot] > 0
    return (sample.opens[slot, None] + elapsed)[kept].ravel(), intensity[kept].ravel() / unit


def _intensity(
    model: Model,
    decoder: Decoder,
    states: State,
    log_weights: Float[Array, " draws"],
    elapsed: Float[Array, " points"],
) -> Float[Array, " points"]:
    by_draw = jax.vmap(jax.vmap(decoder.total_intensity, (None, 0)), (0, None))(states, elapsed)
    return jnp.sum(jax.nn.softmax(log_weights)[:, None] * by_draw, 0)


def user_map(sample: SequenceSample) -> UserMap | None:
    """The first two principal components of z; without an encoder, of the users' shares of the marks."""
    newest_first = np.argsort(-sample.index)
    members = np.sort(newest_first[np.unique(sample.held_out.data.user[sample.index[newest_first]], True)[1]])
    personalised = sample.held_out.run.model.personalised
    if personalised:
        members = members[(sample.references[members] >= 0).any(1)]
    members = members[:MAPPED_USERS]
    if len(members) < 3:
        return None
    counts = sample.tally(members, sample.lengths[members]).counts
    events = counts.sum(1)
    vectors = sample.encoded[1][members] if personalised else np.sqrt(counts / events[:, None])
    left, spread, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    places = np.pad(left * spread, [(0, 0), (0, 1)])[:, :2]
    return UserMap(places.astype(np.float64), counts.argmax(1), events)
