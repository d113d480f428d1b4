"""Data parallelism: the packs of a step are shared among all the devices of all the hosts."""

import math
import warnings
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tpp_jax.errors import InputError
from tpp_jax.hardware.cores import on_one_cpu

AXIS = "packs"
CPU_PACK_SLOTS = 640  # a pack of no more slots stays in a core's cache
MOST_CPU_PACKS = 64


def default_shards(slots_per_step: float) -> int:
    """The packs in a step: one for each device, or on one CPU an even number of small ones.

    The packs fix a run's random draws, so their number must not depend on the number of cores.
    """
    if not on_one_cpu() or slots_per_step < CPU_PACK_SLOTS / 2:
        return jax.device_count()
    return min(2 * math.ceil(slots_per_step / CPU_PACK_SLOTS / 2), MOST_CPU_PACKS)


class Devices:
    """The most devices among which `shards` packs divide evenly. By default there is a pack for each."""

    def __init__(self, shards: int | None = None) -> None:
        self.shards = shards or jax.device_count()
        count = math.gcd(self.shards, jax.device_count())
        hosts = jax.process_count()
        if hosts > 1 and count < jax.device_count():
            raise InputError(
                f"train.shards is {self.shards}: make it a multiple of {jax.device_count()} devices."
            )
        # Each host loads a run of consecutive packs, so its devices must be consecutive too. `jax.make_mesh`
        # would order them by the topology.
        by_host = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
        self.mesh = Mesh(by_host[:count], (AXIS,))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.sharded = NamedSharding(self.mesh, PartitionSpec(AXIS))
        host = jax.process_index()
        self.share = slice(
            host * self.shards // hosts, (host + 1) * self.shards // hosts
        )  # this host's packs

    def replicate(self, tree: Any) -> Any:
        """Place a copy on every device."""
        return jax.tree.map(
            lambda leaf: jax.make_array_from_process_local_data(self.replicated, np.asarray(leaf)), tree
        )

    def distribute(self, packs: Any) -> Any:
        """Place this host's share of a step's packs."""
        if jax.process_count() == 1 or packs is None:
            return packs  # `jit` places NumPy arguments faster than `device_put` does
        return jax.make_array_from_process_local_data(self.sharded, packs)

    def collect(self, packs: Any) -> Any:
        """Every host's share of something that `distribute` placed, on this host."""
        return multihost_utils.process_allgather(packs, tiled=True) if jax.process_count() > 1 else packs

    def sum_over_packs(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Turn `function(shared, pack)` into a function of all the packs.

        Of its two results, the first is added up and the second stays with its pack.
        """

        def on_device(shared: Any, packs: Any) -> Any:
            terms, kept = _map_packs(function, shared, packs)
            # The devices exchange one flat array, because two exchanges at once can deadlock CPU devices.
            flat, unravel = ravel_pytree(jax.tree.map(lambda leaf: leaf.sum(0), terms))
            return unravel(jax.lax.psum(flat, AXIS)), kept

        return on_mesh(on_device, self.mesh, (PartitionSpec(), PartitionSpec(AXIS)))

    def map_over_packs(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Stack the results of `function(shared, pack)`, which must be floats, on every device."""

        def on_device(shared: Any, packs: Any) -> Any:
            flat, unravel = ravel_pytree(_map_packs(function, shared, packs))
            by_device = jax.vmap(unravel)(jax.lax.all_gather(flat, AXIS))
            return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), by_device)

        return on_mesh(on_device, self.mesh, PartitionSpec())


def on_mesh(function: Callable[[Any, Any], Any], mesh: Mesh, out_specs: Any) -> Callable[[Any, Any], Any]:
    """Run `function(shared, parts)` on each device, with its share of the first axis of the parts.

    The partitioner of jax 0.11 crashes on an empty input, such as the z of a model without an encoder. Empty
    arrays are therefore left out and made anew on each device, and `function` may hold no empty constant.
    """

    def on_all_devices(shared: Any, parts: Any) -> Any:
        leaves, structure = jax.tree.flatten(parts)

        def on_device(shared: Any, shards: list[Any]) -> Any:
            own_leaves = [
                shard if leaf.size else jnp.zeros((len(leaf) // mesh.size, *leaf.shape[1:]), leaf.dtype)
                for shard, leaf in zip(shards, leaves, strict=True)
            ]
            return function(shared, jax.tree.unflatten(structure, own_leaves))

        in_specs = PartitionSpec(), PartitionSpec(*mesh.axis_names)
        mapped = jax.shard_map(on_device, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
        return mapped(shared, [leaf if leaf.size else None for leaf in leaves])

    return on_all_devices


def _map_packs(function: Callable[..., Any], shared: Any, packs: Any) -> Any:
    """Stack the results of one device's packs. It usually has one, which needs no loop."""
    if len(jax.tree.leaves(packs)[0]) > 1:
        return jax.lax.map(lambda pack: function(shared, pack), packs)
    only_pack = jax.tree.map(lambda leaf: leaf[0], packs)
    return jax.tree.map(lambda leaf: leaf[None], function(shared, only_pack))


def warn_of_an_idle_accelerator() -> None:
    """JAX silently falls back to the CPU when its plug-in finds no device, as with an old driver."""
    if jax.default_backend() != "cpu" or jax.config.values["jax_platforms"]:
        return
    if plugins := sorted(point.name for point in entry_points(group="jax_plugins")):
        warnings.warn(
            f"JAX's plug-in {plugins[0]} is installed but found no device, so this runs on the CPU. Check "
            "the driver (CUDA 13 needs 580 or later). JAX_PLATFORMS=cuda shows the cause, and "
            "JAX_PLATFORMS=cpu hides this note.",
            RuntimeWarning,
            stacklevel=2,
        )


def is_first_host() -> bool:
    """Only the first host writes logs and results."""
    return jax.process_index() == 0


def on_any_host(*flags: bool) -> list[bool]:
    """Whether each flag is set on any host. Every host must call this at the same step."""
    if jax.process_count() == 1:
        return list(flags)
    return [bool(flag.any()) for flag in multihost_utils.process_allgather(np.array(flags)).T]
