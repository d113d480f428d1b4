"""The default decoder: a user's whole life as one stream, on a real clock.

    λₖ(s) = h(s) · c(t + s) · p(k | s, t + s)

Here t is the instant of the last event and s the time since. h is set at knots, c is the calendar, and p
mixes a softmax with counts of the user's own marks. All three read one summary of the history.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tpp_jax.data.slots import Event, Instant, Slots
from tpp_jax.data.zones import MINUTES_A_DAY
from tpp_jax.models.decoders.base import Blueprint, Decoder, References, mark_embedding
from tpp_jax.models.layers import copying
from tpp_jax.models.layers.embeddings import time_embedding
from tpp_jax.models.layers.linear_recurrence import GatedLinearRecurrence, recur
from tpp_jax.models.layers.recurrence import Vector
from tpp_jax.models.layers.steps import Steps
from tpp_jax.models.layers.week import TimeOfWeek, Week, advanced
from tpp_jax.process.base import Mark, Scalar, take
from tpp_jax.process.blocks import scan_in_chunks
from tpp_jax.process.linear_rate import LinearRate
from tpp_jax.process.next_event import NextEvent, next_event
from tpp_jax.process.step_rate import StepRate
from tpp_jax.process.weekly_next_event import weekly_next_event

# What each later event multiplies a count by. The first is a plain count, and the last marks the last event.
EVENT_FADES = np.array([1.0, 0.97, 0.85, 0.5, 0.0])
TIME_FADES = 4  # counts that fade with time, on scales spread over the training gaps
FADES = len(EVENT_FADES) + TIME_FADES
# Marks are copied from bands of age: each count less the next faster one. The model can then pass over what
# has only just happened, such as the items already in a basket. The thousandth that stays hides the rounding.
BY_AGE = np.append(0, np.arange(len(EVENT_FADES), FADES))
BANDS = np.eye(FADES)
BANDS[BY_AGE[:-1], BY_AGE[1:]] = -0.999
AMPLE_EVENTS = 100  # of each mark, on average


class StreamState(NamedTuple):
    """In the states that `scan` gives, the counts have one column: that of the slot's own mark."""

    memory: Float[Array, "... memory"]
    counts: Float[Array, "... fades marks"]  # as of the last event, like the next three
    mass: Float[Array, "... fades"]  # the counts summed over marks
    repeats: Float[Array, "..."]  # events, but for one that the stream began with
    age: Float[Array, "..."]
    silence: Float[Array, "..."]  # from the last event until the state was made
    clock: Instant | None  # when the state was made


