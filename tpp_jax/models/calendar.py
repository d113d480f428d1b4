"""What a model knows of the local week before it is trained."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.data.events import EventData
from tpp_jax.data.statistics import Gaps
from tpp_jax.data.zones import MINUTES_A_DAY, local_minutes, minute_of_week
from tpp_jax.models.scales import STRENGTHS, shrunk_ratios

FEWEST_DAYS = 14  # in fewer, a weekday cannot be told from a trend
HALF_HOURS = 48
FINE_MINUTES, WORTH_FINE = (
    5,
    0.05,
)  # finer bins for the marks cost time, and must gain this many nats an event

Events = Int[np.ndarray, " events"]


@dataclass(frozen=True)
class Calendar:
    """The zone, and everyone's rate in each bin of the local week from Monday on, as a multiple of its mean.

    The bins are half hours, or days for a log of whole days.
    """

    timezone: str = "UTC"
    profile: tuple[float, ...] = (1.0,) * (7 * HALF_HOURS)
    mark_minutes: int = 30  # the marks see the clock in bins of this width

    @property
    def bins_a_day(self) -> int:
        return len(self.profile) // 7

    @classmethod
    def of(cls, data: EventData, gaps: Gaps) -> "Calendar | None":
        """None if the log has no clock, spans only a few days, or has times coarser than a day."""
        if data.kind != "log" or not data.clock.dated:
            return None
        days, tick = (gaps.opens + gaps.length)[gaps.ended], data.clock.duration(data.config.tick)
        if np.ptp(data.stamps) < FEWEST_DAYS - 1 or tick > 1:
            return None
        bins = 1 if tick == 1 else HALF_HOURS
        local = local_minutes(days, data.clock.timezone)
        minute, fold = minute_of_week(local), local // (7 * MINUTES_A_DAY) % 2
        profile, width = _profile(minute * bins // MINUTES_A_DAY, fold, bins), MINUTES_A_DAY // bins
        if (
            bins > 1
            and _gain_from_fine_bins(minute % MINUTES_A_DAY, gaps.mark[gaps.ended], fold) > WORTH_FINE
        ):
            width = FINE_MINUTES
        return cls(data.clock.timezone, tuple((profile / profile.mean()).tolist()), width)


def _gain_from_fine_bins(minute: Events, mark: Events, fold: Events) -> float:
    """How much better even weeks foretell the marks of odd ones by fine bins than by half hours."""

    def seen(key: Events) -> Int[np.ndarray, " odd"]:
        known = np.sort(key[fold == 0])
        return np.searchsorted(known, key[fold == 1], "right") - np.searchsorted(known, key[fold == 1])

    marks, scores = int(mark.max()) + 1, []
    chances = np.full(np.count_nonzero(fold), 1 / marks)
    for width in (MINUTES_A_DAY, 30, FINE_MINUTES):
        own, every = seen(minute // width * marks + mark), seen(minute // width)
        chances = max(((own + s * chances) / (every + s) for s in STRENGTHS), key=lambda p: np.log(p).sum())
        scores.append(np.log(chances).sum())
    return (scores[2] - scores[1]) / max(len(chances), 1)


def _profile(number: Events, fold: Events, bins: int) -> Float[np.ndarray, " week"]:
    """Ever finer patterns in turn, each trusted as far as odd and even weeks agree on it."""
    counts = np.stack([np.bincount(number[fold == half], minlength=7 * bins) for half in (0, 1)])
    profile, week = np.ones(7 * bins), np.arange(7 * bins)
    within, day = week % bins, week // bins
    for group in (within // 6, day, within // 2, day // 5 * bins + within // 6, week // 6, within, week):
        expected = counts.sum(1, keepdims=True) * profile / profile.sum()
        profile *= shrunk_ratios(counts, expected, group)
    return profile
