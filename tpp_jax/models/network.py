"""A decoder and its encoder, as one Flax module."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from tpp_jax.events.slots import Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.decoders.stream import Stream
from tpp_jax.models.encoders.mixture import MixtureEncoder
from tpp_jax.models.encoders.pooled import PooledEncoder
from tpp_jax.models.encoders.posterior import Posterior
from tpp_jax.models.layers.embeddings import mark_embedding
from tpp_jax.models.references import References
from tpp_jax.models.registry import find_class
from tpp_jax.process.base import State, take

ENCODERS: dict[str, Any] = {"mixture": MixtureEncoder, "pooled": PooledEncoder}


def decoder_class(name: str) -> type[Decoder]:
    return find_class("decoder", name, Decoder)


class Network(nnx.Module):
    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        config = blueprint.config
        self.decoder = decoder_class(config.decoder)(blueprint, rngs)
        self.encoder = ENCODERS[config.encoder](blueprint, rngs) if blueprint.latent_size else None
        if self.encoder is not None and not hasattr(self.decoder, "embedding"):
            self.embedding = mark_embedding(blueprint, rngs)

    @property
    def stream(self) -> Stream:
        """The decoder of a model that is not windowed, for what only a stream has."""
        assert isinstance(self.decoder, Stream)
        return self.decoder

    def posterior(self, references: References) -> Posterior:
        """The distribution of z for each target. Without an encoder, z is empty."""
        if self.encoder is None:
            empty = jnp.zeros((len(references.chosen), 1, 0))
            return Posterior(empty, empty, jnp.ones(empty.shape[:2], bool))
        owner: Any = self.decoder if hasattr(self.decoder, "embedding") else self
        return self.encoder(owner.embedding, references)

    def initial_states(self, z: Float[Array, "targets latent"], references: References) -> State:
        """The state in which each target begins. A windowed model without an encoder ignores references."""
        states = jax.vmap(self.decoder.initial_state)(z)
        if self.encoder is None and self.decoder.WINDOWED:
            return states
        return self.decoder.recall(states, references)

    def fresh_state(self) -> State:
        """The state of a user of whom nothing has been seen, with z at its mean."""
        if self.encoder is None:
            return self.decoder.initial_state(jnp.zeros(0))
        no_time, false, nobody = jnp.zeros((1, 1)), jnp.zeros((1, 1), bool), jnp.full((1, 1), -1, jnp.int32)
        padding = Slots(
            gap=no_time,
            skip=no_time,
            mark=jnp.zeros_like(nobody),
            event=false,
            scored=false,
            first=~false,
            sequence=nobody,
        )
        references = References(padding, chosen=nobody, total=1)
        return take(self.initial_states(self.posterior(references).mean, references), 0)

    def over_draws(
        self,
        function: Callable[[State, PRNGKeyArray], Any],
        references: References,
        key: PRNGKeyArray,
        draws: int,
        identities: UInt32[Array, " targets"] | None = None,
    ) -> Any:
        """Stack `function(initial states, key)` over draws of z. With `draws=0`, z is its posterior mean.

        With `identities`, a target's draws depend on its identity and not on its place among the others.
        """
        posterior = self.posterior(references)

        def draw_z(key: PRNGKeyArray) -> Float[Array, "targets latent"]:
            if not draws:
                return posterior.mean
            if identities is None:
                return posterior.sample(key)
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, identities)
            return jax.vmap(Posterior.sample)(posterior, keys)

        def one_draw(key: PRNGKeyArray) -> Any:
            z_key, function_key = jax.random.split(key)
            return function(self.initial_states(draw_z(z_key), references), function_key)

        if draws <= 1 or self.encoder is None:
            return take(one_draw(key), None)
        return jax.lax.map(one_draw, jax.random.split(key, draws))
