"""The held-out log-likelihood and its parts (supplement B.2)."""

from dataclasses import replace
from typing import Any

from tpp_jax.evaluation.estimates import ByUnit, paired_gain, pool, sums_by_unit
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.inference.scoring import gap_scores
from tpp_jax.process.base import HasIntegral


def measure(held_out: HeldOut) -> dict[str, Any]:
    figures: dict[str, Any] = pool(held_out.once(likelihood_sums))
    is_exact = held_out.config.integrator == "auto" and isinstance(held_out.run.model.decoder, HasIntegral)
    change, events = (None, 0) if is_exact else _change_on_doubling(held_out)
    data = held_out.data
    figures["tied_share"] = data.report.ties / len(data.stamps) if data.kind == "log" else None
    return {"split": held_out.split, **figures, "integral_check": change, "integral_check_events": events}


def measure_baselines(held_out: HeldOut) -> dict[str, Any]:
    """Each baseline's figures, and the model's gain over it. The gain's standard error is a paired one."""
    model = held_out.once(likelihood_sums)
    figures = {}
    for name in held_out.baselines:
        baseline = likelihood_sums(held_out, name)
        gain, error = paired_gain(model, baseline)
        figures[name] = pool(baseline) | {"model_gain": gain, "model_gain_se": error}
    return figures


def likelihood_sums(held_out: HeldOut, source: str = "model") -> dict[str, ByUnit]:
    """Each unit's sums of the likelihood's terms, under the model or a baseline."""
    return sums_by_unit(held_out.terms(source), held_out.units, held_out.run.vocabulary.reserved)


def _change_on_doubling(held_out: HeldOut) -> tuple[float, int]:
    """The change in the log-likelihood per event with twice the nodes, and the events that were compared."""
    doubled = replace(held_out.config, points=2 * held_out.config.points)
    most = held_out.cap(2**14, 2**22)
    usual, finer = (
        gap_scores(held_out.run, held_out.data, held_out.index, config, most_slots=most)
        for config in (held_out.config, doubled)
    )
    change, events = 0.0, 0
    for before, after in zip(usual, finer, strict=True):
        change += (after.log_likelihood - before.log_likelihood).sum()
        events += int(before.scored.sum())
    return abs(change) / max(events, 1), events
