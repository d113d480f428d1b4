"""Intensities λₖ = βₖ softplus((wₖ·h + bₖ) / βₖ), with a learned scale βₖ for each mark."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.layers.activations import log_softplus, softplus
from tpp_jax.process.base import Mark, Scalar


class SoftplusHead(nnx.Module):
    """The weights and biases are stored already divided by βₖ."""

    def __init__(self, blueprint: Blueprint, size: int, rngs: nnx.Rngs) -> None:
        self.weight = nnx.Param(jax.random.normal(rngs.params(), (blueprint.num_marks, size)) * size**-0.5)
        self.bias = nnx.Param(jnp.log(jnp.expm1(blueprint.mark_rates.clip(max=30))))
        self.log_scale = nnx.Param(jnp.zeros(blueprint.num_marks))

    def logits(self, hidden: Float[Array, "*batch size"]) -> Float[Array, "*batch marks"]:
        return hidden @ self.weight[...].T + self.bias[...]

    def total(self, logits: Float[Array, "*batch marks"]) -> Float[Array, "*batch"]:
        return (softplus(logits) * jnp.exp(self.log_scale[...])).sum(-1)

    def log_intensities(self, hidden: Float[Array, " size"]) -> Float[Array, " marks"]:
        return self.log_scale[...] + log_softplus(self.logits(hidden))

    def log_intensity(self, hidden: Float[Array, " size"], mark: Mark) -> Scalar:
        return self.log_scale[mark] + log_softplus((hidden * self.weight[mark]).sum() + self.bias[mark])
