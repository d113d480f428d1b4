"""`train.init_from`: a new training that starts where another run ended."""

from dataclasses import asdict, replace

import numpy as np

from tpp_jax.config import Config, ModelConfig
from tpp_jax.errors import InputError
from tpp_jax.events.dataset import EventData
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.inference.trained import Trained
from tpp_jax.models.mark_laws.tied import Tied
from tpp_jax.models.model import Model, Params
from tpp_jax.runs.data_settings import MEANING


def with_model_of(parent: Trained, config: Config) -> Config:
    """The parent's model, which the settings may repeat but not change."""
    own = asdict(parent.config.model)
    defaults = asdict(ModelConfig())
    for key, value in asdict(config.model).items():
        if value not in (own[key], defaults[key]):
            raise InputError(
                f"model.{key} is {value!r}, but train.init_from keeps its run's {own[key]!r}: leave one out."
            )
    return replace(config, model=parent.config.model)


def grown(parent: Trained, data: EventData) -> tuple[Model, Vocabulary]:
    """The parent's model and marks, with the data's new marks after its own.

    The scales stay, since the parameters were learned on them.
    """
    _require_same_events(parent, data)
    known = parent.vocabulary.labels[:-1]
    model = with_marks(parent.model, len({*known, *data.vocabulary.labels[:-1]}) + 1)
    newer = data.vocabulary_by_frequency() if model.mark_law.SORTS_MARKS else data.vocabulary
    vocabulary = parent.vocabulary.followed_by(newer)
    # `Blueprint.mark_damping` depends on the events for each entry, and must stay what the parent learned
    # with.
    events = round(model.scales.events * model.mark_entries / parent.model.mark_entries)
    return replace(model, scales=replace(model.scales, events=events), window=data.window), vocabulary


def inherited(parent: Trained, model: Model, fresh: Params) -> Params:
    """The parent's parameters. Those of new marks are fresh."""
    entries = model.mark_entries
    # The parent's entries keep their places, but for the reserved mark, which stays last.
    kept_entries = np.append(np.arange(parent.model.mark_entries - 1), entries - 1)

    def places_on_axis(old_size: int, new_size: int) -> np.ndarray:
        """An axis that has grown runs over the entries, once or several times, or over the groups."""
        if new_size == old_size or new_size < entries:
            return np.arange(old_size)
        return np.add.outer(np.arange(0, new_size, entries), kept_entries).ravel()

    params = {name: np.array(value) for name, value in fresh.items()}
    for name, old in parent.params.items():
        places = map(places_on_axis, old.shape, params[name].shape)
        params[name][np.ix_(*places)] = old
    return params


def with_marks(model: Model, count: int) -> Model:
    """The same model, with room for so many marks."""
    codebook = model.codebook
    if codebook and codebook.baskets:
        codebook = replace(codebook, baskets=replace(codebook.baskets, num_marks=count))
    grown = replace(model, num_marks=count, codebook=codebook)
    if grown.mark_law is model.mark_law:
        return grown
    # `auto` would now be a law with other parameters. Grouping keeps those of a plain softmax.
    name = "tied" if model.mark_law is Tied else "grouped"
    return replace(grown, config=replace(model.config, mark_law=name))


def _require_same_events(parent: Trained, data: EventData) -> None:
    old, new = parent.config.data, data.config
    pairs = {f"data.{key}": (getattr(old, key), getattr(new, key)) for key in MEANING if key != "final_marks"}
    pairs["an amount"] = old.amount is not None, new.amount is not None
    pairs["a calendar table"] = "calendar_path" in parent.side_tables, "calendar_path" in data.side_tables
    pairs["the unit of time"] = parent.clock.unit, data.clock.unit
    if parent.model.calendar:
        pairs["data.timezone"] = parent.model.calendar.timezone, data.clock.timezone
    for name, (then, now) in pairs.items():
        if then != now:
            raise InputError(
                f"In the run of train.init_from, {name} is {then!r}, and here it is {now!r}: read the data "
                "as that run did, or train afresh."
            )
