"""Where each user stands now, and the windows that a horizon runs through."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from tqdm import tqdm

from tpp_jax.data.batching.references import reference_table
from tpp_jax.data.events import EventData
from tpp_jax.data.sequences import Sequences
from tpp_jax.errors import InputError
from tpp_jax.inference.queries import Histories
from tpp_jax.inference.trained import Trained

MAX_LEGS = 1000
ROUNDING = 1e-9  # a leg shorter than this share of a window is no leg

Index = Int[np.ndarray, " users"]


@dataclass(frozen=True)
class Present:
    """Some users' latest sequences, in the run's own marks. The last of each user's is the current one."""

    user: Index
    sequences: Sequences
    recent: Int[np.ndarray, "users width"]  # newest last, padded in front with -1
    now: Float[np.ndarray, " users"]

    @classmethod
    def of(cls, run: Trained, data: EventData, user: Index) -> "Present":
        stop = np.searchsorted(data.user, user, side="right")
        start = np.maximum(np.searchsorted(data.user, user), stop - 1 - run.config.data.max_references)
        table = reference_table(start, stop, stop, stop)
        index, old = table[table >= 0], data.sequences
        events = old.event_index(index)
        sequences = Sequences(
            np.append(0, np.cumsum(old.lengths(index))),
            old.gaps[events],
            run.vocabulary.columns(old.labels)[old.marks[events]],
            old.tail[index],
            old.given[index],
            old.wait[index],
            run.vocabulary.labels,
        )
        table[table >= 0] = np.arange(len(index))
        now = durations(old, stop - 1) if data.end is None else np.full(len(user), data.end)
        return cls(user, sequences, table, now)

    @property
    def histories(self) -> Histories:
        return Histories(self.sequences, self.recent[:, -1], self.recent[:, :-1])


@dataclass(frozen=True)
class Outlook:
    """A horizon cut at the boundaries of the windows. The first leg continues the current window.

    When now lies on a boundary, that leg is empty.
    """

    horizon: float
    legs: Float[np.ndarray, " legs"]

    @classmethod
    def of(cls, run: Trained, data: EventData, horizon: Any) -> "Outlook":
        window = run.model.window
        length = window if horizon is None else _duration(run, data, horizon)
        if data.kind != "log":
            return cls(length, np.array([length]))
        if length > MAX_LEGS * window:
            raise InputError(f"The horizon {horizon} spans over {MAX_LEGS:,} windows: give a shorter one.")
        left = window - durations(data.sequences, np.array([len(data.sequences) - 1]))[0]
        left = left if left > ROUNDING * window else 0.0
        boundaries = np.arange(left, length * (1 - ROUNDING), window)
        return cls(length, np.diff([0.0, *boundaries, length]))

    @property
    def starts(self) -> Float[np.ndarray, " legs"]:
        return np.cumsum(self.legs) - self.legs


def _duration(run: Trained, data: EventData, horizon: Any) -> float:
    length = (data.clock if data.kind == "log" else run.clock).duration(horizon, "The horizon")
    if length == 0:
        raise InputError(f"The horizon is {horizon!r}: give a duration above 0.")
    return length


def durations(sequences: Sequences, index: Int[np.ndarray, " chosen"]) -> Float[np.ndarray, " chosen"]:
    owner = np.repeat(np.arange(len(index)), sequences.lengths(index))
    return sequences.tail[index] + np.bincount(
        owner, sequences.gaps[sequences.event_index(index)], len(index)
    )


def joined(first: Sequences, second: Sequences) -> Sequences:
    """Two sets of sequences with the same labels, one after the other."""
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(first, name), getattr(second, name)])
        for name in ("gaps", "marks", "tail", "given", "wait")
    }
    return replace(first, offsets=np.append(first.offsets, first.offsets[-1] + second.offsets[1:]), **arrays)


def quiet(lengths: Float[np.ndarray, " sequences"], labels: tuple[str, ...]) -> Sequences:
    """Sequences with no events."""
    none = np.zeros(len(lengths) + 1, np.int32)
    return Sequences(none, np.zeros(0), none[:0], lengths, none[1:], np.zeros(len(lengths)), labels)


def in_blocks(run: Trained, data: EventData, shares: Float[np.ndarray, " users"]) -> Iterator[Present]:
    """All the users, with progress. Each takes the given share of a block, which bounds the memory."""
    block = (np.cumsum(shares) - shares).astype(np.int64)
    with progress(len(shares), "user") as bar:
        for user in np.split(np.arange(len(shares)), np.flatnonzero(np.diff(block)) + 1):
            yield Present.of(run, data, user)
            bar.update(len(user))


def progress(total: int, unit: str) -> tqdm:
    """A bar that shows only on a terminal, and only once the job has taken a while."""
    return tqdm(total=total, unit=unit, disable=None, delay=1, leave=False)
