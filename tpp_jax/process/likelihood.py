"""The log-likelihood Σ log λ_kᵢ(tᵢ) − ∫ Σₖ λₖ(t) dt, slot by slot."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.errors import InputError
from tpp_jax.events.slots import AnyArray, Event, Slots
from tpp_jax.process.base import HasIntegral, HasSharedScan, PointProcess, Scalar, State, select, take, unroll
from tpp_jax.process.blocks import map_in_blocks, scan_in_chunks
from tpp_jax.process.integrators import RULES, ClosedForm, Gaps, GaussLegendre, Integrator
from tpp_jax.process.sharing import row_by_row

FEW_POINTS = 2  # in a gap; they are written out, as the gradient sums slowly over so short an axis

AnyIntegrator = Integrator | ClosedForm | None  # None: the closed form if there is one, else quadrature


class Scores(NamedTuple):
    """The terms of each slot. They are zero wherever nothing is scored."""

    log_intensity: Float[AnyArray, "..."]  # of the event's own mark
    log_total: Float[AnyArray, "..."]  # of all marks together, at the event
    integral: Float[AnyArray, "..."]
    log_amount: Float[AnyArray, "..."] | None = None  # which `log_likelihood` leaves out
    mark_rank: Float[AnyArray, "... 2"] | None = None

    @property
    def log_likelihood(self) -> Float[AnyArray, "..."]:
        return self.log_intensity - self.integral


def named_integrator(
    process: PointProcess | type[PointProcess], name: str, points: int, warp: bool, otherwise: str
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
    sums = map_in_blocks(lambda *node: weighted_sum(take(states, node[2]), *node[:2]), *nodes, width=width)
    return jax.ops.segment_sum(sums, nodes.gap, len(lower))


# What to compute of each slot: (process, the states in force, their slots, key, number of sequences).
Measure = Callable[[PointProcess, State, Slots, PRNGKeyArray, int], Any]


@dataclass(frozen=True)
class Likelihood:
    """The `Measure` that gives `Scores`. Ranking the marks takes a second pass, a slot at a time."""

    integrator: AnyIntegrator = None
    ranks: bool = False

    def __call__(
        self, process: PointProcess, states: State, slots: Slots, key: PRNGKeyArray, num_sequences: int
    ) -> Scores:
        def at_event(state: State, event: Event) -> tuple[Scalar, Scalar, Scalar | None]:
            own = process.log_density(state, event)
            # The total cannot be below its part, though its exponential may underflow.
            total = jnp.maximum(jnp.log(process.total_intensity(state, event.gap) + 1e-37), own)
            return own, total, process.log_amount(state, event)

        terms = map_in_blocks(at_event, states, slots.events, width=process.marks_a_pass())
        own, total, amount = jax.tree.map(lambda term: jnp.where(slots.scored, term, 0), terms)
        owners: dict[str, Any] = {"sequence": slots.sequence, "num_sequences": num_sequences}
        integral = integrate(
            process, states, slots.skip, slots.gap, key, integrator=self.integrator, **owners
        )
        return Scores(own, total, integral, amount)


def along(
    process: PointProcess,
    initial: State,
    slots: Slots,
    key: PRNGKeyArray,
    measure: Measure | None,
    carry: State | None = None,
) -> tuple[State, Any]:
    """Each row's last state and the measure of each slot, given the initial state of each sequence.

    Rows that open within a sequence go on from their `carry`.
    """
    num_sequences = len(jax.tree.leaves(initial)[0])

    def on_chunk(carry: tuple[State, PRNGKeyArray], chunk: Slots) -> tuple[tuple, Any]:
        before, key = carry
        if isinstance(measure, Likelihood) and isinstance(process, HasSharedScan):
            rows, states, complete = process.scan_sharing(before, initial, chunk)
            found = row_by_row(
                partial(measure, num_sequences=num_sequences), process, complete, states, chunk, key
            )
        else:
            rows, states = process.scan(before, initial, chunk)
            states, flat = jax.tree.map(
                lambda leaf: leaf.reshape(chunk.gap.size, *leaf.shape[2:]), (states, chunk)
            )
            found = measure and measure(process, states, flat, key, num_sequences)
            found = jax.tree.map(lambda leaf: leaf.reshape(*chunk.gap.shape, *leaf.shape[1:]), found)
        if isinstance(measure, Likelihood) and measure.ranks:
            # The states of a scan need not answer for every mark.
            rank = jax.vmap(lambda state, slot: process.mark_rank(state, slot.events))
            found = found._replace(mark_rank=unroll(process, before, initial, chunk, rank)[1])
        return (rows, jax.random.fold_in(key, 1)), found

    carry = take(initial, slots.sequence[0]) if carry is None else carry
    (rows, _), found = scan_in_chunks(on_chunk, (carry, key), slots)
    return rows, found


def score(
    process: PointProcess,
    initial: State,
    slots: Slots,
    key: PRNGKeyArray,
    integrator: AnyIntegrator = None,
    carry: State | None = None,
) -> tuple[State, Scores]:
    """Each row's last state, and the terms of each slot."""
    return along(process, initial, slots, key, Likelihood(integrator), carry)


def follow(
    process: PointProcess, initial: State, slots: Slots, key: PRNGKeyArray, integrator: AnyIntegrator = None
) -> tuple[State, Scalar]:
    """The state after the last event of one sequence, padded in front, and its log-likelihood."""
    initial = take(initial, None)
    events, tail = take(slots, (slice(-1), None)), take(slots, slice(-1, None))
    state, scores = score(process, initial, events, key, integrator)
    state = select(tail.first, initial, state)
    state = state if tail.clock is None else process.at_instant(state, tail.clock)
    quiet = integrate(process, state, tail.skip, tail.gap, jax.random.fold_in(key, 2), integrator=integrator)
    return take(state, 0), scores.log_likelihood.sum() - quiet[0]
