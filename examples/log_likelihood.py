"""A log-likelihood under jit, vmap and grad, and a training loop of one's own.

python examples/log_likelihood.py
"""

import functools

import jax
import numpy as np
import optax

from tpp_jax import EventSequence, ModelConfig, Run, functional

TRUE_RATES = {"a": 2.0, "b": 0.5}
END = 5.0


def poisson_sequence(rng: np.random.Generator) -> EventSequence:
    rates = np.array([*TRUE_RATES.values()])
    count = rng.poisson(rates.sum() * END)
    marks = rng.choice([*TRUE_RATES], count, p=rates / rates.sum())
    return EventSequence(np.sort(rng.uniform(0, END, count)), marks, end=END)


def main(sequences: int = 256, steps: int = 200) -> dict[str, float]:
    rng = np.random.default_rng(0)
    run = Run.untrained(ModelConfig(decoder="hawkes", encoder="none"), marks=[*TRUE_RATES])
    examples = run.to_arrays([poisson_sequence(rng) for _ in range(sequences)])
    keys = jax.random.split(jax.random.key(0), sequences)

    def loss(params: dict[str, jax.Array]) -> jax.Array:
        # The pure function scores one sequence, and `vmap` makes it score them all.
        score = functools.partial(functional.log_likelihood, run.model, params)
        return -jax.vmap(score)(examples, keys).mean()

    optimiser = optax.adam(0.1)

    @jax.jit
    def step(params: dict[str, jax.Array], moments: optax.OptState) -> tuple:
        value, gradient = jax.value_and_grad(loss)(params)
        updates, moments = optimiser.update(gradient, moments)
        return optax.apply_updates(params, updates), moments, value

    params, moments = run.params, optimiser.init(run.params)
    for number in range(steps):
        params, moments, value = step(params, moments)
        if number % 50 == 0:
            print(f"Step {number}: the mean log-likelihood is {-value:.3f}")

    [rates] = run.with_params(params).intensity(EventSequence([], [], END), at=[1.0])
    learned = {mark: float(rates[run.marks.index(mark)]) for mark in TRUE_RATES}
    print("Learned rates:", learned, "True rates:", TRUE_RATES)
    return learned


if __name__ == "__main__":
    main()
