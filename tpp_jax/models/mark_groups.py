"""How very many marks share a few parameters, and a few columns of counts."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Int

Marks = Int[Array, "*shape"]

COLUMNS = 4096  # of counts in a state, unless more marks than this are common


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

    @property
    def columns(self) -> int:
        """The last is the reserved mark's."""
        return min(self.num_marks - 1, max(self.common, COLUMNS)) + 1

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

    def column(self, mark: Marks) -> tuple[Marks, Marks]:
        """Its column of counts, and its number among the marks that share that column."""
        number, column = jnp.divmod(mark, self.columns - 1)
        reserved = mark == self.num_marks - 1
        return jnp.where(reserved, self.columns - 1, column), jnp.where(reserved, 0, number)

    def owning_marks(self, owners: Int[Array, " columns"]) -> Int[Array, " columns"]:
        """The mark that owns each column, from its number among the marks that share that column."""
        shared = self.columns - 1
        return jnp.append(owners[:-1] * shared + jnp.arange(shared), self.num_marks - 1)
