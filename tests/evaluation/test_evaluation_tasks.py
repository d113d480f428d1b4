"""Each task against a slow calculation, on data from a known process."""

import json
from dataclasses import replace

import numpy as np
import pytest
from known_process import (
    BACKGROUND,
    LABELS,
    WINDOW,
    events_of,
    integral,
    known_run,
    rates,
    simulate,
    write_lines,
    write_windows,
)
from scipy import stats

import tpp_jax
from tpp_jax.baselines.counting import CountPosterior
from tpp_jax.evaluation.estimates import means
from tpp_jax.evaluation.evaluating import run_tasks
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.names import TASKS
from tpp_jax.evaluation.report import exhibits
from tpp_jax.evaluation.sample import SequenceSample
from tpp_jax.evaluation.tasks import continuations, identification, predictions, sampling
from tpp_jax.evaluation.tasks.continuations import Future
from tpp_jax.events.batching.references import references_of
from tpp_jax.inference.sampling import SHORT_BUFFER


def load(folder, scale=1.0):
    return tpp_jax.load_events(write_windows(folder / "windows.jsonl", 160, 5, scale=scale), test_share=0.7)


def held_out_of(run, data, **settings):
    return HeldOut(run, data, "test", tpp_jax.EvalConfig(**settings))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return load(tmp_path_factory.mktemp("known"))


@pytest.fixture(scope="module")
def run(data):
    return known_run(data)


@pytest.fixture(scope="module")
def metrics(run, data):
    return tpp_jax.evaluate(run, data, tasks="all")


@pytest.fixture(scope="module")
def sample(run, data):
    return SequenceSample(held_out_of(run, data))


def slow_figures(data, until, rates_at, integral_to):
    """SCE, PP+ and PP− up to a time, one event at a time."""
    log_marks, log_rates, total = [], [], 0.0
    for index in data.indices("test"):
        times, marks = events_of(data, index)
        for n in np.flatnonzero(times <= until):
            each = rates_at(index, times[:n], marks[:n], times[n])
            log_marks.append(np.log(each[marks[n]] / each.sum()))
            log_rates.append(np.log(each.sum()))
        total += integral_to(index, times, until)
    time = until * len(data.indices("test"))
    return {
        "ll_per_event": (sum(log_marks) + sum(log_rates) - total) / len(log_marks),
        "sce": -np.mean(log_marks),
        "pp_plus": -np.mean(log_rates),
        "pp_minus": total / time,
    }


def slow_truth(data, until):
    return slow_figures(data, until, lambda _, *past: rates(*past)[0], lambda _, *past: integral(*past))


def slow_counts(data, baseline, references, marks, now):
    """The counts baseline's pseudo-events, pseudo-time and mark weights."""
    seen = [mark for other in references if other >= 0 for mark in events_of(data, other)[1]] + list(marks)
    time = baseline.shape / baseline.prior.rate + WINDOW * (references >= 0).sum() + now
    return (
        baseline.shape + len(seen),
        time,
        np.bincount(seen, minlength=4) + baseline.smoothing * baseline.prior.shares,
    )


def test_metrics_have_an_object_for_each_task_and_are_strict_json(metrics, run, data):
    assert tuple(metrics) == TASKS
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics
    assert tpp_jax.evaluate(run, data) == {task: metrics[task] for task in ("likelihood", "baselines")}
    assert tpp_jax.evaluate(run, data, tasks=["sampling"])["sampling"] == metrics["sampling"]


def test_likelihood_and_its_curves_match_a_slow_loop(metrics, data):
    for key, value in slow_truth(data, WINDOW).items():
        assert metrics["likelihood"][key] == pytest.approx(value, abs=1e-5)
    curves = metrics["over_time"]
    assert curves["times"][-1] == pytest.approx(WINDOW)
    for point in (0, 9, -1):
        expected = slow_truth(data, curves["times"][point])
        for key in ("sce", "pp_plus", "pp_minus"):
            assert curves[key][point] == pytest.approx(expected[key], rel=1e-3)


def test_integral_check_notices_a_coarse_rule(metrics, run, data):
    coarse = tpp_jax.evaluate(run, data, config={"integrator": "trapezoid", "points": 2})["likelihood"]
    error = abs(coarse["ll_per_event"] - metrics["likelihood"]["ll_per_event"])
    assert metrics["likelihood"]["integral_check"] < 1e-5
    assert 0.01 < error / 2 < coarse["integral_check"] < error


