"""Features, amounts, baskets, final marks and the tables beside a log, as they are read."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tpp_jax import InputError, load_events
from tpp_jax.events.batching.pieces import flat_slots
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.features import FIRST_VALUE, MISSING, UNKNOWN, Feature
from tpp_jax.io import cache

ORDERS = pd.DataFrame(
    [
        ("a", "2024-01-01", "tea", 1.5),
        ("a", "2024-01-01", "cake", 4.0),
        ("a", "2024-01-01", "tea", 1.5),
        ("b", "2024-01-02", "jam", -2.0),
        ("a", "2024-01-09", "tea", None),
    ],
    columns=["user", "time", "mark", "price"],
)


def tied_log():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {key: rng.integers(size, size=600) for key, size in (("user", 60), ("time", 4), ("mark", 3))}
    )
    return log.assign(row=np.arange(600), code=100 * log["user"] + 10 * log["time"] + log["mark"])


@pytest.mark.parametrize("ties", ["spread", "file_order"])
def test_details_stay_with_their_events_when_ties_are_spread(ties):
    data = load_events(tied_log(), features=["row"], amount="code", ties=ties, window=2, start=1)
    user = np.array(data.user_ids, int)[np.repeat(data.user, np.diff(data.sequences.offsets))]
    wanted = 100 * user + 10 * data.stamps + data.sequences.marks
    np.testing.assert_array_equal(data.sequences.details["amount"], wanted)
    np.testing.assert_array_equal(
        tied_log()["code"][np.array(data.sequences.details["feature row"], int)], wanted
    )


def test_rows_at_one_time_are_one_basket_with_the_sum_of_their_amounts():
    data = load_events(ORDERS, baskets=True, amount="price")
    details = data.sequences.details.to_pydict()
    assert details["basket"] == [["cake", "tea"], ["tea"], ["jam"]]
    np.testing.assert_array_equal(details["amount"], [7.0, np.nan, -2.0])
    summary = data.summary()
    assert (summary["events"], summary["frequent_marks"]) == (3, {"tea": 2, "cake": 1, "jam": 1})
    assert any("1 rows have no amount" in note for note in summary["notes"])


@pytest.mark.parametrize("baskets", [False, True])
def test_nothing_after_a_final_mark_is_kept_or_scored(baskets):
    rows = [
        (user, time, mark)
        for user in range(20)
        for time, mark in [(0, "new"), (5, "end"), (5, "fix"), (9, "new")]
    ]
    log = pd.DataFrame([*rows, (20, 0, "new"), (20, 29, "fix")], columns=["user", "time", "mark"])
    data = load_events(log, final_marks="end", window=10, baskets=baskets)
    assert data.summary()["dropped"] == {"events after a final mark": 20}
    assert np.bincount(data.user).tolist() == [1] * 20 + [3]
    slots = flat_slots(data.sequences, np.arange(3), np.arange(23))
    scored = np.bincount(data.user[slots.sequence], slots.gap - slots.skip)
    assert ((scored[:20] > 5) & (scored[:20] < 6)).all() and scored[20] == pytest.approx(30)
    assert {data.sequences[n].marks[-1] for n in range(20)} == {"end"}


def places(training, new):
    training, new = (pa.chunked_array([values], pa.string()) for values in (training, new))
    return Feature.of("size", training, np.arange(len(training)), ".").places(new, ".").tolist()


def test_numbers_are_placed_among_quantiles_whatever_their_unit_or_tail():
    training = [str(10.0**power) for power in range(17)] + ["NA", None]
    found = places(training, ["1", "1e8", "5.05e9", "1e99", "-3", "n/a", None])
    assert found == [FIRST_VALUE + rank for rank in (0, 4, 4.5, 8, 0)] + [MISSING] * 2
    with pytest.raises(InputError, match="'size' held numbers in training, but now holds 'large'"):
        places(training, ["large"])


def test_text_that_is_rare_or_new_is_unknown():
    found = places(["007"] * 5 + ["NA", "True", "x"] * 6 + ["rare"], ["007", "7", "NA", "TRUE", "rare", None])
    assert found == [FIRST_VALUE, UNKNOWN, FIRST_VALUE + 1, FIRST_VALUE + 2, UNKNOWN, MISSING]


def codebook_of(data):
    return Codebook.of(data, data.vocabulary, len(data.vocabulary))


def test_scales_come_from_the_training_split_alone():
    log = tied_log()
    data = load_events(log, features="row", amount="code", window=2)
    held_out = log["user"].isin(np.array(data.user_ids, int)[data.user[data.split > 0]])
    changed = log.assign(row=log["row"] * (1 + 9 * held_out), code=log["code"] * (1 - 2 * held_out))
    other = load_events(changed, features="row", amount="code", window=2)
    assert codebook_of(other) == codebook_of(data) and other.fingerprint != data.fingerprint


def test_the_cache_keeps_details_and_sees_a_changed_users_table(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SMALLEST_CACHED", 0)
    ORDERS.to_csv(tmp_path / "log.csv", index=False)
    settings = {"baskets": True, "users_path": tmp_path / "users.csv", "cache": tmp_path}
    for town in ("Ur", "Ur", "Uruk"):
        if town == "Uruk" or not settings["users_path"].exists():
            settings["users_path"].write_text(f"town,user\n{town},a\n")
        data = load_events(tmp_path / "log.csv", **settings)
        assert data.sequences.details["user feature town"].to_pylist() == [town, town, None]
        assert (data.config.user_features, data.report.unlisted_users) == (("town",), 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": ["colour"]}, "no column 'colour'.*data.features"),
        ({"amount": "total"}, "no column 'total'.*data.amount"),
        ({"amount": "mark"}, "row 1: the amount 'tea' in column 'mark'"),
        (
            {"users_path": pd.DataFrame({"user": list("aba"), "age": 1})},
            "row 3 repeats the user 'a' of row 1",
        ),
        ({"users_path": pd.DataFrame({"id": ["a"], "age": 1})}, "no column 'user'"),
        ({"calendar_path": pd.DataFrame({"day": ["2024-01-01"], "sale": 1})}, "no column 'date'"),
        (
            {"calendar_path": pd.DataFrame({"date": ["2024-01-01"] * 2, "sale": 1})},
            "repeats the date '2024-01-01'",
        ),
        (
            {"calendar_path": pd.DataFrame({"date": ["2024-01-01", None], "sale": 1})},
            "row 2: 'date' is missing",
        ),
    ],
)
def test_a_mistake_names_its_column_or_row(settings, message):
    with pytest.raises(InputError, match=message):
        load_events(ORDERS, **settings)


@pytest.mark.parametrize("zone", ["Pacific/Auckland", "America/Los_Angeles"])
@pytest.mark.parametrize("aware", [False, True])
def test_a_calendar_s_dates_are_local_days(zone, aware):
    dates = pd.date_range("2024-01-01", periods=2, tz=zone if aware else None)
    data = load_events(ORDERS, timezone=zone, calendar_path=pd.DataFrame({"date": dates, "sale": [0, 1]}))
    assert list(map(str, data.side_tables["calendar_path"]["date"].to_pylist())) == [
        "2024-01-01",
        "2024-01-02",
    ]


@pytest.mark.parametrize("split", ["users", "time"])
def test_a_test_share_of_zero_leaves_no_test_split(split):
    data = load_events(tied_log(), window=1, test_share=0, split=split)
    assert set(data.split) == {0, 1}


def test_only_features_that_bear_on_what_follows_enter_at_full_strength():
    rng, user = np.random.default_rng(0), np.repeat(np.arange(400), 12)
    slow, flip, mark = rng.integers(2, size=(3, len(user)))
    for n in range(1, len(mark)):
        mark[n] = mark[n - 1] ^ flip[n - 1]  # over all marks, `flip` says nothing of the next
    gaps = rng.exponential(1 + np.roll(slow, 1)) * (1 + 2 * (user % 2))
    log = pd.DataFrame({"user": user, "time": gaps.reshape(400, -1).cumsum(1).ravel(), "mark": mark})
    log = log.assign(slow=slow, flip=flip, tier=user % 2, shoe=rng.normal(size=400)[user])
    log = log.assign(
        number=rng.normal(size=len(log)), text=[f"v{n}" for n in rng.integers(50, size=len(log))]
    )
    data = load_events(log, features=["slow", "flip", "number", "text"], user_features=["tier", "shoe"])
    found = codebook_of(data)
    strengths = [feature.relevance for feature in found.features + found.user_features]
    assert strengths == [1, 1, 0.03, 0.03, 1, 0.03]
