"""What a model knows of the local week before it is trained."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.codebook import hashable
from tpp_jax.events.dataset import EventData
from tpp_jax.events.features import MISSING, Feature
from tpp_jax.events.limits import require_few_features
from tpp_jax.events.statistics import Gaps
from tpp_jax.events.zones import MINUTES_A_DAY, local_minutes, minute_of_week
from tpp_jax.models.scales import STRENGTHS, shrunk_ratios
from tpp_jax.models.season import Season

FEWEST_DAYS = 14  # in fewer, a weekday cannot be told from a trend
HALF_HOURS = 48
FINE_MINUTES = 5  # the marks may see the clock in bins as narrow as this
WORTH_FINE = 0.05  # such bins cost time, so they must gain this many nats per event

Events = Int[np.ndarray, " events"]


@dataclass(frozen=True)
class Dates:
    """What is known in advance of each local day: its place on the scale of each feature."""

    features: tuple[Feature, ...]
    first: int  # in days since 1970
    places: tuple[tuple[float, ...], ...]  # by feature, and then by day

    @property
    def end(self) -> int:
        """The first day of which nothing is known."""
        return self.first + len(self.places[0])

    def on(self, days: Int[np.ndarray, " days"]) -> Float[np.ndarray, "features days"]:
        """The places of some days. Those outside the table have missing values."""
        padded = np.pad(self.places, [(0, 0), (1, 1)], constant_values=MISSING)
        return padded[:, (days - self.first + 1).clip(0, padded.shape[1] - 1)]

    @classmethod
    def of(cls, table: pa.Table, span: tuple[float, float]) -> "Dates":
        """Scales are learned on the dates within a `span` of days."""
        require_few_features(table.num_columns - 1, "The calendar has")
        days = _days(table)
        if not (seen := (np.floor(span[0]) <= days) & (days < span[1])).any():
            raise InputError(
                "No date of the calendar lies within the training data: check data.calendar_path."
            )
        features = (
            Feature.of(name, table[name].filter(seen), days[seen], ".", fewest=1)
            for name in table.column_names[1:]
        )
        return cls(tuple(features), 0, ()).filled_from(table)

    def filled_from(self, table: pa.Table) -> "Dates":
        """The same scales on another table. A date that has no row has no values."""
        days = _days(table)
        places = np.full((len(self.features), days[-1] + 1 - days[0]), float(MISSING))
        for row, feature in zip(places, self.features, strict=True):
            if feature.name not in table.column_names:
                raise InputError(f"The calendar has no column {feature.name!r}, which the run reads: add it.")
            row[days - days[0]] = feature.places(table[feature.name], ".")
        return Dates(self.features, int(days[0]), tuple(map(tuple, places.tolist())))


def _days(table: pa.Table) -> Int[np.ndarray, " dates"]:
    return table[0].to_numpy().astype("datetime64[D]").astype(int)


@dataclass(frozen=True)
class Calendar:
    """The zone, and everyone's rate in each bin of the local week from Monday on, as a multiple of its mean.

    The bins are half hours, or days for a log of whole days.
    """

    timezone: str = "UTC"
    profile: tuple[float, ...] = (1.0,) * (7 * HALF_HOURS)
    mark_minutes: int = 30  # the marks see the clock in bins of this width
    dates: Dates | None = None
    span: tuple[float, float] | None = None  # of the training events, in days since 1970
    season: Season | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Calendar":
        dates = stored.get("dates")
        if dates is not None:
            features = tuple(Feature(**hashable(feature)) for feature in dates["features"])
            dates = Dates(features, dates["first"], tuple(map(tuple, dates["places"])))
        season = stored.get("season") and Season(**hashable(stored["season"]))
        return cls(**hashable(stored | {"dates": dates, "season": season}))

    def design(self, days: Int[np.ndarray, " days"]) -> Float[np.ndarray, "days columns"]:
        """The weekday and the features of some local days, as the columns of a regression."""
        columns = [np.eye(7)[days % 7]]
        if (dates := self.dates) is not None:
            for feature, place in zip(dates.features, dates.on(days), strict=True):
                columns.append(np.maximum(1 - np.abs(place[:, None] - np.arange(feature.size)), 0))
        return np.hstack(columns)

    def require_until(self, time: float) -> None:
        """Refuse to look at days after the last of the `dates`."""
        if self.dates is None or np.isnan(time):
            return
        # A horizon that ends at midnight does not touch the next day.
        last = int(local_minutes(np.array(time - 0.5 / MINUTES_A_DAY), self.timezone)) // MINUTES_A_DAY
        if last >= self.dates.end:
            raise InputError(
                f"The calendar's column 'date' ends at {np.datetime64(self.dates.end - 1, 'D')}, but this "
                f"needs the days up to {np.datetime64(last, 'D')}: add rows to data.calendar_path."
            )

    @property
    def bins_a_day(self) -> int:
        return len(self.profile) // 7

    @classmethod
    def of(cls, data: EventData, gaps: Gaps) -> "Calendar | None":
        """None if the log has no clock, spans only a few days, or has times coarser than a day."""
        if data.kind != "log" or not data.clock.dated:
            return None
        days = (gaps.opens + gaps.length)[gaps.ended]
        tick = data.clock.duration(data.config.tick)
        if np.ptp(data.stamps) < FEWEST_DAYS - 1 or tick > 1:
            return None
        bins = 1 if tick == 1 else HALF_HOURS
        local = local_minutes(days, data.clock.timezone)
        minute = minute_of_week(local)
        fold = local // (7 * MINUTES_A_DAY) % 2  # odd and even weeks check each other
        profile = _profile(minute * bins // MINUTES_A_DAY, fold, bins)
        width = MINUTES_A_DAY // bins
        if (
            bins > 1
            and _gain_from_fine_bins(minute % MINUTES_A_DAY, gaps.mark[gaps.ended], fold) > WORTH_FINE
        ):
            width = FINE_MINUTES
        return cls(
            data.clock.timezone,
            tuple((profile / profile.mean()).tolist()),
            width,
            span=(float(days.min()), float(days.max())),
        )


def _gain_from_fine_bins(minute: Events, mark: Events, fold: Events) -> float:
    """The nats per event that fine bins gain over half hours, when even weeks predict odd weeks' marks."""

    def times_seen(key: Events) -> Int[np.ndarray, " odd"]:
        """For each event of the odd weeks, how many of the even weeks have its key."""
        known = np.sort(key[fold == 0])
        return np.searchsorted(known, key[fold == 1], "right") - np.searchsorted(known, key[fold == 1])

    marks = int(mark.max()) + 1
    chances = np.full(np.count_nonzero(fold), 1 / marks)
    scores = []
    for width in (MINUTES_A_DAY, 30, FINE_MINUTES):  # each is smoothed towards the one before
        same_mark = times_seen(minute // width * marks + mark)
        any_mark = times_seen(minute // width)
        candidates = ((same_mark + strength * chances) / (any_mark + strength) for strength in STRENGTHS)
        chances = max(candidates, key=lambda candidate: np.log(candidate).sum())
        scores.append(np.log(chances).sum())
    return (scores[2] - scores[1]) / max(len(chances), 1)


def _profile(bin_of_week: Events, fold: Events, bins: int) -> Float[np.ndarray, " week"]:
    """Fit ever finer patterns in turn, and trust each as far as odd and even weeks agree on it."""
    counts = np.stack([np.bincount(bin_of_week[fold == half], minlength=7 * bins) for half in (0, 1)])
    week = np.arange(7 * bins)
    day, half_hour = np.divmod(week, bins)
    three_hours = half_hour // 6
    weekend_and_three_hours = day // 5 * bins + three_hours
    profile = np.ones(7 * bins)
    for group in (three_hours, day, half_hour // 2, weekend_and_three_hours, week // 6, half_hour, week):
        expected = counts.sum(1, keepdims=True) * profile / profile.sum()
        profile *= shrunk_ratios(counts, expected, group)
    return profile
