import jax
import numpy as np
import pandas as pd
import pytest

import tpp_jax
from tpp_jax.events.batching.batches import UNCUT, Batcher
from tpp_jax.events.batching.examples import to_examples
from tpp_jax.events.batching.references import references_of
from tpp_jax.process.base import take


def random_data(rng, references):
    rows = []
    for user in range(rng.integers(8, 30)):
        for window in range(rng.integers(1, 25)):
            events = (window == 0) + int(rng.pareto(1.2) * 3) % 90
            times = np.sort(rng.uniform(0, 10, events)).tolist()
            rows.append(
                {"user": user, "T": 10.0, "times": times, "marks": rng.integers(5, size=events).tolist()}
            )
    return tpp_jax.load_events(
        pd.DataFrame(rows), references=references, max_references=int(rng.integers(1, 9))
    )


def gaps_of(data, sequence):
    """A sequence's gaps and its tail, which are random and so identify it."""
    events = data.sequences.event_index(np.array([sequence]))
    return np.append(data.sequences.gaps[events], data.sequences.tail[sequence]).astype(np.float32).tolist()


def referred_gaps(data, sequence):
    return [gaps_of(data, other) for other in references_of(data, np.array([sequence]))[0] if other >= 0]


@pytest.mark.parametrize("seed", range(12))
def test_a_pass_scores_every_event_once_with_its_references(seed):
    rng = np.random.default_rng(seed)
    data = random_data(rng, ["earlier", "other"][seed % 2])
    index, columns = data.indices("train"), data.vocabulary.columns(data.sequences.labels)
    personalised, max_length = seed % 3 > 0, 16 if seed % 4 == 3 else UNCUT
    sizes = {"batch_size": [None, 4, 32][rng.integers(3)], "shards": int(rng.integers(1, 4))}
    batcher = Batcher(data, index, personalised=personalised, max_length=max_length, **sizes)

    events, time = [], np.zeros(len(data.sequences))
    for step in batcher.plan(rng):
        batch, targets = batcher.write(step, columns)
        for pack, scored in enumerate(targets):
            gap, skip, mark, _, counts, first, owner = (field[pack].T.ravel() for field in batch.slots[:7])
            real = owner >= 0
            assert np.array_equal(first[real], np.diff(owner, prepend=-1)[real] != 0)
            assert not (counts | (gap > skip))[~real | (scored[owner] < 0)].any()
            events += zip(scored[owner[counts]], gap[counts], mark[counts], strict=True)
            np.add.at(time, scored[owner], gap - skip)
            for place in np.flatnonzero(scored >= 0) if personalised and max_length == UNCUT else ():
                given = [
                    gap[owner == other].tolist() for other in batch.references[pack, place] if other >= 0
                ]
                assert given == referred_gaps(data, scored[place])

    own = data.sequences.event_index(index)
    owners = np.repeat(index, data.sequences.lengths(index))
    wanted = zip(
        owners, data.sequences.gaps[own].astype(np.float32), columns[data.sequences.marks[own]], strict=True
    )
    assert sorted(events) == sorted(wanted)
    np.testing.assert_allclose(time, 10.0 * (data.split == 0), rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_padded_examples_hold_each_sequence_and_its_references(seed):
    data = random_data(np.random.default_rng(seed), "earlier")
    index, columns = np.arange(len(data.sequences)), data.vocabulary.columns(data.sequences.labels)
    own, others, references = to_examples(
        data.sequences, columns, index, references_of(data, index), False, None
    )
    for row in index:
        assert own.gap[row, own.sequence[row] >= 0].tolist() == gaps_of(data, row)
        given = [others.gap[row, others.sequence[row] == n].tolist() for n in references[row] if n >= 0]
        assert given == referred_gaps(data, row)


def test_training_leaves_out_a_tail_of_no_length_and_a_host_resumes_with_its_share_of_each_step():
    rng = np.random.default_rng(0)
    paths = [np.cumsum(rng.exponential(size=rng.integers(1, 30))) for _ in range(300)]
    rows = [{"T": t[-1] + n % 2, "times": t.tolist(), "marks": [0] * len(t)} for n, t in enumerate(paths)]
    data = tpp_jax.load_events(pd.DataFrame(rows))
    index, columns = data.indices("train"), np.zeros(1, int)
    batcher = Batcher(data, index, personalised=False, batch_size=8, shards=2)
    batches = list(batcher.batches(columns, slice(1, 2), np.random.default_rng(1), start=3))
    alone = [batcher.write(step, columns)[0] for step in batcher.plan(np.random.default_rng(1))]
    for resumed, wanted in zip(batches, alone[3:], strict=True):
        jax.tree.map(np.testing.assert_array_equal, resumed, take(wanted, slice(1, 2)))

    tails = np.concatenate([slots.gap[(slots.sequence >= 0) & ~slots.event] for slots, _ in alone])
    assert tails == pytest.approx(np.ones(np.count_nonzero(data.sequences.tail[index])))
    assert sum(slots.scored.sum() for slots, _ in alone) == data.sequences.lengths(index).sum()
