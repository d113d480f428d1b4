"""A log in any supported spelling is read back as the same events."""

import csv
import gzip
import io
import json
from datetime import UTC, date, datetime, time
from xml.sax.saxutils import quoteattr
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import xlsxwriter
from test_reading import events

from tpp_jax import InputError, InputWarning, load_events

ZONES = ["Europe/London", "Europe/Berlin", "America/Los_Angeles", "America/Halifax", "Asia/Kolkata"]
HEADER = ["user", "time", "mark"]
SPELLINGS = [
    *("%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M:%S %Z", "%d.%m.%Y %H:%M:%S %Z", "%m/%d/%Y %I:%M:%S %p %Z"),
    *("%a %b %d %H:%M:%S %Y %z", "%a %b %d %H:%M:%S %Z %Y", "%a, %d %b %Y %H:%M:%S %z (%Z)"),
    *("%a, %d %b %Y %H:%M:%S %Z", "[%d/%b/%Y:%H:%M:%S %z]", "[%a %b %d %H:%M:%S.%f %Y]"),
    *("%a %b %d %Y %H:%M:%S GMT%z (Some Time)", "%Y-%m-%d %H:%M:%S %z %Z", "%A, %d-%b-%y %H:%M:%S %Z"),
    *("%Y%m%d %H:%M:%S", "%d/%m/%Y %H.%M.%S"),
]


def delimited(separator):
    def write(path, rows):
        text = io.StringIO()
        csv.writer(text, delimiter="\0", quoting=csv.QUOTE_ALL).writerows(rows)
        path.write_text(text.getvalue().replace("\0", separator), encoding="utf-8")

    return write


def aligned(path, rows):
    path.write_text("".join("".join(f"{cell:>64}" for cell in row) + "\n" for row in rows), encoding="utf-8")


def workbook(path, rows, **others):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        for name, cells in (others | {"Log": rows}).items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(cells):
                sheet.write_row(number, 0, row)


def xes(path, rows):
    traces = "".join(
        f"<trace><string key='concept:name' value={quoteattr(user)}/>"
        + "".join(
            f"<event><string key='concept:name' value={quoteattr(mark)}><int key='concept:name' value='1'/>"
            f"</string><date key='time:timestamp' value={quoteattr(at)}/></event>"
            for name, at, mark in rows[1:]
            if name == user
        )
        + "</trace>"
        for user in {row[0] for row in rows[1:]}
    )
    path.write_bytes(gzip.compress(f"<log xmlns='http://www.xes-standard.org/'>{traces}</log>".encode()))


WRITERS = {
    "log.csv": delimited(","),
    "log.dat": delimited("::"),
    "log.txt": aligned,
    "log.xlsx": workbook,
    "log.xes.gz": xes,
    "log.json": lambda path, rows: path.write_text(
        json.dumps([dict(zip(HEADER, row, strict=True)) for row in rows[1:]])
    ),
    "log.parquet": lambda path, rows: pd.DataFrame(rows[1:], columns=HEADER).to_parquet(path),
}


