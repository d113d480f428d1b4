"""The table of the previous mark, and the baselines on baskets."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd

import tpp_jax
from tpp_jax.baselines.baskets import Baskets
from tpp_jax.baselines.counting import CountBaseline, PreviousMarkBaseline
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.entry import with_entry_rule
from tpp_jax.events.statistics import TrainingStatistics


def prepared(rows, **settings):
    log = pd.DataFrame(rows, columns=["user", "time", "mark"])
    return with_entry_rule(tpp_jax.load_events(log, window=5, tick=0, **settings), "first_event")


def lives(data, split):
    """Each user's marks, across their windows."""
    by_user = itertools.groupby(data.indices(split), lambda index: data.user[index])
    return [[mark for index in indices for mark in data.sequences[index].marks] for _, indices in by_user]


def test_the_previous_mark_is_a_table_that_runs_across_windows():
    rng = np.random.default_rng(0)
    steps = np.cumsum(rng.random((40, 12)) < 0.9, 1) % 3
    data = prepared([(user, 2 * n + rng.random(), "abc"[mark]) for (user, n), mark in np.ndenumerate(steps)])
    baseline = PreviousMarkBaseline.tune(data, TrainingStatistics.of(data))
    pairs = Counter(pair for life in lives(data, "train") for pair in itertools.pairwise(life))
    prior = dict(zip("abc", baseline.smoothing * baseline.prior.shares, strict=False))
    wanted = [
        np.log((pairs[a, b] + prior[b]) / (sum(pairs[a, c] for c in "abc") + baseline.smoothing))
        for life in lives(data, "test")
        for a, b in itertools.pairwise(life)
    ]
    [terms] = baseline.terms(data, data.indices("test"))
    np.testing.assert_allclose(terms.log_mark[terms.scored], wanted)
    assert np.mean(wanted) > -0.5


def test_on_baskets_a_baseline_scores_the_whole_set_from_the_baskets_before_it():
    rng = np.random.default_rng(0)
    held = rng.random((30, 6, 4)) < rng.random((30, 1, 4)) ** 2
    held[..., 0] |= ~held.any(2)
    data = prepared([(user, 2 * n, "abcd"[mark]) for user, n, mark in np.argwhere(held)], baskets=True)
    statistics, sizes = TrainingStatistics.of(data), Codebook.of(data, data.vocabulary, 0).baskets
    baskets = Baskets(data, statistics.columns, sizes)
    baseline = baskets.tuned(CountBaseline.tune(data, statistics))
    levels, wanted = np.array(sizes.levels)[:, None], []
    for user in np.unique(data.user[data.indices("test")]):
        own = np.pad(held[user], [(0, 0), (0, 1)])
        for n in range(1, 6):
            weights = own[:n].sum(0) + baseline.smoothing * baseline.prior.shares
            chances = 1 - np.exp(-levels * weights / weights.sum())
            by_level = np.where(own[n], chances, np.exp(-levels * weights / weights.sum())).prod(1)
            wanted.append(np.log(by_level / (1 - np.exp(-levels[:, 0])) @ sizes.shares))
    [terms] = baskets.terms(baseline, data.indices("test"))
    np.testing.assert_allclose(terms.log_mark[terms.scored], wanted)
