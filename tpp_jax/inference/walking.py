"""The old name of `filter`, until the stored states stop using it."""

from functools import partial
from typing import Any

from tpp_jax.inference import filtering
from tpp_jax.inference.trained import Trained

_is_lopsided = None


def Walker(run: Trained, lanes: int, distances: Any) -> Any:
    return partial(filtering.filter, run, shape=filtering.ChunkShape.for_job(lanes, distances))
