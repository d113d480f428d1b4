"""How very many marks share a few parameters."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Int

Marks = Int[Array, "*shape"]


@dataclass(frozen=True)
class MarkGroups:
    """Marks are in order of frequency. After the `common` ones, group g holds the next g + 1 rare ones.

    With n rare marks there are about √(2n) groups, and the largest has as many places. Adding a mark moves no
    other. A common mark, a group and the reserved mark are each one *entry* of a softmax.
    """

    num_marks: int
    common: int

    @property
    def rare(self) -> int:
        """The number of rare marks."""
        return self.num_marks - 1 - self.common

    @property
    def count(self) -> int:
        """The number of groups."""
        return (math.isqrt(8 * self.rare - 7) + 1) // 2

    @property
    def entries(self) -> int:
        return self.common + self.count + 1

    def first_of(self, group: Marks) -> Marks:
        """The first mark of a group."""
        return self.common + group * (group + 1) // 2

    def locate(self, mark: Marks) -> tuple[Marks, Marks]:
        """Its group and its place there. For a mark that is not rare, those of the nearest that is."""
        mark = jnp.clip(mark, self.common, self.num_marks - 2)
        group = ((jnp.sqrt(8.0 * (mark - self.common) + 5) - 1) / 2).astype(mark.dtype)
        # The root is taken in float32, so it may be off by one.
        group = jnp.where(self.first_of(group + 1) <= mark, group + 1, group)
        group = jnp.where(self.first_of(group) > mark, group - 1, group)
        return group, mark - self.first_of(group)

    def is_rare(self, mark: Marks) -> Array:
        return (self.common <= mark) & (mark < self.num_marks - 1)

    def entry(self, mark: Marks) -> Marks:
        return jnp.where(
            self.is_rare(mark),
            self.common + self.locate(mark)[0],
            jnp.where(mark < self.common, mark, self.entries - 1),
        )
