"""Marks from a softmax, which starts at their shares of the training events."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.mark_laws.base import MarkLaw
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Mark, Scalar, State


def log_softmax_at(logits: Float[Array, " n"], index: Int[Array, ""]) -> Scalar:
    """One entry of the log softmax. A mask picks it, since the gradient of indexing is a slow scatter."""
    return jnp.where(jnp.arange(len(logits)) == index, logits, 0).sum() - jax.nn.logsumexp(logits)


class Softmax(MarkLaw):
    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        self.damping = blueprint.mark_damping
        shares = blueprint.entry_shares
        self.logits = nnx.Linear(
            blueprint.config.hidden_size, len(shares), kernel_init=nnx.initializers.zeros, rngs=rngs
        )
        self.logits.bias = nnx.Param(jnp.log(shares))

    def softmax_logits(self, summary: Summary) -> Float[Array, "... entries"]:
        return self.logits(self.damping * summary.hidden)

    def log_probs(self, summary: Summary, state: State) -> Float[Array, " marks"]:
        return jax.nn.log_softmax(self.softmax_logits(summary))

    def log_prob(self, summary: Summary, state: State, mark: Mark) -> Scalar:
        return log_softmax_at(self.softmax_logits(summary), mark)
