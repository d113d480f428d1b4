"""The paper's encoder (supplement A.1): one Gaussian for each reference, from a bidirectional GRU."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.events.slots import Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.encoders.posterior import Posterior
from tpp_jax.models.histories.gru import GRU
from tpp_jax.models.layers.embeddings import time_embedding
from tpp_jax.models.references import References
from tpp_jax.process.blocks import scan_in_chunks


class MixtureEncoder(nnx.Module):
    REFERENCE_DROPOUT = 0.0

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        size, latent = blueprint.config.encoder_size, blueprint.latent_size
        self.time = time_embedding(blueprint, rngs, default="sinusoidal")
        self.forward, self.backward = GRU(self.time.size, size, rngs), GRU(self.time.size, size, rngs)
        self.starts = nnx.Param(0.1 * jax.random.normal(rngs.params(), (2, size)))
        self.mean = nnx.Linear(2 * size, latent, rngs=rngs)
        # Wide components would drown z in noise before the decoder had learned to use it.
        narrow, small = nnx.initializers.constant(-2.0), nnx.initializers.normal(0.01)
        self.log_scale = nnx.Linear(2 * size, latent, kernel_init=small, bias_init=narrow, rngs=rngs)

    def _read(
        self, cell: GRU, start: Float[Array, " size"], embedding: nnx.Embed, slots: Slots, total: int
    ) -> Float[Array, "total size"]:
        """The memory with which each sequence reaches its last slot."""

        def read_chunk(carry: tuple[Array, Array], chunk: Slots) -> tuple[tuple[Array, Array], None]:
            rows, summaries = carry
            fresh = jnp.broadcast_to(start, (*chunk.gap.shape, len(start)))
            rows, memory = cell.scan(rows, fresh, chunk.first, self.time(chunk.gap, embedding(chunk.mark)))
            closing = jnp.where(chunk.event, -1, chunk.sequence).ravel()
            return (
                rows,
                summaries + jax.ops.segment_sum(memory.reshape(-1, len(start)), closing, total),
            ), None

        empty = jnp.zeros((slots.gap.shape[1], len(start))), jnp.zeros((total, len(start)))
        return scan_in_chunks(read_chunk, empty, slots)[0][1]

    def __call__(self, embedding: nnx.Embed, references: References) -> Posterior:
        slots, chosen, total = references
        # Backwards, a sequence opens at its quiet slot, and each slot reads the event before it.
        gap, mark = jnp.roll(slots.gap, 1, 0), jnp.roll(slots.mark, 1, 0)
        mirrored = slots._replace(gap=gap, mark=mark, first=~slots.event, event=~slots.first)
        mirrored = jax.tree.map(lambda leaf: leaf[::-1], mirrored)
        forward = self._read(self.forward, self.starts[0], embedding, slots, total)
        backward = self._read(self.backward, self.starts[1], embedding, mirrored, total)
        summaries = jnp.concatenate([forward, backward], -1)

        # With no references, the last component is present all the same and holds the prior.
        given = chosen >= 0
        means = self.mean(summaries)[chosen] * given[..., None]
        log_scales = self.log_scale(summaries)[chosen] * given[..., None]
        return Posterior(means, log_scales, given.at[:, -1].set(True))