class Stream(Decoder):
    WINDOWED = False
    SAMPLERS = ("direct", "bound", "checked")

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        config, size, zeros = blueprint.config, blueprint.config.hidden_size, nnx.initializers.zeros
        self.copies, self.timed = config.copy, blueprint.calendar is not None
        # Adam moves every parameter at one pace, so those of rare marks would overfit before the rest had
        # learned. Scaling down what they contribute slows them.
        self.support = float(np.clip(self.scales.events / self.num_marks / AMPLE_EVENTS, 0.15, 1))
        self.embedding = mark_embedding(blueprint, rngs)
        self.time = time_embedding(blueprint, rngs, default="soft_one_hot")
        if blueprint.calendar is not None:
            self.week = Week(blueprint.calendar, self.scales.unit * MINUTES_A_DAY, size, rngs)
            self.event_clock = TimeOfWeek(
                MINUTES_A_DAY // blueprint.calendar.bins_a_day, config.mark_size, rngs
            )
            self.mark_clock = TimeOfWeek(blueprint.calendar.mark_minutes, 2 * size, rngs)
        inputs = self.time.size + 2 * FADES + 1 + config.mark_size * self.timed
        self.history = GatedLinearRecurrence(inputs, size, config.layers, rngs)
        features = self.history.memory_size + FADES + 5
        self.bottleneck = nnx.Linear(features, config.latent_size, rngs=rngs)
        self.time_hidden = nnx.Linear(features + config.latent_size, size, rngs=rngs)
        self.steps = Steps(blueprint, size, rngs)
        self.mark_hidden = nnx.Linear(features + config.latent_size, size, rngs=rngs)
        self.mark_time = nnx.Linear(len(copying.GAP_BUMPS), size, use_bias=False, rngs=rngs)
        self.logits = nnx.Linear(size, self.num_marks, kernel_init=zeros, rngs=rngs)
        self.logits.bias = nnx.Param(jnp.log(blueprint.mark_shares))
        if self.copies:
            self.gates = nnx.Linear(size, FADES, kernel_init=zeros, rngs=rngs)
            self.gates.bias = nnx.Param(
                -3.0 * ~jnp.isin(jnp.arange(FADES), BY_AGE) - np.log(self.scales.smoothing)
            )

    # The history.

    def initial_state(self, z: Float[Array, " latent"]) -> StreamState:
        zero, counts = jnp.zeros(()), jnp.zeros((FADES, self.num_marks))
        clock = Instant(jnp.zeros((), jnp.int32), zero - 1) if self.timed else None
        return StreamState(jnp.zeros(self.history.memory_size), counts, counts[:, 0], zero, zero, zero, clock)

    def recall(self, states: StreamState, references: References) -> StreamState:
        """The references are the stream so far, in one row."""
        slots = references.slots._replace(first=jnp.zeros_like(references.slots.first))
        slots = slots._replace(sequence=jnp.minimum(slots.sequence, 0))
        return scan_in_chunks(lambda carry, chunk: (self.scan(carry, carry, chunk)[0], None), states, slots)[
            0
        ]

    @staticmethod
    def at_instant(state: StreamState, clock: Instant) -> StreamState:
        return state if state.clock is None else state._replace(clock=clock)

    def after_silence(self, state: StreamState, gap: Scalar) -> StreamState:
        return state._replace(silence=state.silence + gap, clock=self._later(state.clock, gap))

    def update(self, state: StreamState, gap: Scalar, mark: Mark) -> StreamState:
        return self.observe(state, Event(gap, mark))

    def observe(self, state: StreamState, event: Event) -> StreamState:
        gap, decay = state.silence + event.gap, self._decay(state.silence + event.gap)
        opened, ahead = (event.clock, 0 * gap) if self.timed and event.clock else (state.clock, event.gap)
        inputs = self._inputs(gap, event.mark, state.counts[:, event.mark], state.mass, opened, ahead)
        return StreamState(
            memory=self.history.step(state.memory, inputs),
            counts=copying.add_mark(state.counts, event.mark, decay),
            mass=state.mass * jnp.exp(-decay) + 1,
            repeats=state.repeats + _is_repeat(gap, state.mass[0] > 0),
            age=state.age + gap,
            silence=0 * gap,
            clock=self._later(opened, ahead),
        )

    def scan(self, carry: StreamState, initial: StreamState, slots: Slots) -> tuple[StreamState, StreamState]:
        if self.timed and slots.clock is None:
            return super().scan(carry, initial, slots)  # each instant then follows from the one before
        event, clock = slots.event[..., None], slots.clock if self.timed else None

        def run(field: Callable[[StreamState], Array], keep: Array, add: Array) -> tuple[Array, Array]:
            """Fields that obey a linear recurrence: their last values, and their values during each slot."""
            during, after = recur(field(carry), field(initial)[slots.sequence], slots.first, keep, add)
            return after[-1], during

        # An event ends both a silence and the time in which a user has had none.
        quiet, add = (
            jnp.repeat(~event, 2, -1).astype(slots.gap.dtype),
            jnp.stack([slots.gap, 0 * slots.gap], -1),
        )
        lulls = run(lambda s: jnp.column_stack([s.silence, s.mass[:, 0] == 0]), quiet, add * quiet)
        silence, gap = [part[..., 0] for part in lulls], lulls[1][..., 0] + slots.gap
        decay = self._decay(gap) * event
        keep = jnp.pad(jnp.exp(-decay), [(0, 0), (0, 0), (0, 2)], constant_values=1)
        add = jnp.dstack([jnp.ones_like(decay), _is_repeat(gap, lulls[1][..., 1] == 0), gap]) * event
        sums = run(lambda s: jnp.column_stack([s.mass, s.repeats, s.age]), keep, add)
        mass, repeats, age = (
            [part[..., field] for part in sums] for field in (slice(FADES), FADES, FADES + 1)
        )
        counts, own = copying.scan_counts(carry.counts, initial.counts, slots, decay, slots.event)
        inputs = self._inputs(gap, slots.mark, own, mass[1], clock, slots.gap)
        memory = self.history.scan(
            carry.memory, initial.memory[slots.sequence], slots.first, inputs, slots.event
        )
        clocks = self._later(take(clock, -1), slots.gap[-1]), clock
        last, during = zip(memory, (counts, own[..., None]), mass, repeats, age, silence, clocks, strict=True)
        return StreamState(*last), StreamState(*during)

    def _later(self, clock: Instant | None, gap: Float[Array, "*batch"]) -> Instant | None:
        return clock and advanced(clock, gap * self.week.pace)

    def _decay(self, gap: Float[Array, "*batch"]) -> Float[Array, "*batch fades"]:
        """Minus the log of what an event after this gap multiplies each count by."""
        by_event = -np.log(EVENT_FADES.clip(min=np.exp(-copying.FORGOTTEN)))
        by_time = np.geomspace(4 / self.scales.largest, 0.1 / self.scales.smallest, TIME_FADES)
        return gap[..., None] * np.append(0 * by_event, by_time) + np.append(by_event, 0 * by_time)

    def _inputs(
        self,
        gap: Array,
        mark: Int[Array, "*batch"],
        own: Vector,
        mass: Vector,
        opened: Instant | None,
        ahead: Array,
    ) -> Vector:
        """What the history reads of an event that comes `ahead` after the instant `opened`."""
        # It sees how familiar each mark was, and so learns how much this user repeats.
        parts = [
            self.time(gap, self.support**2 * self.embedding(mark)),
            jnp.log1p(own) * self.copies,
            jnp.log1p(mass) / 2,
        ]
        parts.append(_is_repeat(gap, mass[..., 0] > 0)[..., None] - 1.0)
        if opened is not None:
            minute_after = self.week.minute_after
            for _ in range(gap.ndim):
                minute_after = jax.vmap(minute_after)
            parts.append(self.event_clock(minute_after(opened, ahead), opened.known))
        return jnp.concatenate(parts, -1)

    def summary(self, state: StreamState) -> Float[Array, " latent"]:
        """The user's vector: a narrow layer that both the time law and the mark law read."""
        return jnp.tanh(self.bottleneck(self._features(state)))

    def _features(self, state: StreamState) -> Vector:
        sizes = (
            jnp.log1p(state.age / self.scales.mean) / 2,
            jnp.log1p(state.repeats) - jnp.log1p(state.age / self.scales.mean),
            1.0 * (state.mass[0] == 0),
            state.mass[0] - state.repeats > 0.5,
            state.clock is not None and ~state.clock.known,
        )
        return jnp.concatenate([state.memory, jnp.log1p(state.mass) / 2, jnp.array(sizes, state.age.dtype)])

    def _read(self, layer: nnx.Linear, state: StreamState) -> Vector:
        return layer(jnp.append(self._features(state), self.summary(state)))

    # The time law.

    def _rate(self, state: StreamState) -> StepRate | LinearRate:
        """The total intensity, from when the state was made."""
        hidden = jax.nn.gelu(self._read(self.time_hidden, state))
        edges, levels = np.array(self.steps.edges), self.steps(hidden, state.repeats, state.age)
        if state.clock is not None:
            return self.week.rate(jnp.maximum(edges - state.silence, 0), levels, hidden, state.clock)
        # Only a calendar needs steps for its closed form. Without one they are smoothed away.
        roots = jnp.sqrt(levels)
        return LinearRate(edges, roots * jnp.append(roots[0], roots[:-1]), state.silence)

    def total_intensity(self, state: StreamState, elapsed: Scalar) -> Scalar:
        return self._rate(state).at(elapsed)

    def integral(self, state: StreamState, lower: Scalar, upper: Scalar) -> Scalar:
        return self._rate(state).by_piece(lower, upper).sum()

    def sample_gap(self, state: StreamState, elapsed: Scalar, key: PRNGKeyArray) -> Scalar:
        return elapsed + self._rate(self.after_silence(state, elapsed)).invert(jax.random.exponential(key))

    def bound(self, state: StreamState, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        return self._rate(state).bound(edges)

    def breakpoints(self, state: StreamState) -> Float[Array, " breakpoints"]:
        return jnp.array(self.steps.edges[1:]) - state.silence

    def time_scale(self, state: StreamState) -> Scalar:
        return self.scales.smallest + state.silence

    # The mark law.

    def _log_marks(
        self, state: StreamState, elapsed: Scalar, minute: Array | None, mark: Mark | None
    ) -> Array:
        """log p(k | s, minute of the week) for one mark, or for all."""
        hidden = self._read(self.mark_hidden, state)
        hidden += self.mark_time(copying.gap_bumps(self.scales.log_gap(state.silence + elapsed)))
        if state.clock is not None and minute is not None:
            shift, gain = jnp.split(self.support * self.mark_clock(minute, state.clock.known), 2)
            hidden = (hidden + shift) * (1 + gain)
        hidden = jax.nn.gelu(hidden)
        counts, mass = (jnp.asarray(BANDS.tolist()) @ values for values in (state.counts, state.mass))
        gates = self.gates(hidden) if self.copies else None
        return copying.log_marks(self.logits(self.support * hidden), gates, counts, mass, mark)

    def log_intensity(self, state: StreamState, elapsed: Scalar, mark: Mark | None) -> Float[Array, "..."]:
        minute = state.clock and self.week.minute_after(state.clock, elapsed)
        return jnp.log(self.total_intensity(state, elapsed)) + self._log_marks(state, elapsed, minute, mark)

    def log_intensities(self, state: StreamState, elapsed: Scalar) -> Float[Array, " marks"]:
        return self.log_intensity(state, elapsed, None)

    def closed_next_event(self, state: StreamState, elapsed: Scalar, horizon: Scalar) -> NextEvent:
        now = self.after_silence(state, elapsed)
        rate = self._rate(now)
        if isinstance(rate, LinearRate):
            return next_event(self, state, elapsed, horizon)

        def log_marks(wait: Scalar, minute: Int[Array, ""]) -> Float[Array, " marks"]:
            return self._log_marks(now, wait, minute, None)

        return weekly_next_event(
            rate, log_marks, self.week.calendar.mark_minutes, horizon, self.time_scale(now)
        )


def _is_repeat(gap: Float[Array, "*batch"], had_events: Bool[Array, "*batch"]) -> Bool[Array, "*batch"]:
    """A stream that opens with an event was started by it, so that event says nothing of the user's rate."""
    return (gap > 0) | had_events
