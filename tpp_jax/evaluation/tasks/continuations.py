"""One future from each moment of a sample to the end of its window: the true one, or a sampled one."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.baselines.counting import Baseline, CountPosterior, PreviousMarkBaseline
from tpp_jax.evaluation.sample import Moments, SequenceSample
from tpp_jax.inference.sampling import Events, Sampler

TALLIED = 2**23  # moments × marks at once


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
    sample: SequenceSample,
    member: Moments,
    position: Moments,
    rng: np.random.Generator,
    events: int | None = None,
) -> list[Future]:
    """To each window's end, or for so many `events`. Each path takes one draw of z, by its likelihood."""
    run, now = sample.held_out.run, sample.now(member, position)
    sampler = Sampler(run, rng, stop_after=events or most_events(sample), final=run.model.final_marks)
    end = now + events * run.model.scales.largest * run.model.scales.unit if events else sample.ends[member]
    futures: dict[int, Future] = {}
    for which, belief in sample.beliefs(member, position):
        drawn, cut_short, *_ = sampler.from_belief(belief, (end - now)[which].clip(min=0))
        drawn = drawn.one_for_each_basket()
        bounds = np.searchsorted(drawn.path, np.arange(1, len(which)))
        paths = zip(which, np.split(drawn.wait, bounds), np.split(drawn.mark, bounds), cut_short, strict=True)
        futures |= {n: Future(now[n] + waits, marks, bool(cut)) for n, waits, marks, cut in paths}
    return [futures[n] for n in range(len(member))]


def baseline_futures(
    sample: SequenceSample, baseline: Baseline, member: Moments, position: Moments, rng: np.random.Generator
) -> list[Future]:
    futures, at_once = [], max(1, TALLIED // sample.held_out.run.model.num_marks)
    for part in (slice(start, start + at_once) for start in range(0, len(member), at_once)):
        moments = member[part], position[part]
        now, end, tally = sample.now(*moments), sample.ends[member[part]], sample.tally(*moments)
        if isinstance(baseline, PreviousMarkBaseline):
            futures += _chains(baseline, tally.previous, now, end, most_events(sample), rng)
        else:
            futures += posterior_futures(baseline.posterior(tally), now, end, rng)

    def until_final(future: Future) -> Future:
        is_final = np.isin(future.marks, sample.held_out.run.model.final_marks)
        kept: np.ndarray = np.cumsum(is_final) - is_final == 0
        return Future(future.times[kept], future.marks[kept], future.cut_short and not is_final.any())

    return list(map(until_final, futures))


def _chains(
    baseline: PreviousMarkBaseline,
    previous: Moments,
    now: Float[np.ndarray, " moments"],
    end: Float[np.ndarray, " moments"],
    most: int,
    rng: np.random.Generator,
) -> list[Future]:
    """Each event sets the rate and the chances of the next."""
    going, rates = np.arange(len(now)), baseline.rates
    steps: list[Events] = []
    while len(going) and len(steps) < most:
        now = now + rng.exponential(1 / rates[previous])
        going, now, previous = (values[now < end[going]] for values in (going, now, previous))
        previous = (np.cumsum(baseline.chances(previous), 1)[:, :-1] <= rng.random((len(going), 1))).sum(1)
        steps.append(Events(going, now, previous))
    events = Events.merged(steps)
    bounds = np.searchsorted(events.path, np.arange(1, len(end)))
    cut_short = np.isin(np.arange(len(end)), going).tolist()
    return list(map(Future, np.split(events.wait, bounds), np.split(events.mark, bounds), cut_short))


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
