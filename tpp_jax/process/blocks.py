"""Loops that keep the memory of a computation, and of its gradient, bounded."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tpp_jax.events.slots import Slots
from tpp_jax.hardware.sizes import sizes

SMALLEST_BLOCK = 64  # below this, a block costs more to set up than to compute
CHUNK_LENGTH = 640  # longer than any training row with default settings


def _cut(tree: Any, most: int, **padding: Any) -> Any:
    """Cut the first axis into equal parts of at most `most`, padding the last."""
    size = len(jax.tree.leaves(tree)[0])
    parts = -(-size // most)
    part = -(-size // parts)

    def cut(leaf: jax.Array) -> jax.Array:
        widths = [(0, parts * part - size)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, widths, **padding).reshape(parts, part, *leaf.shape[1:])

    return jax.tree.map(cut, tree)


def _join(tree: Any, size: int) -> Any:
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:size], tree)


def map_in_blocks(function: Callable[..., Any], *arguments: Any, width: int) -> Any:
    """`vmap(function)`, a block at a time, where one call holds about `width` numbers."""
    size = len(jax.tree.leaves(arguments)[0])
    block = max(SMALLEST_BLOCK, sizes().block // width)
    if size <= 2 * block:  # the gradient computes each block twice, which is not worth it for so few
        return jax.vmap(function)(*arguments)
    body = jax.checkpoint(lambda part: jax.vmap(function)(*part), prevent_cse=False)
    return _join(jax.lax.map(body, _cut(arguments, block, mode="edge")), size)


def scan_in_chunks(function: Callable[[Any, Slots], tuple[Any, Any]], carry: Any, slots: Slots) -> Any:
    """`function(carry, slots)`, a chunk of slots at a time. Padding goes in front of the first chunk."""
    length = len(slots.gap)
    if length <= CHUNK_LENGTH:
        return function(carry, slots)
    # Flipping twice moves the padding to the front; the shift makes its owner -1.
    flipped = jax.tree.map(lambda leaf: leaf[::-1], slots._replace(sequence=slots.sequence + 1))
    chunks = jax.tree.map(lambda leaf: leaf[::-1, ::-1], _cut(flipped, CHUNK_LENGTH))
    chunks = chunks._replace(sequence=chunks.sequence - 1)
    carry, outputs = jax.lax.scan(jax.checkpoint(function, prevent_cse=False), carry, chunks)
    return carry, jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[-length:], outputs)
