"""The `chance` table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.config import names_in
from tpp_jax.events.segments import run_starts
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.inference.sampling import Events
from tpp_jax.inference.trained import Trained
from tpp_jax.process.forbidding import Query
from tpp_jax.runs.futures import MAX_SAMPLES, Simulation
from tpp_jax.runs.snapshots import Users
from tpp_jax.runs.states import snapshot_at
from tpp_jax.tables.definition import (
    Duration,
    LogOrStates,
    Marks,
    Rows,
    Time,
    marks_named,
    table,
    text_column,
)


@table
def chance(
    run: Trained,
    data: LogOrStates,
    marks: Marks,
    before: Marks = None,
    horizon: Duration = None,
    now: Time = None,
    *,
    samples: int = 100,
    seed: int = 0,
    **reading: Any,
) -> Rows:
    """Will one of some marks come within the horizon, and before any of some others?

    With A for `marks` and B for `before`, the chance is the mean of `∫ λ_A(t) exp(−∫₀ᵗ λ_A∪B) dt` over
    futures in which both are forbidden (Boyd, Chang, Mandt and Smyth, 2023).

    Args:
        run: From `fit` or `load`.
        data: A path, a frame, the result of `load_events`, or states from `run.track`.
        marks: One of these marks should come. The run must know them.
        before: It should come before any of these, none of which may be in `marks`.
        horizon: How far to look ahead, as a duration such as `"7d"`. By default one window.
        now: Events from this time on are ignored. By default the end of the log.
        samples: Simulated futures for each user.
        seed: Seeds the random draws.
        **reading: Settings such as `separator=";"`, where the file differs from the training one.

    Returns:
        DataFrame: A row for each user, with `prob` and its `standard_error`.

    Examples:
        >>> table = tables.chance(run, states, marks=["cake"], before=["tea"], horizon="3d")
        >>> bool(table["prob"].between(0, 0.5).all())
        True
    """
    require_whole("samples", samples, 2, MAX_SAMPLES)  # A standard error needs two.
    snapshot = snapshot_at(run, data, now, reading)
    simulation = Simulation(snapshot, horizon, samples, seed)
    query = _query(run.vocabulary, marks, before)

    def parts_of(users: Users) -> Iterator[pa.Table]:
        for futures in simulation.futures(users, query=query):
            events, chosen = futures.events, futures.block.users
            user = np.arange(len(chosen))
            found = futures.estimate(user, events.path // samples, events.path, _step_chances(events))
            columns = {
                "user": text_column(snapshot.user_ids, chosen),
                "prob": found.mean.clip(max=1),  # Rounding may take it past 1.
                "standard_error": np.sqrt(found.variance),
            }
            yield pa.table(columns)

    return Rows.of_open_users(snapshot, parts_of)


def _query(vocabulary: Vocabulary, marks: Any, before: Any) -> Query:
    wanted = marks_named(vocabulary, marks, "marks")
    competing = marks_named(vocabulary, before, "before") if names_in(before) else ()
    if both := set(wanted) & set(competing):
        raise InputError(
            f"{vocabulary.labels[min(both)]!r} is in both `marks` and `before`, and cannot precede itself: "
            "take it out of one."
        )
    return Query(wanted, competing)


def _step_chances(events: Events) -> Float[np.ndarray, " steps"]:
    """What each step adds to its path's estimate. It counts only if no mark of either set came before it."""
    assert events.risk is not None
    step_chance, exposure = events.risk.T
    return step_chance * np.exp(-sum_before(exposure, run_starts(events.path)))