def test_poisson_baseline_has_the_training_rates(metrics, data):
    train = [mark for index in data.indices("train") for mark in events_of(data, index)[1]]
    counts = np.append(np.bincount(train), 0.5)
    each = counts / counts.sum() * len(train) / (WINDOW * len(data.indices("train")))
    expected = slow_figures(data, WINDOW, lambda *_: each, lambda _, __, until: each.sum() * until)
    assert {key: metrics["baselines"]["poisson"][key] for key in expected} == pytest.approx(expected)


def test_counts_baseline_matches_a_slow_loop(run, data):
    held_out = held_out_of(run, data)
    # These users are all alike, so the tuned baseline would barely count at all.
    baseline = held_out.baselines["counts"] = replace(held_out.baselines["counts"], shape=2.0, smoothing=3.0)
    references = references_of(data, np.arange(len(data.sequences)))

    def rates_at(index, _, marks, now):
        events, time, weights = slow_counts(data, baseline, references[index], marks, now)
        return events / time * weights / weights.sum()

    def integral_to(index, times, until):
        events, time, _ = slow_counts(data, baseline, references[index], [], 0.0)
        edges = time + np.r_[0, times[times < until], until]
        return ((events + np.arange(len(edges) - 1)) * np.diff(np.log(edges))).sum()

    found = run_tasks(held_out, ["baselines", "over_time"])
    expected = slow_figures(data, WINDOW, rates_at, integral_to)
    assert {key: found["baselines"]["counts"][key] for key in expected} == pytest.approx(expected)
    early = slow_figures(data, found["over_time"]["times"][4], rates_at, integral_to)
    assert found["over_time"]["baselines"]["counts"]["pp_minus"][4] == pytest.approx(
        early["pp_minus"], rel=1e-3
    )

    sample = held_out.once(SequenceSample)
    member = np.flatnonzero((sample.lengths > 2) & (sample.references[:, -1] >= 0))[:1]
    times, marks = events_of(data, sample.index[member[0]])
    expected = slow_counts(data, baseline, sample.references[member[0]], marks[:2], times[1])
    for value, slow in zip(baseline.posterior(sample.tally(member, np.array([2]))), expected, strict=True):
        assert value[0] == pytest.approx(slow)


def test_next_event_matches_a_dense_integral(metrics, data):
    errors, ranks = [], []
    for index in data.indices("test"):
        times, marks = events_of(data, index)
        if len(times) > 10:
            grid = times[9] + (WINDOW - times[9]) * (np.arange(4000) + 0.5) / 4000
            each = rates(times[:10], marks[:10], grid)
            steps = each.sum(1) * (grid[1] - grid[0])
            density = each * np.exp(steps / 2 - np.cumsum(steps))[:, None]
            errors.append(grid @ density.sum(1) / density.sum() - times[10])
            ranks.append((density.sum(0) >= density.sum(0)[marks[10]]).sum())
    found = metrics["next_event"]["after_10"]
    assert found["predictions"] == found["available"] == len(errors) > 30
    assert found["l1"] == pytest.approx(np.mean(np.abs(errors)), rel=1e-3)
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-3)
    assert found["mean_rank"] == pytest.approx(np.mean(ranks))
    assert found["accuracy"] == pytest.approx(np.mean(np.equal(ranks, 1)))
    assert metrics["next_event"]["after_every"]["predictions"] == metrics["likelihood"]["events"]


def test_predictions_do_not_depend_on_the_targets_time(tmp_path, run):
    lines = [
        {"user": f"u{n}", "T": 3, "times": [0.5, t], "marks": LABELS[:2]} for n, t in enumerate([0.51, 2.9])
    ]
    other = write_windows(tmp_path / "other.jsonl", 3, 5)
    data = tpp_jax.load_events(other, test_path=write_lines(tmp_path / "test.jsonl", lines))
    # Given its time, the second event's mark would be likeliest in one sequence and not in the other.
    assert rates([0.5], [0], [0.51, 2.9]).argmax(1).tolist() == [1, 0]
    targets, predicted = predictions.predict_every_event(run, data)
    soon, late = np.flatnonzero(targets.position == 1)
    for field in ("mean", "median", "likelier", "confidence"):
        assert getattr(predicted, field)[soon] == pytest.approx(getattr(predicted, field)[late])
    assert abs(predicted.level[soon] - predicted.level[late]) > 0.9


def test_baseline_predictions_match_simulation():
    rng, one = np.random.default_rng(0), np.ones(1)
    waits = rng.exponential(1 / rng.gamma(1.0, 1 / 2.0, 400_000))
    waits = waits[waits < 4.0]
    targets = predictions.Targets(0, 0, 0.7 * one, np.array([1]), 4.0 * one)
    predicted = predictions.by_posterior(
        CountPosterior(one, 2.0 * one, np.array([[4.0, 3.0, 3.0, 0]])), targets
    )
    expected = waits.mean(), np.median(waits), (waits < 0.7).mean(), 1, 2, 0.4
    assert np.concatenate(predicted) == pytest.approx(expected, rel=0.01)
    assert [predicted.in_top(count)[0] for count in (1, 2, 3)] == [0, 0.5, 1]