def random_events(rng):
    seconds = np.append(rng.integers(1_610_000_000, 1_635_000_000, 11), 1_626_955_200)  # one on a 22nd
    users, marks = rng.choice(["007", "7", "Zoë", "a&b"], 12), rng.choice(["NA", "new order", "1.0"], 12)
    times = [datetime.fromtimestamp(second, UTC).replace(tzinfo=None) for second in seconds]
    return sorted(zip(users.tolist(), times, marks.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(len(SPELLINGS)))
def test_any_spelling_in_any_format_gives_the_same_events(seed, tmp_path):
    rng, name, zone = (
        np.random.default_rng(seed),
        list(WRITERS)[seed % len(WRITERS)],
        ZONES[seed % len(ZONES)],
    )
    wanted = random_events(rng)
    rows = [
        (user, at.replace(tzinfo=UTC).astimezone(ZoneInfo(zone)).strftime(SPELLINGS[seed]), mark)
        for user, at, mark in rng.permutation(np.array(wanted, object))
    ]
    WRITERS[name](tmp_path / name, [HEADER, *rows])
    data = load_events(tmp_path / name, timezone=zone)
    assert events(data) == wanted
    if data.config.time_format:  # as `eval` reads it
        assert (
            events(load_events(tmp_path / name, timezone=zone, time_format=data.config.time_format)) == wanted
        )


def times_of(texts, **settings):
    return [at for _, at, _ in events(load_events(pa.table({"time": texts}), **settings))]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("2021-07-14 09:05:07 BST", {}),
        ("2021-07-14 09:05:07 ast", {}),
        ("2021-07-14 09:05:07 PDT", {"timezone": "Europe/London"}),
        ("14|07|2021 09:05 IST", {"time_format": "%d|%m|%Y %H:%M %Z"}),
    ],
)
def test_an_abbreviation_is_never_guessed(text, settings):
    with pytest.raises(InputError, match=r"row 2: .*data.timezone"):
        times_of(["2021-07-14 09:05:07", text], **settings)


def test_an_abbreviation_tells_the_two_hours_of_a_change_of_clocks_apart():
    texts = ["2021-10-31 01:30:00 BST", "2021-10-31 01:30:00 GMT"]
    for settings in ({}, {"time_format": "%Y-%m-%d %H:%M:%S %Z"}):
        found = times_of(texts, timezone="Europe/London", **settings)
        assert found == [datetime(2021, 10, 31, hour, 30) for hour in (0, 1)]
    moscow = times_of(["2012-07-01 12:00:00 MSK", "2016-07-01 12:00:00 MSK"], timezone="Europe/Moscow")
    assert [at.hour for at in moscow] == [8, 9]


@pytest.mark.parametrize("pattern", ["%Y%m", "%Y-%m", "%m/%Y", "%b %Y"])
def test_months(pattern):
    months = [datetime(2021, 11, 1), datetime(2021, 12, 1), datetime(2022, 1, 1)]
    assert times_of([month.strftime(pattern) for month in months]) == months


def test_digits_that_may_be_dates_need_a_format():
    digits = [211229, 211230, 211231, 220101, 220102]
    with pytest.raises(InputError, match=r"data.time_format.*%y%m%d"):
        times_of(digits)
    assert times_of(digits, time_format="number") == digits
    assert times_of([202112, 202113]) == [202112, 202113]


@pytest.mark.parametrize(
    ("times", "pattern"),
    [
        (["23:41:07"], None),
        ([time(23, 41)], None),
        (["23:41:07"], "%H:%M:%S"),
        (["Jul 14 23:41:07"], "%b %d %H:%M:%S"),
        ([datetime(1900, 1, 1, 23, 41)], None),
    ],
)
def test_times_without_a_date_are_refused(times, pattern):
    with pytest.raises(InputError, match=r"no (whole )?date.*data.time_of_day"):
        times_of(times, time_format=pattern)


def test_a_date_and_a_time_of_day_in_two_columns(tmp_path):
    (tmp_path / "a.csv").write_text("day,clock\n14/07/2021,9:05:07 PM\n")
    workbook(tmp_path / "a.xlsx", [["day", "clock"], [date(2021, 7, 14), time(21, 5, 7)]])
    frame = pd.DataFrame({"day": pd.to_datetime(["2021-07-14"]), "clock": pd.to_timedelta(["21:05:07"])})
    for source in (tmp_path / "a.csv", tmp_path / "a.xlsx", frame):
        data = load_events(source, time="day", time_of_day="clock", timezone="Europe/Berlin")
        assert events(data) == [("all", datetime(2021, 7, 14, 19, 5, 7), "event")]
    with pytest.raises(InputError, match="'day' or 'clock' is missing"):
        load_events(frame.assign(clock=None), time="day", time_of_day="clock")


