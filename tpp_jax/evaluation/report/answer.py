"""The plain sentences with which the report opens."""

from pathlib import Path

import numpy as np

from tpp_jax.evaluation.estimates import STANDARD_ERRORS
from tpp_jax.evaluation.report.summary import METHODS
from tpp_jax.evaluation.report.table import FEWEST_CASES, Figures, rounded
from tpp_jax.events.dataset import EventData

FILES_NAMED = 3
AMPLE_EVENTS = 1000  # in the backtests; with fewer, a reader should know how much is chance


def what_was_read(data: EventData) -> str:
    names = [Path(file).name for file in data.report.files]
    source = ", ".join(names[:FILES_NAMED])
    if len(names) > FILES_NAMED:
        source += f" and {len(names) - FILES_NAMED} more files"
    events = "events (orders)" if data.config.baskets else "events"
    sentence = f"The data is {len(data.stamps):,} {events} of {len(data.user_ids):,} users in {source}"
    if data.kind == "log":
        first, last = (data.clock.spell_local(time) for time in (data.stamps.min(), data.stamps.max()))
        if data.clock.dated:
            first, last = first.partition(" ")[0], last.partition(" ")[0]
        sentence += f", from {first} to {last}"
    return f"{sentence}."


def findings(metrics: Figures, subject: str) -> list[str]:
    """Paragraphs on how one run compares with the simple methods. `subject` is what they call it."""
    backtest = metrics.get("backtest", {})
    sentences = []
    if "refused" in backtest:
        sentences.append(f"{subject} could not be backtested, so do not rely on it. {backtest['refused']}")
    elif (pooled := backtest.get("pooled")) and pooled["users"] >= FEWEST_CASES:
        sentences += [against_rival(pooled, subject), _totals(backtest)]
    elif "horizon" in backtest:
        sentences.append("Too few users were held out, or for too short a time, to backtest its totals.")
    return sentences + _against_counting(metrics, subject)


def against_rival(pooled: Figures, subject: str) -> str:
    rmse, rival_rmse = pooled["rmse"], pooled["rival_rmse"]
    sentence = (
        f"{subject} is {pooled['comparison']} the best of three simple methods, {METHODS[pooled['rival']]}, "
        "at forecasting how many events each user will have. Its typical error "
    )
    if not rival_rmse:
        return f"{sentence}is {rmse:.3g} events, where that method made none."
    change = rmse / rival_rmse - 1
    direction = "larger" if change > 0 else "smaller"
    return f"{sentence}is {abs(change):.0%} {direction}: {rmse:.3g} events against {rival_rmse:.3g}."


def _totals(backtest: Figures) -> str:
    cutoffs = backtest["cutoffs"]
    forecast, actual = (sum(cutoff[key] for cutoff in cutoffs) for key in ("forecast", "actual"))
    backtests = "a backtest" if len(cutoffs) == 1 else f"{len(cutoffs)} backtests"
    covered = f"{backtests} of {backtest['horizon']}, for {backtest['pooled']['users']:,} known users"
    text = f"In {covered}, it forecast {forecast:,.0f} events, and {actual:,} came."
    if actual:
        text += f" So its total was {_miss(forecast / actual - 1)}"
        worst = max((cutoff["bias"] or 0.0 for cutoff in cutoffs), key=abs)
        text += f", and {_miss(worst)} in the worst of them." if len(cutoffs) > 1 else "."
    if paid := sum(cutoff.get("actual_amount") or 0 for cutoff in cutoffs):
        amount = sum(cutoff["forecast_amount"] or 0 for cutoff in cutoffs)
        text += f" Its total amount was {_miss(amount / paid - 1)}."
    if 0 < actual < AMPLE_EVENTS:
        text += (
            f" With so few events, chance alone can put a total off by {STANDARD_ERRORS / actual**0.5:.0%}."
        )
    if any(cutoff["in_sample"] for cutoff in cutoffs):
        seen = "other users' events of those dates" if backtest["unseen_users"] else "those very events"
        text += f" It had been trained on {seen}, so a forecast of the future may be further off."
    return text


def _miss(bias: float) -> str:
    return f"{abs(bias):.{0 if abs(bias) >= 0.01 else 1}%} too {'high' if bias > 0 else 'low'}"


def _against_counting(metrics: Figures, subject: str) -> list[str]:
    counts = metrics["baselines"]["counts"]
    gain, error = counts.get("model_gain"), counts.get("model_gain_se")
    if gain is None or error is None or metrics["likelihood"]["events"] < FEWEST_CASES:
        return []
    opening = f"{subject} predicts the next event"
    if abs(gain) <= STANDARD_ERRORS * error:
        return [f"{opening} about as well as counting each user's past events does."]
    odds = np.exp(min(abs(gain), 30))
    size = f"{odds - 1:.0%} more likely" if odds < 2 else f"{rounded(odds)} times as likely"
    if gain > 0:
        return [f"{opening} better than counting each user's past events: it found what came {size}."]
    return [f"{opening} worse than counting each user's past events, which found what came {size}."]


def what_is_expected(outlook: Figures) -> list[str]:
    """The totals of a forecast, from the figures of its chart."""
    if "refused" in outlook:
        return [f"There is no forecast. {outlook['refused']}"]

    def spelled(quantity: str, form: str) -> str:
        series = outlook["quantities"][quantity]
        total = series["overall"] or series["known"]
        low, high = rounded(total["total_low"]), rounded(total["total_high"])
        return f"{form.format(rounded(total['total']))} (probably from {low} to {high})"

    expected = spelled("count", f"{{}} {outlook['event']}s")
    if "amount" in outlook["quantities"]:
        expected += f", and {spelled('amount', 'an amount of {}')}"
    start = str(outlook["edges"][0]).partition("T")[0]
    sentence = f"In the {outlook['horizon']} from {start}, the model expects {expected}."
    sentence = f"{sentence} {outlook['closures_ahead']}".rstrip()
    if outlook["why_no_newcomers"]:
        return [sentence, f"That leaves out users who have yet to arrive. {outlook['why_no_newcomers']}"]
    if outlook["new_users"] < 1.5:
        return [sentence, "Hardly any new users are expected."]
    counts = outlook["quantities"]["count"]
    new_events = rounded(round(counts["overall"]["total"] - counts["known"]["total"]))
    new_users = rounded(round(outlook["new_users"]))
    return [sentence, f"About {new_users} new users bring {new_events} of those {outlook['event']}s."]
