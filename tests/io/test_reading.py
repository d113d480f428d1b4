"""Files as people save them give the events of the clean file."""

import bz2
import gzip
import json
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas
import polars
import pyarrow
import pytest

from tpp_jax.errors import InputError
from tpp_jax.io.inspection import describe
from tpp_jax.io.loading import load_events, prepare

ROWS = [
    ("007", datetime(2024, 1, 3, 9, 15), "NA"),
    ("7", datetime(2024, 1, 14, 10, 0), "#view"),
    ("007", datetime(2024, 2, 20, 18, 45), "null"),
    ("Zoë", datetime(2024, 3, 5, 7, 0), "it's"),
    ("Zoë", datetime(2024, 3, 25, 23, 59), "購入"),
]
HEADER = ("user", "time", "mark")


def table(separator=",", spell=str, header=HEADER, rows=ROWS):
    lines = [header, *((user, spell(time), mark) for user, time, mark in rows)]
    return "".join(separator.join(line) + "\n" for line in lines if line)


def events(data):
    users = np.repeat(data.user, np.diff(data.sequences.offsets))
    triples = zip(users, data.clock.output(data.stamps).tolist(), data.sequences.marks, strict=True)
    return sorted((data.user_ids[user], time, data.sequences.labels[mark]) for user, time, mark in triples)


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def clean():
    data = load_events(pandas.DataFrame(ROWS, columns=HEADER), window="7d")
    assert events(data) == sorted(ROWS)
    return data.fingerprint


RECORDS = [dict(user=user, time=f"{time:%m/%d/%Y %H:%M}", mark=mark) for user, time, mark in ROWS]
SAVED = {
    "clean.csv": table(),
    "tabs.tsv": table("\t"),
    "semicolons.csv": table(";"),
    "bars.txt": table("|"),
    "spaces.txt": table(" ", datetime.isoformat),
    "padded.csv": table(", "),
    "bom.csv": "\ufeff" + table(),
    "crlf.csv": table().replace("\n", "\r\n"),
    "mixed_line_ends.csv": table().replace("\n", "\r\n", 2),
    "no_last_line_end.csv": table().rstrip(),
    "header.csv": table(header=(" User", "TIME ", '"Mark"')),
    "empty_rows.csv": "\n" + table().replace("\n", "\n\n,,\n  \n"),
    "title.csv": "Events by user and time\n\n" + table(),
    "padded_title.csv": "Export, 2024;;\n;;\n" + table(";"),
    "reversed.csv": table(rows=ROWS[::-1]),
    "extra_column.csv": table().replace("\n", ',"a, ""b""\nc"\n').replace('mark,"a, ""b""\nc"', "mark,note"),
    "short_rows.csv": table(header=(*HEADER, "note")),
    "it's [1].csv": table(),
    "LOG.CSV.GZ": gzip.compress(table().encode()),
    "log.csv.bz2": bz2.compress(table().encode()),
    "log.csv.zst": pyarrow.compress(table().encode(), "zstd", asbytes=True),
    "array.json": json.dumps(RECORDS, indent=1),
    "lines [1].jsonl": "\n".join(map(json.dumps, RECORDS)),
    "lines.jsonl.gz": gzip.compress("\n".join(map(json.dumps, RECORDS)).encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_untidy_files_equal_the_clean_one(name, save, clean):
    assert load_events(save(SAVED[name], name), window="7d").fingerprint == clean


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%dT%H:%M:%S.%f%z", "%Y-%m-%d %H:%M:%S %z", "%d/%b/%Y:%H:%M:%S %z", "%Y/%m/%d %H:%M"),
        *("%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%B %d, %Y %H:%M", "%Y%m%d%H%M%S"),
        "%a %b %d %H:%M:%S %z %Y",
    ],
)
def test_spellings_of_dates(pattern, save, clean):
    def spell(time):
        zone = timezone(timedelta(hours=time.month * 2 - 5, minutes=30)) if "%z" in pattern else UTC
        return time.replace(tzinfo=UTC).astimezone(zone).strftime(pattern)

    assert load_events(save(table(";", spell)), window="7d").fingerprint == clean


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (table().encode("utf-16"), dict(encoding="utf-16")),
        (table().encode("gb18030"), dict(encoding="gb18030")),
        (table("^"), dict(separator="^")),
        (table("\t"), dict(separator="\\t")),
        ("user,time,mark\nof an older export\n" + table(), dict(skip_rows=2)),
        (table(header=()), dict(header=False, user="column0", time="column1", mark="column2")),
        (table(spell=lambda time: f"{time:%Hh%M %j %Y}"), dict(time_format="%Hh%M %j %Y")),
        (
            table(header=('a"; DROP TABLE rows; --', "t'", "$1")),
            dict(user='a"; DROP TABLE rows; --', time="t'", mark="$1"),
        ),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_reading_options(content, settings, save, clean):
    assert load_events(save(content), window="7d", **settings).fingerprint == clean


