"""The intensity of every mark at chosen times."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tpp_jax.events.segments import rank_in_run, run_starts
from tpp_jax.inference.batching import SMALL_JOB_ROWS, map_rows, rows_that_fit
from tpp_jax.inference.belief import Belief
from tpp_jax.inference.encoding import MEAN, Draws
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.tracking import track_moments
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import Scalar, State, take
from tpp_jax.process.likelihood import Likelihood

TIMES_PER_ROW = 32  # times in one gap that share the work which depends only on the state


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
    """The intensities along one history, at the time `elapsed` into the slot at each `position`.

    Draws of z are weighted by the likelihood of the earlier slots. With `total`, the result has one column:
    the sum over the marks.
    """
    # Each row of the table lists some of the times in one slot, and is padded with -1.
    order = np.argsort(position, kind="stable")
    column = rank_in_run(run_starts(position[order])) % TIMES_PER_ROW
    table = np.full((np.count_nonzero(column == 0), TIMES_PER_ROW), -1)
    table[np.cumsum(column == 0) - 1, column] = order
    positions, moment_of_row = np.unique(position[table[:, 0]], return_inverse=True)

    count = draws.per_history(run.model)
    marks = run.model.mark_width if total else run.model.num_marks
    rows_per_call = rows_that_fit(SMALL_JOB_ROWS, TIMES_PER_ROW * count, marks)
    measure = Likelihood() if count > 1 else None
    beliefs = track_moments(
        run, histories, np.full_like(positions, history), positions, draws, measure=measure
    )
    log_rates = np.empty((len(position), 1 if total else marks))
    for moments, belief in beliefs:
        place_in_block = np.full(len(positions), -1)
        place_in_block[moments] = np.arange(len(moments))
        place = place_in_block[moment_of_row]
        times, own_beliefs = table[place >= 0], take(belief.relative(), place[place >= 0])
        found = map_rows(run, _log_intensities, own_beliefs, elapsed[times], rows=rows_per_call, total=total)
        log_rates[times[times >= 0]] = found[times >= 0]
    return np.exp(log_rates) / run.model.scales.unit


def _log_intensities(
    model: Model, params: Params, belief: Belief, elapsed: Float[Array, " times"], *, total: bool
) -> Float[Array, "times marks"]:
    decoder = model.bind(params).decoder

    def log_total(state: State, elapsed: Scalar) -> Float[Array, " 1"]:
        return jnp.log(decoder.total_intensity(state, elapsed))[None]

    at_times = jax.vmap(log_total if total else decoder.log_intensities, (None, 0))
    by_draw = jax.vmap(at_times, (0, None))(belief.states, elapsed / model.scales.unit)
    return jax.nn.logsumexp(by_draw + jax.nn.log_softmax(belief.log_weights)[:, None, None], 0)
