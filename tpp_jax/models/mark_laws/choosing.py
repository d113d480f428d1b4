"""Which mark law a model has."""

from flax import nnx

from tpp_jax.config import ModelConfig
from tpp_jax.errors import InputError
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.mark_laws.base import MarkLaw
from tpp_jax.models.mark_laws.baskets import BasketCopying, Baskets
from tpp_jax.models.mark_laws.copying import Copying, WindowCopying
from tpp_jax.models.mark_laws.grouped import Grouped
from tpp_jax.models.mark_laws.softmax import Softmax
from tpp_jax.models.registry import find_class


def mark_law_class(config: ModelConfig, num_marks: int, *, windowed: bool, baskets: bool) -> type[MarkLaw]:
    """The law that `model.mark_law` names, or for `auto` the one that suits the data."""
    has_rare_marks = not (windowed or baskets) and num_marks - 1 > config.common_marks
    law: type[MarkLaw]
    if config.mark_law != "auto":
        law = find_class("mark_law", config.mark_law, MarkLaw)
    elif has_rare_marks:
        law = Grouped
    elif not config.copy:
        law = Softmax
    else:
        law = BasketCopying if baskets else Copying

    named = f"model.mark_law is {config.mark_law!r}"
    if law.GROUPS_MARKS and not has_rare_marks:
        raise InputError(
            f"{named}, which needs the stream decoder, no baskets, and more marks than model.common_marks: "
            "lower that setting, or choose another law."
        )
    if issubclass(law, BasketCopying) and not baskets:
        raise InputError(f"{named}, but the events are not baskets: set data.baskets, or choose another law.")
    if law is Copying and baskets:
        raise InputError(
            f"{named}, which counts one mark of each event: choose baskets, which counts them all."
        )
    return WindowCopying if law is Copying and windowed else law


def build_mark_law(blueprint: Blueprint, rngs: nnx.Rngs) -> MarkLaw:
    """Where events are baskets, the chosen law gives the chance of each mark in one draw."""
    baskets = blueprint.has_baskets
    law_class = mark_law_class(
        blueprint.config, blueprint.num_marks, windowed=blueprint.windowed, baskets=baskets
    )
    law = law_class(blueprint, rngs)
    return Baskets(law, blueprint, rngs) if baskets else law
