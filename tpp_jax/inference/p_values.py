"""A p-value for a run of events that is exactly uniform under the model, however many there are.

Under the model, each integrated intensity between events is Exp(1), and so is minus the log of each mark's
p-value. A gambler bets on some alternatives, in which a rate is θ times as high from some step on. Her
capital M is a likelihood ratio, and so a martingale that starts at 1. If it never jumps up, its highest
value, were she to play on for ever, is above x with chance exactly 1/x. So

    p = min(1 / (highest M so far), U / (last M)), with U uniform,

is uniform whenever she stops. A step is kept from jumping up by showing her the outcomes that she lost on
first: on the way her capital reaches its mean over the outcomes at least as good as the true one.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.ties import rank_in_run

Steps = Float[np.ndarray, " steps"]

# θ for the waits and for the marks: silence, a higher rate, a burst, rare marks, and two of them at once.
ALTERNATIVES = np.array([(0.1, 1), (0.4, 1), (2.5, 1), (10, 1), (300, 1), (1, 0.5), (1, 0.2), (4, 0.4)])
AT_THE_START = 0.6  # the share of the capital that bets from the first step; the rest joins in later
CACHED_STEPS = 2048
LONGEST = 200.0  # a longer step has a p-value of zero, for all purposes


def p_values(
    value: Steps,
    is_mark: Bool[np.ndarray, " steps"],
    first: Bool[np.ndarray, " steps"],
    draws: Float[np.ndarray, " runs"],
) -> Float[np.ndarray, " runs"]:
    """For runs of Exp(1) steps laid end to end. `draws` are the U, one for each run."""
    value, theta = np.minimum(value, LONGEST), ALTERNATIVES.T[is_mark.astype(int)]
    rank, heads = rank_in_run(first), np.flatnonzero(first)
    idle = (1 - AT_THE_START) / np.sqrt(1 + rank / 4)  # the capital that is not yet staked at each step
    joining = (np.where(first, 1, np.roll(idle, 1)) - idle) / len(ALTERNATIVES)

    gains = np.log(theta) + (1 - theta) * value[:, None]
    staked = _staked(gains, np.log(joining), heads)
    capital = (staked + gains)[np.roll(first, -1)]

    parts = (slice(start, start + CACHED_STEPS) for start in range(0, len(value), CACHED_STEPS))
    peaks = np.concatenate([_peaks(value[part], theta[part], staked[part]) for part in parts])
    highest = np.maximum.reduceat(np.logaddexp(peaks, np.log(idle)), heads)
    last = np.logaddexp(np.logaddexp.reduce(capital, 1), np.log(np.minimum.reduceat(idle, heads)))
    return np.exp(np.minimum(-highest, np.log(draws) - last).clip(max=0))


def _staked(
    gains: Float[np.ndarray, "steps bets"], joining: Steps, heads: Int[np.ndarray, " runs"]
) -> Float[np.ndarray, "steps bets"]:
    """The log of what is at stake in each step: all that has joined, times what it has gained since."""
    staked, lengths = np.empty(gains.shape), np.diff(heads, append=len(gains))
    widths = 2 ** np.ceil(np.log2(lengths)).astype(int)
    for width in np.unique(widths):  # runs of about one length go side by side
        steps = np.minimum(heads[widths == width, None] + np.arange(width), len(gains) - 1)
        own = np.arange(width) < lengths[widths == width, None]
        before = np.cumsum(gains[steps], 1) - gains[steps]
        staked[steps[own]] = (before + np.logaddexp.accumulate(joining[steps, None] - before, 1))[own]
    return staked


def _peaks(
    value: Steps, theta: Float[np.ndarray, "steps bets"], staked: Float[np.ndarray, "steps bets"]
) -> Steps:
    """The log of the mean of g(x) = Σ stake · θ exp((1 − θ) x), over the x for which g(x) ≥ g(value).

    g is convex, so those x lie outside one interval, of which `value` is one end.
    """
    scale = staked.max(1)
    stakes = np.exp(staked - scale[:, None])

    # With the bets along the first axis, NumPy sums whole rows at once.
    slopes = np.ascontiguousarray(1 - theta.T)
    heights = np.ascontiguousarray((stakes * theta).T) * (slopes != 0)

    def terms(x: Steps) -> Float[np.ndarray, "bets steps"]:
        return heights * np.exp(slopes * x)

    own, rising = terms(value).sum(0), (terms(value) * slopes).sum(0) > 0
    inside, outside = value, np.where(rising, 0, LONGEST)
    for _ in range(24):
        middle = (inside + outside) / 2
        below = terms(middle).sum(0) < own
        inside, outside = np.where(below, middle, inside), np.where(below, outside, middle)
    low, high = np.minimum(value, outside), np.maximum(value, outside)
    weights = -np.expm1(-theta * low[:, None]) + np.exp(-theta * high[:, None])
    with np.errstate(divide="ignore"):  # after a long rush, a step of zero underflows
        return scale + np.log((stakes * weights).sum(1) / (-np.expm1(-low) + np.exp(-high)))
