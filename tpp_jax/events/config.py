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
AmountOf = Literal["line", "basket"]
DecimalMark = Literal[".", ","]
Names = tuple[str, ...]
SIDE_TABLES = ("users_path", "calendar_path")  # the settings that name a table other than the log
ALIGNED = "\\s+"  # the separator that stands for any run of spaces and tabs


@dataclass(frozen=True)
class DataConfig:
    """Which files to read, and how to turn them into sequences.

    Args:
        path: A file or a glob: CSV, TSV, Parquet, JSON, JSON Lines, a workbook, XES or an EasyTPP pickle.
        validation_path: A file for the validation split. By default that split is taken from `path`.
        test_path: A file for the test split. By default that split is taken from `path`.
        split: Whether to hold out whole users, or the last windows of time.
        validation_share: The share of users or windows to validate on.
        test_share: The share of users or windows to test on. With 0 there is no test split.
        user: The column of user ids. By default `user`, if there is one.
        time: The column of times. By default `time`.
        mark: The column of marks, which are the kinds of event. By default `mark`, if there is one.
        window: The length of a scored period, and the default horizon of a forecast. Write 7d, 12h, or a
            number in the file's unit. By default the one that `inspect` suggests.
        start: When the first window begins. By default at the first event.
        end: When the last window ends. By default one tick after the last event.
        epoch_unit: Read the times as Unix time in this unit.
        tick: The resolution of the times. Each event is moved to a random point within one tick after its
            time. By default it is found from the log.
        ties: Whether events with the same time are put in a random order, or keep the order of the file.
        min_events: Drop sequences with fewer events than this.
        max_marks: Keep this many of the most frequent marks. All the others become one reserved mark.
        seed: Seeds the split, and the spreading of events within their tick.
        references: Which of a user's sequences the model may read before it scores one: the earlier ones,
            or all the others.
        max_references: The largest number of such references for one sequence.
        encoding: The encoding of a text table, by any name that Python knows.
        separator: The text between fields. By default it is found from the header.
        quote: The character that quotes a field. Leave it empty if fields are never quoted.
        decimal: The decimal mark in times, amounts and features. By default the one that the amounts show,
            or else a point.
        time_format: A strptime pattern for the time column, `number`, or `spreadsheet` for serial dates.
        skip_rows: The number of lines to skip at the top of a text table.
        header: Whether a text table has a header. If not, its columns are column0, column1, ...
        incomplete_rows: What to do with a row that lacks its user, time or mark.
        cache: The folder for prepared arrays. By default tpp-jax in the user's cache folder.
        use_cache: Whether to keep the prepared arrays of large files.
        timezone: An IANA name. It sets the calendar, and the zone of times that are written without one.
        entry: When a user starts to be observed: at their first event, at the start of the log, or at the
            start of the window that holds their first event.
        aware_times: Whether dates in output tables carry the zone. By default they do if `timezone` is given.
        features: Columns of numbers or text that describe an event. They help to predict later events.
        user_features: Columns that describe a user. They come from `users_path`, or else from the row of
            the user's first event.
        users_path: A table with a row for each user. By default all its other columns are user features.
        calendar_path: A table with a `date` column, and columns for what is known in advance about each day.
        amount: A column of numbers, such as prices, that the model predicts too.
        baskets: Treat a user's rows with the same time as one event, which has a set of marks and the sum
            of their amounts.
        final_marks: Marks after which a user has no more events. Nothing after one is scored or simulated.
        time_of_day: The column of times of day, if `time` holds only dates.
        sheet: The sheet of a workbook. By default the one whose header names the columns.
        tick_zone: The zone in which a tick of a day or a month begins. By default `timezone`, or a zone
            that fits the times.
        event_id: A column that identifies a row. Rows with the same id count once.
        ignore_users: Ids that stand for nobody, such as a guest's 0. Their rows are dropped and counted.
        amount_of: With baskets, whether an amount is that of its `line`, or the total of the `basket`, on one
            line or on all. By default it is found from the log.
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
    decimal: DecimalMark | None = None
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
    event_id: str | None = None
    ignore_users: Names = ()
    amount_of: AmountOf | None = None

    def __post_init__(self) -> None:
        for key in ("features", "user_features", "final_marks", "ignore_users"):
            object.__setattr__(self, key, names_in(getattr(self, key)))
        check_settings(self, "data", at_least={"min_events": 0, "seed": 0, "skip_rows": 0, "test_share": 0})
        if self.validation_share + self.test_share >= 1:
            raise InputError(
                "data.validation_share and data.test_share leave nothing to train on: lower them."
            )

        if self.amount_of == "basket" and not self.baskets:
            raise InputError("data.amount_of is 'basket', but each row is an event: set data.baskets too.")

        if self.window is not None:
            length, _ = parse_duration(self.window, "data.window")
            if length == 0:
                refuse("data.window", self.window, "a duration above 0")
        if self.tick is not None:
            parse_duration(self.tick, "data.tick")
        zone_named(self.timezone)
        zone_named(self.tick_zone or "UTC", "data.tick_zone")

        separator = self.separator
        if separator is not None and not re.fullmatch(rb"[^\r\n]{1,4}", separator.encode()):
            wanted = "up to four characters, \\t for a tab, or \\s+ for runs of spaces"
            refuse("data.separator", separator, wanted)
        if len(self.quote) > 1 or self.quote in (separator, *"\n\r,;\t| "):
            refuse("data.quote", self.quote, "one character that is not a separator, or empty")
        try:
            "".encode(self.encoding)
        except LookupError:
            refuse("data.encoding", self.encoding, "an encoding such as utf-8, cp1252 or utf-16")


def names_in(given: Any) -> Names:
    """One name, several or `None`, as a tuple of text without repeats."""
    if given is None:
        return ()
    if isinstance(given, str) or not isinstance(given, Iterable):
        return (str(given),)
    return tuple(dict.fromkeys(map(str, given)))
