"""Measuring slots whose states share large arrays with their row, without a copy for each slot."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Slots
from tpp_jax.process.base import Complete, Mark, PointProcess, Scalar, State
from tpp_jax.process.likelihood import Measure


class _InRow(PointProcess):
    """A process's intensities, from states that lack what their row shares."""

    def __init__(self, process: PointProcess, complete: Callable[[State], State]) -> None:
        self.process, self.complete, self.num_marks = process, complete, process.num_marks
        self.ROUGHNESS = process.ROUGHNESS

    def log_intensities(self, state: State, elapsed: Scalar) -> Float[Array, " marks"]:
        return self.process.log_intensities(self.complete(state), elapsed)

    def log_intensity(self, state: State, elapsed: Scalar, mark: Mark) -> Scalar:
        return self.process.log_intensity(self.complete(state), elapsed, mark)

    def total_intensity(self, state: State, elapsed: Scalar) -> Scalar:
        return self.process.total_intensity(self.complete(state), elapsed)

    def time_scale(self, state: State) -> Scalar:
        return self.process.time_scale(self.complete(state))


def row_by_row(
    measure: Measure,
    process: PointProcess,
    complete: Complete,
    states: State,
    slots: Slots,
    key: PRNGKeyArray,
    num_sequences: int,
) -> Any:
    """The measure of every slot. What a row shares stays outside the `vmap` over its slots."""

    def in_row(row: Int[Array, ""], states: State, slots: Slots) -> Any:
        row_key = jax.random.fold_in(key, row)
        return measure(_InRow(process, partial(complete, row)), states, slots, row_key, num_sequences)

    return jax.vmap(in_row, (0, 1, 1), 1)(jnp.arange(slots.gap.shape[1]), states, slots)
