"""A run whose process is known in closed form, across the boundaries of windows too.

λ(t) = μ + Σᵢ αβ exp(−β(t − tᵢ)) over the window's own events. With an encoder, μ also grows with the number
of events in each reference, the newest most. Times are in days.
"""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import tpp_jax
from tpp_jax.events.clock import Clock
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.extend import Decoder
from tpp_jax.models.scales import Scales

BASE, RECALL, FADE, ALPHA, BETA = 0.05, 0.04, 0.5, 0.5, 0.3
SHARES = np.array([0.7, 0.29, 0.01])
WINDOW, UNIT, MAX_REFERENCES = 10.0, 2.0, 3
DAY_ZERO = pd.Timestamp("2024-01-01")


class Known(Decoder):
    """Its state is μ and the excitation, as rates a day."""

    def initial_state(self, z):
        return jnp.array([BASE, 0.0])

    def recall(self, states, references):
        slots, chosen, total = references
        counts = jax.ops.segment_sum(1.0 * slots.event.ravel(), slots.sequence.ravel(), total)
        weights = RECALL * FADE ** np.arange(chosen.shape[1])[::-1] * (chosen >= 0)
        return states.at[:, 0].add((weights * counts[chosen]).sum(1))

    def update(self, state, gap, mark):
        return state.at[1].set(state[1] * jnp.exp(-BETA * UNIT * gap) + ALPHA * BETA)

    def total_intensity(self, state, elapsed):
        return UNIT * (state[0] + state[1] * jnp.exp(-BETA * UNIT * elapsed))

    def log_intensities(self, state, elapsed):
        return jnp.log(SHARES * self.total_intensity(state, elapsed))

    def integral(self, state, lower, upper):
        faded = jnp.exp(-BETA * UNIT * lower) - jnp.exp(-BETA * UNIT * upper)
        return state[0] * UNIT * (upper - lower) + state[1] * faded / BETA

    def bound(self, state, edges):
        return self.total_intensity(state, edges[:-1])


@functools.cache
def known_run(encoder="pooled", entry="window"):
    """As if trained on a log of dates that began on `DAY_ZERO`, with the marks a and b."""
    sizes = dict.fromkeys(("mark_size", "time_size", "encoder_size", "latent_size"), 2)
    config = tpp_jax.Config(
        data=tpp_jax.DataConfig(
            user="user",
            time="time",
            mark="mark",
            window="10d",
            tick=0,
            max_references=MAX_REFERENCES,
            entry=entry,
        ),
        model=tpp_jax.ModelConfig(decoder=f"{__name__}:Known", encoder=encoder, **sizes),
    )
    model = tpp_jax.Model(config.model, len(SHARES), Scales(unit=UNIT), WINDOW)
    rng, clock = np.random.default_rng(0), Clock("dates")
    params = {name: rng.normal(size=shape).astype(np.float32) for name, shape in model.shapes.items()}
    return tpp_jax.Run(config, model, params, Vocabulary.of("ab"), clock, origin=clock.instant(DAY_ZERO))


def on_numbers(run):
    return replace(run, clock=Clock("numbers"), origin=0.0)


def date(days):
    return DAY_ZERO + pd.to_timedelta(days, unit="D")


def days(dates):
    return np.asarray((dates - DAY_ZERO) / pd.Timedelta(days=1))


def log_of(users, mark="a"):
    """A frame from `{user: days of their events}`."""
    rows = [(user, date(day), mark) for user, times in users.items() for day in times]
    return pd.DataFrame(rows, columns=["user", "time", "mark"])


def background(counts, personalised=True):
    """μ, given the number of events in each earlier window."""
    recent = np.array(counts[::-1][:MAX_REFERENCES], float)
    return BASE + personalised * RECALL * recent @ FADE ** np.arange(len(recent))


def intensity(times, at, personalised=True):
    """The total intensity at some times, given only these events."""
    times, at = np.array(times, float), np.atleast_1d(at)
    window, own_window = (at // WINDOW).astype(int), (times // WINDOW).astype(int)
    counts = np.bincount(own_window, minlength=window.max())
    rates = np.array([background(counts[:n], personalised) for n in range(window.max() + 1)])
    felt = (own_window == window[:, None]) & (times < at[:, None])
    return rates[window] + ALPHA * BETA * (felt * np.exp(-BETA * np.abs(at[:, None] - times))).sum(1)


def mean_count(mu, excitation, length):
    """The mean of a Hawkes process's count, which is linear in μ."""
    settled, rate = mu / (1 - ALPHA), BETA * (1 - ALPHA)
    return settled * length - (mu + excitation - settled) * np.expm1(-rate * length) / rate


def expected_count(times, now, horizon, personalised=True):
    times = np.array([time for time in times if time < now], float)
    current = int(now // WINDOW)
    counts = list(np.bincount((times // WINDOW).astype(int), minlength=current + 1).astype(float))
    excitation = intensity(times, now, personalised)[0] - background(counts[:-1], personalised)
    total, end = 0.0, now + horizon
    while now < end:
        stop = min(len(counts) * WINDOW, end)
        added = mean_count(background(counts[:-1], personalised), excitation, stop - now)
        counts[-1] += added
        total, now, excitation, counts = total + added, stop, 0.0, [*counts, 0.0]
    return total
