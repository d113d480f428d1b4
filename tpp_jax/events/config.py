"""The settings under `data`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from tpp_jax.errors import InputError
from tpp_jax.events.clock import parse_duration
from tpp_jax.events.zones import zone_named
from tpp_jax.settings import check_settings, refuse

Entry = Literal["first_event", "start", "window"]
Names = tuple[str, ...]
SIDE_TABLES = ("users_path", "calendar_path")
ALIGNED = "\\s+"  # as a separator, any run of spaces and tabs


@dataclass(frozen=True)
class DataConfig:
    """Which files to read, and how to turn them into sequences.

    Args:
        path: A file or a glob: CSV, TSV, Parquet, JSON, JSON Lines, a workbook, XES or an EasyTPP pickle.
        validation_path: The validation split. By default it is carved from `path`.
        test_path: The test split. By default it is carved from `path`.
        split: Hold out whole users, or the last windows.
        validation_share: The share of users or windows to validate on.
        test_share: The share of users or windows to test on. With 0 there is no test split.
        user: The column of user ids. By default `user`, if there is one.
        time: The column of times. By default `time`.
        mark: The column of marks. By default `mark`, if there is one.
        window: The default horizon, and a scored period: 7d, 12h, or a number in the file's unit.
        start: Where the first window begins. By default the first event.
        end: Where the last window ends. By default one tick after the last event.
        epoch_unit: The times are Unix time in this unit.
        tick: Events are spread over this much time after their stamp. By default the log's resolution.
        ties: Put events with one stamp in a random order, or keep the order of the file.
        min_events: Drop sequences with fewer events.
        max_marks: Keep this many of the most frequent marks. The others share the reserved mark.
        seed: Seeds the split and the spreading of ties.
        references: A sequence refers to its user's earlier sequences, or to any other.
        max_references: The most references that a sequence has.
        encoding: The encoding of a text table, by any name that Python knows.
        separator: What stands between fields. By default the one found in the header.
        quote: The character that quotes a field. Empty if fields are never quoted.
        decimal: The decimal mark in the time column.
        time_format: A strptime pattern for the time column, or `number`.
        skip_rows: Lines to skip at the top of a text table.
        header: Whether a text table has a header. If not, its columns are column0, column1, ...
        incomplete_rows: What to do with a row that lacks its user, time or mark.
        cache: The folder for prepared arrays. By default tpp-jax in the user's cache folder.
        use_cache: Whether to keep the prepared arrays of large files.
        timezone: An IANA name. It sets the calendar, and the zone of times that are written without one.
        entry: Watch a user from their first event, from the log's start, or from their first event's window.
        aware_times: Whether the dates of tables carry the zone. By default they do if `timezone` is given.
        features: Columns that describe an event, as numbers or text. They inform what comes after it.
        user_features: Columns that describe a user: of `users_path`, or of the log at their first event.
        users_path: A table with a row for each user. By default all its other columns are user features.
        calendar_path: A table with a `date` column, and columns of what is known in advance of each day.
        amount: A column of numbers that the model predicts too.
        baskets: One user's rows at one time are one event, with a set of marks and the sum of their amounts.
        final_marks: Marks that end a user's life. Nothing after one is scored or simulated.
        time_of_day: The column of times of day, where `time` holds only dates.
        sheet: The sheet of a workbook. By default the one whose header names the columns.
        tick_zone: The zone whose days and months the tick follows. By default `timezone`, or one that fits.
    """

    path: str | None = None
    validation_path: str | None = None
    test_path: str | None = None
    split: Literal["users", "time"] = "users"
    validation_share: float = 0.1
    test_share: float = 0.2

    user: str | None = None
    time: str | None = None
    mark: str | None = None
    window: float | str | None = None
    start: float | str | None = None
    end: float | str | None = None
    epoch_unit: Literal["s", "ms", "us", "ns"] | None = None
    tick: float | str | None = None
    ties: Literal["spread", "file_order"] = "spread"
    min_events: int = 0
    max_marks: int | None = None
    seed: int = 0

    references: Literal["earlier", "other"] = "earlier"
    max_references: int = 32

    encoding: str = "utf-8"
    separator: str | None = None
    quote: str = '"'
    decimal: Literal[".", ","] = "."
    time_format: str | None = None
    skip_rows: int = 0
    header: bool = True
    incomplete_rows: Literal["error", "drop"] = "error"

    cache: str | None = None
    use_cache: bool = True

    timezone: str = "UTC"
    entry: Entry = "first_event"
    aware_times: bool | None = None
    features: Names = ()
    user_features: Names = ()
    users_path: str | None = None
    calendar_path: str | None = None
    amount: str | None = None
    baskets: bool = False
    final_marks: Names = ()
    time_of_day: str | None = None
    sheet: str | None = None
    tick_zone: str | None = None

    def __post_init__(self) -> None:
        for key in ("features", "user_features", "final_marks"):
            object.__setattr__(self, key, names_in(getattr(self, key)))
        check_settings(self, "data", dict.fromkeys(("min_events", "seed", "skip_rows", "test_share"), 0))
        if self.validation_share + self.test_share >= 1:
            raise InputError(
                "data.validation_share and data.test_share leave nothing to train on: lower them."
            )
        if self.window is not None and parse_duration(self.window, "data.window")[0] == 0:
            self._refuse("window", "a duration above 0")
        zone_named(self.timezone)
        zone_named(self.tick_zone or "UTC", "data.tick_zone")
        if self.tick is not None:
            parse_duration(self.tick, "data.tick")
        if self.separator is not None and not (
            re.fullmatch(r"[^\r\n]+", self.separator) and len(self.separator.encode()) <= 4
        ):
            self._refuse("separator", "up to four characters, \\t for a tab, or \\s+ for runs of spaces")
        if len(self.quote) > 1 or self.quote in ("\n", "\r", self.separator, *",;\t| "):
            self._refuse("quote", "one character that is not a separator, or empty")
        try:
            "".encode(self.encoding)
        except LookupError:
            self._refuse("encoding", "an encoding such as utf-8, cp1252 or utf-16")

    def _refuse(self, key: str, wanted: str) -> None:
        refuse(self, "data", key, wanted)


def names_in(given: Any) -> Names:
    """One name or several, as text and each once."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(dict.fromkeys(map(str, given if several else () if given is None else [given])))
