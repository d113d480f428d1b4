"""E_q[log-likelihood] − β KL(q ‖ prior), on one pack."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.config import TrainConfig
from tpp_jax.events.slots import Batch
from tpp_jax.models.decoders.base import References
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import Scalar, State, take
from tpp_jax.process.likelihood import named_integrator, score


class Totals(NamedTuple):
    """Sums over sequences, in the network's unit of time."""

    log_likelihood: Float[Array, ""]
    kl: Float[Array, ""]
    events: Float[Array, ""]


def cyclical_beta(config: TrainConfig, epochs_done: Scalar) -> Scalar:
    """Rises from zero over the first half of each cycle, and stays at its peak for the second."""
    return config.beta * jnp.minimum(2 * (epochs_done / config.beta_cycle % 1), 1)


def drop_references(
    chosen: Int[Array, "targets references"], share: float, key: PRNGKeyArray
) -> Int[Array, "targets references"]:
    """For a share of the targets keep only the newest few references, and for half of those none."""
    affected, how_many = jax.random.uniform(key, (2, len(chosen), 1))
    width = chosen.shape[1]
    kept = jnp.where(how_many < 0.5, 0, jnp.floor(width ** (2 * how_many - 1)))
    return jnp.where((affected < share) & (jnp.arange(width, 0, -1) > kept), -1, chosen)


def totals(
    model: Model,
    config: TrainConfig,
    params: Params,
    batch: Batch,
    key: PRNGKeyArray,
    carry: State | None = None,
) -> tuple[Totals, State | None]:
    """A pack's sums. Rows of streams go on from their `carry`, and their last states come back too."""
    network, slots = model.bind(params), model.rescale(batch.slots)
    integrator = named_integrator(
        network.decoder, config.integrator, config.points, config.warp, "stratified"
    )
    if not model.windowed:
        carry, scores = score(
            network.decoder, take(network.fresh_state(), None), slots, key, integrator, carry
        )
        total = (scores.log_likelihood + (0 if scores.log_amount is None else scores.log_amount)).sum()
        return Totals(total, 0 * total, slots.scored.sum(dtype=total.dtype)), carry
    chosen, count = batch.references, len(batch.references)
    if network.encoder is not None:
        share = config.reference_dropout
        if share := network.encoder.REFERENCE_DROPOUT if share is None else share:
            chosen = drop_references(chosen, share, jax.random.fold_in(key, config.draws))
    references = References(slots, chosen, count)
    posterior = network.posterior(references)
    counted = (slots.scored | (slots.gap > slots.skip)).ravel().astype(jnp.int32)
    is_target = jax.ops.segment_sum(counted, slots.sequence.ravel(), count) > 0

    def one_draw(draw: Int[Array, ""] | int) -> Float[Array, " 2"]:
        z_key, integral_key = jax.random.split(jax.random.fold_in(key, draw))
        z = posterior.sample(z_key)
        _, scores = score(
            network.decoder, network.initial_states(z, references), slots, integral_key, integrator
        )
        return jnp.stack([scores.log_likelihood.sum(), (posterior.log_ratio(z) * is_target).sum()])

    means = one_draw(0) if config.draws == 1 else jax.lax.map(one_draw, jnp.arange(config.draws)).mean(0)
    return Totals(means[0], means[1], slots.scored.sum(dtype=means.dtype)), None
