"""The intensity of every mark at chosen times."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.events.ties import rank_in_run, run_starts
from tpp_jax.inference.batching import FEW_ROWS, Batched
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.tracking import MEAN, Draws, track_moments
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import Scalar, State, take
from tpp_jax.process.likelihood import Likelihood

TIMES_A_ROW = 32  # they share the work that depends on the state alone


def intensities(
    run: Trained,
    histories: Histories,
    history: int,
    position: Int[np.ndarray, " times"],
    elapsed: Float[np.ndarray, " times"],
    draws: Draws = MEAN,
    *,
    total: bool = False,
) -> Float[np.ndarray, "times marks"]:
    """Along one history, `elapsed` into the slot at each `position`. Draws are weighted as the slot opens.

    With `total`, there is one column: the sum over the marks.
    """
    order, unit = np.argsort(position, kind="stable"), run.model.scales.unit
    column = rank_in_run(run_starts(position[order])) % TIMES_A_ROW
    row = np.cumsum(column == 0) - 1
    cells = np.full((np.count_nonzero(column == 0), TIMES_A_ROW), -1)
    cells[row, column] = order
    positions, moment = np.unique(position[cells[:, 0]], return_inverse=True)

    result, count = np.empty((len(position), 1 if total else run.model.num_marks)), draws.of(run.model)
    on_rows = Batched(run, _log_intensities, FEW_ROWS, TIMES_A_ROW * count, every_mark=not total, total=total)
    measure = Likelihood() if count > 1 else None
    for which, belief in track_moments(
        run, histories, 0 * positions + history, positions, draws, measure=measure
    ):
        rows, by_moment = np.flatnonzero(np.isin(moment, which)), np.argsort(which)
        own = by_moment[np.searchsorted(which, moment[rows], sorter=by_moment)]
        found = on_rows(take(belief.relative(), own), elapsed[cells[rows]].astype(np.float32))
        result[cells[rows][cells[rows] >= 0]] = found[cells[rows] >= 0]
    return np.exp(result) / unit


def _log_intensities(
    model: Model, params: Params, belief: Belief, elapsed: Float[Array, " times"], *, total: bool
) -> Float[Array, "times marks"]:
    decoder = model.bind(params).decoder

    def log_total(state: State, elapsed: Scalar) -> Float[Array, " 1"]:
        return jnp.log(decoder.total_intensity(state, elapsed))[None]

    at_times = jax.vmap(log_total if total else decoder.log_intensities, (None, 0))
    by_draw = jax.vmap(at_times, (0, None))(belief.states, elapsed / model.scales.unit)
    return jax.nn.logsumexp(by_draw + jnp.expand_dims(jax.nn.log_softmax(belief.log_weights), (1, 2)), 0)
