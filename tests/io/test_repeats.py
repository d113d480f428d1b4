"""Rows that overlapping exports repeat count once, and lines that are truly repeated stay."""

import numpy as np
import pandas as pd
import pytest

from tpp_jax import InputError, InputWarning, load_events
from tpp_jax.io.loading import read_rows

pytestmark = pytest.mark.filterwarnings("error::tpp_jax.InputWarning")

ORDERS = pd.DataFrame(
    {"user": list("abacbacb"), "time": range(8), "paid": range(1, 9), "order": range(70, 78)}
)
# A shop that rings up some products twice
LINES = ORDERS.drop(columns="order").iloc[[0, 1, 2, 2, 3, 4, 5, 5, 6, 7]]


def total(source, **settings):
    return load_events(source, amount="paid", **settings).summary()["amount_total"]


def test_rows_with_one_id_count_once():
    log = ORDERS.iloc[[0, 1, 1, 2, 3, 4]].assign(order=["70", "71", "71.0", None, "NULL", "NULL"])
    summary = load_events(log, amount="paid", event_id="order").summary()
    assert (summary["amount_total"], summary["dropped"]) == (15, {"duplicate rows, by data.event_id": 1})
    rows = read_rows(log, {"event_id": "order"})
    assert dict(zip(rows.stamp, rows.event_id.to_pylist(), strict=True)) == {
        0: "70",
        1: "71",
        2: None,
        3: None,
        4: None,
    }


def test_of_rows_that_share_an_id_but_differ_the_first_counts():
    with pytest.warns(InputWarning, match="1 rows were left out .* row 3, with '70'"):
        assert total(ORDERS[:3].assign(order=[70, 71, 70]), event_id="order") == 3
    with pytest.raises(InputError, match="was rounded"):
        total(ORDERS.assign(order="7.3E+12"), event_id="order")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json"])
def test_files_that_overlap_give_the_whole_log(suffix, tmp_path):
    # The second export has a late row, and another order of its rows and columns.
    for name, part in enumerate(
        [LINES.iloc[[0, 1, 2, 3, 5, 6]], LINES[2:].sort_values("user").iloc[:, ::-1]]
    ):
        options = {"orient": "records"} if suffix == "json" else {}
        getattr(part, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", **options)
    with pytest.warns(InputWarning, match=f"4 rows duplicate .*1.{suffix}"):
        assert total(tmp_path / "*") == LINES["paid"].sum()


def test_an_overlap_within_one_file_counts_once():
    with pytest.warns(InputWarning, match="exports seem to overlap"):
        assert total(pd.concat([LINES[:8], LINES[2:]])) == LINES["paid"].sum()


def test_true_repeats_stay_in_any_order_and_however_the_files_are_cut(tmp_path):
    rng = np.random.default_rng(0)
    dense = pd.DataFrame({"user": rng.integers(4, size=400), "time": rng.integers(30, size=400), "paid": 1})
    for name, part in enumerate([dense[:200], dense[200:]]):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    for source in (dense, dense.sort_values("time"), tmp_path / "*"):
        assert total(source, amount_of="line") == 400
    assert load_events(pd.DataFrame({"time": [*range(9), *range(9)]})).summary()["events"] == 18
    summary = load_events(LINES).summary()
    assert summary["events"] == 10 and any(
        "2 rows duplicate an earlier row" in note for note in summary["notes"]
    )


def test_a_repeat_of_a_row_s_own_id_is_refused():
    log = ORDERS.iloc[[0, 1, 1, 2]]
    with pytest.raises(InputError, match=r"duplicate .* row 3\. .*set data\.event_id to 'order'"):
        total(log)
    assert total(log.assign(order=[70, 71, 71, 71])) == 8  # Here it is the id of an order with several lines.


def test_a_repeated_header_is_skipped_unless_its_columns_have_moved(tmp_path):
    path, first = tmp_path / "log.csv", ORDERS[:4].to_csv(index=False)
    path.write_text(first + "\ufeff" + ORDERS[4:].to_csv(index=False, quoting=1), "utf-8")
    summary = load_events(path, amount="paid").summary()
    assert (summary["amount_total"], summary["dropped"]) == (36, {"repeated headers": 1})
    for columns in (["order", "time", "paid", "user"], ["time", "user", "paid", "order"]):
        path.write_text(first + ORDERS[4:][columns].to_csv(index=False))
        with pytest.raises(InputError, match=r"row 5 \(line 6\) is a second header"):
            total(path)


def test_the_steps_of_a_lifecycle_get_a_note():
    def is_noted(steps, **settings):
        notes = load_events(ORDERS.assign(Lifecycle=steps * 4), **settings).summary()["notes"]
        return any("lifecycle in column 'Lifecycle'" in note for note in notes)

    assert is_noted(["START", "complete"])
    assert not is_noted(["complete", "complete"]) and not is_noted(["start", "complete"], mark="lifecycle")
