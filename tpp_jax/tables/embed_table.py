"""The `embed` table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tpp_jax.inference import tracking
from tpp_jax.inference.trained import Trained
from tpp_jax.runs.snapshots import Block, Snapshot
from tpp_jax.runs.states import snapshot_at
from tpp_jax.tables.definition import LogOrStates, Rows, Time, table, text_column

BLOCK_USERS = 4096  # in one part of the table


@table
def embed(run: Trained, data: LogOrStates, *, now: Time = None, **reading: Any) -> Rows:
    """A vector for each user.

    Args:
        run: From `fit` or `load`.
        data: A path, a frame, the result of `load_events`, or states from `run.track`.
        now: Events from this time on are ignored. By default the end of the log.
        **reading: Settings such as `separator=";"`, where the file differs from the training one.

    Returns:
        DataFrame: A row for each user, with the summary of their state. With an encoder it holds the
        posterior mean of z.

    Examples:
        >>> tables.embed(run, states).columns.tolist()
        ['user', 'z_0', 'z_1', 'z_2', 'z_3']
    """
    snapshot = snapshot_at(run, data, now, reading)
    tracking.require_user_vectors(run.model)
    embedded = snapshot.for_embedding()
    blocks = embedded.blocks(np.arange(len(snapshot.user_ids)), 1 / BLOCK_USERS)
    return Rows(snapshot, (_vectors(embedded, block) for block in blocks))


def _vectors(snapshot: Snapshot, block: Block) -> pa.Table:
    # An encoder reads only references, so the latest sequence becomes the newest of them.
    references = np.column_stack([block.histories.references, block.histories.index])
    newest = references[:, -snapshot.run.config.data.max_references :]
    vectors = tracking.embed(snapshot.run, replace(block.histories, references=newest))
    coordinates = {f"z_{number}": column for number, column in enumerate(vectors.T)}
    return pa.table({"user": text_column(snapshot.user_ids, block.users), **coordinates})
