"""The default decoder: a user's whole life as one stream, on a real clock.

    λₖ(s) = h(s) · c(t + s) · p(k | s, t + s)

Here t is the instant of the last event and s the time since. h is set at knots, c is the calendar, and p
mixes a softmax with counts of the user's own marks. All three read one summary of the history, as do the laws
of a basket's size and of the amount.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tpp_jax.events.codebook import Codebook
from tpp_jax.events.slots import Details, Event, Instant, Slots
from tpp_jax.events.zones import MINUTES_A_DAY
from tpp_jax.models.decoders.base import Blueprint, Decoder, References, mark_embedding
from tpp_jax.models.layers import copying
from tpp_jax.models.layers.amounts import AmountLaw, Amounts
from tpp_jax.models.layers.details import DetailNotes
from tpp_jax.models.layers.embeddings import time_embedding
from tpp_jax.models.layers.linear_recurrence import GatedLinearRecurrence, recur
from tpp_jax.models.layers.rare_marks import RareMarks, scan_holders
from tpp_jax.models.layers.recurrence import Vector
from tpp_jax.models.layers.steps import Steps
from tpp_jax.models.layers.week import Eras, TimeOfWeek, Week, advanced
from tpp_jax.process.base import Mark, Scalar, draw_index, take
from tpp_jax.process.baskets import BasketLaw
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
    """Without baskets, the counts in the states that `scan` gives have one column: the slot's own mark's."""

    memory: Float[Array, "... memory"]
    counts: Float[Array, "... fades columns"]  # as of the last event, like the next three
    mass: Float[Array, "... fades"]  # the counts summed over marks
    repeats: Float[Array, "..."]  # events, but for one that the stream began with
    age: Float[Array, "..."]
    silence: Float[Array, "..."]  # from the last event until the state was made
    clock: Instant | None  # when the state was made
    notes: Float[Array, "... notes"] | None = None  # of features and amounts
    holders: Int[Array, "... columns"] | None = None  # where marks share columns, which of them holds each


class Stream(Decoder):
    WINDOWED, READS_DETAILS = False, True
    SAMPLERS = ("direct", "bound", "checked")

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        config, size, zeros = blueprint.config, blueprint.config.hidden_size, nnx.initializers.zeros
        self.copies, self.timed = config.copy, blueprint.calendar is not None
        # Adam moves every parameter at one pace, so those of rare marks would overfit before the rest had
        # learned. Scaling down what they contribute slows them.
        shares, groups = blueprint.entry_shares, blueprint.groups
        self.support = float(np.clip(self.scales.events / len(shares) / AMPLE_EVENTS, 0.15, 1))
        self.embedding = mark_embedding(blueprint, rngs)
        self.time = time_embedding(blueprint, rngs, default="soft_one_hot")
        if blueprint.calendar is not None:
            dates = blueprint.calendar.dates
            self.week = Week(blueprint.calendar, self.scales.unit * MINUTES_A_DAY, size, rngs)
            self.event_clock = TimeOfWeek(
                MINUTES_A_DAY // blueprint.calendar.bins_a_day, dates, config.mark_size, rngs
            )
            self.mark_clock = TimeOfWeek(blueprint.calendar.mark_minutes, dates, 2 * size, rngs)
            span = blueprint.calendar.span
            self.eras = Eras(span, size) if span else None
        codebook = blueprint.codebook or Codebook()
        self.baskets, noted = codebook.baskets, codebook.features or codebook.user_features or codebook.amount
        inputs = self.time.size + 2 * FADES + 1 + config.mark_size * self.timed
        self.history = GatedLinearRecurrence(inputs + bool(self.baskets), size, config.layers, rngs)
        features = self.history.memory_size + FADES + 5
        self.bottleneck = nnx.Linear(features, config.latent_size, rngs=rngs)
        self.time_hidden = nnx.Linear(features + config.latent_size, size, rngs=rngs)
        self.steps = Steps(blueprint, size, rngs)
        self.mark_hidden = nnx.Linear(features + config.latent_size, size, rngs=rngs)
        self.mark_time = nnx.Linear(len(copying.GAP_BUMPS), size, use_bias=False, rngs=rngs)
        self.logits = nnx.Linear(size, len(shares), kernel_init=zeros, rngs=rngs)
        self.logits.bias = nnx.Param(jnp.log(shares))
        self.rare = RareMarks(groups, config.mark_size, size, self.support, rngs) if groups else None
        if self.copies:
            self.gates = nnx.Linear(size, FADES, kernel_init=zeros, rngs=rngs)
            self.gates.bias = nnx.Param(
                -3.0 * ~jnp.isin(jnp.arange(FADES), BY_AGE) - np.log(self.scales.smoothing)
            )
        if self.baskets and self.copies:
            self.tilt = nnx.Param(jnp.array(0.3))
        if self.baskets:
            self.sizes = nnx.Linear(size + FADES, len(self.baskets.levels) + 1, kernel_init=zeros, rngs=rngs)
        self.amounts = codebook.amount and Amounts(
            codebook.amount, 1 if self.baskets else len(shares), size, rngs
        )
        if self.amounts:
            self.amount_hidden = nnx.Linear(features + config.latent_size, size, rngs=rngs)
        # Notes come last, so the rest starts as it would without them, and a useless column changes little.
        self.notes = DetailNotes(codebook, config.mark_size, rngs) if noted else None
        if self.notes:
            self.notes.feed(self.history.entry, inputs, rngs)
            readers = [self.bottleneck, self.time_hidden, self.mark_hidden]
            for layer in readers + ([self.amount_hidden] if self.amounts else []):
                self.notes.feed(layer, features, rngs)

    # The history.

    def initial_state(self, z: Float[Array, " latent"]) -> StreamState:
        holders = jnp.zeros(self.rare.groups.columns, jnp.int32) if self.rare else None
        zero, counts = jnp.zeros(()), jnp.zeros((FADES, self.num_marks if holders is None else len(holders)))
        clock = Instant(jnp.zeros((), jnp.int32), zero - 1) if self.timed else None
        memory = jnp.zeros(self.history.memory_size)
        notes = jnp.zeros(sum(self.notes.sizes)) if self.notes else None
        return StreamState(memory, counts, counts[:, 0], zero, zero, zero, clock, notes, holders)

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
        marks, notes = self._marks_of(event), None
        if self.notes and state.notes is not None:
            keep, add = self.notes.step(event.details or Details(), state.mass[0] == 0)
            notes = keep * state.notes + add
        column, turn = self._column(marks)
        own = state.counts if self.baskets else self._own_counts(state, marks)[:, None]
        inputs = self._inputs(gap, marks, own, state.mass, opened, ahead, notes)
        return StreamState(
            memory=self.history.step(state.memory, inputs),
            counts=copying.add_mark(state.counts, column, decay),
            mass=state.mass * jnp.exp(-decay) + 1,
            repeats=state.repeats + _is_repeat(gap, state.mass[0] > 0),
            age=state.age + gap,
            silence=0 * gap,
            clock=self._later(opened, ahead),
            notes=notes,
            holders=None if state.holders is None else jnp.asarray(state.holders).at[column].set(turn),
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
        marks = self._marks_of(slots.events)
        counts, holders = self._scan_counts(carry, initial, slots, decay)
        notes: tuple[Any, Any] = None, None
        noted = None
        if self.notes:
            keep, add = self.notes.step(slots.details or Details(), lulls[1][..., 1] != 0)
            keep, add = jnp.where(event, keep, 1), jnp.where(event, add, 0)
            notes = run(lambda s: s.notes, keep, add)  # type: ignore[arg-type, return-value]
            noted = keep * notes[1] + add
        inputs = self._inputs(gap, marks, counts[1], mass[1], clock, slots.gap, noted)
        memory = self.history.scan(
            carry.memory, initial.memory[slots.sequence], slots.first, inputs, slots.event
        )
        clocks = self._later(take(clock, -1), slots.gap[-1]), clock
        last, during = zip(memory, counts, mass, repeats, age, silence, clocks, notes, holders, strict=True)
        return StreamState(*last), StreamState(*during)

    def _scan_counts(
        self, carry: StreamState, initial: StreamState, slots: Slots, decay: Float[Array, "length rows fades"]
    ) -> tuple[tuple[Array, Array], tuple[Array | None, Array | None]]:
        """The counts and their holders, each after the last slot and during every slot."""
        marks = self._marks_of(slots.events)
        if self.baskets:
            return copying.scan_baskets(carry.counts, initial.counts, slots, decay, marks), (None, None)
        column, turn = self._column(marks)
        slots = slots._replace(mark=column)
        every, own = copying.scan_counts(carry.counts, initial.counts, slots, decay, slots.event)
        if carry.holders is None or initial.holders is None:
            return (every, own[..., None]), (None, None)
        last, during = scan_holders(carry.holders, initial.holders, slots, turn)
        return (every, (own * (during == turn)[..., None])[..., None]), (last, during[..., None])

    def _column(self, mark: Array) -> tuple[Array, Any]:
        return self.rare.groups.column(mark) if self.rare else (mark, None)

    def _own_counts(self, state: StreamState, mark: Mark) -> Float[Array, " fades"]:
        """A column that several marks share counts for the last of them to have come."""
        column, turn = self._column(mark)
        index = 0 if state.counts.shape[1] == 1 else column
        return state.counts[:, index] * (state.holders is None or state.holders[index] == turn)

    def _marks_of(self, event: Event) -> Array:
        """The event's mark, or whether its basket holds each. A basket that is not given holds that mark."""
        if not self.baskets:
            return jnp.asarray(event.mark)
        own = jnp.expand_dims(event.mark, -1) == jnp.arange(self.num_marks)
        return own if event.details is None or event.details.basket is None else own | event.details.basket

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
        marks: Array,
        counts: Float[Array, "*batch fades _"],
        mass: Vector,
        opened: Instant | None,
        ahead: Array,
        notes: Vector | None,
    ) -> Vector:
        """What the history reads of an event that comes `ahead` after the instant `opened`."""
        if self.baskets:
            size = marks.sum(-1, keepdims=True)
            vector, own = (
                marks / size @ self.embedding.embedding[...],
                (counts * marks[..., None, :]).sum(-1) / size,
            )
        else:
            vector = self.rare.embed(self.embedding, marks) if self.rare else self.embedding(marks)
            own = counts[..., 0]
        # It sees how familiar each mark was, and so learns how much this user repeats.
        parts = [
            self.time(gap, self.support**2 * vector),
            jnp.log1p(own) * self.copies,
            jnp.log1p(mass) / 2,
        ]
        parts.append(_is_repeat(gap, mass[..., 0] > 0)[..., None] - 1.0)
        if opened is not None:
            minute_after = self.week.minute_after
            for _ in range(gap.ndim):
                minute_after = jax.vmap(minute_after)
            parts.append(self.event_clock(minute_after(opened, ahead), opened.known))
        parts += [self.notes(notes)] if self.notes and notes is not None else []
        return jnp.concatenate(parts + ([jnp.log(size) - 1] if self.baskets else []), -1)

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
        parts = [state.memory, jnp.log1p(state.mass) / 2, jnp.array(sizes, state.age.dtype)]
        return jnp.concatenate(
            parts + ([self.notes(state.notes)] if self.notes and state.notes is not None else [])
        )

    def _read(self, layer: nnx.Linear, state: StreamState) -> Vector:
        return layer(jnp.append(self._features(state), self.summary(state)))

    # The time law.

    def _rate(self, state: StreamState, elapsed: Scalar | None = None) -> StepRate | LinearRate:
        """The total intensity, from when the state was made or from some time later."""
        # Silence leaves the features as they are. Read before it, they are shared with the mark law.
        hidden = jax.nn.gelu(self._read(self.time_hidden, state))
        state = state if elapsed is None else self.after_silence(state, elapsed)
        edges, levels = np.array(self.steps.edges), self.steps(hidden, state.repeats, state.age)
        if self.notes and state.notes is not None:
            levels *= self.notes.rate_factor(state.notes)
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
        return self.invert(state, elapsed, jax.random.exponential(key))

    def invert(self, state: StreamState, lower: Scalar, integral: Scalar) -> Scalar:
        return lower + self._rate(state, lower).invert(integral)

    def bound(self, state: StreamState, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        return self._rate(state).bound(edges)

    def breakpoints(self, state: StreamState) -> Float[Array, " breakpoints"]:
        return jnp.array(self.steps.edges[1:]) - state.silence

    def time_scale(self, state: StreamState) -> Scalar:
        return self.scales.smallest + state.silence

    # The mark law.

    def _mark_hidden(self, state: StreamState, elapsed: Scalar, minute: Array | None = None) -> Vector:
        """What the marks depend on. The local minute is by default that of the time itself."""
        hidden = self._read(self.mark_hidden, state)
        hidden += self.mark_time(copying.gap_bumps(self.scales.log_gap(state.silence + elapsed)))
        if state.clock is not None:
            minute = self.week.minute_after(state.clock, elapsed) if minute is None else minute
            shift, gain = (
                self.support * self.mark_clock(minute, state.clock.known, half)
                for half in (slice(len(hidden)), slice(len(hidden), None))
            )
            if self.eras is not None:
                shift += self.eras(minute) * state.clock.known
            hidden = (hidden + shift) * (1 + gain)
        return jax.nn.gelu(hidden)

    def _mark_parts(self, hidden: Vector) -> tuple[Vector, Vector | None, Float[Array, "fades fades"]]:
        """The softmax's logits, the log weights of the bands of counts, and those bands."""
        gates = self.gates(hidden) if self.copies else None
        return self.logits(self.support * hidden), gates, jnp.asarray(BANDS.tolist())

    def _log_marks(self, state: StreamState, hidden: Vector, mark: Mark | None) -> Array:
        """log p(k) for one mark, or for all."""
        logits, gates, bands = self._mark_parts(hidden)
        if self.baskets and gates is not None:
            every = copying.log_tilted_marks(logits, gates, bands, state.counts, self.tilt[...])
            return every if mark is None else every[mark]
        if self.rare is None:
            return copying.log_marks(logits, gates, bands @ state.counts, bands @ state.mass, mark)
        if mark is None:
            return jnp.log(self._mix_marks(state, jnp.ones(()), hidden) + 1e-37)
        log_fresh = copying.log_softmax_at(logits, self.rare.groups.entry(mark))
        log_fresh += self.rare.log_share(self._read(self.mark_hidden, state), mark)
        return copying.with_copies(
            log_fresh, gates, bands @ self._own_counts(state, mark), bands @ state.mass
        )

    def _basket_law(self, state: StreamState, elapsed: Scalar) -> BasketLaw:
        assert self.baskets
        hidden, levels = self._mark_hidden(state, elapsed), np.array(self.baskets.levels)
        usual = jnp.log((state.counts.sum(1) + 1) / (state.mass + 1 / (levels @ self.baskets.shares)))
        outputs = self.sizes(jnp.append(hidden, usual - np.log(levels @ self.baskets.shares)))
        # One output tilts all the levels at once, which is quicker to learn than each on its own.
        logits = np.log(self.baskets.shares) + outputs[1:] + outputs[0] * np.log1p(levels)
        return BasketLaw(self._log_marks(state, hidden, None), levels, jax.nn.log_softmax(logits))

    def log_intensity(self, state: StreamState, elapsed: Scalar, mark: Mark | None) -> Float[Array, "..."]:
        """With baskets, these are the rates of an event's first draw."""
        log_marks = self._log_marks(state, self._mark_hidden(state, elapsed), mark)
        return jnp.log(self.total_intensity(state, elapsed)) + log_marks

    def _mix_marks(
        self, state: StreamState, weights: Float[Array, "*nodes"], hidden: Vector
    ) -> Float[Array, " marks"]:
        """Σ weight · p(k) at one time, or over several."""
        if self.baskets:
            log_marks = jnp.vectorize(lambda one: self._log_marks(state, one, None), signature="(h)->(k)")
            return jnp.dot(weights, jnp.exp(log_marks(hidden)))
        fresh, copied = copying.mix_marks(weights, *self._mark_parts(hidden), state.counts, state.mass)
        if self.rare is None or state.holders is None:
            return fresh + copied
        return self.rare.spread(self._read(self.mark_hidden, state), fresh, copied, state.holders)

    def draw_mark(self, state: StreamState, elapsed: Scalar, key: PRNGKeyArray) -> Mark:
        hidden = self._mark_hidden(state, elapsed)
        if self.rare is None or state.holders is None:
            return draw_index(self._mix_marks(state, jnp.ones(()), hidden), key)
        parts = copying.mix_marks(jnp.ones(()), *self._mark_parts(hidden), state.counts, state.mass)
        return self.rare.draw(self._read(self.mark_hidden, state), *parts, state.holders, key)

    def marks_a_pass(self) -> int:
        return self.logits.out_features

    def log_density(self, state: StreamState, event: Event) -> Scalar:
        if not self.baskets:
            return super().log_density(state, event)
        log_basket = self._basket_law(state, event.gap).log_prob(self._marks_of(event))
        return jnp.log(self.total_intensity(state, event.gap)) + log_basket

    def mark_rank(self, state: StreamState, event: Event) -> Float[Array, " 2"]:
        if not self.baskets:
            return super().mark_rank(state, event)
        return self._basket_law(state, event.gap).rank(self._marks_of(event))

    def chances_of(
        self,
        state: StreamState,
        elapsed: Scalar,
        wanted: Bool[Array, " marks"],
        barring: Bool[Array, " marks"],
    ) -> Float[Array, " 2"]:
        if not self.baskets:
            return super().chances_of(state, elapsed, wanted, barring)
        law = self._basket_law(state, elapsed)
        barred, either = law.chance_of_any(jnp.stack([barring, wanted | barring]) @ jnp.exp(law.log_chances))
        return jnp.stack([either - barred, either])

    def mark_chances(self, state: StreamState, elapsed: Scalar) -> Float[Array, " marks"]:
        law = self._basket_law(state, elapsed)
        return law.chance_of_any(jnp.exp(law.log_chances))

    def log_intensities(self, state: StreamState, elapsed: Scalar) -> Float[Array, " marks"]:
        return self.log_intensity(state, elapsed, None)

    def closed_next_event(self, state: StreamState, elapsed: Scalar, horizon: Scalar) -> NextEvent:
        now = self.after_silence(state, elapsed)
        rate = self._rate(now)
        if isinstance(rate, LinearRate):
            return next_event(self, state, elapsed, horizon)

        monday = self.week.phases(now.clock)[2]  # type: ignore[arg-type]

        def mix_marks(chances: Array, waits: Array, minutes: Array) -> Float[Array, " marks"]:
            hidden = jax.vmap(self._mark_hidden, (None, 0, 0))(now, waits, monday + minutes)
            return self._mix_marks(now, chances, hidden)

        return weekly_next_event(
            rate, mix_marks, self.week.calendar.mark_minutes, horizon, self.time_scale(now)
        )

    # The amount law.

    def _entry(self, mark: Array) -> Array:
        return self.rare.groups.entry(mark) if self.rare else mark * (not self.baskets)

    def _amount_law(self, state: StreamState, entry: Mark) -> AmountLaw:
        assert self.amounts and self.notes and state.notes is not None
        usual = self.notes.usual_amounts(state.notes)[0][0]
        return self.amounts(self._read(self.amount_hidden, state), usual, entry)

    def log_amount(self, state: StreamState, event: Event) -> Scalar | None:
        if not self.amounts or event.details is None or event.details.amount is None:
            return None
        return self._amount_law(state, self._entry(event.mark)).log_density(event.details.amount)

    def mean_amounts(self, state: StreamState) -> Float[Array, " #marks"]:
        entries = jnp.arange(1 if self.baskets else self.logits.out_features)
        means = jax.vmap(lambda entry: self._amount_law(state, entry).mean)(entries)
        return means[self._entry(jnp.arange(self.num_marks))] if self.rare else means

    def draw_details(self, state: StreamState, event: Event, key: PRNGKeyArray) -> Details | None:
        """The features of an event that has not happened are unknown."""
        if not (self.amounts or self.baskets):
            return None
        amount_key, basket_key = jax.random.split(key)
        return Details(
            amount=self._amount_law(state, self._entry(event.mark)).sample(amount_key)
            if self.amounts
            else None,
            basket=self._basket_law(state, event.gap).complete(event.mark, basket_key)
            if self.baskets
            else None,
        )


def _is_repeat(gap: Float[Array, "*batch"], had_events: Bool[Array, "*batch"]) -> Bool[Array, "*batch"]:
    """A stream that opens with an event was started by it, so that event says nothing of the user's rate."""
    return (gap > 0) | had_events
