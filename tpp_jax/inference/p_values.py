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
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.segments import rank_in_run

Steps = Float[np.ndarray, " steps"]
ByAlternative = Float[np.ndarray, "steps alternatives"]

# θ for the waits and for the marks: two silences, two higher rates, a burst, rare marks twice, and both.
ALTERNATIVES = np.array([(0.1, 1), (0.4, 1), (2.5, 1), (10, 1), (300, 1), (1, 0.5), (1, 0.2), (4, 0.4)])
CHANGE_AT_START = 0.6  # the prior weight of a change at the first step; the rest is spread over later steps
LONGEST = 200.0  # a longer step has a p-value of zero, for all purposes
BISECTIONS = 24
BLOCK_STEPS = 2048  # steps whose bisection fits in the processor's cache


def p_values(
    value: Steps,
    is_mark: Bool[np.ndarray, " steps"],
    first: Bool[np.ndarray, " steps"],
    draws: Float[np.ndarray, " runs"],
) -> Float[np.ndarray, " runs"]:
    """For runs of Exp(1) steps laid end to end. `draws` holds the U of each run."""
    value = np.minimum(value, LONGEST)
    theta = ALTERNATIVES.T[is_mark.astype(int)]
    heads = np.flatnonzero(first)
    is_last = np.roll(first, -1)

    # The prior weight of a change after each step, and that of each alternative with its change at the step.
    not_yet = (1 - CHANGE_AT_START) / np.sqrt(1 + rank_in_run(first) / 4)
    prior = (np.where(first, 1, np.roll(not_yet, 1)) - not_yet) / len(ALTERNATIVES)

    log_ratios = np.log(theta) + (1 - theta) * value[:, None]
    log_weights = _log_weights(log_ratios, np.log(prior), heads)
    blocks = (slice(start, start + BLOCK_STEPS) for start in range(0, len(value), BLOCK_STEPS))
    log_peaks = np.concatenate([_log_peaks(value[part], theta[part], log_weights[part]) for part in blocks])

    log_highest = np.maximum.reduceat(np.logaddexp(log_peaks, np.log(not_yet)), heads)
    log_changed = np.logaddexp.reduce((log_weights + log_ratios)[is_last], 1)
    log_last = np.logaddexp(log_changed, np.log(not_yet[is_last]))
    return np.exp(np.minimum(-log_highest, np.log(draws) - log_last).clip(max=0))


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
