"""Files with one sequence a row: `{"user", "T", "times", "marks"}`, and EasyTPP's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Int

from tpp_jax.errors import InputError
from tpp_jax.events.clock import Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.dataset import EventData, assemble
from tpp_jax.events.sequences import Sequences, ranges
from tpp_jax.events.splits import SPLITS
from tpp_jax.io.logs import ONLY_MARK
from tpp_jax.io.sources import RowNames, Source, number_labels, report_on

Kind = Literal["sequences", "easytpp"]


def read_sequences(connection: Any, sources: list[Source], kind: Kind, config: DataConfig) -> EventData:
    report = report_on(sources)
    report.columns = _columns(sources[0], kind, config)
    connection.execute(
        "CREATE TABLE rows (file TINYINT, id TEXT, T DOUBLE, times DOUBLE[], marks TEXT[], starts BIGINT)"
    )
    row_name = RowNames(sources, [_append(source, kind, report.columns) for source in sources], "sequence")
    for source, count in zip(sources, row_name.counts, strict=True):
        if not count:
            raise InputError(f"{source.name} is empty: give a file with sequences in it.")
    _check_rows(connection, kind, report.columns, row_name)
    rows = connection.execute("SELECT file, coalesce(T, 0) AS T, len(times) AS length FROM rows").fetchnumpy()
    file, end, lengths = rows["file"], rows["T"], rows["length"]
    if not lengths.any():
        raise InputError(f"{sources[0].name} is empty of events: give a file with at least one.")
    labels = number_labels(connection, "labels", "SELECT unnest(marks) FROM rows")
    times = connection.execute("SELECT coalesce(unnest(times), 'nan') AS time FROM rows").fetchnumpy()["time"]
    marks = connection.execute("""
        SELECT code
        FROM (SELECT rowid AS row, unnest(marks) AS label, generate_subscripts(marks, 1) AS n FROM rows)
        JOIN labels USING (label) ORDER BY row, n""").fetchnumpy()["code"]

    if report.columns["user"]:
        user_ids = number_labels(connection, "users", "SELECT id FROM rows")
        user = connection.execute(
            "SELECT code FROM rows JOIN users ON id = label ORDER BY rows.rowid"
        ).fetchnumpy()["code"]
    else:
        user = np.arange(len(file), dtype=np.int32)
        line = user - np.searchsorted(file, file)
        user_ids = tuple(
            f"{SPLITS[f]}-{n}" if file.any() else str(n) for f, n in zip(file, line, strict=True)
        )
        if kind == "sequences":
            report.notes.append("There is no user column, so each sequence is its own user.")

    firsts = np.cumsum(lengths) - lengths
    heads, lasts = firsts[lengths > 0], (firsts + lengths - 1)[lengths > 0]

    def refuse(wrong: Bool[np.ndarray, " events"], complaint: Callable[[float, int], str]) -> None:
        if wrong.any():
            event = int(wrong.argmax())
            row = int(np.searchsorted(firsts, event, side="right")) - 1
            raise InputError(
                f"{row_name(row)}, event {event - firsts[row] + 1}: {complaint(times[event], row)}."
            )

    refuse(~np.isfinite(times), lambda *_: "the time is missing or not a finite number. Correct it")
    tail = np.zeros(len(end))
    if kind == "easytpp":
        gaps = times.copy()
        gaps[heads] = 0
        refuse(gaps < 0, lambda gap, _: f"the gap {gap} is negative. Sort the events by time")
        stamps = _running_sums(gaps, firsts, lengths)
        end[lengths > 0] = stamps[lasts]
    else:
        outside = (times < 0) | (times > np.repeat(end, lengths))
        refuse(
            outside,
            lambda time, row: f"the time {time} is outside the window [0, {end[row]}]. Correct it, or T",
        )
        stamps, gaps = times, np.diff(times, prepend=0.0)
        gaps[heads] = times[heads]
        refuse(gaps < 0, lambda time, _: f"the time {time} is before the last one. Sort the events by time")
        tail[:] = end
        tail[lengths > 0] -= times[lasts]
    report.ties = int((gaps == 0).sum() - (gaps[heads] == 0).sum())
    ignored = [
        f"data.{key}"
        for key in ("window", "start", "end", "tick", "epoch_unit")
        if getattr(config, key) is not None
    ]
    if ignored:
        report.notes.append(
            f"Ready-made sequences keep their own windows and times, whatever {', '.join(ignored)} says."
        )

    order = np.argsort(user, kind="stable")
    events = ranges(firsts[order], lengths[order])
    sequences = Sequences(
        offsets=np.concatenate([[0], np.cumsum(lengths[order])]),
        gaps=gaps[events],
        marks=marks[events],
        tail=tail[order],
        given=np.full(len(order), kind == "easytpp", np.int32),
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
            stamps=stamps[events],
            end=None,
            kind=kind,
            window=float(np.median(end[file == 0]) or end.max() or 1.0),
            clock=Clock("numbers"),
            config=replace(config, user=report.columns["user"]) if kind == "sequences" else config,
            report=report,
        )
    )


def _columns(source: Source, kind: Kind, config: DataConfig) -> dict[str, str | None]:
    if kind == "easytpp":
        remedy = "EasyTPP's format has time_since_last_event and type_event"
        time, mark = (source.require(name, remedy) for name in ("time_since_last_event", "type_event"))
        return {"user": None, "time": time, "mark": mark}
    # A run fitted on a flat log names that log's columns, which these files need not have.
    user = source.find(config.user or "user") or source.find("user")
    if config.user and not user:
        source.require(config.user, "set data.user to the column of users")
    end = source.require("T", "give each sequence the length T of its window")
    return {"user": user, "time": source.find("times"), "mark": source.find("marks"), "end": end}


def _append(source: Source, kind: Kind, columns: dict[str, str | None]) -> int:
    found = {
        role: source.require(name, "give every file the same columns")
        for role, name in columns.items()
        if name
    }
    if kind == "easytpp" and (starts := source.find("time_since_start")):
        found["starts"] = starts
    value = {role: source.value(column) for role, column in found.items()}
    times = f"try_cast({value['time']} AS DOUBLE[])"
    select = [
        str(source.split),
        source.text(found["user"]) if "user" in found else "''",
        f"try_cast({value['end']} AS DOUBLE)" if "end" in found else "NULL",
        times,
        f"try_cast({value['mark']} AS VARCHAR[])"
        if "mark" in found
        else f"list_resize([]::VARCHAR[], len({times}), '{ONLY_MARK}')",
        f"len(try_cast({value['starts']} AS DOUBLE[]))" if "starts" in found else "NULL",
    ]
    types = {column: "VARCHAR" if role in ("user", "end") else "VARCHAR[]" for role, column in found.items()}
    return source.append_to_rows(", ".join(select), types)


def _check_rows(connection: Any, kind: Kind, columns: dict[str, str | None], row_name: RowNames) -> None:
    time, mark = columns["time"], columns["mark"]
    faults = {
        "id IS NULL": "the user is missing. Fill it in",
        "times IS NULL": f"{time!r} is missing or not a list. Give a list of numbers",
        "marks IS NULL": f"{mark!r} is missing or not a list. Give a list of marks",
        "len(times) <> len(marks)": "{0} times but {1} marks. Give lists of equal length",
        "len(times) <> starts": "{0} gaps but {2} values of time_since_start. Give lists of equal length",
        "list_count(marks) < len(marks)": "a mark is missing. Fill it in",
    }
    if kind == "easytpp":
        faults["len(times) = 0"] = "it has no events, so it has no window in EasyTPP's format. Remove it"
    else:
        faults["T IS NULL OR NOT isfinite(T) OR T < 0"] = (
            "T is missing, negative or not a number. Give the window's length"
        )
    for fault, complaint in faults.items():
        query = f"SELECT rowid, len(times), len(marks), starts FROM rows WHERE {fault} LIMIT 1"
        if found := connection.execute(query).fetchone():
            raise InputError(f"{row_name(found[0])}: {complaint.format(*found[1:])}.")


def _running_sums(
    gaps: np.ndarray, firsts: Int[np.ndarray, " sequences"], lengths: Int[np.ndarray, " sequences"]
) -> np.ndarray:
    """Summed sequence by sequence, since one long sum would round the late ones."""
    return np.concatenate(
        [np.cumsum(gaps[first : first + n]) for first, n in zip(firsts, lengths, strict=True)]
    )