@pytest.mark.parametrize(
    "content",
    [
        "user time  mark\n   a    1 x\n  bb   20 y  \n",
        "user note time mark\na  1 x\nbb n 20 y\n",
        "user,time,mark,features\na,1,x,0.1,-2,3e-4\nbb,20,y,1,2,3\n",
        '"user","time","mark"\n"1","a",1,"x"\n"2","bb",20,"y"\n',
    ],
    ids=["aligned", "empty between single spaces", "short header", "row names"],
)
def test_layouts(content, tmp_path):
    (tmp_path / "log.txt").write_text(content)
    assert events(load_events(tmp_path / "log.txt")) == [("a", 1, "x"), ("bb", 20, "y")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user  time  mark  note\n   a     1     x     n\n   b     2           n\n", "line 3 has fewer"),
        ("user,time,mark\na,1,5,7\nb,2,5,8\n", "data.skip_rows"),
        ("user,time\na,1,234,567\nb,2,345,678\n", "more than the 2 field"),
    ],
)
def test_fields_that_could_be_shifted_are_refused(content, message, tmp_path):
    (tmp_path / "log.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        load_events(tmp_path / "log.txt")


def test_a_workbook_s_cells_sheets_and_rows(tmp_path):
    path, at = tmp_path / "book.xlsx", datetime(2021, 7, 14, 9, 5, 7)
    rows = [["Orders"], [], HEADER, [17850, at, "x"], ["007", date(2021, 7, 15), 1.5]]
    workbook(path, rows, About=[["Exported in July"]])
    assert events(load_events(path)) == [("007", datetime(2021, 7, 15), "1.5"), ("17850", at, "x")]
    workbook(path, rows, Other=[[], HEADER, ["a", "soon", "x"]])
    with pytest.raises(InputError, match=r"'Other', 'Log'.*data.sheet"):
        load_events(path)
    with pytest.raises(InputError, match="row 3: cannot read the time 'soon'"):
        load_events(path, sheet="other")


def test_each_trace_is_a_user_and_attributes_are_columns(tmp_path):
    event = "<event><date key='time:timestamp' value='2021-07-14T09:00:00Z'/>{}</event>"
    named, step = "<string key='concept:name' value='a'/>", "<string key='concept:name' value='x'/>"
    traces = [named + event.format(step), named + event.format(step + "<int key='cost' value='3'/>")]
    traces = "".join(f"<trace>{trace}</trace>" for trace in [*traces, event.format(step), ""])
    (path := tmp_path / "log.xes").write_text(f"<log>{traces}</log>")
    data = load_events(path, features="cost")
    assert data.user_ids == ("a", "a (2)", "trace 3")
    assert data.sequences.details[0].to_pylist() == [None, "3", None]
    path.write_text(f"<log>{traces}")
    with pytest.raises(InputError, match="cannot be read as XES"):
        load_events(path)


def test_a_folder_s_name_gives_only_a_column_that_the_file_lacks(tmp_path):
    (folder := tmp_path / "user=7" / "mark=007").mkdir(parents=True)
    pd.DataFrame({"user": ["a", "b"], "time": [1, 2]}).to_parquet(folder / "log.parquet")
    assert events(load_events(folder / "log.parquet")) == [("a", 1, "007"), ("b", 2, "007")]


def test_a_column_of_objects_keeps_every_value():
    users = pd.Series([7] * 2501 + ["007", 2**60 + 1, 17850.0] + [7] * 2501, dtype=object)
    data = load_events(pd.DataFrame({"user": users, "time": np.arange(len(users))}))
    assert set(data.user_ids) == {"7", "007", str(2**60 + 1), "17850"}
    marks = pd.Series([[7]] * 2501 + [["007"]] + [[7]] * 2501)
    data = load_events(pd.DataFrame({"T": 2.0, "times": [[1.0]] * len(marks), "marks": marks}))
    assert set(data.sequences.labels) == {"7", "007"}


def test_columns_of_unusual_types_do_no_harm_and_can_be_used():
    months = pd.period_range("2021-01", periods=3, freq="M")
    frame = pd.DataFrame({"time": [1, 2, 3], "month": months, "band": pd.cut([1, 5, 9], [0, 5, 10])})
    frame = frame.assign(z=1j, half=np.float16(1), kinds=pd.Categorical(months), any=[{}, [1], object()])
    wide = polars.DataFrame({"time": [1, 2, 3]}).with_columns(wide=polars.lit(1, polars.Int128))
    for source in (frame, wide, pa.table(frame[["time", "band", "half"]])):
        assert [at for _, at, _ in events(load_events(source))] == [1, 2, 3]
    data = load_events(frame, time="month", mark="band")
    assert events(data)[1:] == [
        ("all", datetime(2021, 2, 1), "(0, 5]"),
        ("all", datetime(2021, 3, 1), "(5, 10]"),
    ]
    assert isinstance(frame["month"].dtype, pd.PeriodDtype)
    with pytest.raises(InputError, match="type of column 'wide'"):
        load_events(wide, mark="wide")


def test_a_spreadsheet_s_serial_numbers_are_named_and_can_be_read_as_dates():
    log = pd.DataFrame({"time": [45322.5, 45474.3785532407]})
    with pytest.warns(InputWarning, match="time_format to spreadsheet"):
        load_events(log)
    stamps = load_events(log, time_format="spreadsheet", timezone="Europe/Paris").stamps
    found = pd.to_datetime(stamps, unit="D").round("ms")
    assert list(map(str, found)) == ["2024-01-31 11:00:00", "2024-07-01 07:05:07"]


@pytest.mark.parametrize(
    "text", ["14/Mar/24 9:05 AM", "14/mar/24 9:05 am", "14MAR24:09:05:00", "14-MAR-24 09.05.00.000000 AM"]
)
def test_the_dates_of_jira_sas_and_oracle(text):
    assert times_of([text]) == [datetime(2024, 3, 14, 9, 5)]


def clocks_of(clocks, day="20240314", **settings):
    data = load_events(pa.table({"time": [day] * len(clocks), "at": clocks}), time_of_day="at", **settings)
    return [f"{at:%H:%M:%S}" for _, at, _ in events(data)], data.config.time_format


def test_times_of_day_in_bare_digits_with_or_without_their_first_zeros():
    wanted = ["00:00:00", "00:05:07", "01:05:07", "14:27:11"]
    assert clocks_of(["000000", "000507", "010507", "142711"]) == (wanted, "%Y%m%d %H%M%S")
    assert clocks_of([0, 507, 10507, 142711], day="2024-03-14") == (wanted, "%Y-%m-%d %H%M%S")
    assert clocks_of(["0507", "1427"]) == (["05:07:00", "14:27:00"], "%Y%m%d %H%M")
    assert times_of(["20240314 090507"]) == [datetime(2024, 3, 14, 9, 5, 7)]
    with pytest.raises(InputError, match=r"row 1: .*could be hours and minutes.*time_format"):
        clocks_of([507])
    assert clocks_of([507], time_format="%Y%m%d %H%M%S")[0] == ["00:05:07"]
    with pytest.raises(InputError, match="row 2: cannot read"):
        clocks_of([507, 142711], time_format="%Y%m%d %H%M")


@pytest.mark.parametrize(("unit", "factor"), [("ms", 10**3), ("s", 10**3), ("us", 10**6), (None, 10**9)])
def test_unix_times_in_two_units_are_refused(unit, factor):
    times = [1_710_407_107 * factor, 1_710_584_738, 1_710_772_031 * factor]
    with pytest.raises(InputError, match=r"row 2: 1 time.* 1710584738 are Unix time in seconds.*epoch_unit"):
        times_of(times, epoch_unit=unit)


def test_a_log_that_really_runs_on_from_1970_is_in_one_unit():
    milliseconds = [1_700_000_000, 60_000_000_000, 500_000_000_000, 1_700_000_000_000]
    assert times_of(milliseconds, epoch_unit="ms", end="2024-01-01") == milliseconds
