"""Pooled means with standard errors. Where there is nothing to measure they are NaN."""

import numpy as np
from jaxtyping import Float, Int, Shaped


def ratio(above: Float[np.ndarray, " units"], below: Float[np.ndarray, " units"]) -> tuple[float, float]:
    """Σ above / Σ below, and its standard error over independent units."""
    count = np.count_nonzero((above != 0) | (below != 0))
    if not below.any():
        return np.nan, np.nan
    value = above.sum() / below.sum()
    variance = ((above - value * below) ** 2).sum() * count / (count - 1) if count > 1 else np.nan
    return float(value), float(np.sqrt(variance) / below.sum())


def means(unit: Int[np.ndarray, " cases"], **values: Shaped[np.ndarray, " cases"]) -> dict[str, float]:
    """The mean of each array under its name, and its standard error under the name and `_se`."""
    figures, cases = {}, np.bincount(unit).astype(float)
    for name, value in values.items():
        figures[name], figures[f"{name}_se"] = ratio(np.bincount(unit, value).astype(float), cases)
    return figures
