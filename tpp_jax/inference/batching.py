"""The batching engine: a function of one row over any number of rows, on all of this host's devices."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import ArrayLike, Int, PRNGKeyArray

from tpp_jax.hardware.cores import map_on_cores
from tpp_jax.hardware.devices import on_mesh
from tpp_jax.hardware.sizes import sizes
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import take

FEW_ROWS, SMALL_JOB = 16, 256  # in a call, and in all; with so few sizes, most calls share a compilation
NARROWER = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}
HELD_ELEMENTS = 2**24  # the states that the host holds at once stay within this


def concatenate(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def key_of(seed: Int[ArrayLike, ""], position: Int[ArrayLike, ""]) -> PRNGKeyArray:
    """A row's key comes from its position in the call, not from its batch."""
    return jax.random.fold_in(jax.random.key(seed), position)


def rows_for(count: int) -> int:
    return 1 if count == 1 else FEW_ROWS if count <= SMALL_JOB else sizes().rows


def states_held(model: Model, draws: int = 1) -> int:
    """For how many users the host may hold states."""
    return _power_of_two(HELD_ELEMENTS / (max(draws, 1) * (model.state_size + 256)), 4096)


def rows_within(marks: int, rows: int) -> int:
    """So many rows for one call, or fewer if there are very many marks."""
    return _power_of_two(max(2**9 * sizes().rows / marks, 4), rows)


def _power_of_two(size: float, largest: int) -> int:
    return min(2 ** max(int(size).bit_length() - 1, 0), largest)


@functools.cache
def _compiled(
    function: Callable[..., Any],
    model: Model,
    options: tuple,
    together: int,
    mesh: Mesh | None,
) -> Callable[..., Any]:
    @full_precision
    def on_device(params: Params, columns: tuple) -> Any:
        on_row = functools.partial(function, model, params, **dict(options))
        # Under `vmap` a loop would copy all that it carries in every round, even for one row.
        on_rows = jax.vmap(on_row) if together > 1 else lambda *row: take(on_row(*take(row, 0)), None)
        if len(jax.tree.leaves(columns)[0]) == together:
            return on_rows(*columns)
        # The `batch_size` of `lax.map` fails on an empty z.
        parts = jax.tree.map(
            lambda leaf: leaf.reshape(len(leaf) // together, together, *leaf.shape[1:]), columns
        )
        results = jax.lax.map(lambda part: on_rows(*part), parts)
        return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * together, *leaf.shape[2:]), results)

    if mesh is None:
        return jax.jit(on_device)
    return jax.jit(on_mesh(on_device, mesh, PartitionSpec("rows")))


class Batched:
    """Runs `function(model, params, *row, **options)` on NumPy columns, `block` rows in each call.

    Args:
        rows: For each device in one call, or fewer if there are very many marks.
        nodes: About how many times one row evaluates the intensities at once.
        large_rows: Whether one row is work enough for a device.
        every_mark: Whether it computes the chance of every mark, even where rare ones are grouped.
    """

    def __init__(
        self,
        run: Trained,
        function: Callable[..., Any],
        rows: int,
        nodes: int,
        *,
        large_rows: bool = False,
        every_mark: bool = False,
        **options: Hashable,
    ) -> None:
        model, devices = run.model, jax.local_devices()
        marks = model.num_marks if every_mark else model.mark_width
        rows = rows_within(marks, rows)
        together = _power_of_two(2 * sizes().block / (nodes * max(marks, 128)), rows)
        alone = rows == 1 and not large_rows
        mesh = Mesh(devices, ("rows",)) if len(devices) > 1 and not alone else None
        self.block, self._params = rows, run.params
        if mesh is not None:
            self.block *= mesh.size
            self._params = jax.device_put(jax.device_get(run.params), NamedSharding(mesh, PartitionSpec()))
        self._compiled = _compiled(function, model, tuple(options.items()), together, mesh)

    def __call__(self, *columns: Any) -> Any:
        """A column that is one number stands for every row."""
        count = next(len(leaf) for leaf in jax.tree.leaves(columns) if np.ndim(leaf))

        def typed(leaf: Any) -> np.ndarray:
            leaf = np.asarray(leaf) if np.ndim(leaf) else np.full(count, leaf)
            return leaf.astype(NARROWER.get(leaf.dtype, leaf.dtype), copy=False)

        columns = jax.tree.map(typed, columns)
        blocks = (
            slice(end - self.block, end)
            if end <= count
            else np.arange(end - self.block, end).clip(max=count - 1)
            for end in range(self.block, count + self.block, self.block)
        )
        if count == self.block:
            return jax.tree.map(np.array, self._compiled(self._params, columns))
        results = list(
            map_on_cores(self._compiled, ((self._params, take(columns, block)) for block in blocks))
        )
        return take(concatenate(results), slice(count))
