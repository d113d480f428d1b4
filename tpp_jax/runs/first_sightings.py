"""From the times at which a snapshot's users were first seen to the users who are expected in its future."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from tpp_jax.errors import InputError
from tpp_jax.events.first_events import FirstEvents
from tpp_jax.events.log import EventLog
from tpp_jax.events.zones import MINUTES_A_DAY, local_minutes, minute_of_week
from tpp_jax.inference.arrivals import Arrivals, Past, Spans, forecast_arrivals
from tpp_jax.inference.trained import Trained
from tpp_jax.models.layers.clock import CalendarLayers
from tpp_jax.models.season import DAYS_PER_YEAR

# A shorter log cannot tell arrivals from old users.
FEWEST_GAPS = 5  # usual gaps between a user's events
FEWEST_DAYS = 42
FEWEST_TICKS = 9
# The start of a log is full of old users, and is left out: so many usual gaps, but no more than a third.
OPENING_GAPS = 1.5
MOST_YEARS = 3  # earlier arrivals say little about the next ones
MOST_BINS = 60
STEPS_A_DAY = 48  # the calendar's factor is constant within one of these,
MOST_STEPS = 100_000  # unless a span of time would need more than so many

Edges = Float[np.ndarray, " edges"]


class ExpectedArrivals(NamedTuple):
    waits: Edges  # from now; the rate is constant between neighbours
    arrivals: Arrivals

    @property
    def so_far(self) -> Edges:
        """The expected number of new users by each of the waits."""
        return np.append(0, np.cumsum(self.arrivals.expected))


def expected_arrivals(run: Trained, log: EventLog, first: FirstEvents, horizon: float) -> ExpectedArrivals:
    """An `InputError` says why the log cannot tell."""
    start = float(log.first_stamp.min())
    _require_long_enough(log, log.now - start, first.usual_gap)
    bins = _bins(log, start, first.usual_gap)
    unit = log.now - bins[0]

    steps = _steps(run, bins)
    spans = _spans(run, steps, log.now, unit)
    bin_of_step = np.searchsorted(bins, steps[:-1], "right") - 1
    exposure = np.bincount(bin_of_step, spans.exposure)
    time, log_season = (
        np.bincount(bin_of_step, spans.exposure * values) / exposure
        for values in (spans.time, spans.log_season)
    )
    # A stamp stands for its whole tick, so it is counted in the middle of that.
    counts, _ = np.histogram(np.minimum(log.first_stamp + log.tick / 2, log.now), bins)
    usual_season = np.average(log_season, weights=exposure)
    past = Past(
        Spans(time, exposure, log_season - usual_season),
        counts.astype(float),
        log_start=(start - log.now) / unit,
        usual_gap=max(first.usual_gap / unit, 1 / MOST_BINS),
    )

    steps = _steps(run, log.now + np.linspace(0, horizon, MOST_BINS + 1))
    future = _spans(run, steps, log.now, unit)
    future = future._replace(log_season=future.log_season - usual_season)
    return ExpectedArrivals(steps - log.now, forecast_arrivals(past, future))


def _require_long_enough(log: EventLog, span: float, usual_gap: float) -> None:
    needed = max(FEWEST_GAPS * usual_gap, FEWEST_DAYS * log.clock.dated, FEWEST_TICKS * log.tick)
    if span < needed or not span:
        raise InputError(
            f"The log spans {span:,.4g} {log.clock.unit}, which is too short to tell new users from old ones "
            f"who are seen for the first time. That takes at least {needed:,.4g}."
        )


def _bins(log: EventLog, start: float, usual_gap: float) -> Edges:
    """Equal bins of whole ticks, which end now."""
    span = log.now - start
    fitted = span - min(OPENING_GAPS * usual_gap, span / 3)
    if log.clock.dated:
        fitted = min(fitted, MOST_YEARS * DAYS_PER_YEAR)
    width = fitted / MOST_BINS
    if grain := max(log.tick, log.clock.dated):  # Whole days, so that all bins hold as many nights.
        width = grain * np.ceil(width / grain)
    return log.now - width * np.arange(max(int(fitted / width), 2), -1, -1)


def _steps(run: Trained, edges: Edges) -> Edges:
    """The edges, and between them those at which the calendar's factor changes."""
    if run.model.calendar is None:
        return edges
    first, last = np.ceil(edges[[0, -1]] * STEPS_A_DAY)
    stride = int((last - first) // MOST_STEPS) + 1
    while math.gcd(stride, 7 * STEPS_A_DAY) > 1:  # so that the steps visit every time of the week in turn
        stride += 1
    return np.union1d(edges, np.arange(first, last, stride) / STEPS_A_DAY).clip(edges[0], edges[-1])


def _spans(run: Trained, edges: Edges, now: float, unit: float) -> Spans:
    middles = (edges[:-1] + edges[1:]) / 2
    exposure, log_season = np.diff(edges) / unit, np.zeros(len(middles))
    if (calendar := run.model.calendar) is not None:
        minutes = local_minutes(middles, calendar.timezone)
        days, day_of_span = np.unique(minutes // MINUTES_A_DAY, return_inverse=True)
        exposure *= np.array(calendar.profile)[minute_of_week(minutes) * calendar.bins_a_day // MINUTES_A_DAY]
        if calendar.dates is not None:
            layers = run.model.bind(run.params).stream.calendar
            assert isinstance(layers, CalendarLayers)
            exposure *= np.asarray(layers.date_factors(days))[day_of_span]
        if (season := calendar.season) is not None:
            # The season's slope is left out, since arrivals have a trend of their own.
            basis = season.basis(days)
            log_season = (basis.yearly @ season.yearly + basis.drift @ season.drift)[day_of_span]
            exposure *= season.openness(days)[day_of_span]
    return Spans((middles - now) / unit, exposure, log_season)
