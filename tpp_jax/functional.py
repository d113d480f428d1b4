"""A model as pure functions, for use under `jax.jit`, `jax.vmap` and `jax.grad`.

`init`, `update` and `intensity` keep one user's state. The others take `(model, params, example, key)` for
one sequence. Times, rates and likelihoods are in the user's unit.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from tpp_jax.errors import InputError
from tpp_jax.events.slots import Details, Event, Example, Instant
from tpp_jax.inference.belief import Belief, Duration, predict_from
from tpp_jax.models.encoders.posterior import Posterior
from tpp_jax.models.model import Model, Params, full_precision
from tpp_jax.models.references import References
from tpp_jax.process import sampling
from tpp_jax.process.base import HasClock, Scalar, State, select, take
from tpp_jax.process.filtering import filter_slots
from tpp_jax.process.likelihood import AnyIntegrator, Likelihood, integrate
from tpp_jax.process.next_event import NextEvent
from tpp_jax.process.sampling import Path

__all__ = ["encode", "init", "intensity", "log_likelihood", "next_event", "sample", "update"]


@full_precision
def init(model: Model, params: Params, *, clock: Instant | None = None) -> State:
    """The state of a user of whom nothing has been seen.

    Args:
        model: `run.model`. Under `jax.jit` it is static.
        params: `run.params`, or others of their shapes.
        clock: The instant from which they are watched, from `run.instant`. Without one, a model with a
            calendar does without it until an event brings one.

    Returns:
        A pytree of arrays.

    Examples:
        >>> state = jax.jit(functional.init, static_argnums=0)(run.model, run.params)
    """
    network = model.bind(params)
    state = network.fresh_state()
    if clock is None or not isinstance(network.decoder, HasClock):
        return state
    return network.decoder.at_instant(state, jax.tree.map(jnp.asarray, clock))


@full_precision
def update(
    model: Model,
    params: Params,
    state: State,
    gap: Duration,
    mark: Int[ArrayLike, ""],
    *,
    clock: Instant | None = None,
    features: Float[ArrayLike, " features"] | None = None,
    amount: Float[ArrayLike, ""] | float | None = None,
    basket: Bool[ArrayLike, " marks"] | None = None,
) -> State:
    """Add one event to a state.

    A stream that opens with a gap of 0 is that of a user who is watched from their first event. A windowed
    model stays within one window.

    Args:
        model: `run.model`. Under `jax.jit` it is static.
        params: `run.params`, or others of their shapes.
        state: From `init` or `update`.
        gap: The time since the last event, or since `init`.
        mark: Its position in `run.marks`.
        clock: Its instant. By default the state's own clock moves on by the gap.
        features: From `run.features`. They are unknown unless given.
        amount: Likewise unknown unless given.
        basket: Whether it holds each of the other marks.

    Returns:
        The state just after the event.

    Examples:
        >>> state = jax.jit(functional.init, static_argnums=0)(run.model, run.params)
        >>> state = functional.update(run.model, run.params, state, 0.5, run.marks.index("tea"))
    """
    of_event = of_user = None
    if features is not None:
        event_features = len(model.codebook.features) if model.codebook else 0
        of_event, of_user = jnp.split(jnp.asarray(features), [event_features])
    details = Details(of_event, of_user, None if amount is None else jnp.asarray(amount, float), basket)
    event = Event(jnp.asarray(gap, float) / model.scales.unit, mark, clock, details)
    return model.bind(params).decoder.observe(state, jax.tree.map(jnp.asarray, event))


@full_precision
def intensity(model: Model, params: Params, state: State, elapsed: Duration) -> Float[Array, " marks"]:
    """The rate `λₖ` of every mark k, given no event since the state's last.

    Args:
        model: `run.model`. Under `jax.jit` it is static.
        params: `run.params`, or others of their shapes.
        state: From `init` or `update`.
        elapsed: The time since that event.

    Returns:
        Events a unit of time, for each of `run.marks`.

    Examples:
        >>> state = jax.jit(functional.init, static_argnums=0)(run.model, run.params)
        >>> functional.intensity(run.model, run.params, state, 0.25).shape
        (3,)
    """
    unit = model.scales.unit
    log_intensities = model.bind(params).decoder.log_intensities(state, jnp.asarray(elapsed, float) / unit)
    return jnp.exp(log_intensities) / unit


def _references_in(model: Model, example: Example) -> References:
    if example.references.ndim != 1:
        raise InputError("This function takes one example: index the batch, or wrap it in jax.vmap.")
    slots = take(model.rescale(example.reference_slots), (slice(None), None))
    return References(slots, jnp.asarray(example.references)[None], len(example.references))


def _belief_after(model: Model, params: Params, example: Example, key: PRNGKeyArray, draws: int) -> Belief:
    """The state after the sequence's last event under each draw of z, and the likelihood of each draw."""
    network = model.bind(params)
    decoder = network.decoder
    slots = model.rescale(example.slots)
    events = take(slots, (slice(-1), None))
    tail = take(slots, slice(-1, None))  # the silence from the last event to the end

    def given_z(initial: State, key: PRNGKeyArray) -> tuple[State, Scalar]:
        states, scores = filter_slots(decoder, initial, events, key, Likelihood())
        states = select(tail.first, initial, states)  # a sequence without events
        if tail.clock is not None and isinstance(decoder, HasClock):
            states = decoder.at_instant(states, tail.clock)
        [in_tail] = integrate(decoder, states, tail.skip, tail.gap, jax.random.fold_in(key, 2))
        return take(states, 0), scores.log_likelihood.sum() - in_tail

    states, log_weights = network.over_draws(given_z, _references_in(model, example), key, draws)
    # A single draw needs no weight, and the compiler then drops the integral.
    return Belief(states, log_weights if len(log_weights) > 1 else jnp.zeros(1), slots.gap[-1])


