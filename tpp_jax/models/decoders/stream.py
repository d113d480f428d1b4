"""The default decoder: a factored decoder that follows a user's whole life as one stream, on a real clock."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.events.slots import Slots
from tpp_jax.models.amount_laws.base import build_amount_law
from tpp_jax.models.backbones.stream import StreamBackbone
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.decoders.factored import FactoredDecoder, FactoredState
from tpp_jax.models.layers.clock import build_calendar
from tpp_jax.models.layers.embeddings import GAP_BUMPS, mark_embedding, time_embedding
from tpp_jax.models.mark_laws.choosing import build_mark_law
from tpp_jax.models.references import References
from tpp_jax.models.time_laws.base import HasDepartures, Presence, build_time_law
from tpp_jax.process.base import Scalar
from tpp_jax.process.blocks import scan_in_chunks


class Stream(FactoredDecoder):
    WINDOWED = False
    CELL = "linear"
    TIME_LAW = "visits"

    backbone: StreamBackbone

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        # Each part takes its random numbers in turn, so this order decides what a seed gives.
        super().__init__(blueprint, rngs)
        self.embedding = mark_embedding(blueprint, rngs)
        time = time_embedding(blueprint, rngs, default="soft_one_hot")
        self.calendar = build_calendar(blueprint, rngs)
        self.backbone = StreamBackbone(blueprint, time, self.calendar.size, rngs)
        features, size = self.backbone.feature_size, blueprint.config.hidden_size

        self.time_hidden = nnx.Linear(features, size, rngs=rngs)
        self.time_law = build_time_law(blueprint, rngs)
        self.mark_hidden = nnx.Linear(features, size, rngs=rngs)
        self.mark_time = nnx.Linear(len(GAP_BUMPS), size, use_bias=False, rngs=rngs)
        self.mark_law = build_mark_law(blueprint, self.embedding, rngs)
        if self.mark_law.TIES_EMBEDDING:  # such a law slows the learning of rare marks itself
            self.backbone.damping = 1.0
        self.amount_law = build_amount_law(blueprint, rngs) if blueprint.has_amounts else None
        self.amount_hidden = nnx.Linear(features, size, rngs=rngs) if blueprint.has_amounts else None

        readers = [self.time_hidden, self.mark_hidden, self.amount_hidden]
        self.backbone.add_details(blueprint, [layer for layer in readers if layer is not None], rngs)

    def recall(self, states: FactoredState, references: References) -> FactoredState:
        """The references are the stream so far, so the state runs through them without a reset."""
        slots = references.slots
        slots = slots._replace(first=jnp.zeros_like(slots.first), sequence=jnp.minimum(slots.sequence, 0))

        def read_chunk(carry: FactoredState, chunk: Slots) -> tuple[FactoredState, None]:
            last, _ = self.scan(carry, carry, chunk)
            return last, None

        return scan_in_chunks(read_chunk, states, slots)[0]

    def user_vector(self, state: FactoredState) -> Float[Array, " latent"]:
        return self.backbone.user_vector(state.backbone, state.clock)

    def presence(self, state: FactoredState, elapsed: Scalar) -> Presence:
        assert isinstance(self.time_law, HasDepartures)
        outlook, opened = self._outlook(state), self.calendar.later(state.clock, -state.silence)
        silence = self.calendar.observed(outlook.profile, opened, state.silence + elapsed)
        return self.time_law.presence(outlook.summary, silence)

    def invert(self, state: FactoredState, lower: Scalar, integral: Scalar) -> Scalar:
        return lower + self._rate(state, after=lower).invert(jnp.zeros_like(lower), integral)
