"""Matrix products over the slots of a batch, in forms whose gradients need no transposed copy."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

Vector = Float[Array, "*#batch _"]


def times(vectors: Vector, matrix: Float[Array, "_ _"]) -> Vector:
    """`vectors @ matrix` over one batch axis. With several, XLA copies the gradient to transpose it."""
    return (vectors.reshape(-1, len(matrix)) @ matrix).reshape(*vectors.shape[:-1], matrix.shape[1])


def times_tangent(vectors: Vector, d_matrix: Float[Array, "_ _"]) -> Vector:
    """`times` for a tangent of the matrix. Transposing the vectors first halves the time of its gradient."""
    columns = jax.lax.optimization_barrier(vectors.reshape(-1, len(d_matrix)).T)
    return jnp.einsum("hs,hg->sg", columns, d_matrix).reshape(*vectors.shape[:-1], d_matrix.shape[1])


def dense(layer: nnx.Linear, vectors: Vector) -> Vector:
    """`layer(vectors)`, through `times`."""
    return times(vectors, layer.kernel[...]) + layer.bias[...]  # type: ignore[index]


def insert_inputs(layer: nnx.Linear, position: int, count: int, rngs: nnx.Rngs) -> None:
    """Give a new layer `count` more inputs from `position` on. The weights of the others stay as they are."""
    before, after = jnp.split(layer.kernel[...], [position])
    layer.in_features += count
    rows = jax.random.normal(rngs.params(), (count, layer.out_features)) * layer.in_features**-0.5
    layer.kernel = nnx.Param(jnp.vstack([before, rows, after]))


def recurrent_weights(size: int, gates: int, rngs: nnx.Rngs) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), (size, gates * size)) * (2 * size) ** -0.5)
