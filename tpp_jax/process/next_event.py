"""The distribution of the next event (supplement B.3).

The wait w is warped to u = log(1 + w / scale) and cut into panels. On each, a polynomial through
Gauss-Legendre nodes gives the integrated intensity, and so the chance of surviving to any time.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from tpp_jax.process.base import HasBreakpoints, HasIntegral, PointProcess, Scalar, State

ORDER = 8  # nodes in a panel
PANELS = 6
SURVEY_POINTS = 12  # in each rough look at how far the panels must reach
MANY_PANELS = 256  # from so many on, a binary search finds a panel sooner than comparing with them all
CERTAIN = 20.0  # the integrated intensity by which an event has come, but for a chance of 2e-9

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(ORDER)
# Values at the nodes → powers of the polynomial through them → powers of its integral from -1.
_INTERPOLATE = np.linalg.inv(np.vander(_NODES, increasing=True))
_INTEGRATE = np.polynomial.polynomial.polyint(_INTERPOLATE, lbnd=-1)
_INTEGRAL_AT_NODES = np.vander(_NODES, ORDER + 1, increasing=True) @ _INTEGRATE


class Survival(NamedTuple):
    """The integrated intensity of one state, as a polynomial on each panel."""

    scale: Float[Array, "..."]
    edges: Float[Array, "... edges"]
    powers: Float[Array, "... panels powers"]

    def event_prob(self, wait: Scalar) -> Scalar:
        panel, position = _locate(self.edges, jnp.log1p(wait / self.scale))
        return -jnp.expm1(-jnp.polyval(self.powers[panel, ::-1], position).clip(min=0))

    def final_prob(self) -> Float[Array, "..."]:
        """The chance of an event within the horizon."""
        return -jnp.expm1(-self.powers[..., -1, :].sum(-1).clip(min=0))


class NextEvent(NamedTuple):
    """The next event within a horizon. All but `no_event_prob` is conditional on there being one."""

    mean_time: Float[Array, "..."]
    mark_probs: Float[Array, "... marks"]
    no_event_prob: Float[Array, "..."]
    origin: Float[Array, "..."]  # the time from which the wait runs
    weights: Float[Array, "... draws"]
    survival: Survival  # one for each draw

    def cdf(self, time: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
        """The chance that the event has come by `time`."""
        wait = jnp.maximum(time - self.origin, 0)
        return _batched(_cdf, self.origin.ndim)(self.weights, self.survival, wait)

    def quantile(self, q: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
        q = jnp.broadcast_to(q, self.origin.shape)
        return self.origin + _batched(_quantile, self.origin.ndim)(self.weights, self.survival, q)


def _batched(function: Callable[..., Array], axes: int) -> Callable[..., Array]:
    return _batched(jax.vmap(function), axes - 1) if axes else function


def _locate(edges: Float[Array, " edges"], point: Scalar) -> tuple[Array, Scalar]:
    """The panel that holds a point, and the point's position there in [-1, 1]."""
    method = "compare_all" if len(edges) < MANY_PANELS else "scan"
    panel = jnp.searchsorted(edges[1:-1], point, method=method)
    width = jnp.maximum(edges[panel + 1] - edges[panel], 1e-30)
    return panel, 2 * jnp.clip((point - edges[panel]) / width, 0, 1) - 1


def _cdf(weights: Float[Array, " draws"], survival: Survival, wait: Scalar) -> Scalar:
    by_then = (weights * jax.vmap(Survival.event_prob, (0, None))(survival, wait)).sum()
    return jnp.minimum(by_then / jnp.maximum((weights * survival.final_prob()).sum(), 1e-37), 1)


