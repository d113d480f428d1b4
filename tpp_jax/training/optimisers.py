"""The optimisers. Each acts on the flat vector of parameters."""

import re
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

from tpp_jax.config import TrainConfig
from tpp_jax.models.model import Model
from tpp_jax.training.gradient import Flat, flatten, unflatten

# Muon trains the layers' matrices, except those of the laws and of the embeddings of times and details.
HIDDEN_MATRIX = re.compile(r"(?!.*(_law|calendar|details|time)\.).*\.kernel")
MUON_SCALE = 0.2  # the root mean square of Muon's steps, which is then about that of Adam's
MUON_PACE = 2.5  # multiplies all steps, since with Muon a network tolerates a higher rate


def build_optimiser(model: Model, config: TrainConfig, steps_per_epoch: int) -> optax.GradientTransformation:
    """Clipping, the chosen optimiser, weight decay on the matrices, and a learning rate with a warm-up."""
    warmup = max(config.warmup_steps, 1)
    schedule = optax.warmup_cosine_decay_schedule(
        init_value=config.learning_rate / warmup,
        peak_value=config.learning_rate,
        warmup_steps=warmup,
        decay_steps=max(config.epochs * steps_per_epoch, warmup + 1),
        end_value=config.learning_rate if config.schedule == "constant" else 0.0,
    )
    is_matrix = flatten({name: np.full(shape, len(shape) > 1) for name, shape in model.shapes.items()})
    is_muon = config.optimiser == "muon" or (config.optimiser == "auto" and model.config.cell == "residual")
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm),
        _muon_and_adam(model) if is_muon else optax.scale_by_adam(),
        optax.stateless(lambda updates, flat: updates + config.weight_decay * jnp.where(is_matrix, flat, 0)),
        optax.scale_by_learning_rate(schedule),
    )


def _muon_and_adam(model: Model) -> optax.GradientTransformation:
    """Muon for the hidden matrices, and Adam for the embeddings, the biases and the laws' own layers."""
    hidden = [name for name in model.shapes if HIDDEN_MATRIX.fullmatch(name)]
    adam = optax.scale_by_adam()
    axes = dict.fromkeys(hidden, optax.contrib.MuonDimensionNumbers())
    muon = optax.contrib.scale_by_muon(weight_dimension_numbers=axes)
    sizes = {name: int(np.prod(shape)) for name, shape in sorted(model.shapes.items())}
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))

    def matrices(flat: Flat) -> dict[str, Any]:
        params = unflatten(model, flat)
        return {name: params[name] for name in hidden}

    def init(flat: Flat) -> optax.OptState:
        return adam.init(flat), muon.init(matrices(flat))

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Flat, optax.OptState]:
        adam_state, muon_state = state
        updates: Any
        updates, adam_state = adam.update(gradient, adam_state)
        orthogonal: Any
        orthogonal, muon_state = muon.update(matrices(gradient), muon_state)
        for name, matrix in orthogonal.items():
            scaled = MUON_SCALE * np.sqrt(max(matrix.shape)) * matrix
            updates = updates.at[starts[name] : starts[name] + sizes[name]].set(scaled.ravel())
        return MUON_PACE * updates, (adam_state, muon_state)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]
