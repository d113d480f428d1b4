"""Event sequences: one in the user's labels, and many in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.clock import Clock
from tpp_jax.events.details import BASKET, Codes, Table, codes_among, has, rows_of, stacked
from tpp_jax.events.segments import ranges, run_starts
from tpp_jax.events.vocabulary import among


@dataclass(frozen=True, eq=False, init=False)
class EventSequence:
    """Events seen from time 0 to `end`.

    Args:
        times: In order, in the model's unit, which is days for a log of dates.
        marks: One for each time. They are kept as text, so `7` and `"7"` are one mark.
        end: Until when the sequence was watched.
        start: Events before this are conditioned on, and neither they nor that time are scored. To leave out
            only an event at time 0, as EasyTPP does, give a tiny number such as `1e-9`.
        origin: The instant of time 0, such as `"2013-10-08T00:00:00Z"`. From it a model with a calendar knows
            the time of day and the weekday.

    Examples:
        >>> len(tpp_jax.EventSequence([0.5, 1.5], ["tea", "cake"], end=2.0, origin="2024-03-04"))
        2
    """

    times: Float[np.ndarray, " events"]
    marks: list[str]
    end: float
    start: float
    origin: Any

    def __init__(self, times: Any, marks: Any, end: Any, start: Any = 0.0, origin: Any = None) -> None:
        times = np.array(times, np.float64)
        end = float(end)
        start = float(start)
        marks = [str(mark) for mark in (marks.tolist() if hasattr(marks, "tolist") else marks)]
        if times.shape != (len(marks),):
            raise InputError(f"{times.size} times but {len(marks)} marks: give one mark for each time.")
        if not 0 <= start <= end < np.inf:
            raise InputError(f"start={start} and end={end} must be finite, with 0 <= start <= end.")
        outside = times[~((times >= 0) & (times <= end))]
        if outside.size:
            raise InputError(f"Time {outside[0]} is outside the window [0, {end}]: fix it, or move `end`.")
        if (np.diff(times) < 0).any():
            raise InputError("Times decrease: sort the events by time.")
        if origin is not None:
            # Only a run can place the origin, since it knows the zone. Its spelling can be checked now.
            Clock("epoch", "s").instant(origin, "`origin`")
        self.__dict__.update(times=times, marks=marks, end=end, start=start, origin=origin)

    def __len__(self) -> int:
        return len(self.marks)


@dataclass(frozen=True, eq=False)
class Sequences:
    """Many sequences in flat arrays, which may be memory-mapped. Times are in the model's unit.

    Sequence n owns events `offsets[n]:offsets[n + 1]`.
    """

    offsets: Int[np.ndarray, " sequences+1"]
    gaps: Float[np.ndarray, " events"]  # since the previous event, or since time 0 for the first
    marks: Int[np.ndarray, " events"]  # positions in `labels`
    tail: Float[np.ndarray, " sequences"]  # from the last event, or from time 0, to the end
    given: Int[np.ndarray, " sequences"]  # leading events that are conditioned on and not scored
    wait: Float[np.ndarray, " sequences"]  # unscored time after the last given event, or after time 0
    labels: tuple[str, ...]
    origin: Float[np.ndarray, " sequences"] | None = None  # time 0 in days since 1970, or NaN if unknown
    details: Table | None = None  # a row for each event
    final_marks: tuple[str, ...] = ()  # the time after one of these is not scored

    def __len__(self) -> int:
        return len(self.tail)

    def lengths(self, index: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """The number of events in each of the given sequences."""
        return self.offsets[index + 1] - self.offsets[index]

    def event_index(self, index: Int[np.ndarray, " chosen"]) -> Int[np.ndarray, " their_events"]:
        """Positions in `gaps` and `marks` of the given sequences' events, in order."""
        return ranges(self.offsets[index], self.lengths(index))

    def durations(self, index: Int[np.ndarray, " chosen"]) -> Float[np.ndarray, " chosen"]:
        """The time from the start to the end of each of the given sequences."""
        owner = np.repeat(np.arange(len(index)), self.lengths(index))
        return self.tail[index] + np.bincount(owner, self.gaps[self.event_index(index)], len(index))

    def closed(self, index: Int[np.ndarray, " chosen"]) -> Bool[np.ndarray, " chosen"]:
        """Whether each of the given sequences ends in a final mark."""
        closed = np.zeros(len(index), bool)
        if self.final_marks:
            has_events = self.lengths(index) > 0
            last_marks = self.marks[self.offsets[index[has_events] + 1] - 1]
            closed[has_events] = among(self.labels, self.final_marks)[last_marks]
        return closed

    def items(self, events: Int[np.ndarray, " chosen"]) -> tuple[Codes, Codes]:
        """Every mark that some events hold: the event's position among them, and the mark's label."""
        if not has(self.details, BASKET):
            return np.arange(len(events)), self.marks[events]
        baskets = self.details[BASKET].take(events).combine_chunks()
        event = np.repeat(np.arange(len(events)), baskets.value_lengths())
        return event, codes_among(baskets.flatten(), self.labels)

    def take(self, index: Int[np.ndarray, " chosen"]) -> "Sequences":
        """Only the sequences at `index`, in that order."""
        events = self.event_index(index)
        return replace(
            self,
            offsets=np.append(0, np.cumsum(self.lengths(index))),
            gaps=self.gaps[events],
            marks=self.marks[events],
            tail=self.tail[index],
            given=self.given[index],
            wait=self.wait[index],
            origin=None if self.origin is None else self.origin[index],
            details=rows_of(self.details, events),
        )

    def followed_by(self, other: "Sequences") -> "Sequences":
        """These sequences and then others with the same labels. They have origins only if both sets do."""
        origin = None if self.origin is None or other.origin is None else np.append(self.origin, other.origin)
        return Sequences(
            offsets=np.append(self.offsets, self.offsets[-1] + other.offsets[1:]),
            gaps=np.append(self.gaps, other.gaps),
            marks=np.append(self.marks, other.marks),
            tail=np.append(self.tail, other.tail),
            given=np.append(self.given, other.given),
            wait=np.append(self.wait, other.wait),
            labels=self.labels,
            origin=origin,
            details=stacked(self.details, other.details),
            final_marks=self.final_marks or other.final_marks,
        )

    def opened_earlier(
        self, index: Int[np.ndarray, " chosen"], lead: Float[np.ndarray, " chosen"]
    ) -> "Sequences":
        """Move time 0 of some sequences back by `lead`. A negative one moves it up to their first event."""
        has_events = self.lengths(index) > 0
        first = self.offsets[index[has_events]]
        gaps = np.array(self.gaps)
        gaps[first] = np.maximum(gaps[first] + lead[has_events], 0)
        quiet = index[~has_events]
        tail = np.array(self.tail)
        tail[quiet] = np.maximum(tail[quiet] + lead[~has_events], 0)
        origin = None if self.origin is None else self.origin - np.bincount(index, lead, len(self))
        return replace(self, gaps=gaps, tail=tail, origin=origin)

    def __getitem__(self, index: int | np.integer) -> EventSequence:
        events = slice(self.offsets[index], self.offsets[index + 1])
        times = np.append(0.0, np.cumsum(self.gaps[events]))  # time 0, and then each event's
        end = times[-1] + self.tail[index]
        last_given = times[self.given[index]]
        start = last_given + self.wait[index]
        if self.given[index] and start == last_given:  # A given event must lie strictly before `start`.
            start = min(np.nextafter(start, np.inf), end)
        days = np.nan if self.origin is None else self.origin[index]
        origin = None if np.isnan(days) else Clock("dates").spell_instant(days)
        marks = [self.labels[mark] for mark in self.marks[events]]
        return EventSequence(times[1:], marks, end, start, origin)

    @classmethod
    def quiet(cls, lengths: Float[np.ndarray, " sequences"], labels: tuple[str, ...]) -> "Sequences":
        """Sequences that last so long and have no events."""
        return cls(
            offsets=np.zeros(len(lengths) + 1, np.int32),
            gaps=np.zeros(0),
            marks=np.zeros(0, np.int32),
            tail=lengths,
            given=np.zeros(len(lengths), np.int32),
            wait=np.zeros(len(lengths)),
            labels=labels,
        )

    @classmethod
    def from_list(cls, sequences: Sequence[EventSequence], baskets: bool = False) -> "Sequences":
        """Flatten some sequences. With `baskets`, the marks at one time are one event."""
        import pyarrow as pa

        count = len(sequences)
        owner = np.repeat(np.arange(count), [len(sequence) for sequence in sequences])
        times = np.concatenate([np.zeros(0), *(sequence.times for sequence in sequences)])
        marks = [mark for sequence in sequences for mark in sequence.marks]
        codes = {label: code for code, label in enumerate(dict.fromkeys(marks))}
        details = None
        if baskets and sequences:
            first = np.flatnonzero(run_starts(owner, times))
            offsets = np.append(first, len(marks)).astype(np.int32)
            details = pa.table({BASKET: pa.ListArray.from_arrays(offsets, pa.array(marks, pa.string()))})
            owner = owner[first]
            times = times[first]
            marks = [marks[row] for row in first]

        start = np.array([sequence.start for sequence in sequences])
        is_given = times < start[owner]
        last_time = np.zeros(count)
        np.maximum.at(last_time, owner, times)
        last_given_time = np.zeros(count)
        np.maximum.at(last_given_time, owner[is_given], times[is_given])
        return cls(
            offsets=np.searchsorted(owner, np.arange(count + 1)),
            gaps=np.where(run_starts(owner), times, np.diff(times, prepend=0.0)),
            marks=np.array([codes[mark] for mark in marks], np.int32),
            tail=np.array([sequence.end for sequence in sequences]) - last_time,
            given=np.bincount(owner[is_given], minlength=count).astype(np.int32),
            wait=start - last_given_time,
            labels=tuple(codes),
            details=details,
        )
