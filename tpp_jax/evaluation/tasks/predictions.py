"""Predictions of the next event by the model and the baselines, each set against what came."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped
from scipy.special import exprel

from tpp_jax.baselines.counting import CountPosterior
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.sample import Moments, SequenceSample
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import AnyArray
from tpp_jax.inference.batching import Batched, concatenate, rows_for
from tpp_jax.inference.belief import Belief, predict_from, prediction_nodes
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import Mark, Scalar, take

PAPER_EVENTS = 10  # Table B predicts the event after these


class Targets(NamedTuple):
    """Events to predict. Times are in the user's unit, from the moment of prediction."""

    member: Moments
    position: Moments
    wait: Float[np.ndarray, " moments"]
    mark: Moments
    horizon: Float[np.ndarray, " moments"]


class Predicted(NamedTuple):
    """Each is conditional on an event within the horizon. The marks' chances do not know its time."""

    mean: Float[AnyArray, "..."]
    median: Float[AnyArray, "..."]
    level: Float[AnyArray, "..."]  # the chance of a shorter wait than the true one
    likelier: Shaped[AnyArray, "..."]  # marks that were given a better chance than the true one
    as_likely: Shaped[AnyArray, "..."]  # ... and the same chance, the true one included
    confidence: Float[AnyArray, "..."]  # the chance of the likeliest mark

    def in_top(self, count: int) -> Float[np.ndarray, "..."]:
        """The chance that the true mark is among the `count` likeliest, if ties fall at random."""
        return np.clip((count - self.likelier) / np.maximum(self.as_likely, 1), 0, 1)


class Trial(NamedTuple):
    """Some of the `available` events, and what the model and each baseline predicted of them."""

    available: int
    units: Moments
    wait: Float[np.ndarray, " moments"]
    predicted: dict[str, Predicted]
    mark: Moments


def predict_every_event(run: Trained, data: EventData, split: str = "test") -> tuple[Targets, Predicted]:
    """The model's prediction of every scored event of a split, with no sample taken."""
    sample = SequenceSample(HeldOut(run, data, split, run.config.eval, math.inf))
    targets = targets_at(sample, np.flatnonzero(sample.slots.scored))
    return targets, by_model(sample, targets)


def trials(held_out: HeldOut) -> dict[str, Trial]:
    """`after_10` and `after_every`, from one walk along the sample."""
    sample, sequences = held_out.once(SequenceSample), held_out.data.sequences
    scored = np.flatnonzero(sample.slots.scored)
    eleventh = scored[scored - sample.first[sample.slots.sequence[scored]] == PAPER_EVENTS]
    lengths, given = sequences.lengths(held_out.index), sequences.given[held_out.index]
    chosen = {
        "after_10": (
            eleventh[: held_out.cap(2000, 2**20)],
            ((given <= PAPER_EVENTS) & (lengths > PAPER_EVENTS)).sum(),
        ),
        "after_every": (
            held_out.rng("predictions").permutation(scored)[: held_out.cap(20_000, 2**22)],
            (lengths - given).sum(),
        ),
    }
    union = np.union1d(*(slots for slots, _ in chosen.values()))
    targets = targets_at(sample, union)
    predicted = {"model": by_model(sample, targets), **_by_baselines(sample, targets)}
    found = {}
    for name, (slots, available) in chosen.items():
        part, parts = take((targets, predicted), np.searchsorted(union, slots))
        found[name] = Trial(int(available), sample.units[part.member], part.wait, parts, part.mark)
    return found


def targets_at(sample: SequenceSample, slot: Moments) -> Targets:
    held_out, member = sample.held_out, sample.slots.sequence[slot].astype(int)
    position, scales = slot - sample.first[member], held_out.run.model.scales
    if held_out.data.kind == "easytpp":
        # These sequences end at an event, so no gap is cut off, and the time left would give the last away.
        horizon = np.full(len(slot), 2 * scales.largest * scales.unit)
    else:
        horizon = np.maximum(sample.ends[member] - sample.now(member, position), 1e-9 * scales.unit)
    return Targets(
        member, position, (sample.slots.gap - sample.slots.skip)[slot], sample.slots.mark[slot], horizon
    )


def by_model(sample: SequenceSample, targets: Targets) -> Predicted:
    run, samples, order, parts = sample.held_out.run, sample.held_out.config.next_event_samples, [], []
    seeds = sample.held_out.rng("next event").integers(2**31, size=len(targets.wait), dtype=np.int32)
    nodes = prediction_nodes(run.model, sample.draws.of(run.model), samples)
    predict = Batched(run, _predict, rows_for(len(seeds)), nodes, every_mark=True, samples=samples)
    for which, belief in sample.beliefs(targets.member, targets.position):
        parts.append(
            predict(belief.relative(), *take((targets.horizon, targets.wait, targets.mark, seeds), which))
        )
        order.append(which)
    return take(concatenate(parts), np.argsort(np.concatenate(order)))


def _predict(
    model: Model,
    params: Params,
    belief: Belief,
    horizon: Scalar,
    wait: Scalar,
    mark: Mark,
    seed: Int[Array, ""],
    *,
    samples: int | None,
) -> Predicted:
    event = predict_from(model, model.bind(params).decoder, belief, horizon, jax.random.key(seed), samples)
    # Sorting is spared by counting, and the barrier keeps the two copies of the true mark's chance equal.
    chances = jax.lax.optimization_barrier(
        event.mark_probs / (event.mark_probs.sum() if model.has_baskets else 1)
    )
    ranking = (chances > chances[mark]).sum(), (chances == chances[mark]).sum(), jnp.max(chances)
    return Predicted(event.mean_time, event.quantile(0.5), event.cdf(wait), *ranking)


def _by_baselines(sample: SequenceSample, targets: Targets) -> dict[str, Predicted]:
    at_once, parts = max(1, 2**20 // sample.held_out.run.model.num_marks), []
    for start in range(0, len(targets.wait), at_once):
        part = take(targets, slice(start, start + at_once))
        tally = sample.tally(part.member, part.position)
        parts.append(
            {name: by_posterior(b.posterior(tally), part) for name, b in sample.held_out.baselines.items()}
        )
    return concatenate(parts)


def by_posterior(posterior: CountPosterior, targets: Targets) -> Predicted:
    """Under a Gamma(a, b) rate, the chance of waiting longer than w is (1 + w / b)⁻ᵃ."""
    events, time, weights = posterior
    reach = np.log1p(targets.horizon / time)
    within = -np.expm1(-events * reach)
    mean = (time * reach * exprel((1 - events) * reach) - targets.horizon * np.exp(-events * reach)) / within
    median = time * np.expm1(-np.log1p(-within / 2) / events)
    level = np.minimum(-np.expm1(-events * np.log1p(targets.wait / time)) / within, 1)
    true = np.take_along_axis(weights, targets.mark[:, None], 1)
    ranking = (weights > true).sum(1), (weights == true).sum(1), weights.max(1) / weights.sum(1)
    return Predicted(mean.clip(0, targets.horizon), median, level, *ranking)
