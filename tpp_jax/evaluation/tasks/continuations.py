"""One future from each moment of a sample to the end of its window: the true one, or a sampled one."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tpp_jax.errors import NumericalError
from tpp_jax.evaluation.sample import Moments, SequenceSample
from tpp_jax.inference.baselines import CountPosterior
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.model import Model
from tpp_jax.process import sampling
from tpp_jax.process.base import Scalar, State, take
from tpp_jax.process.thinning import Status

BUFFER = 4  # small, since a block of paths lasts as long as its busiest one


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
    unit, limit = sample.held_out.run.model.scales.unit, most_events(sample)
    clock, end = sample.now(member, position), sample.ends[member]
    events, cut = np.zeros(len(member), int), np.zeros(len(member), bool)
    found = []
    for path, by_draw, so_far in sample.beliefs(member, position):
        states = take(by_draw, (np.arange(len(path)), np.argmax(so_far + rng.gumbel(size=so_far.shape), 1)))
        elapsed = sample.slots.skip[sample.first[member[path]] + position[path]]
        while len(path):
            left, seeds = (end - clock)[path].clip(min=0), rng.integers(2**31, size=len(path), dtype=np.int32)
            drawn = sample.rows(_sample, states, elapsed / unit, left / unit, seeds, nodes=16)
            if (drawn.status == Status.BOUND_VIOLATED).any():
                raise NumericalError(Status.BOUND_VIOLATED.message)
            times = clock[path, None] + unit * np.cumsum(drawn.waits, 1, np.float64)
            kept: Bool[np.ndarray, "paths buffer"] = np.arange(BUFFER) < drawn.count[:, None]
            found.append((np.repeat(path, drawn.count), times[kept], drawn.marks[kept]))
            clock[path], events[path] = times[:, -1], events[path] + drawn.count
            cut[path] = drawn.status != Status.DONE
            going = (drawn.status == Status.FULL) & (events[path] < limit)
            path, states, elapsed = path[going], take(drawn.state, going), np.zeros(going.sum())
    owner, times, marks = map(np.concatenate, zip(*found, strict=True))
    by_path = np.split(np.argsort(owner, kind="stable"), np.cumsum(events)[:-1])
    # The float32 clock of a path may round past its end.
    return [Future(times[own].clip(max=end[n]), marks[own], bool(cut[n])) for n, own in enumerate(by_path)]


def _sample(
    model: Model, decoder: Decoder, state: State, elapsed: Scalar, horizon: Scalar, seed: Int[Array, ""]
) -> sampling.Path:
    return sampling.sample(decoder, state, elapsed, horizon, jax.random.key(seed), max_events=BUFFER)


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
