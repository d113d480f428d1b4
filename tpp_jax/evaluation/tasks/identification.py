"""Whether a sequence is likelier under its own user's references than under another user's."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.baselines.counting import Baseline, Past, count_past
from tpp_jax.evaluation.estimates import means
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.sample import Moments, SequenceSample
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.batching.references import reference_ranges
from tpp_jax.events.sequences import ranges
from tpp_jax.process.base import take

FIRST_EVENTS = (1, 2, 5, 10, 20)
TIE = 1e-6  # nats


def measure(held_out: HeldOut) -> dict[str, Any]:
    sample = held_out.once(SequenceSample)
    members, others = impostors(sample)
    scored = (sample.lengths - sample.given)[members]
    # For each part, the members that are long enough, and how many of their slots it covers.
    parts = {f"first_{n}": (scored >= n, sample.given[members] + n) for n in FIRST_EVENTS}
    parts["whole"] = scored > 0, sample.lengths[members] + 1
    part, case = np.nonzero(np.stack([long_enough for long_enough, _ in parts.values()]))
    member, position = members[case], np.stack([slots for _, slots in parts.values()])[part, case]

    both = np.tile(member, 2), np.tile(position, 2), np.append(member, others[case])
    scores = {"model": _by_model(sample, *both)}
    scores |= {name: _by_baseline(sample, baseline, *both) for name, baseline in held_out.baselines.items()}

    def figures(source: str, number: int) -> dict[str, float]:
        own, other = scores[source].reshape(2, -1)[:, part == number]
        tied = np.abs(own - other) <= TIE
        wrong = np.where(tied, 0.5, other > own)
        return means(sample.units[member[part == number]], error_rate=wrong, tied_share=tied)

    low, high = reference_ranges(held_out.data, sample.eligible)
    return {"sequences": len(members), "available": int((high - low > 1).sum()) * bool(len(members))} | {
        name: {
            "sequences": int((part == number).sum()),
            **figures("model", number),
            "baselines": {source: figures(source, number) for source in held_out.baselines},
        }
        for number, name in enumerate(parts)
    }


def impostors(sample: SequenceSample) -> tuple[Int[np.ndarray, " cases"], Int[np.ndarray, " cases"]]:
    """Members that have references, and for each a member of another user with about as many."""
    count, user = (sample.references >= 0).sum(1), sample.held_out.data.user[sample.index]
    candidates, rng = np.flatnonzero(count), sample.held_out.rng("impostors")
    members = candidates[: sample.held_out.cap(1000, 2**21) if len(set(user[candidates])) > 1 else 0]

    def impostor(member: int) -> int:
        others = candidates[user[candidates] != user[member]]
        distance = np.abs(count[others] - count[member])
        return int(rng.choice(others[distance == distance.min()]))

    return members, np.array([impostor(member) for member in members.tolist()], int)


def _by_model(
    sample: SequenceSample, member: Moments, position: Moments, lender: Moments
) -> Float[np.ndarray, " moments"]:
    scores = np.zeros(len(member))
    for which, belief in sample.beliefs(member, position, lender):
        scores[which] = np.logaddexp.reduce(belief.log_weights, 1)
    return scores


def _by_baseline(
    sample: SequenceSample, baseline: Baseline, member: Moments, position: Moments, lender: Moments
) -> Float[np.ndarray, " moments"]:
    if not len(member):
        return np.zeros(0)
    order = np.argsort(sample.index)
    alone = count_past(sample.held_out.data, sample.held_out.columns, sample.index[order], personalised=False)
    first = np.flatnonzero(alone.slots.first)[np.argsort(order)]

    pairs, lane = np.unique(member * len(sample) + lender, return_inverse=True)
    members, lenders = np.divmod(pairs, len(sample))
    sizes, (counts, time, lent_mark) = sample.lengths[members] + 1, sample.recalled
    slots, same_mark, events, own_time, previous = take(alone, ranges(first[members], sizes))
    lent = np.repeat(lenders, sizes)
    past = Past(
        slots,
        same_mark + counts[lent, slots.mark],
        events + counts.sum(1)[lent],
        own_time + time[lent],
        np.where(previous < 0, lent_mark[lent], previous),
    )
    terms = baseline.log_likelihood(past)
    return (sum_before(terms, slots.first) + terms)[(np.cumsum(sizes) - sizes)[lane] + position - 1]
