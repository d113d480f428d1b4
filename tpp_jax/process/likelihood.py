"""The log-likelihood Σ log λ_kᵢ(tᵢ) − ∫ Σₖ λₖ(t) dt, slot by slot."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.errors import InputError
from tpp_jax.events.slots import AnyArray, Event, Slots
from tpp_jax.process.base import HasIntegral, PointProcess, Scalar, State, take
from tpp_jax.process.blocks import map_in_blocks
from tpp_jax.process.integrators import RULES, ClosedForm, Gaps, GaussLegendre, Integrator
from tpp_jax.process.marks import log_amount, marks_at

# With so few points in a gap, a Python loop replaces `vmap`: the gradient sums slowly over a short axis.
FEW_POINTS = 2

AnyIntegrator = Integrator | ClosedForm | None  # None: the closed form if there is one, else quadrature


class Scores(NamedTuple):
    """The terms of each slot. They are zero wherever nothing is scored."""

    log_intensity: Float[AnyArray, "..."]  # of the event's own mark
    log_total: Float[AnyArray, "..."]  # of all marks together, at the event
    integral: Float[AnyArray, "..."]
    log_amount: Float[AnyArray, "..."] | None = None  # which `log_likelihood` leaves out
    mark_rank: Float[AnyArray, "... 2"] | None = None  # see `OneMark.rank`

    @property
    def log_likelihood(self) -> Float[AnyArray, "..."]:
        return self.log_intensity - self.integral


def named_integrator(
    process: PointProcess, name: str, points: int, warp: bool, otherwise: str
) -> Integrator | ClosedForm:
    """The rule that a config names. `auto` is the closed form if there is one, and `otherwise` if not."""
    if name == "auto" and isinstance(process, HasIntegral):
        return ClosedForm()
    if name == "auto" and otherwise == "gauss_legendre":
        points *= process.ROUGHNESS
    return RULES[otherwise if name == "auto" else name](points, warp)


def integrate(
    process: PointProcess,
    states: State,
    lower: Float[Array, " gaps"],
    upper: Float[Array, " gaps"],
    key: PRNGKeyArray,
    *,
    integrator: AnyIntegrator = None,
    sequence: Int[Array, " gaps"] | None = None,
    num_sequences: int = 1,
) -> Float[Array, " gaps"]:
    """The total intensity of each state, integrated from `lower` to `upper`."""
    if integrator is None:
        integrator = named_integrator(process, "auto", GaussLegendre().points, True, "gauss_legendre")
    if isinstance(integrator, ClosedForm):
        if not isinstance(process, HasIntegral):
            raise InputError(f"{type(process).__name__} has no closed-form integral: use GaussLegendre.")
        return map_in_blocks(process.integral, states, lower, upper, width=process.marks_a_pass())

    # The nodes are constants under the gradient, which keeps a random rule's gradient unbiased.
    time_scale = jax.vmap(process.time_scale)(jax.lax.stop_gradient(states))
    sequence = jnp.zeros(len(lower), jnp.int32) if sequence is None else sequence
    nodes = integrator.nodes(
        Gaps(lower, upper, jax.lax.stop_gradient(time_scale), sequence, num_sequences), key
    )

    def weighted_sum(state: State, times: Array, weights: Array) -> Scalar:
        if len(times) <= FEW_POINTS:
            return (weights * jnp.stack([process.total_intensity(state, time) for time in times])).sum()
        return (weights * jax.vmap(process.total_intensity, (None, 0))(state, times)).sum()

    width = nodes.times.shape[1] * max(process.marks_a_pass(), 64)
    if nodes.gap is None:
        return map_in_blocks(weighted_sum, states, nodes.times, nodes.weights, width=width)

    def of_own_gap(times: Array, weights: Array, gap: Array) -> Scalar:
        return weighted_sum(take(states, gap), times, weights)

    sums = map_in_blocks(of_own_gap, nodes.times, nodes.weights, nodes.gap, width=width)
    return jax.ops.segment_sum(sums, nodes.gap, len(lower))


# What to compute of each slot: (process, the states in force, their slots, key, number of sequences).
Measure = Callable[[PointProcess, State, Slots, PRNGKeyArray, int], Any]


@dataclass(frozen=True)
class Likelihood:
    """The `Measure` that gives `Scores`. With `ranks`, the filter adds their `mark_rank` in a second pass."""

    integrator: AnyIntegrator = None
    ranks: bool = False

    def __call__(
        self, process: PointProcess, states: State, slots: Slots, key: PRNGKeyArray, num_sequences: int
    ) -> Scores:
        def at_event(state: State, event: Event) -> tuple[Scalar, Scalar, Scalar | None]:
            own = marks_at(process, state, event.gap).log_intensity(event)
            # The total cannot be below its part, though its exponential may underflow.
            total = jnp.maximum(jnp.log(process.total_intensity(state, event.gap) + 1e-37), own)
            return own, total, log_amount(process, state, event)

        terms = map_in_blocks(at_event, states, slots.events, width=process.marks_a_pass())
        own, total, amount = jax.tree.map(lambda term: jnp.where(slots.scored, term, 0), terms)
        integral = integrate(
            process,
            states,
            slots.skip,
            slots.gap,
            key,
            integrator=self.integrator,
            sequence=slots.sequence,
            num_sequences=num_sequences,
        )
        return Scores(own, total, integral, amount)
