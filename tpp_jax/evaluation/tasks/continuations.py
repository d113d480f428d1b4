"""One future from each moment of a sample to the end of its window: the true one, or a sampled one."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.evaluation.sample import Moments, SequenceSample
from tpp_jax.inference.baselines import CountPosterior
from tpp_jax.inference.sampling import Sampler


class Future(NamedTuple):
    times: Float[np.ndarray, " events"]  # on the sequence's own clock
    marks: Int[np.ndarray, " events"]
    cut_short: bool = False


def true_futures(sample: SequenceSample, member: Moments, position: Moments) -> list[Future]:
    times, first = sample.opens + sample.slots.gap, sample.first[member]
    parts = map(slice, first + position, first + sample.lengths[member])
    return [Future(times[part], sample.slots.mark[part]) for part in parts]


def most_events(sample: SequenceSample) -> int:
    """Where a path is cut short, so that a model that explodes gets a poor score and not an error."""
    return 200 + 4 * int(sample.lengths.max())


def model_futures(
    sample: SequenceSample, member: Moments, position: Moments, rng: np.random.Generator
) -> list[Future]:
    """Each path takes one draw of z, chosen by the likelihood of its sequence so far."""
    sampler = Sampler(sample.held_out.run, rng, stop_after=most_events(sample))
    now, end = sample.now(member, position), sample.ends[member]
    futures: dict[int, Future] = {}
    for which, belief in sample.beliefs(member, position):
        events, cut_short, *_ = sampler.from_belief(belief, (end - now)[which].clip(min=0))
        bounds = np.searchsorted(events.path, np.arange(1, len(which)))
        paths = zip(
            which, np.split(events.wait, bounds), np.split(events.mark, bounds), cut_short, strict=True
        )
        futures |= {n: Future(now[n] + waits, marks, bool(cut)) for n, waits, marks, cut in paths}
    return [futures[n] for n in range(len(member))]


def posterior_futures(
    posterior: CountPosterior,
    now: Float[np.ndarray, " moments"],
    end: Float[np.ndarray, " moments"],
    rng: np.random.Generator,
) -> list[Future]:
    """Draw a rate and the marks' shares, and then a Poisson process."""
    counts = rng.poisson(rng.gamma(posterior.events) / posterior.time * (end - now).clip(min=0))
    return [
        Future(np.sort(start + (stop - start) * rng.random(n)), rng.choice(len(w), n, p=rng.dirichlet(w)))
        for n, w, start, stop in zip(counts, posterior.weights, now, end, strict=True)
    ]
