"""A vector for each user: the posterior mean of z, given their latest windows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tpp_jax.data.events import EventData
from tpp_jax.errors import InputError
from tpp_jax.inference import queries
from tpp_jax.inference.trained import Trained
from tpp_jax.tables.columns import text
from tpp_jax.tables.present import in_blocks, joined, quiet

BLOCK_USERS = 4096


def vectors(run: Trained, data: EventData) -> Iterator[pa.Table]:
    if not run.model.personalised:
        raise InputError(
            "This run has no encoder, so it has no user vectors: train with model.encoder pooled."
        )
    for present in in_blocks(run, data, np.full(len(data.user_ids), 1 / BLOCK_USERS)):
        real = present.sequences
        histories = queries.Histories(
            joined(real, quiet(np.zeros(1), real.labels)),
            np.full(len(present.user), len(real)),
            present.recent[:, -run.config.data.max_references :],
        )
        means = queries.for_each(queries.posterior_mean, run, histories)
        coordinates = {f"z_{number}": column for number, column in enumerate(means.T)}
        yield pa.table({"user": text(data.user_ids, present.user), **coordinates})
