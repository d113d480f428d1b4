"""A time law of one's own in the default model: Weibull gaps, whose scale and shape follow the history.

python examples/own_time_law.py
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx

import tpp_jax
from tpp_jax import extend

TRUE_SHAPE = 2.0


@dataclass(frozen=True)
class WeibullRate(extend.Rate):
    """The rate at some time after the last event, and its integral. Sampling needs nothing more."""

    scale: jax.Array
    shape: jax.Array

    def at(self, time: jax.Array) -> jax.Array:
        return self.shape / self.scale * (time / self.scale) ** (self.shape - 1)

    def integral(self, lower: jax.Array, upper: jax.Array) -> jax.Array:
        return (upper / self.scale) ** self.shape - (lower / self.scale) ** self.shape


class Weibull(extend.TimeLaw):
    def __init__(self, blueprint: extend.Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        # With weights of zero, training starts from a Poisson process.
        self.layer = nnx.Linear(
            blueprint.config.hidden_size, 2, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def rate(self, summary: extend.Summary) -> WeibullRate:
        log_scale, log_shape = self.layer(summary.hidden)
        return WeibullRate(self.scales.mean * jnp.exp(log_scale), jnp.exp(jnp.tanh(log_shape)))


def main(users: int = 300, epochs: int = 20) -> float:
    times = np.random.default_rng(0).weibull(TRUE_SHAPE, (users, 40)).cumsum(1)
    log = pd.DataFrame({"user": np.repeat(range(users), 40), "time": times.ravel()})
    data = tpp_jax.load_events(log, end=20, window=5)
    model = {"time_law": f"{__name__}:Weibull", "hidden_size": 8}
    run = tpp_jax.fit(data, model=model, train={"epochs": epochs, "learning_rate": 0.01})

    # A Weibull rate grows as the time to the power of the shape less one.
    history = tpp_jax.EventSequence([0.0, 1.0, 2.0], [run.marks[0]] * 3, end=2.0)
    early, late = run.intensity(history, at=[2.5, 3.0]).sum(1)
    shape = 1 + float(np.log2(late / early))
    print(f"The learned shape is {shape:.2f}, and the true one {TRUE_SHAPE}.")
    return shape


if __name__ == "__main__":
    main()
