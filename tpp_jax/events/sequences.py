"""Event sequences: one in the user's labels, and many in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.clock import Clock
from tpp_jax.events.details import BASKET, Codes, Table, has, items_of, rows_of, stacked
from tpp_jax.events.vocabulary import among


@dataclass(frozen=True, eq=False, init=False)
class EventSequence:
    """Events seen from time 0 to `end`.

    Args:
        times: In order, in the model's unit, which is days for a log of dates.
        marks: One for each time. They are kept as text, so `7` and `"7"` are one mark.
        end: Until when the sequence was watched.
        start: Events before this are conditioned on, and neither they nor that time are scored.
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
        times, end, start = np.array(times, np.float64), float(end), float(start)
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
            Clock("epoch", "s").instant(origin, "`origin`")  # only a run knows the zone, but not its spelling
        self.__dict__.update(times=times, marks=marks, end=end, start=start, origin=origin)

    def __len__(self) -> int:
        return len(self.marks)

    def in_baskets(self) -> "tuple[EventSequence, list[list[str]]]":
        """With one event at each time; and the marks that came then."""
        times, heads = np.unique(self.times, return_index=True)
        baskets = [self.marks[first:last] for first, last in pairwise([*heads, len(self)])]
        return EventSequence(
            times, [marks[0] for marks in baskets], self.end, self.start, self.origin
        ), baskets


@dataclass(frozen=True, eq=False)
class Sequences:
    """Many sequences in flat arrays, which may be memory-mapped. Times are in the user's unit.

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
        owner = np.repeat(np.arange(len(index)), self.lengths(index))
        return self.tail[index] + np.bincount(owner, self.gaps[self.event_index(index)], len(index))

    def closed(self, index: Int[np.ndarray, " chosen"]) -> Bool[np.ndarray, " chosen"]:
        """Whether each of the given sequences ends in a final mark."""
        found = (self.lengths(index) > 0) & bool(self.final_marks)
        if found.any():
            found[found] = among(self.labels, self.final_marks)[
                self.marks[self.offsets[index[found] + 1] - 1]
            ]
        return found

    def items(self, events: Int[np.ndarray, " chosen"]) -> tuple[Codes, Codes]:
        """Every mark that some events hold: the event's position among them, and the mark's label."""
        baskets = self.details.select([BASKET]) if self.details and has(self.details, BASKET) else None
        return items_of(rows_of(baskets, events), self.marks[events], self.labels)

    def take(self, index: Int[np.ndarray, " chosen"]) -> "Sequences":
        events = self.event_index(index)
        return Sequences(
            np.append(0, np.cumsum(self.lengths(index))),
            self.gaps[events],
            self.marks[events],
            self.tail[index],
            self.given[index],
            self.wait[index],
            self.labels,
            None if self.origin is None else self.origin[index],
            rows_of(self.details, events),
            self.final_marks,
        )

    def followed_by(self, other: "Sequences") -> "Sequences":
        """These sequences and then others with the same labels. They have origins only if both sets do."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("gaps", "marks", "tail", "given", "wait")
        }
        origin = None if self.origin is None or other.origin is None else np.append(self.origin, other.origin)
        offsets = np.append(self.offsets, self.offsets[-1] + other.offsets[1:])
        details, final_marks = stacked(self.details, other.details), self.final_marks or other.final_marks
        return replace(
            self, offsets=offsets, **arrays, origin=origin, details=details, final_marks=final_marks
        )

    def opened_earlier(
        self, index: Int[np.ndarray, " chosen"], lead: Float[np.ndarray, " chosen"]
    ) -> "Sequences":
        """Move the time 0 of some sequences back by `lead`, or forward as far as their first event."""
        gaps, tail, filled = np.array(self.gaps), np.array(self.tail), self.lengths(index) > 0
        heads = self.offsets[index[filled]]
        gaps[heads] = np.maximum(gaps[heads] + lead[filled], 0)
        tail[index[~filled]] = np.maximum(tail[index[~filled]] + lead[~filled], 0)
        origin = None if self.origin is None else self.origin - np.bincount(index, lead, len(self))
        return replace(self, gaps=gaps, tail=tail, origin=origin)

    def __getitem__(self, index: int | np.integer) -> EventSequence:
        events = slice(self.offsets[index], self.offsets[index + 1])
        clock = np.concatenate([[0.0], np.cumsum(self.gaps[events])])
        end = clock[-1] + self.tail[index]
        # The last given event must lie strictly before `start`.
        start = clock[self.given[index]] + self.wait[index]
        if self.given[index] and start == clock[self.given[index]]:
            start = min(np.nextafter(start, np.inf), end)
        days = np.nan if self.origin is None else self.origin[index]
        origin = None if np.isnan(days) else Clock("dates").spell_instant(days)
        return EventSequence(
            clock[1:], [self.labels[mark] for mark in self.marks[events]], end, start, origin
        )

    @classmethod
    def quiet(cls, lengths: Float[np.ndarray, " sequences"], labels: tuple[str, ...]) -> "Sequences":
        """Sequences with no events."""
        none = np.zeros(len(lengths) + 1, np.int32)
        return cls(none, np.zeros(0), none[:0], lengths, none[1:], np.zeros(len(lengths)), labels)

    @classmethod
    def from_list(cls, sequences: Sequence[EventSequence], baskets: bool = False) -> "Sequences":
        """With `baskets`, the marks at one time are one event."""
        import pyarrow as pa

        labels = tuple(dict.fromkeys(mark for sequence in sequences for mark in sequence.marks))
        codes, details = {label: code for code, label in enumerate(labels)}, None
        if baskets and sequences:
            sequences, held = zip(*(sequence.in_baskets() for sequence in sequences), strict=True)
            details = pa.table({BASKET: pa.array(chain(*held), pa.list_(pa.string()))})
        marks = [codes[mark] for sequence in sequences for mark in sequence.marks]
        clocks = [np.concatenate([[0.0], sequence.times]) for sequence in sequences]
        given = [np.searchsorted(sequence.times, sequence.start) for sequence in sequences]
        return cls(
            offsets=np.cumsum([0, *map(len, sequences)]),
            gaps=np.concatenate([np.zeros(0), *map(np.diff, clocks)]),
            marks=np.array(marks, np.int32),
            tail=np.array([s.end - clock[-1] for s, clock in zip(sequences, clocks, strict=True)]),
            given=np.array(given, np.int32),
            wait=np.array([s.start - c[n] for s, c, n in zip(sequences, clocks, given, strict=True)]),
            labels=labels,
            details=details,
        )


def ranges(starts: Int[np.ndarray, " n"], lengths: Int[np.ndarray, " n"]) -> Int[np.ndarray, " total"]:
    """`arange(start, start + length)` for each pair, concatenated."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