def _quantile(weights: Float[Array, " draws"], survival: Survival, q: Scalar) -> Scalar:
    scale = survival.scale.min()
    longest = (survival.scale * jnp.expm1(survival.edges[:, -1])).max()

    def halve(_: Array, bracket: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        low, high = bracket
        middle = (low + high) / 2
        below = _cdf(weights, survival, scale * jnp.expm1(middle)) < q
        return jnp.where(below, middle, low), jnp.where(below, high, middle)

    low, high = jax.lax.fori_loop(0, 26, halve, (jnp.zeros_like(scale), jnp.log1p(longest / scale)))
    return scale * jnp.expm1((low + high) / 2)


def next_event(process: PointProcess, state: State, elapsed: Scalar, horizon: Scalar) -> NextEvent:
    """The wait to the next event and its mark, by quadrature, given none in the `elapsed` so far."""
    now = process.total_intensity(state, elapsed)
    scale = jax.lax.stop_gradient(jnp.minimum(process.time_scale(state) + elapsed, 0.5 / (now + 1e-30)))

    def rates(u: Array) -> Array:
        """The total intensity for each unit of warped time."""
        times = elapsed + scale * jnp.expm1(u)
        intensities = jax.vmap(process.total_intensity, (None, 0))(state, times.ravel())
        return intensities.reshape(u.shape) * scale * jnp.exp(u)

    def survey(start: Scalar, step: Scalar, so_far: Scalar) -> Float[Array, " points"]:
        ends = start + step * jnp.arange(1, SURVEY_POINTS + 1)
        if isinstance(process, HasIntegral):
            times = elapsed + scale * jnp.expm1(ends)
            return jax.vmap(process.integral, (None, None, 0))(state, elapsed, times)
        return so_far + step * jnp.cumsum(rates(ends - step / 2))

    # Two rough surveys find the time by which an event is certain, so that no panel is spent beyond it.
    whole = jnp.log1p(horizon / scale)
    step = whole / SURVEY_POINTS
    surveyed = survey(jnp.zeros_like(step), step, jnp.zeros_like(step))
    is_certain = surveyed[-1] > CERTAIN
    uncertain_steps = (surveyed[:-1] <= CERTAIN).sum()
    closer = survey(uncertain_steps * step, step / SURVEY_POINTS, jnp.append(0, surveyed)[uncertain_steps])
    share_of_last_step = (1 + (closer[:-1] <= CERTAIN).sum()) / SURVEY_POINTS
    span = jnp.where(is_certain, step * (uncertain_steps + share_of_last_step), whole)

    edges = coarse = span * jnp.arange(PANELS + 1) / PANELS
    if isinstance(process, HasBreakpoints):
        kinks = jnp.log1p(jnp.maximum(process.breakpoints(state) - elapsed, 0) / scale)
        edges = jnp.sort(jnp.append(coarse, jnp.minimum(kinks, span)))
    u, half_widths = _nodes(edges)
    if isinstance(process, HasBreakpoints):
        heights = rates(u) * half_widths
    else:
        by_mark = jnp.exp(_log_intensities(process, state, elapsed + scale * jnp.expm1(u.ravel())))
        heights = by_mark.sum(1).reshape(u.shape) * scale * jnp.exp(u) * half_widths
    panel_integrals = heights @ _WEIGHTS
    before = jnp.append(0, jnp.cumsum(panel_integrals[:-1]))
    mass: Array = (
        heights * _WEIGHTS * jnp.exp(-before[:, None] - (heights @ _INTEGRAL_AT_NODES.T).clip(min=0))
    )
    mass = mass.ravel() / jnp.maximum(mass.sum(), 1e-37)
    mean_wait = scale * (mass * jnp.expm1(u.ravel())).sum()

    if isinstance(process, HasBreakpoints):
        # Marks cost the most and vary smoothly, so they are interpolated from the coarse nodes.
        panel, position = jax.vmap(_locate, (None, 0))(coarse, u.ravel())
        basis = jnp.vander(position, ORDER, increasing=True) @ _INTERPOLATE
        mass = (jax.nn.one_hot(panel, PANELS).T @ (mass[:, None] * basis)).ravel()
        times = elapsed + scale * jnp.expm1(_nodes(coarse)[0].ravel())
        mark_probs = _mix_marks(process, state, times, mass).clip(min=0)
    else:
        mark_probs = mass / (by_mark.sum(1) + 1e-18) @ by_mark

    total = jnp.where(is_certain, jnp.maximum(surveyed[-1], panel_integrals.sum()), panel_integrals.sum())
    survival = Survival(scale, edges, (heights @ _INTEGRATE.T).at[:, 0].add(before))
    return of_one_state(mean_wait, mark_probs, total, survival)


def next_event_from_samples(
    process: PointProcess, state: State, elapsed: Scalar, horizon: Scalar, key: PRNGKeyArray, samples: int
) -> NextEvent:
    """The paper's estimate, in which all the integrals share one set of uniform times."""
    waits = horizon * jnp.sort(jax.random.uniform(key, (samples,)))
    steps = jax.vmap(process.total_intensity, (None, 0))(state, elapsed + waits) * horizon / samples
    middles = jnp.cumsum(steps) - steps / 2
    mass = jax.nn.softmax(jnp.log(steps + 1e-37) - middles)
    edges = jnp.log1p(jnp.concatenate([jnp.zeros(1), (waits[1:] + waits[:-1]) / 2, horizon[None]]) / horizon)
    survival = Survival(horizon, edges, jnp.stack([middles, steps / 2], axis=1))
    return of_one_state(
        mass @ waits, _mix_marks(process, state, elapsed + waits, mass), steps.sum(), survival
    )


def mix(draws: NextEvent, log_weights: Float[Array, " draws"]) -> NextEvent:
    """The mixture of the predictions of several states."""
    weights = jax.nn.softmax(log_weights)
    survival = jax.tree.map(lambda leaf: leaf[:, 0], draws.survival)
    given_event = jax.nn.softmax(log_weights + jnp.log(survival.final_prob() + 1e-37))
    return NextEvent(
        mean_time=(given_event * draws.mean_time).sum(),
        mark_probs=(given_event[:, None] * draws.mark_probs).sum(0),
        no_event_prob=(weights * draws.no_event_prob).sum(),
        origin=draws.origin[0],
        weights=weights,
        survival=survival,
    )


def _nodes(edges: Float[Array, " edges"]) -> tuple[Float[Array, "panels order"], Float[Array, "panels 1"]]:
    half_widths = jnp.diff(edges)[:, None] / 2
    return edges[:-1, None] + half_widths * (_NODES + 1), half_widths


def _mix_marks(
    process: PointProcess, state: State, times: Float[Array, " nodes"], mass: Float[Array, " nodes"]
) -> Float[Array, " marks"]:
    return mass @ jax.nn.softmax(_log_intensities(process, state, times))


def _log_intensities(
    process: PointProcess, state: State, times: Float[Array, " nodes"]
) -> Float[Array, "nodes marks"]:
    return jax.vmap(process.log_intensities, (None, 0))(state, times)


def of_one_state(
    mean_wait: Scalar, mark_probs: Float[Array, " marks"], total: Scalar, survival: Survival
) -> NextEvent:
    mark_probs /= jnp.maximum(mark_probs.sum(), 1e-37)
    one_draw = jax.tree.map(lambda leaf: leaf[None], survival)
    return NextEvent(mean_wait, mark_probs, jnp.exp(-total), jnp.zeros_like(mean_wait), jnp.ones(1), one_draw)
