"""A prepared data set: every sequence, with its user, its place in time and its split."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.clock import Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import FEATURE, USER_FEATURE, Table, renumbered
from tpp_jax.events.labels import folded
from tpp_jax.events.report import Report, with_remedy
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.splits import SPLITS, split_sequences
from tpp_jax.events.ties import run_starts
from tpp_jax.events.vocabulary import Vocabulary

KINDS = {"log": "a flat log", "sequences": "one sequence a line", "easytpp": "in EasyTPP's format"}
SEQUENCE_ARRAYS = ("offsets", "gaps", "marks", "tail", "given", "wait")
DATA_ARRAYS = ("user", "file", "origin", "stamps")


@dataclass(frozen=True, eq=False, repr=False)
class EventData:
    """The sequences of all splits, sorted by user and then by time. Arrays may be memory-mapped.

    `origin`, `stamps` and `end` are on the log's clock, and `clock.output` gives them in the file's form.
    A flat log comes as whole windows, from that of each user's first event; `entry.watched` applies the rule
    of entry.
    """

    sequences: Sequences
    user: Int[np.ndarray, " sequences"]  # positions in `user_ids`
    user_ids: tuple[str, ...]
    file: Int[np.ndarray, " sequences"]  # 0 from `path`, 1 from `validation_path`, 2 from `test_path`
    origin: Float[np.ndarray, " sequences"]  # where each window opens
    stamps: Float[np.ndarray, " events"]  # as written in the file, before ties were spread
    end: float | None  # of a flat log
    kind: Literal["log", "sequences", "easytpp"]
    window: float  # for ready-made sequences, the median length in the training file
    clock: Clock
    config: DataConfig  # with what was inferred filled in
    report: Report
    fingerprint: str = ""  # of the content, wherever it came from
    side_tables: dict[str, Table] = field(default_factory=dict)  # by the setting that names each

    def __repr__(self) -> str:
        counts = (len(self.user_ids), len(self.sequences), len(self.stamps), len(self.sequences.labels))
        return "EventData({:,} users, {:,} sequences, {:,} events, {:,} marks)".format(*counts)

    @cached_property
    def split(self) -> Int[np.ndarray, " sequences"]:
        """0 for training, 1 for validation and 2 for test."""
        return split_sequences(self)

    def indices(self, split: str) -> Int[np.ndarray, " chosen"]:
        """The sequences of `train`, `validation` or `test`."""
        if split not in SPLITS:
            raise InputError(f"There is no split {split!r}: choose from {', '.join(SPLITS)}.")
        return np.flatnonzero(self.split == SPLITS.index(split))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The marks of the training split, or the `max_marks` most frequent there."""
        return Vocabulary.of(self.sequences.labels[mark] for mark in np.sort(self._frequent).tolist())

    def vocabulary_by_frequency(self) -> Vocabulary:
        return Vocabulary.of(self.sequences.labels[mark] for mark in self._frequent.tolist())

    @cached_property
    def _frequent(self) -> Int[np.ndarray, " marks"]:
        counts = self.mark_counts(self.split == 0)
        frequent = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)][: self.config.max_marks]
        if len(frequent) > limits.MAX_MARKS:
            raise InputError(
                f"{self.report.files[0]} has {len(frequent):,} marks to train on, above the limit of "
                f"{limits.MAX_MARKS:,}: check data.mark, or set data.max_marks."
            )
        return frequent

    @cached_property
    def fitted_until(self) -> float:
        """Where the last window of the training and validation splits ends."""
        index = np.flatnonzero(self.split < 2)
        last = index[self.origin[index] > self.origin[index].max() - self.window]
        return float((self.origin[last] + self.sequences.durations(last)).max())

    def mark_counts(self, chosen: Bool[np.ndarray, " sequences"]) -> Int[np.ndarray, " labels"]:
        """How often each label occurs in the chosen sequences."""
        offsets, marks = self.sequences.offsets, self.sequences.marks
        counts = np.zeros(len(self.sequences.labels), np.int64)
        for first in range(0, len(marks), limits.CHUNK):
            last = min(first + limits.CHUNK, len(marks))
            low, high = np.searchsorted(offsets, first, side="right") - 1, np.searchsorted(offsets, last)
            kept = np.repeat(chosen[low:high], np.diff(np.clip(offsets[low : high + 1], first, last)))
            counts += np.bincount(
                self.sequences.items(first + np.flatnonzero(kept))[1], minlength=len(counts)
            )
        return counts

    def take(self, index: Int[np.ndarray, " chosen"]) -> "EventData":
        """Only the sequences at `index`. Users keep their numbers."""
        arrays: dict[str, Any] = {name: getattr(self, name)[index] for name in ("user", "file", "origin")}
        stamps = self.stamps[self.sequences.event_index(index)]
        return replace(self, sequences=self.sequences.take(index), stamps=stamps, **arrays)

    @cached_property
    def stream_starts(self) -> Bool[np.ndarray, " sequences"]:
        """Each user's first sequence, and their first in a file that overlaps the one before."""
        goes_back = np.diff(self.origin, prepend=-np.inf) <= 0
        return run_starts(self.user) | (goes_back & (self.kind == "log") & run_starts(self.file))

    @cached_property
    def _heads(self) -> Int[np.ndarray, " streams"]:
        return np.flatnonzero(self.stream_starts)

    def earliest(self, index: Int[np.ndarray, " chosen"]) -> Int[np.ndarray, " chosen"]:
        """For each sequence, the first one of its stream."""
        return self._heads[np.searchsorted(self._heads, index, side="right") - 1]

    def arrays(self) -> dict[str, np.ndarray]:
        own = {name: getattr(self, name) for name in DATA_ARRAYS}
        return own | {name: getattr(self.sequences, name) for name in SEQUENCE_ARRAYS}

    def _doubts_about_features(self) -> list[str]:
        details, calendar = self.sequences.details, self.side_tables.get("calendar_path")
        kinds = ((FEATURE, self.config.features), (USER_FEATURE, self.config.user_features))
        columns = [(name, details[kind + name]) for kind, names in kinds for name in names if details]
        columns += [(name, calendar[name]) for name in calendar.column_names[1:]] if calendar else []
        if not columns:
            return []
        from tpp_jax.events.features import doubts_about_text

        return [doubt for named in columns for doubt in doubts_about_text(*named, self.config.decimal)]

    def summary(self) -> dict[str, Any]:
        """What was read and what was dropped, as plain data. It needs no split."""
        report, clock, labels = self.report, self.clock, self.sequences.labels
        lengths = np.diff(self.sequences.offsets)
        counts = self.mark_counts(np.ones(len(lengths), bool))
        notes = report.notes + _lookalikes(labels) + [with_remedy(report.strays)] * bool(report.strays)
        if min(len(labels), self.config.max_marks or len(labels)) > limits.MAX_MARKS:
            notes.append(
                f"A model takes {limits.MAX_MARKS:,} marks at most: check data.mark, or set data.max_marks."
            )
        elif self.config.max_marks and self.config.max_marks < len(labels):
            notes.append(
                f"All but the {self.config.max_marks:,} most frequent training marks share the reserved mark."
            )
        if report.unlisted_users:
            notes.append(
                f"{report.unlisted_users:,} users are not in the users' table, so lack its features."
            )
        calendar = self.side_tables.get("calendar_path")
        notes += self._doubts_about_features()
        return {
            "users": len(self.user_ids),
            "sequences": len(lengths),
            "events": len(self.stamps),
            "marks": len(labels),
            "kind": self.kind,
            "files": list(report.files),
            "columns": dict(report.columns),
            "features": list(self.config.features),
            "user_features": list(self.config.user_features),
            "calendar_features": [] if calendar is None else calendar.column_names[1:],
            "amount": self.config.amount,
            "final_marks": list(self.config.final_marks),
            "time_format": report.time_format,
            "unit": clock.unit,
            "timezone": clock.timezone if clock.dated else None,
            "start": None if report.start is None else clock.spell_instant(report.start),
            "end": None if self.end is None else clock.spell_instant(self.end),
            "window": clock.spell_duration(self.window),
            "suggested_window": report.suggested_window and clock.spell_duration(report.suggested_window),
            "tick": self.config.tick if self.kind == "log" else None,
            "ties": report.ties,
            "sequence_lengths": {
                "min": int(lengths.min()),
                "median": float(np.median(lengths)),
                "mean": float(lengths.mean()),
                "max": int(lengths.max()),
                "empty": int((lengths == 0).sum()),
            },
            "frequent_marks": {
                labels[mark]: int(counts[mark]) for mark in np.argsort(-counts, kind="stable")[:5]
            },
            "dropped": dict(report.dropped),
            "notes": notes,
        }


