"""JAX's global settings, which the command line sets and the library never does."""

import os
import re

from tpp_jax.errors import InputError, warn
from tpp_jax.io.files import evict, user_cache

LOOPBACK = ("localhost:", "127.", "[::1]:")
MOST_COMPILED_BYTES = 2_000_000_000
# The JAX settings that commands set to 0, with JAX's default for each.
LOWERED_TO_ZERO = {
    "jax_persistent_cache_min_compile_time_secs": 1.0,  # a command also compiles many small programs
    "jax_traceback_in_locations_limit": 100,  # tracebacks slow lowering, and only profilers read them
}


def start_jax(*, join_hosts: bool = True) -> None:
    """Cache compiled programs, and join the other hosts if the environment asks for that.

    A setting that the environment or a calling program has changed from JAX's default is left alone.
    """
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        _cache_compiled_programs()
    for name, default in LOWERED_TO_ZERO.items():
        if jax.config.values[name] == default:
            jax.config.update(name, 0)

    distributed = "JAX_COORDINATOR_ADDRESS" in os.environ or "TPP_JAX_DISTRIBUTED" in os.environ
    if join_hosts and distributed and not jax.distributed.is_initialized():
        _join_hosts()


def _cache_compiled_programs() -> None:
    import jax

    try:
        folder = user_cache() / "compiled"
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:  # as for a service's account, whose home is missing or cannot be written to
        warn("There is no cache folder for compiled programs: set XDG_CACHE_HOME, to start faster.")
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    # JAX's own size limit needs file locks, and fails on every entry that was written without it.
    evict(folder.glob("*-cache"), MOST_COMPILED_BYTES)


def _join_hosts() -> None:
    """Join a job of several hosts. JAX finds what the environment leaves out from Slurm, MPI or a TPU pod."""
    import jax

    address = os.environ.get("JAX_COORDINATOR_ADDRESS", "")
    processes = os.environ.get("JAX_NUM_PROCESSES")
    rank = os.environ.get("JAX_PROCESS_ID")
    try:
        jax.distributed.initialize(
            num_processes=int(processes) if processes else None,
            process_id=int(rank) if rank else None,
            local_device_ids=_own_gpus(),
            # JAX would listen on every interface, even for a job within one machine.
            coordinator_bind_address=address if address.startswith(LOOPBACK) else None,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"This host cannot join the others ({str(error).rstrip('.')}): set JAX_COORDINATOR_ADDRESS, "
            "JAX_NUM_PROCESSES and JAX_PROCESS_ID, and join before JAX is first used."
        ) from error


def _own_gpus() -> list[int] | None:
    """This process's even share of the GPUs that Slurm gave its node. JAX would take just one."""
    environment = os.environ
    slurm_gave_gpus = "SLURM_LOCALID" in environment and "CUDA_VISIBLE_DEVICES" in environment
    if "JAX_LOCAL_DEVICE_IDS" in environment or not slurm_gave_gpus:
        return None
    tasks = _tasks_per_node()[int(environment.get("SLURM_NODEID", 0))]
    visible = len(environment["CUDA_VISIBLE_DEVICES"].split(","))
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", 0))
    if "SLURM_GPUS_PER_TASK" in environment or visible < max(tasks, on_node):
        # Slurm has bound GPUs to tasks, so this process sees only its own.
        return list(range(visible))
    share = visible // tasks
    first = share * int(environment["SLURM_LOCALID"])
    return list(range(first, first + share))


def _tasks_per_node() -> list[int]:
    """Slurm writes `2(x3),1` for three nodes with two tasks each and one node with one."""
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE", "1")
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)
    return [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
