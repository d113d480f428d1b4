"""A request to measure the gaps of a data set, and its result. Each policy has its own way to serve it."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import Slots
from tpp_jax.inference.encoding import Draws
from tpp_jax.inference.histories import Carried
from tpp_jax.process.likelihood import Measure


class MeasureJob(NamedTuple):
    """A measure of every gap of the sequences at the sorted `index`. `measure_gaps` explains the fields."""

    data: EventData
    index: Int[np.ndarray, " chosen"]  # type: ignore[assignment]
    measure: Measure
    draws: Draws
    share: float  # of the sequences to measure
    newest: int | None
    carried: Carried | None

    def sample(self, count: int) -> Int[np.ndarray, " sampled"]:
        """A seeded share of `range(count)`, in order."""
        shuffled = np.random.default_rng(self.draws.seed).permutation(count)
        return np.sort(shuffled[: max(1, int(self.share * count))])


class Measured(NamedTuple):
    """Whole sequences end to end, with the measure of each slot."""

    sequence: Int[np.ndarray, " slots"]  # positions in the data's sequences
    slots: Slots
    values: Any  # by slot and then by draw of z