def passes(fit):
    intervals = fit["intervals"]
    errors = [abs(intervals[f"coverage_{n}"] - n / 100) / intervals[f"coverage_{n}_se"] for n in (50, 90)]
    return [fit["rescaling"]["p_value"] > 0.01, max(errors) < 3, fit["marks"]["calibration_error"] < 0.04]


def test_the_true_model_passes_fit_and_wrong_ones_fail(metrics, data):
    assert passes(metrics["fit"]) == [True, True, True]
    wrong = known_run(data, background=BACKGROUND / 3, jump=9.0)
    assert passes(tpp_jax.evaluate(wrong, data, tasks="fit")["fit"]) == [False, False, False]
    assert metrics["fit"]["rescaling"]["baselines"]["poisson"]["p_value"] < 1e-6


def test_without_its_open_gaps_the_true_model_would_fail(data):
    sequences = (events_of(data, index)[0] for index in data.indices("test"))
    completed = [np.diff([integral(times, time) for time in times], prepend=0) for times in sequences]
    assert stats.kstest(np.concatenate(completed), "expon").pvalue < 1e-6


def test_sequences_that_end_at_an_event_are_not_censored(tmp_path):
    rng, lines = np.random.default_rng(1), []
    for _ in range(700):
        times, marks = simulate(rng, end=np.inf, count=4)
        gaps = np.diff(times, prepend=times[0]).tolist()
        lines.append(
            {"time_since_last_event": gaps, "time_since_start": np.cumsum(gaps).tolist(), "type_event": marks}
        )
    data = tpp_jax.load_events(write_lines(tmp_path / "easy.jsonl", lines), test_share=0.8)
    data = replace(data, sequences=replace(data.sequences, labels=LABELS), window=WINDOW)
    found = tpp_jax.evaluate(known_run(data), data, tasks="all")
    assert found["next_event"]["after_every"]["predictions"] == 3 * len(data.indices("test"))
    assert passes(found["fit"]) == [True, True, True]
    assert found["sampling"]["rho_10"]["true_events"] == 3
    assert found["identification"]["sequences"] == 0
    assert found["identification"]["whole"]["error_rate"] is None


def test_distances_by_hand():
    true = Future(np.array([1.0, 2.0, 6.0]), np.array([0, 0, 1]))
    sampled, empty = Future(np.array([2.0]), np.array([1])), Future(np.zeros(0), np.zeros(0, int))
    assert sampling.jaccard(true, sampled) == 0.5
    assert sampling.jaccard(true, Future(true.times, np.array([1, 2, 3]))) == 0.75
    assert sampling.jaccard(true, empty) == 1
    assert sampling.wasserstein(true, sampled, 10.0) == pytest.approx(5 / 3)
    assert sampling.wasserstein(true, empty, 10.0) == pytest.approx(7)


def test_sampled_futures_follow_the_process_from_their_history(sample, data):
    member = np.tile(np.flatnonzero(sample.lengths >= 2), 3)
    futures = continuations.model_futures(sample, member, 0 * member + 2, np.random.default_rng(0))

    def p_value(history):
        clock, rescaled = 0.0, []
        for index, future in zip(sample.index[member], futures, strict=True):
            seen = events_of(data, index)[0][:2]
            times = np.append(seen[:history], future.times)
            ends = [integral(times, time) - integral(times, seen[-1]) for time in (*future.times, WINDOW)]
            rescaled += [clock + end for end in ends[:-1]]
            clock += ends[-1]
        return stats.kstest(np.diff(rescaled), "expon").pvalue

    assert max(len(future.times) for future in futures) > 3 * SHORT_BUFFER
    assert p_value(history=2) > 0.01 > 1e-6 > p_value(history=0)


def test_an_exploding_model_is_cut_short_and_says_so(data):
    found = tpp_jax.evaluate(known_run(data, jump=30.0), data, tasks="sampling", effort=0.02)["sampling"]
    assert found["rho_30"]["cut_short"] > 10
    assert found["rho_30"]["baselines"]["counts"]["cut_short"] == 0


