"""Converting between times as a user writes them and the model's unit, which is days for dates."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, Int, Shaped

from tpp_jax.errors import InputError
from tpp_jax.events.zones import EPOCH, local_minutes, place_in_calendar, to_utc

DAY = 86_400_000_000  # in microseconds
MONTH = 146_097 * DAY // 4800  # the mean month of the calendar's 400-year cycle, 30.44 days
MICROSECONDS = {"d": DAY, "h": DAY // 24, "min": 60_000_000, "s": 1_000_000, "ms": 1_000, "us": 1, "ns": 1e-3}
_SPELLINGS = {
    **MICROSECONDS,
    **dict.fromkeys(("mo", "month", "months"), MONTH),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
    **dict.fromkeys(("day", "days"), DAY),
    **dict.fromkeys(("hour", "hours"), MICROSECONDS["h"]),
    **dict.fromkeys(("m", "minute", "minutes"), MICROSECONDS["min"]),
    **dict.fromkeys(("sec", "second", "seconds"), MICROSECONDS["s"]),
}


def parse_duration(value: Any, name: str) -> tuple[float, float | None]:
    """The amount in `7d` or `3.5`, and the microseconds in its unit if it has one."""
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    text = f"{value // timedelta(microseconds=1)}us" if isinstance(value, timedelta) else str(value)
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([a-zA-Z]*)", text.strip())
    # A capital M is refused, since it could mean months as well as minutes.
    if not match or match[2] == "M" or match[2].lower() not in ("", *_SPELLINGS) or float(match[1]) == np.inf:
        raise InputError(
            f"{name} is {value!r}: write a positive number, or one with a unit, as in 7d, 12h or 30min."
        )
    return float(match[1]), float(_SPELLINGS[match[2].lower()]) if match[2] else None


@dataclass(frozen=True)
class Clock:
    """How a file writes its times. Its fields are plain values, so that it can be stored as JSON.

    Dates and Unix times become days since 1970, in UTC. Plain numbers stay as they are. A date without
    an offset is in `timezone`.
    """

    form: Literal["dates", "epoch", "numbers"] = "numbers"
    epoch_unit: str | None = None  # of Unix times
    timezone: str = "UTC"
    aware: bool | None = None  # whether tables' dates carry the zone; by default, if it is not UTC
    tick_zone: str | None = None  # the zone whose days and months the tick follows, if not `timezone`

    @property
    def lattice_zone(self) -> str:
        """The zone whose days and months the tick follows."""
        return self.tick_zone or self.timezone

    @property
    def dated(self) -> bool:
        """Whether the times are instants of the calendar, and not plain numbers."""
        return self.form != "numbers"

    @property
    def unit(self) -> str:
        """The name of the model's unit."""
        return "time units" if self.form == "numbers" else "days"

    @property
    def _file_units(self) -> float:
        """How many of the file's units make one of the model's."""
        return DAY / MICROSECONDS[self.epoch_unit] if self.epoch_unit else 1.0

    def duration(self, value: Any, name: str = "The duration") -> float:
        """Convert `7d`, a timedelta, or a number in the file's own unit to the model's unit."""
        amount, microseconds = parse_duration(value, name)
        if microseconds is None:
            return amount / self._file_units
        if self.form == "numbers":
            raise InputError(
                f"{name} is {value!r}, but the times are plain numbers: give a number in their unit, "
                "or set data.epoch_unit (s, ms or us) if they are Unix time."
            )
        return amount * microseconds / DAY

    def instant(self, value: Any, name: str = "The time") -> float:
        """Convert an ISO 8601 date, a datetime, or a number as the file writes it to the model's unit."""
        text = str(value).strip()
        if self.form != "dates" and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text):
            return float(text) / self._file_units
        if self.form == "numbers":
            raise InputError(
                f"{name} is {text!r}, but the times are plain numbers: give a number, "
                "or set data.epoch_unit (s, ms or us) if they are Unix time."
            )
        try:
            moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else text)
        except ValueError:
            raise InputError(
                f"{name} is {text!r}: write a date such as 2024-01-31 or 2024-01-31T09:30Z."
            ) from None
        microseconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)
        if moment.tzinfo is None:
            microseconds = int(to_utc(np.array(microseconds), self.timezone))
        return microseconds / DAY

    def waits(
        self, start: float, step: float, counts: Int[np.ndarray, " waits"]
    ) -> Float[np.ndarray, " waits"]:
        """The time that passes from an instant until some numbers of steps later, or earlier if negative.

        Steps of whole days keep the local time of day, so a week may be an hour short or long.
        """
        if not self.dated or step % 1:
            return counts * step
        instant = np.array(round(start * DAY))
        local = place_in_calendar(instant, self.lattice_zone) + counts * (int(step) * DAY)
        return np.where(counts == 0, 0, to_utc(local, self.lattice_zone) - instant) / DAY

    def wait(self, start: float, step: float, count: int = 1) -> float:
        """One of `waits`."""
        return float(self.waits(start, step, np.array([count]))[0])

    def later(self, start: float, step: float, count: int = 1) -> float:
        """The instant at the end of a `wait`. An event at that instant has exactly this stamp."""
        end = start + self.wait(start, step, count)
        return round(end * DAY) / DAY if self.dated else end

    def output(self, times: Float[np.ndarray, "*shape"] | float) -> Shaped[np.ndarray, "*shape"]:
        """Instants in the file's own form: datetime64 in UTC, Unix numbers or plain numbers."""
        values = np.asarray(times, np.float64)
        if self.form == "numbers":
            return values
        microseconds = np.rint(values * DAY)
        if self.epoch_unit:
            return np.asarray(microseconds / MICROSECONDS[self.epoch_unit])
        known = np.abs(microseconds) < 2.0**62  # NaN and infinity become NaT
        dates = np.where(known, microseconds, 0).astype(np.int64).astype("datetime64[us]")
        return np.where(known, dates, np.datetime64("NaT", "us"))

    def column(self, times: Float[np.ndarray, " rows"]) -> Any:
        """`output` as an Arrow array. Its dates carry the zone if the clock is `aware`."""
        import pyarrow

        values = pyarrow.array(self.output(times))
        aware = self.timezone != "UTC" if self.aware is None else self.aware
        if aware and self.form == "dates":
            return values.cast(pyarrow.timestamp("us", self.timezone))
        return values

    def spell_instant(self, time: float) -> float | str:
        """An instant as a setting would give it."""
        if self.form == "numbers":
            return float(time)
        return f"{(EPOCH + timedelta(microseconds=round(time * DAY))).replace(tzinfo=None).isoformat()}Z"

    def spell_local(self, time: float) -> str:
        """An instant for a reader, as their clocks show it. A midnight is just its date."""
        if self.form == "numbers":
            return f"{time:.10g}"
        local_time = np.datetime64(int(local_minutes(np.array(time), self.timezone)), "m")
        return str(local_time).replace("T", " ").removesuffix(" 00:00")

    def spell_duration(self, duration: float) -> float | str:
        """A duration as a setting would give it, in the largest unit that divides it."""
        if self.form == "numbers":
            return float(duration)
        microseconds = round(duration * DAY)
        if microseconds and microseconds % MONTH == 0:
            return f"{microseconds // MONTH}mo"
        unit = next(unit for unit, size in MICROSECONDS.items() if microseconds % size == 0)
        return f"{microseconds // MICROSECONDS[unit]}{unit}"
