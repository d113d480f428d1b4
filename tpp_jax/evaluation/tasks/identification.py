"""Whether a sequence is likelier under its own user's references than under another user's."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.baselines.counting import Baseline
from tpp_jax.baselines.past import count_past
from tpp_jax.evaluation.estimates import means
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.sample import Moments, SequenceSample
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.batching.references import reference_ranges
from tpp_jax.events.segments import ranges
from tpp_jax.process.base import take

FIRST_EVENTS = (1, 2, 5, 10, 20)  # a sequence is judged after so many events, and also as a whole
TIE = 1e-6  # nats


def measure(held_out: HeldOut) -> dict[str, Any]:
    sample = held_out.once(SequenceSample)
    members, others = impostors(sample)
    given, lengths = sample.given[members], sample.lengths[members]

    # A case is a member and a part of its sequence, which it must be long enough for.
    names = [f"first_{count}" for count in FIRST_EVENTS] + ["whole"]
    slots_covered = np.stack([given + count for count in FIRST_EVENTS] + [lengths + 1])
    is_whole = np.arange(len(names))[:, None] == len(FIRST_EVENTS)
    part, case = np.nonzero((slots_covered <= lengths) | is_whole)
    member = members[case]

    # Every case is scored twice: after its own past, and then after the impostor's.
    moments = np.tile(member, 2), np.tile(slots_covered[part, case], 2), np.append(member, others[case])
    scores = {"model": _by_model(sample, *moments)}
    scores |= {name: _by_baseline(sample, each, *moments) for name, each in held_out.baselines.items()}

    def figures(source: str, number: int) -> dict[str, float]:
        own, other = scores[source].reshape(2, -1)[:, part == number]
        tied = np.abs(own - other) <= TIE
        wrong = np.where(tied, 0.5, other > own)
        return means(sample.units[member[part == number]], error_rate=wrong, tied_share=tied)

    low, high = reference_ranges(held_out.data, sample.eligible)
    available = int((high - low > 1).sum()) if len(members) else 0
    return {"sequences": len(members), "available": available} | {
        name: {
            "sequences": int((part == number).sum()),
            **figures("model", number),
            "baselines": {source: figures(source, number) for source in held_out.baselines},
        }
        for number, name in enumerate(names)
    }


def impostors(sample: SequenceSample) -> tuple[Int[np.ndarray, " cases"], Int[np.ndarray, " cases"]]:
    """Members that have references, and for each a member of another user with about as many."""
    count = (sample.references >= 0).sum(1)
    user = sample.held_out.data.user[sample.index]
    rng = sample.held_out.rng("impostors")
    candidates = np.flatnonzero(count)
    has_two_users = len(np.unique(user[candidates])) > 1
    members = candidates[: sample.held_out.cap(1000, 2**21) if has_two_users else 0]

    def impostor(member: int) -> int:
        others = candidates[user[candidates] != user[member]]
        distance = np.abs(count[others] - count[member])
        return int(rng.choice(others[distance == distance.min()]))

    return members, np.array([impostor(member) for member in members.tolist()], int)


def _by_model(
    sample: SequenceSample, member: Moments, position: Moments, past_of: Moments
) -> Float[np.ndarray, " moments"]:
    scores = np.zeros(len(member))
    for moments, belief in sample.beliefs(member, position, past_of):
        scores[moments] = np.logaddexp.reduce(belief.log_weights, 1)
    return scores


def _by_baseline(
    sample: SequenceSample, baseline: Baseline, member: Moments, position: Moments, past_of: Moments
) -> Float[np.ndarray, " moments"]:
    if not len(member):
        return np.zeros(0)
    # What each sequence's own earlier events hold, with no references.
    order = np.argsort(sample.index)
    alone = count_past(sample.held_out.data, sample.held_out.columns, sample.index[order], personalised=False)
    first_slot = np.flatnonzero(alone.slots.first)[np.argsort(order)]

    # Each distinct pair of a sequence and a past is scored once, with that past's references added.
    pairs, pair = np.unique(member * len(sample) + past_of, return_inverse=True)
    members, pasts = np.divmod(pairs, len(sample))
    sizes = sample.lengths[members] + 1
    own = take(alone, ranges(first_slot[members], sizes))
    references, past = sample.reference_tally, np.repeat(pasts, sizes)
    both = own._replace(
        same_mark=own.same_mark + references.counts[past, own.slots.mark],
        events=own.events + references.counts.sum(1)[past],
        time=own.time + references.time[past],
        previous=np.where(own.previous < 0, references.previous[past], own.previous),
    )
    terms = baseline.log_likelihood(both)
    so_far = sum_before(terms, own.slots.first) + terms
    return so_far[(np.cumsum(sizes) - sizes)[pair] + position - 1]
