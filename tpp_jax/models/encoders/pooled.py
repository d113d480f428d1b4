"""The usual encoder: a product of Gaussian experts, which sharpens as references accumulate."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from tpp_jax.events.slots import Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.encoders.posterior import Posterior
from tpp_jax.models.layers.embeddings import time_embedding
from tpp_jax.models.references import References
from tpp_jax.process.blocks import scan_in_chunks

FIRST_PRECISION = 25.0  # multiplies the experts' precisions, so that z starts with little noise


class PooledEncoder(nnx.Module):
    """Each reference gives an expert, from the mean of its events' features, its size and its last gap.

    An expert's precision fades with its age at a rate learned for each coordinate of z, so that some follow
    the user's latest habits and others the whole past. A learned expert is always there, for new users.
    """

    REFERENCE_DROPOUT = 0.6  # with much less, new users fare worse than under a plain model

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        size, latent = blueprint.config.encoder_size, blueprint.latent_size
        self.scales = blueprint.scales
        self.time = time_embedding(blueprint, rngs, default="soft_one_hot")
        self.event = nnx.Linear(self.time.size, size, rngs=rngs)
        self.hidden = nnx.Linear(size + 4, size, rngs=rngs)
        self.expert = nnx.Linear(size, 2 * latent, rngs=rngs)
        self.log_fade = nnx.Param(jnp.linspace(-1.0, 1.5, latent))
        self.newcomer = nnx.Param(jnp.zeros((2, latent)))

    def __call__(self, embedding: nnx.Embed, references: References) -> Posterior:
        slots, chosen, total = references

        def add_chunk(sums: Array, chunk: Slots) -> tuple[Array, None]:
            chunk = jax.tree.map(jnp.ravel, chunk)
            event = chunk.event[:, None]
            features = jax.nn.gelu(self.event(self.time(chunk.gap, embedding(chunk.mark)))) * event
            terms = jnp.concatenate([features, event, chunk.gap[:, None] * ~event, chunk.gap[:, None]], 1)
            return sums + jax.ops.segment_sum(terms, chunk.sequence, total), None

        sums, _ = scan_in_chunks(add_chunk, jnp.zeros((total, self.event.out_features + 3)), slots)
        features, count, quiet, length = sums[:, :-3], *jnp.split(sums[:, -3:], 3, 1)
        sizes = jnp.log1p(count), self.scales.log_gap(quiet), self.scales.log_gap(length), count == 0
        summaries = jnp.concatenate([features / jnp.maximum(count, 1), *sizes], 1)
        means, precisions = jnp.split(self.expert(jax.nn.gelu(self.hidden(summaries))), 2, 1)

        age = jnp.arange(chosen.shape[1], 0, -1)[:, None]
        weights = jax.nn.softplus(precisions)[chosen] * age ** -jnp.exp(self.log_fade[...])
        weights *= (chosen >= 0)[..., None]
        first_weight = jax.nn.softplus(self.newcomer[1])
        weight = first_weight + weights.sum(1)
        mean = (first_weight * self.newcomer[0] + (weights * means[chosen]).sum(1)) / weight
        log_scale = -jnp.log1p(FIRST_PRECISION * weight) / 2
        return Posterior(mean[:, None], log_scale[:, None], jnp.ones((len(chosen), 1), bool))
