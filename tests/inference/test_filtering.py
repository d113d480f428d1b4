"""The host's filter gives what one pass on the device gives, however it cuts the work into chunks."""

import jax
import numpy as np
import pytest
from zoo import REFERENCES, over, perturbed

from tpp_jax import EventSequence, functional
from tpp_jax.events.sequences import Sequences
from tpp_jax.inference import filtering, tracking
from tpp_jax.inference.batching import SMALL_JOB, concatenate
from tpp_jax.inference.filtering import LONG_CHUNK, SHORT_CHUNK, USUAL_CHUNK, ChunkShape
from tpp_jax.inference.histories import Histories
from tpp_jax.process.base import take


def random_sequences(lengths):
    rng, sequences = np.random.default_rng(0), []
    for length in lengths:
        times = np.cumsum(rng.exponential(size=length + 1))
        sequences.append(EventSequence(times[:-1], rng.integers(2, size=length), times[-1]))
    return sequences


def test_chunks_are_the_longest_that_the_average_stretch_fills():
    def length_for(stretches):
        return ChunkShape.for_job(len(stretches), np.array(stretches)).length

    assert length_for([3] * 10) == length_for([100] * 1000) == USUAL_CHUNK
    assert length_for([3] * 1000) == length_for([3] * 1000 + [5000]) == SHORT_CHUNK
    assert length_for([5000]) == LONG_CHUNK


@over("stream", "hazard", "thp")
@pytest.mark.slow
def test_very_unequal_sequences_score_as_they_do_in_one_pass(decoder, monkeypatch):
    """Chunks grow as the short sequences finish, so the longest is read in chunks of every length."""
    monkeypatch.setattr(filtering, "LONG_CHUNK", 64)
    monkeypatch.setattr(filtering, "ROUND_SLOTS", 512)
    run, sequences = perturbed(decoder), random_sequences([0, 200, 45, 7] + [1] * SMALL_JOB)
    lengths_used, map_rows = set(), filtering.map_rows

    def recording(run, function, states, chunks, *others, **options):
        lengths_used.add(chunks.gap.shape[1])
        return map_rows(run, function, states, chunks, *others, **options)

    monkeypatch.setattr(filtering, "map_rows", recording)
    found = run.log_likelihood(sequences, [REFERENCES] * len(sequences), draws=0)
    assert lengths_used == {SHORT_CHUNK, USUAL_CHUNK, 64}

    def in_one_pass(example):
        return functional.log_likelihood(run.model, run.params, example, jax.random.key(0), draws=0)

    checked = [0, 1, 2, 3, -1]
    examples = run.to_arrays([sequences[n] for n in checked], [REFERENCES] * len(checked))
    np.testing.assert_allclose(found[checked], jax.jit(jax.vmap(in_one_pass))(examples), rtol=1e-4)


@over("stream")
@pytest.mark.slow
def test_carried_states_go_on_as_if_their_streams_had_not_been_cut(decoder, monkeypatch):
    run, wholes = perturbed(decoder), random_sequences([40, 5, 90, 20, 6])
    cuts = [whole.times[4] for whole in wholes]
    heads = [EventSequence(s.times[:5], s.marks[:5], cut) for s, cut in zip(wholes, cuts, strict=True)]
    rests = [
        EventSequence(s.times[5:] - cut, s.marks[5:], s.end - cut)
        for s, cut in zip(wholes, cuts, strict=True)
    ]

    def track(sequences, carried=None):
        blocks = list(tracking.track(run, Histories.of_streams(Sequences.from_list(sequences), carried)))
        return len(blocks), concatenate([belief for _, belief in blocks])

    _, expected = track(wholes)
    _, at_cuts = track(heads)
    monkeypatch.setattr(tracking, "BLOCK_EVENTS", 50)
    blocks, found = track(rests, lambda users: take(at_cuts.states, (users, 0)))
    assert blocks > 1
    for leaf, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert leaf == pytest.approx(wanted, rel=1e-4, abs=1e-5)
