"""Ids that an export has mangled are restored, refused or noted, in every format."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter

from tpp_jax import InputError, InputWarning, load_events

pytestmark = pytest.mark.filterwarnings("error::tpp_jax.InputWarning")


def log_of(users, **columns):
    return pd.DataFrame({"user": users, "time": range(len(users)), **columns})


def notes(source, **settings):
    return " ".join(load_events(source, **settings).summary()["notes"])


def saved(users, folder):
    """The log as CSV, JSON Lines and a workbook, and as a frame of mixed types."""
    log = log_of(pd.Series(users, dtype=object))
    log.to_csv(folder / "log.csv", index=False)
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, log.to_dict("records"))))
    with xlsxwriter.Workbook(folder / "log.xlsx") as book:
        sheet = book.add_worksheet()
        for n, row in enumerate([log.columns, *log.to_numpy()]):
            sheet.write_row(n, 0, row)
    return [log, *folder.iterdir()]


def test_an_id_that_was_written_as_a_float_is_the_same_user(tmp_path):
    for source in saved(
        [101, 101.0, "101.00", "101,0", "1.01E+02", "1e+05", "1.2345678E7", "1.000", "1.5"], tmp_path
    ):
        assert load_events(source).user_ids == ("1.000", "1.5", "101", "100000", "12345678"), source


def test_ids_that_only_resemble_floats_stay_as_they_are():
    users = ["12e45678", "{4F2A-11}", "[deleted]", "007.0", "9007199254740993", "Nan", "NA"]
    assert set(load_events(log_of(users)).user_ids) == set(users)


def test_the_users_table_matches_ids_that_were_written_as_floats():
    data = load_events(log_of([101]), users_path=pd.DataFrame({"user": ["101.0"], "town": "Ulm"}))
    assert data.log.details["user feature town"].to_pylist() == ["Ulm"]


def test_rounded_ids_are_refused(tmp_path):
    sources = [
        *saved(["a", float(2**53)], tmp_path),
        log_of([1, float(2**53)]),
        log_of(np.float32([1, 2**24])),
    ]
    sources += [log_of(["1", text]) for text in ("7.3E+12", "7,30123E+12")]
    sources.append(log_of(["1", "123456789012345000", "987654321098765000"]))
    for source in sources:
        with pytest.raises(InputError, match=r"row [23].*: the id .* was rounded"):
            load_events(source)


def test_words_for_a_missing_id_are_no_user():
    log = log_of(["101", "\\N", "NULL", "(not set)", "nan", "NA", "102"])
    with pytest.raises(InputError, match=r"row 2: .* missing, written as '\\N' \(5 such"):
        load_events(log)
    data = load_events(log, incomplete_rows="drop")
    assert (data.user_ids, data.report.dropped) == (("101", "102"), {"rows without a user": 5})


def test_a_guest_is_pointed_out_and_can_be_ignored():
    log = log_of([0, 0, 0, "0.0", 5001, 5002])
    with pytest.warns(InputWarning, match="'0' has 4 of 6 rows.*data.ignore_users"):
        assert "'0' has 4" in notes(log)
    data = load_events(log_of([*log["user"], "NULL"]), ignore_users=[0.0, "NULL", "x'); DROP TABLE rows; --"])
    assert (data.user_ids, data.report.dropped) == (("5001", "5002"), {"rows of data.ignore_users": 5})
    assert "ignore_users" not in notes(log_of([0, 0, 1, 2]))
    assert "'99999' has 10 of 20 rows" in notes(log_of([*range(10), *[99_999] * 10]))


@pytest.mark.parametrize(
    "pair", [("Ann@x.org", "ann@x.org"), ("A B", "A\u00a0B"), ("007", "7"), ("101", "１０１")]
)
def test_users_that_look_alike_get_a_note(pair):
    assert f"Users such as {pair[0]!r} and {pair[1]!r} look alike" in notes(log_of([*pair, "bob"]))


def test_mangled_marks_are_pointed_out():
    with pytest.warns(InputWarning, match=r"'4\.00638E\+12' look rounded"):
        assert "'7' and '7.0' look alike" in notes(log_of(list("abc"), mark=["4.00638E+12", "7", "7.0"]))


def test_a_field_of_an_object_can_be_named_but_the_object_cannot(tmp_path):
    records = [
        {"User": {"id": 2**53 + user, "orders": n}, "at": {"utc": {"day": n}}, "p": {"it's/a.b": mark}}
        for n, (user, mark) in enumerate([(1, "tea"), (2, "mug"), (1, "mug")])
    ]
    (tmp_path / "log.json").write_text(json.dumps(records))
    pd.DataFrame(records).to_parquet(tmp_path / "log.parquet")
    pd.DataFrame(records).map(json.dumps).to_csv(tmp_path / "log.csv", index=False)
    settings = {"time": "at.utc.day", "mark": "p.it's/a.b"}
    for source in (pd.DataFrame(records), pa.Table.from_pylist(records), *tmp_path.iterdir()):
        log = load_events(source, user="user.id", **settings).log
        assert log.user_ids == (str(2**53 + 1), str(2**53 + 2)), source
        assert (log.stamp.tolist(), [log.labels[mark] for mark in log.mark]) == (
            [0, 2, 1],
            ["tea", "mug", "mug"],
        )
        with pytest.raises(InputError, match=r"holds an object.* such as 'User\.id'"):
            load_events(source, **settings)
    with pytest.raises(InputError, match="no object in column 'p' has the field 'colour'"):
        load_events(tmp_path / "log.json", user="user.id", features="p.colour", **settings)
    with pytest.raises(InputError, match="'p' holds an object"):
        load_events(tmp_path / "log.json", user="user.id", time="at.utc.day", mark="p")
