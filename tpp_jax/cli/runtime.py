"""JAX's global settings, which the command line sets and the library never does."""

import os
import re

from tpp_jax.errors import InputError
from tpp_jax.io.files import evict, user_cache

LOOPBACK = ("localhost:", "127.", "[::1]:")
MOST_COMPILED_BYTES = 2_000_000_000


def start_jax(*, join_hosts: bool = True) -> None:
    """Cache compilations, and join the other hosts if the environment names a coordinator."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache() / "compiled"))
        # JAX's own limit needs file locks, and fails on every entry that was written without it.
        evict((user_cache() / "compiled").glob("*-cache"), MOST_COMPILED_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update(
        "jax_traceback_in_locations_limit", 0
    )  # they slow lowering, and only profilers read them
    if join_hosts and ("JAX_COORDINATOR_ADDRESS" in os.environ or "TPP_JAX_DISTRIBUTED" in os.environ):
        _join_hosts()


def _join_hosts() -> None:
    """What the environment leaves out, JAX finds from Slurm, Open MPI or a TPU pod."""
    import jax

    address = os.environ.get("JAX_COORDINATOR_ADDRESS", "")
    try:
        count, rank = (os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
        jax.distributed.initialize(
            num_processes=int(count) if count else None,
            process_id=int(rank) if rank else None,
            local_device_ids=_own_gpus(),
            # JAX would listen on every interface, even for a job within one machine.
            coordinator_bind_address=address if address.startswith(LOOPBACK) else None,
        )
    except ValueError as error:
        raise InputError(
            f"This host cannot join the others ({str(error).rstrip('.')}): set JAX_COORDINATOR_ADDRESS, "
            "JAX_NUM_PROCESSES and JAX_PROCESS_ID."
        ) from error


def _own_gpus() -> list[int] | None:
    """This process's even share of the GPUs that Slurm gave its node. JAX would take just one."""
    environment = os.environ
    if "JAX_LOCAL_DEVICE_IDS" in environment or not {"SLURM_LOCALID", "CUDA_VISIBLE_DEVICES"} <= set(
        environment
    ):
        return None
    # Such as 2(x3),1 for three nodes with two tasks and one with one.
    layout = environment.get("SLURM_STEP_TASKS_PER_NODE") or environment.get("SLURM_TASKS_PER_NODE", "1")
    tasks = [
        int(n) for n, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout) for _ in range(int(times or 1))
    ]
    here, rank = tasks[int(environment.get("SLURM_NODEID", 0))], int(environment["SLURM_LOCALID"])
    visible = len(environment["CUDA_VISIBLE_DEVICES"].split(","))
    # Where Slurm binds GPUs to tasks, a process sees only its own.
    bound = (
        visible < here
        or "SLURM_GPUS_PER_TASK" in environment
        or visible < int(environment.get("SLURM_GPUS_ON_NODE", 0))
    )
    return list(range(visible) if bound else range(rank * (visible // here), (rank + 1) * (visible // here)))
