"""The contract of an amount law."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.registry import find_class
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import AmountDistribution, Mark


class AmountLaw(nnx.Module):
    """Gives the distribution of the next event's amount. `model.amount_law` names it.

    A subclass makes its parameters in `__init__`, and writes `distribution`. Amounts are in the log's own
    unit, and `blueprint.codebook.amount` holds statistics of the training amounts.
    """

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        self.num_marks = 1 if blueprint.has_baskets else blueprint.num_marks

    def distribution(self, summary: Summary, mark: Mark) -> AmountDistribution:
        """For an event with this mark. A basket's amount does not depend on its marks, and its mark is 0."""
        raise NotImplementedError

    def means(self, summary: Summary) -> Float[Array, " marks"]:
        """The mean amount for each mark."""
        return jax.vmap(lambda mark: self.distribution(summary, mark).mean())(jnp.arange(self.num_marks))


def build_amount_law(blueprint: Blueprint, rngs: nnx.Rngs) -> AmountLaw:
    name = blueprint.config.amount_law
    return find_class("amount_law", "mixture" if name == "auto" else name, AmountLaw)(blueprint, rngs)
