"""The terms of the likelihood, or any other measure, for every gap of some sequences of a data set."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.config import EvalConfig
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.dataset import EventData
from tpp_jax.inference.encoding import MEAN, Draws
from tpp_jax.inference.histories import Carried
from tpp_jax.inference.policies import Measured, MeasureJob, policy_of
from tpp_jax.inference.trained import Trained
from tpp_jax.process.gap_scores import GapScores
from tpp_jax.process.likelihood import Likelihood, Measure, named_integrator

Index = Int[np.ndarray, " chosen"]


def gap_scores(
    run: Trained, data: EventData, index: Index, config: EvalConfig, *, ranks: bool = False, **options: Any
) -> Iterator[GapScores]:
    """The likelihood of the sequences at the sorted `index`. The `options` are those of `measure_gaps`."""
    rule = named_integrator(
        run.model.decoder, config.integrator, config.points, config.warp, "gauss_legendre"
    )
    draws = Draws(config.draws, config.seed)
    for measured in measure_gaps(run, data, index, Likelihood(rule, ranks), draws, **options):
        yield _averaged_over_draws(measured, run.model.scales.unit)


def measure_gaps(
    run: Trained,
    data: EventData,
    index: Index,
    measure: Measure,
    draws: Draws = MEAN,
    *,
    most_slots: int | None = None,
    newest: int | None = None,
    carried: Carried | None = None,
) -> Iterator[Measured]:
    """Measure the sequences at the sorted `index`, some at a time. Every measure gets the same order.

    Args:
        most_slots: Take only a seeded sample of the sequences, with about this many slots.
        newest: An encoder reads no more than this many references.
        carried: The states in which streams begin.
    """
    share = 1.0 if most_slots is None else most_slots / (data.sequences.lengths(index) + 1).sum()
    return policy_of(run).measure(MeasureJob(data, index, measure, draws, share, newest, carried))


def _averaged_over_draws(measured: Measured, unit: float) -> GapScores:
    """Average over z, weighting each draw by the likelihood of the sequence so far."""
    slots, scores = measured.slots, measured.values
    log_weights = sum_before(scores.log_likelihood.T, slots.first).T

    def log_evidence(term: Float[np.ndarray, "slots draws"] | float) -> Float[np.ndarray, " slots"]:
        return np.logaddexp.reduce(log_weights + term, 1)

    # The evidence up to each stage of a gap. Each conditional term is the difference of two stages.
    log_wait_density = scores.log_total - scores.integral
    before_gap = log_evidence(0.0)
    after_silence = log_evidence(-scores.integral)
    after_time = log_evidence(log_wait_density)
    after_mark = log_evidence(scores.log_likelihood)

    mark_rank = scores.mark_rank
    if mark_rank is not None:
        weights = np.exp(log_weights + log_wait_density - after_time[:, None])
        mark_rank = np.einsum("sd,sdn->sn", weights, mark_rank)
    log_unit = np.where(slots.scored, np.log(unit), 0)  # a rate in the network's unit is higher by this
    return GapScores(
        sequence=measured.sequence,
        first=slots.first,
        gap=slots.gap.astype(np.float64),
        skip=slots.skip.astype(np.float64),
        scored=slots.scored,
        mark=slots.mark,
        log_mark=after_mark - after_time,
        log_rate=after_time - after_silence - log_unit,
        integral=before_gap - after_silence,
        mean_over_draws=scores.log_likelihood.mean(1) - log_unit,
        log_amount=None if scores.log_amount is None else scores.log_amount[:, 0],
        mark_rank=mark_rank,
    )
