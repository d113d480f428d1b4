"""The two code paths that serve only a CPU. Each is kept because it gains over a third.

The figures are for the default model on two cores.

- Threads run whole calls, because XLA gains little by splitting small operations among cores. Training steps
  run 1.5 times as fast as in one program (`start_on_cores`), and so does a large forecast (`map_on_cores`).
- Some programs are compiled by XLA's older code generator (`lean_compilation`, `one_off_compilation`).
  Training on the flights then peaks at 0.77 GB in place of 1.35 GB.
"""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

_Result = TypeVar("_Result")

MOST_THREADS = 16
MANY_MARKS = 512  # the older code generator does not vectorise a softmax, which is slow from this width on


def on_one_cpu() -> bool:
    return jax.default_backend() == "cpu" and jax.device_count() == 1


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_THREADS) if on_one_cpu() else 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count())


def map_on_cores(function: Callable[..., _Result], calls: Iterable[tuple[Any, ...]]) -> Iterator[_Result]:
    """`function(*call)` for each call, in order. A CPU runs a few at once, and an accelerator queues them."""

    def run_to_completion(call: tuple[Any, ...]) -> _Result:
        return jax.block_until_ready(function(*call))

    if jax.default_backend() != "cpu":
        yield from (function(*call) for call in calls)
    elif thread_count() == 1:
        # Several CPU devices share a pool of threads, which deadlocks if too many of their exchanges queue.
        yield from map(run_to_completion, calls)
    else:
        # `Executor.map` would read all the calls at once, and hold all their arguments in memory.
        running: deque[Future[_Result]] = deque()
        for call in calls:
            running.append(_pool().submit(run_to_completion, call))
            if len(running) > 2 * thread_count():
                yield running.popleft().result()
        yield from (future.result() for future in running)


@functools.cache
def _thread_of(core: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)


def start_on_cores(function: Callable[..., _Result], calls: Sequence[tuple[Any, ...]]) -> list[_Result]:
    """Start jitted calls of equal cost on one CPU, and return their results without waiting for them.

    JAX runs the calls that one thread has started in turn. Each core therefore gets a thread of its own,
    which a pool would not promise.
    """
    cores = thread_count()
    started = [_thread_of(number % cores).submit(function, *call) for number, call in enumerate(calls)]
    return [future.result() for future in started]


def lean_compilation(num_marks: int) -> dict[str, Any] | None:
    """`compiler_options` for `jax.jit`, for a program that filters events. Samplers run slower with them."""
    return _older_code_generator() if on_one_cpu() and num_marks < MANY_MARKS else None


def one_off_compilation() -> dict[str, Any] | None:
    """The same for a program that runs only once, and so is not worth optimising."""
    return _older_code_generator() | {"xla_backend_optimization_level": 0} if on_one_cpu() else None


@functools.cache
def _older_code_generator() -> dict[str, Any]:
    """The option that selects it, if this version of XLA still has it."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options
