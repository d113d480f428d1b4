"""The gradient of the loss on one pack. Parameters are one flat vector, so that a call passes few arrays."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from tpp_jax.config import TrainConfig
from tpp_jax.events.slots import Batch
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import Scalar, State, take
from tpp_jax.training.objective import Totals, cyclical_beta, totals

Flat = Float[Array, " parameters"]
Part = tuple[tuple[Flat, Totals], State]  # a pack's gradient and sums, and the states that it carries on

KEPT_PROGRAMS = 4  # of each kind; a search tries many models, whose programs would fill the memory
UNREAD_BY_PACKS = ("seed", "epochs", "patience", "learning_rate", "warmup_steps", "schedule", "progress")


def flatten(params: Params) -> Float[np.ndarray, " parameters"]:
    return np.concatenate([np.ravel(params[name]) for name in sorted(params)])


def unflatten(model: Model, flat: Float[ArrayLike, " parameters"]) -> Params:
    shapes = dict(sorted(model.shapes.items()))
    bounds = np.cumsum([int(np.prod(shape)) for shape in shapes.values()])[:-1]
    parts: Any = np.split(flat, bounds) if isinstance(flat, np.ndarray) else jnp.split(flat, bounds)
    return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


def shared_between_fits(build: Callable[..., Any]) -> Callable[..., Any]:
    """Reuse `build(model, config, ...)`, so that another seed or learning rate compiles nothing large."""
    kept = functools.lru_cache(KEPT_PROGRAMS)(build)

    def shared(model: Model, config: TrainConfig, *sizes: float) -> Any:
        if not model.built_in:  # its code could change unnoticed
            return build(model, config, *sizes)
        defaults = {name: getattr(TrainConfig, name) for name in UNREAD_BY_PACKS}
        return kept(model, replace(config, **defaults), *sizes)

    return shared


@dataclass(frozen=True)
class PackGradient:
    model: Model
    config: TrainConfig
    steps_an_epoch: int
    slots_a_step: float

    def __call__(self, shared: tuple[Flat, Array], pack: tuple[Batch, Array, State]) -> Part:
        (flat, step), (batch, seed, carry), config = shared, pack, self.config
        key = jax.random.fold_in(jax.random.key(seed), step)

        def loss(flat: Flat) -> tuple[Scalar, tuple[Totals, State]]:
            sums, carried = totals(self.model, config, unflatten(self.model, flat), batch, key, carry)
            beta = cyclical_beta(config, step / self.steps_an_epoch)
            return (beta * sums.kl - sums.log_likelihood) / self.slots_a_step, (sums, carried)

        with jax.default_matmul_precision(config.precision):
            grads, (sums, carried) = jax.grad(loss, has_aux=True)(flat)
        # A step that is not finite is skipped, and must not spoil the steps after it.
        return (grads, sums), jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, 0), carried)


@shared_between_fits
def gradient_on_core(
    model: Model, config: TrainConfig, steps_an_epoch: int, slots_a_step: float, shards: int
) -> Callable[..., Part]:
    """`PackGradient` compiled for one core of a CPU. It finds its own states among those of all the packs."""
    gradient = PackGradient(model, config, steps_an_epoch, slots_a_step)

    def of_pack(shared: tuple[Flat, Array], batch: Batch, seed: Array, carry: State, number: Array) -> Part:
        return gradient(shared, (batch, seed, take(carry, number)))

    return jax.jit(of_pack)
