"""Activations in forms that XLA vectorises well on a CPU."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Values = Float[Array, "*shape"]


@jax.custom_jvp
def sigmoid(x: Values) -> Values:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


@sigmoid.defjvp
def _sigmoid_jvp(primals: tuple[Values], tangents: tuple[Values]) -> tuple[Values, Values]:
    value = sigmoid(*primals)
    return value, tangents[0] * (value * (1 - value))  # a loop then stores one array for it, not two


@jax.custom_jvp
def softplus(x: Values) -> Values:
    if x.dtype == jnp.float64:
        return jax.nn.softplus(x)
    # log(1 + e) = 2 atanh(e / (2 + e)), and for e ≤ 1 seven terms of that series are exact to float32.
    small = jnp.exp(-jnp.abs(x))
    ratio = small / (2 + small)
    series = jnp.full_like(x, 2 / 13)
    for power in range(11, 0, -2):
        series = series * ratio**2 + 2 / power
    return jnp.maximum(x, 0) + ratio * series


@softplus.defjvp
def _softplus_jvp(primals: tuple[Values], tangents: tuple[Values]) -> tuple[Values, Values]:
    (x,), (dx,) = primals, tangents
    small = jnp.exp(-jnp.abs(x))
    return softplus(x), dx * (jnp.where(x > 0, 1, small) / (1 + small))


def log_softplus(x: Values) -> Values:
    low = x < -15  # where softplus(x) is exp(x) to float32, and soon underflows
    return jnp.where(low, x, jnp.log(softplus(jnp.where(low, 0, x))))


@jax.custom_jvp
def gelu(x: Values) -> Values:
    """`jax.nn.gelu`, whose gradient would store four arrays where this stores one."""
    return jax.nn.gelu(x)


@gelu.defjvp
def _gelu_jvp(primals: tuple[Values], tangents: tuple[Values]) -> tuple[Values, Values]:
    value, slope = jax.jvp(jax.nn.gelu, primals, (jnp.ones_like(*primals),))
    return value, tangents[0] * slope


@jax.custom_jvp
def cos_and_sin(angle: Values) -> tuple[Values, Values]:
    """For angles of up to a few hundred. XLA's own functions call the C library for each number."""
    if angle.dtype == jnp.float64:
        return jnp.cos(angle), jnp.sin(angle)
    half_turns = jnp.round(angle / math.pi)
    rest = angle - half_turns * math.pi
    sign = 1 - 2 * (half_turns - 2 * jnp.floor(half_turns / 2))
    # Within a quarter turn of zero, seven terms of each Taylor series are exact to float32.
    cos, sin = jnp.ones_like(rest), jnp.ones_like(rest)
    for power in range(12, 0, -2):
        cos = 1 - cos * rest**2 * (1 / (power * (power - 1)))
        sin = 1 - sin * rest**2 * (1 / (power * (power + 1)))
    return sign * cos, sign * rest * sin


@cos_and_sin.defjvp
def _cos_and_sin_jvp(primals: tuple[Values], tangents: tuple[Values]) -> tuple[tuple, tuple]:
    cos, sin = cos_and_sin(*primals)
    return (cos, sin), (-sin * tangents[0], cos * tangents[0])
