"""Untidy tables beside a log, and untidy features."""

import unicodedata
from datetime import date

import pandas as pd
import pytest

from tpp_jax import InputError, load_events
from tpp_jax.events.config import DataConfig
from tpp_jax.io.side_tables import read_calendar

LOG = pd.DataFrame({"user": ["Zoë", "b", "b"], "time": pd.date_range("2021-07-13", periods=3)})


def test_a_user_s_row_is_found_whatever_its_letter_case_and_unicode_form(tmp_path):
    (tmp_path / "users.csv").write_bytes(
        unicodedata.normalize("NFD", "USER;TOWN\nZoë;Köln\nb;Ulm\n").encode()
    )
    data = load_events(LOG, users_path=tmp_path / "users.csv", user_features="town")
    assert data.sequences.details["user feature town"].to_pylist() == ["Köln", "Ulm", "Ulm"]


def test_numbers_that_are_read_as_text_get_a_note():
    log = LOG.assign(size=["1", "2", "#DIV/0!"], cost=["1,5", "2,5", "3,5"], kind=["a", "b", "7"])
    notes = load_events(log, features=["size", "cost", "kind"], window="1d", mark="kind").summary()["notes"]
    assert [note.split("'")[1:4:2] for note in notes] == [["size", "#DIV/0!"], ["cost", "1,5"]]


@pytest.mark.parametrize("day", ["2021-01-14 18:00", pd.Timestamp("2021-01-14", tz="UTC")])
def test_a_calendar_keeps_its_days_and_its_decimals(day):
    config = DataConfig(timezone="Pacific/Auckland", decimal=",")
    table = read_calendar(pd.DataFrame({"date": [day], "cut": "0,25"}), config)
    assert table.to_pylist() == [{"date": date(2021, 1, 14), "cut": "0.25"}]


def test_a_calendar_s_doubtful_dates_get_a_remedy_that_applies():
    with pytest.raises(InputError, match=r"ambiguous.*order: write the calendar's dates"):
        read_calendar(pd.DataFrame({"date": ["01/02/2021"], "cut": 1}), DataConfig())
