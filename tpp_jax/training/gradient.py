"""The gradient of the loss on one pack. Parameters are one flat vector, so that a call passes few arrays."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from tpp_jax.events.slots import AnyArray, Batch
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import Scalar, State
from tpp_jax.training.objective import Objective, Totals
from tpp_jax.training.policies import policy_for

Flat = Float[Array, " parameters"]


def flatten(params: Params) -> Float[np.ndarray, " parameters"]:
    """The parameters end to end, in the order of their names."""
    return np.concatenate([np.ravel(params[name]) for name in sorted(params)])


def unflatten(model: Model, flat: Float[ArrayLike, " parameters"]) -> Params:
    """The inverse of `flatten`. A NumPy vector stays on the host."""
    shapes = dict(sorted(model.shapes.items()))
    bounds = np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1]
    parts: Any = np.split(flat, bounds) if isinstance(flat, np.ndarray) else jnp.split(flat, bounds)
    return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


class Shared(NamedTuple):
    """What is the same for all the packs of a step."""

    params: Flat
    step: Int[Array, ""]


class Pack(NamedTuple):
    """What each pack has of its own."""

    batch: Batch
    seed: UInt32[AnyArray, "..."]  # an argument, so that runs with other seeds share a compilation
    carry: State | None


class Sums(NamedTuple):
    """What is added up over the packs of a step."""

    gradient: Flat
    totals: Totals


@dataclass(frozen=True)
class PackGradient:
    """It holds only the settings that it reads, so two that are equal can share a compiled program."""

    objective: Objective
    peak_beta: float
    beta_cycle: float  # in epochs
    precision: str
    steps_per_epoch: int
    slots_per_step: float

    def beta(self, step: Int[Array, ""]) -> Scalar:
        """It rises from zero over the first half of each cycle, and stays at its peak for the second."""
        phase = step / self.steps_per_epoch / self.beta_cycle % 1
        return self.peak_beta * jnp.minimum(2 * phase, 1)

    def __call__(self, shared: Shared, pack: Pack) -> tuple[Sums, State | None]:
        """The pack's sums, and its carry for the next step."""
        model = self.objective.model
        key = jax.random.fold_in(jax.random.key(pack.seed), shared.step)

        def loss(flat: Flat) -> tuple[Scalar, tuple[Totals, State | None]]:
            params = unflatten(model, flat)
            totals, carry = policy_for(model).totals(self.objective, params, pack.batch, key, pack.carry)
            # Dividing by the same number in every step gives a slot the same weight in any pack.
            value = (self.beta(shared.step) * totals.kl - totals.log_likelihood) / self.slots_per_step
            return value, (totals, carry)

        with jax.default_matmul_precision(self.precision):
            gradient, (totals, carry) = jax.grad(loss, has_aux=True)(shared.params)
        # A step that is not finite is skipped, and its states must not spoil the steps after it.
        carry = jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, jnp.zeros_like(leaf)), carry)
        return Sums(gradient, totals), carry
