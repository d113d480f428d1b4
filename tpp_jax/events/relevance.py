"""How plainly a feature bears on what follows it in the training split.

A network learns noise as readily as a signal, so a feature that shows no effect enters it only faintly.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

FAINT = 0.03
DOUBTFUL, PLAIN = 2.5, 5.0  # standard deviations of a chi-square
QUANTILES, COMMON_MARKS = 6, 12
MOST_ROWS = 200_000

Classes = Int[np.ndarray, " rows"]


def by_quantile(values: Float[np.ndarray, " rows"]) -> Classes:
    """Those that are NaN are a class of their own."""
    known = values[~np.isnan(values)]
    edges = np.quantile(known, np.arange(1, QUANTILES) / QUANTILES) if len(known) else known
    return np.where(np.isnan(values), QUANTILES, np.searchsorted(edges, values))


def by_frequency(marks: Classes) -> Classes:
    """The rare ones are one class."""
    return np.argsort(np.argsort(-np.bincount(marks), kind="stable"))[marks].clip(max=COMMON_MARKS)


def relevance(
    places: Float[np.ndarray, " rows"],
    outcomes: list[Classes],
    mark: Classes,
    counted: Bool[np.ndarray, " rows"],
) -> float:
    """From `FAINT` to 1, by the strongest tie to an outcome, over all marks or within each."""
    rows = np.flatnonzero(counted)[:: 1 + counted.sum() // MOST_ROWS]
    value = np.rint(places[rows]).astype(int)
    strongest = max(
        _dependence(value, outcome[rows], stratum)
        for outcome in outcomes
        for stratum in (0 * value, mark[rows])
    )
    return float(np.interp(strongest, (DOUBTFUL, PLAIN), (FAINT, 1)).round(2))


def _dependence(value: Classes, outcome: Classes, stratum: Classes) -> float:
    """Pearson's chi-square within each stratum, as a normal deviate (Wilson and Hilferty)."""
    table = np.zeros([classes.max() + 1 for classes in (stratum, value, outcome)])
    np.add.at(table, (stratum, value, outcome), 1)
    of_value, of_outcome = table.sum(2, keepdims=True), table.sum(1, keepdims=True)
    expected = of_value * of_outcome / np.maximum(of_value.sum(1, keepdims=True), 1)
    # The floor keeps one event in a rare cell from passing for an effect.
    squares = ((table - expected) ** 2 / np.maximum(expected, 1)).sum()
    freedom = (
        ((of_value > 0).sum(1) - 1) * ((of_outcome > 0).sum(2) - 1) * (table.sum((1, 2)) > 0)[:, None]
    ).sum()
    if not freedom:
        return 0.0
    variance = 2 / (9 * freedom)
    return float((np.cbrt(squares / freedom) - 1 + variance) / np.sqrt(variance))