def _lookalikes(labels: tuple[str, ...]) -> list[str]:
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(folded(label).rstrip("."), label)) != label:
            return [f"Marks such as {other!r} and {label!r} look alike but are spelt apart, and stay apart."]
    return []


def assemble(data: EventData) -> EventData:
    """The last steps for every kind of file: `data.min_events`, the limit on length and the fingerprint."""
    data = _without_unused_names(_without_short_sequences(data))
    lengths = np.diff(data.sequences.offsets)
    if lengths.max() > limits.MAX_EVENTS_IN_SEQUENCE:
        raise InputError(
            f"{data.report.files[0]}: a sequence of user {data.user_ids[data.user[lengths.argmax()]]!r} has "
            f"{lengths.max():,} events, above the limit of {limits.MAX_EVENTS_IN_SEQUENCE:,}. "
            + ("Use a shorter data.window." if data.kind == "log" else "Cut it into shorter ones.")
        )
    clock = {"form": data.clock.form, "epoch_unit": data.clock.epoch_unit}
    facts = [data.kind, data.end, data.window, clock, data.user_ids, data.sequences.labels]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for array in data.arrays().values():
        digest.update(np.ascontiguousarray(array).data)
    if data.sequences.details is not None:
        # As text, since two tables that are equal need not have equal buffers.
        for part in data.sequences.details.to_batches(limits.CHUNK):
            digest.update(json.dumps(part.to_pydict()).encode())
    return replace(data, fingerprint=digest.hexdigest()[:32])


def _without_short_sequences(data: EventData) -> EventData:
    lengths = np.diff(data.sequences.offsets)
    kept = lengths >= data.config.min_events
    if kept.all():
        return data
    if set(np.unique(data.file[kept])) != set(np.unique(data.file)):
        raise InputError(
            f"{', '.join(data.report.files[:3])}: a data.min_events of {data.config.min_events} leaves "
            "a file with no sequences. Lower it."
        )
    data.report.drop("sequences with fewer than data.min_events", (~kept).sum())
    data.report.drop("events in those sequences", lengths[~kept].sum())
    return data.take(np.flatnonzero(kept))


def _without_unused_names(data: EventData) -> EventData:
    user, user_ids = renumbered(data.user, data.user_ids)
    marks, labels = renumbered(data.sequences.marks, data.sequences.labels, data.sequences.details)
    data.report.drop("users left with no sequence", len(data.user_ids) - len(user_ids))
    return replace(
        data, user=user, user_ids=user_ids, sequences=replace(data.sequences, marks=marks, labels=labels)
    )
