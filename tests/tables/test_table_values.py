"""The tables against a process whose answers are known."""

import json

import numpy as np
import pandas as pd
import pytest
from known_forecast import (
    ALPHA,
    BASE,
    BETA,
    SHARES,
    WINDOW,
    background,
    date,
    days,
    expected_count,
    intensity,
    known_run,
    log_of,
    mean_count,
)
from scipy import stats
from scipy.sparse import csr_array

from tpp_jax import EventSequence, tables
from tpp_jax.inference import simulation
from tpp_jax.inference.sampling import Events
from tpp_jax.runs import forecasting, futures
from tpp_jax.runs.states import snapshot_at

USERS = {
    "busy": [1, 2, 3, 12, 21, 22, 23, 24, 25, 26, 27, 28, 31, 33, 34, 35, 35.5, 38, 41, 47],
    "lapsed": [4, 5, 6, 7, 8, 13],
    "new": [32, 35.75],
}
LOG = log_of(USERS)
SAMPLES = 2990  # not a whole number of groups


def errors_of(means, truths, draws):
    """In standard errors."""
    return np.abs(means - np.array(truths)) / (draws.std(1) / np.sqrt(draws.shape[1]))


def counts_in(events):
    by_path = pd.crosstab(events["user"], events["sample"])
    return by_path.reindex(index=list(USERS), columns=range(SAMPLES), fill_value=0).to_numpy()


@pytest.mark.parametrize(
    ("encoder", "now", "horizon"),
    [
        ("pooled", 36, 3),  # within the window
        ("pooled", 36, 12),  # across one boundary
        ("pooled", 40, 15),  # from a boundary
        ("pooled", 36, 48),  # through more windows than there are references
        ("pooled", 63, 9),  # long after the last event
        ("none", 36, 22),
    ],
)
def test_forecast_has_the_true_mean_and_summarises_the_samples(encoder, now, horizon):
    arguments = known_run(encoder), LOG, f"{horizon}d", date(now)
    table = tables.forecast(*arguments, samples=SAMPLES, interval=0.7)
    events = tables.sample(*arguments, samples=SAMPLES)
    counts, personalised = counts_in(events), encoder != "none"
    truths = [expected_count(times, now, horizon, personalised) for times in USERS.values()]
    assert errors_of(table["expected_count"], truths, counts).max() < 3.5
    wrong = [expected_count(times, now, horizon, not personalised) for times in USERS.values()]
    assert errors_of(table["expected_count"], wrong, counts).max() > 7

    np.testing.assert_allclose(table["expected_count"], counts.mean(1))
    np.testing.assert_allclose(table["count_standard_error"], stats.sem(counts, 1), rtol=0.2)
    np.testing.assert_allclose(table["event_prob"], (counts > 0).mean(1), atol=0.03)
    np.testing.assert_allclose(table["event_prob"], tables.predict(*arguments)["event_prob"])
    ends = np.quantile(counts, [0.15, 0.85], axis=1, method="inverted_cdf")
    np.testing.assert_array_equal(table[["count_low", "count_high"]].T, ends)
    assert set(table["start"]) == {date(now)} and set(table["end"]) == {date(now + horizon)}
    assert events["time"].between(date(now), date(now + horizon)).all()
    assert events.equals(events.sort_values(["user", "sample", "time"], kind="stable"))


def test_a_forecast_that_ignored_the_boundary_would_fail():
    counts = counts_in(tables.sample(known_run("none"), LOG, "22d", date(36), samples=SAMPLES))
    unbroken = [
        mean_count(BASE, intensity(times, 36, personalised=False)[0] - BASE, 22) for times in USERS.values()
    ]
    assert errors_of(counts.mean(1), unbroken, counts).min() > 5


@pytest.mark.parametrize(
    ("now", "horizon", "segments"),
    [(28, 1, [1]), (28, 2, [2]), (28, 15, [2, 10, 3]), (30, 10, [0, 10]), (30, 15_000, [0] + [10] * 1500)],
    ids=["inside a window", "to its end", "across two ends", "from an end", "across thousands"],
)
def test_a_horizon_is_cut_where_windows_end(now, horizon, segments):
    np.testing.assert_allclose(snapshot_at(known_run(), LOG, date(now), {}).segments(f"{horizon}d"), segments)


