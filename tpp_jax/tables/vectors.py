"""A vector for each user: the summary of a stream's state, or the posterior mean of z."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tpp_jax.events.log import EventLog
from tpp_jax.inference import tracking
from tpp_jax.runs.blocks import in_blocks
from tpp_jax.runs.states import States
from tpp_jax.tables.columns import text

BLOCK_USERS = 4096


def vectors(states: States) -> Iterator[pa.Table]:
    run, limit = states.run, states.run.config.data.max_references
    tracking.require_user_vectors(run.model)
    if run.model.windowed and isinstance(states.recent, EventLog):
        states = States(
            run, states.recent.ending_now(limit)
        )  # so that the latest events are in a whole window
    for user, histories, _ in in_blocks(
        states, np.arange(len(states)), np.full(len(states), 1 / BLOCK_USERS)
    ):
        every = np.column_stack([histories.references, histories.index])[:, -limit:]
        means = tracking.embed(run, replace(histories, references=every))
        coordinates = {f"z_{number}": column for number, column in enumerate(means.T)}
        yield pa.table({"user": text(states.recent.user_ids, user), **coordinates})
