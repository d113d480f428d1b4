"""Both layouts of streams score every event once."""

import numpy as np
import pandas as pd
import pytest

from tpp_jax import load_events
from tpp_jax.events.batching import streams
from tpp_jax.events.batching.streams import StreamBatcher, Streams, WholeStreamBatcher
from tpp_jax.events.entry import with_entry_rule

EVERY_PACK = slice(None)


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(300), rng.zipf(1.6, 300).clip(max=400))
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(10**7)[: len(user)], unit="s")
    return pd.DataFrame({"user": user, "time": time, "mark": np.arange(len(user))})


def rows_of(batches):
    """The slots of all steps, row after row."""
    return [
        np.concatenate([field(batch.slots) for batch in batches], 1).swapaxes(1, 2).ravel()
        for field in (
            lambda s: s.gap,
            lambda s: s.skip,
            lambda s: s.mark,
            lambda s: s.scored,
            lambda s: s.first,
            lambda s: s.clock.days,
        )
    ]


def assert_scored_once_at_their_own_instants(data, split, batches, most_lost):
    """Every event of the log has a mark of its own, by which it is recognised."""
    gap, _, mark, is_scored, _, opens = rows_of(batches)
    wanted = {int(m) for n in data.indices(split) for m in data.sequences[n].marks[data.sequences.given[n] :]}
    lost = wanted - set(mark[is_scored])
    assert is_scored.sum() == len(wanted) - len(lost) and len(lost) <= most_lost
    assert len({batch.slots.gap.shape for batch in batches}) == 1
    stamps = data.stamps[np.argsort(data.sequences.marks)]
    timed = is_scored & ~np.isnan(opens)
    np.testing.assert_allclose((opens + gap)[timed], stamps[mark[timed]], atol=2e-5, rtol=0)


def training_batcher(data, shards):
    return StreamBatcher(
        Streams(data, data.indices("train")), timed=True, codebook=None, batch_size=8, shards=shards
    )


@pytest.mark.parametrize("split", ["users", "time"])
def test_an_epoch_scores_every_event_but_those_with_which_a_row_starts(log, split):
    data = with_entry_rule(load_events(log, window="7d", tick=0, split=split), "first_event")
    batcher = training_batcher(data, shards=2)
    batches = list(batcher.batches(np.arange(len(log)), EVERY_PACK, np.random.default_rng(0)))
    assert_scored_once_at_their_own_instants(data, "train", batches, most_lost=2 * batcher.carried_rows - 1)

    gap, _, _, _, first, opens = rows_of(batches)
    without_clock, restarts = np.isnan(opens[first]).mean(), (first & (gap > 0)).sum()
    assert 0.005 < without_clock < 0.15 and 5 < restarts < 50


@pytest.mark.parametrize("split", ["users", "time"])
def test_whole_streams_score_every_event_and_all_the_time(log, split):
    data = with_entry_rule(load_events(log, window="7d", tick=0, split=split), "first_event")
    index = data.indices("validation")
    batcher = WholeStreamBatcher(Streams(data, index), timed=True, codebook=None, shards=2, pack=512)
    batches = list(batcher.batches(np.arange(len(log)), EVERY_PACK))
    assert_scored_once_at_their_own_instants(data, "validation", batches, most_lost=0)

    gap, skip, _, is_scored, _, opens = rows_of(batches)
    assert not np.isnan(opens[is_scored]).any()
    assert (gap - skip).sum() == pytest.approx(data.sequences.durations(index).sum(), rel=1e-5)


def test_an_epoch_in_parts_resumes_at_any_step(log, monkeypatch):
    monkeypatch.setattr(streams, "LAID_AT_ONCE", 1000)
    batcher = training_batcher(with_entry_rule(load_events(log, window="7d"), "first_event"), shards=1)
    whole, rest = (
        list(batcher.batches(np.arange(len(log)), EVERY_PACK, np.random.default_rng(0), start))
        for start in (0, 9)
    )
    np.testing.assert_array_equal(rows_of(whole[9:]), rows_of(rest))
    assert len(batcher.streams.in_parts()) > 3
