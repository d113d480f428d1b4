"""Predictions of the next event by the model and the baselines, compared with what came."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Shaped
from scipy.special import exprel

from tpp_jax.baselines.counting import CountPosterior
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.sample import Moments, SequenceSample
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import AnyArray
from tpp_jax.inference.batching import concatenate, in_parts, map_rows
from tpp_jax.inference.belief import Belief, predict_from
from tpp_jax.inference.prediction import prediction_rows
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import Mark, Scalar, take

PAPER_EVENTS = 10  # Table B predicts the event after these
HELD_COUNTS = 2**20  # targets × marks that a baseline tallies at once


class Targets(NamedTuple):
    """Events to predict. Times are in the user's unit, from the moment of prediction."""

    member: Moments
    position: Moments
    wait: Float[np.ndarray, " moments"]
    mark: Moments
    horizon: Float[np.ndarray, " moments"]


class Predicted(NamedTuple):
    """Each is conditional on an event within the horizon. The marks' chances are not given its time.

    The reserved mark names nothing, so it is never a prediction. An event that has it has no rank, and is
    always missed.
    """

    mean: Float[AnyArray, "..."]
    median: Float[AnyArray, "..."]
    level: Float[AnyArray, "..."]  # the chance of a shorter wait than the true one
    likelier: Shaped[AnyArray, "..."]  # how many marks had a better chance than the true one
    as_likely: Shaped[AnyArray, "..."]  # how many had the same chance, the true one included; or 0
    confidence: Float[AnyArray, "..."]  # the chance of the likeliest mark

    def in_top(self, count: int) -> Float[np.ndarray, "..."]:
        """The chance that the true mark is among the `count` likeliest, if ties fall at random."""
        return np.clip(count - self.likelier, 0, self.as_likely) / np.maximum(self.as_likely, 1)


class Comparison(NamedTuple):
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


def comparisons(held_out: HeldOut) -> dict[str, Comparison]:
    """`after_10` and `after_every`, from one pass over the sample."""
    sample, sequences = held_out.once(SequenceSample), held_out.data.sequences
    scored = np.flatnonzero(sample.slots.scored)
    position = scored - sample.first[sample.slots.sequence[scored]]
    after_10 = scored[position == PAPER_EVENTS][: held_out.cap(2000, 2**20)]
    after_every = held_out.rng("predictions").permutation(scored)[: held_out.cap(20_000, 2**22)]
    both = np.union1d(after_10, after_every)
    targets = targets_at(sample, both)
    predicted = {"model": by_model(sample, targets), **_by_baselines(sample, targets)}

    def comparison(slots: Moments, available: int) -> Comparison:
        own_targets, own_predicted = take((targets, predicted), np.searchsorted(both, slots))
        units = sample.units[own_targets.member]
        return Comparison(int(available), units, own_targets.wait, own_predicted, own_targets.mark)

    lengths, given = sequences.lengths(held_out.index), sequences.given[held_out.index]
    return {
        "after_10": comparison(after_10, ((given <= PAPER_EVENTS) & (lengths > PAPER_EVENTS)).sum()),
        "after_every": comparison(after_every, (lengths - given).sum()),
    }


def targets_at(sample: SequenceSample, slot: Moments) -> Targets:
    scales = sample.held_out.run.model.scales
    member = sample.slots.sequence[slot].astype(int)
    position = slot - sample.first[member]
    if sample.held_out.data.kind == "easytpp":
        # These sequences end at an event, so no gap is cut off, and the time left would give the last away.
        horizon = np.full(len(slot), 2 * scales.largest * scales.unit)
    else:
        horizon = np.maximum(sample.ends[member] - sample.now(member, position), 1e-9 * scales.unit)
    wait = sample.slots.gap[slot] - sample.slots.skip[slot]
    return Targets(member, position, wait, sample.slots.mark[slot], horizon)


def by_model(sample: SequenceSample, targets: Targets) -> Predicted:
    run = sample.held_out.run
    samples = sample.held_out.config.next_event_samples
    seeds = sample.held_out.rng("next event").integers(2**31, size=len(targets.wait), dtype=np.int32)
    rows = prediction_rows(run.model, len(seeds), sample.draws, samples)
    order, parts = [], []
    for moments, belief in sample.beliefs(targets.member, targets.position):
        columns = take((targets.horizon, targets.wait, targets.mark, seeds), moments)
        parts.append(map_rows(run, _predict, belief.relative(), *columns, rows=rows, samples=samples))
        order.append(moments)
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
    chances = event.mark_probs / event.mark_probs.sum() if model.has_baskets else event.mark_probs
    # Without the barrier, XLA may compute the true mark's chance twice with different rounding.
    chances = jax.lax.optimization_barrier(chances)
    known = chances[:-1]
    return Predicted(
        mean=event.mean_time,
        median=event.quantile(0.5),
        level=event.cdf(wait),
        likelier=(known > chances[mark]).sum(),
        as_likely=(known == chances[mark]).sum() * (mark < len(known)),
        confidence=known.max(),
    )


def _by_baselines(sample: SequenceSample, targets: Targets) -> dict[str, Predicted]:
    baselines = sample.held_out.baselines
    at_once = max(1, HELD_COUNTS // sample.held_out.run.model.num_marks)
    parts = []
    for part in in_parts(np.arange(len(targets.wait)), at_once):
        own = take(targets, part)
        tally = sample.tally(own.member, own.position)
        parts.append({name: by_posterior(each.posterior(tally), own) for name, each in baselines.items()})
    return concatenate(parts)


def by_posterior(posterior: CountPosterior, targets: Targets) -> Predicted:
    """Under a Gamma(a, b) rate, the chance of waiting longer than w is S(w) = (1 + w / b)⁻ᵃ."""
    a, b, weights = posterior
    log_growth = np.log1p(targets.horizon / b)
    event_prob = -np.expm1(-a * log_growth)
    survival_integral = b * log_growth * exprel((1 - a) * log_growth)  # of S, from 0 to the horizon
    mean = (survival_integral - targets.horizon * np.exp(-a * log_growth)) / event_prob
    true_weight = np.take_along_axis(weights, targets.mark[:, None], 1)
    known = weights[:, :-1]
    return Predicted(
        mean=mean.clip(0, targets.horizon),
        median=b * np.expm1(-np.log1p(-event_prob / 2) / a),
        level=np.minimum(-np.expm1(-a * np.log1p(targets.wait / b)) / event_prob, 1),
        likelier=(known > true_weight).sum(1),
        as_likely=(known == true_weight).sum(1) * (targets.mark < known.shape[1]),
        confidence=known.max(1) / weights.sum(1),
    )
