"""Settings for every test: caches in a temporary folder, quick compilation, and enforced array shapes."""

import atexit
import gc
import os
import shutil
import subprocess
import sys
import tempfile

import jaxtyping
import pytest

pytest_plugins = ["tiny_run"]  # its fixtures serve several folders

# Tests spend their time compiling tiny models, and these flags cut that to a third.
QUICK_COMPILATION = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
)
OLDER_EMITTERS = "--xla_cpu_use_fusion_emitters=false"
# The compiler makes and frees many small objects. These let glibc reuse them, which saves 8%.
ROOMY_MALLOC = ":".join(
    f"glibc.malloc.{name}={size}"
    for name, size in {"tcache_count": 4000, "top_pad": 2**26, "mmap_threshold": 2**25}.items()
)

# Modules that check a user's input are left out, so that their own errors are the ones raised.
SHAPE_CHECKED = [
    "tpp_jax.events.batching.examples",
    "tpp_jax.functional",
    "tpp_jax.models",
    "tpp_jax.process",
]


def xla_knows(flag):
    """XLA aborts the process on a flag that its version lacks."""
    probe = [sys.executable, "-c", "import jax; jax.devices('cpu')"]
    return subprocess.run(probe, env=os.environ | {"XLA_FLAGS": flag}, capture_output=True).returncode == 0


if "PYTEST_XDIST_WORKER" not in os.environ:  # workers and subprocesses inherit all this
    scratch = tempfile.mkdtemp(prefix="tpp-jax-tests-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    os.environ["XDG_CACHE_HOME"] = scratch
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(scratch, "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    os.environ.setdefault("GLIBC_TUNABLES", ROOMY_MALLOC)
    flags = [QUICK_COMPILATION, OLDER_EMITTERS * xla_knows(OLDER_EMITTERS), os.environ.get("XLA_FLAGS", "")]
    os.environ["XLA_FLAGS"] = " ".join(filter(None, flags))

gc.set_threshold(100_000, 50, 100)  # tracing makes many objects, and collecting them often is slow
jaxtyping.install_import_hook(
    SHAPE_CHECKED, "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))"
)


@pytest.fixture(autouse=True, scope="session")
def population_fit_optimised():
    """It calls one program hundreds of times, so there quick compilation would be the slower way."""
    import jax  # only now, after the flags and the import hook are in place

    from tpp_jax.models.population import fitting

    options = {"xla_backend_optimization_level": 2, "xla_llvm_disable_expensive_passes": False}
    fitting.loss_and_gradient = jax.jit(fitting.loss_and_gradient, compiler_options=options)


@pytest.fixture(autouse=True)
def shapes_checked_where_models_are_tested(request):
    """The checks slow every trace, and the other tests trace the same functions."""
    path = request.path
    checked = path.parent.name in ("models", "process") or path.stem == "test_columns"
    jaxtyping.config.update("jaxtyping_disable", not checked)


def pytest_collection_modifyitems(items):
    """The walk-throughs are the longest tests. At the end, one worker would wait for the other."""
    items.sort(key=lambda item: item.path.stem != "test_walkthrough")


def pytest_sessionfinish():
    gc.freeze()  # or the last collections would take many seconds over all that JAX has cached