def test_a_finished_window_holds_the_real_events_then_the_sampled_ones():
    histories = snapshot_at(known_run(), log_of({"u": [1, 3]}), date(4), {}).block(np.array([0])).histories
    sampled = Events(path=np.array([1, 1]), wait=np.array([2.0, 4.5]), mark=np.array([1, 0]))
    windows = simulation._finished_windows(histories, sampled, 6.0, 2, is_current=True)
    assert [list(windows[path].times) for path in (0, 1)] == [[1, 3], [1, 3, 6, 8.5]]
    assert windows[1].marks == ["a", "a", "b", "a"] and windows[0].end == windows[1].end == 10
    later = simulation._finished_windows(histories, sampled, 10.0, 2, is_current=False)
    assert [list(later[path].times) for path in (0, 1)] == [[], [2, 4.5]]
    assert later[0].end == later[1].end == 10


def test_forecast_by_mark_splits_each_total():
    arguments = known_run(), LOG, "12d", date(36)
    total, by_mark = (tables.forecast(*arguments, by_mark=flag, samples=SAMPLES) for flag in (False, True))
    np.testing.assert_allclose(by_mark.groupby("user")["expected_count"].sum(), total["expected_count"])
    shares = by_mark.groupby("mark")["expected_count"].sum() / total["expected_count"].sum()
    np.testing.assert_allclose(shares[["a", "b", "<other>"]], SHARES, atol=0.01)


def test_summaries_count_the_samples_that_have_no_event():
    counts = np.random.default_rng(0).poisson([[0.0], [0.1], [1.0], [9.0], [0.0]], (5, 20))
    row, sample = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 20)
    amounts = np.random.default_rng(1).integers(-3, 4, len(row)).astype(float)
    for values in (None, amounts):
        sums = np.bincount(row * 20 + sample, values, counts.size).reshape(counts.shape)
        for ends in ((0.05, 0.95), (0.3, 0.5)):
            found = forecasting.row_quantiles(csr_array(sums), ends)
            np.testing.assert_array_equal(found, np.quantile(sums, ends, axis=1, method="inverted_cdf"))


def test_blocks_of_users_each_get_their_own_answer(monkeypatch):
    arguments = known_run(), LOG, "12d", date(36)
    whole = tables.predict(*arguments)
    monkeypatch.setattr(futures, "BLOCK_EVENTS", 1)
    monkeypatch.setattr(futures, "BLOCK_SEGMENTS", 1)
    np.testing.assert_allclose(tables.predict(*arguments)["event_prob"], whole["event_prob"], rtol=1e-5)
    counts = counts_in(tables.sample(*arguments, samples=SAMPLES))
    truths = [expected_count(times, 36, 12) for times in USERS.values()]
    assert errors_of(counts.mean(1), truths, counts).max() < 3.5


@pytest.mark.parametrize(("now", "horizon"), [(36, 3), (36, 48), (40, 15)])
def test_predict_matches_a_dense_integral_through_quiet_windows(now, horizon):
    table = tables.predict(known_run(), LOG, f"{horizon}d", date(now), interval=0.8, top=5)
    step = 1e-3
    at = np.arange(now + step / 2, now + horizon, step)
    for row, times in enumerate(USERS.values()):
        rates = intensity([time for time in times if time < now], at)
        cdf = -np.expm1(-step * np.cumsum(rates))
        assert table["event_prob"][row] == pytest.approx(cdf[-1], abs=1e-4)
        quantiles = np.interp([0.1, 0.5, 0.9], cdf / cdf[-1], at + step / 2)
        truths = [np.diff(cdf, prepend=0) @ at / cdf[-1], *quantiles]
        found = [days(table[name])[row] for name in ("mean_time", "time_low", "median_time", "time_high")]
        np.testing.assert_allclose(found, truths, atol=2e-3)
    assert table.loc[0, ["mark_1", "mark_2"]].tolist() == ["a", "b"]
    np.testing.assert_allclose(table.filter(regex=r"mark_\d_prob"), [SHARES[:2]] * 3, atol=1e-5)


