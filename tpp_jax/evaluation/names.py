"""The names of the tasks. This file imports no JAX, so that a misspelt one is refused at once."""

from collections.abc import Iterable

from tpp_jax.errors import InputError

PLAIN = ("likelihood", "baselines")  # the tasks that always run
FOR_RESEARCH = ("over_time", "next_event", "sampling", "horizon", "identification", "fit")
TASKS = (*PLAIN, *FOR_RESEARCH, "backtest", "forecast")


def chosen_tasks(tasks: str | Iterable[str]) -> tuple[str, ...]:
    """The tasks to run, in the order of `TASKS`, given `all`, a comma list or a list of names."""
    names = [name.strip() for name in tasks.split(",")] if isinstance(tasks, str) else list(tasks)
    for name in names:
        if name not in (*TASKS, "all"):
            raise InputError(f"There is no task {name!r}: give all, or some of {', '.join(TASKS)}.")
    if "all" in names:
        return TASKS
    return tuple(task for task in TASKS if task in PLAIN or task in names)
