"""JAX's global settings, which the command line sets and the library never does."""

import os

from tpp_jax.files import user_cache


def start_jax() -> None:
    """Cache compilations, and join the other hosts if the environment names a coordinator."""
    import jax
    from jax._src.xla_bridge import backends_are_initialized

    if backends_are_initialized():
        return  # called from a program that has made its own choices
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "JAX_COORDINATOR_ADDRESS" in os.environ or "TPP_JAX_DISTRIBUTED" in os.environ:
        count, rank = (os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
        jax.distributed.initialize(num_processes=count and int(count), process_id=rank and int(rank))  # type: ignore[arg-type]
