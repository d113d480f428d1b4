"""The check that `train` ends with: plain sentences on whether the model beats the simple methods."""

import warnings
from typing import Any

import numpy as np

from tpp_jax.errors import InputError, InputWarning, NumericalError
from tpp_jax.evaluation.estimates import STANDARD_ERRORS, comparison
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.report.table import FEWEST_CASES

# The horizon is a quarter of the log, unless that has more windows, or more events of a user, than these.
MOST_WINDOWS = 13
MOST_EVENTS_OF_A_USER = 50
SAMPLES = 50  # futures of each user
# Users are sampled so that the check takes seconds: at most so many, with about so many events to forecast.
MOST_USERS = 5000
MOST_EVENTS = 10_000


def verdict(held_out: HeldOut, metrics: dict[str, Any]) -> list[str]:
    """Sentences on the backtest, and on the likelihood in `metrics` if it is no better than counting."""
    sentences = _against_counting(metrics["baselines"]["counts"])
    try:
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # loading the data gave them
            return sentences + _against_bg_nbd(held_out)
    except InputError as reason:
        return [*sentences, f"There is no backtest. {reason}"]
    except NumericalError as error:
        return [*sentences, f"The model's forecast was refused in a backtest, so do not rely on it. {error}"]


def _against_counting(counts: dict[str, Any]) -> list[str]:
    gain, error = counts.get("model_gain"), counts.get("model_gain_se")
    if gain is None or error is None or gain > STANDARD_ERRORS * error:
        return []
    outcome = "worse than" if gain < -STANDARD_ERRORS * error else "no better than"
    return [
        f"The model is {outcome} counting each user's events: its log-likelihood per event differs from "
        f"the counts baseline's by {gain:+.3f} ± {error:.3f}."
    ]


def _against_bg_nbd(held_out: HeldOut) -> list[str]:
    """Backtest the held-out users over the split's last windows. An `InputError` says why that cannot be."""
    data, window = held_out.data, held_out.run.model.window
    if data.end is None:
        raise InputError("Ready-made sequences share no clock.")
    too_few_users = InputError(f"It needs {FEWEST_CASES} held-out users who are active at its cutoff.")
    if len(np.unique(data.user[held_out.index])) < FEWEST_CASES:
        raise too_few_users

    # These import SciPy's statistics, which is slow.
    from tpp_jax.evaluation.tasks.backtest import INTERVAL_ENDS, users_and_cutoffs
    from tpp_jax.runs.backtesting import backtest

    events_per_window = data.sequences.lengths(held_out.index).mean()
    quarter = (data.end - data.origin.min()) / window / 4
    windows = max(int(min(quarter, MOST_WINDOWS, MOST_EVENTS_OF_A_USER / events_per_window)), 1)
    users = int(np.clip(MOST_EVENTS / (windows * events_per_window), 2 * FEWEST_CASES, MOST_USERS))
    snapshot, cutoffs = users_and_cutoffs(held_out, held_out.cap(users, 2**21))
    log = snapshot.log
    cutoffs = cutoffs[cutoffs <= log.stamp.max()][-windows:]  # `data.end` may lie long after the last event
    if not len(cutoffs):
        raise InputError("No whole window follows the held-out users' first: use a shorter data.window.")
    cutoff = float(cutoffs[0])
    if np.count_nonzero((log.first_stamp < cutoff) & (cutoff <= log.last_stamp)) < FEWEST_CASES:
        raise too_few_users

    length = len(cutoffs) * window
    horizon = log.clock.spell_duration(length)
    result = backtest(snapshot, cutoff, horizon, INTERVAL_ENDS, SAMPLES, held_out.config.seed)
    own, rivals = result.outcomes["model"], result.outcomes["bg_nbd"]
    model, rival = own.figures(), rivals.figures()
    outcome = comparison(result.users, own.errors, rivals.errors, SAMPLES)
    period = f"{length:,.6g} {log.clock.unit} from {log.clock.spell_local(cutoff)}"
    sentences = [
        f"In a backtest of {model['users']:,} users over {period}, the model is "
        f"{outcome} BG/NBD (RMSE {model['rmse']:.3g} against {rival['rmse']:.3g}), and {_total(model)}."
    ]
    if result.in_sample:
        sentences.append(
            "Any season and trend were fitted to other users' events of that same period, so a forecast of "
            "the future may be further off."
        )
    return sentences


def _total(figures: dict[str, float]) -> str:
    counts = f"{figures['forecast']:,.0f} events forecast, {figures['actual']:,} came"
    if not figures["actual"]:
        return f"its total was too high ({counts})"
    return (
        f"its total was {abs(figures['bias']):.1%} too {'high' if figures['bias'] > 0 else 'low'} ({counts})"
    )
