"""The statistics by which a model reads amounts. A few mistyped rows cannot move any of them."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.errors import InputError, warn

POSITIVE_PARTS = 6  # components of the mixture over positive amounts
NEGATIVE_PARTS = 2  # and over refunds
NEGLIGIBLE_EVENTS = 1e-3  # a chance of so many events in the whole training split moves no forecast
# The limits leave out this share of the amounts at each end, up to a fixed number. A share alone would cut
# off the real tail of a large log.
OUTLYING_SHARE = 0.01
MOST_OUTLYING = 8
FEWEST_FOR_A_MEDIAN = 3  # with so many amounts, no one row sets the median of a user or a mark
FAR_BEYOND = 10  # an amount this many times the upper limit gets a warning


@dataclass(frozen=True)
class AmountScale:
    """Statistics of log |amount| in training, and the values from which the mixture over amounts starts.

    They are taken after the logs are clipped to the `limits`. The defaults are those of runs that were stored
    without the last two fields.
    """

    centre: float
    spread: float
    largest: float
    shares: tuple[float, ...]  # of zero, the positive components and the negative ones
    means: tuple[float, ...]  # of each component but zero, for a mark without a shift
    # Three numbers for each mark: its shift of the logarithm, and of the log odds of zero and of a refund.
    of_marks: tuple[float, ...]
    limits: tuple[float, float] | None = None  # an amount beyond them is an outlier
    outlier_share: float = 0.0  # the chance of the tail that explains outliers

    @classmethod
    def of(
        cls,
        amounts: Float[np.ndarray, " events"],
        user: Int[np.ndarray, " events"],
        mark: Int[np.ndarray, " events"],
        name: str | None,
    ) -> "AmountScale":
        known = ~np.isnan(amounts)
        amounts, user, mark = amounts[known], user[known], mark[known]
        nonzero = amounts != 0
        if not nonzero.any():
            raise InputError(
                f"The amounts in {name!r} are all missing or zero in training: check data.amount."
            )
        lowest, highest = _trimmed_range(amounts)
        # What a regular customer or a costly product usually brings is no mistake, however few rows it has.
        highest = max(highest, _largest_median(amounts, user), _largest_median(amounts, mark))
        _warn_of_far_amounts(np.abs(amounts), math.exp(highest), name)
        logs = np.clip(np.log(np.where(nonzero, np.abs(amounts), 1)), lowest, highest)
        centre = float(logs[nonzero].mean())
        spread = max(float(logs[nonzero].std()), 0.1)
        # Two imagined events at the centre shrink the shift of a rare mark.
        shifts = np.bincount(mark, np.where(nonzero, logs - centre, 0)) / (np.bincount(mark, nonzero) + 2)

        # The signs are zero, positive and negative. One that was never seen keeps a negligible chance. Five
        # imagined events shrink a mark's odds towards the overall ones.
        negligible_share = NEGLIGIBLE_EVENTS / len(amounts)
        signs = np.stack([~nonzero, amounts > 0, amounts < 0])
        sign_shares = np.maximum(signs.mean(1), negligible_share)
        sign_counts = np.stack([np.bincount(mark, sign) for sign in signs])
        zero, positive, negative = np.log(sign_counts / sign_shares[:, None] + 5)
        of_marks = np.column_stack([shifts / spread, zero - positive, negative - positive])

        means = []
        for has_sign, parts in ((amounts > 0, POSITIVE_PARTS), (amounts < 0, NEGATIVE_PARTS)):
            residuals = (logs - shifts[mark])[has_sign if has_sign.any() else nonzero]
            means += np.quantile(residuals, (np.arange(parts) + 0.5) / parts).tolist()
        parts_by_sign = [1, POSITIVE_PARTS, NEGATIVE_PARTS]
        return cls(
            centre=centre,
            spread=spread,
            largest=highest,
            shares=tuple(np.repeat(sign_shares / parts_by_sign, parts_by_sign).tolist()),
            means=tuple(means),
            of_marks=tuple(of_marks.ravel().round(4).tolist()),
            limits=(lowest, highest),
            outlier_share=negligible_share,
        )


def _trimmed_range(amounts: Float[np.ndarray, " events"]) -> tuple[float, float]:
    """The range of log |amount| without the few largest and smallest.

    Each sign is trimmed apart, so that a mistyped order and its refund count as one mistake.
    """
    logs_by_sign = [np.sort(np.log(signed[signed > 0])) for signed in (amounts, -amounts)]
    count = max(map(len, logs_by_sign))
    trimmed = min(math.ceil(OUTLYING_SHARE * count), MOST_OUTLYING, (count - 1) // 2)
    kept = np.concatenate([logs[trimmed : len(logs) - trimmed] for logs in logs_by_sign])
    return float(kept.min()), float(kept.max())


def _largest_median(amounts: Float[np.ndarray, " events"], group: Int[np.ndarray, " events"]) -> float:
    """The largest of the groups' median log amounts, over the groups with enough positive amounts."""
    logs, group = np.log(amounts[amounts > 0]), group[amounts > 0]
    counts = np.bincount(group)
    middles = np.cumsum(counts) - counts + (counts - 1) // 2
    by_group_and_size = logs[np.lexsort((logs, group))]
    return float(by_group_and_size[middles[counts >= FEWEST_FOR_A_MEDIAN]].max(initial=-np.inf))


def _warn_of_far_amounts(sizes: Float[np.ndarray, " events"], limit: float, name: str | None) -> None:
    """They may be real, and then a forecast lacks them."""
    if far := np.count_nonzero(sizes > FAR_BEYOND * limit):
        warn(
            f"In {name!r}, {far} of the training amounts are far larger than the rest, up to "
            f"{sizes.max():,.2f}. The model reads them as {limit:,.2f}, and forecasts none like them. "
            "Correct them if they are mistakes; if they are real, allow for them yourself."
        )
