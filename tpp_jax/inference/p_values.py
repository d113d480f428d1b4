"""A p-value for a run of events that is exactly uniform under the model, however many events there are.

Under the model, the integrated intensity between two events is Exp(1), and so is minus the log of each mark's
p-value. Call each of these a step. In an alternative hypothesis, the steps have the rate θ from some change
point on. The likelihood ratio M of a mixture of alternatives against the model is a martingale that starts
at 1 and tends to 0. If it never jumps up, its supremum over all time exceeds x with chance exactly 1/x. The
supremum after the last step is then (last M) / U, with U uniform, so

    p = min(1 / (highest M so far), U / (last M))

is uniform at any stopping time. To keep M from jumping up, each step is revealed gradually, by ruling out its
possible values from the one that gives the lowest M upwards. Within the step, M thus rises continuously to
its mean over the values that give an M at least as high as the true one, and then falls to the true one.

Where a run has few events, U decides most of p, so an ordinary run can get a tiny p. The highest M after any
step has no such noise, which makes it the better measure for ranking runs.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.segments import rank_in_run

Steps = Float[np.ndarray, " steps"]
Flags = Bool[np.ndarray, " steps"]
Runs = Float[np.ndarray, " runs"]
ByAlternative = Float[np.ndarray, "steps alternatives"]

# θ for the waits and for the marks: two silences, two higher rates, a burst, rare marks twice, and both.
ALTERNATIVES = np.array([(0.1, 1), (0.4, 1), (2.5, 1), (10, 1), (300, 1), (1, 0.5), (1, 0.2), (4, 0.4)])
CHANGE_AT_START = 0.6  # the prior weight of a change at the first step; the rest is spread over later steps
LONGEST = 200.0  # a longer step has a p-value of zero, for all purposes
BISECTIONS = 24
BLOCK_STEPS = 2048  # steps whose bisection fits in the processor's cache


class Mixture(NamedTuple):
    """The alternatives as each step begins, for runs of steps laid end to end."""

    theta: ByAlternative
    log_weights: ByAlternative  # each alternative's part of M
    log_unchanged: Steps  # the rest of M: the prior weight of a change after this step

    @classmethod
    def of(cls, value: Steps, is_mark: Flags, first: Flags) -> "Mixture":
        theta = ALTERNATIVES.T[is_mark.astype(int)]
        unchanged = (1 - CHANGE_AT_START) / np.sqrt(1 + rank_in_run(first) / 4)
        changes_here = (np.where(first, 1, np.roll(unchanged, 1)) - unchanged) / len(ALTERNATIVES)
        log_ratios = np.log(theta) + (1 - theta) * value[:, None]
        log_weights = _log_weights(log_ratios, np.log(changes_here), np.flatnonzero(first))
        return cls(theta, log_weights, np.log(unchanged))

    def log_after(self, log_ratios: ByAlternative) -> Steps:
        """log M after each step, given each alternative's likelihood ratio for that step."""
        log_changed = np.logaddexp.reduce(self.log_weights + log_ratios, 1)
        return np.logaddexp(log_changed, self.log_unchanged)


def p_values(value: Steps, is_mark: Flags, first: Flags, draws: Runs) -> Runs:
    """For runs of Exp(1) steps laid end to end. `draws` holds the U of each run."""
    value = np.minimum(value, LONGEST)
    mixture = Mixture.of(value, is_mark, first)
    theta, log_weights = mixture.theta, mixture.log_weights
    blocks = (slice(start, start + BLOCK_STEPS) for start in range(0, len(value), BLOCK_STEPS))
    log_peaks = np.concatenate([_log_peaks(value[part], theta[part], log_weights[part]) for part in blocks])

    log_highest = np.maximum.reduceat(np.logaddexp(log_peaks, mixture.log_unchanged), np.flatnonzero(first))
    log_last = mixture.log_after(np.log(theta) + (1 - theta) * value[:, None])[np.roll(first, -1)]
    return np.exp(np.minimum(-log_highest, np.log(draws) - log_last).clip(max=0))


def evidence(value: Steps, is_mark: Flags, first: Flags) -> Runs:
    """The highest log M after any step, of runs whose last step is a wait that is still open.

    By Ville's inequality, it exceeds x with a chance of at most exp(−x). The last M would not do, since it
    forgets a rush once the user is back to normal.
    """
    mixture = Mixture.of(value, is_mark, first)
    is_open = np.roll(first, -1)
    # An open wait has the ratio of the chances of lasting so long, which lacks the density's factor θ.
    log_ratios = np.log(mixture.theta) * ~is_open[:, None] + (1 - mixture.theta) * value[:, None]
    return np.maximum.reduceat(mixture.log_after(log_ratios), np.flatnonzero(first))


def _log_weights(
    log_ratios: ByAlternative, log_prior: Steps, heads: Int[np.ndarray, " runs"]
) -> ByAlternative:
    """Each alternative's part of M as a step begins: Σ prior · likelihood ratio, over the change points."""
    log_weights = np.empty(log_ratios.shape)
    lengths = np.diff(heads, append=len(log_ratios))
    widths = 2 ** np.ceil(np.log2(lengths)).astype(int)
    for width in np.unique(widths):  # runs of similar length are padded to one width and computed together
        steps = np.minimum(heads[widths == width, None] + np.arange(width), len(log_ratios) - 1)
        real = np.arange(width) < lengths[widths == width, None]
        before = np.cumsum(log_ratios[steps], 1) - log_ratios[steps]
        padded = before + np.logaddexp.accumulate(log_prior[steps, None] - before, 1)
        log_weights[steps[real]] = padded[real]
    return log_weights


def _log_peaks(value: Steps, theta: ByAlternative, log_weights: ByAlternative) -> Steps:
    """The log of the mean of g(x) = Σ weight · θ exp((1 − θ) x), over the x for which g(x) ≥ g(value).

    g is convex, so those x lie outside one interval. `value` is one end of it, and bisection finds the other.
    """
    log_scale = log_weights.max(1)
    weights = np.exp(log_weights - log_scale[:, None])

    # With the alternatives on the first axis, NumPy sums whole rows at once. Constant terms are left out.
    slopes = np.ascontiguousarray(1 - theta.T)
    heights = np.ascontiguousarray(np.where(theta == 1, 0, weights * theta).T)

    def terms(x: Steps) -> Float[np.ndarray, "alternatives steps"]:
        return heights * np.exp(slopes * x)

    level = terms(value).sum(0)
    is_rising = (terms(value) * slopes).sum(0) > 0
    inside, outside = value, np.where(is_rising, 0, LONGEST)
    for _ in range(BISECTIONS):
        middle = (inside + outside) / 2
        is_inside = terms(middle).sum(0) < level
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)

    low, high = np.minimum(value, outside), np.maximum(value, outside)
    chance_if_changed = -np.expm1(-theta * low[:, None]) + np.exp(-theta * high[:, None])
    chance_under_model = -np.expm1(-low) + np.exp(-high)
    with np.errstate(divide="ignore"):  # after very many short waits, a step of zero underflows
        return log_scale + np.log((weights * chance_if_changed).sum(1) / chance_under_model)
