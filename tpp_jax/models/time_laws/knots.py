"""The knots at which a time law sets its rate, and the shapes by which a network moves several at once."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.process.base import exact_dot

BROAD_SHAPES = 8
SINGLE_KNOT_WEIGHT = 0.5
TAIL_EDGES = 2.0 ** np.arange(1, 9)  # as multiples of the last knot, which is the longest training gap
LONG_PIECE = 0.25  # a piece that ends past this share of the last knot helps to set the tail


def knots_of(blueprint: Blueprint) -> tuple[float, ...]:
    return blueprint.scales.knots_or_even(blueprint.config.knots)


def step_edges(blueprint: Blueprint) -> tuple[float, ...]:
    """The knots, and further edges for silences that are longer than any in training."""
    knots = knots_of(blueprint)
    return (*knots, *(knots[-1] * TAIL_EDGES).tolist())


def broad_shapes(knots: int) -> Float[np.ndarray, "shapes knots"]:
    """Overlapping triangles, which add up to 1 at every knot."""
    place = np.linspace(0, BROAD_SHAPES - 1, knots)
    return np.maximum(1 - np.abs(place - np.arange(BROAD_SHAPES)[:, None]), 0)


def at_knots(outputs: Float[Array, "*batch outputs"]) -> Float[Array, "*batch knots"]:
    """A value at each knot, from a layer's outputs: one for each broad shape, then one for each knot.

    The broad shapes learn quickly from little data, and the single knots add detail as the data allow.
    """
    broad = outputs[..., :BROAD_SHAPES]
    single = outputs[..., BROAD_SHAPES:]
    return exact_dot(broad, broad_shapes(single.shape[-1])) + SINGLE_KNOT_WEIGHT * single


def with_tail(
    values: Float[Array, "*batch pieces"], edges: tuple[float, ...]
) -> Float[Array, "*batch edges"]:
    """Append the mean over the long pieces, once for each edge from the last knot on."""
    pieces = values.shape[-1]
    is_long = np.array(edges[1 : pieces + 1]) > LONG_PIECE * edges[pieces]
    averaging = np.repeat(is_long[:, None] / is_long.sum(), len(edges) - pieces, 1)
    return jnp.concatenate([values, exact_dot(values, averaging)], -1)
