"""Runs a function of one row over any number of rows, in compiled calls of a few fixed shapes."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import ArrayLike, Int, PRNGKeyArray

from tpp_jax.hardware.cores import lean_compilation, map_on_cores
from tpp_jax.hardware.devices import on_mesh
from tpp_jax.hardware.sizes import sizes
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import take

SMALL_JOB = 256  # a job with at most this many rows is small
SMALL_JOB_ROWS = 16  # rows per call in a small job
HELD_NUMBERS = 2**24  # numbers in all the states that the host holds at once
HELD_USERS = 4096  # users whose states the host holds at once, however small the states are
HIDDEN_NUMBERS = 128  # a network computes about this many numbers per layer, however few marks there are
DEVICE_TYPES = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}


def map_rows(
    run: Trained,
    function: Callable[..., Any],
    *columns: Any,
    rows: int,
    lean: bool = True,
    **options: Hashable,
) -> Any:
    """Stack `function(model, params, *row, **options)` over the rows of some columns, on all local devices.

    Args:
        columns: Pytrees of NumPy arrays with a leading axis over the rows. A scalar applies to every row.
        rows: How many rows a device gets in one call. The last call is padded, so all have one shape.
        lean: Compile with `lean_compilation`, which does not suit a sampler.
        options: Static arguments. Each combination of them is compiled once.
    """
    count = next(len(leaf) for leaf in jax.tree.leaves(columns) if np.ndim(leaf))

    def as_column(leaf: Any) -> np.ndarray:
        column = np.asarray(leaf) if np.ndim(leaf) else np.full(count, leaf)
        return column.astype(DEVICE_TYPES.get(column.dtype, column.dtype), copy=False)

    params, mesh = run.params, None
    if jax.local_device_count() > 1 and count > 1:
        mesh = Mesh(jax.local_devices(), ("rows",))
        params = jax.device_put(jax.device_get(params), NamedSharding(mesh, PartitionSpec()))
        rows *= mesh.size

    def block_at(start: int) -> slice | Int[np.ndarray, " rows"]:
        if start + rows <= count:
            return slice(start, start + rows)
        return np.arange(start, start + rows).clip(max=count - 1)

    columns = jax.tree.map(as_column, columns)
    calls = ((params, take(columns, block_at(start))) for start in range(0, count, rows))
    compiled = _compiled(function, run.model, tuple(options.items()), mesh, lean)
    return take(concatenate(list(map_on_cores(compiled, calls))), slice(count))


@functools.cache
def _compiled(
    function: Callable[..., Any], model: Model, options: tuple, mesh: Mesh | None, lean: bool
) -> Callable[..., Any]:
    @full_precision
    def on_device(params: Params, columns: tuple) -> Any:
        on_row = functools.partial(function, model, params, **dict(options))
        if len(jax.tree.leaves(columns)[0]) > 1:
            return jax.vmap(on_row)(*columns)
        # Under `vmap`, a `while_loop` copies its whole carry in every iteration, even for a single row.
        return take(on_row(*take(columns, 0)), None)

    if mesh is not None:
        return jax.jit(on_mesh(on_device, mesh, PartitionSpec("rows")))
    return jax.jit(on_device, compiler_options=lean_compilation(model.num_marks) if lean else None)


def rows_for(count: int) -> int:
    """The rows per call for a job of `count` rows. There are only three sizes, so jobs share compilations."""
    if count == 1:
        return 1
    return SMALL_JOB_ROWS if count <= SMALL_JOB else sizes().rows


def rows_that_fit(rows: int, evaluations: int, marks: int) -> int:
    """Limit the rows per call, where each row evaluates the intensities of `marks` marks so many times."""
    numbers_per_row = evaluations * max(marks, HIDDEN_NUMBERS)
    return min(rows, power_of_two_below(2 * sizes().block / numbers_per_row))


def states_held(model: Model, draws: int = 1) -> int:
    """How many users' states the host may hold at once."""
    numbers_per_user = max(draws, 1) * (model.state_size + 2 * HIDDEN_NUMBERS)
    return min(HELD_USERS, power_of_two_below(HELD_NUMBERS / numbers_per_user))


def power_of_two_below(size: float) -> int:
    """The largest power of two that is at most `size`, or 1 if there is none."""
    return 2 ** max(int(size).bit_length() - 1, 0)


def row_key(seed: Int[ArrayLike, ""], position: Int[ArrayLike, ""]) -> PRNGKeyArray:
    """A row's random key depends on its position in the whole job, so batching does not change it."""
    return jax.random.fold_in(jax.random.key(seed), position)


def in_parts(index: Int[np.ndarray, " n"], size: int) -> list[Int[np.ndarray, " part"]]:
    return [index[start : start + size] for start in range(0, len(index), size)]


def concatenate(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def put(tree: Any, index: Any, values: Any) -> None:
    """`tree[index] = values` for pytrees of NumPy arrays."""
    for leaf, value in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[index] = value
