"""What a model knows of the local week before it is trained."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.data.events import EventData
from tpp_jax.data.statistics import Gaps
from tpp_jax.data.zones import MINUTES_A_DAY, local_minutes, minute_of_week
from tpp_jax.models.scales import shrunk_ratios

FEWEST_DAYS = 14  # in fewer, a weekday cannot be told from a trend
HALF_HOURS = 48


@dataclass(frozen=True)
class Calendar:
    """The zone, and everyone's rate in each bin of the local week from Monday on, as a multiple of its mean.

    The bins are half hours, or days for a log of whole days.
    """

    timezone: str = "UTC"
    profile: tuple[float, ...] = (1.0,) * (7 * HALF_HOURS)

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
        profile = _profile(
            minute_of_week(local) * bins // MINUTES_A_DAY, local // (7 * MINUTES_A_DAY) % 2, bins
        )
        return cls(data.clock.timezone, tuple((profile / profile.mean()).tolist()))


def _profile(
    number: Int[np.ndarray, " events"], fold: Int[np.ndarray, " events"], bins: int
) -> Float[np.ndarray, " week"]:
    """Ever finer patterns in turn, each trusted as far as odd and even weeks agree on it."""
    counts = np.stack([np.bincount(number[fold == half], minlength=7 * bins) for half in (0, 1)])
    profile, week = np.ones(7 * bins), np.arange(7 * bins)
    within, day = week % bins, week // bins
    for group in (within // 6, day, within // 2, day // 5 * bins + within // 6, week // 6, within, week):
        expected = counts.sum(1, keepdims=True) * profile / profile.sum()
        profile *= shrunk_ratios(counts, expected, group)
    return profile
