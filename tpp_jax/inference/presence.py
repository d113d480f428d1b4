"""Whether each user is still there, for a model whose users may leave."""

from jaxtyping import Array, Float

from tpp_jax.inference.batching import concatenate, map_rows, rows_for, rows_that_fit
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.tracking import track
from tpp_jax.inference.trained import Trained
from tpp_jax.models.decoders.stream import Stream
from tpp_jax.models.model import Model, Params
from tpp_jax.models.time_laws.base import HasDepartures, Presence
from tpp_jax.process.base import State, take


def has_departures(model: Model) -> bool:
    """A windowed model has none, whatever its time law, since it starts afresh in each window."""
    return isinstance(model.decoder, Stream) and isinstance(model.decoder.time_law, HasDepartures)


def presence(run: Trained, histories: Histories) -> Presence:
    """Its fields have an entry for each history."""
    rows = rows_that_fit(rows_for(len(histories)), 1, run.model.mark_width)
    beliefs = (belief for _, belief in track(run, histories))
    return concatenate([map_rows(run, _of_one, each.states, each.elapsed, rows=rows) for each in beliefs])


def _of_one(model: Model, params: Params, states: State, elapsed: Float[Array, ""]) -> Presence:
    return model.bind(params).stream.presence(take(states, 0), elapsed)
