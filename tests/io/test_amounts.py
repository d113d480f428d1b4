"""Amounts as people write them, and totals of orders, give the right sum or a refusal."""

import json
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from tpp_jax import InputError, InputWarning, load_events
from tpp_jax.io import cache
from tpp_jax.io.inspection import describe
from tpp_jax.io.loading import prepare
from tpp_jax.runs.observed import amounts_with_estimates

pytestmark = pytest.mark.filterwarnings("error::tpp_jax.InputWarning")


def log_of(paid, **columns):
    return pd.DataFrame({"time": range(len(paid)), "paid": paid, **columns})


def amounts(source, amount="paid", **settings):
    return load_events(source, amount=amount, **settings).log.details["amount"].to_numpy()


WRITTEN = [
    {"$12.50": 12.5, "$1,250": 1250, "-$3": -3, "$-4": -4, "($5.00)": -5, "$ -": 0, "$.75": 0.75, "30": 30},
    {"12,50 €": 12.5, "1.250 €": 1250, "1\u202f250,00\u00a0€": 1250, "−3 €": -3, "7,- €": 7, "4,5-": -4.5},
    {"CHF 1'250.00": 1250, "CHF 1’250": 1250, "chf 2.125": 2.125, "NULL": np.nan, "\\N": np.nan},
    {"Rs.1,25,000": 125_000, "Rs. 900": 900, "25,000": 25_000},
    {"1 250,00": 1250, "25.000": 25_000, "-1,125": -1.125, ",75": 0.75, "1,5E+3": 1500},
    {"1.250.000": 1_250_000, "25.000": 25_000, "900": 900},
    {"0.125": 0.125, "25.000": 25, "-1,200": -1200},
    {"120 kr.": 120, "1 200 kr.": 1200},
]


@pytest.mark.parametrize("written", WRITTEN, ids=lambda written: next(iter(written)))
def test_amounts_are_read_as_people_write_them(written):
    np.testing.assert_array_equal(amounts(log_of(list(written))), list(written.values()))


@pytest.mark.parametrize(("text", "other"), [("25.000", ","), ("25,000", "."), ("$25,000", ".")])
def test_an_ambiguous_amount_is_refused_with_advice_that_holds(text, other):
    log, own = log_of(["900", text]), text[-4]
    advice = f"row 2: .*data.decimal to '{other}' if it is 25000, or to '{own}' if it is 25.$"
    with pytest.raises(InputError, match=advice):
        amounts(log)
    assert amounts(log, decimal=other).tolist() == [900, 25_000]
    assert amounts(log, decimal=own).tolist() == [900, 25]


@pytest.mark.parametrize(
    ("paid", "settings", "message"),
    [
        (["$5", "3", "5 €"], {}, r"row 3: .*'5 €'.* another currency than '\$5'"),
        (["US$5", "CA$5"], {}, "another currency"),
        (["12.50", "12,50"], {}, "row 2: .*another decimal mark than '12.50'"),
        (["12,50"], {"decimal": "."}, "set data.decimal to ','"),
        (["1", "inf"], {}, "row 2: .*not a finite number"),
        *(
            ([text], {}, "is not a number")
            for text in ("12k", "5%", "1,23,4", "--5", "12.50 CR", "1.250 000,5")
        ),
    ],
)
def test_amounts_that_cannot_be_added_are_refused(paid, settings, message):
    with pytest.raises(InputError, match=message):
        amounts(log_of(paid), **settings)


def test_a_column_of_currencies_must_hold_only_one():
    log = log_of([1, None, 3], Currency=["usd", "GBP", "USD"])
    assert np.nansum(amounts(log)) == 4
    mixed = log.fillna(2)
    with pytest.raises(InputError, match=r"row 2: the currency is 'GBP', and above it 'USD'.*'paid_usd'"):
        amounts(mixed)
    assert amounts(mixed.rename(columns={"paid": "paid_usd"}), "paid_usd").sum() == 6
    with pytest.raises(InputError, match="row 2: the currency is 'EUR'"):
        amounts(log_of([{"value": 1, "currency_code": code} for code in ("USD", "EUR")]), "paid.value")


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_stored_number_is_never_taken_for_thousands(decimal, tmp_path):
    cells = [1.125, "900"]
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        sheet = book.add_worksheet()
        for n, row in enumerate([("time", "paid"), *enumerate(cells)]):
            sheet.write_row(n, 0, row)
    records = [{"time": n, "paid": cell, "order": {"paid": cell}} for n, cell in enumerate(cells)]
    (tmp_path / "log.json").write_text(json.dumps(records))
    log_of([Decimal("1.125"), Decimal(900)]).to_parquet(tmp_path / "log.parquet")
    for source in (log_of(cells), log_of([1.125, 900]), *tmp_path.iterdir()):
        assert amounts(source, decimal=decimal).tolist() == [1.125, 900], source
    assert amounts(tmp_path / "log.json", "order.paid", decimal=decimal).tolist() == [1.125, 900]