def test_samples_are_reported_and_seeded(run, data, metrics):
    small, again, other = (
        tpp_jax.evaluate(run, data, tasks="next_event,sampling", effort=0.02, config={"seed": seed})
        for seed in (0, 0, 1)
    )
    assert (small["sampling"]["sequences"], small["sampling"]["available"]) == (
        20,
        metrics["sampling"]["sequences"],
    )
    every = small["next_event"]["after_every"]
    assert every["predictions"] <= 400 < every["available"] == metrics["likelihood"]["events"]
    assert small == again
    assert every["l1"] != other["next_event"]["after_every"]["l1"]


def test_figures_are_in_the_inputs_unit(tmp_path, metrics):
    data = load(tmp_path, scale=64.0)
    scaled = tpp_jax.evaluate(known_run(data, scale=64.0), data, tasks="all")

    def pairs(*path):
        before, after = metrics, scaled
        for key in path:
            before, after = before[key], after[key]
        return [(before, after), *zip(before["baselines"].values(), after["baselines"].values(), strict=True)]

    assert scaled["likelihood"]["ll_per_event"] == pytest.approx(
        metrics["likelihood"]["ll_per_event"] - np.log(64)
    )
    for path, factors in {
        ("over_time",): {"sce": 1, "pp_minus": 1 / 64},
        ("next_event", "after_every"): {"l1": 64, "l1_median": 64, "rmse": 64, "rmse_se": 64, "accuracy": 1},
        ("sampling", "rho_30"): {"wasserstein": 64, "jaccard": 1},
        ("fit", "rescaling"): {"ks": 1},
    }.items():
        for before, after in pairs(*path):
            for key, factor in factors.items():
                assert after[key] == pytest.approx(factor * np.array(before[key]), rel=1e-3)


def test_without_an_encoder_identification_always_ties(metrics):
    whole = metrics["identification"]["whole"]
    assert (whole["error_rate"], whole["tied_share"]) == (0.5, 1)
    assert whole["baselines"]["counts"]["tied_share"] < 0.5


def test_identification_matches_the_runs_own_likelihoods(data):
    run = known_run(data, encoder="pooled")
    held_out = HeldOut(run, data, "test", tpp_jax.EvalConfig(draws=0), effort=0.015)
    baseline = held_out.baselines["counts"] = replace(held_out.baselines["counts"], shape=2.0, smoothing=3.0)
    found, sample = identification.measure(held_out), held_out.once(SequenceSample)
    members, others = identification.impostors(sample)
    assert (data.user[sample.index[members]] != data.user[sample.index[others]]).all()

    wholes = [data.sequences[index] for index in sample.index[members]]
    firsts = [tpp_jax.EventSequence(whole.times[:1], whole.marks[:1], whole.times[0]) for whole in wholes]
    pasts = np.tile(np.append(members, others), 2)
    references = [[data.sequences[n] for n in sample.references[past] if n >= 0] for past in pasts]
    scores = run.log_likelihood(2 * wholes + 2 * firsts, references, draws=0).reshape(2, 2, -1)
    for part, (own, other) in zip(("whole", "first_1"), scores, strict=True):
        assert 0 < found[part]["error_rate"] == pytest.approx(np.mean(other > own))

    def first_event(member, past):
        times, marks = events_of(data, sample.index[member])
        events, time, weights = slow_counts(data, baseline, sample.references[past], [], 0.0)
        return events * time**events / (time + times[0]) ** (events + 1) * weights[marks[0]] / weights.sum()

    wrong = [
        first_event(own, other) > first_event(own, own) for own, other in zip(members, others, strict=True)
    ]
    assert found["first_1"]["baselines"]["counts"]["error_rate"] == pytest.approx(np.mean(wrong))


def test_the_plotted_intensity_is_the_true_one(sample, data):
    member = int(np.argmax(sample.lengths == 5))
    times, marks = events_of(data, sample.index[member])
    at, found = (values.reshape(6, -1) for values in exhibits.intensity_along(sample, member))
    for n in range(6):
        assert found[n] == pytest.approx(rates(times[:n], marks[:n], at[n]).sum(1), rel=1e-4)


def test_standard_errors_treat_a_users_cases_as_one():
    values = np.random.default_rng(0).normal(size=50)
    for copies in (1, 7):
        found = means(np.repeat(np.arange(50), copies), x=np.repeat(values, copies))
        assert found == pytest.approx({"x": values.mean(), "x_se": stats.sem(values)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tasks": "fit,samples"}, "no task 'samples'"),
        ({"split": "dev"}, "no split 'dev'"),
        ({"config": {"draw": 1}}, "Did you mean eval.draws"),
        ({"effort": 0}, "above 0"),
    ],
)
def test_bad_arguments_are_refused(run, data, arguments, message):
    with pytest.raises(tpp_jax.InputError, match=message):
        tpp_jax.evaluate(run, data, **arguments)
