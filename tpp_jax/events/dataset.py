"""A prepared data set: every sequence, with its user, its place in time and its split."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.clock import Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import FEATURE, USER_FEATURE, Table, amount_summary, renumbered
from tpp_jax.events.labels import folded
from tpp_jax.events.log import EventLog
from tpp_jax.events.report import Report, with_remedy
from tpp_jax.events.segments import run_starts
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.splits import SPLITS, TEST, TRAIN, VALIDATION, HoldOut
from tpp_jax.events.vocabulary import Vocabulary, among

KINDS = {"log": "a flat log", "sequences": "one sequence a line", "easytpp": "in EasyTPP's format"}


@dataclass(frozen=True, eq=False, repr=False)
class EventData:
    """The sequences of all splits, sorted by user, file and time. Arrays may be memory-mapped.

    The sequences are the windows of a flat log, or come ready-made from a file. `origin`, `stamps` and `end`
    are in the model's unit, and `clock.output` gives them in the file's form.

    A *stream* is a run of one user's sequences that follow each other in time. A user has just one, unless
    they are in several files that overlap.
    """

    sequences: Sequences
    user: Int[np.ndarray, " sequences"]  # positions in `user_ids`
    user_ids: tuple[str, ...]
    file: Int[np.ndarray, " sequences"]  # 0 from `path`, 1 from `validation_path`, 2 from `test_path`
    origin: Float[np.ndarray, " sequences"]  # where each window opens
    stamps: Float[np.ndarray, " events"]  # as written in the file, before ties were spread
    end: float | None  # where a flat log ends
    kind: Literal["log", "sequences", "easytpp"]
    window: float  # the length of a window; for ready-made sequences, the median length in the training file
    clock: Clock
    config: DataConfig  # with what was inferred filled in
    report: Report
    fingerprint: str = ""  # a hash of the content, wherever it came from
    side_tables: dict[str, Table] = field(default_factory=dict)  # by the setting that names each
    log: EventLog | None = None  # the uncut events of a flat log, with all its files joined

    def __repr__(self) -> str:
        return (
            f"EventData({len(self.user_ids):,} users, {len(self.sequences):,} sequences, "
            f"{len(self.stamps):,} events, {len(self.sequences.labels):,} marks)"
        )

    @cached_property
    def split(self) -> Int[np.ndarray, " sequences"]:
        """The split of each sequence, as a position in `SPLITS`. A split without a file is held out."""
        split = np.array(self.file, np.int8)
        is_scored = np.diff(self.sequences.offsets) > self.sequences.given
        wanted = {TEST: self.config.test_share, VALIDATION: self.config.validation_share}
        if shares := {number: share for number, share in wanted.items() if share and number not in split}:
            pool = np.flatnonzero(split == TRAIN)
            split[pool] = self._hold_out(pool, is_scored[pool], shares)
        has_test = self.config.test_share or TEST in split
        for number, name in enumerate(SPLITS if has_test else SPLITS[:TEST]):
            if not is_scored[split == number].any():
                message = (
                    f"{self.report.files[0]}: the {name} split has no events to score. Give more data, or "
                    "change data.split, data.validation_share or data.test_share."
                )
                if self.kind == "log" and self.sequences.given.any():
                    message += " A user's first event is scored only if data.entry is start or window."
                raise InputError(message)
        return split

    def _hold_out(
        self, pool: Int[np.ndarray, " pool"], is_scored: Bool[np.ndarray, " pool"], shares: dict[int, float]
    ) -> Int[np.ndarray, " pool"]:
        """The splits of the training file's sequences, by the rule that suits the settings and the file."""
        rules = HoldOut(shares, self.config, self.report.files[0])
        has_users = self.kind != "log" or self.config.user is not None
        if self.config.split == "users" and has_users:
            return rules.by_user(self.user[pool], is_scored, self.user_ids)
        if self.kind != "log":
            return rules.by_last_sequences(self.user[pool])
        origin = self.origin[pool]
        number = np.rint((origin - origin.min()) / self.window).astype(np.int64)
        # The longest of the last windows, since one that opens at its user's first event is shorter.
        last_length = self.sequences.durations(pool[origin > origin.max() - self.window / 2]).max()
        return rules.by_window(number, last_is_whole=last_length > self.window * (1 - 1e-9))

    def indices(self, split: str) -> Int[np.ndarray, " chosen"]:
        """The sequences of `train`, `validation` or `test`."""
        if split not in SPLITS:
            raise InputError(f"There is no split {split!r}: choose from {', '.join(SPLITS)}.")
        return np.flatnonzero(self.split == SPLITS.index(split))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The marks of the training split, or the `max_marks` most frequent there."""
        return self._vocabulary_of(np.sort(self._frequent))

    def vocabulary_by_frequency(self) -> Vocabulary:
        """The same marks as in `vocabulary`, the most frequent first."""
        return self._vocabulary_of(self._frequent)

    def _vocabulary_of(self, marks: Int[np.ndarray, " marks"]) -> Vocabulary:
        labels = np.array(self.sequences.labels, object)
        # Under that limit, a mark of the held-out splits alone would have had no place either.
        cut = np.delete(labels, marks) if len(marks) == self.config.max_marks else ()
        return Vocabulary.of(labels[marks], cut)

    @cached_property
    def _frequent(self) -> Int[np.ndarray, " marks"]:
        counts = self.mark_counts(self.split == TRAIN)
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
        index = np.flatnonzero(self.split != TEST)
        last = index[self.origin[index] > self.origin[index].max() - self.window]
        return float((self.origin[last] + self.sequences.durations(last)).max())

    def mark_counts(self, chosen: Bool[np.ndarray, " sequences"]) -> Int[np.ndarray, " labels"]:
        """How often each label occurs in the chosen sequences."""
        is_chosen = np.repeat(chosen, np.diff(self.sequences.offsets))  # for each event
        counts = np.zeros(len(self.sequences.labels), np.int64)
        for start in range(0, len(is_chosen), limits.CHUNK):
            _, marks = self.sequences.items(start + np.flatnonzero(is_chosen[start : start + limits.CHUNK]))
            counts += np.bincount(marks, minlength=len(counts))
        return counts

    def take(self, index: Int[np.ndarray, " chosen"]) -> "EventData":
        """Only the sequences at `index`, and the whole log of their users. Users keep their numbers."""
        data = self._sequences_at(index)
        if self.log is None:
            return data
        names = {self.user_ids[user] for user in np.unique(data.user)}
        return replace(data, log=self.log.select(np.flatnonzero(among(self.log.user_ids, names))))

    def _sequences_at(self, index: Int[np.ndarray, " chosen"]) -> "EventData":
        return replace(
            self,
            sequences=self.sequences.take(index),
            user=self.user[index],
            file=self.file[index],
            origin=self.origin[index],
            stamps=self.stamps[self.sequences.event_index(index)],
        )

    @staticmethod
    def merged(parts: "list[EventData]") -> "EventData":
        """The sequences of parts of one data set, sorted by user and file, and then in the parts' order."""
        parts = [part for part in parts if len(part.user)]
        if len(parts) == 1:
            return parts[0]
        joined = replace(
            parts[-1],
            sequences=reduce(Sequences.followed_by, (part.sequences for part in parts)),
            user=np.concatenate([part.user for part in parts]),
            file=np.concatenate([part.file for part in parts]),
            origin=np.concatenate([part.origin for part in parts]),
            stamps=np.concatenate([part.stamps for part in parts]),
        )
        return joined._sequences_at(np.lexsort((joined.file, joined.user)))

    @cached_property
    def stream_starts(self) -> Bool[np.ndarray, " sequences"]:
        """Each user's first sequence, and their first in a file that overlaps the one before."""
        if self.kind != "log":
            return run_starts(self.user)
        goes_back_in_time = np.diff(self.origin, prepend=-np.inf) <= 0
        return run_starts(self.user) | (run_starts(self.file) & goes_back_in_time)

    @cached_property
    def _first_of_streams(self) -> Int[np.ndarray, " streams"]:
        return np.flatnonzero(self.stream_starts)

    def earliest(self, index: Int[np.ndarray, " chosen"]) -> Int[np.ndarray, " chosen"]:
        """For each sequence, the first one of its stream."""
        return self._first_of_streams[np.searchsorted(self._first_of_streams, index, side="right") - 1]

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays that the fingerprint covers, in its order."""
        own = {name: getattr(self, name) for name in ("user", "file", "origin", "stamps")}
        of_sequences = ("offsets", "gaps", "marks", "tail", "given", "wait")
        return own | {name: getattr(self.sequences, name) for name in of_sequences}

    def summary(self) -> dict[str, Any]:
        """What was read and what was dropped, as plain data. It needs no split."""
        report = self.report
        clock = self.clock
        labels = self.sequences.labels
        lengths = np.diff(self.sequences.offsets)
        counts = self.mark_counts(np.ones(len(lengths), bool))
        calendar = self.side_tables.get("calendar_path")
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
            "amount_of": self.config.amount_of if self.config.baskets else None,
            **amount_summary(self.sequences.details),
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
            "notes": self._notes(),
        }

    def _notes(self) -> list[str]:
        """The notes from reading, and those that depend on settings which apply after the cache."""
        labels = self.sequences.labels
        max_marks = self.config.max_marks or len(labels)
        notes = self.report.doubts + self.report.notes + _lookalikes(labels)
        if self.report.strays:
            notes.append(with_remedy(self.report.strays))
        if min(len(labels), max_marks) > limits.MAX_MARKS:
            notes.append(
                f"A model takes {limits.MAX_MARKS:,} marks at most: check data.mark, or set data.max_marks."
            )
        elif max_marks < len(labels):
            notes.append(f"All but the {max_marks:,} most frequent training marks share the reserved mark.")
        if unlisted := self.report.unlisted_users:
            notes.append(f"{unlisted:,} users are not in the users' table, so their features are missing.")
        return notes + self._notes_on_features()

    def _notes_on_features(self) -> list[str]:
        from tpp_jax.events.features import doubts_about_text  # It loads Arrow; see `details`.

        columns = []
        if (details := self.sequences.details) is not None:
            columns += [(name, details[FEATURE + name]) for name in self.config.features]
            columns += [(name, details[USER_FEATURE + name]) for name in self.config.user_features]
        if (calendar := self.side_tables.get("calendar_path")) is not None:
            columns += [(name, calendar[name]) for name in calendar.column_names[1:]]
        decimal = self.config.decimal or "."
        return [note for name, column in columns for note in doubts_about_text(name, column, decimal)]


def _lookalikes(labels: tuple[str, ...]) -> list[str]:
    """A note on the first two labels that differ only in case, spaces, or a final full stop or ".0"."""
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(folded(label).removesuffix(".0").rstrip("."), label)) != label:
            return [f"Marks such as {other!r} and {label!r} look alike, but count as different marks."]
    return []


def assemble(data: EventData) -> EventData:
    """The last steps for every kind of file: `data.min_events`, the limit on length and the fingerprint."""
    data = _without_unused_names(_without_short_sequences(data))
    lengths = np.diff(data.sequences.offsets)
    if lengths.max() > limits.MAX_EVENTS_IN_SEQUENCE:
        remedy = "Use a shorter data.window." if data.kind == "log" else "Cut it into shorter ones."
        raise InputError(
            f"{data.report.files[0]}: a sequence of user {data.user_ids[data.user[lengths.argmax()]]!r} has "
            f"{lengths.max():,} events, above the limit of {limits.MAX_EVENTS_IN_SEQUENCE:,}. {remedy}"
        )
    return replace(data, fingerprint=_fingerprint(data))


def _fingerprint(data: EventData) -> str:
    """A stored run resumes only on data with its fingerprint, so what is hashed here must never change."""
    clock = {"form": data.clock.form, "epoch_unit": data.clock.epoch_unit}
    facts = [data.kind, data.end, data.window, clock, data.user_ids, data.sequences.labels]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for array in data.arrays().values():
        digest.update(np.ascontiguousarray(array).data)
    if data.sequences.details is not None:
        # As text, since two tables that are equal need not have equal buffers.
        for part in data.sequences.details.combine_chunks().to_batches(limits.CHUNK):
            digest.update(json.dumps(part.to_pydict()).encode())
    return digest.hexdigest()[:32]


def _without_short_sequences(data: EventData) -> EventData:
    lengths = np.diff(data.sequences.offsets)
    kept = lengths >= data.config.min_events
    if kept.all():
        return data
    if not np.array_equal(np.unique(data.file[kept]), np.unique(data.file)):
        raise InputError(
            f"{', '.join(data.report.files[:3])}: a data.min_events of {data.config.min_events} leaves "
            "a file with no sequences. Lower it."
        )
    data.report.drop("sequences with fewer than data.min_events events", (~kept).sum())
    data.report.drop("events in those sequences", lengths[~kept].sum())
    return data.take(np.flatnonzero(kept))


def _without_unused_names(data: EventData) -> EventData:
    user, user_ids = renumbered(data.user, data.user_ids)
    marks, labels = renumbered(data.sequences.marks, data.sequences.labels, data.sequences.details)
    data.report.drop("users with no sequence of data.min_events events", len(data.user_ids) - len(user_ids))
    sequences = replace(data.sequences, marks=marks, labels=labels)
    return replace(data, user=user, user_ids=user_ids, sequences=sequences)