def test_a_later_file_is_read_with_what_the_first_showed(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SMALLEST_CACHED", 0)
    log_of(["1,5", "2"], time=[1, 1], mark=["a", "b"]).to_csv(tmp_path / "log.csv")
    config = load_events(tmp_path / "log.csv", amount="paid", baskets=True, cache=tmp_path).config
    later = prepare(replace(config, use_cache=False), log_of(["25.000"] * 2, time=[1, 1], mark=["a", "b"]))
    assert later.summary()["amount_total"] == 50_000


def test_inspect_shows_the_sum_and_range_of_the_known_amounts():
    data = load_events(log_of([0.1, 0.2, None, 1250]), amount="paid")
    summary = data.summary()
    assert [summary[f"amount_{key}"] for key in ("total", "min", "median", "max")] == [1250.3, 0.1, 0.2, 1250]
    assert "'paid': total 1,250.3; 0.1 to 1,250, median 0.2; unknown for 1 events" in describe(data)
    assert load_events(log_of([np.nan]), amount="paid").summary()["amount_total"] is None


def test_in_a_backtest_an_unknown_amount_is_the_user_s_usual_one_and_never_zero():
    log = load_events(log_of([10, None, 30, None, 80], user=list("aabab")), amount="paid").log
    # Everyone's mean is 20 before the cutoff and 40 in all, and it counts as one more amount of user a.
    assert amounts_with_estimates(log, cutoff=3).tolist() == [10, 15, 25, 30, 80]


ORDERS = pd.DataFrame(
    [
        *(("a", 1, mark, price) for mark, price in [("tea", 2), ("mug", 8), ("jam", 3)]),
        *(("a", 2, mark, price) for mark, price in [("tea", 2), ("jam", 3)]),
        *(("b", 1, mark, price) for mark, price in [("mug", 8), ("tea", 2)]),
        ("b", 3, "mug", 8),
    ],
    columns=["user", "time", "mark", "price"],
)
ORDERS["on_all"] = ORDERS.groupby(["user", "time"])["price"].transform("sum")
ORDERS["on_first"] = ORDERS["on_all"].mask(ORDERS.duplicated(["user", "time"]))


@pytest.mark.parametrize(
    ("column", "meaning"), [("price", "line"), ("on_all", "basket"), ("on_first", "basket")]
)
def test_lines_and_totals_give_the_same_baskets(column, meaning):
    data = load_events(ORDERS, amount=column, baskets=True)
    assert data.log.details["amount"].to_pylist() == [13, 5, 10, 8]
    assert data.config.amount_of == meaning
    assert not any("no amount" in note for note in data.summary()["notes"])


@pytest.mark.parametrize(("column", "as_lines"), [("on_all", 39), ("on_first", np.nan)])
def test_one_basket_does_not_show_what_its_amounts_are_of(column, as_lines):
    with pytest.raises(InputError, match=r"data\.amount_of"):
        amounts(ORDERS[:3], column, baskets=True)
    assert amounts(ORDERS[:3], column, baskets=True, amount_of="basket").tolist() == [13]
    np.testing.assert_array_equal(amounts(ORDERS[:3], column, baskets=True, amount_of="line"), [as_lines])


def test_flat_prices_and_fares_are_not_taken_for_totals():
    assert amounts(ORDERS.assign(paid=2), baskets=True).tolist() == [6, 4, 4, 2]
    with pytest.raises(InputError, match=r"data\.amount_of"):
        amounts(ORDERS.assign(paid=ORDERS["user"].map({"a": 2, "b": 3})), baskets=True)


@pytest.mark.parametrize("baskets", [False, True])
def test_equal_amounts_are_ambiguous_where_a_whole_order_has_one_mark(baskets):
    with pytest.raises(InputError, match=r"data\.amount_of"):
        amounts(ORDERS.assign(mark=ORDERS["time"] % 2), "on_all", baskets=baskets)


def test_two_orders_in_one_basket_are_summed_and_a_basket_without_a_total_is_unknown():
    log = ORDERS.assign(paid=[10, 3, 10, None, None, 10, 10, 8])
    with pytest.warns(InputWarning, match="1 basket.* several totals"):
        np.testing.assert_array_equal(amounts(log, baskets=True, amount_of="basket"), [13, np.nan, 10, 8])


def test_totals_do_not_pass_for_the_amounts_of_lines():
    for column in ("on_all", "on_first"):
        with pytest.raises(InputError, match=r"Set data\.baskets"):
            amounts(ORDERS, column)
    views_and_orders = ORDERS.assign(mark=ORDERS["on_first"].isna())
    assert np.nansum(amounts(views_and_orders, "on_first")) == 36
    assert amounts(ORDERS, "on_all", amount_of="line").sum() == 77
    with pytest.warns(InputWarning, match="look like totals"):
        amounts(ORDERS, "on_all", baskets=True, amount_of="line")
    with pytest.raises(InputError, match=r"set data\.baskets too"):
        amounts(ORDERS, "on_all", amount_of="basket")
