"""Reading files with one sequence a row: our own `{"user", "T", "times", "marks"}`, and EasyTPP's."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.clock import Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.dataset import EventData, assemble
from tpp_jax.events.report import Report
from tpp_jax.events.segments import ranges
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.splits import SPLITS
from tpp_jax.io.formats.base import Source
from tpp_jax.io.ids import clean_ids
from tpp_jax.io.logs import ONLY_MARK
from tpp_jax.io.staging import Staging

Kind = Literal["sequences", "easytpp"]
Columns = dict[str, str | None]  # The file's column for each role, such as "time"
Times = Float[np.ndarray, " events"]

_SETTINGS_OF_FLAT_LOGS = ("window", "start", "end", "tick", "epoch_unit")


@dataclass(frozen=True)
class _Lists:
    """The numbers in the lists of times, end to end in the order of the files."""

    staging: Staging
    values: Times  # Times, or gaps in EasyTPP's format
    offsets: Int[np.ndarray, " sequences+1"]  # Where each sequence begins
    firsts: Int[np.ndarray, " filled"]  # The first event of each sequence that has one
    ends: Float[np.ndarray, " sequences"]  # The column T

    def from_gaps(self) -> tuple[Times, Times]:
        """The times and gaps of EasyTPP's format, in which a window opens with its first event."""
        gaps = self.values.copy()
        gaps[self.firsts] = 0
        self.refuse(gaps < 0, "the gap {value} is negative. Sort the events by time")
        # Each sequence is summed by itself, since one long sum would round the late ones.
        return np.concatenate([np.cumsum(part) for part in np.split(gaps, self.offsets[1:-1])]), gaps

    def from_times(self) -> tuple[Times, Times]:
        """The times and gaps of our own format. A first gap runs from the start of the window."""
        times = self.values
        outside = (times < 0) | (times > np.repeat(self.ends, np.diff(self.offsets)))
        self.refuse(outside, "the time {value} is outside the window [0, {end}]. Correct it, or T")
        gaps = np.diff(times, prepend=0.0)
        gaps[self.firsts] = times[self.firsts]
        self.refuse(gaps < 0, "the time {value} is before the last one. Sort the events by time")
        return times, gaps

    def refuse(self, wrong: Bool[np.ndarray, " events"], complaint: str) -> None:
        """Name the first wrong event, if there is one."""
        if wrong.any():
            event = int(wrong.argmax())
            row = int(np.searchsorted(self.offsets, event, side="right")) - 1
            place = f"{self.staging.locate(row)}, event {event - self.offsets[row] + 1}"
            raise InputError(f"{place}: {complaint.format(value=self.values[event], end=self.ends[row])}.")


def read_sequences(sources: list[Source], kind: Kind, config: DataConfig, report: Report) -> EventData:
    """Read the sequences as they are, grouped by user and otherwise in the order of the files."""
    report.columns = _find_columns(sources[0], kind, config)
    staging = _stage(sources, kind, report.columns)
    _check_rows(staging, kind, report.columns)
    if user_column := report.columns["user"]:
        clean_ids(staging, "user_id", user_column)

    rows = staging.execute("SELECT file, coalesce(T, 0) AS T, len(times) AS length FROM rows").fetchnumpy()
    file, lengths = rows["file"], rows["length"]
    if not lengths.any():
        raise InputError(f"{sources[0].name} is empty, or holds no events: give a file with some.")
    values = staging.execute("SELECT coalesce(unnest(times), 'nan') AS time FROM rows").fetchnumpy()["time"]
    offsets = np.append(0, np.cumsum(lengths))
    lists = _Lists(staging, values, offsets, firsts=offsets[:-1][lengths > 0], ends=rows["T"])
    lists.refuse(~np.isfinite(values), "the time is missing or not a finite number. Correct it")
    times, gaps = lists.from_gaps() if kind == "easytpp" else lists.from_times()
    last_time = np.where(lengths > 0, times[offsets[1:] - 1], 0.0)
    end = last_time if kind == "easytpp" else lists.ends
    labels, marks = _encode(staging, "marks", "SELECT unnest(marks) FROM rows")
    if report.columns["user"]:
        user_ids, user = _encode(staging, "users", "SELECT user_id FROM rows")
    else:
        user_ids = _positions_as_ids(file)
        user = np.arange(len(file), dtype=np.int32)

    report.ties = int(np.count_nonzero(np.delete(gaps, lists.firsts) == 0))
    if kind == "sequences" and not report.columns["user"]:
        report.notes.append("There is no user column, so each sequence is its own user.")
    if ignored := [f"data.{key}" for key in _SETTINGS_OF_FLAT_LOGS if getattr(config, key) is not None]:
        report.notes.append(
            f"Ready-made sequences keep their own windows and times, whatever {', '.join(ignored)} says."
        )

    order = np.argsort(user, kind="stable")
    event_order = ranges(offsets[order], lengths[order])
    sequences = Sequences(
        offsets=np.append(0, np.cumsum(lengths[order])),
        gaps=gaps[event_order],
        marks=marks[event_order],
        tail=(end - last_time)[order],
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
            stamps=times[event_order],
            end=None,
            kind=kind,
            window=float(np.median(end[file == 0]) or end.max() or 1.0),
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


def _stage(sources: list[Source], kind: Kind, columns: Columns) -> Staging:
    schema = ["file TINYINT", "user_id TEXT", "T DOUBLE", "times DOUBLE[]", "marks TEXT[]", "starts DOUBLE[]"]
    staging = Staging(sources, schema, noun="sequence")
    for source in sources:
        found = {role: source.require(name) for role, name in columns.items() if name}
        # EasyTPP's times since the start are only checked against its gaps, for their number.
        if kind == "easytpp" and (starts := source.find("time_since_start")):
            found["starts"] = starts
        value = {role: source.value_sql(column) for role, column in found.items()}
        user = source.id_sql(found["user"]) if "user" in found else "''"
        end = f"try_cast({value.get('end', 'NULL')} AS DOUBLE)"
        times = f"try_cast({value['time']} AS DOUBLE[])"
        one_mark = f"list_resize([]::VARCHAR[], len({times}), '{ONLY_MARK}')"
        marks = f"try_cast({value.get('mark', one_mark)} AS VARCHAR[])"
        starts = f"try_cast({value.get('starts', 'NULL')} AS DOUBLE[])"
        types = {name: "VARCHAR" if role in ("user", "end") else "VARCHAR[]" for role, name in found.items()}
        if not staging.append(source, [str(source.file.split), user, end, times, marks, starts], types):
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


def _encode(staging: Staging, table: str, query: str) -> tuple[tuple[str, ...], Int[np.ndarray, " texts"]]:
    """The distinct texts that `query` gives, and the position of each of its texts among them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    labels = staging.number_labels(table, query)
    return labels, pc.index_in(staging.arrow(query)[0], pa.array(labels, pa.string())).to_numpy()


def _positions_as_ids(file: Int[np.ndarray, " sequences"]) -> tuple[str, ...]:
    """Names each sequence by its position in its split: "0", or "train-0" if there are several splits."""
    positions = np.arange(len(file)) - np.searchsorted(file, file)
    if not file.any():
        return tuple(map(str, positions))
    return tuple(f"{SPLITS[split]}-{n}" for split, n in zip(file, positions, strict=True))