def test_scores_match_the_formula():
    times, log = np.array(USERS["busy"], float), LOG.assign(mark=np.resize(["a", "b", "unseen"], len(LOG)))
    windows, events = (tables.score(known_run(), log, by=by, now=date(48)) for by in ("window", "event"))
    windows, events = windows[windows["user"] == "busy"], events[events["user"] == "busy"]
    step, window = 1e-3, (times // WINDOW).astype(int)
    edges = np.arange(0, 48 + step / 2, step)
    integrated = np.append(0, step * np.cumsum(intensity(times, edges[1:] - step / 2)))

    def between(start, end):
        return np.interp(end, edges, integrated) - np.interp(start, edges, integrated)

    waited = between(np.maximum(np.append(0, times[:-1]), WINDOW * window), times)
    log_rates, log_marks = np.log(intensity(times, times)), np.log(np.resize(SHARES, len(times)))
    np.testing.assert_allclose(events["surprise"], waited - log_rates - log_marks, atol=1e-4)
    np.testing.assert_allclose(events["mark_surprise"], -log_marks, atol=1e-4)
    np.testing.assert_allclose(events["wait_quantile"], 1 - np.exp(-waited), atol=1e-4)
    np.testing.assert_array_equal(days(events["time"]), times)
    assert events["mark"].tolist()[:3] == ["a", "b", "unseen"] and events["window"].tolist() == list(window)

    starts, ends = [0, 10, 20, 30, 40], [10, 20, 30, 40, 48]
    assert list(days(windows["start"])) == starts and list(days(windows["end"])) == ends
    truths = np.bincount(window, log_rates + log_marks) - between(starts, ends)
    np.testing.assert_allclose(windows["log_likelihood"], truths, atol=1e-3)
    np.testing.assert_allclose(windows["expected_events"], between(starts, ends), atol=1e-3)
    np.testing.assert_array_equal(windows["max_surprise"], events.groupby("window")["surprise"].max())


def test_embed_reads_whole_windows_that_end_now():
    run = known_run()
    table = tables.embed(run, LOG, now=date(36))
    windows = [
        EventSequence(times, ["a"] * len(times), WINDOW)
        for start in (6, 16, 26)
        for times in [[time - start for time in USERS["busy"] if start < time <= start + WINDOW]]
    ]
    np.testing.assert_allclose(table.loc[0, ["z_0", "z_1"]].astype(float), run.embed(windows), atol=2e-4)
    assert np.abs(run.embed(windows[:-1]) - run.embed(windows)).max() > 2e-3
    assert table["user"].tolist() == list(USERS)


@pytest.mark.parametrize("kind", ["sequences", "easytpp"])
def test_ready_made_sequences_go_on_from_the_end_of_the_last(kind, tmp_path):
    if kind == "sequences":
        lines = [
            {"user": "u", "T": 10, "times": [1, 2, 3], "marks": ["a", "b", "a"]},
            {"user": "u", "T": 8, "times": [0, 7], "marks": ["a", "b"]},
        ]
        end, mu = 8, background([3])
    else:
        lines = [{"time_since_start": [0, 7], "time_since_last_event": [0, 7], "type_event": ["a", "b"]}]
        end, mu = 7, BASE
    path = tmp_path / "new.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    run, excitation = known_run(), ALPHA * BETA * np.exp(-BETA * (end - np.array([0, 7]))).sum()

    [row] = tables.predict(run, path, 12).itertuples()
    assert (row.start, row.end) == (end, end + 12)
    assert row.event_prob == pytest.approx(
        -np.expm1(-12 * mu + excitation * np.expm1(-12 * BETA) / BETA), 1e-4
    )
    [count] = tables.forecast(run, path, 12, samples=SAMPLES)["expected_count"]
    assert count == pytest.approx(mean_count(mu, excitation, 12), rel=0.07)
    scored = tables.score(run, path, by="event")["surprise"].notna().tolist()
    assert scored == ([False, True] if kind == "easytpp" else [True] * 5)
    states = run.track(path)
    assert states.now is None and len(tables.embed(run, states.select(states.users))) == 1


def test_the_evidence_takes_no_random_draws_and_finds_a_rush():
    rush = pd.DataFrame({"user": "rush", "time": [date(25 + hour / 24) for hour in range(12)], "mark": "a"})
    log = pd.concat([LOG, rush])
    first, second = (tables.score(known_run("none"), log, seed=seed) for seed in (0, 1))
    np.testing.assert_array_equal(first["evidence"], second["evidence"])
    assert (first["p_value"] != second["p_value"]).any()
    assert first.query("evidence > 7")[["user", "events"]].to_numpy().tolist() == [["rush", 12]]
