"""A decoder that is assembled from parts:

    λₖ(s) = λ(s) · c(t + s) · p(k | s, t + s)

Here t is the instant of the last event, and s the time since. A `TimeLaw` gives λ, the calendar gives c, a
`MarkLaw` gives p, and an `AmountLaw` gives the distribution of the event's amount. Each law reads a `Summary`
of the user's past, which a backbone makes with a `History`. This class only passes values between the parts.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.events.slots import Event, Instant, Slots
from tpp_jax.models.amount_laws.base import AmountLaw
from tpp_jax.models.backbones.base import Backbone, EventInputs
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.layers.clock import CalendarLayers, NoCalendar, Outlook
from tpp_jax.models.layers.dense import Vector
from tpp_jax.models.layers.embeddings import gap_bumps
from tpp_jax.models.layers.linear_scan import recur
from tpp_jax.models.mark_laws.base import MarkLaw
from tpp_jax.models.summary import Summary
from tpp_jax.models.time_laws.base import TimeLaw
from tpp_jax.process.base import AmountDistribution, Mark, Scalar, State, select, take
from tpp_jax.process.baskets import BasketDistribution
from tpp_jax.process.next_event import NextEvent, next_event
from tpp_jax.process.rates import Rate
from tpp_jax.process.step_rate import StepRate
from tpp_jax.process.weekly_next_event import MarkClock, weekly_next_event


class FactoredState(NamedTuple):
    backbone: State  # as of the last event
    marks: State  # the mark law's own, likewise
    silence: Float[Array, "..."]  # from the last event until the state was made
    clock: Instant | None  # when the state was made
    time: State = None  # the time law's own, as of the last event
    # These two save work, and no state that is carried or stored has them.
    levels: Float[Array, "... edges"] | None = None  # of the time law, in the slots of `scan`
    outlook: Outlook | None = None  # after `prepared`


class FactoredDecoder(Decoder):
    """A preset, such as `Stream`, builds these attributes in its `__init__`."""

    embedding: nnx.Embed  # of the marks
    calendar: NoCalendar
    backbone: Backbone
    time_law: TimeLaw
    mark_law: MarkLaw
    amount_law: AmountLaw | None
    # The layers through which each law reads the backbone's features.
    time_hidden: nnx.Linear
    mark_hidden: nnx.Linear
    amount_hidden: nnx.Linear | None
    mark_time: nnx.Linear  # adds the time since the last event to `mark_hidden`

    @property
    def SAMPLERS(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.time_law.SAMPLERS

    # From events to a state.

    def initial_state(self, z: Float[Array, " latent"]) -> FactoredState:
        backbone, marks, time = self.backbone.init(z), self.mark_law.init(), self.time_law.init()
        return FactoredState(backbone, marks, jnp.zeros(()), self.calendar.init(), time)

    def at_instant(self, state: FactoredState, clock: Instant) -> FactoredState:
        return state if state.clock is None else state._replace(clock=clock)

    def after_silence(self, state: FactoredState, gap: Scalar) -> FactoredState:
        return state._replace(silence=state.silence + gap, clock=self.calendar.later(state.clock, gap))

    def update(self, state: FactoredState, gap: Scalar, mark: Mark) -> FactoredState:
        return self.observe(state, Event(gap, mark))

    def observe(self, state: FactoredState, event: Event) -> FactoredState:
        # The event's own instant is exact. Without one, the state's clock moves on by the gap.
        clock, elapsed = (state.clock, event.gap) if event.clock is None else (event.clock, jnp.zeros(()))
        event = event._replace(gap=state.silence + event.gap, mark=jnp.asarray(event.mark))
        time = None
        if state.time is not None:
            opened = self.calendar.later(clock, -(state.silence if event.clock is None else event.gap))
            outlook = state.outlook or self._opening(state.backbone, opened)
            time = self.time_law.update(state.time, self._evidence(outlook, opened, event.gap))
        return FactoredState(
            backbone=self.backbone.step(
                state.backbone, self._event_inputs(state.marks, event, clock, elapsed)
            ),
            marks=self.mark_law.update(state.marks, event),
            silence=jnp.zeros_like(state.silence),
            clock=self.calendar.later(clock, elapsed),
            time=time,
        )

    def scan(
        self, carry: FactoredState, initial: FactoredState, slots: Slots
    ) -> tuple[FactoredState, FactoredState]:
        if carry.clock is not None and slots.clock is None:
            return super().scan(carry, initial, slots)  # each instant then follows from the one before
        clocks = None if carry.clock is None else slots.clock

        quiet = (~slots.event).astype(slots.gap.dtype)
        silence = recur(carry.silence, initial.silence[slots.sequence], slots.first, quiet, quiet * slots.gap)
        # The parts see each event's whole gap, which may run through several slots without an event.
        whole = slots._replace(gap=silence.before + slots.gap)
        last_marks, marks = self.mark_law.scan(carry.marks, initial.marks, whole)
        inputs = jax.vmap(jax.vmap(self._event_inputs))(marks, whole.events, clocks, slots.gap)
        last_backbone, backbone = self.backbone.scan(carry.backbone, initial.backbone, whole, inputs)

        last_clock = self.calendar.later(take(clocks, -1), slots.gap[-1])
        opened = self.calendar.later(clocks, -silence.before)
        last_time, time, levels = self._scan_time_law(carry.time, initial.time, whole, backbone, opened)
        last = FactoredState(last_backbone, last_marks, silence.after[-1], last_clock, last_time)
        return last, FactoredState(backbone, marks, silence.before, clocks, time, levels)

    def _scan_time_law(
        self, carry: State, initial: State, slots: Slots, backbone: State, opened: Instant | None
    ) -> tuple[State, State, Array | None]:
        """The time law's last state in each row; and for each slot, its state before and its levels."""
        if carry is None:
            return None, None, None

        def step(states: State, slot: tuple) -> tuple[State, State]:
            first, sequence, has_event, evidence = slot
            before = select(first, take(initial, sequence), states)
            return select(has_event, jax.vmap(self.time_law.update)(before, evidence), before), before

        outlooks = jax.vmap(jax.vmap(self._opening))(backbone, opened)
        evidence = jax.vmap(jax.vmap(self._evidence))(outlooks, opened, slots.gap)
        last, before = jax.lax.scan(step, carry, (slots.first, slots.sequence, slots.event, evidence))
        levels = jax.vmap(jax.vmap(partial(self.calendar.levels, self.time_law)))
        return last, before, levels(outlooks.summary._replace(time_state=before))

    def _event_inputs(
        self, marks: State, event: Event, clock: Instant | None, elapsed: Scalar
    ) -> EventInputs:
        """An event that comes `elapsed` after the clock's instant, as the backbone reads it."""
        mark = self.mark_law.inputs(marks, event, self.embedding)
        return EventInputs(event.gap, mark, self.calendar.embed(clock, elapsed), event.details)

    # When the next event comes.

    def _rate(self, state: FactoredState, after: Scalar | None = None) -> Rate:
        """The total intensity, with time 0 when the state was made, or a silence `after` that."""
        now = state if after is None else self.after_silence(state, after)
        return self.calendar.rate(self.time_law, self._outlook(state), now.silence, now.clock)

    def prepared(self, state: FactoredState) -> FactoredState:
        return state._replace(outlook=self._outlook(state))

    def _outlook(self, state: FactoredState) -> Outlook:
        if state.outlook is not None:
            return state.outlook
        outlook = self._opening(state.backbone, self.calendar.later(state.clock, -state.silence))
        summary = outlook.summary._replace(time_state=state.time)
        levels = self.calendar.levels(self.time_law, summary) if state.levels is None else state.levels
        return Outlook(summary, outlook.profile, levels)

    def _opening(self, backbone: State, opened: Instant | None) -> Outlook:
        """The outlook for the gap that opened at the last event, but for the time law's own state."""
        features = self.backbone.time_features(backbone, opened)
        summary = self.backbone.summary(backbone, self.time_hidden(features))
        profile = self.calendar.profile(summary.hidden, opened)
        exposures = self.calendar.exposures(profile, opened)
        factor = self.backbone.rate_factor(backbone)
        return Outlook(summary._replace(exposures=exposures, feature_factor=factor), profile)

    def _evidence(self, outlook: Outlook, opened: Instant | None, gap: Scalar) -> Any:
        return self.time_law.evidence(outlook.summary, self.calendar.observed(outlook.profile, opened, gap))

    def total_intensity(self, state: FactoredState, elapsed: Scalar) -> Scalar:
        return self._rate(state).at(elapsed)

    def integral(self, state: FactoredState, lower: Scalar, upper: Scalar) -> Scalar:
        return self._rate(state).integral(lower, upper)

    def sample_gap(self, state: FactoredState, elapsed: Scalar, key: PRNGKeyArray) -> Scalar:
        return elapsed + self._rate(state, after=elapsed).sample(jnp.zeros_like(elapsed), key)

    def bound(self, state: FactoredState, edges: Float[Array, " edges"]) -> Float[Array, " edges-1"]:
        return self._rate(state).bound(edges)

    def breakpoints(self, state: FactoredState) -> Float[Array, " breakpoints"]:
        return self._rate(state).breakpoints()

    def time_scale(self, state: FactoredState) -> Scalar:
        return self.scales.smallest + state.silence

    # Which mark it has.

    def _summary(self, state: FactoredState, layer: nnx.Linear) -> Summary:
        return self.backbone.summary(
            state.backbone, layer(self.backbone.features(state.backbone, state.clock))
        )

    def _with_wait(self, summary: Summary, state: FactoredState, elapsed: Scalar) -> Vector:
        return summary.projection + self.mark_time(gap_bumps(self.scales.log_gap(state.silence + elapsed)))

    def _mark_summary(self, state: FactoredState, elapsed: Scalar) -> Summary:
        summary = self._summary(state, self.mark_hidden)
        hidden = self.calendar.adjust(self._with_wait(summary, state, elapsed), state.clock, elapsed)
        return summary._replace(hidden=jax.nn.gelu(hidden), wait=state.silence + elapsed)

    def log_intensities(self, state: FactoredState, elapsed: Scalar) -> Float[Array, " marks"]:
        """With baskets, these are the rates of an event's first draw."""
        log_probs = self.mark_law.log_probs(self._mark_summary(state, elapsed), state.marks)
        return self._rate(state).log_at(elapsed) + log_probs

    def log_intensity(self, state: FactoredState, elapsed: Scalar, mark: Mark) -> Scalar:
        log_prob = self.mark_law.log_prob(self._mark_summary(state, elapsed), state.marks, mark)
        return self._rate(state).log_at(elapsed) + log_prob

    def draw_mark(self, state: FactoredState, elapsed: Scalar, key: PRNGKeyArray) -> Mark:
        return self.mark_law.sample(self._mark_summary(state, elapsed), state.marks, key)

    def basket(self, state: FactoredState, elapsed: Scalar) -> BasketDistribution | None:
        return self.mark_law.basket(self._mark_summary(state, elapsed), state.marks)

    def log_basket(self, state: FactoredState, elapsed: Scalar, event: Event) -> Scalar:
        return self.mark_law.log_basket(self._mark_summary(state, elapsed), state.marks, event)

    def marks_a_pass(self) -> int:
        return self.mark_law.marks_a_pass()

    # Its amount.

    def amount(self, state: FactoredState, mark: Mark) -> AmountDistribution | None:
        if self.amount_law is None or self.amount_hidden is None:
            return None
        own_mark = jnp.minimum(mark, self.amount_law.num_marks - 1)  # baskets all count as one mark
        return self.amount_law.distribution(self._summary(state, self.amount_hidden), own_mark)

    def mean_amounts(self, state: FactoredState) -> Float[Array, " #marks"]:
        """The mean amount of the next event if it has each mark. With baskets there is one mean."""
        assert self.amount_law is not None and self.amount_hidden is not None
        return self.amount_law.means(self._summary(state, self.amount_hidden))

    # Its time and its mark together.

    def next_event(self, state: FactoredState, elapsed: Scalar, horizon: Scalar) -> NextEvent:
        """By the general quadrature, unless a calendar gives the rate too many steps for that."""
        calendar = self.calendar
        if not isinstance(calendar, CalendarLayers):
            return next_event(self, state, elapsed, horizon)
        now = self.after_silence(state, elapsed)
        rate, clock, summary = self._rate(now), now.clock, self._summary(now, self.mark_hidden)
        assert isinstance(rate, StepRate) and clock is not None
        monday = calendar.week.place_of(clock).monday

        def hidden_at(wait: Scalar, minute: Int[Array, ""]) -> Vector:
            hidden = calendar.adjust_at_minute(self._with_wait(summary, now, wait), clock, monday + minute)
            return jax.nn.gelu(hidden)

        def mix_marks(chances: Array, waits: Array, minutes: Array) -> Float[Array, " marks"]:
            at_each_time = summary._replace(
                hidden=jax.vmap(hidden_at)(waits, minutes), wait=now.silence + waits
            )
            return self.mark_law.mean_probs(at_each_time, now.marks, chances)

        known = calendar.week.calendar
        marks_clock = MarkClock(known.mark_minutes, sees_dates=known.dates is not None)
        return weekly_next_event(rate, mix_marks, marks_clock, horizon, self.time_scale(now))
