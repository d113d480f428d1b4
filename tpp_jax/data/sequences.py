"""Event sequences: one in the user's labels, and many in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.errors import InputError


@dataclass(frozen=True, eq=False, init=False)
class EventSequence:
    """Events seen on [0, `end`]. Those before `start` are conditioned on and not scored.

    Marks are kept as text, so `7` and `"7"` are one mark.
    """

    times: Float[np.ndarray, " events"]
    marks: list[str]
    end: float
    start: float

    def __init__(self, times: Any, marks: Any, end: Any, start: Any = 0.0) -> None:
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
        self.__dict__.update(times=times, marks=marks, end=end, start=start)

    def __len__(self) -> int:
        return len(self.marks)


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

    def __len__(self) -> int:
        return len(self.tail)

    def lengths(self, index: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """The number of events in each of the given sequences."""
        return self.offsets[index + 1] - self.offsets[index]

    def event_index(self, index: Int[np.ndarray, " chosen"]) -> Int[np.ndarray, " their_events"]:
        """Positions in `gaps` and `marks` of the given sequences' events, in order."""
        return ranges(self.offsets[index], self.lengths(index))

    def __getitem__(self, index: int | np.integer) -> EventSequence:
        events = slice(self.offsets[index], self.offsets[index + 1])
        clock = np.concatenate([[0.0], np.cumsum(self.gaps[events])])
        end = clock[-1] + self.tail[index]
        # The last given event must lie strictly before `start`.
        start = clock[self.given[index]] + self.wait[index]
        if self.given[index] and start == clock[self.given[index]]:
            start = min(np.nextafter(start, np.inf), end)
        return EventSequence(clock[1:], [self.labels[mark] for mark in self.marks[events]], end, start)

    @classmethod
    def from_list(cls, sequences: Sequence[EventSequence]) -> "Sequences":
        codes: dict[str, int] = {}
        marks = [codes.setdefault(mark, len(codes)) for sequence in sequences for mark in sequence.marks]
        clocks = [np.concatenate([[0.0], sequence.times]) for sequence in sequences]
        given = [np.searchsorted(sequence.times, sequence.start) for sequence in sequences]
        return cls(
            offsets=np.cumsum([0, *map(len, sequences)]),
            gaps=np.concatenate([np.zeros(0), *map(np.diff, clocks)]),
            marks=np.array(marks, np.int32),
            tail=np.array([s.end - clock[-1] for s, clock in zip(sequences, clocks, strict=True)]),
            given=np.array(given, np.int32),
            wait=np.array([s.start - c[n] for s, c, n in zip(sequences, clocks, given, strict=True)]),
            labels=tuple(codes),
        )


def ranges(starts: Int[np.ndarray, " n"], lengths: Int[np.ndarray, " n"]) -> Int[np.ndarray, " total"]:
    """`arange(start, start + length)` for each pair, concatenated."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
