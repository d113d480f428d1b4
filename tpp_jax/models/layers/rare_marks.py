"""The second level of a softmax over very many marks: a rare mark's place in its group."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Slots
from tpp_jax.models.layers.copying import log_softmax_at
from tpp_jax.models.mark_groups import MarkGroups
from tpp_jax.process.base import Mark, Scalar, draw_index

Hidden = Float[Array, " size"]
Holders = Int[Array, "rows columns"]


class RareMarks(nnx.Module):
    """p(k) = p(its group) · p(its place | the group, the history). One layer serves every group."""

    def __init__(self, groups: MarkGroups, mark_size: int, size: int, pace: float, rngs: nnx.Rngs) -> None:
        self.groups, self.pace = groups, pace
        self.place_vectors = nnx.Param(0.5 * jax.random.normal(rngs.params(), (groups.count, mark_size)))
        self.group_vectors = nnx.Param(jax.random.normal(rngs.params(), (groups.count, size)))
        self.places = nnx.Linear(size, groups.count, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def embed(self, embedding: nnx.Embed, mark: Int[Array, "*batch"]) -> Float[Array, "*batch mark_size"]:
        place = self.place_vectors[self.groups.locate(mark)[1]] * self.groups.is_rare(mark)[..., None]
        return embedding(self.groups.entry(mark)) + place

    def _logits(self, hidden: Hidden, group: Int[Array, ""]) -> Float[Array, " places"]:
        groups, place = self.groups, jnp.arange(self.groups.count)
        logits = self.places(self.pace * jax.nn.gelu(hidden + self.group_vectors[group]))
        taken = (place <= group) & groups.is_rare(groups.first_of(group) + place)
        return jnp.where(taken, logits, -1e30)

    def log_share(self, hidden: Hidden, mark: Mark) -> Scalar:
        """The log of the mark's share of its entry."""
        group, place = self.groups.locate(mark)
        return jnp.where(self.groups.is_rare(mark), log_softmax_at(self._logits(hidden, group), place), 0)

    def spread(
        self,
        hidden: Hidden,
        fresh: Float[Array, " entries"],
        copied: Float[Array, " columns"],
        holders: Int[Array, " columns"],
    ) -> Float[Array, " marks"]:
        """The chance of every mark, from those of the entries and of the columns of counts."""
        groups = self.groups
        shares = jax.nn.softmax(jax.vmap(self._logits, (None, 0))(hidden, jnp.arange(groups.count)))
        rare = (fresh[groups.common : -1, None] * shares)[
            groups.locate(groups.common + jnp.arange(groups.rare))
        ]
        return (
            jnp.concatenate([fresh[: groups.common], rare, fresh[-1:]]).at[groups.held(holders)].add(copied)
        )

    def draw(
        self,
        hidden: Hidden,
        fresh: Float[Array, " entries"],
        copied: Float[Array, " columns"],
        holders: Int[Array, " columns"],
        key: PRNGKeyArray,
    ) -> Mark:
        """A mark with the chances that `spread` gives, without computing them."""
        groups, (first_key, second_key) = self.groups, jax.random.split(key)
        drawn = draw_index(jnp.append(fresh, copied), first_key)
        group = jnp.clip(drawn - groups.common, 0, groups.count - 1)
        rare = groups.first_of(group) + draw_index(jax.nn.softmax(self._logits(hidden, group)), second_key)
        return jnp.select(
            [drawn < groups.common, drawn < groups.entries - 1, drawn < groups.entries],
            [drawn, rare, groups.num_marks - 1],
            groups.held(holders)[drawn - groups.entries],
        ).astype(drawn.dtype)


def scan_holders(
    carry: Holders, initial: Int[Array, "sequences columns"], slots: Slots, turn: Int[Array, "length rows"]
) -> tuple[Holders, Int[Array, "length rows"]]:
    """Who holds each column of counts after the last slot, and each slot's own column before it.

    An event's mark takes over its column, which is `slots.mark`. As in `scan_counts`, a sort brings a
    column's slots side by side.
    """
    (length, rows), columns = slots.mark.shape, carry.shape[1]
    position, row = jnp.arange(length)[:, None], jnp.arange(rows)
    began = jax.lax.cummax(jnp.where(slots.first, position, -1))
    taken = jnp.where(slots.event, slots.mark, columns)
    order = jnp.argsort(taken, 0)
    column, segment, taker = (values[order, row] for values in (taken, began, turn))

    def continues(values: Array) -> Bool[Array, "length rows"]:
        return (values == jnp.roll(values, 1, 0)) & (position > 0)

    follows = continues(column) & continues(segment)
    known = jnp.where(began < 0, carry[row, slots.mark], initial[slots.sequence, slots.mark])
    during = known.at[order, row].set(jnp.where(follows, jnp.roll(taker, 1, 0), known[order, row]))
    last = jnp.where((began[-1] < 0)[:, None], carry, initial[slots.sequence[-1]])
    stays = ~jnp.roll(follows, -1, 0) & (segment == began[-1])
    return last.at[row, jnp.where(stays, column, columns)].set(taker, mode="drop"), during
