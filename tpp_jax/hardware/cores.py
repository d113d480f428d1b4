"""Using every core of a CPU. XLA gains little by splitting small operations, so threads run whole calls."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

_Result = TypeVar("_Result")

MOST_THREADS = 16


def on_one_cpu() -> bool:
    return jax.default_backend() == "cpu" and jax.device_count() == 1


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_THREADS) if on_one_cpu() else 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count())


def map_on_cores(function: Callable[..., _Result], calls: Iterable[tuple[Any, ...]]) -> Iterator[_Result]:
    """`function(*call)` for each call, in order. On a CPU a few run at once; other devices queue them."""

    def finish(call: tuple[Any, ...]) -> _Result:
        return jax.block_until_ready(function(*call))

    threads = thread_count()
    if threads == 1:
        # CPU devices share a pool of threads, which deadlocks if too many of their exchanges queue.
        queues = jax.default_backend() != "cpu"
        yield from (function(*call) if queues else finish(call) for call in calls)
        return
    running: deque[Future[_Result]] = deque()
    for call in calls:
        running.append(_pool().submit(finish, call))
        if len(running) > 2 * threads:
            yield running.popleft().result()
    yield from (future.result() for future in running)


@functools.cache
def _dispatcher(number: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)


def queue_on_cores(function: Callable[..., _Result], calls: Sequence[tuple[Any, ...]]) -> list[_Result]:
    """Start jitted calls of equal cost on one CPU, without waiting for their results.

    JAX runs each thread's calls in turn, so every core's share needs a thread of its own, which a pool would
    not promise. This thread takes the first.
    """

    def dispatch(share: Sequence[tuple[Any, ...]]) -> list[_Result]:
        return [function(*call) for call in share]

    size = -(-len(calls) // thread_count())
    first, *others = (calls[start : start + size] for start in range(0, len(calls), size))
    futures = [_dispatcher(number).submit(dispatch, share) for number, share in enumerate(others)]
    return dispatch(first) + [result for future in futures for result in future.result()]
