"""A function of one row over any number of rows, in one compilation and on all of this host's devices."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tpp_jax.hardware.cores import map_on_cores
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.process.base import take

CACHED_ELEMENTS = 2**20  # rows are computed together while their numbers stay within this


def _power_of_two(size: float, smallest: int, largest: int) -> int:
    return int(np.clip(2 ** np.floor(np.log2(size)), smallest, largest))


def concatenate(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


@functools.cache
def _compiled(
    function: Callable[..., Any], model: Model, options: tuple, together: int, mesh: Mesh
) -> Callable[..., Any]:
    @full_precision
    def on_device(params: Params, columns: tuple) -> Any:
        on_row = functools.partial(function, model, model.bind(params).decoder, **dict(options))
        # The `batch_size` of `lax.map` fails on an empty z.
        parts = jax.tree.map(
            lambda leaf: leaf.reshape(len(leaf) // together, together, *leaf.shape[1:]), columns
        )
        results = jax.lax.map(lambda part: jax.vmap(on_row)(*part), parts)
        return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * together, *leaf.shape[2:]), results)

    shared, split = PartitionSpec(), PartitionSpec("rows")
    return jax.jit(
        jax.shard_map(on_device, mesh=mesh, in_specs=(shared, split), out_specs=split, check_vma=False)
    )


class Rows:
    """Runs `function(model, decoder, *row, **options)` on NumPy columns, `block` rows in each call."""

    def __init__(self, run: Trained) -> None:
        self.model, self._mesh = run.model, Mesh(jax.local_devices(), ("rows",))
        self._each = _power_of_two(2**14 / run.model.num_marks, 4, 128)
        self.block = self._each * self._mesh.size
        self._params = jax.device_put(jax.device_get(run.params), NamedSharding(self._mesh, PartitionSpec()))

    def __call__(self, function: Callable[..., Any], *columns: Any, nodes: int, **options: Hashable) -> Any:
        """`nodes` is about how many times one row evaluates the intensities at once."""
        together = _power_of_two(CACHED_ELEMENTS / (nodes * max(self.model.num_marks, 128)), 1, self._each)
        compiled = _compiled(function, self.model, tuple(options.items()), together, self._mesh)
        count = len(jax.tree.leaves(columns)[0])
        columns = jax.tree.map(lambda leaf: leaf.astype(np.float32) if leaf.dtype == float else leaf, columns)
        blocks = (
            np.arange(start, start + self.block).clip(max=count - 1) for start in range(0, count, self.block)
        )
        results = list(map_on_cores(compiled, ((self._params, take(columns, block)) for block in blocks)))
        return take(concatenate(results), slice(count))
