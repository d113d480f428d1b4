"""How clearly a feature is related to what follows it in the training split.

A network learns noise as readily as a signal, so a feature that shows no effect enters it only faintly.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

FAINT = 0.03  # the relevance of a feature that shows no effect
DOUBTFUL_Z = 2.5  # relevance starts to rise at this z-score
CLEAR_Z = 5.0  # and reaches 1 at this one
QUANTILES = 6  # classes into which a number is cut
COMMON_MARKS = 12  # marks that are classes of their own
MOST_ROWS = 200_000  # that are tested

Classes = Int[np.ndarray, " rows"]


def by_quantile(values: Float[np.ndarray, " rows"]) -> Classes:
    """Classes of equal size. The values that are NaN are one more class."""
    known = values[~np.isnan(values)]
    edges = np.quantile(known, np.arange(1, QUANTILES) / QUANTILES) if len(known) else known
    return np.where(np.isnan(values), QUANTILES, np.searchsorted(edges, values))


def by_frequency(marks: Classes) -> Classes:
    """A class for each common mark, and one for all the others."""
    rank = np.argsort(np.argsort(-np.bincount(marks), kind="stable"))
    return rank[marks].clip(max=COMMON_MARKS)


def relevance(
    places: Float[np.ndarray, " rows"],
    outcomes: list[Classes],
    mark: Classes,
    counted: Bool[np.ndarray, " rows"],
) -> float:
    """From `FAINT` to 1, by the feature's strongest tie to an outcome, over all marks or within each."""
    stride = 1 + counted.sum() // MOST_ROWS
    rows = np.flatnonzero(counted)[::stride]
    value = np.rint(places[rows]).astype(int)
    strongest = max(
        _dependence(value, outcome[rows], stratum)
        for outcome in outcomes
        for stratum in (np.zeros_like(value), mark[rows])
    )
    return float(np.interp(strongest, (DOUBTFUL_Z, CLEAR_Z), (FAINT, 1)).round(2))


def _dependence(value: Classes, outcome: Classes, stratum: Classes) -> float:
    """Pearson's chi-square, summed over the strata, as a z-score by Wilson and Hilferty's approximation."""
    table = np.zeros([classes.max() + 1 for classes in (stratum, value, outcome)])
    np.add.at(table, (stratum, value, outcome), 1)
    by_value = table.sum(2)
    by_outcome = table.sum(1)
    by_stratum = by_value.sum(1)
    expected = by_value[:, :, None] * by_outcome[:, None, :] / np.maximum(by_stratum, 1)[:, None, None]
    # The floor of 1 keeps one event in a rare cell from passing for an effect.
    chi_square = ((table - expected) ** 2 / np.maximum(expected, 1)).sum()
    freedom_by_stratum = (np.count_nonzero(by_value, 1) - 1) * (np.count_nonzero(by_outcome, 1) - 1)
    freedom = freedom_by_stratum[by_stratum > 0].sum()
    if not freedom:
        return 0.0
    variance = 2 / (9 * freedom)
    return float((np.cbrt(chi_square / freedom) - 1 + variance) / np.sqrt(variance))
