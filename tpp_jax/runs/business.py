"""The forecast of a whole business: its known users, and those who have yet to arrive."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from tpp_jax.errors import InputError, NumericalError
from tpp_jax.runs.forecasting import (
    Cells,
    Edges,
    Factors,
    Forecast,
    Quantiles,
    Summary,
    Total,
    Totals,
    common_factors,
)
from tpp_jax.runs.futures import Simulation


class Business(NamedTuple):
    known: Totals
    factors: Factors  # which all users share
    new_users: Float[np.ndarray, " periods"] | None = None
    overall: dict[str, Total] | None = None  # of known and new users together, with the rows of `known`
    why_no_newcomers: str | None = None

    @classmethod
    def simulated(cls, simulation: Simulation, edges: Edges, by_mark: bool = False) -> "Business":
        from tpp_jax.runs.newcomers import newcomer_totals  # SciPy's optimisers are slow to import.

        known = Totals(simulation, edges, by_mark)
        for futures in simulation.futures_for_means(simulation.snapshot.open_users, len(edges) - 1):
            known.add(Cells(simulation, futures, edges, by_mark))
        factors = common_factors(simulation, edges)
        try:
            newcomers = newcomer_totals(simulation, edges, known)
        except InputError as reason:
            return cls(known, factors, why_no_newcomers=str(reason))
        except NumericalError:
            return cls(known, factors, why_no_newcomers="The model runs away for a simulated new user.")
        overall = {quantity: total + newcomers.sums[quantity] for quantity, total in known.sums.items()}
        return cls(known, factors, newcomers.users, overall)

    def forecasts(self, quantiles: Quantiles) -> tuple[Forecast, dict[str, Summary] | None]:
        """That of the known users, and for the same rows that of everyone."""
        counts = (self.overall or self.known.sums)["count"].mean
        rows = np.flatnonzero(counts) if self.known.by_mark else np.arange(len(counts))
        known = self.known.forecast(rows, self.factors, quantiles)
        if self.overall is None:
            return known, None
        return known, {
            quantity: total.summary(rows, known.period, self.factors, quantiles)
            for quantity, total in self.overall.items()
        }