@pytest.mark.parametrize(("unit", "size"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_unix_time_as_text_comes_back_as_unix_time(unit, size, save):
    rows = [(user, int(time.replace(tzinfo=UTC).timestamp()) * size, mark) for user, time, mark in ROWS]
    data = load_events(save(table(spell='"{}"'.format, rows=rows)), epoch_unit=unit, window=86_400 * size)
    assert events(data) == sorted(rows)
    assert (data.window, data.config.tick) == (1, "1min")


def test_frames_parquet_and_globs(tmp_path, save, clean):
    frame = pandas.DataFrame(ROWS, columns=HEADER)
    frame.to_parquet(tmp_path / "log.parquet")
    save(table(rows=ROWS[:2]), "part-1.csv")
    save(table(";", rows=ROWS[2:]), "part-2.csv")
    zoned = frame.assign(time=frame.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    sources = [tmp_path / "log.parquet", tmp_path / "part-*.csv", zoned, frame.set_index("time")]
    sources += [frame.astype({"mark": "category"}), pyarrow.table(frame)]
    sources += [polars.from_pandas(frame), polars.from_pandas(frame).lazy()]
    assert {load_events(source, window=timedelta(days=7)).fingerprint for source in sources} == {clean}


def test_each_time_stays_with_its_row_in_a_large_file(tmp_path):
    rng = np.random.default_rng(0)
    seconds = rng.permutation(150_000)
    moments = np.datetime64("2024-01-01T00:00:00") + seconds
    polars.DataFrame(dict(user=seconds % 97, time=moments.astype(str), mark=seconds % 89)).write_csv(
        tmp_path / "a.csv"
    )
    data = load_events(tmp_path / "a.csv", window="1h")
    read = (data.clock.output(data.stamps) - moments.min()) // np.timedelta64(1, "s")
    np.testing.assert_array_equal(np.sort(read), np.arange(150_000))
    np.testing.assert_array_equal(np.repeat(data.user, np.diff(data.sequences.offsets)), read % 97)
    np.testing.assert_array_equal(data.sequences.marks, read % 89)


def test_ids_that_pandas_made_floats_are_whole_again():
    data = load_events(pandas.DataFrame(dict(user=[17850.0, 2.0], time=[1.5, 2.0], mark=[0.5, 10.0])))
    assert (data.user_ids, data.sequences.labels) == (("2", "17850"), ("0.5", "10"))


def test_decimal_commas_and_unquoted_fields(save):
    path = save('user\ttime\tmark\na\t1,5\t"Heroes\na\t2\t12" mix\n')
    assert events(load_events(path, decimal=",", quote="")) == [("a", 1.5, '"Heroes'), ("a", 2, '12" mix')]


def test_unnamed_columns_are_one_user_and_one_mark_with_a_note(save):
    summary = load_events(save(table(header=("customer", "time", "product")))).summary()
    assert (summary["users"], summary["marks"], summary["events"]) == (1, 1, 5)
    for key in ("data.user", "data.mark"):
        assert any(key in note and "'customer', 'product'" in note for note in summary["notes"])
    alone = load_events(save("time\n1\n2\n"), window=1).summary()
    assert not alone["notes"] and not alone["dropped"]


def test_inspect_tells_what_was_dropped_and_what_is_doubtful(save):
    extra = ",,\n,2024-01-05,x\nb,2024-01-05T10:00+01:00,na\nb,2025-01-01,x\n"
    data = load_events(save("Title\n" + table() + extra), incomplete_rows="drop", end="2024-04-01")
    summary = json.loads(json.dumps(data.summary()))
    assert [summary[key] for key in ("users", "events", "marks")] == [4, 6, 6]
    assert summary["dropped"] == {"empty rows": 1, "rows without a user": 1, "events at or after data.end": 1}
    text = describe(data)
    for part in ("2024-01-03T09:15:00Z to 2024-04-01", "suggested 7d", "1 row without a user", "1 line(s)"):
        assert part in text
    assert "above count only what lies in the span" in text
    assert "read as UTC" in text and "'NA' and 'na'" in text


def test_unix_time_without_its_unit_gets_a_note(save):
    path = save("time\n1700000000\n1700000100\n")
    assert "data.epoch_unit to s" in describe(load_events(path))
    assert "1970" in describe(load_events(path, epoch_unit="ms"))


def test_the_filled_config_reads_a_tiny_file_the_same_way(save):
    first = load_events(save(table(spell=lambda time: f"{time:%d/%m/%Y %H:%M}")))
    tiny = prepare(replace(first.config, path=str(save("user,time,mark\nz,01/02/2024 10:00,x\n", "new.csv"))))
    assert events(tiny) == [("z", datetime(2024, 2, 1, 10), "x")]
    assert (tiny.window, tiny.config.tick) == (first.window, "1min")


BAD = {
    "empty": ("", {}, "is empty"),
    "blank": ("\n \n", {}, "is empty"),
    "header only": ("user,time,mark\n", {}, "is empty"),
    "no column": (
        table(),
        dict(user="customer"),
        "no column 'customer', only 'user', 'time', 'mark'.*data.user",
    ),
    "no header": (table(header=()), {}, "no column 'time'.*data.header"),
    "twin columns": ("time,Time ,time\n1,2,3\n", {}, "2 columns called 'time'"),
    "missing time": (table() + "a,,x\n", {}, "row 6 .line 7.: the time .* missing.*data.incomplete_rows"),
    "missing user": (table() + ",2024-01-01,x\n", {}, "row 6 .line 7.: the user .* missing"),
    "impossible date": (
        table() + "a,2024-02-30,x\n",
        {},
        "row 6 .line 7.: cannot read the time '2024-02-30'",
    ),
    "after gaps": ('Title\n\ntime,note\n1,"a\nb"\n\nx,c\n', {}, "row 2 .line 7.: cannot read the time 'x'"),
    "impossible with offset": ("time\n2024-02-30 10:00 +0100\n", {}, "cannot read the time"),
    "infinite": ("time\n1\ninf\n", {}, "row 2 .line 3.: cannot read the time 'inf'"),
    "words": ("time\nyesterday\n", {}, "row 1 .line 2.: .*data.time_format"),
    "day or month": ("time\n01/01/2024\n01/02/2024\n", {}, "row 2 .line 3.: .*ambiguous.*data.time_format"),
    "short year": ("time\n01/02/03\n", {}, "ambiguous"),
    "both orders": ("time\n13/01/2024\n01/13/2024\n", {}, "row 2 .line 3.: cannot read"),
    "decimal comma": ("user;time\na;1\na;1,5\n", {}, "row 2 .line 3.: .*data.decimal"),
    "bare decimal comma": ("Title\nuser,time\na,1\na,1,5\n", {}, "line 4 has more than the 2 field"),
    "thousands": ("user;time\na;1.234\n", dict(decimal=","), "row 1 .line 2.: .*thousands"),
    "encoding": ("time,mark\n1,café\n".encode("cp1252"), {}, "data.encoding"),
    "open quote": ('time,note\n1,a\n2,"b\n3,c\n', {}, "quote is not closed.*data.quote"),
    "two stray quotes": ('time,mark\n1,"a\n2,b\n3,"c\n4,d\n', {}, "quote is not closed"),
    "milliseconds": ("time\n1700000000000\n", dict(epoch_unit="s"), "row 1 .line 2.: .*data.epoch_unit"),
    "nothing in range": (table(), dict(start="2030-01-01"), "no events"),
    "tiny window": (table(), dict(window="1s"), "above the limit.*such as 7d"),
    "lists": ('T,times\n2,"[1]"\n', {}, "JSON Lines"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_gets_one_line_that_names_the_file(case, save):
    content, settings, message = BAD[case]
    with pytest.raises(InputError, match=message) as caught:
        load_events(save(content), **settings)
    assert "log.csv" in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cut.csv.gz", gzip.compress(b"time\n" + b"".join(b"%d\n" % n for n in range(50_000)))[:-2000]),
        ("cut.jsonl.gz", gzip.compress(b'{"time": 1}\n' * 50_000)[:-20]),
        ("cut.jsonl", '{"time": 1}\n{"time": '),
        ("text.parquet", "time\n1\n"),
        ("numbers.json", "[1, 2]"),
        ("book.xlsx", "PK"),
    ],
    ids=lambda value: "",
)
def test_damaged_files_are_refused(name, content, save):
    with pytest.raises(InputError, match=name):
        load_events(save(content, name))


def test_a_fault_in_a_glob_names_its_own_file(save, tmp_path):
    save(table(), "a.csv")
    save(table(rows=[ROWS[0], ("a", "soon", "x")]), "b.csv")
    with pytest.raises(InputError, match=r"b\.csv, row 2"):
        load_events(tmp_path / "*.csv")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(widow="7d"), "did you mean 'window'"),
        (dict(window="7 parsecs"), "data.window"),
        (dict(window="1M"), "data.window"),
        (dict(window=0), "data.window"),
        (dict(window="7d"), "data.epoch_unit"),
        (dict(split="user"), "one of 'users', 'time'"),
        (dict(min_events="3"), "whole number"),
        (dict(test_share=0.95), "nothing to train on"),
        (dict(encoding="klingon"), "data.encoding"),
        (dict(time_format="%Q"), "data.time_format"),
        (dict(test_path="absent.csv"), "absent.csv: no such file"),
        (dict(test_path=[1]), "from a list"),
    ],
)
def test_bad_settings(settings, message, save):
    with pytest.raises(InputError, match=message):
        load_events(save("time\n1\n2\n"), **settings)


def test_importing_the_reader_leaves_the_table_libraries_unloaded():
    code = "import sys, tpp_jax.io.loading; print({'duckdb', 'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
