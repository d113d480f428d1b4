"""A factored decoder that resets at each window, and learns who the user is from their references."""

from flax import nnx

from tpp_jax.models.backbones.window import WindowBackbone
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.decoders.factored import FactoredDecoder, FactoredState
from tpp_jax.models.layers.clock import NoCalendar
from tpp_jax.models.layers.embeddings import GAP_BUMPS, mark_embedding
from tpp_jax.models.mark_laws.choosing import build_mark_law
from tpp_jax.models.references import References
from tpp_jax.models.time_laws.base import build_time_law


class Hazard(FactoredDecoder):
    TIME_LAW = "hazard"

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        # Each part takes its random numbers in turn, so this order decides what a seed gives.
        super().__init__(blueprint, rngs)
        size = blueprint.config.hidden_size
        self.embedding = mark_embedding(blueprint, rngs)
        self.calendar = NoCalendar()
        self.backbone = backbone = WindowBackbone(blueprint, rngs)
        self.time_hidden = nnx.Linear(backbone.time_feature_size, size, rngs=rngs)
        self.mark_hidden = nnx.Linear(backbone.feature_size, size, rngs=rngs)
        self.mark_time = nnx.Linear(len(GAP_BUMPS), size, use_bias=False, rngs=rngs)
        self.mark_law = build_mark_law(blueprint, self.embedding, rngs)
        self.time_law = build_time_law(blueprint, rngs)
        self.amount_law = self.amount_hidden = None

    def recall(self, states: FactoredState, references: References) -> FactoredState:
        return states._replace(
            backbone=self.backbone.recall(states.backbone, references),
            marks=self.mark_law.recall(states.marks, references),
        )
