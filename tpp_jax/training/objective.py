"""The two terms of the objective, E_q[log-likelihood] − β KL(q ‖ prior), summed over one pack."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Batch
from tpp_jax.models.layers.noise import draw_training_noise
from tpp_jax.models.model import Model, Params
from tpp_jax.models.network import Network
from tpp_jax.models.references import References
from tpp_jax.process.base import Scalar, State, take
from tpp_jax.process.filtering import filter_slots
from tpp_jax.process.likelihood import Likelihood, named_integrator

NOISE_STREAM = 2**30  # folded into a step's key; the draws of z take the small numbers


class Totals(NamedTuple):
    """Sums over sequences, in the network's unit of time."""

    log_likelihood: Float[Array, ""]
    kl: Float[Array, ""]
    events: Float[Array, ""]

    def nats_per_event(self, unit: float) -> float:
        """The mean log-likelihood in the user's unit of time, given the network's `unit`."""
        return float(self.log_likelihood / max(float(self.events), 1) - np.log(unit))


@dataclass(frozen=True)
class Objective:
    """A model, and how its terms are estimated. The settings mean what they do in `TrainConfig`."""

    model: Model
    integrator: str
    points: int
    warp: bool
    draws: int
    reference_dropout: float | None
    noisy: bool = True  # whether parts draw their training noise

    def network(self, params: Params, key: PRNGKeyArray) -> Network:
        network = self.model.bind(params)
        if self.noisy:
            draw_training_noise(network, jax.random.fold_in(key, NOISE_STREAM))
        return network

    @property
    def likelihood(self) -> Likelihood:
        rule = named_integrator(self.model.decoder, self.integrator, self.points, self.warp, "stratified")
        return Likelihood(rule)


def stream_totals(
    objective: Objective, params: Params, batch: Batch, key: PRNGKeyArray, carry: State | None
) -> tuple[Totals, State]:
    """The sums of rows that go on from the states in `carry`, and the rows' last states."""
    network = objective.network(params, key)
    slots = objective.model.rescale(batch.slots)
    initial = take(network.fresh_state(), None)
    carry, scores = filter_slots(network.decoder, initial, slots, key, objective.likelihood, carry)
    terms = scores.log_likelihood
    if scores.log_amount is not None:
        terms += scores.log_amount
    return Totals(terms.sum(), jnp.zeros((), terms.dtype), slots.scored.sum(dtype=terms.dtype)), carry


def window_totals(
    objective: Objective, params: Params, batch: Batch, key: PRNGKeyArray, carry: State | None
) -> tuple[Totals, None]:
    """The sums of windows, each of which starts from its own draw of z. Nothing is carried."""
    network = objective.network(params, key)
    slots = objective.model.rescale(batch.slots)
    chosen = batch.references
    if network.encoder is not None:
        share = objective.reference_dropout
        share = network.encoder.REFERENCE_DROPOUT if share is None else share
        if share:
            chosen = drop_references(chosen, share, jax.random.fold_in(key, objective.draws))
    references = References(slots, chosen, len(chosen))
    posterior = network.posterior(references)

    # A sequence that is in the pack only as a reference has nothing scored, and adds no KL term.
    is_scored = (slots.scored | (slots.gap > slots.skip)).astype(jnp.int32)
    is_target = jax.ops.segment_sum(is_scored.ravel(), slots.sequence.ravel(), len(chosen)) > 0

    def one_draw(draw: Int[Array, ""] | int) -> tuple[Scalar, Scalar]:
        z_key, integral_key = jax.random.split(jax.random.fold_in(key, draw))
        z = posterior.sample(z_key)
        initial = network.initial_states(z, references)
        scores = filter_slots(network.decoder, initial, slots, integral_key, objective.likelihood).outputs
        return scores.log_likelihood.sum(), jnp.where(is_target, posterior.log_ratio(z), 0).sum()

    if objective.draws == 1:
        log_likelihood, kl = one_draw(0)
    else:
        log_likelihood, kl = map(jnp.mean, jax.lax.map(one_draw, jnp.arange(objective.draws)))
    return Totals(log_likelihood, kl, slots.scored.sum(dtype=log_likelihood.dtype)), None


def drop_references(
    chosen: Int[Array, "targets references"], share: float, key: PRNGKeyArray
) -> Int[Array, "targets references"]:
    """A share of the targets keep only their newest references: none, or a log-uniform number of them."""
    targets, width = chosen.shape
    which_draw, size_draw = jax.random.uniform(key, (2, targets, 1))
    kept = jnp.where(size_draw < 0.5, 0, jnp.floor(width ** (2 * size_draw - 1)))
    age = jnp.arange(width, 0, -1)  # 1 for the newest
    return jnp.where((which_draw < share) & (age > kept), -1, chosen)
