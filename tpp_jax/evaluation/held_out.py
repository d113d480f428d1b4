"""What is being evaluated, and the work that its tasks share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Int

from tpp_jax.baselines.baskets import Baskets
from tpp_jax.baselines.counting import Baseline, CountBaseline, PreviousMarkBaseline
from tpp_jax.config import EvalConfig
from tpp_jax.errors import InputError
from tpp_jax.events.dataset import EventData
from tpp_jax.events.statistics import TrainingStatistics
from tpp_jax.inference.scoring import gap_scores
from tpp_jax.inference.trained import Trained
from tpp_jax.models.checking import check
from tpp_jax.process.gap_scores import GapScores
from tpp_jax.runs.loaded_data import ready_for

KEPT_SLOTS = 4_000_000  # a larger split is scored again for each task, so that memory stays bounded
FEWEST_USERS = 10  # with fewer, a standard error over users is too rough, so it is taken over sequences

Shared = TypeVar("Shared")


@dataclass(eq=False)
class HeldOut:
    """A run on a split of some data. `effort` multiplies the size of every sample that a task takes."""

    run: Trained
    data: EventData
    split: str
    config: EvalConfig
    effort: float = 1.0

    def __post_init__(self) -> None:
        if not self.effort > 0:
            raise InputError(f"The effort is {self.effort}: give a number above 0.")
        self.run, self.data = ready_for(self.run, self.data)
        check(self.run.model, self.run.params)
        self.index: Int[np.ndarray, " chosen"] = self.data.indices(self.split)
        if not len(self.index):
            raise InputError(
                "With a data.test_share of 0 there is no test split: evaluate the validation split."
            )
        self.columns = self.run.vocabulary.columns(self.data.sequences.labels)
        self._shared: dict[Any, Any] = {}

    def once(self, function: Callable[["HeldOut"], Shared]) -> Shared:
        """`function(self)`, computed for the first task that asks."""
        if function not in self._shared:
            self._shared[function] = function(self)
        return self._shared[function]

    @cached_property
    def units(self) -> Int[np.ndarray, " sequences"]:
        """For each sequence of the split, the number of its independent unit in standard errors."""
        users, member = np.unique(self.data.user[self.index], return_inverse=True)
        units = np.zeros(len(self.data.sequences), int)
        units[self.index] = member if len(users) >= FEWEST_USERS else np.arange(len(member))
        return units

    def compares_with(self, other: "HeldOut") -> bool:
        """Whether both score the same events with the same marks."""
        return (
            self.data.fingerprint == other.data.fingerprint
            and set(self.run.marks) == set(other.run.marks)
            and np.array_equal(self.index, other.index)
        )

    def rng(self, purpose: str) -> np.random.Generator:
        """A separate generator for each purpose, so that no task depends on which others ran."""
        return np.random.default_rng([self.config.seed, *purpose.encode()])

    def cap(self, most: int, budget: int) -> int:
        """A sample size: `most`, or fewer if size × marks would pass the `budget`, and then times the effort.

        It depends only on the marks, so every model of one data set gets the same sample.
        """
        size = np.clip(budget // self.run.model.num_marks, 32, most) * self.effort
        return int(np.clip(size, 1, 2**40))

    @cached_property
    def statistics(self) -> TrainingStatistics:
        """Of the training split, in the run's marks even if this data would choose others."""
        return TrainingStatistics.of(self.data, vocabulary=self.run.vocabulary)

    @cached_property
    def baselines(self) -> dict[str, Baseline]:
        counts = CountBaseline.tune(self.data, self.statistics)
        previous_mark = PreviousMarkBaseline.tune(self.data, self.statistics)
        return {"poisson": counts.prior, "counts": counts, "previous_mark": previous_mark}

    @cached_property
    def _baskets(self) -> Baskets | None:
        sizes = self.run.model.codebook.baskets if self.run.model.codebook else None
        return None if sizes is None else Baskets(self.data, self.columns, sizes)

    def terms(self, source: str = "model") -> Iterable[GapScores]:
        """The likelihood terms of the whole split, under the model or a baseline."""
        if source == "model":
            return self._kept_terms or gap_scores(self.run, self.data, self.index, self.config)
        if self._baskets:
            return self._baskets.terms(self.baselines[source], self.index)
        return self.baselines[source].terms(self.data, self.index)

    @cached_property
    def _kept_terms(self) -> list[GapScores]:
        small = (self.data.sequences.lengths(self.index) + 1).sum() <= KEPT_SLOTS
        return list(gap_scores(self.run, self.data, self.index, self.config)) if small else []
