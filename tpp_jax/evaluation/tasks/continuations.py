"""One future from each moment of a sample to the end of its window: the true one, or a sampled one."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.baselines.counting import Baseline, CountPosterior, PreviousMarkBaseline
from tpp_jax.evaluation.sample import Moments, SequenceSample
from tpp_jax.inference.batching import in_parts
from tpp_jax.inference.sampling import Events, Owners, Sampler

HELD_COUNTS = 2**23  # moments × marks that a baseline tallies at once
UNKNOWN = -1  # a true mark that no forecast can have


class Future(NamedTuple):
    times: Float[np.ndarray, " events"]  # on the sequence's own clock
    marks: Int[np.ndarray, " events"]
    cut_short: bool = False


def true_futures(sample: SequenceSample, member: Moments, position: Moments) -> list[Future]:
    """Marks that the run does not know are `UNKNOWN`, so that sampling the reserved mark earns no match."""
    times = sample.opens + sample.slots.gap
    marks = np.where(sample.slots.mark == sample.held_out.run.vocabulary.reserved, UNKNOWN, sample.slots.mark)
    first = sample.first[member]
    parts = map(slice, first + position, first + sample.lengths[member])
    return [Future(times[part], marks[part]) for part in parts]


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
    """Sample to the end of each window, or else for so many `events`."""
    run = sample.held_out.run
    now = sample.now(member, position)
    longest_gap = run.model.scales.largest * run.model.scales.unit
    end = now + events * longest_gap if events else sample.ends[member]
    sampler = Sampler(run, stop_after=events or most_events(sample), final=run.model.final_marks)
    futures: dict[int, Future] = {}
    for moments, belief in sample.beliefs(member, position):
        owners = Owners.numbered(len(moments), int(rng.integers(2**31)))
        found = sampler.from_belief(belief, (end - now)[moments].clip(min=0), owners)
        drawn = found.events.one_for_each_basket()
        drawn = drawn._replace(wait=now[moments][drawn.path] + drawn.wait)
        futures.update(zip(moments, _as_futures(drawn, found.cut_short), strict=True))
    return [futures[moment] for moment in range(len(member))]


def _as_futures(events: Events, cut_short: Bool[np.ndarray, " paths"]) -> list[Future]:
    times = events.split(events.wait, len(cut_short))
    marks = events.split(events.mark, len(cut_short))
    return list(map(Future, times, marks, cut_short.tolist()))


def baseline_futures(
    sample: SequenceSample, baseline: Baseline, member: Moments, position: Moments, rng: np.random.Generator
) -> list[Future]:
    model = sample.held_out.run.model
    futures = []
    for part in in_parts(np.arange(len(member)), max(1, HELD_COUNTS // model.num_marks)):
        now = sample.now(member[part], position[part])
        end = sample.ends[member[part]]
        tally = sample.tally(member[part], position[part])
        if isinstance(baseline, PreviousMarkBaseline):
            futures += _markov_futures(baseline, tally.previous, now, end, most_events(sample), rng)
        else:
            futures += posterior_futures(baseline.posterior(tally), now, end, rng)
    return [_until_final_mark(future, model.final_marks) for future in futures]


def _until_final_mark(future: Future, final_marks: tuple[int, ...]) -> Future:
    finals = np.flatnonzero(np.isin(future.marks, final_marks))
    return Future(future.times[: finals[0] + 1], future.marks[: finals[0] + 1]) if len(finals) else future


def _markov_futures(
    baseline: PreviousMarkBaseline,
    previous: Moments,
    now: Float[np.ndarray, " moments"],
    end: Float[np.ndarray, " moments"],
    most: int,
    rng: np.random.Generator,
) -> list[Future]:
    """Each event's mark sets the rate of the next event, and the chances of its mark."""
    running = np.arange(len(now))
    rates = baseline.rates
    steps: list[Events] = []
    while len(running) and len(steps) < most:
        now = now + rng.exponential(1 / rates[previous])
        in_window = now < end[running]
        running, now, previous = running[in_window], now[in_window], previous[in_window]
        cumulative = np.cumsum(baseline.chances(previous), 1)
        previous = (cumulative[:, :-1] <= rng.random((len(running), 1))).sum(1)
        steps.append(Events(running, now, previous))
    return _as_futures(Events.merged(steps), np.isin(np.arange(len(end)), running))


def posterior_futures(
    posterior: CountPosterior,
    now: Float[np.ndarray, " moments"],
    end: Float[np.ndarray, " moments"],
    rng: np.random.Generator,
) -> list[Future]:
    """Draw a rate and the marks' shares, and then a Poisson process."""
    counts = rng.poisson(rng.gamma(posterior.events) / posterior.time * (end - now).clip(min=0))
    futures = []
    for count, weights, start, stop in zip(counts, posterior.weights, now, end, strict=True):
        times = np.sort(start + (stop - start) * rng.random(count))
        futures.append(Future(times, rng.choice(len(weights), count, p=rng.dirichlet(weights))))
    return futures
