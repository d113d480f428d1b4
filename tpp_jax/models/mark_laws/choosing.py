"""Which mark law a model has."""

from flax import nnx

from tpp_jax.config import ModelConfig
from tpp_jax.errors import InputError
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.mark_laws.base import MarkLaw
from tpp_jax.models.mark_laws.baskets import BasketCopying, BasketLaw, Baskets
from tpp_jax.models.mark_laws.copying import Copying, WindowCopying
from tpp_jax.models.mark_laws.tied import Tied
from tpp_jax.models.registry import find_class

# With more marks, `auto` groups them. The tied law passes over every mark to score or to sample one event.
MOST_TIED_MARKS = 20_000


def has_rare_marks(config: ModelConfig, num_marks: int) -> bool:
    return num_marks - 1 > config.common_marks


def mark_law_name(config: ModelConfig, num_marks: int, *, windowed: bool, baskets: bool) -> str:
    """`model.mark_law`, or for `auto` the law that suits the data."""
    if config.mark_law != "auto":
        return config.mark_law
    if baskets:
        return "repurchase" if config.copy else "softmax"
    if not windowed and has_rare_marks(config, num_marks):
        return "tied" if num_marks - 1 <= MOST_TIED_MARKS else "grouped"
    return "copying" if config.copy else "softmax"


def mark_law_class(config: ModelConfig, num_marks: int, *, windowed: bool, baskets: bool) -> type[MarkLaw]:
    """It refuses a law that does not suit the data."""
    name = mark_law_name(config, num_marks, windowed=windowed, baskets=baskets)
    law = find_class("mark_law", name, MarkLaw)

    named = f"model.mark_law is {name!r}"
    if law.GROUPS_MARKS and (windowed or baskets or not has_rare_marks(config, num_marks)):
        raise InputError(
            f"{named}, which needs the stream decoder, no baskets, and more marks than model.common_marks: "
            "lower that setting, or choose another law."
        )
    if issubclass(law, BasketCopying | BasketLaw) and not baskets:
        raise InputError(f"{named}, but the events are not baskets: set data.baskets, or choose another law.")
    if law in (Copying, Tied) and baskets:
        raise InputError(
            f"{named}, which counts one mark of each event: choose repurchase, which counts them all."
        )
    if law is Tied and windowed:
        raise InputError(f"{named}, which needs the stream decoder: choose that, or another law.")
    return WindowCopying if law is Copying and windowed else law


def build_mark_law(blueprint: Blueprint, embedding: nnx.Embed, rngs: nnx.Rngs) -> MarkLaw:
    """Where events are baskets, a law of one mark gives the chance of each mark in one draw."""
    baskets = blueprint.has_baskets
    law_class = mark_law_class(
        blueprint.config, blueprint.num_marks, windowed=blueprint.windowed, baskets=baskets
    )
    law = law_class(blueprint, rngs)
    if baskets and not isinstance(law, BasketLaw):
        law = Baskets(law, blueprint, rngs)
    law.tie(embedding)
    return law
