"""Reading files with one sequence a row: our own `{"user", "T", "times", "marks"}`, and EasyTPP's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.clock import Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.dataset import EventData, assemble
from tpp_jax.events.sequences import Sequences, ranges
from tpp_jax.events.splits import SPLITS
from tpp_jax.io.formats.base import Connection, Source
from tpp_jax.io.logs import ONLY_MARK
from tpp_jax.io.staging import Staging, new_report

Kind = Literal["sequences", "easytpp"]
Columns = dict[str, str | None]  # The file's column for each role, such as "time"

_SETTINGS_OF_FLAT_LOGS = ("window", "start", "end", "tick", "epoch_unit")


class _Timing(NamedTuple):
    stamps: Float[np.ndarray, " events"]  # Since the start of the sequence
    gaps: Float[np.ndarray, " events"]  # Since the event before, or since the start for a first event
    end: Float[np.ndarray, " sequences"]  # The length of the window


@dataclass(frozen=True)
class _Events:
    """The numbers in the lists of times, end to end in the order of the files."""

    staging: Staging
    values: Float[np.ndarray, " events"]  # Times, or gaps in EasyTPP's format
    lengths: Int[np.ndarray, " sequences"]
    offsets: Int[np.ndarray, " sequences+1"]  # Where each sequence begins

    @property
    def firsts(self) -> Int[np.ndarray, " filled"]:
        """The first event of each sequence that has one."""
        return self.offsets[:-1][self.lengths > 0]

    def last_of(self, stamps: Float[np.ndarray, " events"]) -> Float[np.ndarray, " sequences"]:
        """The last stamp of each sequence, or 0 for an empty one."""
        return np.where(self.lengths > 0, stamps[self.offsets[1:] - 1], 0.0)

    def refuse(self, wrong: Bool[np.ndarray, " events"], complaint: Callable[[float, int], str]) -> None:
        """Name the first wrong event. `complaint` is given its value and its sequence."""
        if wrong.any():
            event = int(wrong.argmax())
            row = int(np.searchsorted(self.offsets, event, side="right")) - 1
            place = f"{self.staging.locate(row)}, event {event - self.offsets[row] + 1}"
            raise InputError(f"{place}: {complaint(self.values[event], row)}.")


def read_sequences(
    connection: Connection, sources: list[Source], kind: Kind, config: DataConfig
) -> EventData:
    """Read the sequences as they are, grouped by user and otherwise in the order of the files."""
    report = new_report(sources)
    report.columns = _find_columns(sources[0], kind, config)
    staging = _stage(connection, sources, kind, report.columns)
    _check_rows(staging, kind, report.columns)

    rows = staging.execute("SELECT file, coalesce(T, 0) AS T, len(times) AS length FROM rows").fetchnumpy()
    file, lengths = rows["file"], rows["length"]
    if not lengths.any():
        raise InputError(f"{sources[0].name} is empty of events: give a file with at least one.")
    values = staging.execute("SELECT coalesce(unnest(times), 'nan') AS time FROM rows").fetchnumpy()["time"]
    events = _Events(staging, values, lengths, offsets=np.append(0, np.cumsum(lengths)))
    events.refuse(~np.isfinite(values), lambda *_: "the time is missing or not a finite number. Correct it")
    timing = _from_gaps(events) if kind == "easytpp" else _from_times(events, rows["T"])
    labels, marks = _number_marks(staging)
    user_ids, user = _number_users(staging) if report.columns["user"] else _one_user_each(file)

    report.ties = int(np.count_nonzero(np.delete(timing.gaps, events.firsts) == 0))
    if kind == "sequences" and not report.columns["user"]:
        report.notes.append("There is no user column, so each sequence is its own user.")
    if ignored := [f"data.{key}" for key in _SETTINGS_OF_FLAT_LOGS if getattr(config, key) is not None]:
        report.notes.append(
            f"Ready-made sequences keep their own windows and times, whatever {', '.join(ignored)} says."
        )

    order = np.argsort(user, kind="stable")
    event_order = ranges(events.offsets[order], lengths[order])
    tail = timing.end - events.last_of(timing.stamps)
    sequences = Sequences(
        offsets=np.append(0, np.cumsum(lengths[order])),
        gaps=timing.gaps[event_order],
        marks=marks[event_order],
        tail=tail[order],
        given=np.full(len(order), 1 if kind == "easytpp" else 0, np.int32),
        wait=np.zeros(len(order)),
        labels=labels,
    )
    return assemble(
        EventData(
            sequences=sequences,
            user=user[order],
            user_ids=user_ids,
            file=file[order],
            origin=np.zeros(len(order)),
            stamps=timing.stamps[event_order],
            end=None,
            kind=kind,
            window=float(np.median(timing.end[file == 0]) or timing.end.max() or 1.0),
            clock=Clock("numbers"),
            config=replace(config, user=report.columns["user"]) if kind == "sequences" else config,
            report=report,
        )
    )


def _find_columns(source: Source, kind: Kind, config: DataConfig) -> Columns:
    if kind == "easytpp":
        remedy = "EasyTPP's format has time_since_last_event and type_event"
        time = source.require("time_since_last_event", remedy)
        return {"user": None, "time": time, "mark": source.require("type_event", remedy)}
    # A run fitted on a flat log names that log's column of users, which these files may call `user`.
    user = source.find(config.user or "user") or source.find("user")
    if config.user and not user:
        user = source.require(config.user, "set data.user to the column of users")
    end = source.require("T", "give each sequence the length T of its window")
    return {"user": user, "time": source.find("times"), "mark": source.find("marks"), "end": end}


def _stage(connection: Connection, sources: list[Source], kind: Kind, columns: Columns) -> Staging:
    schema = ["file TINYINT", "user_id TEXT", "T DOUBLE", "times DOUBLE[]", "marks TEXT[]", "starts DOUBLE[]"]
    staging = Staging(connection, schema, noun="sequence")
    for source in sources:
        found = {role: source.require(name) for role, name in columns.items() if name}
        # EasyTPP's times since the start are only checked against its gaps, for their number.
        if kind == "easytpp" and (starts := source.find("time_since_start")):
            found["starts"] = starts
        value = {role: source.value_sql(column) for role, column in found.items()}
        user = source.text_sql(found["user"]) if "user" in found else "''"
        end = f"try_cast({value.get('end', 'NULL')} AS DOUBLE)"
        times = f"try_cast({value['time']} AS DOUBLE[])"
        one_mark = f"list_resize([]::VARCHAR[], len({times}), '{ONLY_MARK}')"
        marks = f"try_cast({value.get('mark', one_mark)} AS VARCHAR[])"
        starts = f"try_cast({value.get('starts', 'NULL')} AS DOUBLE[])"
        types = {name: "VARCHAR" if role in ("user", "end") else "VARCHAR[]" for role, name in found.items()}
        if not staging.append(source, [str(source.split), user, end, times, marks, starts], types):
            raise InputError(f"{source.name} is empty: give a file with sequences in it.")
    return staging


def _check_rows(staging: Staging, kind: Kind, columns: Columns) -> None:
    complaints = {
        "user_id IS NULL": "the user is missing. Fill it in",
        "times IS NULL": f"{columns['time']!r} is missing or not a list. Give a list of numbers",
        "marks IS NULL": f"{columns['mark']!r} is missing or not a list. Give a list of marks",
        "len(times) <> len(marks)": "{times} times but {marks} marks. Give lists of equal length",
        "len(times) <> len(starts)": (
            "{times} gaps but {starts} values of time_since_start. Give lists of equal length"
        ),
        "list_count(marks) < len(marks)": "a mark is missing. Fill it in",
    }
    if kind == "easytpp":
        complaints["len(times) = 0"] = "it has no events, so it has no window in EasyTPP's format. Remove it"
    else:
        bad_end = "(T IS NULL OR NOT isfinite(T) OR T < 0)"
        complaints[bad_end] = "T is missing, negative or not a number. Give the window's length"
    for condition, complaint in complaints.items():
        if found := staging.first(condition, "len(times), len(marks), len(starts)"):
            row, times, marks, starts = found
            raise InputError(
                f"{staging.locate(row)}: {complaint.format(times=times, marks=marks, starts=starts)}."
            )


def _from_gaps(events: _Events) -> _Timing:
    """In EasyTPP's format the window runs from the first event to the last."""
    gaps = events.values.copy()
    gaps[events.firsts] = 0
    events.refuse(gaps < 0, lambda gap, _: f"the gap {gap} is negative. Sort the events by time")
    # Each sequence is summed by itself, since one long sum would round the late ones.
    stamps = np.concatenate([np.cumsum(part) for part in np.split(gaps, events.offsets[1:-1])])
    return _Timing(stamps, gaps, end=events.last_of(stamps))


