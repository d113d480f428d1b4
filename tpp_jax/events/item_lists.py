"""The marks of many baskets on the host, stored without padding until a device needs them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from tpp_jax.events.segments import ranges


@dataclass(frozen=True)
class ItemLists:
    """It is indexed like an array with a row for each slot."""

    holds: Any  # a SciPy sparse matrix in canonical form, of slots by marks
    width: int  # of a padded row

    @classmethod
    def of(
        cls,
        slot: Int[np.ndarray, " items"],
        mark: Int[np.ndarray, " items"],
        shape: tuple[int, int],
        width: int,
    ) -> "ItemLists":
        """Rows are `width` wide, doubled as often as the largest basket needs. Each width is compiled."""
        from scipy.sparse import csr_array  # slow to import, and needed only by models with baskets

        holds = csr_array((np.ones(len(slot), bool), (slot, mark)), shape)
        holds.sum_duplicates()
        while width < np.diff(holds.indptr).max(initial=0):
            width *= 2
        return cls(holds, width)

    def __getitem__(self, slots: Any) -> "ItemLists":
        return replace(self, holds=self.holds[slots])

    def padded(self) -> Int[np.ndarray, "slots width"]:
        """Each slot's marks in rising order, followed by the number of marks."""
        slots, num_marks = self.holds.shape
        sizes = np.diff(self.holds.indptr)
        rows = np.full((slots, self.width), num_marks, np.int32)
        rows[np.repeat(np.arange(slots), sizes), ranges(np.zeros_like(sizes), sizes)] = self.holds.indices
        return rows
