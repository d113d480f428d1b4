"""The bias, error, gradient variance, time and memory of one rule on one problem."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from tpp_jax.errors import NumericalError
from tpp_jax.evaluation.integrals.problem import Problem
from tpp_jax.process.base import HasIntegral
from tpp_jax.process.integrators import ClosedForm, Gaps, GaussLegendre, Integrator

CONVERGED = 1e-7  # the reference is good enough once doubling its nodes moves it less, in nats per sequence
REFERENCE_POINTS = (48, 96, 192, 384, 768, 1536)
TIMING_SECONDS = 0.1  # each rule is timed for at least this long
FEWEST_TIMINGS = 3  # and at least this often


def converged(problem: Problem) -> tuple[Float[np.ndarray, " sequences"], float]:
    """Each sequence's integral in float64, and the largest change when the nodes were last doubled."""
    # Not every accelerator has float64.
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        exact = problem.astype(np.float64)
        arguments = exact.params, jax.jit(exact.states)(exact.params), exact.slots, jax.random.key(0)

        def values(rule: Integrator | ClosedForm) -> np.ndarray:
            found = exact.by_sequence(jax.jit(functools.partial(exact.integrals, rule))(*arguments))
            if not np.isfinite(found).all():
                raise NumericalError(
                    "The model's intensity is not finite on these sequences: train it again."
                )
            return found

        if isinstance(exact.process(exact.params), HasIntegral):
            return values(ClosedForm()), 0.0
        latest = values(GaussLegendre(REFERENCE_POINTS[0]))
        for points in REFERENCE_POINTS[1:]:
            earlier = latest
            latest = values(GaussLegendre(points))
            if (change := float(np.abs(latest - earlier).max())) < CONVERGED:
                break
        return latest, change


class Bench:
    """Measures rules in float32, as training and evaluation run them, from states that are computed once."""

    def __init__(self, problem: Problem, repeats: int, seed: int) -> None:
        self.truth, self.uncertainty = converged(problem)
        problem = problem.astype(np.float32)
        self.problem = problem
        self.keys = list(jax.random.split(jax.random.key(seed), repeats))
        self.params, self.slots = jax.device_put((problem.params, problem.slots))
        self.arguments = self.params, jax.jit(problem.states)(self.params), self.slots

        def through_states(params: Any, state_gradient: Any) -> Any:
            """Carry a gradient with respect to the states back to the parameters."""
            _, pull_back = jax.vjp(problem.states, params)
            return pull_back(state_gradient)[0]

        self.through_states = jax.jit(through_states)

    def measure(self, rule: Integrator | ClosedForm) -> dict[str, Any]:
        problem = self.problem
        count = problem.num_sequences
        integrals = functools.partial(problem.integrals, rule)
        compiled = jax.jit(integrals).lower(*self.arguments, self.keys[0]).compile()

        def error(key: Any) -> np.ndarray:
            return problem.by_sequence(compiled(*self.arguments, key)) - self.truth

        errors = np.array([error(key) for key in self.keys[:2]])
        is_random = not np.array_equal(*errors)  # a rule that ignores its key needs no more repeats
        if is_random:
            errors = np.array([*errors, *map(error, self.keys[2:])])
        memory = compiled.memory_analysis()
        return {
            "points_per_sequence": self._points(rule) / count,
            "bias": errors.mean(),
            "bias_standard_error": np.sqrt(errors.var(0, ddof=1).mean() / errors.size),
            "rms_error": np.sqrt(np.mean(errors**2)),
            "max_error": np.abs(errors).max(),
            "gradient_variance": self._gradient_variance(integrals) if is_random else 0.0,
            "microseconds_per_sequence": 1e6 * self._seconds(compiled) / count,
            "megabytes": np.nan if memory is None else memory.temp_size_in_bytes / 1e6,
        }

    def _points(self, rule: Integrator | ClosedForm) -> int:
        if isinstance(rule, ClosedForm):
            return 0
        slots = self.slots
        gaps = Gaps(slots.skip, slots.gap, slots.gap, slots.sequence, self.problem.num_sequences)
        return jax.eval_shape(lambda key: rule.nodes(gaps, key), self.keys[0]).times.size

    def _seconds(self, compiled: Callable[..., Any]) -> float:
        """The time of the quickest of several calls, which is the one least disturbed by other work."""
        timings: list[float] = []
        while len(timings) < FEWEST_TIMINGS or sum(timings) < TIMING_SECONDS:
            began = time.perf_counter()
            compiled(*self.arguments, self.keys[0]).block_until_ready()
            timings.append(time.perf_counter() - began)
        return min(timings)

    def _gradient_variance(self, integrals: Callable[..., Any]) -> float:
        """The variance of one sequence's gradient, summed over parameters, with initial states held fixed."""

        def total(params: Any, states: Any, slots: Any, key: Any) -> Any:
            return integrals(params, states, slots, key).sum()

        partial_gradients = jax.jit(jax.grad(total, argnums=(0, 1), allow_int=True))
        gradients = []
        for key in self.keys:
            direct, of_states = partial_gradients(*self.arguments, key)
            parts = jax.tree.map(np.add, direct, self.through_states(self.params, of_states))
            gradients.append(np.concatenate([np.ravel(part) for part in jax.tree.leaves(parts)]))
        # Sequences draw their points independently, so their variances add.
        return float(np.var(gradients, axis=0, dtype=np.float64, ddof=1).sum() / self.problem.num_sequences)
