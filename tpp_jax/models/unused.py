"""Which of the settings under `model` a model does not use.

They are found by tracing the network with a config that records what is read from it. That holds for a user's
own parts too, which no list of ours could cover.
"""

from dataclasses import asdict, fields, replace
from typing import Any

import jax
import jax.numpy as jnp

from tpp_jax.config import ModelConfig
from tpp_jax.errors import warn
from tpp_jax.models.model import Model, build_network, resolved


def unused_settings(model: Model) -> set[str]:
    """The names of all the settings that the model does not read, whatever their values."""
    read: set[str] = set()

    class RecordingConfig(ModelConfig):
        def __getattribute__(self, name: str) -> Any:
            read.add(name)
            return super().__getattribute__(name)

    config = RecordingConfig(**vars(model.config))
    read.clear()  # the constructor checks every setting

    def use_the_network() -> jax.Array:
        network = build_network(model, jax.random.key(0), config=config)
        gap = jnp.ones(())
        state = network.decoder.update(network.fresh_state(), gap, jnp.zeros((), jnp.int32))
        return network.decoder.log_intensities(state, gap)

    jax.eval_shape(use_the_network)
    return {setting.name for setting in fields(ModelConfig)} - read


def warn_of_unused_settings(model: Model) -> None:
    """Name each setting that was changed from its default, and yet has no effect."""
    config = model.config
    defaults = asdict(resolved(replace(ModelConfig(), decoder=config.decoder, encoder=config.encoder)))
    changed = [name for name, value in asdict(config).items() if value != defaults[name]]
    if not changed:
        return
    unused = unused_settings(model)
    names = [f"model.{name}" for name in changed if name in unused]
    if names:
        warn(f"This {config.decoder} model does not use {', '.join(names)}. Leave out what it does not use.")