@full_precision
def log_likelihood(
    model: Model,
    params: Params,
    example: Example,
    key: PRNGKeyArray,
    *,
    integrator: AnyIntegrator = None,
    draws: int = 5,
) -> Scalar:
    """`Σᵢ log λ_kᵢ(tᵢ) − ∫ Σₖ λₖ(t) dt` for one sequence.

    Args:
        model: `run.model`. Under `jax.jit` it is static.
        params: `run.params`, or others of their shapes.
        example: One row of `run.to_arrays` or of `run.batches`.
        key: A JAX random key.
        integrator: By default the decoder's closed form, or else warped Gauss-Legendre quadrature.
        draws: The likelihood is averaged over so many values of z. With 0, z is its posterior mean.

    Returns:
        The log-likelihood in nats.

    Examples:
        >>> score = jax.jit(functools.partial(functional.log_likelihood, run.model, draws=0))
        >>> bool(score(run.params, example, key) < 0)
        True
    """
    network = model.bind(params)
    slots = take(model.rescale(example.slots), (slice(None), None))

    def given_z(initial: State, key: PRNGKeyArray) -> Scalar:
        return filter_slots(
            network.decoder, initial, slots, key, Likelihood(integrator)
        ).outputs.log_likelihood.sum()

    values = network.over_draws(given_z, _references_in(model, example), key, draws)
    in_network_unit = jax.nn.logsumexp(values) - np.log(len(values))
    return in_network_unit - slots.scored.sum() * np.log(model.scales.unit)


