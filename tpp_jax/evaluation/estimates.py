"""Pooled means with standard errors. Where there is nothing to measure they are NaN.

Standard errors treat each unit, which is usually a user, as independent of the others.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int, Shaped

from tpp_jax.process.gap_scores import GapScores

STANDARD_ERRORS = 2  # a smaller difference may be noise

ByUnit = Float[np.ndarray, " units"]


def ratio(numerator: ByUnit, denominator: ByUnit) -> tuple[float, float]:
    """Σ numerator / Σ denominator, and its standard error."""
    if not denominator.any():
        return np.nan, np.nan
    value = numerator.sum() / denominator.sum()
    units = np.count_nonzero((numerator != 0) | (denominator != 0))
    if units < 2:
        return float(value), np.nan
    variance = ((numerator - value * denominator) ** 2).sum() * units / (units - 1)
    return float(value), float(np.sqrt(variance) / denominator.sum())


def means(unit: Int[np.ndarray, " cases"], **values: Shaped[np.ndarray, " cases"]) -> dict[str, float]:
    """The mean of each array under its name, and its standard error under the name and `_se`."""
    cases = np.bincount(unit).astype(float)
    figures = {}
    for name, value in values.items():
        figures[name], figures[f"{name}_se"] = ratio(np.bincount(unit, value).astype(float), cases)
    return figures


def comparison(
    user: Int[np.ndarray, " cases"],
    errors: Float[np.ndarray, " cases"],
    rival_errors: Float[np.ndarray, " cases"],
    samples: int,
) -> str:
    """How a model's squared errors compare with its rival's, where its forecasts are means of `samples`."""
    paired = means(user, gain=rival_errors**2 - errors**2)
    noise = STANDARD_ERRORS * paired["gain_se"]
    # A mean of few simulated futures has an error of its own, which is no fault of the model.
    cost_of_sampling = np.mean(errors**2) / samples
    if paired["gain"] > noise:
        return "better than"
    if paired["gain"] < -noise - cost_of_sampling:
        return "worse than"
    return "not clearly better or worse than"


def sums_by_unit(
    parts: Iterable[GapScores], unit: Int[np.ndarray, " sequences"], reserved: int
) -> dict[str, ByUnit]:
    """Each unit's sums of the likelihood's terms. `reserved` is the mark of unknown labels."""
    sums: dict[str, ByUnit] = defaultdict(lambda: np.zeros(unit.max() + 1))
    for terms in parts:
        by_slot = {
            "sequences": terms.first,
            "events": terms.scored,
            "time": terms.gap - terms.skip,
            "ll_per_event": terms.log_likelihood,
            "sce": -terms.log_mark,
            "pp_plus": -terms.log_rate,
            "pp_minus": terms.integral,
            "mean_over_draws": terms.mean_over_draws,
            "reserved": terms.scored & (terms.mark == reserved),
        }
        if terms.log_amount is not None:
            by_slot |= {"amounts": terms.log_amount != 0, "amount_ll_per_event": terms.log_amount}
        unit_of_slot = unit[terms.sequence]
        for name, values in by_slot.items():
            np.add.at(sums[name], unit_of_slot, values.astype(np.float64))
    return sums


def paired_gain(sums: dict[str, ByUnit], rival: dict[str, ByUnit]) -> tuple[float, float]:
    """The log-likelihood per event less a rival's on the same events, and its standard error.

    That error is far below either score's own, since most of their spread comes from the users.
    """
    return ratio(sums["ll_per_event"] - rival["ll_per_event"], sums["events"])


def pool(sums: dict[str, ByUnit]) -> dict[str, float]:
    """The log-likelihood and its parts (supplement B.2), from `sums_by_unit`."""
    events = sums["events"].sum()
    figures: dict[str, float] = {"events": int(events), "sequences": int(sums["sequences"].sum())}
    denominators = {"ll_per_event": "events", "sce": "events", "pp_plus": "events", "pp_minus": "time"}
    if sums["amounts"].any():
        denominators["amount_ll_per_event"] = "amounts"
    for name, denominator in denominators.items():
        figures[name], figures[f"{name}_se"] = ratio(sums[name], sums[denominator])
    if sums["amounts"].any():  # This is what training maximises.
        with_amounts = ratio(sums["ll_per_event"] + sums["amount_ll_per_event"], sums["events"])
        figures["ll_with_amounts_per_event"], figures["ll_with_amounts_per_event_se"] = with_amounts
    figures["mean_ll_over_draws_per_event"] = float(sums["mean_over_draws"].sum() / events)
    figures["reserved_mark_share"] = float(sums["reserved"].sum() / events)
    return figures
