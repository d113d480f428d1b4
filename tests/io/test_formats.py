"""A new file format is one function and one entry in the registry."""

import gzip
import pkgutil
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pytest
from test_reading import events

import tpp_jax
from tpp_jax.io import formats
from tpp_jax.io.formats.base import table_source

DIARY = "who=ann when=2024-01-31T09:30 paid=2.5\nwho=007 when=2024-02-01T10:00 paid=4\n"


def open_diary(file):
    """A toy format, with a record of `key=value` pairs on each line."""
    with file.open() as stream:
        lines = stream.read().decode(file.config.encoding).splitlines()
    records = [dict(pair.split("=") for pair in line.split()) for line in lines]
    aliases = {"user": "who", "time": "when"}
    return table_source(file, pa.Table.from_pylist(records), aliases=aliases, notes=["Read as a diary."])


@pytest.fixture(autouse=True)
def diaries_are_registered(monkeypatch):
    monkeypatch.setitem(formats.FORMATS, ".diary", f"{__name__}:open_diary")


@pytest.mark.parametrize(("name", "compress"), [("log.diary", bytes), ("LOG.DIARY.GZ", gzip.compress)])
def test_a_registered_format_loads_a_log(name, compress, tmp_path):
    (tmp_path / name).write_bytes(compress(DIARY.encode()))
    data = tpp_jax.load_events(tmp_path / name, amount="paid")
    assert events(data) == [
        ("007", datetime(2024, 2, 1, 10), "event"),
        ("ann", datetime(2024, 1, 31, 9, 30), "event"),
    ]
    assert data.sequences.details["amount"].to_pylist() == [4, 2.5]
    assert "Read as a diary." in data.summary()["notes"]


def test_a_registered_format_serves_for_side_tables_too(tmp_path):
    (tmp_path / "log.diary").write_text(DIARY)
    (tmp_path / "users.diary").write_text("who=ann town=Ulm\n")
    data = tpp_jax.load_events(tmp_path / "log.diary", users_path=tmp_path / "users.diary")
    assert data.sequences.details["user feature town"].to_pylist() == [None, "Ulm"]


def test_columns_that_differ_only_in_letter_case_stay_apart(tmp_path):
    (tmp_path / "log.diary").write_text("when=1 paid=2 PAID=3\n")
    for column, amount in (("paid", 2), ("PAID", 3)):
        data = tpp_jax.load_events(tmp_path / "log.diary", amount=column)
        assert data.sequences.details["amount"].to_pylist() == [amount]


def test_errors_name_the_rows_of_a_registered_format(tmp_path):
    (tmp_path / "log.diary").write_text(DIARY + "who=bob when=soon paid=1\n")
    with pytest.raises(tpp_jax.InputError, match=r"log\.diary, row 3: cannot read the time 'soon'"):
        tpp_jax.load_events(tmp_path / "log.diary")


def test_every_registered_format_exists_and_is_in_the_manual(monkeypatch):
    monkeypatch.delitem(formats.FORMATS, ".diary")
    manual = (Path(__file__).parents[2] / "docs/reference/input.md").read_text(encoding="utf-8")
    for suffix, name in formats.FORMATS.items():
        assert callable(pkgutil.resolve_name(name))
        assert f"`{suffix}`" in manual