def _from_times(events: _Events, end: Float[np.ndarray, " sequences"]) -> _Timing:
    times = events.values
    events.refuse(
        (times < 0) | (times > np.repeat(end, events.lengths)),
        lambda time, row: f"the time {time} is outside the window [0, {end[row]}]. Correct it, or T",
    )
    gaps = np.diff(times, prepend=0.0)
    gaps[events.firsts] = times[events.firsts]
    events.refuse(
        gaps < 0, lambda time, _: f"the time {time} is before the last one. Sort the events by time"
    )
    return _Timing(times, gaps, end)


def _number_marks(staging: Staging) -> tuple[tuple[str, ...], Int[np.ndarray, " events"]]:
    labels = staging.number_labels("labels", "SELECT unnest(marks) FROM rows")
    query = """
        SELECT code
        FROM (SELECT rowid AS row, unnest(marks) AS label, generate_subscripts(marks, 1) AS n FROM rows)
        JOIN labels USING (label) ORDER BY row, n"""
    return labels, staging.execute(query).fetchnumpy()["code"]


def _number_users(staging: Staging) -> tuple[tuple[str, ...], Int[np.ndarray, " sequences"]]:
    user_ids = staging.number_labels("users", "SELECT user_id FROM rows")
    query = "SELECT code FROM rows JOIN users ON user_id = label ORDER BY rows.rowid"
    return user_ids, staging.execute(query).fetchnumpy()["code"]


def _one_user_each(
    file: Int[np.ndarray, " sequences"],
) -> tuple[tuple[str, ...], Int[np.ndarray, " sequences"]]:
    """Users are named by their position in their split: "0", or "train-0" if there are several splits."""
    user = np.arange(len(file), dtype=np.int32)
    if not file.any():
        return tuple(map(str, user)), user
    positions = user - np.searchsorted(file, file)
    return tuple(f"{SPLITS[split]}-{n}" for split, n in zip(file, positions, strict=True)), user
