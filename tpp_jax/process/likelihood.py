"""The log-likelihood Σ log λ_kᵢ(tᵢ) − ∫ Σₖ λₖ(t) dt, slot by slot."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.data.slots import Slots
from tpp_jax.errors import InputError
from tpp_jax.process.base import Mark, PointProcess, Scalar, State, select, take
from tpp_jax.process.blocks import map_in_blocks, scan_in_chunks
from tpp_jax.process.integrators import RULES, ClosedForm, Gaps, GaussLegendre, Integrator

AnyIntegrator = Integrator | ClosedForm | None  # None: the closed form if there is one, else quadrature


class Scores(NamedTuple):
    """The terms of each slot. They are zero wherever nothing is scored."""

    log_intensity: Float[Array, "..."]  # of the event's own mark
    log_total: Float[Array, "..."]  # of all marks together, at the event
    integral: Float[Array, "..."]

    @property
    def log_likelihood(self) -> Float[Array, "..."]:
        return self.log_intensity - self.integral


def named_integrator(
    process: PointProcess, name: str, points: int, warp: bool, otherwise: str
) -> Integrator | ClosedForm:
    """The rule that a config names. `auto` is the closed form if there is one, and `otherwise` if not."""
    if name == "auto" and process.has("integral"):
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
        if not process.has("integral"):
            raise InputError(f"{type(process).__name__} has no closed-form integral: use GaussLegendre.")
        return map_in_blocks(process.integral, states, lower, upper, width=process.num_marks)

    # The nodes are constants under the gradient, which keeps a random rule's gradient unbiased.
    time_scale = jax.vmap(process.time_scale)(jax.lax.stop_gradient(states))
    sequence = jnp.zeros(len(lower), jnp.int32) if sequence is None else sequence
    nodes = integrator.nodes(
        Gaps(lower, upper, jax.lax.stop_gradient(time_scale), sequence, num_sequences), key
    )

    def weighted_sum(state: State, times: Array, weights: Array) -> Scalar:
        return (weights * jax.vmap(process.total_intensity, (None, 0))(state, times)).sum()

    width = nodes.times.shape[1] * max(process.num_marks, 64)
    if nodes.gap is None:
        return map_in_blocks(weighted_sum, states, nodes.times, nodes.weights, width=width)
    sums = map_in_blocks(lambda *node: weighted_sum(take(states, node[2]), *node[:2]), *nodes, width=width)
    return jax.ops.segment_sum(sums, nodes.gap, len(lower))


def score(
    process: PointProcess, initial: State, slots: Slots, key: PRNGKeyArray, integrator: AnyIntegrator = None
) -> tuple[State, Scores]:
    """Score rows of slots, given the initial state of each sequence. Also gives each row's last state."""
    num_sequences = len(jax.tree.leaves(initial)[0])

    def at_event(state: State, gap: Scalar, mark: Mark) -> tuple[Scalar, Scalar]:
        own = process.log_intensity(state, gap, mark)
        # The total cannot be below its part, though its exponential may underflow.
        return own, jnp.maximum(jnp.log(process.total_intensity(state, gap) + 1e-37), own)

    def score_chunk(carry: tuple[State, PRNGKeyArray], chunk: Slots) -> tuple[tuple, Scores]:
        rows, key = carry
        rows, states = process.scan(rows, initial, chunk)
        states, flat = jax.tree.map(
            lambda leaf: leaf.reshape(chunk.gap.size, *leaf.shape[2:]), (states, chunk)
        )
        own, total = map_in_blocks(at_event, states, flat.gap, flat.mark, width=process.num_marks)
        integral = integrate(
            process,
            states,
            flat.skip,
            flat.gap,
            key,
            integrator=integrator,
            sequence=flat.sequence,
            num_sequences=num_sequences,
        )
        terms = jnp.where(flat.scored, own, 0), jnp.where(flat.scored, total, 0), integral
        return (rows, jax.random.fold_in(key, 1)), Scores(*(term.reshape(chunk.gap.shape) for term in terms))

    (rows, _), scores = scan_in_chunks(score_chunk, (take(initial, slots.sequence[0]), key), slots)
    return rows, scores


def follow(
    process: PointProcess, initial: State, slots: Slots, key: PRNGKeyArray, integrator: AnyIntegrator = None
) -> tuple[State, Scalar]:
    """The state after the last event of one sequence, padded in front, and its log-likelihood."""
    initial = take(initial, None)
    events, tail = take(slots, (slice(-1), None)), take(slots, slice(-1, None))
    state, scores = score(process, initial, events, key, integrator)
    state = select(tail.first, initial, state)
    quiet = integrate(process, state, tail.skip, tail.gap, jax.random.fold_in(key, 2), integrator=integrator)
    return take(state, 0), scores.log_likelihood.sum() - quiet[0]