@full_precision
def encode(model: Model, params: Params, example: Example, key: PRNGKeyArray | None = None) -> Posterior:
    """`q(z | references)`, the belief about the user's vector.

    Args:
        model: `run.model`. Under `jax.jit` it is static.
        params: `run.params`, or others of their shapes.
        example: One row of `run.to_arrays` or of `run.batches`.
        key: Is not used. It gives this function the signature of the others.

    Returns:
        A distribution with `.mean` and `.sample(key)`. Without an encoder, z is empty. For a stream it is
        certain of one value, the summary of the state after the references.

    Examples:
        >>> jax.jit(functional.encode, static_argnums=0)(run.model, run.params, example).mean.shape
        (4,)
    """
    network, references = model.bind(params), _references_in(model, example)
    posterior = network.posterior(references)
    if model.windowed:
        return take(posterior, 0)
    summary = network.stream.user_vector(take(network.initial_states(posterior.mean, references), 0))[None]
    return Posterior(summary, jnp.full_like(summary, -jnp.inf), jnp.ones(1, bool))


@full_precision
def next_event(
    model: Model,
    params: Params,
    example: Example,
    key: PRNGKeyArray,
    *,
    horizon: Duration | None = None,
    draws: int = 8,
    samples: int | None = None,
) -> NextEvent:
    """The first event after one sequence's end.

    With λ the sum over the marks, `P(no event by t) = exp(−∫ λ)`, and mark k comes next with chance `∫ λₖ(t)
    P(no event by t) dt`.

    Args:
        model: `run.model`. Under `jax.jit` it is static.
        params: `run.params`, or others of their shapes.
        example: One row of `run.to_arrays` or of `run.batches`.
        key: A JAX random key.
        horizon: How far to look. By default one window. It may be traced.
        draws: Values of z, which are weighted by the likelihood of the sequence.
        samples: `10_000` gives the paper's Monte Carlo estimate in place of quadrature.

    Returns:
        Its distribution, with times on the sequence's own clock.

    Examples:
        >>> predict = jax.jit(functools.partial(functional.next_event, run.model, draws=0))
        >>> predict(run.params, example, key, horizon=3.0).mark_probs.shape
        (3,)
    """
    belief_key, sample_key = jax.random.split(key)
    belief = _belief_after(model, params, example, belief_key, draws)
    horizon = model.window if horizon is None else horizon
    predicted = predict_from(model, model.bind(params).decoder, belief, horizon, sample_key, samples)
    end = jnp.where(example.slots.sequence >= 0, example.slots.gap, 0).sum()
    return predicted._replace(mean_time=predicted.mean_time + end, origin=end)


@full_precision
def sample(
    model: Model,
    params: Params,
    example: Example,
    key: PRNGKeyArray,
    *,
    horizon: Duration | None = None,
    method: str = "auto",
    max_events: int = 256,
    draws: int = 16,
    rate: float | None = None,
) -> Path:
    """Simulate one future after a sequence's end.

    Args:
        model: `run.model`. Under `jax.jit` it is static.
        params: `run.params`, or others of their shapes.
        example: One row of `run.to_arrays` or of `run.batches`.
        key: A JAX random key.
        horizon: How far to go. By default one window. It may be traced.
        method: `bound`, `direct`, `checked`, or `auto` for the best that the decoder has.
        max_events: The size of the buffer.
        draws: z is one of so many values, chosen by the likelihood of the sequence.
        rate: The first dominating rate of the `checked` method.

    Returns:
        A path, whose first `count` entries of `waits` and `marks` are events. Look at its `status`, since the
        buffer may have filled.

    Examples:
        >>> sample = jax.jit(functools.partial(functional.sample, run.model, draws=0))
        >>> extend.Status(int(sample(run.params, example, key).status)).name
        'DONE'
    """
    belief_key, choice_key, path_key = jax.random.split(key, 3)
    belief = _belief_after(model, params, example, belief_key, draws)
    unit = model.scales.unit
    path = sampling.sample(
        model.bind(params).decoder,
        take(belief.states, jax.random.categorical(choice_key, belief.log_weights)),
        belief.elapsed,
        jnp.asarray((model.window if horizon is None else horizon) / unit),
        path_key,
        method=method,
        max_events=max_events,
        rate=None if rate is None else rate * unit,
        final=model.final_marks,
    )
    return path._replace(waits=path.waits * unit)
